package record

import (
	"encoding/binary"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Path is a PathRecord.
type Path struct {
	From, To       sa.GID
	FromLID, ToLID uint16
	PKey           sa.PKey
	MTU            sa.MTU
	Rate           rate.Rate
	Reversible     bool // the path can also be used in the opposite direction
}

// Paths returns the query for one path from the port wanted.From to each port that it can reach. The fields To and PKey
// of wanted narrow the query unless they are zero, and so do FromLID and ToLID if both are set.
func Paths(wanted Path) Table[Path] {
	const (
		byDestination = 1 << 2
		bySource      = 1 << 3
		byLIDs        = 1<<4 | 1<<5
		byCount       = 1 << 12
		byPKey        = 1 << 13
	)
	q := sa.Query{Attribute: 0x35, Stride: 64, Mask: bySource | byCount, Data: wanted.Encode()}
	q.Data[49] = 1 // the number of paths to each destination
	if wanted.To != (sa.GID{}) {
		q.Mask |= byDestination
	}
	if wanted.FromLID != 0 && wanted.ToLID != 0 {
		q.Mask |= byLIDs
	}
	if wanted.PKey != 0 {
		q.Mask |= byPKey
	}
	return Table[Path]{Query: q, Decode: decodePath}
}

const reversibleBit = 0x80

func decodePath(b []byte) Path {
	return Path{
		To:         sa.GID(b[8:24]),
		From:       sa.GID(b[24:40]),
		ToLID:      binary.BigEndian.Uint16(b[40:]),
		FromLID:    binary.BigEndian.Uint16(b[42:]),
		Reversible: b[49]&reversibleBit != 0,
		PKey:       sa.PKey(binary.BigEndian.Uint16(b[50:])),
		MTU:        sa.MTU(b[54] & 0x3f),
		Rate:       rate.Rate(b[55] & 0x3f),
	}
}

// Encode returns the record in its wire format.
func (p Path) Encode() (d sa.Data) {
	copy(d[8:], p.To[:])
	copy(d[24:], p.From[:])
	binary.BigEndian.PutUint16(d[40:], p.ToLID)
	binary.BigEndian.PutUint16(d[42:], p.FromLID)
	if p.Reversible {
		d[49] = reversibleBit
	}
	binary.BigEndian.PutUint16(d[50:], uint16(p.PKey))
	d[54] = byte(p.MTU)
	d[55] = byte(p.Rate)
	return d
}
