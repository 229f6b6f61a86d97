package mcast

import (
	"cmp"
	"errors"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// This file chooses the values of a new group. What the configuration says comes
// first, and the memory of the last group fills in the rest.

// A Memory is the last group that a port saw in a partition. The zero Memory
// knows of no group.
type Memory struct {
	Group sa.Member
	SMLID uint16

	// UsableRate is the rate of the last group that the port was fast enough for. If the port is too slow now, it
	// shows whether the group has become faster or the port's link has become slower.
	UsableRate rate.Rate
}

// Known reports whether there is a group to remember.
func (m *Memory) Known() bool { return m.Group.MTU != 0 }

// Is reports whether a group has the remembered rate, MTU, Q_Key and SL.
func (m *Memory) Is(group *sa.Member) bool { return alike(&m.Group, group) }

// Past is what a running daemon has seen, and does not save. Each field is zero
// if there is nothing to tell.
type Past struct {
	Replaced Memory // the group before a recent change
	// Recreated is true if this host created the group with its remembered values, and those differ from the
	// values that this host's configuration would give.
	Recreated    bool
	RateLeftToSA bool      // this host created the group, and asked for no rate
	FastestLink  rate.Link // the fastest link that the port has had
}

// Remember returns the Memory and the Past that follow from a fresh Answer.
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
	// The SA does not say when a group was made. Any of these signs means that the group is a new one.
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

// target returns the group that the port has to fit: the one that exists, or
// else the one that a create would make.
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

// successor returns the values with which this host would create a lost group again: those that the configuration
// sets explicitly, and the lost group's for the rest.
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

// lowered returns a group that this port can create. If the port is too slow for the group, or its MTU too small,
// the group gets the configured rate or MTU instead. If the SA has refused the values, both are lowered, since the
// SA does not say which value was the cause.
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

// valuesRefused reports whether the SA refused a create that might succeed with other values.
func (s *situation) valuesRefused() bool {
	err := s.Answer.Rejected
	return err != nil && !errors.Is(err, sa.StatusBusy) && !errors.Is(err, sa.StatusNoResources)
}
