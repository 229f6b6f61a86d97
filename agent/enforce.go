package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"ipoib-agent/internal/hold"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// After this many raises by something else, the agent stops taking a link down.
const maxRaises = 3

// An enforcement is how far enforce has got with one group.
type enforcement struct {
	since   time.Time // the refusal has lasted since then; zero while none counts
	raised  int       // times that something else has ended a hold
	failure error     // of the last attempt to change a link
}

// enforce takes interfaces down and up, and returns when it next may have to.
func (w *worker) enforce(now time.Time) (next time.Time) {
	if w.agent.holds == nil {
		return next
	}
	for _, g := range w.groups {
		w.noticeRaises(g)
		facts, p, e := w.facts(g), &g.policy, &g.enforcement
		group := facts.Answer.Group
		if !p.Enforce || p.Bypass || p.JoinSlowGroup || group != nil && !p.TooSlow(group.Rate) {
			*e = enforcement{failure: w.release(g)}
			continue
		}
		switch reason := mcast.Decide(facts, *p).Reason; {
		case reason == mcast.Pending:
		case reason != mcast.GroupBelowMinimum, p.InvalidMin != "", e.raised >= maxRaises,
			!slices.ContainsFunc(g.interfaces, func(i host.Interface) bool { return i.Up }):
			e.since = time.Time{}
		default:
			next = earliest(next, w.countDown(g, now))
		}
	}
	return next
}

// countDown holds a group's interfaces once the refusal has lasted and the SA
// has confirmed it. Until then it returns the time at which that may be.
func (w *worker) countDown(g *group, now time.Time) time.Time {
	e, cfg := &g.enforcement, w.survey.config
	if e.since.IsZero() {
		e.since = now
	}
	delay := cfg.EnforceAfter
	if e.raised > 0 {
		delay = max(delay, cfg.Interval) << e.raised
	}
	if e.failure != nil {
		delay = max(delay, cfg.Interval)
	}
	deadline := e.since.Add(delay)
	switch {
	case now.Before(deadline):
		return deadline
	case g.answered.Before(deadline):
		g.due = g.due || !g.asked
	default:
		e.since, e.failure = time.Time{}, w.hold(g)
		w.agent.rescan.raise()
	}
	return time.Time{}
}

func (w *worker) hold(g *group) (err error) {
	for _, i := range g.interfaces {
		done, failure := w.agent.holds.Hold(hold.Link{Index: i.Index, GUID: i.GUID, Name: i.Name, Device: w.id.Device})
		if done {
			w.log.Warn("took the interface down, because its group is below min_group_rate and enforce is on",
				"pkey", g.pkey, "interface", i.Name)
		}
		if errors.Is(failure, fs.ErrNotExist) {
			failure = errors.New("it is not in the agent's network namespace")
		}
		if failure != nil {
			err = fmt.Errorf("cannot take %s down: %w", i.Name, failure)
		}
	}
	return err
}

func (w *worker) release(g *group) error {
	if !g.iface().Held {
		return nil
	}
	raised, err := w.agent.holds.Release(g.owns)
	for _, link := range raised {
		w.log.Info("raised the interface that enforce held down", "pkey", g.pkey, "interface", link.Name)
		w.agent.rescan.raise()
	}
	if err != nil {
		return fmt.Errorf("cannot raise %s: %w", g.iface().Name, err)
	}
	return nil
}

// noticeRaises counts a hold that something else has ended. One that `release`
// ended is no longer on record, and so does not count.
func (w *worker) noticeRaises(g *group) {
	if !slices.ContainsFunc(g.interfaces, func(i host.Interface) bool { return i.Up && w.survey.onRecord(i) }) {
		return
	}
	ended, err := w.agent.holds.ForgetRaised(g.owns)
	if len(ended) > 0 {
		g.enforcement = enforcement{raised: g.enforcement.raised + 1, failure: err}
	}
}

func (g *group) owns(l hold.Link) bool {
	return slices.ContainsFunc(g.interfaces, func(i host.Interface) bool { return l.Is(i.Index, i.GUID) })
}

func (e *enforcement) warnings(name string) (all []mcast.Warning) {
	if e.raised > 0 {
		outcome := "waits longer each time before it takes it down again"
		if e.raised >= maxRaises {
			outcome = "leaves it up until the next reload"
		}
		all = append(all, mcast.Warning{
			Code:    mcast.EnforceContested,
			Message: fmt.Sprintf("something else has raised %s while it was held down (%d of %d times), so the agent %s", name, e.raised, maxRaises, outcome),
			Hint:    "tell the network manager to leave the interface's state alone, or set `enforce = false`",
		})
	}
	if e.failure != nil {
		all = append(all, mcast.Warning{
			Code:    mcast.EnforceFailed,
			Message: e.failure.Error(),
			Hint:    "enforce needs CAP_NET_ADMIN, the host's network namespace, and to write in /run/ipoib-agent",
		})
	}
	return all
}
