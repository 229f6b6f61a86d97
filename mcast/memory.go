package mcast

import (
	"cmp"
	"errors"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// This file chooses the rate, MTU, Q_Key and SL of a group that the agent creates. Values that the configuration sets
// come first, and the others are taken from the group that the port saw last.

// A Memory records the broadcast group that a port last saw in a partition, so that a lost group can be created again
// with the same values. The zero Memory means that no group has been seen.
type Memory struct {
	Group sa.Member
	SMLID uint16

	// UsableRate is the rate of the last group that the port was fast enough for. If the port is too slow now, it
	// shows whether the group has become faster or the port's link has become slower.
	UsableRate rate.Rate
}

// Known reports whether the Memory holds a group.
func (m *Memory) Known() bool { return m.Group.MTU != 0 }

// Is reports whether a group has the remembered rate, MTU, Q_Key and SL.
func (m *Memory) Is(group *sa.Member) bool { return alike(&m.Group, group) }

// Past records earlier events of a group and its port, which some warnings depend on. Unlike a Memory, it is not saved,
// so only a running daemon has it. Each field is zero if no such event has been seen.
type Past struct {
	Replaced Memory // the group as it was before a recent change of its rate, MTU, Q_Key or SL
	// Recreated is true if this host created the group with its remembered values, and those differ from the
	// values that this host's configuration would give.
	Recreated    bool
	RateLeftToSA bool      // this host created the group, and asked for no rate
	FastestLink  rate.Link // the port's fastest link since the configuration was last loaded
}

// Remember returns f.Memory and f.Past, updated with what the SA has just said about the group in f.Answer.
func Remember(f Facts, p Policy) (Memory, Past) {
	old := f.Memory
	past := f.Past
	group := f.Answer.Group
	if group == nil {
		if f.Answer.Absent {
			past.Recreated = false
			past.RateLeftToSA = false
		}
		return old, past
	}
	next := Memory{Group: *group, SMLID: f.Port.SMLID, UsableRate: old.UsableRate}
	next.Group.PortGID = sa.GID{}
	next.Group.JoinState = 0
	if !f.Port.Rate().Below(group.Rate) {
		next.UsableRate = group.Rate
	}
	changed := !old.Is(group)
	if changed {
		past.Replaced = old
	}
	// The SA does not say when a group was made. So the group is taken to be a new one if its values or its MLID have
	// changed, if the port has just had to join it, or if the SM has another LID.
	if changed || f.Answer.Joined || old.SMLID != next.SMLID || old.Group.MLID != group.MLID {
		s := situation{f, p}
		past.Recreated = f.Answer.Created && !changed && !s.settingsWouldMake(group)
		past.RateLeftToSA = f.Answer.Created && p.Bypass && group.Rate != old.Group.Rate
	}
	return next, past
}

func alike(a, b *sa.Member) bool {
	return a.Rate == b.Rate && a.MTU == b.MTU && a.QKey == b.QKey && a.SL == b.SL
}

// settingsWouldMake reports whether this host's configuration alone, without a remembered group, would create a
// group with these values. With bypass_check_bcast_rate the host asks for no rate, and OpenSM then takes the
// port's rate.
func (s *situation) settingsWouldMake(group *sa.Member) bool {
	own := s.configured()
	own.Rate = cmp.Or(own.Rate, s.Port.Rate())
	return alike(&own, group)
}

// saPicksRate reports whether the SA picks, or has picked, the rate of a group that this host creates.
func (s *situation) saPicksRate() bool { return s.target().Rate == 0 || s.Past.RateLeftToSA }

// target returns the group whose rate and MTU the port must be able to support: the existing group or, if there is
// none, the group that this host would create. A lost group is created from its remembered values and the
// configuration. Those values are lowered for this port only once the wait for another host to create it is over.
func (s *situation) target() sa.Member {
	switch {
	case s.Answer.Group != nil:
		return *s.Answer.Group
	case !s.Memory.Known():
		return s.configured()
	case s.Overdue:
		return s.lowered(s.successor(s.Memory.Group))
	default:
		return s.successor(s.Memory.Group)
	}
}

// successor returns the values with which this host would create a lost group again: those that the configuration sets
// explicitly, and the lost group's for the rest. An explicit min_group_rate becomes the rate, even of a group that was
// faster. The old rate stays if min_group_rate is invalid, if bypass_check_bcast_rate is set, or if join_slow_group
// accepts the old rate although it is below the minimum.
func (p *Policy) successor(group sa.Member) sa.Member {
	written := p.written()
	if written.MTU {
		group.MTU = p.MTU
	}
	if written.QKey {
		group.QKey = p.QKey
	}
	if written.SL {
		group.SL = p.SL
	}
	acceptedAsItIs := p.Bypass || p.JoinSlowGroup && group.Rate.Below(p.MinRate)
	if written.MinRate && p.InvalidMin == "" && !acceptedAsItIs {
		group.Rate = p.MinRate
	}
	return group
}

// lowered returns the group with its rate lowered to the configured one if the port is too slow for it, and likewise
// its MTU if the port's is too small. If neither is known to be so, but the SA has refused the values, both are
// lowered, since the SA does not say which was the cause. No value is raised. The result may still be more than the
// port can do.
func (s *situation) lowered(group sa.Member) sa.Member {
	own := s.configured()
	tooFast := s.portBelow(group.Rate)
	tooLarge := s.mtuBelow(group.MTU)
	refused := s.valuesRefused() && !tooFast && !tooLarge
	if (tooFast || refused) && !group.Rate.Below(own.Rate) {
		group.Rate = own.Rate
	}
	if tooLarge || refused {
		group.MTU = min(group.MTU, own.MTU)
	}
	return group
}

// valuesRefused reports whether the SA refused the last Set in a way that the group's values may have caused: with any
// status but "busy" and "out of resources".
func (s *situation) valuesRefused() bool {
	err := s.Answer.Rejected
	return err != nil && !errors.Is(err, sa.StatusBusy) && !errors.Is(err, sa.StatusNoResources)
}
