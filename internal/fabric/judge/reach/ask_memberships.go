package reach

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askMemberships does without P_Key tables. Only a full member has a path to itself,
// and it is a witness for the others: it has a path to every member.
func (a *asker) askMemberships(p *partition) {
	ports := slices.Concat(p.candidates(p.from), p.candidates(p.to))
	var witness sa.GUID
	if a.fabric.From.IsFull(p.pkey) {
		witness = a.fabric.From.GUID
	}
	for _, s := range ports {
		a.askWitness(p, witness, s)
		switch {
		case s.full != subnet.Unknown:
		case s.member == subnet.No, s.hidden && a.fabric.From.IsIn(p.pkey): // a full one would be visible
			s.full = subnet.No
		case !s.hidden:
			_, s.full = a.path(s.GUID, s.GUID, p.pkey)
		}
		if s.full == subnet.Yes {
			s.member, witness = subnet.Yes, cmp.Or(witness, s.GUID)
		}
	}
	for _, s := range ports {
		if s.member == subnet.Unknown && witness == 0 {
			witness = a.managerIfFull(p.pkey)
		}
		if a.askWitness(p, witness, s); s.member == subnet.Unknown && s.joined == subnet.Yes {
			s.member = subnet.Yes
		}
	}
}

// candidates returns the ports of an end that are in the group or, if none is, all.
func (p *partition) candidates(side []*standing) []*standing {
	if !slices.ContainsFunc(side, p.isIn) {
		return side
	}
	return slices.DeleteFunc(slices.Clone(side), func(s *standing) bool { return !p.isIn(s) })
}

// askWitness learns whether a port is a member, from the path to it from a full one.
func (a *asker) askWitness(p *partition, witness sa.GUID, s *standing) {
	if s.member != subnet.Unknown || witness == 0 || s.hidden {
		return
	}
	// The asking port sees only ports with which it shares a partition. So if
	// it has no path in any, what is missing is a route.
	if _, s.member = a.path(witness, s.GUID, p.pkey); s.member == subnet.No && witness == a.fabric.From.GUID {
		if _, routed := a.path(witness, s.GUID, 0); routed != subnet.Yes {
			s.member, p.unrouted = subnet.Unknown, routed == subnet.No
		}
	}
}

// managerIfFull returns the SM's port, which many rules make a full member, or 0.
func (a *asker) managerIfFull(pkey sa.PKey) sa.GUID {
	if sm := a.manager(); sm != nil {
		if _, full := a.path(sm.GUID, sm.GUID, pkey); full == subnet.Yes {
			return sm.GUID
		}
	}
	return 0
}
