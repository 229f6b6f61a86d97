package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// readMembers learns who is in each partition, and who has joined its group.
func (r *reader) readMembers(ctx context.Context) {
	if r.sa.Keyed {
		r.readWithKey(ctx)
		return
	}
	for _, p := range r.Partitions {
		r.findMembers(ctx, p)
	}
	r.askMembers(ctx)
}

// readWithKey takes one table, and one more for each group. It leaves out the
// members that would be hidden without the key, so that the verdicts are the same.
func (r *reader) readWithKey(ctx context.Context) {
	blocks, err := query.Table(ctx, r.sa, query.PKeyTable, decodePKeys)
	if err == nil && !slices.ContainsFunc(blocks, func(b pkeyBlock) bool { return b.lid == r.sa.From.Port.LID }) {
		err = sa.StatusNoRecords // this port has a table, so the list lacks the adapters
	}
	if !r.got(err, subnet.NoMemberTable, 0) {
		return
	}
	tables := make(map[uint16][]sa.PKey, len(r.Ports))
	for _, block := range blocks {
		tables[block.lid] = append(tables[block.lid], block.keys[:]...)
	}
	for _, port := range r.Ports {
		port.PKeys = slices.Clone(trimmed(tables[port.LID]))
	}
	for _, p := range r.Partitions {
		p.Members = []subnet.Member{}
		for _, port := range r.Ports {
			full := port.PKeys.IsFull(p.PKey)
			seenAsLimited := port.PKeys.IsIn(p.PKey) && (r.From.IsFull(p.PKey) || port.GUID == r.From.GUID)
			if full || seenAsLimited || p.PKey == sa.DefaultPKey {
				p.Members = append(p.Members, subnet.Member{GUID: port.GUID, Full: subnet.AnswerOf(full)})
			}
		}
		if p.Group != nil {
			r.readJoins(ctx, p)
		}
	}
}

func (r *reader) readJoins(ctx context.Context, p *subnet.Partition) {
	guids, err := query.Table(ctx, r.sa, query.MemberTable(p.PKey), func(b []byte) sa.GUID { return query.DecodeMember(b).PortGID.GUID() })
	if !r.got(err, subnet.NoJoinAnswers, p.PKey) {
		return
	}
	joined := setOf(guids)
	for i, m := range p.Members {
		p.Members[i].Joined = subnet.AnswerOf(joined[m.GUID])
	}
}

// findMembers does without P_Key tables: the SA tells to which ports there is a
// path. Every port is in the default partition.
func (r *reader) findMembers(ctx context.Context, p *subnet.Partition) {
	isMember, full := func(sa.GUID) bool { return true }, subnet.Unknown
	switch {
	case p.PKey == sa.DefaultPKey:
	case r.Quiet:
		p.OnlyJoined = true // askMembers drops the others
	default:
		guids, err := query.Table(ctx, r.sa, query.PathTable(r.sa.From.Port.GID, sa.GID{}, p.PKey), func(b []byte) sa.GUID { return query.DecodePath(b).To })
		if err == nil && len(guids) == 0 && r.From.IsFull(p.PKey) { // a full member has a path to itself
			err = sa.StatusNoRecords
		}
		if !r.got(err, subnet.NoMemberTable, p.PKey) {
			return
		}
		r.From.Logged += max(len(r.Ports)+len(r.Devices)-len(guids), 0)
		reachable := setOf(append(guids, r.From.GUID))
		isMember = func(guid sa.GUID) bool { return reachable[guid] }
		if !r.From.IsFull(p.PKey) {
			full = subnet.Yes // there is no path between limited members
		}
	}
	p.Members = []subnet.Member{}
	for _, port := range r.Ports {
		if port.GUID == r.From.GUID {
			p.Members = append(p.Members, subnet.Member{GUID: port.GUID, Full: subnet.AnswerOf(r.From.IsFull(p.PKey))})
		} else if isMember(port.GUID) {
			p.Members = append(p.Members, subnet.Member{GUID: port.GUID, Full: full})
		}
	}
}

func setOf(guids []sa.GUID) map[sa.GUID]bool {
	set := make(map[sa.GUID]bool, len(guids))
	for _, guid := range guids {
		set[guid] = true
	}
	return set
}
