package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// The kernel announces a new interface before its sysfs files are complete, and announces its removal before its device
// has gone. So each link event is followed by a second scan of the host, secondScanAfter later.
const secondScanAfter = 500 * time.Millisecond

// A supervisor scans the host. It starts a worker for each port that comes, and
// stops it when the port goes.
type supervisor struct {
	*Agent
	goroutines sync.WaitGroup
	tasks      map[mcast.PortID]*task
	journal    hostJournal
	history    verdict.History
}

// A task is the supervisor's handle on the goroutine that runs one port's worker. It can stop the goroutine, and shows
// whether it has ended.
type task struct {
	*worker
	stop     context.CancelFunc
	stopping bool
	ended    atomic.Bool
}

// Run keeps the host's ports in their broadcast groups until ctx ends. When it stops, it leaves no group, and brings up
// no interface that the enforce setting has taken down.
func (a *Agent) Run(ctx context.Context) {
	s := &supervisor{Agent: a, tasks: make(map[mcast.PortID]*task)}
	a.running.Store(true)
	defer a.running.Store(false)
	defer s.goroutines.Wait()
	loaded := a.loadMemory()
	s.goroutines.Go(func() { a.saveMemory(ctx, loaded) })
	s.goroutines.Go(func() { a.watchLinks(ctx) })

	var retry backoff
	random := seededRandom(a.seed, "scan")
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		event := false
		select {
		case <-ctx.Done():
			return
		case <-a.news:
			s.logHost()
			continue
		case <-timer.C:
		case <-a.rescan:
			event = true
		}
		a.scanning.start()
		found := s.rescanHost(ctx)
		a.scanning.stop()

		wait := found.config.Interval
		// The kernel sends no event when a driver has loaded, or when a sysfs file can be read again. So an
		// incomplete scan is repeated soon.
		if found.isIncomplete() {
			wait = min(wait, retry.next(time.Now(), 0, random))
		}
		if event {
			wait = min(wait, secondScanAfter)
		}
		if end := found.recent.Until; !end.IsZero() {
			wait = min(wait, time.Until(end))
		}
		timer.Reset(wait)
	}
}

func (s *supervisor) rescanHost(ctx context.Context) *scan {
	found := s.readHost()
	if found.inForce != s.roster.Load().scan.inForce {
		// The configuration was reloaded. The administrator is taken to accept the present IP addresses, so the
		// warnings about lost addresses end.
		s.history.ForgetAddresses()
	}
	found.judge(&s.history)
	r := &roster{scan: found}
	present := make(map[mcast.PortID]bool, len(found.Ports))
	for _, id := range found.Ports {
		// A port gets no new worker until its old worker has ended. If the old worker is stuck in a driver, the
		// port is therefore reported as stuck, and does not vanish from the reports.
		if t := s.tasks[id]; t == nil || t.ended.Load() {
			s.startWorker(ctx, id, found)
		}
		s.tasks[id].tell(found)
		r.workers = append(r.workers, s.tasks[id].worker)
		present[id] = true
	}
	for id, t := range s.tasks {
		if !present[id] {
			s.stopWorker(t)
		}
	}
	old := s.roster.Swap(r)
	if !slices.Equal(old.workers, r.workers) {
		s.changed.raise()
	}
	logUnseenLosses(s.log, old.scan, found)
	s.journal.noteHolds(s.log, s.releaseOrphans(found))
	s.news.raise()
	return found
}

func (s *supervisor) logHost() {
	s.scanning.start()
	defer s.scanning.stop()
	if s.journal.write(s.log, s.report()) {
		s.changed.raise()
	}
}

func (s *supervisor) startWorker(ctx context.Context, id mcast.PortID, first *scan) {
	ctx, stop := context.WithCancel(ctx)
	t := &task{worker: newWorker(s.Agent, s.memory, id, asDaemon), stop: stop}
	t.tell(first)
	s.tasks[id] = t
	s.goroutines.Go(func() {
		t.run(ctx)
		t.ended.Store(true)
		s.rescan.raise() // the port may have come back meanwhile
	})
}

// stopWorker tells a port's worker to stop, or forgets the worker if it has already ended. It does not wait, since the
// worker may be blocked in a call to a driver that has failed.
func (s *supervisor) stopWorker(t *task) {
	if t.ended.Load() {
		delete(s.tasks, t.id)
	} else if !t.stopping {
		t.stopping = true
		t.stop()
		t.published.Store(pendingReport(t.id))
		t.log.Info("the port is gone, or no longer watched")
	}
}

// releaseOrphans cleans up the record of the interfaces that the agent has taken down. It brings up those whose port is
// no longer watched, since nothing else would, and removes those that no longer exist.
func (s *supervisor) releaseOrphans(found *scan) error {
	errs := []error{found.holdsErr}
	for _, link := range found.held {
		isLink := func(l hold.Link) bool { return l == link }
		port := mcast.PortID{Device: link.Device}
		n := slices.IndexFunc(found.Interfaces, func(i Interface) bool { return link.Is(i.Index, i.GUID) })
		if n >= 0 {
			port.Number = found.Interfaces[n].Port.Number
		}
		switch {
		case !found.watches(port) && found.current():
			raised, err := s.holds.Release(isLink)
			errs = append(errs, err)
			if len(raised) > 0 {
				s.log.Info("raised the interface, whose port is no longer watched", "interface", link.Name)
			}
		case n < 0:
			// The scan did not find the held interface, but a scan can miss one. ForgetRaised asks the kernel, and
			// ends the hold only if the interface is really gone or is up. It brings no interface up.
			_, err := s.holds.ForgetRaised(isLink)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// watchLinks asks for a scan of the host at each link event of the kernel. If the subscription to those events fails,
// it subscribes again. Until then, changes are found only by the periodic scans.
func (a *Agent) watchLinks(ctx context.Context) {
	var retry backoff
	random := seededRandom(a.seed, "watch")
	logged := ""
	for {
		began := time.Now()
		err := a.host.Watch(ctx, a.rescan.raise)
		if ctx.Err() != nil {
			return
		}
		// A subscription that lasted more than a second has worked. So its failure is a new one: the backoff starts
		// again, and the cause is logged again.
		if time.Since(began) > time.Second {
			retry = backoff{}
			logged = ""
		}
		if cause := fmt.Sprint(err); cause != logged {
			logged = cause
			a.log.Warn("link events have stopped; subscribing again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry.next(time.Now(), 0, random)):
		}
	}
}
