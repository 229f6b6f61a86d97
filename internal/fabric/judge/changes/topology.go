package changes

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A direction is one way to set the two snapshots against each other: what is
// only in the first is gone, and what is only in the second is new.
type direction struct {
	has, lacks         *sight
	ofSwitch, ofPort   Kind
	state, preposition string
}

func (dir direction) stateOf(guid sa.GUID) string {
	if dir.lacks.lost[guid.String()] {
		return "back"
	}
	return dir.state
}

func (c *comparison) compareTopology() {
	goneWith := c.addUnmatched(direction{c.before, c.after, SwitchGone, PortGone, "gone", "from"})
	c.addUnmatched(direction{c.after, c.before, PortNew, PortNew, "new", "at"})
	c.comparePorts(goneWith)
	c.compareCables()
}

// addUnmatched adds the switches and ports that only one snapshot has. It returns
// the change of each such switch, by its GUID.
func (c *comparison) addUnmatched(dir direction) map[sa.GUID]*draft {
	var ports []*subnet.Port
	if dir.lacks.allPorts {
		ports = slices.DeleteFunc(slices.Clone(dir.has.Ports), func(p *subnet.Port) bool { return dir.lacks.Port(p.GUID) != nil })
	}
	bySwitch := map[sa.GUID][]*subnet.Port{}
	for _, port := range ports {
		bySwitch[port.Peer.NodeGUID] = append(bySwitch[port.Peer.NodeGUID], port)
	}
	drafts := map[sa.GUID]*draft{}
	for _, island := range islands(dir.has, dir.lacks) {
		var theirs []*subnet.Port
		for _, device := range island {
			theirs = append(theirs, bySwitch[device.NodeGUID]...)
		}
		d := c.addIsland(dir, island, theirs)
		for _, device := range island {
			drafts[device.NodeGUID] = d
		}
	}

	byMachine := map[subnet.Machine][]*subnet.Port{}
	for _, port := range ports {
		if _, withSwitch := drafts[port.Peer.NodeGUID]; !withSwitch && c.wants(port) {
			machine := dir.has.MachineOf(port)
			byMachine[machine] = append(byMachine[machine], port)
		}
	}
	for _, ports := range byMachine {
		c.addMachine(dir, ports)
	}
	return drafts
}

// addIsland adds one change for some switches and their hosts' ports. It returns
// nil if the filter leaves them out.
func (c *comparison) addIsland(dir direction, island []subnet.Device, ports []*subnet.Port) *draft {
	first, hadPorts := island[0], len(ports) > 0
	ports = slices.DeleteFunc(ports, func(p *subnet.Port) bool { return !c.wants(p) })
	if len(ports) == 0 && (hadPorts || !c.wantsNode(first.Node)) {
		return nil
	}
	worse := dir.has == c.before
	if first.Kind == subnet.Router {
		return c.add(dir.ofPort, worse, nil, "the router %s is %s", c.label(first.End), dir.stateOf(first.NodeGUID))
	}
	d := c.add(dir.ofSwitch, worse, ports, "%s is %s", c.label(first.End), dir.stateOf(first.NodeGUID))
	d.Switch = c.label(first.End)
	for _, device := range island {
		d.switches = append(d.switches, device.End)
	}
	with := ", with "
	if len(island) > 1 {
		d.Message, with = d.Message+with+list(d.switches[1:], c.label), " and "
	}
	if len(ports) > 0 {
		d.Message += with + c.hostsOf(ports)
	}
	return d
}

// addMachine adds one change for the ports of one host.
func (c *comparison) addMachine(dir direction, ports []*subnet.Port) {
	what := c.name(ports[0]) + " is"
	if len(ports) > 1 {
		what = fmt.Sprintf("%d ports of %s are", len(ports), cmp.Or(c.hostOf(ports[0]), c.label(ports[0].End)))
	}
	d := c.add(dir.ofPort, dir.has == c.before, ports, "%s %s", what, dir.stateOf(ports[0].GUID))
	if cabled := slices.DeleteFunc(slices.Clone(ports), func(p *subnet.Port) bool { return p.Peer.NodeGUID == 0 }); len(cabled) > 0 {
		d.Message += " " + dir.preposition + " " + list(cabled, func(p *subnet.Port) string { return c.socket(p.Peer) })
	}
}

