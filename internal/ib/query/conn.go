package query

import (
	"context"
	"errors"

	"ipoib-agent/config"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const (
	// A request for a table waits tableTimeouts times as long as one for a single record, and is retried at most
	// tableRetries times. A large table takes longer to arrive, and costs more to repeat.
	tableTimeouts = 5
	tableRetries  = 1
)

// A Conn reads the SA's tables of the whole fabric through one port. It limits the number of requests per second, and
// uses the SA's key if one is configured. It sends no Set. Joined and FindPath are safe for concurrent use.
type Conn struct {
	From *Origin
	// Workers is how many requests may wait for the SA's answer at the same time.
	Workers int
	KeyFile string // the path of the file with the SA's key; empty if there is no key

	// The method Probe sets the next three fields, by what the SA answers with and without its key.
	Keyed      bool // the SA accepts the key
	KeyIgnored bool // the request with the key failed, but the SA answers without the key
	NeedsKey   bool // the SA gives tables only with the key

	asker    *Asker
	call     sa.Call
	key      uint64
	noTables error // the error of a table that went unanswered; once it is set, Read fails at once
}

// Dial opens the umad device of the port from which the SA is to be queried. It sends nothing yet.
func Dial(from *Origin, cfg *config.Config) (c *Conn, err error) {
	c = &Conn{
		From: from, Workers: cfg.MaxOutstanding, KeyFile: cfg.SAKeyFile,
		call: sa.Call{
			To:      Address(&from.Port, from.PKeys),
			Timeout: cfg.SATimeout,
			Retries: cfg.SARetries,
			Pace:    newPacer(cfg.Fabric.Pace),
		},
	}
	if c.KeyFile != "" {
		c.key, err = ReadKey(c.KeyFile)
		if err != nil {
			return nil, err
		}
	}
	transport, err := from.host.Dial(from.Port.PortID)
	if err != nil {
		return nil, err
	}
	client := sa.NewClient(transport, cfg.MaxOutstanding, new(sa.Meter))
	c.asker = NewAsker(client, &from.Port, DialectOf(from.Port.PortID))
	return c, nil
}

// Close closes the SA client and its umad device.
func (c *Conn) Close() { c.asker.Client.Close() }

// Probe must be called before any other request. It sends a few small requests, with and without the SA's key, to
// learn which kinds this SA answers. It returns an error if the SA does not answer.
func (c *Conn) Probe(ctx context.Context) error {
	own := sa.Member{MGID: mcast.BroadcastMGID(sa.DefaultPKey), PortGID: c.From.Port.GID}
	if _, err := c.asker.FirstMembership(ctx, c.call, own.MGID, own.PortGID, false); Unanswered(err) {
		return err
	}
	smallTable := func(call sa.Call) error {
		_, err := found(c.asker.Client.Members(ctx, call, own, sa.MaskMGID|sa.MaskPortGID))
		return err
	}
	if c.key != 0 {
		keyed := c.call
		keyed.Key = c.key
		keyed.Retries = min(keyed.Retries, 1) // the SM logs each request with a wrong key
		c.Keyed = smallTable(keyed) == nil
	}
	if c.key != 0 && !c.Keyed {
		// The request with the key failed, because the key is wrong or because the SA has just stopped. Ask again
		// without the key to tell which.
		if _, err := c.asker.Membership(ctx, c.call, own.MGID, own.PortGID); Unanswered(err) {
			return err
		}
		c.KeyIgnored = true
	}
	if c.asker.method == sa.MethodGet {
		if err := smallTable(c.call); Unanswered(err) || errors.Is(err, sa.StatusRedirect) {
			c.noTables = err
		}
	}
	if c.Keyed && c.noTables != nil {
		c.NeedsKey = true
		c.noTables = nil
	}
	return nil
}

// Trusting reports whether the SA is known to treat every request as if it had the SA's key, as opafm does.
func (c *Conn) Trusting() bool { return c.asker.trusting.Load() }

// KeyIsDefault reports whether the SA accepts the configured key and that key is 1, the well-known default of subnet
// managers.
func (c *Conn) KeyIsDefault() bool {
	const defaultKey = 1
	return c.Keyed && c.key == defaultKey
}

// Read returns the records that the SA gives for the query in table. It sends the SA's key only if the SA needs it, or
// shows more of this table with it. Once Probe's test table, or a table that is not Optional, has gone unanswered, all
// later calls fail at once, so that an SA that has stopped costs little waiting.
func Read[T any](ctx context.Context, c *Conn, table record.Table[T]) ([]T, error) {
	if c.noTables != nil {
		return nil, c.noTables
	}
	call := c.call
	call.Timeout *= tableTimeouts
	call.Retries = min(call.Retries, tableRetries)
	if c.NeedsKey || c.Keyed && table.WantsKey {
		call.Key = c.key
	}
	records, err := c.asker.Client.Table(ctx, call, table.Query)
	if Unanswered(err) && !table.Optional {
		c.noTables = err
	}
	decoded := make([]T, len(records))
	for i, b := range records {
		decoded[i] = table.Decode(b)
	}
	return decoded, err
}

// Group returns a partition's broadcast group, or nil if the SA has none.
func (c *Conn) Group(ctx context.Context, pkey sa.PKey) (*sa.Member, error) {
	return found(c.asker.Group(ctx, c.call, mcast.BroadcastMGID(pkey)))
}

// Joined reports whether a port is in a partition's broadcast group. For a
// partition that the asking port is not in, the SA always says no.
func (c *Conn) Joined(ctx context.Context, pkey sa.PKey, port sa.GUID) (bool, error) {
	record, err := found(c.asker.Membership(ctx, c.call, mcast.BroadcastMGID(pkey), c.GID(port)))
	return record != nil, err
}

// GID returns the GID that a port's GUID makes with the subnet prefix of the asking port.
func (c *Conn) GID(port sa.GUID) sa.GID { return sa.NewGID(c.From.Port.GID.Prefix(), port) }

// found returns a pointer to the record of a successful query. If the SA answered "no records", it returns nil and no
// error.
func found[T any](record T, err error) (*T, error) {
	switch {
	case err == nil:
		return &record, nil
	case errors.Is(err, sa.StatusNoRecords):
		return nil, nil
	}
	return nil, err
}
