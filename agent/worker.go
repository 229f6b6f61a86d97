package agent

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"ipoib-agent/internal/host/memory"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A worker looks after the groups of one port, in a goroutine of its own, so that a port that hangs delays no other.
type worker struct {
	agent *Agent
	id    mcast.PortID
	mode  mode
	log   *slog.Logger

	view     view     // the latest reading of the port, and the state of its groups
	schedule schedule // when to read the port again, and when to ask the SA
	session  session  // the port's SA client, and the requests that are under way
	journal  journal  // what has been logged

	// Other goroutines also use the fields below.
	latest    atomic.Pointer[scan]
	wake      signal
	published atomic.Pointer[portReport]
	busy      stopwatch
}

func newWorker(a *Agent, store *memory.Store, id mcast.PortID, m mode) *worker {
	w := &worker{agent: a, id: id, mode: m, log: a.log.With("device", id.Device, "port", id.Number), wake: newSignal()}
	w.view = view{host: a.host, memory: store, id: id}
	w.schedule = newSchedule(seededRandom(a.seed, id.String()))
	w.session.dial = func() (sa.Transport, error) { return a.host.Dial(id) }
	w.session.dialect = query.DialectOf(id)
	w.published.Store(pendingReport(id))
	return w
}

// tell gives the worker the latest scan of the host's ports and interfaces, and wakes it.
func (w *worker) tell(s *scan) {
	w.latest.Store(s)
	w.wake.raise()
}

// once reads the port, sends one round of SA requests without the usual random delay, and publishes a report.
func (w *worker) once(ctx context.Context, s *scan) {
	defer w.session.close()
	w.observe(s, work{})
	if !w.schedule.idle() {
		w.startPass(ctx, time.Now())
		w.finishPass()
	}
	w.publish(time.Now())
}

func (w *worker) run(ctx context.Context) {
	defer w.session.close()
	defer w.busy.start() // started just before the deferred close, so that Health sees if that hangs in a driver
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		answered := false
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-timer.C:
		case <-w.session.ending():
			answered = true
		}
		if ctx.Err() != nil {
			return
		}
		w.busy.start()
		if answered {
			w.finishPass()
		}
		timer.Reset(time.Until(w.turn(ctx)))
		w.busy.stop()
	}
}

// turn is one iteration of the worker's loop. It reads the port, applies the enforce setting, starts the SA requests
// that are due and publishes a report. It returns the time of the next iteration.
func (w *worker) turn(ctx context.Context) time.Time {
	latest := w.latest.Load()
	due := w.schedule.due(time.Now())
	w.observe(latest, due)

	// After a reload, no SA request is started and no interface is taken down or up, until a scan of the host has
	// brought the new configuration.
	now := time.Now()
	current := latest.current()
	var enforceAt time.Time
	if current {
		enforceAt = w.enforce(now)
	}
	if current && due.pass && w.schedule.passIsDue(now) {
		w.startPass(ctx, now)
	} else if !w.schedule.needsSA() {
		w.session.close() // an open umad device would block a reload of the adapter's driver
	}

	now = time.Now()
	report := w.publish(now)
	w.schedule.planReads(now, report.trouble(), len(latest.Ports))
	return earliest(w.schedule.next(current), enforceAt, w.view.nextExpiry(now))
}

// observe updates the worker's view of its port from the scan s and from the readings that are due. It then adapts the
// planned and the running SA requests to what has changed.
func (w *worker) observe(s *scan, due work) {
	first := w.view.scan == nil
	changes := w.view.update(s, due)
	now := time.Now()
	if changes.port && !first {
		w.session.portChanged()
		w.schedule.portChanged()
		w.agent.rescan.raise() // the port's interfaces may have changed too, without a link event
	}
	if changes.config {
		w.schedule.configure(now, s.config.Interval, s.config.Spread)
	}
	if changes.facts {
		w.session.forbidSets()
	}
	for _, pkey := range changes.dropped {
		w.schedule.exclude(pkey)
	}
	for _, g := range w.view.groups {
		w.review(g, now, slices.Contains(changes.doubted, g.pkey))
	}
}

