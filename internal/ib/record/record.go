// Package record has the SA's records (IBA volume 1, 15.2.5): how to ask for each
// kind, and how it is laid out on the wire. It does no I/O; query.Read does the asking.
//
// Only the MCMemberRecord is laid out elsewhere, as sa.Member, because a join needs it.
// No type here has a field for an M_Key or an SM_Key.
package record

import (
	"encoding/binary"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Table is a query for one of the SA's tables, with the function that decodes each record of the answer into a T.
type Table[T any] struct {
	sa.Query

	// Decode reads one record of Stride bytes, and keeps no part of the slice.
	Decode func([]byte) T

	WantsKey bool // without the SA's key, the SA returns only part of this table's data, or none
	Optional bool // some SAs stay silent about this table, and still answer for others
}

// These are the queries for whole tables of the SA.
var (
	Nodes    = Table[Node]{Query: sa.Query{Attribute: 0x11, Stride: 112}, Decode: decodeNode}
	Ports    = Table[Port]{Query: sa.Query{Attribute: sa.AttrPortInfo, Stride: 72}, Decode: decodePort, WantsKey: true}
	Switches = Table[Switch]{Query: sa.Query{Attribute: 0x14, Stride: 24}, Decode: decodeSwitch, Optional: true}
	Managers = Table[Manager]{Query: sa.Query{Attribute: 0x18, Stride: 32}, Decode: decodeManager, Optional: true}
	Links    = Table[Link]{Query: sa.Query{Attribute: 0x20, Stride: 8}, Decode: decodeLink}

	// Groups has one record for each multicast group in the asker's partitions.
	Groups = Table[sa.Member]{Query: sa.Query{Attribute: sa.AttrMember, Stride: 56}, Decode: sa.DecodeMember}

	// PKeys has the P_Key tables of all ports, and needs the SA's key. The query asks for port number 0, which
	// leaves out the external ports of switches. OpenSM returns the ports of an adapter whatever their number is.
	PKeys = Table[PKeyBlock]{
		Query: sa.Query{Attribute: 0x33, Stride: 72, Mask: 1 << 2}, Decode: decodePKeys, WantsKey: true,
	}

	// GUIDs is the table of each port's GUID and alias GUIDs. Few SAs other than OpenSM serve this table.
	GUIDs = Table[GUIDBlock]{Query: sa.Query{Attribute: 0x30, Stride: 72}, Decode: decodeGUIDs}
)

// At returns a copy of the query that asks only for the records of one LID. It is for the tables whose records begin
// with a LID, which are all but those of groups and paths.
func (t Table[T]) At(lid uint16) Table[T] {
	const byLID = 1 << 0
	t.Mask |= byLID
	binary.BigEndian.PutUint16(t.Data[:], lid)
	return t
}

// Members returns the query for the GUIDs of the ports in a partition's broadcast group. The SA gives them only to a
// request with its key.
func Members(pkey sa.PKey) Table[sa.GUID] {
	group := sa.Member{MGID: mcast.BroadcastMGID(pkey)}
	q := Groups.Query
	q.Mask = sa.MaskMGID
	q.Data = group.Encode()
	portOf := func(b []byte) sa.GUID { return sa.DecodeMember(b).PortGID.GUID() }
	return Table[sa.GUID]{Query: q, Decode: portOf, WantsKey: true}
}

func guidAt(b []byte, offset int) sa.GUID { return sa.GUID(binary.BigEndian.Uint64(b[offset:])) }
