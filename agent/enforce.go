package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"ipoib-agent/internal/host/hold"
)

// enforce applies the enforce setting to each group of the port. It takes down the interfaces of a group whose rate has
// long been below min_group_rate, and brings them up again once the rate or the policy allows that. It returns the time
// at which it must be called again, or zero if there is no such time.
func (w *worker) enforce(now time.Time) (next time.Time) {
	if w.agent.holds == nil {
		return next
	}
	for _, g := range w.view.groups {
		w.noticeRaises(g)
		state, todo, again := g.enforcement.step(now, w.view.scan.config, &evidence{
			Facts:   w.view.facts(g, now),
			policy:  g.policy,
			askedAt: g.askedAt,
			anyUp:   slices.ContainsFunc(g.interfaces, func(i Interface) bool { return i.Up }),
		})
		switch todo {
		case raise:
			state.failure = w.raise(g)
		case askAgain:
			w.schedule.askSoon(now, g.pkey)
		case takeDown:
			state.failure = w.takeDown(g)
		}
		g.enforcement = state
		next = earliest(next, again)
	}
	return next
}

func (w *worker) takeDown(g *group) (err error) {
	defer w.agent.rescan.raise()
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

func (w *worker) raise(g *group) error {
	if !g.lead().Held {
		return nil
	}
	raised, err := w.agent.holds.Release(g.owns)
	for _, link := range raised {
		w.log.Info("raised the interface that enforce held down", "pkey", g.pkey, "interface", link.Name)
		w.agent.rescan.raise()
	}
	if err != nil {
		return fmt.Errorf("cannot raise %s: %w", g.lead().Name, err)
	}
	return nil
}

// noticeRaises checks whether another program has brought up one of the group's interfaces that the agent had taken
// down. If so, it ends that hold, adds one to enforcement.raised and restarts the wait before the next take-down. The
// `release` command is not counted, since it also removes the interface from the record of holds.
func (w *worker) noticeRaises(g *group) {
	if !slices.ContainsFunc(g.interfaces, func(i Interface) bool { return i.Up && w.view.scan.onRecord(i) }) {
		return
	}
	ended, err := w.agent.holds.ForgetRaised(g.owns)
	if len(ended) > 0 {
		g.enforcement = enforcement{raised: g.enforcement.raised + 1, failure: err}
	}
}

func (g *group) owns(l hold.Link) bool {
	return slices.ContainsFunc(g.interfaces, func(i Interface) bool { return l.Is(i.Index, i.GUID) })
}
