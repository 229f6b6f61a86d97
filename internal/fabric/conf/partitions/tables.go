package partitions

import (
	"cmp"
	"slices"

	"ipoib-agent/sa"
)

// Tables foretells the P_Key table that OpenSM gives each adapter port.
type Tables struct {
	config  *Config
	rosters map[sa.PKey]Roster
	// indx0 finds, for each port, the last entry that covers the port in any rule with the flag indx0, whatever that
	// rule's partition is.
	indx0 Roster
}

// Tables works out the P_Key table that OpenSM would give each adapter port. The keyword SELF stands for the port sm,
// or for no port if sm is 0.
func (c *Config) Tables(sm sa.GUID) *Tables {
	t := &Tables{
		config:  c,
		rosters: make(map[sa.PKey]Roster, len(c.Partitions)),
		indx0:   Roster{sm: sm, listed: map[sa.GUID]*member{}},
	}
	for _, p := range c.Partitions {
		t.rosters[p.PKey] = p.Roster(sm)
	}
	for _, r := range c.rules {
		if r.flags.indx0 {
			t.indx0.add(r.partition.entriesOf(r))
		}
	}
	return t
}

// Roster returns the membership of each port in a partition. A partition that is not in the file has no members.
func (t *Tables) Roster(pkey sa.PKey) Roster { return t.rosters[pkey.Full()] }

// Slot0 returns the partition in slot 0 of an adapter port, which the port's parent
// interface uses. The P_Key has the membership bit.
//
// Slot 0 goes to the last rule with indx0 that covers the port. It goes to the
// default partition if there is no such rule, or if a later rule for the same
// P_Key covers the port without indx0. What was in slot 0 before does not matter.
func (t *Tables) Slot0(guid sa.GUID) sa.PKey {
	claim := t.indx0.entry(guid)
	if !claim.isWritten() {
		return sa.DefaultPKey
	}
	pkey := t.config.ruleOf(claim).partition.PKey
	if t.rosters[pkey].entry(guid) != claim {
		return sa.DefaultPKey
	}
	return pkey
}

// Of returns the P_Keys of an adapter port, with the membership bit set where it is
// a full member. The first is the one in slot 0. The others are sorted by partition,
// since their slots depend on what the port had before.
func (t *Tables) Of(guid sa.GUID) []sa.PKey {
	var table []sa.PKey
	for pkey, roster := range t.rosters {
		switch roster.Of(guid) {
		case Full:
			table = append(table, pkey)
		case Limited:
			table = append(table, pkey.Base())
		}
	}
	slot0 := t.Slot0(guid)
	rank := func(pkey sa.PKey) sa.PKey {
		if pkey.Full() == slot0 {
			return 0
		}
		return pkey.Base()
	}
	slices.SortFunc(table, func(a, b sa.PKey) int { return cmp.Compare(rank(a), rank(b)) })
	return table
}
