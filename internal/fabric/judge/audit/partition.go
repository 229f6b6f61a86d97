package audit

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func (a *auditor) partition(pkey sa.PKey) *Partition {
	group, hasGroup := a.Group(pkey)
	whole := a.ShowsIn(pkey, subnet.AllMembers)
	p := &Partition{PKey: pkey.String(), Limited: a.isLimitedIn(pkey), NoGroup: hasGroup == subnet.No, pkey: pkey}
	if group != nil {
		p.Group = &Group{
			Rate: group.Rate.Gbps(),
			MTU:  group.MTU.Bytes(),
			QKey: ipoib.FormatQKey(group.QKey),
			SL:   group.SL,
			MLID: fmt.Sprintf("0x%04x", group.MLID),
			rate: group.Rate,
		}
	}
	members := a.Members(pkey)
	ports := a.shown(members.Ports)
	if p.Limited && a.ViewOf(pkey) != nil {
		// The asking port is a limited member, so the SA hides the other limited members from it. Some of them may have
		// been found in the group by chance, through queries made for another purpose. They would give an incomplete
		// list, so only the ports that the SA confirms as members are kept.
		ports = items.Keep(ports, func(port *subnet.Port) bool { return a.Standing(port.GUID, pkey).Member == subnet.Yes })
	}
	if !a.ShowsIn(pkey, subnet.SomeMembers) {
		// The SA gave no list of the members, but its answers about single ports may still show that a member is
		// not in the group.
		a.classify(p, items.Keep(ports, func(port *subnet.Port) bool {
			return a.Standing(port.GUID, pkey).Joined == subnet.No
		}))
		return p
	}
	// The highest rate and MTU that every member can join are known only if all members were seen.
	if whole {
		p.safe = subnet.Group{Rate: members.SafeRate(), MTU: members.SafeMTU()}
		p.SafeRate = p.safe.Rate.Gbps()
		p.SafeMTU = p.safe.MTU.Bytes()
		p.repairedRate = a.repairedRate(members)
	}
	p.Members = new(len(ports))
	if group != nil {
		a.classify(p, ports)
		p.In = new(len(ports) - len(p.Out) - len(p.Unknown))
		p.AllOut = whole && p.Unknown == nil
		p.Out = ifKnown(p.Out, p.AllOut)
	}
	if len(a.Nodes) > 0 {
		for _, port := range ports {
			p.Ports = append(p.Ports, a.describeMember(port, pkey))
		}
	}
	if a.tries() {
		a.try(p)
	}
	return p
}

// isLimitedIn reports whether some members of a partition are hidden because the asking port is a limited member.
func (a *auditor) isLimitedIn(pkey sa.PKey) bool {
	return slices.Contains(a.OwnPKeys(), pkey) && !a.From.IsFull(pkey) && !a.ShowsIn(pkey, subnet.AllMembers)
}

// classify records in p those of the given members that are out of the group, may be out, or are in it but would not
// be admitted again.
func (a *auditor) classify(p *Partition, ports []*subnet.Port) {
	group, _ := a.Group(p.pkey)
	if group == nil {
		return
	}
	var out []*subnet.Port
	for _, port := range ports {
		switch a.Standing(port.GUID, p.pkey).Joined {
		case subnet.Yes:
			if reason := group.Refuses(port); reason != "" {
				p.AtRisk = append(p.AtRisk, a.describe(port, reason))
			}
		case subnet.No:
			out = append(out, port)
		default:
			p.Unknown = append(p.Unknown, a.describe(port, ""))
		}
	}
	hasJoined := func(port *subnet.Port) bool { return a.Standing(port.GUID, p.pkey).Joined == subnet.Yes }
	names := map[string]bool{} // caches nameIsIn, since thousands of cloned hosts may have the same name
	nameIsIn := func(host string) bool {
		if _, known := names[host]; !known {
			names[host] = slices.ContainsFunc(a.PortsOf(host), hasJoined)
		}
		return names[host]
	}
	for _, port := range out {
		described := a.describe(port, a.WhyOut(port, p.pkey))
		described.HostIsIn = slices.ContainsFunc(a.Siblings(port), hasJoined)
		described.nameIsIn = nameIsIn(described.Host)
		p.Out = append(p.Out, described)
	}
	slices.SortStableFunc(p.Out, func(a, b *Port) int { return cmp.Compare(a.cause(), b.cause()) })
}

