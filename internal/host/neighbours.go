package host

import (
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// A NeighbourTable is the kernel's table of the hosts that it talks to. One table
// serves all interfaces and all containers.
type NeighbourTable struct {
	IPv6       bool   `json:"ipv6"`
	Entries    int    `json:"entries"`
	Thresholds [3]int `json:"gc_thresh"`   // the last is the most entries that it takes
	Overflows  uint64 `json:"table_fulls"` // since boot
}

func (t *NeighbourTable) nearlyFull() bool {
	return t.Thresholds[2] > 0 && 10*t.Entries >= 9*t.Thresholds[2]
}

func (h *Linux) readNeighbours(inUse []netip.Prefix) (tables []NeighbourTable) {
	for _, ipv6 := range []bool{false, true} {
		if !slices.ContainsFunc(inUse, func(a netip.Prefix) bool { return a.Addr().Is6() == ipv6 }) {
			continue
		}
		t, err := h.kernel.NeighbourTable(ipv6)
		if t.nearlyFull() {
			// Some sites load an entry for every host. Since Linux 5.0 those take no room.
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

// NeighbourTableFull warns of a table that is nearly full now, or else returns
// the zero Warning. Only a History knows of one that has lately overflowed.
func NeighbourTableFull(inv *Inventory) mcast.Warning {
	for _, t := range inv.Network.Neighbours {
		if t.nearlyFull() {
			return t.warning(fmt.Sprintf("has %s of its %s entries in use", text.Thousands(t.Entries), text.Thousands(t.Thresholds[2])))
		}
	}
	return mcast.Warning{}
}

func (t *NeighbourTable) warning(state string) mcast.Warning {
	version := 4
	if t.IPv6 {
		version = 6
	}
	// The kernel leaves a table alone that is below the first threshold.
	room := max(4096, 1<<bits.Len(uint(max(t.Entries, slices.Max(t.Thresholds[:]), 1)-1)))
	return mcast.Warning{
		Code:    mcast.NeighbourTableFull,
		Message: fmt.Sprintf("the kernel's IPv%d neighbour table %s; while it is full, no further host can be reached", version, state),
		Hint: fmt.Sprintf("raise its limits above the number of hosts: `sysctl -w %s1=%d %[1]s2=%[3]d %[1]s3=%[4]d`; put the same in /etc/sysctl.d, so that they last",
			fmt.Sprintf("net.ipv%d.neigh.default.gc_thresh", version), room, 2*room, 4*room),
	}
}
