package reach

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	hostverdict "ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// withIP shows all layers from this host to an address, and returns the step that decides.
func (j *judge) withIP() Step {
	ip := j.ip
	j.r.To.Address, j.r.Pinged = ip.address.String(), ip.small.Sent > 0
	if route := j.show(j.route()); route.Reason != mcast.OK {
		return route
	}
	neighbour := j.show(j.neighbour())
	if neighbour.Reason == WrongNeighbour {
		return neighbour
	}
	fabric := j.fabricOrOwnEnd()
	if ip.peerUses != 0 && !ip.small.Answered {
		j.notef("the peer has joined the group of %v. If it has %v there, one of the two interfaces is on the wrong P_Key", ip.peerUses, ip.nextHop())
	}
	switch {
	case fabric.failed() && !ip.small.Answered:
		return fabric
	case neighbour.failed() && fabric.Reason == Unknown:
		neighbour.Message += ", and " + fabric.Message
		if fabric.hint != "" {
			neighbour.hint += ". To learn more, " + fabric.hint
		}
		return neighbour
	case neighbour.Reason != mcast.OK:
		if neighbour.failed() && ip.small.Refusal == nil && !ip.sender.NoCarrier {
			neighbour.Message += ", though both are in the group and have a path"
		}
		return neighbour
	}
	if small := j.show(j.smallPing()); small.Reason != mcast.OK {
		return small
	}
	large := j.show(j.largePing())
	if large.Reason == mcast.OK && fabric.failed() {
		// The kernel goes on with the neighbours that it knows, until it has to ask again.
		j.r.Findings = slices.Insert(j.r.Findings, 0, Finding{string(fabric.Reason), fabric.Message + ", so that may not last", fabric.hint})
	}
	return large
}

// fabricOrOwnEnd is onFabric. But if the peer cannot be found, a fault at this end is still a cause.
func (j *judge) fabricOrOwnEnd() Step {
	p := j.own
	if p == nil {
		return j.onFabric()
	}
	if own := p.from[0]; own.member == subnet.No {
		return j.show(j.notAMember(p, own, new(standing)))
	} else if step, broken := j.groupFault(p, own); broken {
		return j.show(step)
	}
	return j.onFabric()
}

func (j *judge) route() Step {
	ip, device := j.ip, text.Clean(j.ip.route.Device)
	switch {
	case j.isRouted():
		step := passed(LayerRoute, "%v is reached by %s, in partition %v", ip.address, j.senderName(), ip.sender.PKey)
		if ip.viaRouter() {
			step.Message += fmt.Sprintf(", through the router %v. The fabric's layers end there", ip.route.Gateway)
		}
		return step
	case ip.failure != nil:
		return undecided(LayerRoute, "cannot read the route: %s", text.Clean(ip.failure.Error()))
	case ip.sender != nil:
		return failed(LayerRoute, NoRoute, "the route to %v leaves by %s, which is in partition %v, not %v", ip.address, device, ip.sender.PKey, j.PKey).
			advise("leave out --pkey, or give the peer's address in %v", j.PKey)
	case device == "":
		return j.explainRoute(failed(LayerRoute, NoRoute, "there is no route to %v", ip.address))
	}
	return j.explainRoute(failed(LayerRoute, NoRoute, "the route to %v leaves by %s, which is not IPoIB", ip.address, device))
}

// explainRoute adds why IPoIB has no route to the address.
func (j *judge) explainRoute(step Step) Step {
	const other = "give the peer's IPoIB address or its name"
	owner := subnetOwner(&j.host, j.ip.address)
	if owner != nil && !owner.Up {
		step.Message += fmt.Sprintf("; %s is in that subnet, but is down", text.Clean(owner.Name))
		return step.advise("`ipoib-agent check` says why")
	}
	if owner != nil {
		step.Message += fmt.Sprintf(", though %s is in that subnet", text.Clean(owner.Name))
		return step.advise("its route is missing or overruled: see `ip route get %v` and `ip rule`", j.ip.address)
	}
	step.Message += "; no IPoIB interface of this host has an address in that subnet"
	if lacking := hostverdict.WithoutAddress(&j.host, func(host.Interface) bool { return true }); len(lacking) > 0 {
		return step.advise("if the address is not meant for IPoIB, %s. Otherwise: %s", other, text.Clean(hostverdict.AddressHint(&j.host, lacking...)))
	}
	return step.advise("`ip address` shows whether one is missing here. Or %s", other)
}

