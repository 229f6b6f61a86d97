package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A lost race to create takes two Sets; a third allows for a group that then dies.
const maxSets = 3

// A pass is one conversation with the SA about some of a port's groups.
type pass struct {
	client    *sa.Client
	call      sa.Call
	acts      bool
	probe     bool // ask one question, once, to learn whether the SA is back
	questions []question

	began      time.Time
	end        context.CancelCauseFunc
	forbidSets context.CancelFunc
	ending     <-chan struct{} // it is finished, or has been told to be
	done       chan struct{}   // the answers may be read
	silence    *time.Timer
}

// A question goes in with its group's last answer, and comes out with the new
// one, or with none if it was not put.
type question struct {
	mcast.Facts
	policy mcast.Policy
	group  *group // only for the worker to touch
}

func (q *question) answered() bool { return q.Answer != mcast.Answer{} }

func (p *pass) start(ctx context.Context) {
	ctx, p.end = context.WithCancelCause(ctx)
	sets, forbid := context.WithCancel(ctx)
	p.began, p.forbidSets, p.ending, p.done = time.Now(), forbid, ctx.Done(), make(chan struct{})
	if p.probe {
		p.call.Retries = 0
	}
	p.silence = time.AfterFunc(p.patience(), func() { p.end(sa.ErrTimeout) })
	go func() {
		p.run(ctx, sets)
		p.silence.Stop()
		close(p.done)
		p.end(nil)
	}()
}

// patience is how long the SA may be silent in the midst of a pass. Without
// it, each group that waits for the window would go through all its retries.
func (p *pass) patience() time.Duration { return p.call.Timeout * time.Duration(p.call.Retries+2) }

// run sends one request ahead, so that a silent SA is not sent a window full.
func (p *pass) run(ctx, sets context.Context) {
	scout := p.membership(ctx, &p.questions[0])
	var wg sync.WaitGroup
	for n := range p.questions {
		switch q := &p.questions[n]; {
		case unreachable(scout.Err), p.probe && n == 0 && scout.Member:
			q.Answer = scout
		case p.probe: // the whole cluster is finding the SA now, so the rest must wait
			q.Answer = mcast.Answer{}
		case n == 0:
			wg.Go(func() { p.settle(ctx, sets, q, scout) })
		default:
			wg.Go(func() { p.settle(ctx, sets, q, p.membership(ctx, q)) })
		}
	}
	wg.Wait()
}

// settle completes the answer about one group, and carries out the decision.
func (p *pass) settle(ctx, sets context.Context, q *question, membership mcast.Answer) {
	// The MTU is worth a request where no Set will tell, or where one has told before.
	wantMTU := !p.acts || q.Answer.PortMTU != 0
	q.Answer = p.complete(ctx, q, membership)

	var refused mcast.Request
	var refusal error
	for sent := 0; ; sent++ {
		request, owed := mcast.NextRequest(q.Facts, q.policy)
		if owed && wantMTU {
			q.Answer.PortMTU, _ = p.client.PortMTU(ctx, p.call, q.Port.LID) // it only explains
			request, owed = mcast.NextRequest(q.Facts, q.policy)
		}
		if !owed || !p.acts {
			return
		}
		if request == refused || sent == maxSets {
			q.Answer.Rejected = refusal
			return
		}
		group, err := p.client.Set(sets, p.call, request.Record, request.Mask)
		if _, isRefusal := errors.AsType[sa.Status](err); !isRefusal {
			created := q.Answer.Absent
			if q.Answer = p.hear(sets, group, err); err == nil {
				q.Answer.Member, q.Answer.Joined, q.Answer.Created = true, true, created
			}
			return
		}
		// All refusals look alike, a lost race among them: read again, and decide again.
		refused, refusal, wantMTU = request, err, true
		q.Answer = p.complete(ctx, q, p.membership(ctx, q))
	}
}

// membership asks for the port's own record. For a member that is the whole answer.
func (p *pass) membership(ctx context.Context, q *question) mcast.Answer {
	group, err := p.client.Get(ctx, p.call, sa.Member{MGID: q.MGID, PortGID: q.Port.GID}, sa.MaskMGID|sa.MaskPortGID)
	answer := p.hear(ctx, group, err)
	answer.Member = err == nil
	return answer
}

// complete asks for the group itself, if the port has no record in it.
func (p *pass) complete(ctx context.Context, q *question, membership mcast.Answer) mcast.Answer {
	if !membership.Absent {
		return membership
	}
	group, err := p.client.Get(ctx, p.call, sa.Member{MGID: q.MGID}, sa.MaskMGID)
	return p.hear(ctx, group, err)
}

// hear turns the end of a request into an answer. Only "no records" means absent.
func (p *pass) hear(ctx context.Context, group sa.Member, err error) mcast.Answer {
	if errors.Is(err, context.Canceled) {
		if err = context.Cause(ctx); !unreachable(err) {
			return mcast.Answer{}
		}
	}
	if !unreachable(err) {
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
