package query

import (
	"context"
	"encoding/binary"

	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// The SA's tables (IBA volume 1, 15.2.5). A decoder is given a record of its
// table's stride, which package sa has checked.
var (
	NodeTable    = sa.Query{Attribute: 0x11, Stride: 112}
	PortTable    = sa.Query{Attribute: sa.AttrPortInfo, Stride: 72}
	SwitchTable  = sa.Query{Attribute: 0x14, Stride: 24}
	ManagerTable = sa.Query{Attribute: 0x18, Stride: 32}
	LinkTable    = sa.Query{Attribute: 0x20, Stride: 8}
	GroupTable   = sa.Query{Attribute: sa.AttrMember, Stride: 56}

	// PKeyTable needs the key. To ask for port 0 leaves out the other ports of
	// switches; OpenSM gives an adapter's ports whatever their number.
	PKeyTable = sa.Query{Attribute: 0x33, Stride: 72, Mask: 1 << 2}
)

// MemberTable lists the ports in a partition's broadcast group. It needs the key.
func MemberTable(pkey sa.PKey) sa.Query {
	q := GroupTable
	q.Mask, q.Data = sa.MaskMGID, (&sa.Member{MGID: mcast.BroadcastMGID(pkey)}).Encode()
	return q
}

func isOptional(q sa.Query) bool {
	return q.Attribute == ManagerTable.Attribute || q.Attribute == SwitchTable.Attribute
}

func isSecret(q sa.Query) bool {
	return q.Attribute == PKeyTable.Attribute || q.Attribute == sa.AttrMember && q.Mask == sa.MaskMGID
}

// Table is Read for a caller that has its own decoder.
func Table[T any](ctx context.Context, c *Conn, q sa.Query, decode func([]byte) T) ([]T, error) {
	return Read(ctx, c, record.Table[T]{Query: q, Decode: decode, WantsKey: isSecret(q), Optional: isOptional(q)})
}

// DecodeMember reads a record of GroupTable or MemberTable.
func DecodeMember(b []byte) sa.Member {
	var d sa.Data
	copy(d[:], b)
	return d.Member()
}

// PathTable asks for one path from a port to another or, if to is zero, to each
// port that it can reach. A pkey of 0 is any partition.
func PathTable(from, to sa.GID, pkey sa.PKey) sa.Query {
	const destination, source, numberOfPaths, partition = 1 << 2, 1 << 3, 1 << 12, 1 << 13
	q := sa.Query{Attribute: 0x35, Stride: 64, Mask: source | numberOfPaths}
	copy(q.Data[8:], to[:])
	copy(q.Data[24:], from[:])
	q.Data[49] = 1
	binary.BigEndian.PutUint16(q.Data[50:], uint16(pkey))
	if to != (sa.GID{}) {
		q.Mask |= destination
	}
	if pkey != 0 {
		q.Mask |= partition
	}
	return q
}

// A Path is a PathRecord.
type Path struct {
	To             sa.GUID
	FromLID, ToLID uint16
	PKey           sa.PKey
	MTU            sa.MTU
	Rate           rate.Rate
	Reversible     bool // the SA has the path back too
}

// DecodePath reads a record of PathTable.
func DecodePath(b []byte) Path {
	return Path{
		To: sa.GID(b[8:24]).GUID(), ToLID: binary.BigEndian.Uint16(b[40:]), FromLID: binary.BigEndian.Uint16(b[42:]),
		PKey: sa.PKey(binary.BigEndian.Uint16(b[50:])), MTU: sa.MTU(b[54] & 0x3f), Rate: rate.Rate(b[55] & 0x3f),
		Reversible: b[49]&0x80 != 0,
	}
}