// islands returns the switches and routers that only one snapshot has, in sets
// that are cabled together. The first of each is the likely cause: the switch
// with the most cables to the rest of the fabric.
func islands(has, lacks *sight) (all [][]subnet.Device) {
	if !lacks.allDevices {
		return nil
	}
	unplaced := map[sa.GUID]bool{}
	for _, d := range has.Devices {
		unplaced[d.NodeGUID] = d.Kind != subnet.AggregationNode && lacks.Device(d.NodeGUID) == nil
	}
	neighbours, uplinks := map[sa.GUID][]sa.GUID{}, map[sa.GUID]int{}
	for _, cable := range has.Cables {
		for _, way := range [][2]sa.GUID{{cable.A.NodeGUID, cable.B.NodeGUID}, {cable.B.NodeGUID, cable.A.NodeGUID}} {
			if from, to := way[0], way[1]; unplaced[from] && unplaced[to] {
				neighbours[from] = append(neighbours[from], to)
			} else if unplaced[from] && lacks.Device(to) != nil {
				uplinks[from]++
			}
		}
	}
	for _, start := range has.Devices {
		var island []subnet.Device
		for next := []sa.GUID{start.NodeGUID}; len(next) > 0; next = next[1:] {
			if guid := next[0]; unplaced[guid] {
				unplaced[guid], island, next = false, append(island, *has.Device(guid)), append(next, neighbours[guid]...)
			}
		}
		slices.SortFunc(island, func(a, b subnet.Device) int {
			const switchesFirst = -1 // "router" sorts before "switch"
			return cmp.Or(switchesFirst*cmp.Compare(a.Kind, b.Kind), uplinks[b.NodeGUID]-uplinks[a.NodeGUID], cmp.Compare(a.Node, b.Node))
		})
		if island != nil {
			all = append(all, island)
		}
	}
	return all
}

// comparePorts finds the ports that have moved or trained anew. Those that were
// moved off a switch that is gone are a part of that change.
func (c *comparison) comparePorts(goneWith map[sa.GUID]*draft) {
	rescued := map[*draft][]*subnet.Port{}
	for _, is := range c.stayed {
		was := c.before.Port(is.GUID)
		diff, worse := compareLinks(was.Link, is.Link)
		if was.MTU != 0 && is.MTU != 0 {
			diff.note("MTU", was.MTU, is.MTU)
			worse = worse || is.MTU.Below(was.MTU)
		}
		moved := was.Peer.NodeGUID != 0 && is.Peer.NodeGUID != 0 && was.Peer.Socket() != is.Peer.Socket()
		var d *draft
		switch ofSwitch := goneWith[was.Peer.NodeGUID]; {
		case moved && ofSwitch != nil && diff == nil:
			d, rescued[ofSwitch] = ofSwitch, append(rescued[ofSwitch], is)
		case moved:
			d = c.add(PortMoved, worse, []*subnet.Port{is}, "%s has moved from %s to %s", c.name(is), c.socket(was.Peer), c.socket(is.Peer))
			if diff != nil {
				d.Message += ", and changed its " + diff.String()
			}
		case diff != nil && is.Peer.NodeGUID != 0:
			d = c.add(LinkChanged, worse, []*subnet.Port{is}, "%s, at %s, changed its %v", c.name(is), c.socket(is.Peer), diff)
		case diff != nil:
			d = c.add(LinkChanged, worse, []*subnet.Port{is}, "%s changed its %v", c.name(is), diff)
		default:
			continue
		}
		c.ofPort[is.GUID] = d
	}
	for d, ports := range rescued {
		d.Message += "; " + c.hostsOf(ports) + " moved to another switch"
	}
}

func compareLinks(was, is subnet.Link) (diff differences, worse bool) {
	if was.Name == "" || is.Name == "" {
		return nil, false
	}
	diff.note("link", was.Name, is.Name)
	return diff, is.Link.Rate().Below(was.Link.Rate())
}
