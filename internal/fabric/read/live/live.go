// Package live fills a snapshot from the subnet administrator (SA). It only reads.
package live

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// Options say how much to ask. Without the SA's key, each member of each partition
// costs one request, and whether it is a full one another. Each field may be left zero.
type Options struct {
	PKey     sa.PKey                       // only this partition
	Nodes    func(description string) bool // only these ports, and the others of their hosts
	Fullness func(pkey sa.PKey) bool       // where to ask who is a full member

	// Quiet asks nothing that OpenSM would log. Without the key, only those members
	// of a partition other than the default one are then found that have joined.
	Quiet bool
	// MaxQuestions leaves out the partitions whose ports would take more requests.
	MaxQuestions int

	Progress *Progress
}

// Everything returns the Options for a snapshot that can answer any later question.
func Everything() Options { return Options{Fullness: func(sa.PKey) bool { return true }} }

// Progress counts the questions about single ports. It may be read at any time.
type Progress struct{ Done, Total atomic.Int64 }

// A reader fills one snapshot.
type reader struct {
	Options
	*subnet.Snapshot
	sa *query.Conn

	madeUpMTUs bool // the SA trusts every request, and gives the same MTU for all ports
}

// Read asks the SA about the fabric. What it does not tell is a gap in the
// snapshot, and no error.
func Read(ctx context.Context, from *query.Origin, cfg *config.Config, o Options) (*subnet.Snapshot, error) {
	c, err := query.Dial(from, cfg)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	r := newReader(c, o)
	if !r.probe(ctx) {
		return r.Snapshot, ctx.Err()
	}
	r.readManagers(ctx)
	r.readGroups(ctx)
	if r.readTopology(ctx) {
		r.readCapacities(ctx)
		r.readMembers(ctx)
		r.lookAgain(ctx)
	}
	return r.Snapshot, ctx.Err()
}

// ReadTopology is Read for the ports, devices and cables alone. It costs three tables.
func ReadTopology(ctx context.Context, c *query.Conn) (*subnet.Snapshot, error) {
	r := newReader(c, Options{})
	if r.probe(ctx) {
		r.readTopology(ctx)
	}
	return r.Snapshot, ctx.Err()
}

func newReader(c *query.Conn, o Options) *reader {
	if o.Progress == nil {
		o.Progress = new(Progress)
	}
	if o.Nodes == nil {
		o.Nodes = func(string) bool { return true }
	}
	s := &subnet.Snapshot{Taken: time.Now().UTC().Truncate(time.Millisecond), From: viewpoint(c.From)}
	others := map[sa.PKey]bool{}
	for _, key := range s.From.PKeys {
		others[key.Full()] = true
	}
	delete(others, sa.DefaultPKey)
	for _, pkey := range append([]sa.PKey{sa.DefaultPKey}, slices.Sorted(maps.Keys(others))...) {
		if pkey.Base() != 0 && (o.PKey == 0 || o.PKey == pkey) {
			s.Partitions = append(s.Partitions, &subnet.Partition{PKey: pkey})
		}
	}
	return &reader{Options: o, Snapshot: s, sa: c}
}

func viewpoint(from *query.Origin) subnet.Viewpoint {
	port := &from.Port
	v := subnet.Viewpoint{Device: text.Clean(port.Device), Number: port.Number, GUID: port.GID.GUID(), SMLID: port.SMLID, PKeys: trimmed(from.PKeys)}
	for _, i := range from.Interfaces {
		if i.Up && i.On(port) {
			v.UsesIP = append(v.UsesIP, i.PKey)
		}
	}
	return v
}

// trimmed returns a P_Key table without the empty slots at its end.
func trimmed(table []sa.PKey) []sa.PKey {
	for len(table) > 0 && table[len(table)-1].Base() == 0 {
		table = table[:len(table)-1]
	}
	return table
}

// got reports whether there was no error. Otherwise it notes the gap.
func (r *reader) got(err error, kind subnet.GapKind, pkey sa.PKey) bool {
	if err != nil {
		r.Gaps = append(r.Gaps, subnet.Gap{Kind: kind, PKey: pkey, Cause: text.Clean(err.Error())})
	}
	return err == nil
}

func (r *reader) probe(ctx context.Context) bool {
	if !r.got(r.sa.Probe(ctx), subnet.NoAnswer, 0) {
		return false
	}
	r.From.Keyed, r.From.NeedsKey = r.sa.Keyed, r.sa.NeedsKey
	if r.sa.KeyIgnored {
		r.Gaps = append(r.Gaps, subnet.Gap{Kind: subnet.KeyIgnored, Cause: text.Clean(r.sa.KeyFile)})
	}
	return true
}

func (r *reader) readManagers(ctx context.Context) {
	managers, err := r.managerTable(ctx)
	if r.got(err, subnet.NoManagerTable, 0) {
		r.Managers = managers
	}
}

func (r *reader) managerTable(ctx context.Context) ([]subnet.Manager, error) {
	managers, err := query.Table(ctx, r.sa, query.ManagerTable, decodeManager)
	if n := slices.IndexFunc(managers, func(m subnet.Manager) bool { return m.State == subnet.Master }); n > 0 {
		managers[0], managers[n] = managers[n], managers[0]
	}
	return managers, err
}