// try finds the ports that the rate or MTU given with --rate or --mtu would lock out of the group.
func (a *auditor) try(p *Partition) {
	tried := a.Try
	if group, _ := a.Group(p.pkey); group != nil {
		tried.Rate = cmp.Or(tried.Rate, group.Rate)
		tried.MTU = cmp.Or(tried.MTU, group.MTU)
	}
	all := a.Members(p.pkey).LockedOut(tried)
	for _, port := range a.shown(all) {
		p.LockedOut = append(p.LockedOut, a.describe(port, tried.Refuses(port)))
	}
	p.othersLockedOut = len(all) - len(p.LockedOut)
	knowsRates := a.Try.Rate == 0 || p.safe.Rate != 0
	knowsMTUs := a.Try.MTU == 0 || p.safe.MTU != 0
	p.LockedOut = ifKnown(p.LockedOut, knowsRates && knowsMTUs)
}

// repairedRate returns the highest group rate at which all members could join once every degraded link is repaired. It
// returns 0 if that rate is not known.
func (a *auditor) repairedRate(members subnet.PortSet) rate.Rate {
	if members.SafeRate() == 0 {
		return 0
	}
	var slowest rate.Rate
	for _, port := range members.Ports {
		best := port.Link.Rate
		if a.Degraded(port.Link, port.Possible) {
			best = port.Possible.Rate
		}
		if slowest == 0 || best.Below(slowest) {
			slowest = best
		}
	}
	return slowest
}

// A cause is why some ports are out of a group. The constants are ordered from the most serious to the least.
type cause int

const (
	tooSlow cause = iota
	mtuTooSmall
	notJoined
	refusedSpare // the port cannot join, but another port of its host is in the group
	spare        // the port has not joined, but another port of its host has
)

func (p *Port) cause() cause {
	switch {
	case p.HostIsIn && p.Reason == subnet.NotJoined:
		return spare
	case p.HostIsIn:
		return refusedSpare
	case p.Reason == mcast.PortTooSlow:
		return tooSlow
	case p.Reason == mcast.MTUTooSmall:
		return mtuTooSmall
	default:
		return notJoined
	}
}

func (a *auditor) describe(port *subnet.Port, reason mcast.Reason) *Port {
	p := &Port{
		End:      a.portEnd(port),
		Reason:   reason,
		Rate:     port.Link.Rate.Gbps(),
		Link:     port.Link.Name,
		MTU:      port.MTU.Bytes(),
		degraded: a.Degraded(port.Link, port.Possible),
		booting:  port.HasFactoryDescription(),
	}
	if peer := port.Peer; peer.NodeGUID != 0 {
		p.Peer = peer.Node
		p.PeerGUID = peer.NodeGUID.String()
		p.PeerPort = peer.Number
		p.peerLabel = a.Label(peer.Node, peer.NodeGUID)
	}
	return p
}

// describeMember returns the report's entry for a member of a partition, healthy or not. Unlike describe, it also says
// whether the port is a full or a limited member and whether it has joined the group, where these are known.
func (a *auditor) describeMember(port *subnet.Port, pkey sa.PKey) *Port {
	p := a.describe(port, a.WhyOut(port, pkey))
	standing := a.Standing(port.GUID, pkey)
	p.Membership = map[subnet.Answer]string{subnet.Yes: "full", subnet.No: "limited"}[standing.Full]
	if standing.Joined != subnet.Unknown {
		p.In = new(standing.Joined == subnet.Yes)
	}
	return p
}

func (a *auditor) portEnd(port *subnet.Port) End {
	return End{
		Node:   port.Node,
		Host:   subnet.HostOf(port.Node),
		GUID:   port.GUID.String(),
		Number: port.Number,
		label:  a.Label(port.Node, port.GUID),
	}
}
