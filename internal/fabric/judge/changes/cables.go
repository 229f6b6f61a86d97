package changes

import (
	"slices"

	"ipoib-agent/internal/fabric/subnet"
)

// compareCables looks at the cables between switches that both snapshots have.
func (c *comparison) compareCables() {
	cables := func(s *sight) []subnet.Cable {
		return slices.DeleteFunc(slices.Clone(s.Cables), func(cable subnet.Cable) bool {
			return !c.deviceStayed(cable.A) || !c.deviceStayed(cable.B) || !c.wantsNode(cable.A.Node) && !c.wantsNode(cable.B.Node)
		})
	}
	before, after := cables(c.before), cables(c.after)
	was, is := subnet.WiringOf(before), subnet.WiringOf(after)
	fresh := slices.DeleteFunc(after, func(cable subnet.Cable) bool {
		_, found := was.Find(cable)
		return found
	})
	unexplained := subnet.WiringOf(fresh)
	for _, old := range before {
		if now, found := is.Find(old); found {
			if diff, worse := compareLinks(old.Link, now.Link); diff != nil {
				c.add(LinkChanged, worse, nil, "%s changed its %v", c.cable(old), diff)
			}
		} else if !c.addMove(old, unexplained) && c.after.allCables {
			c.add(LinkChanged, true, nil, "%s is gone", c.cable(old))
		}
	}
	for _, cable := range fresh {
		if _, found := unexplained.Find(cable); found && c.before.allCables {
			c.add(LinkChanged, false, nil, "%s is new", c.cable(cable))
		}
	}
}

// addMove reports whether one end of a cable that is gone has a fresh cable, and takes that out of fresh.
func (c *comparison) addMove(old subnet.Cable, fresh subnet.Wiring) bool {
	for _, ends := range [][2]subnet.End{{old.A, old.B}, {old.B, old.A}} {
		if now, found := fresh[ends[0].Socket()]; found {
			_, worse := compareLinks(old.Link, now.Link)
			c.add(PortMoved, worse, nil, "the cable of %s has moved from %s to %s", c.socket(now.A), c.socket(ends[1]), c.socket(now.B))
			delete(fresh, now.A.Socket())
			delete(fresh, now.B.Socket())
			return true
		}
	}
	return false
}

func (c *comparison) deviceStayed(e subnet.End) bool {
	device := c.after.Device(e.NodeGUID)
	return e.NodeGUID != 0 && device != nil && device.Kind != subnet.AggregationNode && c.before.Device(e.NodeGUID) != nil
}

// cable names a cable in the same way, whichever end the SA listed first.
func (c *comparison) cable(cable subnet.Cable) string {
	a, b := c.socket(cable.A), c.socket(cable.B)
	return "the cable between " + min(a, b) + " and " + max(a, b)
}
