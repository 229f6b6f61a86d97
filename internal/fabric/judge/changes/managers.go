package changes

import (
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func (c *comparison) compareManagers() {
	was, is := c.before.Master(), c.after.Master()
	switch {
	case was == nil || is == nil:
		return
	case was.GUID != is.GUID:
		c.newMaster("the master subnet manager has moved from %s to %s", c.nodeOf(*was), c.nodeOf(*is))
	case !is.Follows(was):
		c.newMaster("the subnet manager on %s has restarted", c.nodeOf(*is))
	}
	// What became of the two masters is part of the move.
	onlyIn := func(a, b *sight) []subnet.Manager {
		return slices.DeleteFunc(slices.Clone(a.Managers), func(m subnet.Manager) bool {
			return !m.Works() || b.hasWorking(m.GUID) || b.mayHide(m) || m.GUID == was.GUID || m.GUID == is.GUID
		})
	}
	for _, m := range onlyIn(c.before, c.after) {
		c.add(SMChanged, true, nil, "the standby subnet manager on %s is lost", c.nodeOf(m))
	}
	for _, m := range onlyIn(c.after, c.before) {
		c.add(SMChanged, false, nil, "a subnet manager on %s now stands by", c.nodeOf(m))
	}
}

func (s *sight) hasWorking(guid sa.GUID) bool {
	return slices.ContainsFunc(s.Managers, func(m subnet.Manager) bool { return m.GUID == guid && m.Works() })
}

func (c *comparison) newMaster(format string, args ...any) {
	c.ofMaster = c.add(SMChanged, true, nil, format, args...)
	c.ofMaster.NewMaster = true
}

// nodeOf names the host or switch on which a subnet manager runs.
func (c *comparison) nodeOf(m subnet.Manager) string {
	for _, s := range []*sight{c.after, c.before} {
		if port := s.Port(m.GUID); port != nil {
			return c.name(port)
		} else if device := s.Device(m.GUID); device != nil {
			return c.label(device.End)
		}
	}
	return m.GUID.String()
}

// inferRestart notices a restart after which the SM's count of its activity has
// caught up. Its only trace is that no port is in any group where it was. A few
// ports, or those of a filter, may all have left for reasons of their own.
func (c *comparison) inferRestart() {
	const fewest = 8
	if c.ofMaster != nil || c.before.oldJoins || c.only.PKey != 0 || c.only.Nodes != nil {
		return
	}
	lost := 0
	for _, port := range c.stayed {
		left := false
		for _, pkey := range c.pkeys {
			was, is := c.before.standing(pkey, port.GUID), c.after.standing(pkey, port.GUID)
			if was.joined == subnet.Yes && is.joined == subnet.Yes {
				return
			}
			left = left || went(was.joined, is.joined, subnet.No) && c.ofPort[port.GUID] == nil
		}
		if left {
			lost++
		}
	}
	if lost >= fewest {
		c.newMaster("the subnet manager seems to have restarted")
	}
}
