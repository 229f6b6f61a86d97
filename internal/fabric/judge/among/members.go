package among

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// ifItBelongs is the hint that is printed for a host that is not in a partition. It does not suggest adding the host to
// the partition, because the user may have listed the hosts of two tenants together by mistake.
const ifItBelongs = "the host may be another tenant's: then take it out of the job. But " + finding.SayWhoMayTalk

// addPort returns a hint to add a port to the partition. It is used when most ports of the host are members already, so
// the edit gives no new host access. If the expect file has this partition or has tenants, the hint is instead to bring
// partitions.conf into line with that file.
func (p *partition) addPort(port *hostset.Port) string {
	if p.Expect.Partition(p.pkey) != nil || p.Expect.HasTenants() {
		return finding.Reconcile(p.Expect.Path)
	}
	flags := fmt.Sprint("--add ", port.GUID)
	if p.levelOf(port.Host) != toAllMembers {
		flags += "=limited"
	}
	return finding.Edit("the host's other ports are members, so this adapter may be new: add its port", p.pkey, flags)
}

// judgePorts compares the matching ports, such as each mlx5_3, of hosts that are built alike. It adds a fault for a
// port that is not in the partition although most of them are, unless the expect file wants it left out. It also adds
// one for a member that is not ready to talk there although most of the members among them are.
func (p *partition) judgePorts() {
	for _, kind := range p.set.Kinds {
		for _, rail := range kind.Rails {
			p.judgeRail(rail)
		}
	}
	p.noteLimitedMembers()
}

func (p *partition) judgeRail(rail *hostset.Rail) {
	isOutside := func(port *hostset.Port) bool { return p.standing(port).Member == subnet.No }
	inside := slices.DeleteFunc(slices.Clone(rail.Ports), isOutside)
	mostAreMembers := hostset.Most(rail.Ports, p.isMember)
	mostAreReady := hostset.Most(inside, p.isReady)
	for _, port := range rail.Ports {
		switch {
		case p.isReady(port) || !p.Fabric.IsSettled(port.GUID):
		case isOutside(port):
			if mostAreMembers == subnet.Yes && !p.isLeftOutByFile(port) {
				p.blame(port)
			}
		case mostAreReady == subnet.Yes:
			p.blame(port)
		}
	}
	if mostAreMembers == subnet.Unknown && len(inside) < len(rail.Ports) {
		p.addTie(rail.Name, items.Keep(rail.Ports, p.isMember), fmt.Sprintf("have %s in %v", rail.Name, p.pkey))
	} else if mostAreReady == subnet.Unknown {
		p.addTie(rail.Name, items.Keep(inside, p.isReady), fmt.Sprintf("use %v on %s", p.pkey, rail.Name))
	}
}

// isLeftOutByFile reports whether the expect file says that a port should not be a member of this partition.
func (p *partition) isLeftOutByFile(port *hostset.Port) bool {
	entry := p.Expect.Partition(p.pkey)
	if entry == nil {
		return false
	}
	return entry.MembershipOf(port.GUID, port.Host.Name, port.Adapter(), port.Number) == partitions.NotMember
}

// blame adds to the report why a port cannot talk in the partition: as a fault, or as unjudged if the reason is not
// known.
func (p *partition) blame(port *hostset.Port) {
	reason, message, hint := p.whyNotReady(port)
	f := p.faultAt(port, reason, message, hint)
	f.PKey = p.pkey.String()
	p.explained[port.Host] = true
	if reason == "" {
		p.doubt(f)
	} else {
		p.add(f)
	}
}

