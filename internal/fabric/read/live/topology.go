package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
)

// readTopology reads the SA's tables of nodes, ports and links into the snapshot. It returns false if the node table
// cannot be read. A failure to read one of the other two is only recorded as a gap.
func (r *reader) readTopology(ctx context.Context) bool {
	nodes, err := r.nodeTable(ctx)
	if !r.got(err, subnet.Gap{Kind: subnet.NoNodeTable}) {
		return false
	}
	ports, err := query.Read(ctx, r.sa, record.Ports)
	gotPorts := r.got(err, subnet.Gap{Kind: subnet.NoPortTable})
	cables, err := query.Read(ctx, r.sa, record.Links)
	gotCables := r.got(err, subnet.Gap{Kind: subnet.NoLinkTable})

	r.tables = newTables(nodes, ports, cables, r.madeUpMTUs || r.sa.Trusting())
	r.tables.whole = gotPorts && gotCables
	r.tables.fill(r.Snapshot)
	for _, other := range r.sa.From.Others {
		isHere := slices.ContainsFunc(r.Ports, func(p *subnet.Port) bool { return p.GUID == other.GID.GUID() })
		if !isHere && !other.Virtual {
			r.From.Elsewhere = append(r.From.Elsewhere, text.Clean(other.String()))
		}
	}
	return true
}

func (r *reader) readCapacities(ctx context.Context) {
	capacities, err := query.Read(ctx, r.sa, record.Switches)
	r.got(err, subnet.Gap{Kind: subnet.NoSwitchTable})
	byLID := map[uint16]int{}
	for _, c := range capacities {
		byLID[c.LID] = c.MulticastLIDs
	}
	for i, d := range r.Devices {
		r.Devices[i].MulticastLIDs = byLID[d.LID]
	}
}

// noteTopologyGaps records what is missing or unreliable in the topology, clears the details of ports whose LID is
// ambiguous, and fills in the snapshot's Cables. It must run last, because later answers can show that two ports shared
// a LID, and can find the hosts behind switch ports that had no visible cable.
func (r *reader) noteTopologyGaps() {
	t := r.tables
	var mixed, starting []subnet.End
	for _, port := range r.Ports {
		info, listed := t.ports[socketOf(port)]
		switch {
		case t.mixed[port.LID]:
			*port = subnet.Port{End: port.End, GUID: port.GUID, LID: port.LID}
			mixed = append(mixed, port.End)
		case listed && mcast.State(info.State) != mcast.Active && info.Link().Width != 0:
			starting = append(starting, port.End)
		}
	}
	r.noteAbout(subnet.SharedLID, mixed)
	r.noteAbout(subnet.PortsStarting, starting)

	r.Cables = t.cablesWithoutHost()
	if !t.whole {
		return
	}
	if t.mixesUpSwitch() {
		r.note(subnet.Gap{Kind: subnet.SharedSwitchLID})
		return
	}
	if t.hidesSwitches() {
		r.note(subnet.Gap{Kind: subnet.HiddenSwitches})
		return
	}
	var at []subnet.End
	for _, s := range t.uncabled() {
		at = append(at, t.byLID[s.LID].end(s.Number))
	}
	if at != nil {
		r.note(subnet.Gap{Kind: subnet.HiddenCables, Count: len(at), At: at})
	}
}
