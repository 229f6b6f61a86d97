package host

import (
	"fmt"
	"slices"
	"time"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

const (
	// An interface flaps if it loses carrier so often within flapWindow.
	flapLosses = 3
	flapWindow = time.Hour
	// How long an overflow of a neighbour table stays a warning.
	overflowWindow = 10 * time.Minute
)

// A History compares the kernel's counters from scan to scan, and so notices
// what happened in between. The zero History is ready for use.
type History struct {
	links  map[int]linkHistory   // by index, which survives a rename
	tables map[bool]tableHistory // by whether it is IPv6's
}

type linkHistory struct {
	last       Carrier
	up         bool
	hadCarrier bool
	lostAt     []time.Time // the last flapLosses losses, at most
}

type tableHistory struct {
	last         NeighbourTable
	overflowedAt time.Time
}

// Recent is what a History makes of one scan.
type Recent struct {
	Losses     map[string]int           // of carrier, by interface, since the scan before
	Flapping   map[string]mcast.Warning // by interface
	Neighbours mcast.Warning            // zero unless a table is nearly full, or has lately overflowed
	Until      time.Time                // when time alone will end a warning; zero if never
}

// See takes in a scan.
func (h *History) See(inv *Inventory, now time.Time) Recent {
	r := Recent{Losses: make(map[string]int), Flapping: make(map[string]mcast.Warning), Neighbours: NeighbourTableFull(inv)}
	h.seeLinks(inv, now, &r)
	h.seeTables(inv.Network.Neighbours, now, &r)
	return r
}

// lasts reports whether a warning that ends at a time is still in force, and notes that time.
func (r *Recent) lasts(end, now time.Time) bool {
	if now.Before(end) && (r.Until.IsZero() || end.Before(r.Until)) {
		r.Until = end
	}
	return now.Before(end)
}

func (h *History) seeLinks(inv *Inventory, now time.Time, r *Recent) {
	before := h.links
	h.links = make(map[int]linkHistory, len(before))
	for _, i := range inv.Interfaces {
		l := before[i.Index]
		if c := inv.Network.Links[i.Name].Carrier; c.Known {
			if losses := l.see(&i, c, now); losses > 0 {
				r.Losses[i.Name] = losses
			}
		}
		h.links[i.Index] = l
		if len(l.lostAt) == flapLosses && r.lasts(l.lostAt[0].Add(flapWindow), now) {
			r.Flapping[i.Name] = mcast.Warning{
				Code:    mcast.Flapping,
				Message: fmt.Sprintf("%s has lost carrier %d times or more within an hour", i.Name, flapLosses),
				Hint: "plug the cable in again at both ends, or replace it; `journalctl -u ipoib-agent` has the time of each loss. " +
					"This warning ends by itself once the link is steady",
			}
		}
	}
}

// see returns how often an interface has lost carrier since the last scan, other than by being taken down.
func (l *linkHistory) see(i *Interface, c Carrier, now time.Time) (losses int) {
	if c.Losses < l.last.Losses { // another interface has got the index
		*l = linkHistory{}
	}
	if l.hadCarrier {
		meant := max(int(c.TakenDown)-int(l.last.TakenDown), 0)
		if l.up && !i.Up {
			meant = max(meant, 1) // the scan was quicker than the event
		}
		losses = max(int(c.Losses-l.last.Losses)-meant, 0)
	}
	l.lostAt = append(l.lostAt, slices.Repeat([]time.Time{now}, min(losses, flapLosses))...)
	l.lostAt = l.lostAt[max(len(l.lostAt)-flapLosses, 0):]
	l.last, l.up, l.hadCarrier = c, i.Up, l.hadCarrier || i.hasCarrier()
	return losses
}

func (h *History) seeTables(tables []NeighbourTable, now time.Time, r *Recent) {
	before := h.tables
	h.tables = make(map[bool]tableHistory, len(tables))
	for _, t := range tables {
		past, seen := before[t.IPv6]
		switch {
		case t.Thresholds[2] > past.last.Thresholds[2]: // it is new, or has been mended
			past.overflowedAt = time.Time{}
		case seen && t.Overflows > past.last.Overflows:
			past.overflowedAt = now
		}
		h.tables[t.IPv6] = tableHistory{t, past.overflowedAt}
		if r.lasts(past.overflowedAt.Add(overflowWindow), now) {
			r.Neighbours = t.warning(fmt.Sprintf("has overflowed its %s entries within the last %.0f minutes", text.Thousands(t.Thresholds[2]), overflowWindow.Minutes()))
		}
	}
}