// whyNotReady returns why a port cannot talk in the partition. reason is "" if the SA's answers do not show why.
func (p *partition) whyNotReady(port *hostset.Port) (reason, message, hint string) {
	standing := p.standing(port)
	group, hasGroup := p.Fabric.Group(p.pkey)
	first := p.Fabric.Slot0(port.GUID)
	switch {
	case standing.Member == subnet.No:
		hint = ifItBelongs
		if hostset.Most(port.Host.Ports, p.isMember) == subnet.Yes {
			hint = p.addPort(port)
		}
		return expect.NotInPartition, fmt.Sprintf("not in partition %v", p.pkey), hint
	case p.RDMA && first != 0:
		hint = finding.MoveToSlot0
		if p.Expect.WantsInSlot0(first) {
			hint = finding.ChoosePKey
		}
		return expect.Slot0Differs, fmt.Sprintf("%v is in slot 0, and not %v", first, p.pkey), hint
	case p.RDMA || p.hidesJoins || p.needsNoGroup:
	case hasGroup == subnet.No:
		return expect.NoGroup, fmt.Sprintf("partition %v has no broadcast group, and Linux cannot create one", p.pkey),
			finding.Edit("give the partition the ipoib flag", p.pkey, "--ipoib")
	case group != nil && group.Refuses(port.Port) == mcast.PortTooSlow:
		hint = "if the link cannot be faster, the port can join only a slower group"
		if p.Fabric.Degraded(port.Link, port.Possible) {
			hint = finding.Replug
		}
		return expect.PortTooSlow, fmt.Sprintf("at %v (%v), too slow for the %v of the group of %v",
			port.Link, port.Link.Rate, group.Rate, p.pkey), hint
	case group != nil && group.Refuses(port.Port) == mcast.MTUTooSmall:
		return expect.MTUTooSmall, fmt.Sprintf("an MTU of %d, below the %d of the group of %v",
			port.MTU.Bytes(), group.MTU.Bytes(), p.pkey), "look at the MTU of the adapter and of its switch port"
	case standing.Joined == subnet.No:
		message = fmt.Sprintf("not in the broadcast group of %v", p.pkey)
		if standing.Member == subnet.Unknown {
			message += ", and perhaps not in that partition"
		}
		return expect.NotJoined, message, finding.CheckThere
	}
	message = fmt.Sprintf("the SA has not said what the port is in %v", p.pkey)
	if doubt := p.Fabric.DoubtIn(p.pkey, subnet.AllMembers|subnet.AllJoins); doubt != nil {
		return "", message + ": " + doubt.Message, doubt.Hint
	}
	return "", message, "try again"
}

// noteLimitedMembers adds a note about ports that are limited members while most ports of their rail are full
// members. That is not a fault, since they can still talk to the full members.
func (p *partition) noteLimitedMembers() {
	isFull := func(port *hostset.Port) bool { return p.standing(port).Full == subnet.Yes }
	var hosts []string
	for _, kind := range p.set.Kinds {
		for _, rail := range kind.Rails {
			if hostset.Most(rail.Ports, isFull) != subnet.Yes {
				continue
			}
			for _, port := range rail.Ports {
				if p.isMember(port) && p.standing(port).Full == subnet.No {
					hosts = append(hosts, port.Host.Name)
				}
			}
		}
	}
	if hosts != nil {
		p.notef("most like hosts are full members of %v, but there are limited ports on %s. "+
			"Two limited ports cannot talk to each other", p.pkey, foldHosts(hosts))
	}
}

// judgePaths adds a fault for each port that is ready to talk in the partition, but to which the SA has no path from a
// full member that was sampled (a Witness). If the sampled port lacks a path to most members, only that port gets the
// fault.
func (p *partition) judgePaths() {
	for _, witness := range p.Witnesses {
		isMember := func(port *hostset.Port) bool {
			return p.Fabric.Standing(port.GUID, witness.PKey).Member == subnet.Yes
		}
		isUnreached := func(port *hostset.Port) bool { return !witness.Reaches[port.GUID] }
		members := items.Keep(p.set.Ports, isMember)
		unrouted := items.Keep(members, isUnreached)
		if hostset.Majority(len(unrouted), len(members)) == subnet.Yes {
			unrouted = items.Keep(members, func(port *hostset.Port) bool { return port.GUID == witness.Port })
		}
		for _, port := range items.Keep(unrouted, p.isReady) {
			f := p.faultAt(port, noPath, "the SA has no path between it and the others", finding.NoPath(port.GUID))
			f.PKey = p.pkey.String()
			p.add(f)
			p.unrouted[port] = true
			p.explained[port.Host] = true
		}
	}
}

// judgeHostsLeftOut adds a fault for each host that should work in a partition but has no working port there. It
// skips the hosts for which the comparison with like hosts has already given a fault.
func (j *judge) judgeHostsLeftOut() {
	for _, p := range j.judged {
		if p.isDemanded && p.judgeFullness() {
			continue
		}
		for _, kind := range j.set.Kinds {
			if !p.isDemanded && p.levelOfKind(kind) == cannotTalk {
				continue
			}
			for _, h := range kind.Hosts {
				p.explain(h)
			}
		}
		if p.needsNoGroup {
			p.notef("the expect file asks for no IPoIB in %v, so its group was not judged", p.pkey)
		}
		if p.hidesJoins {
			p.doubtOrNoteJoins()
		}
	}
	for _, h := range j.set.Hosts {
		accountsForIt := func(p *partition) bool { return p.explained[h] || p.hostWorks(h) }
		if len(j.judged) > 0 && !slices.ContainsFunc(j.judged, accountsForIt) {
			j.explainStranger(h)
		}
	}
}

func (p *partition) hostWorks(h *hostset.Host) bool { return slices.ContainsFunc(h.Ports, p.works) }

