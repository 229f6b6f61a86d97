package agent

import (
	"fmt"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
)

// Once other programs have brought a group's interfaces up maxRaises times while the agent held them down, the agent
// stops taking them down, until the next reload of the configuration.
const maxRaises = 3

// An enforcement is the state of one group under the enforce setting, which takes the group's interfaces down once the
// group's rate has been below min_group_rate for long enough. It is a plain value, and does no I/O.
type enforcement struct {
	// since is when the wait began after which the interfaces are taken down because the group's rate is below
	// min_group_rate. It is zero while no such wait is running.
	since time.Time
	// rechecking is true once the group has been too slow for long enough, while the SA is asked once more before the
	// interfaces are taken down.
	rechecking bool
	// raised is how often another program has brought up an interface that the agent held down.
	raised  int
	failure error // the error of the last attempt to take a link down or up
}

// evidence has the facts about a group from which enforcement.step decides whether to take its interfaces down or
// up.
type evidence struct {
	mcast.Facts
	policy  mcast.Policy
	anyUp   bool      // at least one of the group's interfaces is up
	askedAt time.Time // when the SA was asked about the group
}

// An order is what the enforce setting requires next for a group's interfaces. enforcement.step returns it.
type order int

const (
	nothing  order = iota
	raise          // bring up the interfaces that the agent has taken down
	askAgain       // ask the SA again, since an interface is never taken down on an old answer
	takeDown
)

// step decides whether the enforce setting requires taking a group's interfaces down, bringing them up, or asking the
// SA again first. It also returns the new state, and the time at which step must next be called, or zero if none.
func (e enforcement) step(now time.Time, cfg *config.Config, ev *evidence) (_ enforcement, _ order, again time.Time) {
	if !ev.mayHold() {
		return enforcement{}, raise, time.Time{}
	}
	reason := mcast.Decide(ev.Facts, ev.policy).Reason
	if reason == mcast.Pending {
		return e, nothing, time.Time{}
	}
	if reason != mcast.GroupBelowMinimum || ev.policy.InvalidMin != "" || e.raised >= maxRaises || !ev.anyUp {
		return e.restarted(), nothing, time.Time{}
	}
	if e.since.IsZero() {
		e.since = now
	}
	deadline := e.since.Add(e.delay(cfg))
	switch {
	case now.Before(deadline):
		e.rechecking = false
		return e, nothing, deadline
	case !ev.askedAt.Before(deadline):
		return e.restarted(), takeDown, time.Time{}
	case e.rechecking:
		return e, nothing, time.Time{}
	default:
		e.rechecking = true
		return e, askAgain, time.Time{}
	}
}

// mayHold reports whether the agent may keep the group's interfaces administratively down. That needs a policy that
// enforces a minimum rate and forbids joining a slower group, and a group that is too slow or of which the agent has no
// record from the SA.
func (ev *evidence) mayHold() bool {
	p := &ev.policy
	if !p.Enforce || !p.HasMinimum() || p.Bypass || p.JoinSlowGroup {
		return false
	}
	return ev.Answer.Group == nil || p.TooSlow(ev.Answer.Group.Rate)
}

// restarted returns the state with its timer reset, so that the wait before the interfaces are taken down starts
// anew. It keeps the last error, and the count of how often another program has brought up an interface that the
// agent held down.
func (e enforcement) restarted() enforcement {
	return enforcement{raised: e.raised, failure: e.failure}
}

// delay is how long a group must have been too slow before its interfaces are taken down. At first that is
// enforce_after. It doubles each time that another program brings up an interface that the agent holds down. After that
// has happened, or an attempt has failed, it is also at least the configured interval.
func (e enforcement) delay(cfg *config.Config) time.Duration {
	if e.raised == 0 && e.failure == nil {
		return cfg.EnforceAfter
	}
	return max(cfg.EnforceAfter, cfg.Interval) << e.raised
}

func (e enforcement) contested(name string) finding.Finding {
	if e.raised == 0 {
		return finding.Finding{}
	}
	outcome := "waits longer each time before it takes it down again"
	if e.raised >= maxRaises {
		outcome = "leaves it up until the next reload"
	}
	return mcast.EnforceContested.Warning(
		fmt.Sprintf("something else has raised %s while it was held down (%d of %d times), so the agent %s",
			name, e.raised, maxRaises, outcome),
		"tell the network manager to leave the interface's state alone, or set `enforce = false`")
}

func (e enforcement) failed() finding.Finding {
	if e.failure == nil {
		return finding.Finding{}
	}
	return mcast.EnforceFailed.Warning(e.failure.Error(),
		"enforce needs CAP_NET_ADMIN, the host's network namespace, and to write in /run/ipoib-agent")
}
