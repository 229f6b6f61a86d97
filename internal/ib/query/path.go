package query

import (
	"context"

	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// An Endpoint is a port, with its first LID if that is known.
type Endpoint struct {
	GUID sa.GUID
	LID  uint16
}

// FindPath returns a path between two ports, or nil if there is none. A pkey of 0 means any partition. OpenSM logs a
// line for each pair of the two ports' LIDs that does not share the P_Key, which makes 16 lines with an LMC of 2. So
// the request names a single pair of LIDs, if they are known.
func (c *Conn) FindPath(ctx context.Context, from, to Endpoint, pkey sa.PKey) (*record.Path, error) {
	paths := record.Paths(record.Path{
		From: c.GID(from.GUID), FromLID: from.LID,
		To: c.GID(to.GUID), ToLID: to.LID,
		PKey: pkey,
	})
	b, err := c.asker.Client.Record(ctx, c.call, paths.Query)
	if err != nil {
		return found(record.Path{}, err)
	}
	return new(paths.Decode(b)), nil
}