// noAddress is for a peer that was given without an address. This host still knows its own.
func (j *judge) noAddress(p *partition) Step {
	step := failed(LayerRoute, NoRoute, "this host has no IP address in partition %v", p.pkey)
	var names []string
	for _, i := range j.host.Interfaces {
		if i.PKey == p.pkey && i.Up {
			names = append(names, i.Name)
		}
	}
	if names == nil {
		return step.advise("it has no interface up there either. If that is in a container, ask inside it")
	}
	return step.advise("%s", text.Clean(hostverdict.AddressHint(&j.host, names...)))
}

func (j *judge) senderName() string {
	if device, sender := j.ip.route.Device, j.ip.sender.Name; device != sender {
		return text.Clean(fmt.Sprintf("%s (now on %s)", device, sender))
	}
	return text.Clean(j.ip.route.Device)
}

func (j *judge) neighbour() Step {
	ip, next := j.ip, j.ip.nextHop()
	switch guid := ip.small.Neighbour.GUID; {
	case ip.sender.NoCarrier:
		return failed(LayerNeighbour, NoNeighbour, "%s has no carrier", j.senderName()).advise("`ipoib-agent check` says why")
	case ip.failure != nil && !ip.small.Answered:
		return j.cannotPing(LayerNeighbour)
	case guid == 0 && ip.small.Answered:
		return passed(LayerNeighbour, "%v has answered, but the kernel has kept no entry", next)
	case guid == 0 && ip.small.Refusal != nil:
		return j.refused(LayerNeighbour, NoNeighbour, ip.small.Refusal)
	case guid == 0:
		return j.noAnswer()
	}
	return j.rightNeighbour()
}

func (j *judge) noAnswer() Step {
	step := failed(LayerNeighbour, NoNeighbour, "no neighbour answers for %v", j.ip.nextHop()).
		advise("run `ipoib-agent check` and `ip address` on the peer: it must have %v on an interface in partition %v, "+
			"ARP settings that let it answer there, and room in its neighbour table", j.ip.nextHop(), j.PKey)
	if full := hostverdict.NeighbourTableFull(&j.host); full.Code != "" {
		step.hint += fmt.Sprintf(". It may well have none, for here %s. On both, %s", full.Message, full.Hint)
	}
	return step
}

// rightNeighbour sees that only one host answers, and that it is the one with the address's name.
func (j *judge) rightNeighbour() Step {
	ip, next := j.ip, j.ip.nextHop()
	const twice = "remove the address from the host that should not have it. Then `ip neighbour flush %v` makes this host ask again"
	chosen := ip.claimant(ip.small.Neighbour.GUID)
	for _, guid := range ip.small.Claims {
		other := ip.claimant(guid)
		message := fmt.Sprintf("both %s and %s answer for %v", j.label(chosen), j.label(other), next)
		if j.areOfTwoHosts(chosen, other) {
			return failed(LayerNeighbour, WrongNeighbour, "%s", message).advise(twice, next)
		} else if !j.areOfOneHost(chosen, other) {
			j.find(secondClaim, message, fmt.Sprintf("unless they are in one host, "+twice, next))
		}
	}
	if len(ip.owners) > 0 && !slices.ContainsFunc(ip.owners, func(owner *subnet.Port) bool { return !j.areOfTwoHosts(chosen, owner) }) {
		return failed(LayerNeighbour, WrongNeighbour, "%v is %s's address, but %s answers for it", next, subnet.HostOf(ip.owners[0].Node), j.label(chosen)).
			advise("unless the address was meant to move, "+twice, next)
	}
	return passed(LayerNeighbour, "%v is at %s", next, j.label(chosen))
}

// hostOf returns the host of a port, or "". It trusts no description that several
// adapters share, as the clones of one image do.
func (j *judge) hostOf(p *subnet.Port) string {
	return hostlist.Bare(j.fabric.HostName(p))
}

