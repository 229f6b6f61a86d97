package live

import (
	"bytes"
	"encoding/binary"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/sa"
)

// A capacity is how many multicast LIDs the switch of a SwitchInfoRecord can hold.
type capacity struct {
	lid           uint16
	multicastLIDs int
}

func decodeSwitch(b []byte) capacity {
	return capacity{binary.BigEndian.Uint16(b), int(binary.BigEndian.Uint16(b[8:]))}
}

func decodeManager(b []byte) subnet.Manager {
	states := [...]subnet.ManagerState{subnet.NotActive, subnet.Discovering, subnet.Standby, subnet.Master}
	return subnet.Manager{
		LID: binary.BigEndian.Uint16(b), GUID: sa.GUID(binary.BigEndian.Uint64(b[4:])), Activity: binary.BigEndian.Uint32(b[20:]),
		Priority: int(b[24] >> 4), State: states[b[24]&3],
	}
}

// A pkeyBlock is 32 slots of the table of the port at a LID. Its own number is
// left out, because OpenSM writes it in the wrong byte order. Blocks come in order.
type pkeyBlock struct {
	lid     uint16
	isFirst bool
	keys    [32]sa.PKey
}

func decodePKeys(b []byte) pkeyBlock {
	block := pkeyBlock{lid: binary.BigEndian.Uint16(b), isFirst: b[2]|b[3] == 0}
	for i := range block.keys {
		block.keys[i] = sa.PKey(binary.BigEndian.Uint16(b[8+2*i:]))
	}
	return block
}

// A socket is where a cable ends. All ports of a switch have the switch's LID.
type socket struct {
	lid    uint16
	number int
}

// A cable is a LinkRecord. The table has each cable twice, once from each end.
type cable struct{ from, to socket }

func decodeCable(b []byte) cable {
	return cable{
		from: socket{binary.BigEndian.Uint16(b), int(b[2])},
		to:   socket{binary.BigEndian.Uint16(b[4:]), int(b[3])},
	}
}

// The types of node, other than a router.
const (
	typeAdapter = 1
	typeSwitch  = 2
)

// A node is a NodeRecord: a switch, or one port of an adapter or a router.
type node struct {
	socket
	kind           uint8
	guid, portGUID sa.GUID
	deviceID       uint16
	description    string // safe to print
}

func decodeNode(b []byte) node {
	description, _, _ := bytes.Cut(b[44:108], []byte{0})
	return node{
		socket:      socket{binary.BigEndian.Uint16(b), int(b[40])},
		kind:        b[6],
		guid:        sa.GUID(binary.BigEndian.Uint64(b[16:])),
		portGUID:    sa.GUID(binary.BigEndian.Uint64(b[24:])),
		deviceID:    binary.BigEndian.Uint16(b[34:]),
		description: text.Clean(strings.TrimSpace(string(description))),
	}
}

func (n *node) isHost() bool { return n.kind == typeAdapter && !n.isAggregationNode() }

func (n *node) isAggregationNode() bool {
	return n.kind == typeAdapter && subnet.IsAggregationNode(n.deviceID, n.description)
}

func (n *node) end(number int) subnet.End {
	if n == nil {
		return subnet.End{}
	}
	return subnet.End{Node: n.description, NodeGUID: n.guid, Number: number}
}

// A portRecord is a PortInfoRecord.
type portRecord struct {
	socket
	portinfo.Info
}

func decodePort(b []byte) portRecord {
	return portRecord{socket{binary.BigEndian.Uint16(b), int(b[2])}, portinfo.Decode(b[4:])}
}
