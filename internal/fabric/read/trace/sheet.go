package trace

import (
	"cmp"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A sheet collects the SA's answers about the memberships of single ports, by P_Key and port GUID, until addTo copies
// them into a snapshot.
type sheet map[sa.PKey]map[sa.GUID]*subnet.Member

// entry returns the record in which the SA's answers about a port in a partition are collected. A new record starts
// with the port's membership as the given model has it.
func (s sheet) entry(known *subnet.Model, port sa.GUID, pkey sa.PKey) *subnet.Member {
	if s[pkey] == nil {
		s[pkey] = map[sa.GUID]*subnet.Member{}
	}
	if s[pkey][port] == nil {
		standing := known.Standing(port, pkey)
		s[pkey][port] = &subnet.Member{GUID: port, Member: standing.Member, Full: standing.Full, Joined: standing.Joined}
	}
	return s[pkey][port]
}

// addTo returns a copy of the snapshot, with the sheet's answers added to the Spot list of each partition.
func (s sheet) addTo(original *subnet.Snapshot) *subnet.Snapshot {
	snapshot := *original
	snapshot.Partitions = slices.Clone(original.Partitions)
	snapshot.Foreign = slices.Clone(original.Foreign)
	for _, pkey := range slices.Sorted(maps.Keys(s)) {
		list := &snapshot.Foreign
		if original.Partition(pkey) != nil {
			list = &snapshot.Partitions
		}
		at := slices.IndexFunc(*list, func(p *subnet.Partition) bool { return p.PKey == pkey })
		if at < 0 {
			at = len(*list)
			*list = append(*list, &subnet.Partition{PKey: pkey})
		}
		partition := *(*list)[at]
		partition.Spot = slices.DeleteFunc(slices.Clone(partition.Spot), func(old subnet.Member) bool {
			return s[pkey][old.GUID] != nil
		})
		for _, guid := range slices.Sorted(maps.Keys(s[pkey])) {
			partition.Spot = append(partition.Spot, *s[pkey][guid])
		}
		(*list)[at] = &partition
	}
	return &snapshot
}

// complete fills in each answer that is still Unknown with what the given, newer model knows about that port.
func (s sheet) complete(known *subnet.Model) {
	for pkey, entries := range s {
		for guid, entry := range entries {
			standing := known.Standing(guid, pkey)
			entry.Member = cmp.Or(entry.Member, standing.Member)
			entry.Full = cmp.Or(entry.Full, standing.Full)
			entry.Joined = cmp.Or(entry.Joined, standing.Joined)
		}
	}
}
