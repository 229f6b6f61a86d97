package trace

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askPartitions asks the SA about each partition that the two hosts may share: whether it has a broadcast group, which
// of their ports have joined, and whether there is a path between them.
func (r *pairReader) askPartitions() {
	for _, pkey := range r.pkeys() {
		r.Partitions = append(r.Partitions, newPartition(pkey))
		if !r.RDMA {
			r.askGroup(pkey)
		}
	}
	r.publish()
	if !r.RDMA {
		r.askJoins(r.Partitions)
		r.publish()
	}
	for _, p := range r.Partitions {
		p.Pairs = []*pair.Pair{r.likeliestPair(p.PKey)}
	}

	inUseFirst := func(a, b *pair.Partition) int { return r.EndsJoined(b.PKey) - r.EndsJoined(a.PKey) }
	for _, p := range slices.SortedStableFunc(slices.Values(r.Partitions), inUseFirst) {
		_, hasGroup := r.Fabric.Group(p.PKey)
		if r.EndsJoined(p.PKey) > 0 || hasGroup == subnet.Unknown || !r.Works() {
			r.askBestPair(p)
		}
	}
	if r.PKey == 0 && !r.Works() {
		r.findOtherPartition()
	}
	for _, p := range r.Partitions {
		if r.WorksIn(p) {
			r.askOtherPorts(p)
		}
	}

	if first := slices.IndexFunc(r.Partitions, r.WorksIn); first >= 0 {
		r.askWay(r.Partitions[first])
	} else if r.IP != nil {
		peer := r.Partitions[0].Best().To
		if r.Standing(peer, r.PKey).Joined == subnet.No {
			r.IP.PeerUses = r.otherGroupOf(peer)
		}
	}
}

// pkeys returns the partitions to ask the SA about. If r.PKey is set, that is the only one. Otherwise they are the
// asking port's partitions, and any others that the P_Key tables of both hosts contain.
func (r *pairReader) pkeys() []sa.PKey {
	if r.PKey != 0 {
		return []sa.PKey{r.PKey}
	}
	pkeys := r.Fabric.OwnPKeys()
	for _, from := range r.Source.Ports {
		for _, key := range r.Fabric.Table(from.GUID) {
			shares := func(to *pair.Port) bool { return r.Fabric.Table(to.GUID).IsIn(key) }
			if key.Base() != 0 && !slices.Contains(pkeys, key.Full()) && slices.ContainsFunc(r.Target.Ports, shares) {
				pkeys = append(pkeys, key.Full())
			}
		}
	}
	return pkeys
}

// findOtherPartition looks for one more partition that the two hosts share, which may be one that the asking port is
// not in. It asks the SA for paths without giving a P_Key, so the SA picks a partition and names it in its answer.
func (r *pairReader) findOtherPartition() {
	const mostPairs = 16
	var pairs []*pair.Pair
	for _, to := range r.Target.Ports {
		for _, from := range r.Source.Ports {
			if !r.Asks(from) && !r.Asks(to) {
				pairs = append(pairs, &pair.Pair{From: from, To: to})
			}
		}
	}
	onOneRail := func(p *pair.Pair) bool { return p.From.Rail() == p.To.Rail() }
	slices.SortStableFunc(pairs, func(a, b *pair.Pair) int { return pair.TrueFirst(onOneRail(a), onOneRail(b)) })
	r.MayShareMore = len(pairs) > mostPairs && !r.sa.Keyed
	for _, ports := range pairs[:min(len(pairs), mostPairs)] {
		path, found := r.path(ports.From.GUID, ports.To.GUID, 0)
		if found != subnet.No && (ports.From.PKeys == nil || ports.To.PKeys == nil) {
			r.MayShareMore = true
		}
		isKnown := func(p *pair.Partition) bool { return p.PKey == path.PKey.Full() }
		if path != nil && !slices.ContainsFunc(r.Partitions, isKnown) {
			p := newPartition(path.PKey.Full())
			p.Pairs = []*pair.Pair{ports}
			r.Partitions = append(r.Partitions, p)
			r.askBestPair(p)
			return
		}
	}
}

