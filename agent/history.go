package agent

import (
	"maps"
	"time"

	"ipoib-agent/mcast"
)

const (
	// The kernel tries to join at most 16 s apart, so carrier may lag a join by that.
	carrierGrace = 20 * time.Second
	// So long is a change of the group reported.
	changeNotice = time.Hour
)

// A history is what the daemon has seen of one group since it started.
type history struct {
	outcome        outcome // never the pending one
	since          time.Time
	member         bool // when that was last known
	noCarrierSince time.Time
	past           mcast.Past
	changedAt      time.Time
	counts         counts
}

// An outcome is a decision without its words.
type outcome struct {
	action mcast.Action
	reason mcast.Reason
}

// counts are shared with reports, so decisions is replaced, never written to.
type counts struct {
	decisions                map[outcome]uint64
	losses, creates, changes uint64
}

// heard notes a fresh answer, and the past that follows from it.
func (h *history) heard(answer mcast.Answer, past mcast.Past, now time.Time) {
	if answer.Joined { // a member that had to join had been thrown out
		h.setMember(false)
		h.noCarrierSince = time.Time{}
	}
	if answer.Created {
		h.counts.creates++
	}
	if past.Replaced.Known() && past.Replaced != h.pastAt(now).Replaced {
		h.counts.changes++
		h.changedAt = now
	}
	h.past = past
}

func (h *history) pastAt(now time.Time) mcast.Past {
	past := h.past
	if now.Sub(h.changedAt) >= changeNotice {
		past.Replaced = mcast.Memory{}
	}
	return past
}

// kernelMayRetry reports whether a member has been without carrier for too short a time to worry.
func (h *history) kernelMayRetry(now time.Time) bool {
	return now.Sub(earliest(h.noCarrierSince, now)) < carrierGrace
}

// decided notes a decision. It returns since when that has stood, or zero for a pending one.
func (h *history) decided(d *groupReport, now time.Time) time.Time {
	if h.noCarrierSince = earliest(h.noCarrierSince, now); !d.facts.Answer.Member || !d.facts.Interface.NoCarrier {
		h.noCarrierSince = time.Time{}
	}
	if d.Reason == mcast.Pending {
		return time.Time{}
	}
	if d.Action == mcast.Skip {
		h.member = false // leaving on the administrator's word is no loss
	} else if d.Member != nil {
		h.setMember(*d.Member)
	}
	if o := (outcome{d.Action, d.Reason}); o != h.outcome {
		decisions := map[outcome]uint64{}
		maps.Copy(decisions, h.counts.decisions)
		decisions[o]++
		h.outcome, h.since, h.counts.decisions = o, now, decisions
	}
	return h.since
}

func (h *history) setMember(member bool) {
	if h.member && !member {
		h.counts.losses++
	}
	h.member = member
}

// nextExpiry returns when a warning is next due to begin or to end.
func (h *history) nextExpiry(now time.Time) (next time.Time) {
	for _, at := range []time.Time{h.noCarrierSince.Add(carrierGrace), h.changedAt.Add(changeNotice)} {
		if at.After(now) {
			next = earliest(next, at)
		}
	}
	return next
}
