package audit

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func (c *comparison) compareMembers(rules *partitions.Partition) {
	pkey := rules.PKey
	if !c.ShowsIn(pkey, subnet.SomeMembers) {
		c.incomplete = true
		c.skipf(pkey, "members", "its members, of which the SA told nothing")
		return
	}
	roster := rules.Roster(c.master)
	listed, absent := c.listedIn(rules)
	c.compareAdmission(rules, listed)
	c.compareFullness(pkey, roster)
	c.noteSelf(rules, roster)

	if c.ShowsIn(pkey, subnet.AllMembers) {
		c.findMissing(rules, listed, absent)
	} else {
		// The snapshot does not show all members, so a port that is missing from the partition cannot be told from
		// a port that the SA hides.
		c.incomplete = true
		c.skipf(pkey, "members", "the members that this port cannot see")
	}
	dropped := items.Keep(c.Members(pkey).Ports, func(port *subnet.Port) bool {
		return roster.Of(port.GUID) == partitions.NotMember
	})
	c.addPorts(pkey, "member_not_in_file", dropped, "the file would take %s out of the partition: %s")
}

// listedIn returns the ports that partitions.conf puts in one partition, by GUID or with SELF or ALL. It also returns
// the listed GUIDs that are not on the fabric.
func (c *comparison) listedIn(rules *partitions.Partition) (subnet.PortSet, []sa.GUID) {
	guids := rules.GUIDs()
	if rules.HasSelf() && c.master != 0 {
		guids = append(guids, c.master)
	}
	listed, absent := c.Select(guids)
	if rules.HasAllAdapters() {
		listed = c.All()
	}
	return listed, absent
}

// compareAdmission finds the ports that the rate or MTU in partitions.conf would lock out of the group, and that the
// live group does not already refuse.
func (c *comparison) compareAdmission(rules *partitions.Partition, listed subnet.PortSet) {
	if rules.Group == nil {
		return
	}
	var written subnet.Group
	if rules.Group.Written.Rate {
		written.Rate = rules.Group.Rate
	}
	if rules.Group.Written.MTU {
		written.MTU = rules.Group.MTU
	}
	refused := listed.LockedOut(written)
	if live, _ := c.Group(rules.PKey); live != nil {
		refused = items.Keep(refused, func(port *subnet.Port) bool { return live.Refuses(port) == "" })
	}
	c.addPorts(rules.PKey, "locked_out", refused, "the file's rate or MTU would lock out %s: %s")
}

func (c *comparison) findMissing(rules *partitions.Partition, listed subnet.PortSet, absent []sa.GUID) {
	pkey := rules.PKey
	if len(absent) > 0 && len(c.Nodes) == 0 {
		c.addf(pkey, "guid_absent", absent,
			"the file lists %s not on the fabric as this port sees it (down, replaced, mistyped, or virtual): %s",
			text.Count(len(absent), "GUID that is", "GUIDs that are"), text.List(guidTexts(absent), mostNamed))
	}
	missing := items.Keep(listed.Ports, func(port *subnet.Port) bool {
		return c.Standing(port.GUID, pkey).Member == subnet.No
	})
	c.addPorts(pkey, "member_missing", missing, "the file puts %s in the partition, but the subnet manager has not: %s")
	if !c.Shows(subnet.AllPorts) && rules.HasAllAdapters() {
		c.skipf(pkey, "members", "the ports that this port cannot see, which ALL would put in the partition")
	}
}

// compareFullness finds the limited members that partitions.conf would make full, and the full members that it would
// make limited.
func (c *comparison) compareFullness(pkey sa.PKey, file partitions.Roster) {
	changing := func(isFull subnet.Answer, to partitions.Membership) []*subnet.Port {
		return items.Keep(c.Members(pkey).Ports, func(port *subnet.Port) bool {
			return c.Standing(port.GUID, pkey).Full == isFull && file.Of(port.GUID) == to
		})
	}
	c.addPorts(pkey, "membership", changing(subnet.Yes, partitions.Limited),
		"the file would turn %s from full to limited, and limited members cannot talk to each other: %s")
	c.addPorts(pkey, "membership", changing(subnet.No, partitions.Full), "the file would turn %s from limited to full: %s")
	unknown := slices.Concat(changing(subnet.Unknown, partitions.Limited), changing(subnet.Unknown, partitions.Full))
	unknown = c.shown(unknown)
	if len(unknown) > 0 {
		c.incomplete = true
		c.skipf(pkey, "membership", "who is full and who is limited, for %s", text.Count(len(unknown), "port", "ports"))
	}
}

// noteSelf adds an entry to Report.NotCompared if the memberships in partitions.conf would change when a standby subnet
// manager takes over. That happens with the keyword SELF, which stands for the port of whichever manager is the master.
func (c *comparison) noteSelf(rules *partitions.Partition, onMaster partitions.Roster) {
	for _, m := range c.Managers {
		if m.GUID == c.master {
			continue
		}
		onStandby := rules.Roster(m.GUID)
		if onStandby.Of(m.GUID) != onMaster.Of(m.GUID) || onStandby.Of(c.master) != onMaster.Of(c.master) {
			c.skipf(rules.PKey, "self",
				"SELF is taken to be the master. If a standby takes over, that membership moves to the standby's port")
			return
		}
	}
}

// compareFirstSlots finds the ports whose parent interface, ib0, would move to
// another partition. Linux gives it the P_Key in slot 0.
func (c *comparison) compareFirstSlots() {
	tables := c.Rules.Tables(c.master)
	moving := map[sa.PKey][]*subnet.Port{}
	unknown := !c.Shows(subnet.AllPorts)
	for _, port := range c.shown(c.All().Ports) {
		if c.Slot0(port.GUID) == 0 {
			unknown = true
			continue
		}
		from, to := c.Slot0(port.GUID).Full(), tables.Of(port.GUID)[0].Full()
		if from != to && (c.PKey == 0 || c.PKey == from || c.PKey == to) {
			moving[to] = append(moving[to], port)
		}
	}
	for _, pkey := range slices.Sorted(maps.Keys(moving)) {
		c.addPorts(pkey, "slot0", moving[pkey],
			"the file would put this P_Key in slot 0 of %s, which moves ib0 to this partition: %s")
	}
	if unknown {
		c.skipf(0, "slot0", "slot 0 of the other ports, which decides the partition of ib0%s", c.firstSlotsInFile(tables))
	}
}

// firstSlotsInFile returns sentences that say on which hosts partitions.conf would put a P_Key other than the default
// one in slot 0, so that the user can check that this is intended.
func (c *comparison) firstSlotsInFile(tables *partitions.Tables) string {
	words := ""
	byKey := map[sa.PKey][]*subnet.Port{}
	for _, port := range c.shown(c.All().Ports) {
		key := tables.Of(port.GUID)[0].Full()
		byKey[key] = append(byKey[key], port)
	}
	delete(byKey, sa.DefaultPKey)
	for _, pkey := range slices.Sorted(maps.Keys(byKey)) {
		words += fmt.Sprintf(". The file puts %v there on %s", pkey, subnet.HostsOf(byKey[pkey]))
	}
	if !c.From.Keyed {
		words += ". Only the SA's key shows it"
	}
	return words
}
