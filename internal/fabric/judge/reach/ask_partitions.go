package reach

import (
	"cmp"
	"slices"
	"strings"

	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askPartitions asks first about joins, which the SM does not log, and then about
// paths where they matter most.
func (a *asker) askPartitions() {
	for _, pkey := range a.pkeys() {
		a.addPartition(pkey)
	}
	for _, p := range slices.SortedStableFunc(slices.Values(a.partitions), func(p, q *partition) int { return q.joins() - p.joins() }) {
		if p.joins() > 0 || p.hasGroup == subnet.Unknown || !a.works() {
			a.askPath(p)
		}
	}
	if a.PKey == 0 && !a.works() {
		a.findOtherPartition()
	}
	if n := slices.IndexFunc(a.partitions, a.isUsable); n >= 0 {
		a.askWay(a.partitions[n])
	} else if a.ip != nil && len(a.partitions) == 1 && a.partitions[0].to[0].joined == subnet.No {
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
			shares := func(to *port) bool { return to.PKeys.IsIn(key) }
			if key.Base() != 0 && !slices.Contains(pkeys, key.Full()) && slices.ContainsFunc(a.to.ports, shares) {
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
		if from.own || to.own {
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
	p := &partition{pkey: pkey}
	a.partitions = append(a.partitions, p)
	a.askGroup(p)
	if a.sa.Trusting() { // it has just shown that, and makes up the MTUs of ports
		for _, port := range slices.Concat(a.from.ports, a.to.ports) {
			port.MTU = 0
		}
	}
	// Of a host's eight rails, the one that has joined a group has most likely joined
	// the next one too, and so has that rail of the other host.
	p.from = standings(a.from.ports, pkey)
	a.askJoins(p, p.from)
	a.from.prefer(func(other *port) bool { return other == p.from[0].port })
	if len(a.partitions) == 1 {
		a.to.prefer(p.from[0].isSameRail)
	}
	p.to = standings(a.to.ports, pkey)
	a.askJoins(p, p.to)
	a.to.prefer(func(other *port) bool { return other == p.to[0].port })
	return p
}

// prefer has some ports asked about first from now on.
func (e *end) prefer(fits func(*port) bool) {
	slices.SortStableFunc(e.ports, func(a, b *port) int { return firstIfTrue(fits(a), fits(b)) })
}

// isSameRail is true of "gpu1 mlx5_3" and "gpu2 mlx5_3".
func (p *port) isSameRail(other *port) bool {
	_, device, _ := strings.Cut(p.Node, " ")
	return strings.HasSuffix(other.Node, " "+device) && other.Number == p.Number
}

// standings has what is known without a question.
func standings(ports []*port, pkey sa.PKey) (all []*standing) {
	for _, p := range ports {
		s := &standing{port: p}
		if p.PKeys != nil {
			s.member, s.full = subnet.AnswerOf(p.PKeys.IsIn(pkey)), subnet.AnswerOf(p.PKeys.IsFull(pkey))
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
	case s.joined != subnet.Unknown || p.hasGroup == subnet.Unknown:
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
		p.hasPath = subnet.Unknown // the SA would say no, whatever is true
	default:
		path, found := a.path(from.GUID, to.GUID, p.pkey)
		if p.hasPath = found; path != nil {
			p.path, from.member, to.member = *path, subnet.Yes, subnet.Yes
		}
		if path != nil && !path.Reversible {
			_, p.hasPath = a.path(to.GUID, from.GUID, p.pkey)
		}
	}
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
