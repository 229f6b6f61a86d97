package verdict

import (
	"fmt"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
)

// overflowWindow is how long the warning about an overflow of a neighbour table lasts.
const overflowWindow = 10 * time.Minute

// A History compares each scan of a host with the earlier ones, and so notices what
// happened in between. The zero History is ready for use.
type History struct {
	carriers  map[int]carrierHistory // by the interface's index, which survives a rename
	addresses map[int]addressHistory // by the index of the interface or bond
	tables    map[bool]tableHistory  // the IPv6 neighbour table under true, the IPv4 one under false
}

// Recent has what a comparison of one scan with the earlier ones has found, such as lost carrier or a lost address. The
// keys of its maps are the names of interfaces.
type Recent struct {
	Losses   map[string]int // how often carrier was lost since the scan before
	Flapping map[string]finding.Finding
	// AddressLost warns of each interface that had an IP address and now has none, unless another interface or bond now
	// has an address in that subnet. For a bond in that state, each of its members gets the warning.
	AddressLost map[string]finding.Finding
	Neighbours  finding.Finding // warns if a neighbour table is nearly full, or has lately overflowed
	Until       time.Time       // when the first warning about flapping or an overflow expires; zero if none
}

// See compares a new scan of the host with the earlier ones, and returns what has happened in between.
func (h *History) See(inv *host.Inventory, now time.Time) Recent {
	r := Recent{
		Losses:      make(map[string]int),
		Flapping:    make(map[string]finding.Finding),
		AddressLost: make(map[string]finding.Finding),
		Neighbours:  NeighbourTableFull(inv),
	}
	h.seeCarriers(inv, now, &r)
	h.seeAddresses(inv, &r)
	h.seeTables(inv.Network.Neighbours, now, &r)
	return r
}

// endsAt records that a warning will expire at the time end. Until keeps the earliest of these times.
func (r *Recent) endsAt(end time.Time) {
	if r.Until.IsZero() || end.Before(r.Until) {
		r.Until = end
	}
}

type tableHistory struct {
	last         host.NeighbourTable
	overflowedAt time.Time
}

func (h *History) seeTables(tables []host.NeighbourTable, now time.Time, r *Recent) {
	before := h.tables
	h.tables = make(map[bool]tableHistory, len(tables))
	for _, t := range tables {
		past, seen := before[t.IPv6]
		switch {
		case t.Thresholds[2] > past.last.Thresholds[2]: // the last scan lacked this table, or gc_thresh3 was raised
			past.overflowedAt = time.Time{}
		case seen && t.Overflows > past.last.Overflows:
			past.overflowedAt = now
		}
		h.tables[t.IPv6] = tableHistory{t, past.overflowedAt}
		if end := past.overflowedAt.Add(overflowWindow); now.Before(end) {
			r.endsAt(end)
			r.Neighbours = tableFull(t, fmt.Sprintf("has overflowed its %s entries within the last %.0f minutes",
				text.Thousands(t.Thresholds[2]), overflowWindow.Minutes()))
		}
	}
}
