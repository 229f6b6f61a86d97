package changes

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A direction says which of the two snapshots is searched for things that the other lacks. What only the earlier
// snapshot has is gone, and what only the later snapshot has is new.
type direction struct {
	has, lacks       *subnet.Model
	ofSwitch, ofPort Kind
	worse            bool
	preposition      string
	state            func(sa.GUID) string
}

// comparePresence finds the switches and the ports that only one snapshot has.
func (c *comparison) comparePresence() {
	going := direction{
		has: c.before, lacks: c.after, ofSwitch: SwitchGone, ofPort: PortGone, worse: true, preposition: "from",
		state: func(sa.GUID) string { return "gone" },
	}
	coming := direction{
		has: c.after, lacks: c.before, ofSwitch: PortNew, ofPort: PortNew, preposition: "at",
		state: c.newOrBack,
	}
	hasSuccessor := map[*subnet.Port]bool{}
	for _, old := range c.replaced {
		hasSuccessor[old.port] = true
	}
	gone := items.Keep(c.left, func(port *subnet.Port) bool { return !hasSuccessor[port] })
	fresh := items.Keep(c.came, func(port *subnet.Port) bool { return c.replaced[port.GUID] == nil })

	c.ofSwitch = c.addSwitches(going, gone)
	c.addPorts(going, gone, c.ofSwitch)
	c.addPorts(coming, fresh, c.addSwitches(coming, fresh))
}

func (c *comparison) newOrBack(guid sa.GUID) string {
	if c.missed.of(guid) != nil {
		return "back"
	}
	return "new"
}

// addSwitches adds one change for each set of switches that are cabled together and that only one snapshot has.
// The change includes those of the given ports that are cabled to these switches. It returns the change of each
// switch, by the switch's GUID.
func (c *comparison) addSwitches(dir direction, ports []*subnet.Port) map[sa.GUID]*draft {
	bySwitch := map[sa.GUID][]*subnet.Port{}
	for _, port := range ports {
		bySwitch[port.Peer.NodeGUID] = append(bySwitch[port.Peer.NodeGUID], port)
	}
	drafts := map[sa.GUID]*draft{}
	for _, island := range islands(dir.has, dir.lacks) {
		var itsPorts []*subnet.Port
		for _, device := range island {
			itsPorts = append(itsPorts, bySwitch[device.NodeGUID]...)
		}
		d := c.addIsland(dir, island, itsPorts)
		for _, device := range island {
			drafts[device.NodeGUID] = d
		}
	}
	return drafts
}

// addIsland reports, as one change, that a set of connected switches is gone or new, together with the host ports that
// are cabled to them. A set that has only routers is reported by its first router alone. addIsland returns the change,
// or nil if the user's filter of hosts excludes it.
func (c *comparison) addIsland(dir direction, island []subnet.Device, ports []*subnet.Port) *draft {
	first := island[0]
	wanted := items.Keep(ports, c.wants)
	if len(wanted) == 0 && (len(ports) > 0 || !c.wantsNode(first.Node)) {
		return nil
	}
	if first.Kind == subnet.Router {
		return c.add(dir.ofPort, dir.worse, nil, "the router %s is %s", c.label(first.End), dir.state(first.NodeGUID))
	}

	d := c.add(dir.ofSwitch, dir.worse, wanted, "%s is %s", c.label(first.End), dir.state(first.NodeGUID))
	d.Switch = c.label(first.End)
	for _, device := range island {
		d.switches = append(d.switches, device.End)
	}
	with := ", with "
	if len(island) > 1 {
		d.Message += with + list(d.switches[1:], c.label)
		with = " and "
	}
	if len(wanted) > 0 {
		d.Message += with + c.describe(wanted)
	}
	return d
}

// addPorts adds changes for the ports that went or came on their own, and not together with a switch. Whole hosts are
// reported separately from single ports, so that the failure of one adapter in many hosts is not lost among hosts
// that reboot.
func (c *comparison) addPorts(dir direction, ports []*subnet.Port, ofSwitch map[sa.GUID]*draft) {
	ports = items.Keep(ports, func(port *subnet.Port) bool {
		_, withSwitch := ofSwitch[port.Peer.NodeGUID]
		return !withSwitch && c.wants(port)
	})
	type event struct {
		state     string
		wholeHost bool
	}
	hostsOfOther := map[subnet.Machine]bool{}
	if len(ports) > 0 {
		for _, port := range dir.lacks.Ports {
			hostsOfOther[dir.lacks.MachineOf(port)] = true
		}
	}
	eventOf := func(port *subnet.Port) event {
		return event{dir.state(port.GUID), !hostsOfOther[c.machineOf(port)]}
	}
	for _, alike := range items.GroupBy(ports, eventOf) {
		for _, batch := range c.batches(alike) {
			c.add(dir.ofPort, dir.worse, batch, "%s %s %s%s",
				c.subject(batch), agree(batch, "is", "are"), dir.state(batch[0].GUID), c.where(dir.preposition, batch))
		}
	}
}

// islands returns the switches and routers that are in the first of two snapshots (has) and not in the second (lacks),
// in sets that are cabled together. The first of each set is the likely cause: the switch with the most cables to the
// switches that both snapshots have. It returns nil if lacks may not show all switches.
func islands(has, lacks *subnet.Model) [][]subnet.Device {
	if !lacks.Shows(subnet.AllSwitches) {
		return nil
	}
	unplaced := map[sa.GUID]bool{}
	for _, d := range has.Devices {
		unplaced[d.NodeGUID] = d.Kind != subnet.AggregationNode && lacks.Device(d.NodeGUID) == nil
	}
	neighbours := map[sa.GUID][]sa.GUID{}
	uplinks := map[sa.GUID]int{}
	follow := func(from, to sa.GUID) {
		if unplaced[from] && unplaced[to] {
			neighbours[from] = append(neighbours[from], to)
		} else if unplaced[from] && lacks.Device(to) != nil {
			uplinks[from]++
		}
	}
	for _, cable := range has.Cables {
		follow(cable.A.NodeGUID, cable.B.NodeGUID)
		follow(cable.B.NodeGUID, cable.A.NodeGUID)
	}

	likeliestCauseFirst := func(a, b subnet.Device) int {
		const switchesFirst = -1 // reverses the alphabetical order, in which "router" comes before "switch"
		return cmp.Or(
			switchesFirst*cmp.Compare(a.Kind, b.Kind),
			uplinks[b.NodeGUID]-uplinks[a.NodeGUID],
			cmp.Compare(a.Node, b.Node),
		)
	}
	var all [][]subnet.Device
	for _, start := range has.Devices {
		var island []subnet.Device
		for queue := []sa.GUID{start.NodeGUID}; len(queue) > 0; queue = queue[1:] {
			guid := queue[0]
			if unplaced[guid] {
				unplaced[guid] = false
				island = append(island, *has.Device(guid))
				queue = append(queue, neighbours[guid]...)
			}
		}
		if island != nil {
			slices.SortFunc(island, likeliestCauseFirst)
			all = append(all, island)
		}
	}
	return all
}
