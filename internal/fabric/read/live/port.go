package live

import (
	"context"
	"encoding/binary"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// These ask about the one port at a LID. Each costs one small table.

// about narrows a table whose first field is a LID.
func about(lid uint16, q sa.Query) sa.Query {
	q.Mask |= 1
	binary.BigEndian.PutUint16(q.Data[:], lid)
	return q
}

// ReadPKeys returns a port's P_Key table. It needs the SA's key.
func ReadPKeys(ctx context.Context, c *query.Conn, lid uint16) (table []sa.PKey, err error) {
	blocks, err := query.Table(ctx, c, about(lid, query.PKeyTable), decodePKeys)
	for _, block := range blocks {
		table = append(table, block.keys[:]...)
	}
	return trimmed(table), err
}

// ReadGUIDs returns a port's own GUID and its aliases, from its GUIDInfoRecords.
func ReadGUIDs(ctx context.Context, c *query.Conn, lid uint16) ([]sa.GUID, error) {
	blocks, err := query.Table(ctx, c, about(lid, sa.Query{Attribute: 0x30, Stride: 72}), func(b []byte) (guids []sa.GUID) {
		for field := range slices.Chunk(b[8:], 8) {
			if guid := binary.BigEndian.Uint64(field); guid != 0 {
				guids = append(guids, sa.GUID(guid))
			}
		}
		return guids
	})
	return slices.Concat(blocks...), err
}

// ReadExits returns how the SM routes a LID, from one block of each switch's
// LinearForwardingTableRecords. A limited member of the default partition gets none.
func ReadExits(ctx context.Context, c *query.Conn, lid uint16) (subnet.Exits, error) {
	const perBlock, byBlock, noRoute = 64, 1 << 1, 0xff
	q := sa.Query{Attribute: 0x15, Stride: 72, Mask: byBlock}
	binary.BigEndian.PutUint16(q.Data[2:], lid/perBlock)
	sockets, err := query.Table(ctx, c, q, func(b []byte) socket { return socket{binary.BigEndian.Uint16(b), int(b[8+lid%perBlock])} })
	exits := subnet.Exits{}
	for _, s := range sockets {
		if s.number != noRoute {
			exits[s.lid] = s.number
		}
	}
	return exits, err
}
