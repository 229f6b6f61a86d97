package agent

import (
	"fmt"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
)

// maxRaises is how often another program may bring up an interface that the agent holds down. After that, the agent
// stops taking the interface down.
const maxRaises = 3

// An enforcement is the state of one group under the enforce setting, which takes the group's interfaces down once
// the policy has refused the group for long enough. It is a plain value, and does no I/O.
type enforcement struct {
	// since is when the policy began to refuse the group. It is zero while no refusal is being timed.
	since time.Time
	// rechecking is true once the group has been refused for long enough, while the SA is asked once more before the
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

// step returns the next state, what to do, and when to step again even if nothing happens.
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

// mayHold reports whether the agent may keep the group's interfaces administratively down. It may not if the policy
// does not enforce a minimum rate, or if the group's rate is known to reach that minimum.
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

// delay is how long the policy must have refused a group before its interfaces are taken down. The delay doubles each
// time that another program brings up an interface that the agent holds down.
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
