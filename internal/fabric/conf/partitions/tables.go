package partitions

import (
	"cmp"
	"slices"

	"ipoib-agent/sa"
)

// Tables foretells the P_Key table that OpenSM gives each adapter port.
type Tables struct {
	partitions []*Partition
	rosters    []Roster // one for each partition
	indx0      Roster   // of the entries of all rules that have indx0
}

// Tables works out the tables. SELF stands for sm, or for no port if sm is 0.
func (c *Config) Tables(sm sa.GUID) *Tables {
	t := &Tables{partitions: c.Partitions, indx0: Roster{sm: sm, listed: map[sa.GUID]*member{}}}
	var entries []member
	for _, p := range c.Partitions {
		t.rosters = append(t.rosters, p.Roster(sm))
		for _, m := range p.members {
			if m.indx0 {
				entries = append(entries, m)
			}
		}
	}
	slices.SortFunc(entries, func(a, b member) int { return cmp.Compare(a.start, b.start) })
	t.indx0.add(entries)
	return t
}

// Of returns the P_Keys of an adapter port, with the membership bit set where
// it is a full member. The first is the one in slot 0, which the port's parent
// interface uses. The others are sorted by partition: their slots depend on
// what the port had before.
//
// Slot 0 goes to the last rule with indx0 that covers the port. It goes to the
// default partition if there is no such rule, or if a later rule for the same
// P_Key covers the port without indx0. What was in slot 0 before does not matter.
func (t *Tables) Of(guid sa.GUID) []sa.PKey {
	var table []sa.PKey
	first, claim := 0, t.indx0.entry(guid)
	for i, p := range t.partitions {
		entry := t.rosters[i].entry(guid)
		if claim.isWritten() && entry == claim {
			first = len(table)
		}
		switch entry.membership {
		case Full:
			table = append(table, p.PKey)
		case Limited:
			table = append(table, p.PKey.Base())
		}
	}
	table[0], table[first] = table[first], table[0]
	slices.SortFunc(table[1:], func(a, b sa.PKey) int { return cmp.Compare(a.Base(), b.Base()) })
	return table
}
