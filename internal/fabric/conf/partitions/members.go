package partitions

import (
	"slices"
	"sort"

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

// A member is one entry in a rule's list of members, such as a port GUID or the keyword ALL, with its membership.
type member struct {
	guid       sa.GUID // set only if the kind is onePort
	start      int32   // the byte offset of the entry in partitions.conf
	kind       memberKind
	membership Membership
	indx0      bool // the entry's rule has the flag indx0
}

// isWritten reports whether the entry is written in partitions.conf. An entry that is not stands for a membership that
// OpenSM assumes by default.
func (m member) isWritten() bool { return m.start > 0 }

type memberKind uint8

const (
	onePort     memberKind = iota
	allAdapters            // ALL or ALL_CAS
	self                   // SELF, the port of the SM
	noAdapter              // a keyword that covers no adapter port, such as ALL_SWITCHES
	nobody                 // the keyword NONE
)

// AnyOther is a made-up GUID that stands for every adapter port which partitions.conf does not list by GUID.
const AnyOther = ^sa.GUID(0) - 1

// entryAt returns the index in p.members of the first entry that starts at or after a byte offset in the file.
func (p *Partition) entryAt(position int32) int {
	return sort.Search(len(p.members), func(i int) bool { return p.members[i].start >= position })
}

// entriesOf returns the entries of one of the partition's rules.
func (p *Partition) entriesOf(r *rule) []member {
	return p.members[p.entryAt(int32(r.colon)):p.entryAt(int32(r.end))]
}

func (p *Partition) has(kind memberKind) bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return m.kind == kind })
}

// HasAllAdapters reports whether every adapter port is a member, full or limited. That is so in the default partition,
// and wherever a rule lists ALL or ALL_CAS.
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

// A Roster gives the membership of each adapter port in one partition. As in
// OpenSM, the last entry that covers a port decides.
type Roster struct {
	sm     sa.GUID
	listed map[sa.GUID]*member
	others member
}

// Roster works out which membership each adapter port has in the partition. The keyword SELF stands for the port sm,
// or for no port if sm is 0.
func (p *Partition) Roster(sm sa.GUID) Roster {
	r := Roster{sm: sm, listed: map[sa.GUID]*member{}}
	if p.PKey == sa.DefaultPKey {
		r.others = member{membership: Limited}
		r.listed[sm] = &member{membership: Full}
	}
	r.add(p.members)
	return r
}

func (r *Roster) add(entries []member) {
	for i, m := range entries {
		switch m.kind {
		case onePort:
			r.listed[m.guid] = &entries[i]
		case self:
			r.listed[r.sm] = &entries[i]
		case allAdapters:
			r.listed = map[sa.GUID]*member{}
			r.others = m
		}
	}
}

// entry returns the entry of partitions.conf that decides an adapter port's membership: the last one that covers the
// port.
func (r Roster) entry(guid sa.GUID) member {
	if m, ok := r.listed[guid]; ok {
		return *m
	}
	return r.others
}

// lists reports whether a port's membership comes from an entry with its GUID or from SELF, and not from ALL.
func (r Roster) lists(guid sa.GUID) bool { return r.listed[guid] != nil }

// Of returns the membership of an adapter port.
func (r Roster) Of(guid sa.GUID) Membership { return r.entry(guid).membership }

// IfSM returns the membership that a port would have if the subnet manager ran on it, so that SELF covered it. The
// Roster must have been made by Partition.Roster(0).
func (r Roster) IfSM(guid sa.GUID) Membership {
	if own := r.entry(guid); own.start > r.entry(0).start {
		return own.membership
	}
	return r.Of(0)
}

// AllFull reports whether every adapter port is a full member, whatever its GUID.
func (r Roster) AllFull() bool {
	for _, m := range r.listed {
		if m.membership != Full {
			return false
		}
	}
	return r.others.membership == Full
}

// OnlyLimited reports whether the partition has at least one adapter port as a member, and all of them are limited
// members. It ignores the membership that the SM's port gets from SELF or by default.
func (p *Partition) OnlyLimited() bool {
	r := p.Roster(0)
	delete(r.listed, 0)
	best := r.others.membership
	for _, m := range r.listed {
		best = max(best, m.membership)
	}
	return best == Limited
}
