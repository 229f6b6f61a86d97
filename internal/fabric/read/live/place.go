package live

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// lidsPerBlock is how many LIDs one record of a forwarding table covers.
const lidsPerBlock = 64

// placeUncabledPorts finds the switch ports of the hosts whose cables the SA hides, as it
// does if hosts and switches are limited members of the default partition. Only a host's
// own switch routes its LID to a port that has no cable in sight.
func (r *reader) placeUncabledPorts(ctx context.Context) {
	t := r.tables
	if !t.whole || t.hidesSwitches() || t.mixesUpSwitch() {
		return
	}
	byBlock := map[uint16][]*subnet.Port{}
	for _, port := range r.Ports {
		if port.Peer == (subnet.End{}) && !t.mixed[port.LID] {
			byBlock[port.LID/lidsPerBlock] = append(byBlock[port.LID/lidsPerBlock], port)
		}
	}
	if len(byBlock) == 0 {
		return
	}
	claims := map[socket][]*subnet.Port{}
	for _, s := range t.uncabled() {
		claims[s] = nil
	}
	for _, block := range slices.Sorted(maps.Keys(byBlock)) {
		routes, err := readRoutes(ctx, r.sa, block)
		if err != nil {
			break // the cables stay hidden, and their gap says so
		}
		for _, port := range byBlock[block] {
			if end, found := onlyExit(routes, port.LID, claims); found {
				claims[end] = append(claims[end], port)
			}
		}
	}
	for end, ports := range claims {
		if len(ports) == 1 { // tables that are being rewritten may send two ports the same way
			t.plug(ports[0], end)
			t.peers[end] = socket{ports[0].LID, ports[0].Number}
		}
	}
}

// onlyExit returns the one among some switch ports to which a LID is routed.
func onlyExit(routes []routeBlock, lid uint16, among map[socket][]*subnet.Port) (socket, bool) {
	var exit socket
	found := 0
	for i := range routes {
		out := routes[i].exit(lid)
		if _, isAmong := among[out]; isAmong {
			exit = out
			found++
		}
	}
	return exit, found == 1
}

type routeBlock struct {
	lid   uint16
	ports [lidsPerBlock]byte
}

func (b *routeBlock) exit(lid uint16) socket { return socket{b.lid, int(b.ports[lid%lidsPerBlock])} }

func readRoutes(ctx context.Context, c *query.Conn, block uint16) ([]routeBlock, error) {
	q := sa.Query{Attribute: 0x15, Stride: 72, Mask: 1 << 1}
	binary.BigEndian.PutUint16(q.Data[2:], block)
	return query.Table(ctx, c, q, func(b []byte) routeBlock { return routeBlock{binary.BigEndian.Uint16(b), [64]byte(b[8:])} })
}