// judgeFullness handles a partition in which no port of the set is known to be a full member. Limited members cannot
// talk to each other, so it adds a fault for each host, or one open question if the memberships are not known, and
// returns true. It does nothing and returns false if there is a full member, if no host is a member, or if only one
// host was asked about. It does the same if a host or adapter was not found, since that may be the full member.
func (p *partition) judgeFullness() bool {
	hasNoMember := p.hasFull == subnet.No && p.members == 0
	if p.hasFull == subnet.Yes || hasNoMember || len(p.asked) == 1 || len(p.notFound) > 0 {
		return false
	}
	for _, h := range p.set.Hosts {
		switch {
		case p.hasFull == subnet.Unknown:
			p.explained[h] = true
		case slices.ContainsFunc(h.Ports, p.isMember):
			p.blameLimited(h)
		default:
			p.explain(h)
		}
	}
	if p.hasFull == subnet.Unknown {
		message := fmt.Sprintf("no full member of %v was found, and asking every port would fill the SM's log", p.pkey)
		p.doubtSet(message, "with `sa.key_file` it logs nothing")
	}
	return true
}

func (p *partition) blameLimited(h *hostset.Host) {
	message := fmt.Sprintf("no port of the set is a full member of %v, and limited members cannot talk", p.pkey)
	f := faultOf(h.Name, expect.NotFull, message, "they may be kept apart on purpose. But "+finding.SayWhoMayTalk)
	f.PKey = p.pkey.String()
	p.add(f)
	p.explained[h] = true
}

// explain adds to the report why a host has no working port in this partition, unless it has one or the reason is
// reported already. If the host lacks a port that most hosts of the same build use in this partition, that missing port
// is given as the cause.
func (p *partition) explain(h *hostset.Host) {
	if p.explained[h] || p.hostWorks(h) {
		return
	}
	p.explained[h] = true
	members := items.Keep(h.Ports, func(port *hostset.Port) bool { return p.standing(port).Member != subnet.No })
	for _, rail := range h.Kind.Rails {
		isUsed := hostset.Majority(p.readyOn[rail], len(rail.Ports)) == subnet.Yes
		if isUsed && h.On(rail.Name) == nil && p.unnamedOn(rail) == nil {
			p.add(p.missingPort(h.Name, rail.Name))
			return
		}
	}
	if len(members) == 0 && p.lacking[hostlist.Key(h.Name)] {
		return
	}

	candidates := members
	if len(members) == 0 {
		candidates = h.Ports
	}
	// If other hosts of this kind work in the partition, only this host's ports on the rails that they use are
	// blamed.
	if onUsedRails := items.Keep(candidates, p.isOnUsedRail); len(onUsedRails) > 0 {
		for _, port := range onUsedRails {
			p.blame(port)
		}
		return
	}
	reason, message, hint := p.whyNotReady(candidates[0])
	lacksGroup := reason == expect.NoGroup || reason == expect.NotJoined
	if lacksGroup && p.hasFull == subnet.Yes && p.standing(candidates[0]).Member == subnet.Yes {
		p.noteRDMAPath(p.pkey.String())
	}
	if len(candidates) == 1 && reason != expect.NoGroup || reason == "" {
		p.blame(candidates[0])
		return
	}
	f := faultOf(h.Name, reason, message, hint)
	f.PKey = p.pkey.String()
	p.add(f)
}

func (p *partition) isOnUsedRail(port *hostset.Port) bool {
	return p.readyOn[port.Rail] > 0
}

// explainStranger adds a fault for a host that can talk in none of the checked partitions, if no cause has been
// reported for it yet. The fault is reported in the first checked partition of which the host is a member. Failing
// that, it is reported in a partition that the host shares with most others but in which all are limited members, as
// when a server has lost its full membership, or else in the smallest checked partition.
func (j *judge) explainStranger(h *hostset.Host) {
	for _, p := range j.judged {
		if slices.ContainsFunc(h.Ports, p.isMember) {
			p.explain(h)
			return
		}
	}
	for _, p := range j.passedOver {
		if p.isMost(p.users) && p.hasFull == subnet.No && p.hostWorks(h) && p.pkey != sa.DefaultPKey {
			p.blameLimited(h)
			return
		}
	}
	j.judged[0].explain(h)
}

// doubtOrNoteJoins is called for a partition in which the SA does not show which ports have joined the broadcast group.
// It records that as an open question in Report.Unjudged. If the hosts are known to be able to talk in other
// partitions, it only adds a note.
func (p *partition) doubtOrNoteJoins() {
	message := fmt.Sprintf("this host is not in %v, so the SA does not tell it who has joined the group there", p.pkey)
	hint := fmt.Sprintf("ask on a member of %v, such as one of the set", p.pkey)
	if p.canAllTalk(p.sighted()) {
		p.notef("%s", finding.Finding{Message: message, Hint: hint}.Sentences())
		return
	}
	p.doubtSet(message, hint)
	p.noteRDMAPath(p.pkey.String())
}
