package record

import (
	"encoding/binary"

	"ipoib-agent/sa"
)

// A PKeyBlock is a P_KeyTableRecord: 32 slots of the table of the port at
// a LID. The blocks of a port come in order. OpenSM writes the number of a block
// in the wrong byte order, so only the first can be told by its number.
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

// Encode returns the record as it travels.
func (p PKeyBlock) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], p.LID)
	if !p.IsFirst {
		d[3] = 1
	}
	for i, key := range p.Keys {
		binary.BigEndian.PutUint16(d[8+2*i:], uint16(key))
	}
	return d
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
	// NoRoute is the exit for a LID that a switch does not forward.
	NoRoute = 0xff
)

// A RouteBlock is a LinearForwardingTableRecord: the ports by which the
// switch at a LID forwards to 64 destinations.
type RouteBlock struct {
	LID   uint16
	Block uint16 // the first destination, divided by LIDsPerBlock
	Exits [LIDsPerBlock]uint8
}

// Routes asks each switch's forwarding table for the block that has a destination.
// A limited member of the default partition gets no records.
func Routes(destination uint16) Table[RouteBlock] {
	const byBlock = 1 << 1
	wanted := RouteBlock{Block: destination / LIDsPerBlock}
	q := sa.Query{Attribute: 0x15, Stride: 72, Mask: byBlock, Data: wanted.Encode()}
	return Table[RouteBlock]{Query: q, Decode: decodeRoutes}
}

// Exit returns the port that leads to a destination of this block, if there is one.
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

// Encode returns the record as it travels.
func (r RouteBlock) Encode() (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], r.LID)
	binary.BigEndian.PutUint16(d[2:], r.Block)
	copy(d[8:], r.Exits[:])
	return d
}
