package live

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// tables are the SA's tables of nodes, ports and cables. All but the nodes may be empty.
type tables struct {
	nodes  []node
	cables []cable
	whole  bool // the SA gave all three

	byLID map[uint16]*node
	ports map[socket]portinfo.Info
	peers map[socket]socket
	// mixed has the LIDs that two ports had, as they can during a sweep. The other
	// tables go by LID, so what they say of one may be true of the other.
	mixed  map[uint16]bool
	planes map[uint16]bool // the LIDs of ports that are listed once for each plane
}

func newTables(nodes []node, ports []portRecord, cables []cable, madeUpMTUs bool) *tables {
	// In a sweep, the SM lists a new node before it gives it a LID. Nothing about it can
	// be looked up yet, so it is left for the second look, as a port that came.
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.lid == 0 })
	cables = slices.DeleteFunc(cables, func(c cable) bool { return c.from.lid == 0 || c.to.lid == 0 })
	t := &tables{
		nodes:  nodes,
		cables: cables,
		byLID:  make(map[uint16]*node, len(nodes)),
		ports:  make(map[socket]portinfo.Info, len(ports)),
		peers:  make(map[socket]socket, len(cables)),
		mixed:  map[uint16]bool{},
		planes: map[uint16]bool{},
	}
	for i, n := range nodes {
		first := t.byLID[n.lid]
		switch {
		case first == nil:
			t.byLID[n.lid] = &nodes[i]
		case first.portGUID != n.portGUID:
			t.mixed[n.lid] = true
		case first.number != n.number:
			t.planes[n.lid] = true
		}
	}
	for _, port := range ports {
		if madeUpMTUs || port.Link().Width == 0 { // Omni-Path's SA gives no link either
			port.MTU = 0
		}
		t.ports[port.socket] = port.Info
	}
	for _, c := range cables {
		if other, twice := t.peers[c.from]; twice && other != c.to {
			t.mixed[c.from.lid] = true
		}
		t.peers[c.from] = c.to
	}
	return t
}

// fill adds the ports and the devices to a snapshot.
func (t *tables) fill(s *subnet.Snapshot) {
	seen := make(map[sa.GUID]bool, len(t.nodes))
	for i := range t.nodes {
		n := &t.nodes[i]
		switch {
		case seen[n.portGUID]:
		case n.isHost():
			s.Ports = append(s.Ports, t.port(n))
		default:
			s.Devices = append(s.Devices, n.device())
		}
		seen[n.portGUID] = true
	}
}

func (n *node) device() subnet.Device {
	d := subnet.Device{End: n.end(n.number), Kind: subnet.Router, GUID: n.portGUID, LID: n.lid}
	switch {
	case n.kind == typeSwitch:
		d.Kind = subnet.Switch
		d.Number = 0
	case n.isAggregationNode():
		d.Kind = subnet.AggregationNode
	}
	return d
}

func (t *tables) port(n *node) *subnet.Port {
	info := t.ports[n.socket]
	port := &subnet.Port{End: n.end(n.number), GUID: n.portGUID, LID: n.lid, MTU: sa.MTU(info.MTU)}
	if !t.planes[n.lid] { // no plane has the whole rate of its port
		port.Link = subnet.NewLink(info.Link())
	}
	if peer, cabled := t.peers[n.socket]; cabled {
		t.plug(port, peer)
	}
	return port
}

// plug enters the other end of a port's cable.
func (t *tables) plug(port *subnet.Port, peer socket) {
	if t.mixed[peer.lid] {
		return
	}
	port.Peer = t.byLID[peer.lid].end(peer.number)
	if !t.planes[port.LID] {
		port.Possible = subnet.NewLink(portinfo.Possible(t.ports[socket{port.LID, port.Number}], t.ports[peer]))
	}
}

// cablesWithoutHost lists each cable once, though the table has it from both ends.
func (t *tables) cablesWithoutHost() []subnet.Cable {
	var cables []subnet.Cable
	listed := map[cable]bool{}
	for _, c := range t.cables {
		from, to := t.byLID[c.from.lid], t.byLID[c.to.lid]
		endsAtHost := from == nil || from.isHost() || to != nil && to.isHost()
		if endsAtHost || t.isMixed(c) || listed[cable{c.to, c.from}] {
			continue
		}
		listed[c] = true
		slower, faster := t.ports[c.from], t.ports[c.to]
		if faster.Link().Degraded(slower.Link()) {
			slower, faster = faster, slower
		}
		cables = append(cables, subnet.Cable{
			A:        from.end(c.from.number),
			B:        to.end(c.to.number),
			Link:     subnet.NewLink(slower.Link()),
			Possible: subnet.NewLink(portinfo.Possible(slower, faster)),
		})
	}
	return cables
}

func (t *tables) isMixed(c cable) bool { return t.mixed[c.from.lid] || t.mixed[c.to.lid] }

func (t *tables) mixesUpSwitch() bool {
	return slices.ContainsFunc(t.nodes, func(n node) bool { return n.kind == typeSwitch && t.mixed[n.lid] })
}

// hidesSwitches reports whether a cable leads to a node that the SA does not show.
func (t *tables) hidesSwitches() bool {
	return len(t.cables) == 0 || slices.ContainsFunc(t.cables, func(c cable) bool { return t.byLID[c.to.lid] == nil })
}

// uncabled returns the switch ports that are up, yet have no cable in the table. OpenSM leaves
// out a cable whose two ends hold only limited P_Keys, and one to a node that does not answer.
func (t *tables) uncabled() []socket {
	var sockets []socket
	for at, port := range t.ports {
		n := t.byLID[at.lid]
		if n == nil || n.kind != typeSwitch || at.number == 0 || mcast.State(port.State) <= mcast.Down {
			continue
		}
		if peer, cabled := t.peers[at]; !cabled || t.mixed[peer.lid] {
			sockets = append(sockets, at)
		}
	}
	slices.SortFunc(sockets, func(a, b socket) int { return cmp.Or(cmp.Compare(a.lid, b.lid), a.number-b.number) })
	return sockets
}
