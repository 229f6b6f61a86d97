package live

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// port decodes a PortInfoRecord whose PortInfo has these bytes: 29 to 32, 35, 56, 62 and 63.
func port(t *testing.T, at record.Socket, digits string) record.Port {
	values, err := hex.DecodeString(digits)
	if err != nil {
		t.Fatal(err)
	}
	b := make([]byte, record.Ports.Stride)
	b[1], b[2], b[4+36] = byte(at.LID), at.Number, 0x40
	for i, offset := range []int{29, 30, 31, 32, 35, 56, 62, 63} {
		b[4+offset] = values[i]
	}
	return record.Ports.Decode(b)
}

// The simulator has no link that runs below what is enabled, and none above HDR.
func TestLinks(t *testing.T) {
	const (
		hdr, hdrAtEDR, hdrAt2x = "1313027447004707", "1313027447002707", "1313107447004707"
		edr, hdrSetToEDR       = "0303027447002303", "1313027447002703"
		hdrAtQDR, extendedOff  = "1313027447000707", "131302744700071e"
		split                  = "1113107447004707"
		ndr, xdr, xdrAtNDR     = "1313027447008f0f", "1313027447298f0f", "1313027447098f0f"
	)
	for _, c := range []struct{ name, adapter, peer, want string }{
		{"healthy", hdr, hdr, "4xHDR, MTU 2048"},
		{"two generations", edr, hdrAtEDR, "4xEDR, MTU 2048"},
		{"a slow cable", hdrAtEDR, hdrAtEDR, "4xEDR, MTU 2048, could be 4xHDR"},
		{"no extended speed", hdrAtQDR, hdrAtQDR, "4xQDR, MTU 2048, could be 4xHDR"},
		{"lost lanes", hdrAt2x, hdrAt2x, "2xHDR, MTU 2048, could be 4xHDR"},
		{"a splitter", hdrAt2x, split, "2xHDR, MTU 2048"},
		{"a speed turned off", hdrAtEDR, hdrSetToEDR, "4xEDR, MTU 2048"},
		{"extended speeds turned off", hdrAtQDR, extendedOff, "4xQDR, MTU 2048"},
		{"NDR", ndr, xdrAtNDR, "4xNDR, MTU 2048"},
		{"XDR", xdr, xdr, "4xXDR, MTU 2048"},
		{"XDR at NDR", xdrAtNDR, xdrAtNDR, "4xNDR, MTU 2048, could be 4xXDR"},
		{"one plane of XDR", "0101017447298f0f", "0101017447298f0f", "1xXDR, MTU 2048, rate not known"},
		{"a speed of the future", "1313027447528f0f", xdr, "no rate, MTU 2048"},
		{"Omni-Path", "0000000400000000", "0000000400000000", "no rate, MTU 0"},
	} {
		a, b := socket(1, 1), socket(2, 7)
		n := index(
			[]record.Node{{Socket: a, Type: record.TypeAdapter, PortGUID: 1}, {Socket: socket(2, 0), Type: record.TypeSwitch, PortGUID: 2}},
			[]record.Port{port(t, a, c.adapter), port(t, b, c.peer)}, cable(a, b))
		got := fmt.Sprintf("%v, MTU %d", n.Port(1).Link, n.Port(1).MTU.Bytes())
		if n.Port(1).Link.IsPlane() && !n.Port(1).Link.Rate.Known() {
			got += ", rate not known"
		}
		if port := n.Port(1); port.Link.Below(port.Possible) {
			got += ", could be " + port.Possible.Name
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestPlanesCountAsOnePortOfUnknownRate(t *testing.T) {
	var nodes []record.Node
	var ports []record.Port
	for number := 1; number <= 4; number++ {
		nodes = append(nodes, record.Node{Socket: socket(1, number), Type: record.TypeAdapter, PortGUID: 1})
		ports = append(ports, port(t, socket(1, number), "1313027447008f0f"))
	}
	if all := index(nodes, ports, nil).All(); len(all.Ports) != 1 || len(all.Unrated()) != 1 {
		t.Errorf("got %+v", all.Ports)
	}
}

func TestSwitchesOfOneDescriptionAreToldApart(t *testing.T) {
	nodes := []record.Node{{GUID: 1, PortGUID: 1, Description: "Quantum"}, {GUID: 2, PortGUID: 2, Description: "Quantum"}, {GUID: 3, PortGUID: 3, Description: "leaf3"}, {GUID: 4, PortGUID: 4}}
	for i := range nodes {
		nodes[i].LID = uint16(i + 1)
	}
	n := index(nodes, nil, nil)
	for i, want := range []string{"Quantum (0x0000000000000001)", "Quantum (0x0000000000000002)", "leaf3", "0x0000000000000004"} {
		if got := n.Label(nodes[i].Description, nodes[i].GUID); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// In a sweep, all new ports have LID 0, so no cable can be matched to them.
func TestAPortWithoutALIDIsNotYetOnTheFabric(t *testing.T) {
	known, fresh := socket(1, 1), socket(0, 1)
	n := index(
		[]record.Node{{Socket: known, Type: record.TypeAdapter, PortGUID: 1}, {Socket: fresh, Type: record.TypeAdapter, PortGUID: 3}, {Socket: socket(2, 0), Type: record.TypeSwitch, PortGUID: 2}},
		nil, append(cable(known, socket(2, 1)), cable(fresh, socket(2, 2))...))
	if len(n.Ports) != 1 || n.Cables != nil || n.Gaps != nil {
		t.Errorf("got %+v", n.Snapshot)
	}
}

func TestKindOf(t *testing.T) {
	for mgid, want := range map[sa.GID]subnet.GroupKind{
		sa.NewGID(0xff12401b80010000, 0xffffffff):  subnet.Broadcast,
		sa.NewGID(0xff12401b80010000, 1):           subnet.IPv4,
		sa.NewGID(0xff12601b80010000, 1):           subnet.IPv6,
		sa.NewGID(0xff12601b80010000, 0x1ffa1b2c3): subnet.SolicitedNode,
		sa.NewGID(0xff12a01bfe800000, 0xffffffff):  subnet.NotIP,
	} {
		if got := kindOf(mgid); got != want {
			t.Errorf("%v is %s, want %s", mgid, got, want)
		}
	}
}

// Whatever a host calls itself, a terminal shows it and a shell does not run it.
func FuzzNodeRecord(f *testing.F) {
	for _, description := range []string{"n1 mlx5_0", "n1\n;id", "\x1b]0;x\a", "n1\u202e", "\xff-x"} {
		f.Add(description)
	}
	f.Fuzz(func(t *testing.T, description string) {
		b := make([]byte, record.Nodes.Stride)
		copy(b[44:], description)
		n := record.Nodes.Decode(b)
		list := hostlist.Fold([]string{subnet.HostOf(n.Description), "z1"})
		if strings.ContainsFunc(n.Description, func(r rune) bool { return !strconv.IsPrint(r) }) ||
			!regexp.MustCompile(`^\w[][\w.,-]*$`).MatchString(list) {
			t.Errorf("%q gives %q and %q", description, n.Description, list)
		}
	})
}

func index(nodes []record.Node, ports []record.Port, cables []record.Link) *subnet.Model {
	r := &reader{Snapshot: new(subnet.Snapshot), tables: newTables(classify(nodes), ports, cables, false)}
	r.tables.whole = true
	r.tables.fill(r.Snapshot)
	r.noteTopologyGaps()
	return subnet.NewModel(r.Snapshot)
}

func socket(lid, number int) record.Socket {
	return record.Socket{LID: uint16(lid), Number: uint8(number)}
}

func cable(a, b record.Socket) []record.Link {
	return []record.Link{{From: a, To: b}, {From: b, To: a}}
}

func TestAHostCannotPassForAnAggregationNode(t *testing.T) {
	const description = "Mellanox Technologies Aggregation Node"
	n := index([]record.Node{
		{Socket: socket(1, 0), Type: record.TypeSwitch, PortGUID: 1, SystemGUID: 1},
		{Socket: socket(2, 1), Type: record.TypeAdapter, PortGUID: 2, SystemGUID: 1, Description: description},
		{Socket: socket(3, 1), Type: record.TypeAdapter, PortGUID: 3, SystemGUID: 3, DeviceID: 0xcf09},
		{Socket: socket(4, 1), Type: record.TypeAdapter, PortGUID: 4, SystemGUID: 4, Description: description},
	}, nil, nil)
	if len(n.Ports) != 1 || n.Port(4) == nil {
		t.Errorf("the hosts' ports are %+v", n.Ports)
	}
}

// In a sweep, a port that comes back may bring along the LID of another.
func TestPortsThatShareALIDHaveNoCable(t *testing.T) {
	shared, own := socket(1, 1), socket(3, 1)
	n := index([]record.Node{
		{Socket: shared, Type: record.TypeAdapter, PortGUID: 1, GUID: 1},
		{Socket: shared, Type: record.TypeAdapter, PortGUID: 4, GUID: 4},
		{Socket: own, Type: record.TypeAdapter, PortGUID: 3, GUID: 3},
		{Socket: socket(2, 0), Type: record.TypeSwitch, PortGUID: 2, GUID: 2},
	}, nil, slices.Concat(cable(shared, socket(2, 1)), cable(shared, socket(2, 2)), cable(own, socket(2, 3))))
	if n.Port(1).Peer.Number != 0 || n.Port(4).Peer.Number != 0 || n.Port(3).Peer.Number != 3 || len(n.Gaps) != 1 || len(n.Gaps[0].At) != 2 {
		t.Errorf("got %+v", n.Snapshot)
	}
}
