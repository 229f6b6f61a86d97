package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	hostverdict "ipoib-agent/internal/host/verdict"
)

func (j *judge) neighbour() Step {
	ip := j.IP
	isKnown := ip.Small.Neighbour.GUID != 0
	switch {
	case ip.Sender.NoCarrier:
		return failed(LayerNeighbour, NoNeighbour, "%s has no carrier", j.senderName()).advise(checkSaysWhy)
	case ip.Failure != nil && !ip.Small.Answered:
		return j.cannotPing(LayerNeighbour)
	case isKnown:
		return j.rightNeighbour()
	case ip.Small.Answered:
		return passed(LayerNeighbour, "%v has answered, but the kernel has kept no entry", ip.NextHop())
	case ip.Small.Refusal != nil:
		return j.refused(LayerNeighbour, NoNeighbour, ip.Small.Refusal)
	}
	return j.noAnswer()
}

func (j *judge) noAnswer() Step {
	next := j.IP.NextHop().WithZone("")
	step := failed(LayerNeighbour, NoNeighbour, "no neighbour answers for %v", next)
	if j.IP.Solicited == subnet.No {
		step.Message += ": its solicited-node group does not exist"
		if shortage := j.lidShortage(); shortage != "" {
			step.Message += ", and " + shortage
			return step.advise("each IPv6 address takes such a group, and the fabric has no room for another: " +
				finding.ShareLIDs)
		}
	}
	settings := "ARP settings that let it answer there, and "
	if next.Is6() {
		settings = "and "
	}
	step.hint = fmt.Sprintf("run `ipoib-agent check` and `ip address` on the peer: it must have %v on an interface "+
		"in partition %v, %sroom in its neighbour table", next, j.PKey, settings)
	if full := hostverdict.NeighbourTableFull(&j.Host); full.Code != "" {
		step.hint += fmt.Sprintf(". It may well have none, for here %s. On both, %s", full.Message, full.Hint)
	}
	return step
}

// lidShortage returns a sentence if the fabric has run out of multicast LIDs, or may have, and otherwise "". The SA
// hides the groups of other partitions. But OpenSM gives out the lowest free LID, so a visible group with the last
// possible LID suggests that hidden groups have taken all lower ones.
func (j *judge) lidShortage() string {
	seen, capacity := j.Fabric.Multicast, j.Fabric.MulticastCapacity()
	switch {
	case seen == nil || capacity == 0:
		return ""
	case seen.LIDs >= capacity:
		return fmt.Sprintf("no multicast LID is free: all %s are in use", text.Thousands(capacity))
	case seen.HighestLID >= capacity:
		return fmt.Sprintf("no multicast LID may be free: the last of %s is in use", text.Thousands(capacity))
	}
	return ""
}

// rightNeighbour checks that only one host answers ARP or neighbour discovery for the next hop's address. If the
// address has a host name, it also checks that the answer comes from the host of that name.
func (j *judge) rightNeighbour() Step {
	ip := j.IP
	next := ip.NextHop()
	remove := fmt.Sprintf("remove the address from the host that should not have it. "+
		"Then `ip neighbour flush %s` makes this host ask again", j.neighbourEntry())
	chosen := ip.Claimant(ip.Small.Neighbour.GUID)
	for _, guid := range ip.Small.Claims {
		other := ip.Claimant(guid)
		message := fmt.Sprintf("both %s and %s answer for %v", j.label(chosen), j.label(other), next)
		if j.areOfTwoHosts(chosen, other) {
			return failed(LayerNeighbour, WrongNeighbour, "%s", message).advise(remove)
		}
		if !j.areOfOneHost(chosen, other) {
			j.find(secondClaim, message, "unless they are in one host, "+remove)
		}
	}
	mayBeOwner := func(owner *subnet.Port) bool { return !j.areOfTwoHosts(chosen, owner) }
	if len(ip.Owners) > 0 && !slices.ContainsFunc(ip.Owners, mayBeOwner) {
		return failed(LayerNeighbour, WrongNeighbour, "%v is %s's address, but %s answers for it",
			next, subnet.HostOf(ip.Owners[0].Node), j.label(chosen)).
			advise("unless the address was meant to move, " + remove)
	}
	j.noteARPFlux(chosen)
	return passed(LayerNeighbour, "%v is at %s", next, j.label(chosen))
}

// noteARPFlux adds a note if the peer's ports answer ARP for each other's addresses, as Linux does by default. Pings
// still work then, but RDMA CM connects to the port that answered, and is refused if that port does not have the IP
// address.
func (j *judge) noteARPFlux(chosen *subnet.Port) {
	ip := j.IP
	var sign string
	for _, guid := range ip.Small.Claims {
		if other := ip.Claimant(guid); other.GUID != chosen.GUID && j.areOfOneHost(chosen, other) {
			sign = fmt.Sprintf("both %s and %s answer for %v", j.label(chosen), j.label(other), ip.NextHop())
		}
	}
	hasSibling := len(j.Fabric.PortsOf(j.Fabric.HostName(chosen))) > 1
	if sign == "" && hasSibling && len(ip.Small.SamePort) > 0 {
		sign = fmt.Sprintf("this host has learnt %s for both %v and %v",
			j.label(chosen), ip.NextHop(), ip.Small.SamePort[0])
	}
	if sign != "" {
		j.notef("%s. Pings work, but RDMA CM is refused if the port that this host has learnt "+
			"is not the one with the address. On the peer, run "+
			"`sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`, "+
			"and give each of its addresses a route table of its own", sign)
	}
}

// bareHost returns the short name of a port's host, or "" if it is not known. A node description that several
// adapters share, as in hosts cloned from one image, does not count as a name.
func (j *judge) bareHost(port *subnet.Port) string { return hostlist.Bare(j.Fabric.HostName(port)) }

// areOfOneHost reports whether two ports are known to be in one host: they are on the same adapter, have the same host
// name, or both have host names that the next hop's IP address is known by.
func (j *judge) areOfOneHost(a, b *subnet.Port) bool {
	if a.GUID == b.GUID || a.NodeGUID != 0 && a.NodeGUID == b.NodeGUID {
		return true
	}
	if j.bareHost(a) == "" || j.bareHost(b) == "" {
		return false
	}
	isOwner := func(port *subnet.Port) bool {
		return slices.ContainsFunc(j.IP.Owners, func(owner *subnet.Port) bool { return owner.GUID == port.GUID })
	}
	return j.bareHost(a) == j.bareHost(b) || isOwner(a) && isOwner(b)
}

// areOfTwoHosts reports whether two ports are known to be in different hosts. It returns false if the host name of
// either port is unknown, since such a port could be in any host.
func (j *judge) areOfTwoHosts(a, b *subnet.Port) bool {
	return j.bareHost(a) != "" && j.bareHost(b) != "" && !j.areOfOneHost(a, b)
}
