package live

import (
	"context"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
)

// placeUncabledPorts finds the switch port of each adapter whose cable the SA hides. The SA hides the cable of a
// port that is a full member of no partition. The forwarding tables still show it: only the adapter's own switch
// routes the adapter's LID to a switch port that has no visible cable.
func (r *reader) placeUncabledPorts(ctx context.Context) {
	t := r.tables
	if !t.whole || t.hidesSwitches() || t.mixesUpSwitch() {
		return
	}
	byBlock := map[uint16][]record.Socket{}
	for _, n := range t.byLID {
		if _, cabled := t.peers[n.Socket]; !cabled && !n.isSwitch() && !t.mixed[n.LID] {
			block := n.LID / record.LIDsPerBlock
			byBlock[block] = append(byBlock[block], n.Socket)
		}
	}
	if len(byBlock) == 0 {
		return
	}
	behind := map[record.Socket][]record.Socket{} // the adapters to which each uncabled switch port leads
	for _, socket := range t.uncabled() {
		behind[socket] = nil
	}
	for _, block := range slices.Sorted(maps.Keys(byBlock)) {
		routes, err := query.Read(ctx, r.sa, record.Routes(block*record.LIDsPerBlock))
		if err != nil {
			break // these cables stay unknown, which the gap HiddenCables reports
		}
		for _, adapter := range byBlock[block] {
			if exit, found := onlyExit(routes, adapter.LID, behind); found {
				behind[exit] = append(behind[exit], adapter)
			}
		}
	}
	for exit, adapters := range behind {
		// While the SM is rewriting the forwarding tables, they may route the LIDs of two adapters to one switch port.
		// It is then unknown which adapter is cabled to that port.
		if len(adapters) == 1 {
			t.peers[exit] = adapters[0]
			t.peers[adapters[0]] = exit
		}
	}
	for _, port := range r.Ports {
		if port.Peer == (subnet.End{}) {
			t.plug(port)
		}
	}
}

// onlyExit returns the switch port, of those in among, to which the forwarding tables route a LID. It returns false
// unless there is exactly one.
func onlyExit(routes []record.RouteBlock, lid uint16, among map[record.Socket][]record.Socket) (record.Socket, bool) {
	var exit record.Socket
	found := 0
	for i := range routes {
		out := record.Socket{LID: routes[i].LID, Number: routes[i].Exits[lid%record.LIDsPerBlock]}
		if _, isAmong := among[out]; isAmong {
			exit = out
			found++
		}
	}
	return exit, found == 1
}
