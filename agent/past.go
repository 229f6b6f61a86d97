package agent

import (
	"maps"
	"time"

	"ipoib-agent/mcast"
)

const (
	// The kernel tries to join at most 16 s apart, so carrier may lag a join by that.
	carrierGrace = 20 * time.Second
	// How long a changed group stays a warning.
	changeNotice = time.Hour
)

// A past is what the daemon has seen of one group since it started. It is not
// saved; what is saved is the memory.
type past struct {
	mcast.Past // the part that a decision uses

	outcome        outcome // the last one that was not pending
	since          time.Time
	member         bool // as last known
	noCarrierSince time.Time
	changedAt      time.Time
	counts         counts
}

// An outcome is a decision without its words.
type outcome struct {
	action mcast.Action
	reason mcast.Reason
}

// counts are shared with published reports, so the map is copied before each change.
type counts struct {
	decisions                map[outcome]uint64
	losses, creates, changes uint64
}

// heard notes a fresh answer, and the past that follows from it.
func (p *past) heard(answer mcast.Answer, next mcast.Past, now time.Time) {
	if answer.Joined { // if the port was a member, the SA had dropped it
		p.setMember(false)
		p.noCarrierSince = time.Time{}
	}
	if answer.Created {
		p.counts.creates++
	}
	if next.Replaced.Known() && next.Replaced != p.at(now).Replaced {
		p.counts.changes++
		p.changedAt = now
	}
	p.Past = next
}

func (p *past) at(now time.Time) mcast.Past {
	known := p.Past
	if now.Sub(p.changedAt) >= changeNotice {
		known.Replaced = mcast.Memory{}
	}
	return known
}

// kernelMayRetry reports whether a member has been without carrier for too short a time to worry.
func (p *past) kernelMayRetry(now time.Time) bool {
	return now.Sub(earliest(p.noCarrierSince, now)) < carrierGrace
}

// decided notes a decision. It returns since when that has stood, or zero for a pending one.
func (p *past) decided(d *groupReport, now time.Time) time.Time {
	if p.noCarrierSince = earliest(p.noCarrierSince, now); !d.facts.Answer.Member || !d.facts.Interface.NoCarrier {
		p.noCarrierSince = time.Time{}
	}
	if d.Reason == mcast.Pending {
		return time.Time{}
	}
	if d.Action == mcast.Skip {
		p.member = false // an interface that was taken down has lost nothing
	} else if d.Member != nil {
		p.setMember(*d.Member)
	}
	if o := (outcome{d.Action, d.Reason}); o != p.outcome {
		decisions := map[outcome]uint64{}
		maps.Copy(decisions, p.counts.decisions)
		decisions[o]++
		p.outcome, p.since, p.counts.decisions = o, now, decisions
	}
	return p.since
}

func (p *past) setMember(member bool) {
	if p.member && !member {
		p.counts.losses++
	}
	p.member = member
}

// nextExpiry returns when a warning is next due to begin or to end.
func (p *past) nextExpiry(now time.Time) (next time.Time) {
	for _, at := range []time.Time{p.noCarrierSince.Add(carrierGrace), p.changedAt.Add(changeNotice)} {
		if at.After(now) {
			next = earliest(next, at)
		}
	}
	return next
}
