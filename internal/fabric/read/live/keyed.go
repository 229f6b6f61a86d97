package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// readPartitions asks the SA which ports are in each partition, and which have joined its broadcast group.
func (r *reader) readPartitions(ctx context.Context) {
	if r.sa.Keyed {
		r.readWithKey(ctx)
	} else {
		newSurvey(r).run(ctx)
	}
}

// needs calls Options.Needs with the topology that has been read, and returns the further questions for the SA.
func (r *reader) needs() []subnet.Need { return r.Needs(subnet.NewModel(r.WithNames(r.Names))) }

// readWithKey reads the members of the partitions, using the SA's key. One request gets the P_Key tables of all ports,
// and one more for each broadcast group that is needed gets the ports that have joined it.
func (r *reader) readWithKey(ctx context.Context) {
	if !r.got(r.readPKeyTables(ctx), subnet.Gap{Kind: subnet.NoMemberTable}) {
		return
	}
	needsJoins := map[sa.PKey]bool{}
	for _, need := range r.needs() {
		needsJoins[need.PKey] = needsJoins[need.PKey] || need.Joined
	}
	r.listMembers()
	for _, p := range r.Partitions {
		if p.Group != nil && needsJoins[p.PKey] {
			r.readJoins(ctx, p)
		}
	}
}

func (r *reader) readPKeyTables(ctx context.Context) error {
	blocks, err := query.Read(ctx, r.sa, record.PKeys)
	if err != nil {
		return err
	}
	tables := make(map[uint16][]sa.PKey, len(r.Ports))
	for _, block := range blocks {
		// A port's P_Key blocks arrive in order. If block 0 arrives twice for one LID, two ports share that LID, unless
		// it is the LID of a multi-plane port, which is listed once for each plane.
		if block.IsFirst && tables[block.LID] != nil && !r.tables.planes[block.LID] {
			r.tables.mixed[block.LID] = true
		}
		tables[block.LID] = append(tables[block.LID], block.Keys[:]...)
	}
	if tables[r.sa.From.Port.LID] == nil {
		// The asking port certainly has a P_Key table. If the SA's answer lacks it, the SA has left out the
		// adapters.
		return sa.StatusNoRecords
	}
	for _, port := range r.Ports {
		port.PKeys = slices.Clone(trimmed(tables[port.LID]))
	}
	return nil
}

// listMembers fills in the members of the asking port's partitions from the P_Key tables of all ports.
func (r *reader) listMembers() {
	own := map[sa.PKey]*subnet.Partition{}
	for _, p := range r.Partitions {
		p.Members = []subnet.Member{}
		own[p.PKey] = p
	}
	add := func(p *subnet.Partition, port *subnet.Port) {
		// An SM may give a port both the full and the limited form of a P_Key. The port must still be listed once.
		if len(p.Members) == 0 || p.Members[len(p.Members)-1].GUID != port.GUID {
			p.Members = append(p.Members, subnet.Member{GUID: port.GUID, Full: subnet.AnswerOf(port.PKeys.IsFull(p.PKey))})
		}
	}
	for _, port := range r.Ports {
		add(own[sa.DefaultPKey], port)
		for _, key := range port.PKeys {
			if p := own[key.Full()]; p != nil {
				add(p, port)
			}
		}
	}
}

func (r *reader) readJoins(ctx context.Context, p *subnet.Partition) {
	guids, err := query.Read(ctx, r.sa, record.Members(p.PKey))
	if !r.got(err, subnet.Gap{Kind: subnet.NoJoinAnswers, PKey: p.PKey, Count: len(p.Members)}) {
		return
	}
	joined := make(map[sa.GUID]bool, len(guids))
	for _, guid := range guids {
		joined[guid] = true
	}
	for i, member := range p.Members {
		p.Members[i].Joined = subnet.AnswerOf(joined[member.GUID])
	}
}
