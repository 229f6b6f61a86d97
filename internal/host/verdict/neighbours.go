package verdict

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// NeighbourTableFull warns if a neighbour table of the kernel is nearly full now. A recent overflow is reported by
// History.See instead, since finding one takes more than one scan.
func NeighbourTableFull(inv *host.Inventory) finding.Finding {
	for _, t := range inv.Network.Neighbours {
		if t.NearlyFull() {
			limit := text.Thousands(t.Thresholds[2])
			return tableFull(t, fmt.Sprintf("has %s of its %s entries in use", text.Thousands(t.Entries), limit))
		}
	}
	return finding.Finding{}
}

func tableFull(t host.NeighbourTable, state string) finding.Finding {
	version := 4
	if t.IPv6 {
		version = 6
	}
	// The kernel removes no neighbour while the table has fewer entries than gc_thresh1. So the hint raises
	// gc_thresh1 to a power of two that is at least the present number of entries, and at least each present
	// threshold.
	first := 4096
	for needed := max(t.Entries, slices.Max(t.Thresholds[:])); first < min(needed, 1<<28); {
		first *= 2
	}
	sysctl := fmt.Sprintf("net.ipv%d.neigh.default.gc_thresh", version)
	return mcast.NeighbourTableFull.Warning(
		fmt.Sprintf("the kernel's IPv%d neighbour table %s; while it is full, no further host can be reached",
			version, state),
		fmt.Sprintf("raise its limits above the number of hosts: `sysctl -w %s1=%d %s2=%d %s3=%d`; "+
			"put the same in /etc/sysctl.d, so that they last", sysctl, first, sysctl, 2*first, sysctl, 4*first))
}
