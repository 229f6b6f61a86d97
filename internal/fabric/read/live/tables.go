package live

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// tables are the SA's tables of nodes, ports and cables. All but the nodes may be empty.
type tables struct {
	nodes  []node
	cables []record.Link
	whole  bool // the SA gave all three tables: nodes, ports and cables

	byLID map[uint16]*node
	ports map[record.Socket]portinfo.Info
	peers map[record.Socket]record.Socket
	// mixed has each LID that two ports had at once, or that a port gained or lost during the run, as can happen during
	// a sweep of the SM. The tables of ports and cables are indexed by LID, so a record for such a LID may belong to
	// the wrong port.
	mixed  map[uint16]bool
	planes map[uint16]bool // the LIDs of ports that are listed once for each plane
}

func newTables(nodes []node, ports []record.Port, cables []record.Link, madeUpMTUs bool) *tables {
	// During a sweep, the SM lists a new node before it gives the node a LID. Nothing can be looked up without a LID,
	// so the node is dropped here. lookAgain later reports it as a port that came up during the run.
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.LID == 0 })
	ports = slices.DeleteFunc(ports, func(p record.Port) bool { return p.Socket.LID == 0 })
	cables = slices.DeleteFunc(cables, func(c record.Link) bool { return c.From.LID == 0 || c.To.LID == 0 })
	t := &tables{
		nodes:  nodes,
		cables: cables,
		byLID:  make(map[uint16]*node, len(nodes)),
		ports:  make(map[record.Socket]portinfo.Info, len(ports)),
		peers:  make(map[record.Socket]record.Socket, len(cables)),
		mixed:  map[uint16]bool{},
		planes: map[uint16]bool{},
	}
	for i, n := range nodes {
		first := t.byLID[n.LID]
		switch {
		case first == nil:
			t.byLID[n.LID] = &nodes[i]
		case first.PortGUID != n.PortGUID:
			t.mixed[n.LID] = true
		case first.Number != n.Number:
			t.planes[n.LID] = true
		}
	}
	for _, port := range ports {
		if madeUpMTUs || port.Info.Link().Width == 0 { // the SA of Omni-Path gives neither a link nor a usable MTU
			port.Info.MTU = 0
		}
		if _, twice := t.ports[port.Socket]; twice && !t.planes[port.Socket.LID] {
			t.mixed[port.Socket.LID] = true
		}
		t.ports[port.Socket] = port.Info
	}
	for _, c := range cables {
		if other, twice := t.peers[c.From]; twice && other != c.To {
			t.mixed[c.From.LID] = true
		}
		t.peers[c.From] = c.To
	}
	return t
}

// fill adds the ports and the devices to a snapshot.
func (t *tables) fill(s *subnet.Snapshot) {
	seen := make(map[sa.GUID]bool, len(t.nodes))
	for i := range t.nodes {
		n := &t.nodes[i]
		switch {
		case seen[n.PortGUID]:
		case n.isHost():
			s.Ports = append(s.Ports, t.port(n, s.From.Keyed))
		case n.isSwitch():
			s.Devices = append(s.Devices, subnet.Device{End: n.end(0), Kind: n.device, GUID: n.PortGUID, LID: n.LID})
		default:
			s.Devices = append(s.Devices, subnet.Device{End: n.end(n.Number), Kind: n.device, GUID: n.PortGUID, LID: n.LID})
		}
		seen[n.PortGUID] = true
	}
}

func (t *tables) port(n *node, keyed bool) *subnet.Port {
	info, listed := t.ports[n.Socket]
	port := &subnet.Port{End: n.end(n.Number), GUID: n.PortGUID, LID: n.LID, MTU: sa.MTU(info.MTU)}
	if !t.planes[n.LID] { // a multi-plane port has a record per plane, and none has the whole port's rate
		port.Link = subnet.NewLink(info.Link())
	}
	if keyed && listed {
		port.Guarded = subnet.AnswerOf(info.Protected)
	}
	t.plug(port)
	return port
}

// plug fills in the far end of a port's cable (Peer) and the best link that both ends can do (Possible), if the SA's
// tables show them.
func (t *tables) plug(port *subnet.Port) {
	peer, cabled := t.peers[socketOf(port)]
	if !cabled || t.mixed[peer.LID] {
		return
	}
	port.Peer = t.byLID[peer.LID].end(peer.Number)
	if !t.planes[port.LID] {
		port.Possible = subnet.NewLink(portinfo.Possible(t.ports[socketOf(port)], t.ports[peer]))
	}
}

// cablesWithoutHost returns the cables that do not end at a host, such as those between switches. Each is returned
// once, although the SA's table lists it from both ends. A cable is left out if the LID of one end is ambiguous.
func (t *tables) cablesWithoutHost() []subnet.Cable {
	var cables []subnet.Cable
	listed := map[record.Link]bool{}
	for _, c := range t.cables {
		from, to := t.byLID[c.From.LID], t.byLID[c.To.LID]
		endsAtHost := from == nil || from.isHost() || to != nil && to.isHost()
		if endsAtHost || t.isMixed(c) || listed[record.Link{From: c.To, To: c.From}] {
			continue
		}
		listed[c] = true
		slower, faster := t.ports[c.From], t.ports[c.To]
		if faster.Link().Degraded(slower.Link()) {
			slower, faster = faster, slower
		}
		cables = append(cables, subnet.Cable{
			A:        from.end(c.From.Number),
			B:        to.end(c.To.Number),
			Link:     subnet.NewLink(slower.Link()),
			Possible: subnet.NewLink(portinfo.Possible(slower, faster)),
		})
	}
	return cables
}

func (t *tables) isMixed(c record.Link) bool { return t.mixed[c.From.LID] || t.mixed[c.To.LID] }

func (t *tables) mixesUpSwitch() bool {
	return slices.ContainsFunc(t.nodes, func(n node) bool { return n.isSwitch() && t.mixed[n.LID] })
}

// hidesSwitches reports whether the SA seems to hide switches from the asking port: it lists no cable at all, or a
// cable that leads to a node that it does not list.
func (t *tables) hidesSwitches() bool {
	return len(t.cables) == 0 || slices.ContainsFunc(t.cables, func(c record.Link) bool { return t.byLID[c.To.LID] == nil })
}

// uncabled returns the switch ports that are up, but for which the SA's link table has no cable, or only one to an
// ambiguous LID. OpenSM leaves a cable out of that table if both of its ends have only limited P_Keys, or if the node
// at its far end does not answer.
func (t *tables) uncabled() []record.Socket {
	var sockets []record.Socket
	for at, port := range t.ports {
		n := t.byLID[at.LID]
		if n == nil || !n.isSwitch() || at.Number == 0 || mcast.State(port.State) <= mcast.Down {
			continue
		}
		if peer, cabled := t.peers[at]; !cabled || t.mixed[peer.LID] {
			sockets = append(sockets, at)
		}
	}
	slices.SortFunc(sockets, func(a, b record.Socket) int {
		return cmp.Or(cmp.Compare(a.LID, b.LID), cmp.Compare(a.Number, b.Number))
	})
	return sockets
}
