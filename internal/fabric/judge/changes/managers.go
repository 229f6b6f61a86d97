package changes

import (
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
)

func (c *comparison) compareManagers() {
	was, is := c.before.Master(), c.after.Master()
	switch {
	case was == nil || is == nil:
		return
	case was.GUID != is.GUID:
		c.addNewMaster("the master subnet manager has moved from %s to %s", c.nodeOf(*was), c.nodeOf(*is))
	case !is.Follows(was):
		c.addNewMaster("the subnet manager on %s has restarted", c.nodeOf(*is))
	}

	// Report only the standbys here. If the master has moved, the change above already covers both the old and the
	// new master.
	wasNeverMaster := func(m subnet.Manager) bool { return m.GUID != was.GUID && m.GUID != is.GUID }
	for _, m := range items.Keep(managersOnlyIn(c.before, c.after), wasNeverMaster) {
		c.add(SMChanged, true, nil, "the standby subnet manager on %s is lost", c.nodeOf(m))
	}
	for _, m := range items.Keep(managersOnlyIn(c.after, c.before), wasNeverMaster) {
		c.add(SMChanged, false, nil, "a subnet manager on %s now stands by", c.nodeOf(m))
	}
}

// managersOnlyIn returns the subnet managers that are working in the first of two snapshots, and are known to be absent
// from the second.
func managersOnlyIn(has, lacks *subnet.Model) []subnet.Manager {
	if !lacks.Shows(subnet.Managers) {
		return nil
	}
	return items.Keep(has.Managers, func(m subnet.Manager) bool {
		return m.Works() && !lacks.HasManager(m.GUID) && lacks.WouldShowManager(m.GUID)
	})
}

func (c *comparison) addNewMaster(format string, args ...any) {
	c.ofMaster = c.add(SMChanged, true, nil, format, args...)
	c.ofMaster.NewMaster = true
}

// nodeOf names the host or switch on which a subnet manager runs.
func (c *comparison) nodeOf(manager subnet.Manager) string {
	for _, m := range []*subnet.Model{c.after, c.before} {
		if port := m.Port(manager.GUID); port != nil {
			return c.name(c.withFormerName(port))
		}
		if device := m.Device(manager.GUID); device != nil {
			return c.label(device.End)
		}
	}
	return manager.GUID.String()
}
