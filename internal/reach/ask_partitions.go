package reach

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/subnet"
	"ipoib-agent/internal/subnet/live"
	"ipoib-agent/sa"
)

// askPartitions asks first about joins, which the SM does not log, and then about
// paths where they matter most.
func (a *asker) askPartitions() {
	for _, pkey := range a.pkeys() {
		a.addPartition(pkey)
	}
	for _, p := range slices.SortedStableFunc(slices.Values(a.partitions), func(p, q *partition) int { return q.joins() - p.joins() }) {
		if p.joins() > 0 || p.hasGroup == "" || !a.works() {
			a.askPath(p)
		}
	}
	if a.PKey == 0 {
		a.findOtherPartition()
	}
	if n := slices.IndexFunc(a.partitions, a.isUsable); n >= 0 {
		a.askWay(a.partitions[n])
	} else if a.ip != nil && a.partitions[0].to[0].joined == subnet.No {
		a.ip.peerUses = a.otherGroupOf(a.partitions[0].to[0].port)
	}
}

// otherGroupOf returns a partition, beside the one asked about, whose group a port is in, or 0.
func (a *asker) otherGroupOf(p *port) sa.PKey {
	for _, other := range a.fabric.Partitions {
		if other.PKey != a.PKey && a.joined(other.PKey, p.GUID) == subnet.Yes {
			return other.PKey
		}
	}
	return 0
}

// askOwnPartition is for a peer that was not found. The fault may be at this end.
func (a *asker) askOwnPartition() {
	a.own = &partition{pkey: a.PKey, from: standings(a.from.ports, a.PKey)}
	a.askGroup(a.own)
	a.askJoins(a.own, a.own.from)
}

// pkeys returns the asking port's partitions, and any others that both ends are known to have.
func (a *asker) pkeys() (pkeys []sa.PKey) {
	if a.PKey != 0 {
		return []sa.PKey{a.PKey}
	}
	for _, p := range a.fabric.Partitions {
		pkeys = append(pkeys, p.PKey)
	}
	for _, from := range a.from.ports {
		for _, key := range from.PKeys {
			isMember := func(s *standing) bool { return s.member == subnet.Yes }
			if key.Base() != 0 && !slices.Contains(pkeys, key.Full()) && slices.ContainsFunc(standings(a.to.ports, key.Full()), isMember) {
				pkeys = append(pkeys, key.Full())
			}
		}
	}
	return pkeys
}

// findOtherPartition lets the SA choose one, which may be one that the asking port is not in.
func (a *asker) findOtherPartition() {
	const mostPairs = 16
	pairs := len(a.from.ports) * len(a.to.ports)
	a.mayShareMore = pairs > mostPairs
	for n := range min(pairs, mostPairs) {
		from, to := a.from.ports[n%len(a.from.ports)], a.to.ports[n/len(a.from.ports)]
		if from.own || to.own || n > 0 && a.works() {
			continue
		}
		path, found := a.path(from.GUID, to.GUID, 0)
		a.mayShareMore = a.mayShareMore || found != subnet.No && (from.PKeys == nil || to.PKeys == nil)
		if path != nil && !slices.ContainsFunc(a.partitions, func(p *partition) bool { return p.pkey == path.PKey.Full() }) {
			a.askPath(a.addPartition(path.PKey.Full()))
			return
		}
	}
}

func (a *asker) addPartition(pkey sa.PKey) *partition {
	p := &partition{pkey: pkey, from: standings(a.from.ports, pkey), to: standings(a.to.ports, pkey)}
	a.partitions = append(a.partitions, p)
	a.askGroup(p)
	if a.sa.Trusting() { // it has just shown that, and makes up the MTUs of ports
		for _, port := range slices.Concat(a.from.ports, a.to.ports) {
			port.MTU = 0
		}
	}
	a.askJoins(p, p.from)
	a.askJoins(p, p.to)
	a.from.prefer(p.from[0].port)
	a.to.prefer(p.to[0].port)
	return p
}

// prefer has a port asked about first from now on. Of a host's eight rails, the one
// that has joined one group has most likely joined the next.
func (e *end) prefer(p *port) {
	n := slices.Index(e.ports, p)
	e.ports[0], e.ports[n] = p, e.ports[0]
}

// standings has what is known without a question.
func standings(ports []*port, pkey sa.PKey) (all []*standing) {
	for _, p := range ports {
		s := &standing{port: p}
		if p.PKeys != nil {
			s.full = subnet.AnswerOf(slices.Contains(p.PKeys, pkey))
			s.member = subnet.AnswerOf(s.full == subnet.Yes || slices.Contains(p.PKeys, pkey.Base()))
		} else if pkey == sa.DefaultPKey {
			s.member = subnet.Yes
		}
		all = append(all, s)
	}
	return all
}

// askJoins looks for one port of an end that is in the group: under its own GUID, or
// else under an alias.
func (a *asker) askJoins(p *partition, side []*standing) {
	defer p.rank(side)
	for _, s := range side {
		if a.askJoin(p, s); p.isIn(s) {
			return
		}
	}
	for _, s := range side {
		if p.hasGroup != subnet.Yes || s.member == subnet.No || s.alias != 0 {
			continue
		}
		for _, alias := range a.aliasesOf(s.port) {
			if s.joined == subnet.No {
				s.joinedAs, s.joined = alias, a.joined(p.pkey, alias)
			}
		}
	}
}

