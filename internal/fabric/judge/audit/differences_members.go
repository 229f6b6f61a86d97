package audit

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// viewsByKey returns every partition as the ports' own tables have it, or nil
// without the SA's key.
func (a *auditor) viewsByKey() map[sa.PKey]*view {
	if !a.From.Keyed || !a.KnowsPorts() || a.Lacks(subnet.NoMemberTable) {
		return nil
	}
	members := map[sa.PKey][]subnet.Member{}
	for _, port := range a.Ports {
		for _, key := range port.PKeys {
			// An SM may give a port both forms of a key.
			if key.Base() != 0 && (key == key.Full() || !slices.Contains(port.PKeys, key.Full())) {
				members[key.Full()] = append(members[key.Full()], subnet.Member{GUID: port.GUID, Full: subnet.AnswerOf(key == key.Full())})
			}
		}
	}
	views := map[sa.PKey]*view{}
	for pkey := range members {
		p := &subnet.Partition{PKey: pkey, Members: members[pkey]}
		if seen := a.Partition(pkey); seen != nil {
			p.Group = seen.Group
		}
		views[pkey] = a.newView(p, !a.ShowsAllPorts() && !a.From.IsFull(pkey))
	}
	return views
}

func (c *comparison) compareMembers(v *view, rules *partitions.Partition) {
	if v.Members == nil {
		c.incomplete = true
		c.skipf(v.PKey, "members", "its members, of which the SA told nothing")
		return
	}
	listed, absent := c.Resolve(rules, c.master)
	if file := rules.Group; file != nil {
		refused := listed.LockedOut(subnet.Group{Rate: file.Rate, MTU: file.MTU})
		if v.Group != nil {
			refused = keep(refused, func(port *subnet.Port) bool { return v.Group.Refuses(port) == "" })
		}
		c.addPorts(v.PKey, "locked_out", refused, "the file's rate or MTU would lock out %s: %s")
	}
	roster := rules.Roster(c.master)
	c.compareFullness(v, roster)
	c.noteSelf(rules, roster)

	if !v.whole() { // it cannot tell a port that is missing from one that is hidden
		c.incomplete = true
		c.skipf(v.PKey, "members", "the members that this port cannot see")
	} else {
		if len(absent) > 0 && len(c.Nodes) == 0 {
			c.addf(v.PKey, "guid_absent", absent, "the file lists %s not on the fabric as this port sees it (down, replaced, mistyped, or virtual): %s",
				text.Count(len(absent), "GUID that is", "GUIDs that are"), text.List(guidTexts(absent), mostNamed))
		}
		c.addPorts(v.PKey, "member_missing", keep(listed.Ports, func(port *subnet.Port) bool { return v.members[port.GUID].GUID == 0 }),
			"the file puts %s in the partition, but the subnet manager has not: %s")
		if !c.ShowsAllPorts() && rules.HasAllAdapters() {
			c.skipf(v.PKey, "members", "the ports that this port cannot see, which ALL would put in the partition")
		}
	}
	c.addPorts(v.PKey, "member_not_in_file", keep(v.ports.Ports, func(port *subnet.Port) bool { return roster.Of(port.GUID) == partitions.NotMember }),
		"the file would take %s out of the partition: %s")
}

// compareFullness finds the members that the file would make full, or limited.
func (c *comparison) compareFullness(v *view, file partitions.Roster) {
	changing := func(from subnet.Answer, to partitions.Membership) []*subnet.Port {
		return keep(v.ports.Ports, func(port *subnet.Port) bool { return v.members[port.GUID].Full == from && file.Of(port.GUID) == to })
	}
	c.addPorts(v.PKey, "membership", changing(subnet.Yes, partitions.Limited),
		"the file would turn %s from full to limited, and limited members cannot talk to each other: %s")
	c.addPorts(v.PKey, "membership", changing(subnet.No, partitions.Full), "the file would turn %s from limited to full: %s")
	if unknown := c.shown(slices.Concat(changing(subnet.Unknown, partitions.Limited), changing(subnet.Unknown, partitions.Full))); len(unknown) > 0 {
		c.incomplete = true
		c.skipf(v.PKey, "membership", "who is full and who is limited, for %s", text.Count(len(unknown), "port", "ports"))
	}
}

// noteSelf says so if the file would give other memberships on a standby than on the master.
func (c *comparison) noteSelf(rules *partitions.Partition, onMaster partitions.Roster) {
	for _, m := range c.Managers {
		if m.GUID == c.master {
			continue
		}
		if onStandby := rules.Roster(m.GUID); onStandby.Of(m.GUID) != onMaster.Of(m.GUID) || onStandby.Of(c.master) != onMaster.Of(c.master) {
			c.skipf(rules.PKey, "self", "SELF is taken to be the master. If a standby takes over, that membership moves to the standby's port")
			return
		}
	}
}

// compareFirstSlots finds the ports whose parent interface, ib0, would move to
// another partition. Linux gives it the P_Key in slot 0.
func (c *comparison) compareFirstSlots() {
	tables, moving, unknown := c.File.Tables(c.master), map[sa.PKey][]*subnet.Port{}, !c.ShowsAllPorts()
	for _, port := range c.shown(c.All().Ports) {
		live := port.PKeys
		if port.GUID == c.From.GUID {
			live = c.From.PKeys
		}
		if len(live) == 0 {
			unknown = true
		} else if from, to := live[0].Full(), tables.Of(port.GUID)[0].Full(); from != to && (c.PKey == 0 || c.PKey == from || c.PKey == to) {
			moving[to] = append(moving[to], port)
		}
	}
	for _, pkey := range slices.Sorted(maps.Keys(moving)) {
		c.addPorts(pkey, "slot0", moving[pkey], "the file would put this P_Key in slot 0 of %s, which moves ib0 to this partition: %s")
	}
	if unknown {
		c.skipf(0, "slot0", "slot 0 of the other ports, which decides the partition of ib0%s", c.firstSlotsInFile(tables))
	}
}

// firstSlotsInFile says what the file would do, so that the reader can compare it with what is meant.
func (c *comparison) firstSlotsInFile(tables *partitions.Tables) (words string) {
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
