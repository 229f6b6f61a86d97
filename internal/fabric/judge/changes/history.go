package changes

import (
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
)

// A History compares each snapshot of a series with the last known state of each port, switch and group, and not
// merely with the previous snapshot. So a change that could not be seen for a while is reported once, when it can
// be seen again. The zero History is ready for use.
type History struct {
	Losses []Loss // what has disappeared from the fabric and is not back, the oldest loss first
	known  *subnet.Model
}

// Known returns a model with the last known state of each port, switch and group, or nil before the first
// snapshot.
func (h *History) Known() *subnet.Model { return h.known }

// Resume makes a stored snapshot the last known state of the fabric, as after a restart of the watcher. It does not
// restore Losses; the caller sets that field.
func (h *History) Resume(stored *subnet.Model) { h.known = stored }

// Needs returns the questions for the SA about each port that has just replaced another: whether it is in the
// partitions that the old port was in. A watcher without the SA's key would not otherwise learn that. Only the
// partitions of which the asking port is a full member are asked about.
func (h *History) Needs(topology *subnet.Model) []subnet.Need {
	if h.known == nil {
		return nil
	}
	c := &comparison{before: h.known, after: topology, missed: indexLosses(h.Losses)}
	c.matchPorts()
	c.findPredecessors()
	var needs []subnet.Need
	for _, port := range c.came {
		old := c.replaced[port.GUID]
		if old == nil {
			continue
		}
		for _, key := range items.Keep(old.PKeys, topology.From.IsFull) {
			need := subnet.Need{PKey: key.Full(), Ports: []*subnet.Port{port}, Member: true, Expected: true}
			needs = append(needs, need)
		}
	}
	return needs
}

// Next takes a new snapshot, and returns how it differs from the last known state. If the snapshot shows another
// fabric, Next returns ErrOtherFabric, forgets all that it knew, and starts again from this snapshot.
func (h *History) Next(now *subnet.Model) ([]Change, error) {
	before := h.known
	if before != nil && !SameFabric(before, now) {
		*h = History{known: now}
		return nil, ErrOtherFabric
	}
	if before == nil {
		// There is no earlier snapshot, so compare the first one with itself. That finds no change, but drops from
		// Losses whatever is on the fabric again.
		before = now
	}

	c := compare(before, now, Filter{}, h.Losses)
	h.known = subnet.Merge(before, now, c.formerName)
	h.Losses = c.stillLost(append(h.Losses, c.losses()...))
	changes := c.changes()
	for i := range changes {
		changes[i].Time = now.Taken
	}
	return changes, nil
}
