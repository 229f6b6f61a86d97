package agent

import (
	"slices"
	"sync"

	"ipoib-agent/config"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// On a shared cluster, a tenant's partition is given whole hosts, not single ports. So before a hint suggests adding a
// port to a partition, the code in this file reads the P_Keys of the host's other ports. They show whether the host
// seems to be kept out of that partition on purpose.

// readTables reads the P_Key table of each watched port, at least as far as the default P_Key with full membership. It
// leaves out bridges to NVSwitches, and virtual functions, since each of those may serve another tenant.
func (s *scan) readTables(h Host) map[mcast.PortID][]sa.PKey {
	read := make([][]sa.PKey, len(s.Ports))
	var wg sync.WaitGroup
	for n, id := range s.Ports {
		if !s.Virtual[id.Device] && !s.Bridges[id.Device] {
			wg.Go(func() { read[n] = h.Inspect(id, []sa.PKey{sa.DefaultPKey}).PKeys })
		}
	}
	wg.Wait()
	tables := make(map[mcast.PortID][]sa.PKey, len(s.Ports))
	for n, id := range s.Ports {
		tables[id] = read[n]
	}
	return tables
}

// readSiblingKeys returns the P_Keys of the host's other ports. P_Key tables are slow to read, so it returns nil unless
// they are needed for the hint that suggests adding this port to a partition.
func (v *view) readSiblingKeys() (keys []sa.PKey) {
	reachesEveryPort := slices.Contains(v.detail.PKeys, sa.DefaultPKey)
	if reachesEveryPort || len(v.detail.PKeys) == 0 || len(v.scan.Ports) < 2 || v.port.Virtual ||
		!slices.ContainsFunc(v.groups, v.lacksMembership) {
		return nil
	}
	for id, table := range v.scan.tables() {
		if id != v.id {
			keys = append(keys, table...)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// lacksMembership reports whether a hint may have to suggest adding the port to a group's partition, or making it a
// full member there. That is so if the port is not known to be in the partition. For a limited member, it is so only if
// its IP neighbours are unknown or all silent, or if some [[expect]] demands full membership.
func (v *view) lacksMembership(g *group) bool {
	f := mcast.Facts{Port: v.port, PKey: g.pkey, PKeys: v.detail.PKeys, Peers: v.peers(g)}
	switch f.Membership() {
	case mcast.Full:
		return false
	case mcast.Limited:
		wantsFull := func(e config.Expectation) bool { return e.Membership == mcast.Full }
		return f.Peers == nil || f.Unanswered() || slices.ContainsFunc(v.scan.config.Expectations, wantsFull)
	default:
		return g.pkey != 0
	}
}
