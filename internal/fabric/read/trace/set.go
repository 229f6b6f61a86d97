package trace

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// A SetQuestion says what to read about a set of hosts.
type SetQuestion struct {
	// Find picks the hosts in question out of a fabric's model.
	Find func(*subnet.Model) *hostset.Set
	// Needs returns the caller's further questions for the SA, such as those that an expect file requires.
	Needs subnet.Needs

	PKey sa.PKey // the partition to check; 0 means every partition that most of the hosts are in
	RDMA bool    // judge RDMA, for which the IPoIB groups do not matter
}

// A setReader queries the SA about a set of hosts, and collects the answers from which hostset.Facts is built.
type setReader struct {
	SetQuestion
	*asker

	fabric    *subnet.Model
	set       *hostset.Set
	answers   sheet
	witnesses []hostset.Witness
	grouped   []sa.PKey // the partitions in which the SA is asked who has joined the group
}

// Set returns the facts about a set of hosts. With the SA's key, that takes only a few requests for tables.
// Without the key, the number of requests grows with the number of ports. In both cases, OpenSM logs nothing about
// a healthy set.
func (m Machine) Set(ctx context.Context, q SetQuestion) (*hostset.Facts, error) {
	origin, err := m.choose(m.Port, q.PKey)
	if err != nil {
		return nil, err
	}
	conn, err := query.Dial(origin, m.Config)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	r := &setReader{SetQuestion: q, asker: newAsker(ctx, conn), answers: sheet{}}
	snapshot, err := live.ReadOn(ctx, conn, live.Options{Needs: r.needs, Names: m.Names})
	if err != nil {
		return nil, err
	}
	r.fabric = subnet.NewModel(snapshot.WithNames(m.Names))
	if r.set != nil && !conn.Keyed && !q.RDMA {
		r.answers.complete(r.fabric)
		r.askAboutOddPorts()
		r.fabric = subnet.NewModel(r.answers.addTo(r.fabric.Snapshot))
	}
	return &hostset.Facts{Fabric: r.fabric, Witnesses: r.witnesses, Failure: r.failure}, ctx.Err()
}

// needs is called once the topology is known, and returns what else to ask the SA. The asking port may be in hundreds
// of partitions, so needs first finds those that the hosts of the set use, and asks who has joined only in those.
func (r *setReader) needs(m *subnet.Model) []subnet.Need {
	r.fabric = m
	r.set = r.Find(m)
	r.learnLIDs(m)
	ports := make([]*subnet.Port, len(r.set.Ports))
	for i, port := range r.set.Ports {
		ports[i] = port.Port
	}
	switch {
	case len(ports) == 0 || r.RDMA && !r.sa.Keyed:
		return nil
	case r.sa.Keyed:
		r.pickWitnesses()
	default:
		r.seekWitnesses()
	}
	needs := r.Needs(m)
	if !r.RDMA {
		r.grouped = r.partitionsInUse()
	}
	for _, pkey := range r.grouped {
		needs = append(needs, subnet.Need{PKey: pkey, Ports: ports, Joined: true})
	}
	return needs
}

// partitionsInUse returns the partitions in which to ask who has joined the broadcast group: those of the asking port's
// partitions that the hosts of the set seem to be in. If the user gave a P_Key, it returns at most that one.
func (r *setReader) partitionsInUse() []sa.PKey {
	own := r.fabric.OwnPKeys()
	if r.PKey != 0 {
		return slices.DeleteFunc(own, func(pkey sa.PKey) bool { return pkey != r.PKey })
	}
	inUse := map[sa.PKey]bool{sa.DefaultPKey: len(r.witnesses) == 0}
	for _, witness := range r.witnesses {
		inUse[witness.PKey] = true
	}
	if r.sa.Keyed {
		for _, port := range r.set.Ports {
			for _, key := range r.fabric.Table(port.GUID) {
				inUse[key.Full()] = true
			}
		}
		return slices.DeleteFunc(own, func(pkey sa.PKey) bool { return !inUse[pkey] })
	}
	// A partition matters only if most hosts of the set are in its group. So a sample of a few hosts is very likely to
	// find every such partition.
	const hostsToAsk = 8
	for _, h := range spread(r.set.Hosts, hostsToAsk) {
		for _, port := range h.Ports {
			joined, answered := r.groupsOf(port.GUID)
			if !answered {
				return own
			}
			for _, pkey := range joined {
				inUse[pkey] = true
			}
		}
	}
	return slices.DeleteFunc(own, func(pkey sa.PKey) bool { return !inUse[pkey] })
}

// spread returns an evenly spaced sample of a list, with no more than most elements.
func spread[T any](all []T, most int) []T {
	if len(all) <= most {
		return all
	}
	some := make([]T, most)
	for i := range some {
		some[i] = all[i*len(all)/most]
	}
	return some
}

func (r *setReader) entry(port *hostset.Port, pkey sa.PKey) *subnet.Member {
	return r.answers.entry(r.fabric, port.GUID, pkey)
}