// likeliestPair returns the port of each host that comes closest to being able to talk in a partition. If several are
// equally close, it prefers two ports on the same rail, such as the mlx5_3 of each host.
func (r *pairReader) likeliestPair(pkey sa.PKey) *pair.Pair {
	nearerFirst := func(a, b *pair.Port) int {
		s, t := r.entry(a, pkey), r.entry(b, pkey)
		return cmp.Or(
			pair.TrueFirst(s.Member != subnet.No, t.Member != subnet.No),
			pair.TrueFirst(r.Uses(a, pkey), r.Uses(b, pkey)),
			pair.TrueFirst(s.Member == subnet.Yes, t.Member == subnet.Yes),
			pair.TrueFirst(s.Full == subnet.Yes, t.Full == subnet.Yes),
			pair.TrueFirst(r.Wanted(a, pkey).Member == subnet.Yes, r.Wanted(b, pkey).Member == subnet.Yes),
			pair.TrueFirst(r.Refusal(a, pkey) == "", r.Refusal(b, pkey) == ""),
		)
	}
	twinIsReady := func(port *pair.Port) bool {
		twin := r.Twin(port)
		return twin != nil && r.Uses(twin, pkey)
	}
	from := slices.MinFunc(r.Source.Ports, func(a, b *pair.Port) int {
		return cmp.Or(nearerFirst(a, b), pair.TrueFirst(twinIsReady(a), twinIsReady(b)))
	})
	to := slices.MinFunc(r.Target.Ports, func(a, b *pair.Port) int {
		return cmp.Or(nearerFirst(a, b), pair.TrueFirst(a.Rail() == from.Rail(), b.Rail() == from.Rail()))
	})
	return &pair.Pair{From: from, To: to}
}

// askBestPair asks for a path between the two ports that are likeliest to have one. If it gets none, it asks for the
// memberships of the two hosts' ports, picks the likeliest pair anew, and asks for a path once more.
func (r *pairReader) askBestPair(p *pair.Partition) {
	r.askPath(p.Best(), p.PKey)
	if p.Best().HasPath == subnet.Yes {
		return
	}
	r.askMemberships(p, slices.Concat(r.candidates(&r.Source, p.PKey), r.candidates(&r.Target, p.PKey)))
	p.Pairs[0] = r.likeliestPair(p.PKey)
	r.askPath(p.Best(), p.PKey)
	if p.Best().HasPath == subnet.No {
		r.askIsolation(p.Best().From, p.PKey)
		r.askIsolation(p.Best().To, p.PKey)
	}
}

// candidates returns the ports of the source or target that are in a partition's broadcast group (for RDMA, have its
// P_Key in slot 0). If there is no such port, it returns all of its ports.
func (r *pairReader) candidates(e *pair.End, pkey sa.PKey) []*pair.Port {
	users := slices.DeleteFunc(slices.Clone(e.Ports), func(port *pair.Port) bool { return !r.Uses(port, pkey) })
	if len(users) == 0 {
		return e.Ports
	}
	return users
}

// askOtherPorts adds a pair, and asks for its path, for each further port of the two hosts that uses a partition, or
// that should. The port is paired with the other host's port of the same adapter name and number if that one uses the
// partition, and otherwise with that host's port in p.Best().
func (r *pairReader) askOtherPorts(p *pair.Partition) {
	for _, port := range r.bothEnds() {
		isPaired := slices.ContainsFunc(p.Pairs, func(ports *pair.Pair) bool {
			return slices.Contains(ports.Ports(), port) && r.Uses(ports.Other(port), p.PKey)
		})
		entry := r.entry(port, p.PKey)
		wanted := r.Wanted(port, p.PKey)
		isDue := r.Uses(port, p.PKey) || wanted.Member == subnet.Yes && entry.Member != subnet.Yes
		mayBeDue := entry.Member != subnet.No && r.ShouldUse(port, p.PKey)
		if isPaired || !isDue && !mayBeDue {
			continue
		}
		ports := r.pairFor(port, p)
		if !isDue && entry.Member == subnet.Unknown && !r.mayShareMoreThanDefault(ports) {
			continue
		}
		p.Pairs = append(p.Pairs, ports)
		r.askPath(ports, p.PKey)
		if ports.HasPath == subnet.No && isDue {
			r.askMemberships(p, slices.Concat(p.Best().Ports(), ports.Ports()))
			r.askIsolation(port, p.PKey)
		}
	}
}

