package linux

import (
	"net/netip"
	"slices"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// readNeighbourTables returns the size and limits of the kernel's IPv4 neighbour table if inUse has an IPv4 address,
// and those of the IPv6 table if it has an IPv6 address.
func (h *Host) readNeighbourTables(inUse []netip.Prefix) (tables []host.NeighbourTable) {
	for _, ipv6 := range []bool{false, true} {
		if !slices.ContainsFunc(inUse, func(a netip.Prefix) bool { return a.Addr().Is6() == ipv6 }) {
			continue
		}
		t, err := h.kernel.NeighbourTable(ipv6)
		if t.NearlyFull() {
			// Some sites load a permanent neighbour entry for every host. Since Linux 5.0, such entries do not count
			// towards the table's limit, so they are subtracted.
			var fixed int
			fixed, err = h.kernel.FixedNeighbours(ipv6)
			t.Entries = max(t.Entries-fixed, 0)
		}
		if err == nil {
			tables = append(tables, t)
		}
	}
	return tables
}

// readPeers counts the answering and the silent IP neighbours of each interface, by interface index. The kernel's list
// of neighbours can be long, so it is read only if the port has an interface in a partition of which the port is a
// limited member. Otherwise, or if the list cannot be read, readPeers returns nil.
func (h *Host) readPeers(id mcast.PortID, table []sa.PKey) map[int]mcast.Peers {
	isLimited := func(i host.Interface) bool {
		return i.Port == id && slices.Contains(table, i.PKey.Base()) && !slices.Contains(table, i.PKey.Full())
	}
	if !h.live || !slices.ContainsFunc(h.lastScanned(), isLimited) {
		return nil
	}
	peers, err := h.kernel.Peers()
	if err != nil {
		return nil
	}
	return peers
}
