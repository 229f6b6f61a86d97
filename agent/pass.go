package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// maxSets is the most Set requests that are sent for one group in one round of SA requests. Three may be needed: a
// create that loses a race with another host, the join that follows, and a second create if that host's group has
// vanished meanwhile.
const maxSets = 3

// A pass is one round of requests to the SA about some of a port's groups. It queries the port's membership of each
// group, and then joins or creates the group if that is needed and allowed.
type pass struct {
	call      sa.Call
	acts      bool // Set requests, which join and create groups, may be sent; false in `check`
	probe     bool // only one query is sent, without retries, to learn whether a silent SA is back
	questions []question

	began      time.Time
	asker      *query.Asker
	setCall    sa.Call // the parameters of Set requests: the same as call, but stopped by forbidSets
	end        context.CancelCauseFunc
	forbidSets context.CancelFunc
	ending     <-chan struct{} // closed when the requests to the SA have finished or are being stopped
	done       chan struct{}   // closed when the requests have ended; only then may questions be read
	silence    *time.Timer
}

// A question is the input and the result of a round of SA requests (a pass) for one group. Its Answer field starts as
// the SA's previous answer about the group. The pass replaces it with the new answer, or with the zero Answer if the
// pass did not query this group.
type question struct {
	mcast.Facts
	policy mcast.Policy
	// mayCreate is true if this host may create the group with other values than it last had. The daemon first waits,
	// so that a host that would restore the old values can create it.
	mayCreate bool
	putOff    bool // the group must be created, but no Set was sent because mayCreate is false

	// The port's worker uses these two fields when the SA's answer arrives: group to store the answer, and version to
	// drop it if it is out of date.
	group   *group
	version int
}

func (q *question) answered() bool { return q.Answer != mcast.Answer{} }

// unreachable reports whether the SA gave no answer at all about at least one of the groups.
func (p *pass) unreachable() bool {
	return slices.ContainsFunc(p.questions, func(q question) bool { return query.Unanswered(q.Answer.Err) })
}

// fail ends a pass before any request was sent, as when the umad device cannot be opened. Every group gets err
// as its answer.
func (p *pass) fail(err error) {
	for n := range p.questions {
		p.questions[n].Answer = mcast.Answer{Err: err}
	}
	p.done = make(chan struct{})
	p.ending = p.done
	p.end = func(error) {}
	p.forbidSets = func() {}
	close(p.done)
}

func (p *pass) start(ctx, inForce context.Context, a *query.Asker) {
	ctx, p.end = context.WithCancelCause(ctx)
	// A reload of the configuration cancels inForce. The context for Set requests derives directly from it, so that no
	// Set is sent once Reload has returned.
	sets, forbid := context.WithCancel(inForce)
	p.setCall = p.call
	p.setCall.Until = sets.Done() // the answer to a Set already sent is still awaited: it may have created a group
	p.asker = a
	p.forbidSets = forbid
	p.ending = ctx.Done()
	p.done = make(chan struct{})
	p.silence = time.AfterFunc(p.patience(), func() { p.end(sa.ErrTimeout) })
	go func() {
		defer forbid()
		p.run(ctx)
		p.silence.Stop()
		close(p.done)
		p.end(nil)
	}()
}

// patience is how long the SA may be silent in the middle of a pass before the pass gives up. Without this limit,
// each group whose request is still queued in the client would go through all its retries in turn.
func (p *pass) patience() time.Duration { return p.call.Timeout * time.Duration(p.call.Retries+2) }

// run sends the requests about all groups of the pass. It waits for the SA's answer about the first group before it
// queries the others, so that a silent SA is asked about only one group.
func (p *pass) run(ctx context.Context) {
	record, err := p.asker.FirstMembership(ctx, p.call, p.questions[0].MGID, p.questions[0].MemberGID(), p.probe)
	first := p.hearMembership(ctx, record, err)
	var wg sync.WaitGroup
	for n := range p.questions {
		q := &p.questions[n]
		switch {
		case query.Unanswered(first.Err), p.probe && n == 0 && first.Member:
			q.Answer = first
		// A probe is a pass that only tests whether a silent SA answers again, so it queries one group only. All hosts
		// are querying an SA that has just come back, so the other groups wait for the next pass.
		case p.probe:
			q.Answer = mcast.Answer{}
		case n == 0:
			wg.Go(func() { p.settle(ctx, q, first) })
		default:
			wg.Go(func() { p.settle(ctx, q, p.membership(ctx, q)) })
		}
	}
	wg.Wait()
}

