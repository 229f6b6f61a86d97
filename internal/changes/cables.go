package changes

import (
	"slices"

	"ipoib-agent/internal/subnet"
	"ipoib-agent/sa"
)

// A socket is an End without its description, which may change.
type socket struct {
	node   sa.GUID
	number int
}

func socketOf(e subnet.End) socket { return socket{e.NodeGUID, e.Number} }

// wiring finds a cable by either end. That end is then its A.
type wiring map[socket]subnet.Cable

func wiringOf(cables []subnet.Cable) wiring {
	w := make(wiring, 2*len(cables))
	for _, cable := range cables {
		w[socketOf(cable.A)] = cable
		cable.A, cable.B = cable.B, cable.A
		w[socketOf(cable.A)] = cable
	}
	return w
}

func (w wiring) find(cable subnet.Cable) (same subnet.Cable, found bool) {
	same, found = w[socketOf(cable.A)]
	return same, found && socketOf(same.B) == socketOf(cable.B)
}

// compareCables looks at the cables between switches that both snapshots have.
func (c *comparison) compareCables() {
	cables := func(s *sight) []subnet.Cable {
		return slices.DeleteFunc(slices.Clone(s.Cables), func(cable subnet.Cable) bool {
			return !c.deviceStayed(cable.A) || !c.deviceStayed(cable.B) || !c.wantsNode(cable.A.Node) && !c.wantsNode(cable.B.Node)
		})
	}
	before, after := cables(c.before), cables(c.after)
	was, is := wiringOf(before), wiringOf(after)
	fresh := slices.DeleteFunc(after, func(cable subnet.Cable) bool {
		_, found := was.find(cable)
		return found
	})
	unexplained := wiringOf(fresh)
	for _, old := range before {
		if now, found := is.find(old); found {
			if diff, worse := compareLinks(old.Link, now.Link); diff != nil {
				c.add(LinkChanged, worse, nil, "%s changed its %v", c.cable(old), diff)
			}
		} else if !c.addMove(old, unexplained) && c.after.allCables {
			c.add(LinkChanged, true, nil, "%s is gone", c.cable(old))
		}
	}
	for _, cable := range fresh {
		if _, found := unexplained.find(cable); found && c.before.allCables {
			c.add(LinkChanged, false, nil, "%s is new", c.cable(cable))
		}
	}
}

// addMove reports whether one end of a cable that is gone has a fresh cable, and takes that out of fresh.
func (c *comparison) addMove(old subnet.Cable, fresh wiring) bool {
	for _, ends := range [][2]subnet.End{{old.A, old.B}, {old.B, old.A}} {
		if now, found := fresh[socketOf(ends[0])]; found {
			_, worse := compareLinks(old.Link, now.Link)
			c.add(PortMoved, worse, nil, "the cable of %s has moved from %s to %s", c.socket(now.A), c.socket(ends[1]), c.socket(now.B))
			delete(fresh, socketOf(now.A))
			delete(fresh, socketOf(now.B))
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
