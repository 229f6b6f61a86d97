package agent

import (
	"maps"
	"time"

	"ipoib-agent/mcast"
)

const (
	// The kernel retries its own join at intervals of up to 16 s, so an interface may get carrier that long after the
	// port has joined.
	carrierGrace = 20 * time.Second
	// changeNotice is how long the agent keeps warning after a group's values, such as its rate, have changed.
	changeNotice = time.Hour
)

// A history is what the daemon has seen of one group since it started. Unlike the
// memory of the group's values, it is not saved.
type history struct {
	mcast.Past // the part of the history that mcast.Decide is given

	outcome        outcome   // the last decision that was not pending
	since          time.Time // when that decision was first made
	member         bool      // whether the port was in the group when that was last known
	noCarrierSince time.Time
	changedAt      time.Time
	counts         counts
}

// An outcome is the action and the reason of a decision, without its message and hint.
type outcome struct {
	action mcast.Action
	reason mcast.Reason
}

// counts has the counters of one group: its decisions, lost memberships, creates and changes of its values. Published
// reports share the map, so it is copied before each change.
type counts struct {
	decisions                map[outcome]uint64
	losses, creates, changes uint64
}

// heard records a new answer of the SA in the history, and counts the lost membership, the create or the change of the
// group's values that it shows. next is the result of mcast.Remember for that answer, and replaces h.Past.
func (h *history) heard(answer mcast.Answer, next mcast.Past, now time.Time) {
	if answer.Joined { // a join was needed, so the port had been out of the group, however briefly
		h.setMember(false)
		h.noCarrierSince = time.Time{}
	}
	if answer.Created {
		h.counts.creates++
	}
	if next.Replaced.Known() && next.Replaced != h.at(now).Replaced {
		h.counts.changes++
		h.changedAt = now
	}
	h.Past = next
}

// at returns the earlier events of the group that mcast.Decide is to know at the time now. If the last change of the
// group's rate, MTU, Q_Key or SL is older than changeNotice, it is left out, so that the warning about it ends.
func (h *history) at(now time.Time) mcast.Past {
	known := h.Past
	if now.Sub(h.changedAt) >= changeNotice {
		known.Replaced = mcast.Memory{}
	}
	return known
}

// kernelMayRetry returns true unless the port has been in its group without carrier for at least carrierGrace. Until
// then the kernel may still repeat its own join, so a missing carrier is no fault yet.
func (h *history) kernelMayRetry(now time.Time) bool {
	return now.Sub(earliest(h.noCarrierSince, now)) < carrierGrace
}

// decided records a decision in the history: it counts a new decision or a lost membership, and notes since when a
// member has lacked carrier. It returns the time since which the action and the reason have been the same, or zero if
// the decision is still pending.
func (h *history) decided(d *groupReport, now time.Time) time.Time {
	if d.facts.Answer.Member && d.facts.Interface.NoCarrier {
		h.noCarrierSince = earliest(h.noCarrierSince, now)
	} else {
		h.noCarrierSince = time.Time{}
	}
	if d.Reason == mcast.Pending {
		return time.Time{}
	}
	if d.Action == mcast.Skip {
		h.member = false // taking an interface down does not count as a lost membership
	} else if d.Member != nil {
		h.setMember(*d.Member)
	}
	if o := (outcome{d.Action, d.Reason}); o != h.outcome {
		decisions := map[outcome]uint64{}
		maps.Copy(decisions, h.counts.decisions)
		decisions[o]++
		h.counts.decisions = decisions
		h.outcome = o
		h.since = now
	}
	return h.since
}

func (h *history) setMember(member bool) {
	if h.member && !member {
		h.counts.losses++
	}
	h.member = member
}

// nextExpiry returns the next time at which carrierGrace or changeNotice runs out, so that a warning may begin or end
// without any event. It returns zero if there is no such time.
func (h *history) nextExpiry(now time.Time) (next time.Time) {
	for _, at := range []time.Time{h.noCarrierSince.Add(carrierGrace), h.changedAt.Add(changeNotice)} {
		if at.After(now) {
			next = earliest(next, at)
		}
	}
	return next
}
