package expect

import (
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
)

// Needs returns a function that lists the facts which must be queried from the SA, so that Judge can answer q. No
// queries beyond the topology are needed if q has neither Hosts nor an expect file with [[partition]] entries.
func Needs(q Question) subnet.Needs {
	return func(m *subnet.Model) []subnet.Need {
		if m.From.Keyed {
			return needsWithKey(m, q)
		}
		l := newLayout(m, q)
		needs := l.needsOfShortForm()
		for _, r := range l.rosters {
			needs = append(needs, l.needsOf(r)...)
		}
		return needs
	}
}

// needsWithKey returns the needs of a reader that has the SA's key. It asks only who has joined the broadcast groups,
// because with the key everything else is read as whole tables anyway.
func needsWithKey(m *subnet.Model, q Question) []subnet.Need {
	var needs []subnet.Need
	for _, pkey := range m.OwnPKeys() {
		entry := q.File.Partition(pkey)
		wantsJoins := len(q.Hosts) > 0 || entry != nil && entry.IPoIB != expectfile.NoIPoIB
		if wantsJoins && (q.PKey == 0 || q.PKey.Full() == pkey) {
			needs = append(needs, subnet.Need{PKey: pkey, Joined: true})
		}
	}
	return needs
}

func (l *layout) needsOfShortForm() []subnet.Need {
	var ports []*subnet.Port
	for _, h := range l.shortForm() {
		if !l.wants(h.Host) {
			continue
		}
		ports = append(ports, h.candidates()...)
		if renamed := l.names.doubtOfNewName(h.Host); renamed != nil {
			ports = append(ports, renamed.Ports...)
		}
	}
	if ports == nil {
		return nil
	}
	var needs []subnet.Need
	for _, pkey := range l.groups() {
		// The partition's member list (Roster) is asked for only if the user gave a P_Key. Without one, it is enough
		// that a host has joined any of the groups.
		needs = append(needs, subnet.Need{PKey: pkey, Ports: ports, Joined: true, Roster: l.PKey != 0})
	}
	return needs
}

func (l *layout) needsOf(r *roster) []subnet.Need {
	having := func(membership partitions.Membership) func(*subnet.Port) bool {
		return func(port *subnet.Port) bool { return r.membership(port) == membership && l.wants(l.nameOf(port)) }
	}
	members := l.members(r)
	full := portsToAsk(members, having(partitions.Full))
	limited := portsToAsk(members, having(partitions.Limited))
	joins := r.IPoIB != expectfile.NoIPoIB
	needs := []subnet.Need{
		{PKey: r.PKey, Ports: full, Member: true, Full: true, Joined: joins, Expected: true},
		{PKey: r.PKey, Ports: limited, Member: true, Joined: joins, Expected: true},
		{PKey: r.PKey, Ports: limited, Full: true},
	}
	if l.Only != nil {
		// The SA shows that a port is a member only by returning a path between it and a full member. So a few ports
		// that should be full members are asked about too, even if Question.Only excludes their hosts.
		const witnesses = 3
		others := portsToAsk(members, func(port *subnet.Port) bool { return r.membership(port) == partitions.Full })
		others = others[:min(len(others), witnesses)]
		needs = append(needs, subnet.Need{PKey: r.PKey, Ports: others, Full: true, Expected: true})
	}
	if r.others != partitions.NotMember {
		return needs
	}
	// One table of paths from a full member shows all members of a partition. But the SA does not show them all to
	// a limited member, and the table is too costly when only a few hosts are judged. In those cases the ports
	// that should not be members are asked about one by one.
	isLimited := l.model.From.IsIn(r.PKey) && !l.model.From.IsFull(r.PKey)
	if isLimited || l.Only != nil {
		strangers := portsToAsk(l.model.Ports, having(partitions.NotMember))
		return append(needs, subnet.Need{PKey: r.PKey, Ports: strangers, Member: true})
	}
	if len(r.Members) == 0 && !l.model.From.IsIn(r.PKey) {
		// The table of paths needs a full member to start from, and none is known. So the SA must be asked of each
		// port whether it is a full member.
		return append(needs, subnet.Need{PKey: r.PKey, Ports: l.model.Ports, Member: true, Full: true})
	}
	return append(needs, subnet.Need{PKey: r.PKey, Ports: []*subnet.Port{}, Roster: true})
}

// portsToAsk returns the ports that pass the test wanted. It never returns nil, because a nil Need.Ports means all
// members of the partition.
func portsToAsk(ports []*subnet.Port, wanted func(*subnet.Port) bool) []*subnet.Port {
	return append([]*subnet.Port{}, items.Keep(ports, wanted)...)
}
