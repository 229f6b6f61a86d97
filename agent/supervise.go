package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/hold"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// The kernel announces an interface before its sysfs files are complete, and
// its end before its device has gone, so each event earns a second scan.
const settle = 500 * time.Millisecond

// A survey is what one scan tells every worker. It is not changed once shared.
type survey struct {
	host.Inventory
	config   *config.Config
	held     []hold.Link
	holdsErr error
	noIPoIB  bool // nothing on the whole host asks for a group
}

func (a *Agent) survey() *survey {
	s := &survey{config: a.settings.Load().config}
	scan := func() { s.Inventory = a.host.Scan(s.config.Watches) }
	if a.holds == nil {
		scan()
	} else {
		s.held, s.holdsErr = a.holds.During(scan)
	}
	for n, i := range s.Interfaces {
		s.Interfaces[n].Held = !i.Up && s.onRecord(i)
	}
	s.noIPoIB = len(s.Interfaces) == 0 &&
		!slices.ContainsFunc(s.Ports, func(id mcast.PortID) bool { return len(s.config.Policies(id)) > 0 })
	return s
}

// onRecord reports whether the agent took an interface down, even if it is up again.
func (s *survey) onRecord(i host.Interface) bool {
	return slices.ContainsFunc(s.held, func(l hold.Link) bool { return l.Is(i.Index, i.GUID) })
}

// A supervisor starts a worker for each port that comes, and stops it when the
// port goes.
type supervisor struct {
	*Agent
	running sync.WaitGroup
	posts   map[mcast.PortID]*post
	last    *survey
	trouble string // with the record of holds, as last logged
}

type post struct {
	*worker
	ctx  context.Context
	stop context.CancelFunc
	left chan struct{}
}

// Run looks after the host until ctx ends. It leaves every membership and every
// interface as it is.
func (a *Agent) Run(ctx context.Context) {
	s := &supervisor{Agent: a, posts: make(map[mcast.PortID]*post), last: new(survey)}
	defer s.running.Wait()
	s.running.Go(func() { a.watchLinks(ctx) })

	var search backoff
	due := newSignal()
	timer := a.timer(due.raise)
	defer timer.Close()
	due.raise()
	for {
		event := false
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-a.rescan:
			event = true
		}
		a.busy.start()
		s.scan(ctx)
		a.busy.stop()

		wait := s.last.config.Interval
		if s.last.Problem != nil { // a driver may load at any moment, and in silence
			wait = min(wait, search.next(0))
		}
		if event {
			wait = min(wait, settle)
		}
		timer.Set(wait)
	}
}

func (s *supervisor) scan(ctx context.Context) {
	now := s.survey()
	r := &roster{problem: now.Problem}
	present := make(map[mcast.PortID]bool, len(now.Ports))
	for _, id := range now.Ports {
		present[id] = true
		p := s.posts[id]
		if p == nil || p.ctx.Err() != nil {
			p = s.appoint(ctx, id, p)
		}
		p.tell(now)
		r.workers = append(r.workers, p.worker)
	}
	for id, p := range s.posts {
		if !present[id] {
			s.dismiss(p)
		}
	}
	if old := s.roster.Swap(r); !slices.Equal(old.workers, r.workers) {
		s.changed.raise()
	}
	if p, old := now.Problem, s.last.Problem; p != nil && (old == nil || *p != *old) {
		s.log.Warn(p.Message, "reason", p.Reason, "hint", p.Hint)
		s.changed.raise()
	}
	s.last = now
	s.releaseOrphans()
}

// appoint starts a port's worker once its predecessor, if any, has left.
func (s *supervisor) appoint(ctx context.Context, id mcast.PortID, predecessor *post) *post {
	p := &post{worker: newWorker(s.Agent, id, watching), left: make(chan struct{})}
	p.ctx, p.stop = context.WithCancel(ctx)
	s.posts[id] = p
	s.running.Go(func() {
		defer close(p.left)
		if predecessor != nil {
			<-predecessor.left
		}
		p.run(p.ctx)
	})
	return p
}

// dismiss does not wait, since the worker may be stuck in a dying driver.
func (s *supervisor) dismiss(p *post) {
	select {
	case <-p.left:
		delete(s.posts, p.id)
	default:
		if p.ctx.Err() == nil {
			p.log.Info("the port is gone, or no longer watched")
			p.stop()
		}
	}
}

// releaseOrphans ends the holds that no worker will ever end.
func (s *supervisor) releaseOrphans() {
	now, err := s.last, s.last.holdsErr
	for _, link := range now.held {
		exists := slices.ContainsFunc(now.Interfaces, func(i host.Interface) bool { return link.Is(i.Index, i.GUID) })
		if !exists || !now.config.Watches(link.Device) {
			var raised []hold.Link
			if raised, err = s.holds.Release(func(l hold.Link) bool { return l == link }); len(raised) > 0 {
				s.log.Info("raised the interface, whose device is no longer watched", "interface", link.Name)
			}
		}
	}
	if trouble := fmt.Sprint(err); trouble != s.trouble {
		if s.trouble = trouble; err != nil {
			s.log.Error("cannot keep the record of held interfaces", "error", err)
		}
	}
}

// watchLinks subscribes again whenever the subscription fails. Meanwhile the
// regular scans see what events would have told.
func (a *Agent) watchLinks(ctx context.Context) {
	var retry backoff
	for first := true; ; first = false {
		err := a.host.Watch(ctx, a.rescan.raise)
		if ctx.Err() != nil {
			return
		}
		if first {
			a.log.Warn("link events have stopped; subscribing again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry.next(0)):
		}
	}
}