// review decides whether the SA must be queried about a group. If the host's own facts settle the decision, as when the
// link is down, it drops the SA's last answer and ends the queries. Otherwise it keeps the group in the periodic
// queries, and plans one soon if doubted says that the membership may have changed, or if a join or create is due.
func (w *worker) review(g *group, now time.Time, doubted bool) {
	facts := w.view.facts(g, now)
	if !mcast.NeedsSA(facts, g.policy) {
		g.forget()
		w.schedule.exclude(g.pkey)
		return
	}
	w.schedule.include(now, g.pkey)
	_, owed := mcast.NextRequest(facts, g.policy)
	if owed && g.answer.Rejected == nil && !g.putOff {
		g.forget() // a join or create must not rest on an old answer, so ask the SA again
		doubted = true
	}
	if doubted {
		w.schedule.askSoon(now, g.pkey)
	}
}

// startPass starts a round of SA requests in the background, for the groups whose query is due.
func (w *worker) startPass(ctx context.Context, now time.Time) {
	cfg := w.view.scan.config
	keys, probe := w.schedule.start(now)
	to := query.Address(&w.view.port, w.view.detail.PKeys)
	p := &pass{
		call:  sa.Call{To: to, Timeout: cfg.SATimeout, Retries: cfg.SARetries},
		acts:  w.mode != checking,
		probe: probe,
	}
	for _, pkey := range keys {
		g := w.view.group(pkey)
		q := question{Facts: w.view.facts(g, now), policy: g.policy, group: g, version: g.version}
		q.mayCreate = w.mode != asDaemon || cfg.Spread == 0 || reached(g.createAt, now)
		q.Overdue = reached(w.overdueAt(g), now)
		p.questions = append(p.questions, q)
	}
	w.session.start(ctx, w.view.scan.inForce, p, cfg.MaxOutstanding)
}

// finishPass waits until the running round of SA requests has ended. It stores the SA's answers, and plans another
// query for each group that needs one.
func (w *worker) finishPass() {
	p := w.session.finish()
	now := time.Now()
	headStart := w.schedule.headStart()
	w.view.lastPass = now
	w.schedule.finish(now, p.unreachable())
	for _, q := range p.questions {
		g := q.group
		if q.version != g.version {
			continue
		}
		if q.answered() {
			w.view.hear(&q, p.began, now)
		}
		switch {
		case !q.answered(), query.Unanswered(q.Answer.Err):
			w.schedule.askSoon(now, g.pkey)
		case q.Answer.Absent:
			g.createAt = earliest(g.createAt, now.Add(headStart))
			if g.putOff {
				w.schedule.askAt(g.createAt, g.pkey)
			} else if q.Memory.Known() && g.policy.Create && !g.overdue {
				w.schedule.askAt(w.overdueAt(g), g.pkey)
			}
		}
	}
}

// overdueAt returns the time at which this host stops waiting for another host to create an absent group again. From
// then on, a port that cannot create the group with its old rate or MTU may use the configured ones. The result is zero
// if the group is not known to be absent.
func (w *worker) overdueAt(g *group) time.Time {
	if g.createAt.IsZero() {
		return time.Time{}
	}
	return g.createAt.Add(w.schedule.longestGap())
}

// publish decides about every group of the port, and makes the report visible to other goroutines. It does so before
// it logs the report, since writing the log can block.
func (w *worker) publish(now time.Time) *portReport {
	if w.schedule.idle() {
		w.view.lastPass = now // no SA request is running or waiting, so the decisions are up to date
	}
	report := w.view.report(now, w.mode == asDaemon)
	if w.mode != asDaemon {
		w.published.Store(report)
		return report
	}
	w.view.record(report, now)
	if slices.ContainsFunc(report.groups, func(g groupReport) bool { return g.In() }) {
		w.agent.lastMember.Store(&now)
	}
	old := w.published.Swap(report)
	news := w.journal.write(w.log, report, now)
	if news || !sameInterfaces(old, report) {
		w.agent.changed.raise()
		w.agent.news.raise()
	}
	return report
}
