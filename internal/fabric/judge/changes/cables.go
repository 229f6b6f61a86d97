package changes

import (
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
)

// compareCables adds a change for each cable between switches that is gone, new or moved, or whose link has changed. It
// looks only at the switches that both snapshots have.
func (c *comparison) compareCables() {
	before := items.Keep(c.before.Cables, c.comparesCable)
	after := items.Keep(c.after.Cables, c.comparesCable)
	was, is := subnet.WiringOf(before), subnet.WiringOf(after)
	fresh := items.Keep(after, func(cable subnet.Cable) bool {
		_, found := was.Find(cable)
		return !found
	})

	unexplained := subnet.WiringOf(fresh)
	for _, old := range before {
		if now, found := is.Find(old); found {
			if diff, worse := compareLinks(old.Link, now.Link); diff != nil {
				c.add(LinkChanged, worse, nil, "%s changed its %v", c.cable(old), diff)
			}
			continue
		}
		moved := c.addMovedCable(old, unexplained)
		if !moved && c.after.WouldShowCable(old) {
			c.add(LinkChanged, true, nil, "%s is gone", c.cable(old))
		}
	}
	for _, cable := range fresh {
		if _, found := unexplained.Find(cable); found && c.before.WouldShowCable(cable) {
			c.add(LinkChanged, false, nil, "%s is new", c.cable(cable))
		}
	}
}

// addMovedCable reports whether a cable that is gone has in fact been moved: whether one of its ends now has one of
// the new cables in fresh. If so, it adds a change for the move, and removes the new cable from fresh.
func (c *comparison) addMovedCable(old subnet.Cable, fresh subnet.Wiring) bool {
	for _, ends := range [][2]subnet.End{{old.A, old.B}, {old.B, old.A}} {
		kept, unplugged := ends[0], ends[1]
		now, found := fresh[kept.Socket()]
		if !found {
			continue
		}
		_, worse := compareLinks(old.Link, now.Link)
		c.add(PortMoved, worse, nil, "the cable of %s has moved from %s to %s",
			c.socket(now.A), c.socket(unplugged), c.socket(now.B))
		delete(fresh, now.A.Socket())
		delete(fresh, now.B.Socket())
		return true
	}
	return false
}

func (c *comparison) comparesCable(cable subnet.Cable) bool {
	wanted := c.wantsNode(cable.A.Node) || c.wantsNode(cable.B.Node)
	return wanted && c.deviceStayed(cable.A) && c.deviceStayed(cable.B)
}

// deviceStayed reports whether both snapshots have the switch or router at the end of a cable. It is false for an
// aggregation node.
func (c *comparison) deviceStayed(e subnet.End) bool {
	if e.NodeGUID == 0 || c.before.Device(e.NodeGUID) == nil {
		return false
	}
	device := c.after.Device(e.NodeGUID)
	return device != nil && device.Kind != subnet.AggregationNode
}

// cable returns the words "the cable between A and B" for a message. The two ends are sorted, so that the text does not
// depend on which end the SA listed first.
func (c *comparison) cable(cable subnet.Cable) string {
	a, b := c.socket(cable.A), c.socket(cable.B)
	return "the cable between " + min(a, b) + " and " + max(a, b)
}