func (a *asker) askJoin(p *partition, s *standing) {
	switch {
	case s.joined != "" || p.hasGroup == "":
	case s.member == subnet.No || p.hasGroup == subnet.No:
		s.joined = subnet.No
	default:
		s.joinedAs = cmp.Or(s.alias, s.GUID)
		s.joined = a.joined(p.pkey, s.joinedAs)
	}
}

// rank puts first the port of an end that is nearest to working.
func (p *partition) rank(side []*standing) {
	slices.SortStableFunc(side, func(s, t *standing) int {
		return cmp.Or(
			firstIfTrue(s.member != subnet.No, t.member != subnet.No),
			firstIfTrue(p.isIn(s), p.isIn(t)),
			firstIfTrue(s.member == subnet.Yes, t.member == subnet.Yes),
			firstIfTrue(s.full == subnet.Yes, t.full == subnet.Yes),
			firstIfTrue(p.admits(s), p.admits(t)),
		)
	})
}

// askPath tries the likeliest ports. Only if they have no path does it learn why,
// and whether other ports of the two hosts do better.
func (a *asker) askPath(p *partition) {
	if a.tryPath(p); p.hasPath == subnet.Yes {
		return
	}
	for _, s := range slices.Concat(p.from, p.to) {
		a.askJoin(p, s)
	}
	p.rank(p.from)
	p.rank(p.to)
	a.askMemberships(p)
	p.rank(p.from)
	p.rank(p.to)
	a.tryPath(p)
}

func (a *asker) tryPath(p *partition) {
	switch from, to := p.pair(); {
	case from.member == subnet.No, to.member == subnet.No, from.full == subnet.No && to.full == subnet.No:
		p.hasPath = subnet.No
	case (from.hidden || to.hidden) && !from.own && !to.own:
		p.hasPath = "" // the SA would say no, whatever is true
	default:
		path, found := a.path(from.GUID, to.GUID, p.pkey)
		if p.hasPath = found; path != nil {
			p.path, from.member, to.member = *path, subnet.Yes, subnet.Yes
			_, p.hasPath = a.path(to.GUID, from.GUID, p.pkey)
		}
	}
}

// askMemberships does without P_Key tables. Only a full member has a path to itself,
// and it is a witness for the others: it has a path to every member.
func (a *asker) askMemberships(p *partition) {
	var ports []*standing
	for _, side := range [][]*standing{p.from, p.to} {
		ports = append(ports, slices.DeleteFunc(slices.Clone(side), func(s *standing) bool { return p.isIn(side[0]) && !p.isIn(s) })...)
	}
	var witness sa.GUID
	if a.fabric.From.IsFull(p.pkey) {
		witness = a.fabric.From.GUID
	}
	for _, s := range ports {
		a.askWitness(p, witness, s)
		switch {
		case s.full != "":
		case s.member == subnet.No, s.hidden && a.fabric.From.IsIn(p.pkey): // a full one would be visible
			s.full = subnet.No
		case !s.hidden:
			_, s.full = a.path(s.GUID, s.GUID, p.pkey)
		}
		if s.full == subnet.Yes {
			s.member, witness = subnet.Yes, cmp.Or(witness, s.GUID)
		}
	}
	for _, s := range ports {
		if s.member == "" && witness == 0 {
			witness = a.managerIfFull(p.pkey)
		}
		if a.askWitness(p, witness, s); s.member == "" && s.joined == subnet.Yes {
			s.member = subnet.Yes
		}
	}
}

func (a *asker) askWitness(p *partition, witness sa.GUID, s *standing) {
	if s.member != "" || witness == 0 || s.hidden {
		return
	}
	// The asking port sees only ports with which it shares a partition. So if
	// it has no path in any, what is missing is a route.
	if _, s.member = a.path(witness, s.GUID, p.pkey); s.member == subnet.No && witness == a.fabric.From.GUID {
		if _, routed := a.path(witness, s.GUID, 0); routed != subnet.Yes {
			s.member, p.unrouted = "", routed == subnet.No
		}
	}
}

// managerIfFull returns the SM's port, which many rules make a full member, or 0.
func (a *asker) managerIfFull(pkey sa.PKey) sa.GUID {
	if sm := a.manager(); sm != nil {
		if _, full := a.path(sm.GUID, sm.GUID, pkey); full == subnet.Yes {
			return sm.GUID
		}
	}
	return 0
}

// askWay reads how the SM routes both ways. A way that cannot be read changes no verdict.
func (a *asker) askWay(p *partition) {
	from, to := p.pair()
	if !a.fabric.KnowsLinks() || a.failure != nil {
		return
	}
	exitsTo := func(s *standing, lid uint16) subnet.Exits {
		exits, _ := live.ReadExits(a.ctx, a.sa, lid)
		if s.Peer == (subnet.End{}) {
			s.Peer = a.fabric.WayEnd(exits)
		}
		return exits
	}
	out, back := exitsTo(to, p.path.ToLID), exitsTo(from, p.path.FromLID)
	if from.Peer != (subnet.End{}) && to.Peer != (subnet.End{}) {
		p.way, p.wayBack = a.fabric.Way(&from.Port, &to.Port, out), a.fabric.Way(&to.Port, &from.Port, back)
	}
}
