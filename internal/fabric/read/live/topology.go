package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// readTopology reports whether at least the nodes are known.
func (r *reader) readTopology(ctx context.Context) bool {
	nodes, err := r.nodeTable(ctx)
	if !r.got(err, subnet.NoNodeTable, 0) {
		return false
	}
	ports, err := query.Table(ctx, r.sa, query.PortTable, decodePort)
	r.got(err, subnet.NoPortTable, 0)
	cables, err := query.Table(ctx, r.sa, query.LinkTable, decodeCable)
	r.got(err, subnet.NoLinkTable, 0)

	newTables(nodes, ports, cables, r.madeUpMTUs || r.sa.Trusting()).fill(r.Snapshot)
	for _, other := range r.sa.From.Others {
		if !other.Virtual && !slices.ContainsFunc(r.Ports, func(p *subnet.Port) bool { return p.GUID == other.GID.GUID() }) {
			r.From.Elsewhere = append(r.From.Elsewhere, text.Clean(other.String()))
		}
	}
	return true
}

func (r *reader) nodeTable(ctx context.Context) ([]node, error) {
	nodes, err := query.Table(ctx, r.sa, query.NodeTable, decodeNode)
	if err == nil && len(nodes) == 0 { // there is at least this port
		err = sa.StatusNoRecords
	}
	return nodes, err
}

func (r *reader) readCapacities(ctx context.Context) {
	capacities, err := query.Table(ctx, r.sa, query.SwitchTable, decodeSwitch)
	r.got(err, subnet.NoSwitchTable, 0)
	byLID := map[uint16]int{}
	for _, c := range capacities {
		byLID[c.lid] = c.multicastLIDs
	}
	for i, d := range r.Devices {
		r.Devices[i].MulticastLIDs = byLID[d.LID]
	}
}

// tables are the SA's tables of nodes, ports and cables. All but nodes may be empty.
type tables struct {
	nodes  []node
	cables []cable
	byLID  map[uint16]*node
	ports  map[socket]portinfo.Info
	peers  map[socket]socket
}

func newTables(nodes []node, ports []portRecord, cables []cable, madeUpMTUs bool) *tables {
	// In a sweep, the SM lists a new node before it gives it a LID. Nothing about it can
	// be looked up yet, so it is left for the second look, as a port that came.
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.lid == 0 })
	cables = slices.DeleteFunc(cables, func(c cable) bool { return c.from.lid == 0 || c.to.lid == 0 })
	t := &tables{
		nodes: nodes, cables: cables,
		byLID: make(map[uint16]*node, len(nodes)), ports: make(map[socket]portinfo.Info, len(ports)), peers: make(map[socket]socket, len(cables)),
	}
	for i, n := range nodes {
		t.byLID[n.lid] = &nodes[i]
	}
	for _, port := range ports {
		if madeUpMTUs || port.Link().Width == 0 { // Omni-Path's SA gives no link either
			port.MTU = 0
		}
		t.ports[port.socket] = port.Info
	}
	for _, c := range cables {
		t.peers[c.from] = c.to
	}
	return t
}

func (t *tables) fill(s *subnet.Snapshot) {
	ports := make(map[sa.GUID]*subnet.Port, len(t.nodes))
	devices := map[sa.GUID]bool{}
	for _, n := range t.nodes {
		switch first := ports[n.portGUID]; {
		case !n.isHost() && !devices[n.portGUID]:
			s.Devices, devices[n.portGUID] = append(s.Devices, n.device()), true
		case !n.isHost():
		case first == nil:
			ports[n.portGUID] = t.port(&n)
			s.Ports = append(s.Ports, ports[n.portGUID])
		case first.Number != n.number: // the planes of one port: none has its whole rate
			first.Link, first.Possible = subnet.Link{}, subnet.Link{}
		}
	}
	s.Cables = t.cablesWithoutHost()

	switch hidden := t.hiddenCables(); {
	case !s.KnowsLinks():
	case t.hidesSwitches():
		s.Gaps = append(s.Gaps, subnet.Gap{Kind: subnet.HiddenSwitches})
	case hidden > 0:
		s.Gaps = append(s.Gaps, subnet.Gap{Kind: subnet.HiddenCables, Count: hidden})
	}
}

func (n *node) device() subnet.Device {
	d := subnet.Device{End: n.end(n.number), Kind: subnet.Router, GUID: n.portGUID, LID: n.lid}
	if n.kind == typeSwitch {
		d.Kind, d.Number = subnet.Switch, 0
	} else if n.isAggregationNode() {
		d.Kind = subnet.AggregationNode
	}
	return d
}

func (t *tables) port(n *node) *subnet.Port {
	info := t.ports[n.socket]
	port := &subnet.Port{End: n.end(n.number), GUID: n.portGUID, LID: n.lid, Link: subnet.NewLink(info.Link()), MTU: sa.MTU(info.MTU)}
	if peer, cabled := t.peers[n.socket]; cabled {
		port.Peer, port.Possible = t.byLID[peer.lid].end(peer.number), subnet.NewLink(portinfo.Possible(info, t.ports[peer]))
	}
	return port
}

// cablesWithoutHost lists each cable once, though the table has it from both ends.
func (t *tables) cablesWithoutHost() (cables []subnet.Cable) {
	listed := map[cable]bool{}
	for _, c := range t.cables {
		from, to := t.byLID[c.from.lid], t.byLID[c.to.lid]
		if from == nil || from.isHost() || to != nil && to.isHost() || listed[cable{c.to, c.from}] {
			continue
		}
		listed[c] = true
		a, b := t.ports[c.from], t.ports[c.to]
		if b.Link().Degraded(a.Link()) {
			a, b = b, a
		}
		cables = append(cables, subnet.Cable{
			A: from.end(c.from.number), B: to.end(c.to.number),
			Link: subnet.NewLink(a.Link()), Possible: subnet.NewLink(portinfo.Possible(a, b)),
		})
	}
	return cables
}

// hidesSwitches reports whether a cable leads to a node that the SA does not show.
func (t *tables) hidesSwitches() bool {
	return len(t.cables) == 0 || slices.ContainsFunc(t.cables, func(c cable) bool { return t.byLID[c.to.lid] == nil })
}

// hiddenCables counts the switch ports that are up, yet have no cable in the table.
// OpenSM leaves out a cable whose two ends hold only limited P_Keys.
func (t *tables) hiddenCables() (hidden int) {
	for at, port := range t.ports {
		_, cabled := t.peers[at]
		if n := t.byLID[at.lid]; mcast.State(port.State) > mcast.Down && at.number != 0 && !cabled && n != nil && n.kind == typeSwitch {
			hidden++
		}
	}
	return hidden
}
