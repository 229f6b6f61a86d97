package agent

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A worker owns one port, so that a port that hangs delays no other.
type worker struct {
	agent *Agent
	id    mcast.PortID
	mode  mode
	log   *slog.Logger

	// Other goroutines use these.
	latest atomic.Pointer[survey]
	wake   signal
	report atomic.Pointer[report]
	meter  sa.Meter
	busy   stopwatch

	// What the host last said.
	survey *survey
	port   mcast.Port
	detail host.Detail
	groups []*group

	// The way to the SA.
	client     *sa.Client
	windowSize int
	dialErr    error

	// When to ask it.
	rhythm   rhythm
	askAt    time.Time // zero unless a group is due
	pass     *pass     // nil unless one is under way
	silent   bool      // so the next pass is one probe
	backoff  backoff
	lastPass time.Time
}

func newWorker(a *Agent, id mcast.PortID, m mode) *worker {
	return &worker{agent: a, id: id, mode: m, log: a.log.With("device", id.Device, "port", id.Number), wake: newSignal()}
}

// tell hands the worker a new scan.
func (w *worker) tell(s *survey) {
	w.latest.Store(s)
	w.wake.raise()
}

// once is the loop of run, with no waiting and no second turn.
func (w *worker) once(ctx context.Context, s *survey) {
	defer w.hangUp()
	w.observe(s)
	w.review()
	if w.anyDue() {
		w.startPass(ctx)
		w.finishPass(time.Now())
	}
	w.publish(time.Now())
}

func (w *worker) run(ctx context.Context) {
	defer w.hangUp()
	timer := w.agent.timer(w.wake.raise)
	defer timer.Close()
	for {
		var passEnding <-chan struct{}
		if w.pass != nil {
			passEnding = w.pass.ending
		}
		answered := false
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-passEnding:
			answered = true
		}
		if ctx.Err() != nil {
			return
		}
		w.busy.start()
		next := w.turn(ctx, answered)
		w.busy.stop()
		timer.Set(time.Until(next))
	}
}

// turn takes in what is new, acts on it, and returns when to look again.
func (w *worker) turn(ctx context.Context, answered bool) time.Time {
	now, s := time.Now(), w.latest.Load()
	if answered {
		w.finishPass(now)
	}
	// A pass that settled everything needs no second reading of the port.
	if !answered || s != w.survey || w.anyDue() || !now.Before(w.rhythm.next) {
		w.observe(s)
	}
	if w.rhythm.beat(now, s.config.Interval) {
		for _, g := range w.groups {
			g.due = true
		}
		// After silence, a pass that is already planned keeps its place in the crowd.
		if w.askAt.IsZero() || w.backoff == (backoff{}) {
			w.askAt = now
		}
	}
	w.review()
	next := earliest(w.rhythm.next, w.enforce(now))
	next = earliest(next, w.schedule(ctx, now))
	return earliest(next, w.publish(now))
}

// review drops the answers that no longer hold, and marks the groups that lack one.
func (w *worker) review() {
	for _, g := range w.groups {
		facts := w.facts(g)
		if w.dialErr != nil || !mcast.NeedsSA(facts, g.policy) {
			g.forget()
			g.due = false
			continue
		}
		// An answer that calls for a Set is too old to send one on.
		if _, owed := mcast.NextRequest(facts, g.policy); owed && g.answer.Rejected == nil {
			g.answer = mcast.Answer{}
		}
		g.due = g.due || !g.known() && !g.asked
	}
}

// schedule starts a pass when it is time, or returns when that will be.
func (w *worker) schedule(ctx context.Context, now time.Time) time.Time {
	if !w.anyDue() {
		w.askAt = time.Time{}
	} else if w.askAt.IsZero() {
		w.askAt = now.Add(within(w.survey.config.Spread))
	}
	if w.pass != nil {
		return time.Time{}
	}
	if !w.askAt.IsZero() && !now.Before(w.askAt) {
		w.startPass(ctx)
	}
	return w.askAt
}

func (w *worker) anyDue() bool {
	for _, g := range w.groups {
		if g.due {
			return true
		}
	}
	return false
}
