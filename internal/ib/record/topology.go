package record

import (
	"bytes"
	"encoding/binary"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/sa"
)

// A Socket identifies a physical port by its LID and port number. All ports of a switch have the switch's LID.
type Socket struct {
	LID    uint16
	Number uint8
}

// A NodeType says what kind of device a node is.
type NodeType uint8

// The types of node.
const (
	TypeAdapter NodeType = 1
	TypeSwitch  NodeType = 2
	TypeRouter  NodeType = 3
)

// A Node is a NodeRecord: a switch, or one port of an adapter or a router.
type Node struct {
	Socket
	Type        NodeType
	SystemGUID  sa.GUID // the system image GUID, which the chips of one chassis share
	GUID        sa.GUID
	PortGUID    sa.GUID
	DeviceID    uint16
	Description string // the NodeDescription, cleaned so that it is safe to print
}

func decodeNode(b []byte) Node {
	description, _, _ := bytes.Cut(b[44:108], []byte{0})
	return Node{
		Socket:      Socket{LID: binary.BigEndian.Uint16(b), Number: b[40]},
		Type:        NodeType(b[6]),
		SystemGUID:  guidAt(b, 8),
		GUID:        guidAt(b, 16),
		PortGUID:    guidAt(b, 24),
		DeviceID:    binary.BigEndian.Uint16(b[34:]),
		Description: text.Clean(string(bytes.TrimSpace(description))),
	}
}

// Encode returns the record in its wire format.
func (n Node) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], n.LID)
	d[6] = byte(n.Type)
	binary.BigEndian.PutUint64(d[8:], uint64(n.SystemGUID))
	binary.BigEndian.PutUint64(d[16:], uint64(n.GUID))
	binary.BigEndian.PutUint64(d[24:], uint64(n.PortGUID))
	binary.BigEndian.PutUint16(d[34:], n.DeviceID)
	d[40] = n.Number
	copy(d[44:108], n.Description)
	return d
}

// A Port is a PortInfoRecord.
type Port struct {
	Socket Socket
	Info   portinfo.Info
}

func decodePort(b []byte) Port {
	return Port{Socket: Socket{LID: binary.BigEndian.Uint16(b), Number: b[2]}, Info: portinfo.Decode(b[4:])}
}

// Encode returns the record in its wire format.
func (p Port) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], p.Socket.LID)
	d[2] = p.Socket.Number
	p.Info.Encode(d[4:])
	return d
}

// A Link is a LinkRecord. The table has each cable twice, once from each end.
type Link struct{ From, To Socket }

func decodeLink(b []byte) Link {
	return Link{
		From: Socket{LID: binary.BigEndian.Uint16(b), Number: b[2]},
		To:   Socket{LID: binary.BigEndian.Uint16(b[4:]), Number: b[3]},
	}
}

// Encode returns the record in its wire format.
func (l Link) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], l.From.LID)
	d[2] = l.From.Number
	d[3] = l.To.Number
	binary.BigEndian.PutUint16(d[4:], l.To.LID)
	return d
}

// A Switch is a SwitchInfoRecord.
type Switch struct {
	LID           uint16
	MulticastLIDs int // how many multicast LIDs the switch's forwarding table can hold
}

func decodeSwitch(b []byte) Switch {
	return Switch{LID: binary.BigEndian.Uint16(b), MulticastLIDs: int(binary.BigEndian.Uint16(b[8:]))}
}

// Encode returns the record in its wire format.
func (s Switch) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], s.LID)
	binary.BigEndian.PutUint16(d[8:], uint16(s.MulticastLIDs))
	return d
}

// A ManagerState says what a subnet manager is doing.
type ManagerState uint8

// The states of a subnet manager.
const (
	NotActive ManagerState = iota
	Discovering
	Standby
	Master
)

// A Manager is an SMInfoRecord.
type Manager struct {
	LID      uint16
	GUID     sa.GUID
	Activity uint32 // a count that rises while the manager runs
	Priority int
	State    ManagerState
}

func decodeManager(b []byte) Manager {
	return Manager{
		LID:      binary.BigEndian.Uint16(b),
		GUID:     guidAt(b, 4),
		Activity: binary.BigEndian.Uint32(b[20:]),
		Priority: int(b[24] >> 4),
		State:    ManagerState(b[24] & 3),
	}
}

// Encode returns the record in its wire format.
func (m Manager) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], m.LID)
	binary.BigEndian.PutUint64(d[4:], uint64(m.GUID))
	binary.BigEndian.PutUint32(d[20:], m.Activity)
	d[24] = byte(m.Priority)<<4 | byte(m.State)
	return d
}
