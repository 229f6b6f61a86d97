package partitions

import (
	"slices"

	"ipoib-agent/sa"
)

// A Membership is how a port is in a partition. Two limited members cannot talk
// to each other, though the SA admits them to a group.
type Membership uint8

// The memberships. OpenSM's "both" counts as Full.
const (
	NotMember Membership = iota
	Limited
	Full
)

func (m Membership) String() string { return [...]string{"none", "limited", "full"}[m] }

// A member is one entry in the list of a rule.
type member struct {
	guid       sa.GUID // of a onePort
	start      int32   // where the entry is in the file
	kind       memberKind
	membership Membership
}

type memberKind uint8

const (
	onePort     memberKind = iota
	allAdapters            // ALL or ALL_CAS
	self                   // SELF, the port of the SM
	noAdapter              // NONE, ALL_SWITCHES and the like
)

func (p *Partition) has(kind memberKind) bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return m.kind == kind })
}

// HasAllAdapters reports whether every adapter port is a member.
func (p *Partition) HasAllAdapters() bool { return p.PKey == sa.DefaultPKey || p.has(allAdapters) }

// HasSelf reports whether a rule lists SELF, the port of the SM.
func (p *Partition) HasSelf() bool { return p.has(self) }

// GUIDs returns the ports that are listed by GUID, repeats included.
func (p *Partition) GUIDs() []sa.GUID {
	var guids []sa.GUID
	for _, m := range p.members {
		if m.kind == onePort {
			guids = append(guids, m.guid)
		}
	}
	return guids
}

// A Roster gives the membership of each adapter port in one partition.
type Roster struct {
	listed map[sa.GUID]Membership
	others Membership
}

// Roster works out the memberships. As in OpenSM, the last entry that covers a
// port decides. SELF stands for sm, or for no port if sm is 0.
func (p *Partition) Roster(sm sa.GUID) Roster {
	r := Roster{listed: map[sa.GUID]Membership{}}
	if p.PKey == sa.DefaultPKey {
		r.others, r.listed[sm] = Limited, Full
	}
	for _, m := range p.members {
		switch m.kind {
		case onePort:
			r.listed[m.guid] = m.membership
		case self:
			r.listed[sm] = m.membership
		case allAdapters:
			r = Roster{map[sa.GUID]Membership{}, m.membership}
		}
	}
	return r
}

// AllFull reports whether every adapter port is a full member, whatever its GUID.
func (r Roster) AllFull() bool {
	for _, m := range r.listed {
		if m != Full {
			return false
		}
	}
	return r.others == Full
}

// Of returns the membership of an adapter port.
func (r Roster) Of(guid sa.GUID) Membership {
	if m, ok := r.listed[guid]; ok {
		return m
	}
	return r.others
}

// OnlyLimited reports whether there are members, and none is full but the SM's port.
func (p *Partition) OnlyLimited() bool {
	r := p.Roster(0)
	delete(r.listed, 0)
	best := r.others
	for _, m := range r.listed {
		best = max(best, m)
	}
	return best == Limited
}
