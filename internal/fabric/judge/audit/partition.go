package audit

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

func (a *auditor) partition(v *view) *Partition {
	p := &Partition{PKey: v.PKey.String(), Limited: v.limited, NoGroup: v.NoGroup, pkey: v.PKey}
	if g := v.Group; g != nil {
		p.Group = &Group{g.Rate.Gbps(), g.MTU.Bytes(), ipoib.FormatQKey(g.QKey), g.SL, fmt.Sprintf("0x%04x", g.MLID), g.Rate}
	}
	if v.Members == nil {
		return p
	}
	a.notePartialView(v)
	if v.whole() { // a rate is safe only if it suits every member
		p.safe, p.repairedRate = subnet.Group{Rate: v.ports.SafeRate(), MTU: v.ports.SafeMTU()}, a.repairedRate(v.ports)
		p.SafeRate, p.SafeMTU = p.safe.Rate.Gbps(), p.safe.MTU.Bytes()
	}
	ports := a.shown(v.ports.Ports)
	p.Members = new(len(ports))
	if v.Group != nil {
		a.classify(v, ports, p)
	}
	if len(a.Nodes) > 0 {
		for _, port := range ports {
			p.Ports = append(p.Ports, a.describeMember(v, port))
		}
	}
	if a.Try != (subnet.Group{}) {
		a.try(v, p)
	}
	return p
}

// classify divides ports into in, out and unknown.
func (a *auditor) classify(v *view, ports []*subnet.Port, p *Partition) {
	joined, joinedNames := map[subnet.Machine]bool{}, map[string]bool{}
	for _, port := range v.ports.Ports {
		if v.members[port.GUID].Joined == subnet.Yes {
			joined[a.MachineOf(port)], joinedNames[subnet.HostOf(port.Node)] = true, true
		}
	}
	p.In = new(0)
	for _, port := range ports {
		switch v.members[port.GUID].Joined {
		case subnet.Yes:
			*p.In++
			if reason := v.Group.Refuses(port); reason != "" {
				p.AtRisk = append(p.AtRisk, a.describe(port, reason))
			}
		case subnet.No:
			out := a.describe(port, v.whyOut(port))
			out.HostIsIn, out.nameIsIn = joined[a.MachineOf(port)], out.Host != "" && joinedNames[out.Host]
			p.Out = append(p.Out, out)
		default:
			p.Unknown = append(p.Unknown, a.describe(port, ""))
		}
	}
	slices.SortStableFunc(p.Out, func(a, b Port) int { return int(a.cause() - b.cause()) })
	p.AllOut = v.whole() && p.Unknown == nil
	p.Out = ifKnown(p.Out, p.AllOut)
}

// whyOut explains the SA's answer that a port is not in the group.
func (v *view) whyOut(port *subnet.Port) mcast.Reason {
	return cmp.Or(v.Group.Refuses(port), subnet.NotJoined)
}

// try finds the ports that another rate or MTU would lock out.
func (a *auditor) try(v *view, p *Partition) {
	live := *cmp.Or(v.Group, new(subnet.Group))
	tried := subnet.Group{Rate: cmp.Or(a.Try.Rate, live.Rate), MTU: cmp.Or(a.Try.MTU, live.MTU)}
	all := v.ports.LockedOut(tried)
	for _, port := range a.shown(all) {
		p.LockedOut = append(p.LockedOut, a.describe(port, tried.Refuses(port)))
	}
	p.othersLockedOut = len(all) - len(p.LockedOut)
	p.LockedOut = ifKnown(p.LockedOut, (a.Try.Rate == 0 || p.safe.Rate != 0) && (a.Try.MTU == 0 || p.safe.MTU != 0))
}

// repairedRate returns the highest rate that all ports could join if no link
// were degraded, or 0 if that is not known.
func (a *auditor) repairedRate(members subnet.PortSet) (slowest rate.Rate) {
	if members.SafeRate() == 0 {
		return 0
	}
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

// A cause is what some ports have in common. The worst is first.
type cause int

const (
	tooSlow cause = iota
	mtuTooSmall
	notJoined
	refusedSpare // cannot join, but its host is in
	spare        // has not joined, but its host is in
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

func (a *auditor) describe(port *subnet.Port, reason mcast.Reason) Port {
	p := Port{End: a.portEnd(port), Reason: reason, Rate: port.Link.Rate.Gbps(), Link: port.Link.Name, MTU: port.MTU.Bytes(), degraded: a.Degraded(port.Link, port.Possible)}
	if peer := port.Peer; peer.NodeGUID != 0 {
		p.Peer, p.PeerGUID, p.PeerPort, p.peerLabel = peer.Node, peer.NodeGUID.String(), peer.Number, a.Label(peer.Node, peer.NodeGUID)
	}
	return p
}

// describeMember is describe for a port that may be healthy.
func (a *auditor) describeMember(v *view, port *subnet.Port) Port {
	p, m := a.describe(port, ""), v.members[port.GUID]
	p.Membership = map[subnet.Answer]string{subnet.Yes: "full", subnet.No: "limited"}[m.Full]
	switch {
	case v.NoGroup:
		p.In, p.Reason = new(false), subnet.NoGroup
	case v.Group != nil && m.Joined == subnet.No:
		p.In, p.Reason = new(false), v.whyOut(port)
	case m.Joined == subnet.Yes:
		p.In = new(true)
	}
	return p
}

func (a *auditor) portEnd(port *subnet.Port) End {
	return End{port.Node, subnet.HostOf(port.Node), port.GUID.String(), port.Number, a.Label(port.Node, port.GUID)}
}
