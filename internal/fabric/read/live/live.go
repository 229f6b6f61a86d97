// Package live builds a snapshot of a running fabric by querying the subnet administrator (SA). It changes nothing on
// the fabric.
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
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// Options control which queries Read sends to the SA, and how many. Each field may be left zero.
type Options struct {
	// Needs returns what to ask the SA about each partition. If it is nil, subnet.Joins is used, which asks for the
	// members of the asking port's partitions, and for which of them have joined the broadcast group.
	Needs subnet.Needs
	// Names is the node name map, which replaces node descriptions in the model that is passed to Needs. The returned
	// snapshot keeps the descriptions that the SA gave.
	Names map[sa.GUID]string

	// Quiet is for a caller that reads the fabric periodically. If it is set, no query is sent that OpenSM would log on
	// a healthy fabric. Without the SA's key, the only members of a partition that are then found are those that have
	// joined its group, that Needs expects to be members, or whose rate or MTU is too low for the group.
	Quiet bool
	// Outsiders remembers, from one run with Quiet to the next, the ports that were found not to be in a partition,
	// so that they are not asked about every time.
	Outsiders *Outsiders
	// MaxQuestions is the budget of SA requests about single ports for one run without the SA's key. A few follow-up
	// requests about joins are not counted. With 0, only the built-in limits apply.
	MaxQuestions int

	Progress *Progress
}

// Progress counts the SA queries about single ports: how many are done, and how many have been planned so far. Another
// goroutine may read it while the queries run.
type Progress struct{ Done, Total atomic.Int64 }

// A reader holds the SA connection and the state of one run of queries, and fills one snapshot with the answers.
type reader struct {
	Options
	*subnet.Snapshot
	sa *query.Conn

	tables     *tables
	left       map[sa.GUID]bool // the ports that were gone when the nodes were read again at the end
	madeUpMTUs bool             // the SA trusts every request, and gives the same MTU for all ports
}

// Read connects to the SA, queries it about the fabric, and returns a snapshot. If the SA fails to give some of the
// information, that is recorded as a subnet.Gap in the snapshot, and is not returned as an error.
func Read(ctx context.Context, from *query.Origin, cfg *config.Config, o Options) (*subnet.Snapshot, error) {
	c, err := query.Dial(from, cfg)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return ReadOn(ctx, c, o)
}

// ReadOn is like Read, but uses an open connection to the SA and leaves it open, so that the caller can send more
// queries.
func ReadOn(ctx context.Context, c *query.Conn, o Options) (*subnet.Snapshot, error) {
	r := newReader(c, o)
	if !r.probe(ctx) {
		return r.Snapshot, ctx.Err()
	}
	r.readManagers(ctx)
	r.readGroups(ctx)
	if r.readTopology(ctx) {
		r.readCapacities(ctx)
		r.readPartitions(ctx)
		r.lookAgain(ctx)
		r.placeUncabledPorts(ctx)
		r.noteTopologyGaps()
	}
	return r.Snapshot, ctx.Err()
}

// ReadTopology is like ReadOn, but reads only the ports, switches and cables. It asks the SA for three tables: those of
// the nodes, the ports and the links.
func ReadTopology(ctx context.Context, c *query.Conn) (*subnet.Snapshot, error) {
	r := newReader(c, Options{})
	if r.probe(ctx) && r.readTopology(ctx) {
		r.noteTopologyGaps()
	}
	return r.Snapshot, ctx.Err()
}

func newReader(c *query.Conn, o Options) *reader {
	if o.Needs == nil {
		o.Needs = subnet.Joins
	}
	if o.Outsiders == nil {
		o.Outsiders = new(Outsiders)
	}
	if o.Progress == nil {
		o.Progress = new(Progress)
	}
	s := &subnet.Snapshot{Taken: time.Now().UTC().Truncate(time.Millisecond), From: viewpoint(c.From)}
	for _, pkey := range partitionsOf(s.From.PKeys) {
		s.Partitions = append(s.Partitions, &subnet.Partition{PKey: pkey})
	}
	return &reader{Options: o, Snapshot: s, sa: c, left: map[sa.GUID]bool{}}
}

// partitionsOf returns the distinct P_Keys of a P_Key table, in their full-member form. The default partition is always
// included and comes first, because every port is in it.
func partitionsOf(table subnet.PKeyTable) []sa.PKey {
	others := map[sa.PKey]bool{}
	for _, key := range table {
		if key.Base() != 0 && key.Full() != sa.DefaultPKey {
			others[key.Full()] = true
		}
	}
	return append([]sa.PKey{sa.DefaultPKey}, slices.Sorted(maps.Keys(others))...)
}

func viewpoint(from *query.Origin) subnet.Viewpoint {
	port := &from.Port
	v := subnet.Viewpoint{
		Device: text.Clean(port.Device),
		Number: port.Number,
		GUID:   port.GID.GUID(),
		SMLID:  port.SMLID,
		PKeys:  trimmed(from.PKeys),
	}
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

// got reports whether a query succeeded, that is, whether err is nil. If it failed, got adds gap, which says what
// information is missing, to the snapshot, with err as its cause.
func (r *reader) got(err error, gap subnet.Gap) bool {
	if err != nil {
		gap.Cause = text.Clean(err.Error())
		r.note(gap)
	}
	return err == nil
}

func (r *reader) note(gap subnet.Gap) { r.Gaps = append(r.Gaps, gap) }

// noteAbout adds to the snapshot a gap of the given kind that lists the given host ports. It does nothing if ports is
// empty.
func (r *reader) noteAbout(kind subnet.GapKind, ports []subnet.End) {
	if len(ports) == 0 {
		return
	}
	gap := subnet.Gap{Kind: kind, At: ports}
	for _, port := range ports {
		gap.Nodes = append(gap.Nodes, port.Node)
	}
	r.note(gap)
}

func (r *reader) probe(ctx context.Context) bool {
	if !r.got(r.sa.Probe(ctx), subnet.Gap{Kind: subnet.NoAnswer}) {
		return false
	}
	r.From.Keyed = r.sa.Keyed
	r.From.NeedsKey = r.sa.NeedsKey
	r.From.DefaultKey = r.sa.KeyIsDefault()
	if r.sa.KeyIgnored {
		r.note(subnet.Gap{Kind: subnet.KeyIgnored, Cause: text.Clean(r.sa.KeyFile)})
	}
	return true
}

func (r *reader) readManagers(ctx context.Context) {
	managers, err := r.managerTable(ctx)
	if r.got(err, subnet.Gap{Kind: subnet.NoManagerTable}) {
		r.Managers = managers
	}
}

// managerTable returns the subnet managers, the master first.
func (r *reader) managerTable(ctx context.Context) ([]subnet.Manager, error) {
	states := map[record.ManagerState]subnet.ManagerState{
		record.NotActive:   subnet.NotActive,
		record.Discovering: subnet.Discovering,
		record.Standby:     subnet.Standby,
		record.Master:      subnet.Master,
	}
	records, err := query.Read(ctx, r.sa, record.Managers)
	managers := make([]subnet.Manager, len(records))
	for i, m := range records {
		managers[i] = subnet.Manager{
			GUID:     m.GUID,
			LID:      m.LID,
			State:    states[m.State],
			Priority: m.Priority,
			Activity: m.Activity,
		}
	}
	master := slices.IndexFunc(managers, func(m subnet.Manager) bool { return m.State == subnet.Master })
	if master > 0 {
		managers[0], managers[master] = managers[master], managers[0]
	}
	return managers, err
}
