package record

import (
	"encoding/binary"

	"ipoib-agent/sa"
)

// A PKeyBlock is a P_KeyTableRecord: 32 slots of the P_Key table of the port with the given LID. The SA sends a port's
// blocks in order. OpenSM writes the block number in the wrong byte order, so the number is used only to recognise the
// first block, whose number is 0.
type PKeyBlock struct {
	LID     uint16
	IsFirst bool
	Keys    [32]sa.PKey
}

func decodePKeys(b []byte) PKeyBlock {
	block := PKeyBlock{LID: binary.BigEndian.Uint16(b), IsFirst: binary.BigEndian.Uint16(b[2:]) == 0}
	for i := range block.Keys {
		block.Keys[i] = sa.PKey(binary.BigEndian.Uint16(b[8+2*i:]))
	}
	return block
}

// A GUIDBlock is a GUIDInfoRecord: eight slots for the GUIDs of the port
// at a LID. An unused slot is zero.
type GUIDBlock struct {
	LID   uint16
	GUIDs [8]sa.GUID
}

func decodeGUIDs(b []byte) GUIDBlock {
	block := GUIDBlock{LID: binary.BigEndian.Uint16(b)}
	for i := range block.GUIDs {
		block.GUIDs[i] = guidAt(b, 8+8*i)
	}
	return block
}

const (
	// LIDsPerBlock is how many destinations one RouteBlock has.
	LIDsPerBlock = 64
	// NoRoute is the output port number that a forwarding table has for a LID to which the switch has no route.
	NoRoute = 0xff
)

// A RouteBlock is a LinearForwardingTableRecord: the output ports for 64 consecutive destination LIDs in the forwarding
// table of one switch.
type RouteBlock struct {
	LID   uint16
	Block uint16 // the block's first destination LID, divided by LIDsPerBlock
	Exits [LIDsPerBlock]uint8
}

// Routes returns the query for the block of each switch's forwarding table that contains a destination LID. A limited
// member of the default partition gets no records.
func Routes(destination uint16) Table[RouteBlock] {
	const byBlock = 1 << 1
	wanted := RouteBlock{Block: destination / LIDsPerBlock}
	q := sa.Query{Attribute: 0x15, Stride: 72, Mask: byBlock, Data: wanted.Encode()}
	return Table[RouteBlock]{Query: q, Decode: decodeRoutes}
}

// Exit returns the switch's output port for a destination LID in this block, and whether the switch has a route to that
// LID.
func (r RouteBlock) Exit(destination uint16) (number uint8, routed bool) {
	number = r.Exits[destination%LIDsPerBlock]
	return number, number != NoRoute
}

func decodeRoutes(b []byte) RouteBlock {
	return RouteBlock{
		LID:   binary.BigEndian.Uint16(b),
		Block: binary.BigEndian.Uint16(b[2:]),
		Exits: [LIDsPerBlock]uint8(b[8:]),
	}
}

// Encode returns the record in its wire format.
func (r RouteBlock) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], r.LID)
	binary.BigEndian.PutUint16(d[2:], r.Block)
	copy(d[8:], r.Exits[:])
	return d
}
