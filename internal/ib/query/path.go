package query

import (
	"context"
	"encoding/binary"

	"ipoib-agent/sa"
)

// An Endpoint is a port, with its first LID if that is known.
type Endpoint struct {
	GUID sa.GUID
	LID  uint16
}

// PathBetween returns a path between two ports, or nil if there is none. A pkey of 0
// is any partition. OpenSM logs each pair of LIDs that does not share the P_Key, which
// is 16 lines with an LMC of 2. So the question names one pair, if it can.
func (c *Conn) PathBetween(ctx context.Context, from, to Endpoint, pkey sa.PKey) (*Path, error) {
	const destinationLID, sourceLID = 1 << 4, 1 << 5
	q := PathTable(c.GID(from.GUID), c.GID(to.GUID), pkey)
	if from.LID != 0 && to.LID != 0 {
		q.Mask |= destinationLID | sourceLID
		binary.BigEndian.PutUint16(q.Data[40:], to.LID)
		binary.BigEndian.PutUint16(q.Data[42:], from.LID)
	}
	record, err := c.asker.Client.Record(ctx, c.call, q)
	if err != nil {
		return found(Path{}, err)
	}
	return new(DecodePath(record)), nil
}