// mayShareMoreThanDefault reports whether the SA, asked for a path between two ports in any partition, gives one
// outside the default partition. OpenSM names the default partition only if the ports share no other. This avoids
// asking about a particular partition, which OpenSM logs if a port is no member.
func (r *pairReader) mayShareMoreThanDefault(ports *pair.Pair) bool {
	path, _ := r.path(ports.From.GUID, ports.To.GUID, 0)
	return path != nil && path.PKey.Full() != sa.DefaultPKey
}

func (r *pairReader) pairFor(port *pair.Port, p *pair.Partition) *pair.Pair {
	isSource := r.EndOf(port) == &r.Source
	partner := r.Twin(port)
	if partner == nil || !r.Uses(partner, p.PKey) {
		partner = p.Best().From
		if isSource {
			partner = p.Best().To
		}
	}
	if isSource {
		return &pair.Pair{From: port, To: partner}
	}
	return &pair.Pair{From: partner, To: port}
}

// askPath records whether two ports have a path in a partition, in both directions. It does not ask the SA if their
// known memberships already rule a path out.
func (r *pairReader) askPath(ports *pair.Pair, pkey sa.PKey) {
	from, to := r.entry(ports.From, pkey), r.entry(ports.To, pkey)
	if from.Member == subnet.No || to.Member == subnet.No || from.Full == subnet.No && to.Full == subnet.No {
		ports.HasPath = subnet.No
		return
	}
	if (ports.From.Hidden || ports.To.Hidden) && !r.Asks(ports.From) && !r.Asks(ports.To) {
		return // the SA denies any path to a port that it hides from the asking port, so its answer would mean nothing
	}
	path, found := r.path(from.GUID, to.GUID, pkey)
	ports.HasPath = found
	if path == nil {
		return
	}
	ports.Path = &pair.Path{FromLID: path.FromLID, ToLID: path.ToLID, Rate: path.Rate, MTU: path.MTU}
	from.Member = subnet.Yes
	to.Member = subnet.Yes
	if !path.Reversible {
		_, ports.HasPath = r.path(to.GUID, from.GUID, pkey)
	}
}

// askWay reads which switches lie between the two ports, in both directions. If a route cannot be read, the verdict
// is not affected.
func (r *pairReader) askWay(p *pair.Partition) {
	if !r.Fabric.Shows(subnet.SomePorts|subnet.Links) || r.failure != nil {
		return
	}
	best := p.Best()
	out := r.exitsTo(best.To, best.Path.ToLID)
	back := r.exitsTo(best.From, best.Path.FromLID)
	if best.From.Peer != (subnet.End{}) && best.To.Peer != (subnet.End{}) {
		p.Way = r.Fabric.Way(best.From.Port, best.To.Port, out)
		p.WayBack = r.Fabric.Way(best.To.Port, best.From.Port, back)
	}
}

// exitsTo reads from the forwarding tables by which port each switch sends packets to the given port's LID. If the SA
// hides that port's cable, it also fills in port.Peer from those tables.
func (r *pairReader) exitsTo(port *pair.Port, lid uint16) subnet.Exits {
	exits, _ := live.ReadExits(r.ctx, r.sa, lid)
	if port.Peer == (subnet.End{}) {
		port.Peer = r.Fabric.WayEnd(exits)
	}
	return exits
}
