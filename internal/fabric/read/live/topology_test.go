package live

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// port decodes a PortInfoRecord whose PortInfo has these bytes: 29 to 32, 35, 56, 62 and 63.
func port(t *testing.T, at socket, digits string) portRecord {
	values, err := hex.DecodeString(digits)
	if err != nil {
		t.Fatal(err)
	}
	record := make([]byte, query.PortTable.Stride)
	record[1], record[2], record[4+36] = byte(at.lid), byte(at.number), 0x40
	for i, offset := range []int{29, 30, 31, 32, 35, 56, 62, 63} {
		record[4+offset] = values[i]
	}
	return decodePort(record)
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
		a, b := socket{1, 1}, socket{2, 7}
		n := index(
			[]node{{socket: a, kind: typeAdapter, portGUID: 1}, {socket: socket{2, 0}, kind: typeSwitch, portGUID: 2}},
			[]portRecord{port(t, a, c.adapter), port(t, b, c.peer)}, []cable{{a, b}, {b, a}})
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
	var nodes []node
	var ports []portRecord
	for number := 1; number <= 4; number++ {
		nodes = append(nodes, node{socket: socket{1, number}, kind: typeAdapter, portGUID: 1})
		ports = append(ports, port(t, socket{1, number}, "1313027447008f0f"))
	}
	if all := index(nodes, ports, nil).All(); len(all.Ports) != 1 || len(all.Unrated()) != 1 {
		t.Errorf("got %+v", all.Ports)
	}
}

func TestSwitchesOfOneDescriptionAreToldApart(t *testing.T) {
	nodes := []node{{guid: 1, portGUID: 1, description: "Quantum"}, {guid: 2, portGUID: 2, description: "Quantum"}, {guid: 3, portGUID: 3, description: "leaf3"}, {guid: 4, portGUID: 4}}
	for i := range nodes {
		nodes[i].lid = uint16(i + 1)
	}
	n := index(nodes, nil, nil)
	for i, want := range []string{"Quantum (0x0000000000000001)", "Quantum (0x0000000000000002)", "leaf3", "0x0000000000000004"} {
		if got := n.Label(nodes[i].description, nodes[i].guid); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// In a sweep, all new ports have LID 0, so no cable can be matched to them.
func TestAPortWithoutALIDIsNotYetOnTheFabric(t *testing.T) {
	known, fresh := socket{1, 1}, socket{0, 1}
	n := index(
		[]node{{socket: known, kind: typeAdapter, portGUID: 1}, {socket: fresh, kind: typeAdapter, portGUID: 3}, {socket: socket{2, 0}, kind: typeSwitch, portGUID: 2}},
		nil, []cable{{known, socket{2, 1}}, {socket{2, 1}, known}, {fresh, socket{2, 2}}, {socket{2, 2}, fresh}})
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
		record := make([]byte, query.NodeTable.Stride)
		copy(record[44:], description)
		n := decodeNode(record)
		list := hostlist.Fold([]string{subnet.HostOf(n.description), "z1"})
		if strings.ContainsFunc(n.description, func(r rune) bool { return !strconv.IsPrint(r) }) ||
			!regexp.MustCompile(`^\w[][\w.,-]*$`).MatchString(list) {
			t.Errorf("%q gives %q and %q", description, n.description, list)
		}
	})
}

func index(nodes []node, ports []portRecord, cables []cable) *subnet.Model {
	r := &reader{Snapshot: new(subnet.Snapshot), tables: newTables(nodes, ports, cables, false)}
	r.tables.whole = true
	r.tables.fill(r.Snapshot)
	r.noteTopologyGaps()
	return subnet.NewModel(r.Snapshot)
}