// settle takes the SA's answer on whether the port is in one group, and queries the group's own record if the port is
// not. It then joins or creates the group, if the policy calls for that and Sets are allowed.
func (p *pass) settle(ctx context.Context, q *question, membership mcast.Answer) {
	// Usually the SA is asked for the port's MTU only after it has refused a Set. In two cases the MTU is asked for as
	// soon as a join or create is needed: in check, which sends no Set, and if the previous answer about the group has
	// the MTU, as it does after a refused Set.
	wantMTU := !p.acts || q.Answer.PortMTU != 0
	q.Answer = p.complete(ctx, q, membership)

	var refused mcast.Request
	var refusal error
	for sent := 0; ; sent++ {
		request, owed := mcast.NextRequest(q.Facts, q.policy)
		if owed && wantMTU {
			q.Answer.PortMTU = p.asker.PortMTU(ctx, p.call, &q.Port)
			request, owed = mcast.NextRequest(q.Facts, q.policy)
		}
		switch {
		case !owed || !p.acts:
			return
		case q.Answer.Absent && !q.mayCreate && !q.Memory.Is(&request.Record):
			q.putOff = true
			return
		case request == refused || sent == maxSets:
			q.Answer.Rejected = refusal
			return
		}
		creates := q.Answer.Absent
		group, err := p.asker.Client.Set(ctx, p.setCall, request.Record, request.Mask)
		if _, isRefusal := errors.AsType[sa.Status](err); !isRefusal {
			q.Answer = p.hear(ctx, group, err)
			if err == nil {
				q.Answer.Member = true
				q.Answer.Joined = true
				q.Answer.Created = creates
			}
			return
		}
		// The SA gives no cause when it refuses a Set, and another host may just have created the group. So ask the
		// SA about the group again, and decide again.
		refused = request
		refusal = err
		wantMTU = true
		q.Answer = p.complete(ctx, q, p.membership(ctx, q))
		if creates && q.Answer.Absent {
			// The group is still absent, so the create did not lose a race with another host. The SA may have refused
			// the group's values.
			q.Answer.Rejected = refusal
		}
	}
}

// membership asks the SA for the port's own MCMemberRecord in a group. If the port is a member, that record also has
// the group's values, so no further request is needed.
func (p *pass) membership(ctx context.Context, q *question) mcast.Answer {
	record, err := p.asker.Membership(ctx, p.call, q.MGID, q.MemberGID())
	return p.hearMembership(ctx, record, err)
}

// complete returns membership unchanged, unless the SA said there that the port has no MCMemberRecord in the group.
// Then it queries the SA for the group by its MGID alone, and returns that answer, which tells whether the group exists
// and with which values.
func (p *pass) complete(ctx context.Context, q *question, membership mcast.Answer) mcast.Answer {
	if !membership.Absent {
		return membership
	}
	group, err := p.asker.Group(ctx, p.call, q.MGID)
	return p.hear(ctx, group, err)
}

func (p *pass) hearMembership(ctx context.Context, record sa.Member, err error) mcast.Answer {
	answer := p.hear(ctx, record, err)
	answer.Member = err == nil
	return answer
}

// hear turns the result of a request for a group's record into an mcast.Answer. Only the status "no records" sets
// Absent; any other error leaves unknown whether the record exists. A cancelled request gives the zero Answer, unless
// the SA's silence was the cause. Any reply of the SA restarts the timer that ends the pass after a silence.
func (p *pass) hear(ctx context.Context, group sa.Member, err error) mcast.Answer {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		err = context.Cause(ctx)
		if !query.Unanswered(err) {
			return mcast.Answer{}
		}
	}
	if !query.Unanswered(err) {
		p.silence.Reset(p.patience())
	}
	switch {
	case err == nil:
		return mcast.Answer{Group: &group}
	case errors.Is(err, sa.StatusNoRecords):
		return mcast.Answer{Absent: true}
	default:
		return mcast.Answer{Err: err}
	}
}
