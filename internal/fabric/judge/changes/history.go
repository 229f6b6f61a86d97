package changes

import (
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
)

// A History compares each snapshot of a series with the last known state of each port, switch and group, and not
// merely with the previous snapshot. So a change that could not be seen for a while is reported once, when it can
// be seen again. The zero History is ready for use.
type History struct {
	Losses []Loss // the oldest first
	known  *subnet.Model
}

// Known returns a model with the last known state of each port, switch and group, or nil before the first
// snapshot.
func (h *History) Known() *subnet.Model { return h.known }

// Resume goes on from a snapshot that was stored with the Losses.
func (h *History) Resume(stored *subnet.Model) { h.known = stored }

// Needs returns the questions for the SA about each port that has just replaced another: whether it is in the
// partitions that the old port was in. A watcher without the SA's key would not otherwise learn that.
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

// Next returns what has changed. After ErrOtherFabric, the series goes on from this snapshot.
func (h *History) Next(now *subnet.Model) ([]Change, error) {
	before := h.known
	if before != nil && !SameFabric(before, now) {
		*h = History{known: now}
		return nil, ErrOtherFabric
	}
	if before == nil {
		before = now // the first snapshot is compared with itself, which may show that stored losses are back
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