// askAboutOddPorts asks the SA for the partition memberships that could explain why some ports differ from the rest of
// the set, for example by not having joined a broadcast group. It is called if there is no SA key, once it is known who
// has joined. It asks only for paths that a healthy set has, so that OpenSM logs nothing about such a set.
func (r *setReader) askAboutOddPorts() {
	inQuestion := map[sa.PKey]bool{r.PKey: r.PKey != 0}
	for _, pkey := range r.grouped {
		inQuestion[pkey] = r.PKey != 0 || len(r.witnesses) == 0 || r.hasOddJoin(pkey)
	}
	for _, pkey := range slices.Sorted(maps.Keys(inQuestion)) {
		if inQuestion[pkey] && r.witnessOf(pkey) == nil {
			r.seekFullMember(pkey)
		}
	}
	for _, witness := range r.witnesses {
		if r.PKey == 0 || r.PKey == witness.PKey {
			r.askMembers(witness)
		}
	}
}

// hasOddJoin reports whether most hosts have joined a partition's broadcast group, and yet some host lacks, or has not
// joined with, an adapter (such as mlx5_3) with which most similar hosts (its hostset.Kind) have joined.
func (r *setReader) hasOddJoin(pkey sa.PKey) bool {
	hasJoined := func(port *hostset.Port) bool { return r.entry(port, pkey).Joined == subnet.Yes }
	hostHasJoined := func(h *hostset.Host) bool { return slices.ContainsFunc(h.Ports, hasJoined) }
	if hostset.Most(r.set.Hosts, hostHasJoined) != subnet.Yes {
		return false
	}
	for _, kind := range r.set.Kinds {
		for _, rail := range kind.Rails {
			isWhole := len(rail.Ports) == len(kind.Hosts) && !slices.ContainsFunc(rail.Ports, not(hasJoined))
			if !isWhole && hostset.Most(rail.Ports, hasJoined) == subnet.Yes {
				return true
			}
		}
	}
	return false
}

func not[T any](test func(T) bool) func(T) bool { return func(thing T) bool { return !test(thing) } }

// seekFullMember looks among the set's ports for a full member of a partition, and reads the paths from the first that
// it finds. It tries first the ports that have joined the broadcast group. Among those it starts with the rarest type
// of host (hostset.Kind), since those may be the servers, which are usually full members.
func (r *setReader) seekFullMember(pkey sa.PKey) {
	r.readMissesAsLimited(pkey)
	candidates := slices.Clone(r.set.Ports)
	slices.SortStableFunc(candidates, func(a, b *hostset.Port) int {
		return cmp.Or(
			cmp.Compare(r.entry(b, pkey).Joined, r.entry(a, pkey).Joined),
			len(a.Host.Kind.Hosts)-len(b.Host.Kind.Hosts),
		)
	})
	// Each port that turns out not to be full adds a line to OpenSM's log, and those lines are limited. Unless the
	// user has asked for this partition, only a few ports are tried, to leave most lines for the ports that seem
	// faulty.
	const casualTries = 4
	if r.PKey == 0 {
		candidates = candidates[:min(len(candidates), casualTries)]
	}
	for _, port := range candidates {
		entry := r.entry(port, pkey)
		if entry.Full == subnet.Unknown {
			entry.Full = r.isFull(port.GUID, pkey)
		}
		if entry.Full == subnet.Yes {
			r.addWitness(port, pkey)
			return
		}
	}
}

// readMissesAsLimited draws a conclusion from the path queries that found nothing: if two ports have no path to each
// other, though both are in the partition's group or the partition is the default one, it records them as limited
// members. A port that is already known to be a full member stays one.
func (r *setReader) readMissesAsLimited(pkey sa.PKey) {
	for question, path := range r.paths {
		from := r.answers.entry(r.fabric, question.from, pkey)
		to := r.answers.entry(r.fabric, question.to, pkey)
		bothBelong := pkey == sa.DefaultPKey || from.Joined == subnet.Yes && to.Joined == subnet.Yes
		if path == nil && question.pkey == 0 && bothBelong {
			from.Full = cmp.Or(from.Full, subnet.No)
			to.Full = cmp.Or(to.Full, subnet.No)
		}
	}
}

// askMembers asks which ports are members of the partition of witness, a full member whose paths were read. Those
// paths can leave that open, because they name only one partition for each destination. Being in the broadcast group
// is no proof either, since a port that has lost its P_Key may stay in the group.
func (r *setReader) askMembers(witness hostset.Witness) {
	pkey := witness.PKey
	seemsIn := func(port *hostset.Port) bool {
		entry := r.entry(port, pkey)
		return entry.Member == subnet.Yes || entry.Joined == subnet.Yes
	}
	settle := func(port *hostset.Port) {
		entry := r.entry(port, pkey)
		switch {
		case entry.Member != subnet.Unknown:
		case witness.Reaches[port.GUID]:
			_, entry.Member = r.path(witness.Port, port.GUID, pkey)
		case r.isFull(port.GUID, pkey) == subnet.Yes:
			// There is no path to this port from the full member that was tried, yet the port is a full member
			// itself. So the port has the P_Key, and what it lacks is a route.
			entry.Member = subnet.Yes
		}
	}
	for _, kind := range r.set.Kinds {
		for _, rail := range kind.Rails {
			isUsual := hostset.Most(rail.Ports, seemsIn) != subnet.No
			for _, port := range rail.Ports {
				if isUsual || seemsIn(port) {
					settle(port)
				}
			}
		}
	}
	for _, h := range r.set.Hosts {
		for _, port := range h.Ports {
			if r.PKey != 0 && !slices.ContainsFunc(h.Ports, seemsIn) {
				settle(port)
			}
			if entry := r.entry(port, pkey); entry.Member == subnet.Unknown && !witness.Reaches[port.GUID] {
				entry.Member = subnet.No
			}
		}
	}
}
