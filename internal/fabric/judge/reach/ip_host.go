package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/host"
	hostverdict "ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// This file checks the layers that concern only this host: its route and its sending interface. They are checked
// before any fault is blamed on the peer.

func (j *judge) route() Step {
	ip := j.IP
	device := text.Clean(ip.Route.Device)
	switch {
	case j.IsRouted():
		step := passed(LayerRoute, "%v is reached by %s, in partition %v", ip.Address, j.senderName(), ip.Sender.PKey)
		if ip.Route.VRF != "" {
			step.Message += ", from within the VRF " + text.Clean(ip.Route.VRF)
		}
		if ip.ViaRouter() {
			step.Message += fmt.Sprintf(", through the router %v. The fabric's layers end there", ip.Route.Gateway)
		}
		return step
	case ip.Failure != nil:
		return undecided(LayerRoute, "cannot read the route: %s", text.Clean(ip.Failure.Error()))
	case ip.Sender != nil:
		return failed(LayerRoute, NoRoute, "the route to %v leaves by %s, which is in partition %v, not %v",
			ip.Address, device, ip.Sender.PKey, j.PKey).
			advisef("leave out --pkey, or give the peer's address in %v", j.PKey)
	case device == "":
		return j.explainRoute(failed(LayerRoute, NoRoute, "there is no route to %v", ip.Address))
	}
	step := failed(LayerRoute, NoRoute, "the route to %v leaves by %s, which is not IPoIB", ip.Address, device)
	return j.explainRoute(step)
}

// explainRoute takes the step that found no route to the address over IPoIB, and adds the likely cause and a hint.
func (j *judge) explainRoute(step Step) Step {
	const other = "give the peer's IPoIB address or its name"
	address := j.IP.Address
	if owner := j.SubnetOwner(address); owner != nil {
		name := text.Clean(owner.Name)
		if owner.Up {
			step.Message += fmt.Sprintf(", though %s is in that subnet", name)
			return step.advisef("its route is missing or overruled: see `ip route show table all dev %s` and `ip rule`",
				finding.ShellWord(name))
		}
		step.Message += fmt.Sprintf("; %s is in that subnet, but is down", name)
		if down, found := j.findingOf(owner.Name, mcast.DownWithAddress); found {
			return step.advise(down.Hint)
		}
		return step.advise(checkSaysWhy)
	}
	step.Message += "; no IPoIB interface of this host has an address in that subnet"
	if lacking := hostverdict.WithoutAddress(&j.Host, func(host.Interface) bool { return true }); len(lacking) > 0 {
		return step.advisef("if the address is not meant for IPoIB, %s. Otherwise: %s",
			other, text.Clean(hostverdict.AddressHint(&j.Host, lacking...)))
	}
	return step.advise("`ip address` shows whether one is missing here. Or " + other)
}

// noAddress returns the step for a partition in which this host has no IP address. It is used when the peer was not
// given by an address, since this host's own addresses can be checked all the same.
func (j *judge) noAddress(pkey sa.PKey) Step {
	step := failed(LayerRoute, NoRoute, "this host has no IP address in partition %v", pkey)
	var names []string
	for _, i := range j.Host.Interfaces {
		if i.PKey == pkey && i.Up {
			names = append(names, i.Name)
		}
	}
	if names == nil {
		return step.advise("it has no interface up there either. If that is in a container, ask inside it")
	}
	return step.advise(text.Clean(hostverdict.AddressHint(&j.Host, names...)))
}

// findingOf returns the finding with the given code that `check` would report for an interface of this host. ok is
// false if there is no such finding.
func (j *judge) findingOf(name string, code mcast.WarningCode) (found finding.Finding, ok bool) {
	findings := hostverdict.Interface(&j.Host, name)
	n := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Code == string(code) })
	if n < 0 {
		return found, false
	}
	found = findings[n]
	found.Message = text.Clean(found.Message)
	found.Hint = text.Clean(found.Hint)
	return found, true
}

func interfaceStep(f finding.Finding) Step {
	return failed(LayerInterface, mcast.Reason(f.Code), "%s", f.Message).advise(f.Hint)
}

// senderFault returns a failed step if no small ping was answered, and the sending interface has a stuck send queue or
// a parent interface that is down. Otherwise broken is false. An interface without carrier is left to the check of the
// neighbour.
func (j *judge) senderFault() (step Step, broken bool) {
	ip := j.IP
	if ip.Small.Answered || ip.Sender.NoCarrier || ip.Failure != nil {
		return Step{}, false
	}
	if shared, found := j.findingOf(ip.Sender.Name, mcast.SharedSubnet); found {
		j.notef("on this host, %s", shared.Sentences())
	}
	for _, code := range []mcast.WarningCode{mcast.SendQueueStuck, mcast.ParentDown} {
		if fault, found := j.findingOf(ip.Sender.Name, code); found {
			return interfaceStep(fault), true
		}
	}
	return Step{}, false
}

// judgeOwnInterface checks this host's IPoIB interface in partition p. It is used when the SA's records show no fault
// and no ping was sent. If the interface's send queue is stuck, it returns a failed step, and otherwise it returns
// verdict unchanged. A parent interface that is down may do no harm, so that is only added as a finding.
func (j *judge) judgeOwnInterface(p *pair.Partition, verdict Step) Step {
	best := p.Best()
	for _, i := range j.Host.Interfaces {
		addresses, _ := j.Host.Network.AddressesOf(i.Name)
		if len(addresses) == 0 || i.PKey != p.PKey || i.GUID != best.From.GUID && i.GUID != best.To.GUID {
			continue
		}
		if stuck, found := j.findingOf(i.Name, mcast.SendQueueStuck); found {
			return j.show(interfaceStep(stuck))
		}
		if down, found := j.findingOf(i.Name, mcast.ParentDown); found {
			j.find(down.Code, down.Message, down.Hint)
		}
	}
	return verdict
}

func (j *judge) senderName() string {
	device, sender := j.IP.Route.Device, j.IP.Sender.Name
	if device != sender {
		return text.Clean(fmt.Sprintf("%s (now on %s)", device, sender))
	}
	return text.Clean(device)
}

// routeDevice returns the name of the route's outgoing interface, quoted for use in a shell command.
func (j *judge) routeDevice() string { return finding.ShellWord(text.Clean(j.IP.Route.Device)) }

// neighbourEntry names the next hop in the form that `ip neighbour` takes. The zone of an IPv6 address is left
// out, because that command refuses an address with a zone.
func (j *judge) neighbourEntry() string {
	return fmt.Sprintf("%v dev %s", j.IP.NextHop().WithZone(""), j.routeDevice())
}