// areOfOneHost reports whether that is known: by their adapter, their name, or the names of the address.
func (j *judge) areOfOneHost(a, b *subnet.Port) bool {
	owns := func(p *subnet.Port) bool {
		return slices.ContainsFunc(j.ip.owners, func(owner *subnet.Port) bool { return owner.GUID == p.GUID })
	}
	if a.GUID == b.GUID || a.NodeGUID != 0 && a.NodeGUID == b.NodeGUID {
		return true
	}
	return j.hostOf(a) != "" && j.hostOf(b) != "" && (j.hostOf(a) == j.hostOf(b) || owns(a) && owns(b))
}

// areOfTwoHosts reports whether that is known. A port that names no host may be anyone's.
func (j *judge) areOfTwoHosts(a, b *subnet.Port) bool {
	return j.hostOf(a) != "" && j.hostOf(b) != "" && !j.areOfOneHost(a, b)
}

func (j *judge) cannotPing(layer Layer) Step {
	step := undecided(layer, "cannot send pings: %s", text.Clean(j.ip.failure.Error()))
	if errors.Is(j.ip.failure, os.ErrPermission) {
		return step.advise("run as root")
	}
	return step
}

// refused is for a ping that this host's own kernel did not send.
func (j *judge) refused(layer Layer, reason mcast.Reason, refusal error) Step {
	step := failed(layer, reason, "this host's kernel does not send the ping: %s", text.Clean(refusal.Error()))
	if full := hostverdict.NeighbourTableFull(&j.host); full.Code != "" {
		return step.advise("%s: %s", full.Message, full.Hint)
	}
	return step.advise("look at this host's firewall, and run `ipoib-agent check`")
}

func (j *judge) smallPing() Step {
	ip, echo := j.ip, j.ip.small.Echo
	if echo.Answered {
		return passed(LayerPing, "a ping of %d bytes returns in %v", echo.Size, echo.Took.Round(time.Microsecond))
	}
	if echo.Refusal != nil {
		return j.refused(LayerPing, NoReply, echo.Refusal)
	}
	who, hint := "the peer", "look for a firewall that drops ICMP, there and here: other traffic may then pass. "+
		"Or the peer has no route back, which `ipoib-agent reach` shows there"
	if ip.viaRouter() {
		who, hint = fmt.Sprint("the router ", ip.route.Gateway), "the fault is at the router or beyond it, or is a firewall's"
	}
	if ip.small.Remembered {
		hint += fmt.Sprintf(". Or the address has just gone or moved, and the kernel only remembers it: run `ip neighbour del %v dev %s`, and ask again",
			ip.nextHop().WithZone(""), text.Clean(ip.route.Device))
	}
	return failed(LayerPing, NoReply, "%s is a neighbour, but none of %d pings returns", who, echo.Sent).advise("%s", hint)
}

func (j *judge) largePing() Step {
	switch echo := j.ip.large; {
	case j.ip.failure != nil:
		return j.cannotPing(LayerLargePing)
	case echo.Refusal != nil:
		return j.refused(LayerLargePing, LargePacketsLost, echo.Refusal)
	case !echo.Answered:
		return failed(LayerLargePing, LargePacketsLost, "small pings return, but none of %d bytes", echo.Size).
			advise("the peer, or something on the way, takes less than %s sends. Compare `ip link` and `ipoib-agent check` on the peer with this host's, and give both one MTU", j.senderName())
	}
	echo := j.ip.large
	if echo.Fragment != 0 && !j.ip.viaRouter() {
		// Pieces are cut at multiples of 8 bytes.
		j.find(peerMTU, fmt.Sprintf("the peer's MTU is only about %d, where %s has %d", echo.Fragment, j.senderName(), echo.Size),
			fmt.Sprintf("the peer cannot send packets of full size, and splits them. Give both one MTU: on the peer, `ip link set INTERFACE mtu %d`", echo.Size))
	}
	return passed(LayerLargePing, "a ping of %d bytes, which may not be split, returns in %v", echo.Size, echo.Took.Round(time.Microsecond))
}
