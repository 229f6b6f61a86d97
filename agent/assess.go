package agent

import (
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// This file compares one interface with each key of an [[expect]].

// judgeInterface returns the first thing that is known to be wrong with an interface, or
// else the first that is not known.
func (r *hostReport) judgeInterface(e config.Expectation, g *groupReport, i Interface) assessment {
	if i.Unreadable != "" {
		return assessment{standing: unjudged, message: i.Name + " cannot be read"}
	}
	return slices.MaxFunc([]assessment{
		g.judgeJoined(i), judgeRate(e, i, &g.facts.Port), judgeMode(e, i), judgeMTU(e, i, g),
		judgeMembership(e, i, &g.facts), judgeAddress(e, i, &r.scan.Inventory),
	}, byStanding)
}

func adminDown(name string) assessment {
	return assessment{notMet, name + " is administratively down", fmt.Sprintf("run `ip link set %s up`", name)}
}

func (g *groupReport) judgeJoined(i Interface) assessment {
	switch {
	case i.Held:
		return assessment{notMet, i.Name + " is held down by enforce", g.Hint}
	case !i.Up:
		return adminDown(i.Name)
	case g.Out():
		return assessment{notMet, fmt.Sprintf("%s is not in its group (%s)", i.Name, g.state()), fmt.Sprintf("`ipoib-agent check %s` says why", i.Name)}
	case !g.In():
		return assessment{standing: unjudged, message: fmt.Sprintf("whether %s is in its group is not known (%s)", i.Name, g.state())}
	case i.NoCarrier && g.facts.KernelMayRetry:
		return assessment{standing: unjudged, message: i.Name + " has only just joined, and has no carrier yet"}
	case i.NoCarrier:
		return assessment{notMet, i.Name + " has no carrier", "the port is in its group, so look at the driver: `dmesg`"}
	default:
		return assessment{}
	}
}

func (g *groupReport) state() string { return (&Entry{Decision: g.Decision}).State() }

func judgeRate(e config.Expectation, i Interface, port *mcast.Port) assessment {
	slow := port.Rate().Below(e.MinPortRate) || !port.Rate().Known() && port.Gbps < e.MinPortRate.Gbps()
	switch {
	case !slow:
		return assessment{}
	case port.Gbps == 0 || port.RateDoubt != "":
		return assessment{standing: unjudged, message: fmt.Sprintf("the rate of %s is not known", i.Name)}
	default:
		return assessment{notMet, fmt.Sprintf("the port of %s runs at %g Gb/s", i.Name, port.Gbps),
			"check the cable and the switch port; `ipoib-agent fabric` shows whether both ends can do more"}
	}
}

func judgeMode(e config.Expectation, i Interface) assessment {
	switch {
	case e.Mode == "" || i.Mode == e.Mode:
		return assessment{}
	case i.Mode == "":
		return assessment{standing: unjudged, message: fmt.Sprintf("the mode of %s is not known", i.Name)}
	default:
		return assessment{notMet, fmt.Sprintf("%s is in %s mode", i.Name, i.Mode),
			"set the mode in the interface's network configuration; mlx5 adapters have connected mode only with enhanced IPoIB off"}
	}
}

func judgeMembership(e config.Expectation, i Interface, f *mcast.Facts) assessment {
	switch is := f.Membership(); {
	case e.Membership == "" || is == e.Membership:
		return assessment{}
	case is == "":
		return assessment{standing: unjudged, message: fmt.Sprintf("whether the port of %s is a full member is not known", i.Name)}
	case is == mcast.Full:
		return assessment{notMet, fmt.Sprintf("the port of %s is a full member of %s", i.Name, f.PKey), "make it a limited one in the subnet manager's rules"}
	default:
		return assessment{notMet, fmt.Sprintf("the port of %s is only a limited member of %s", i.Name, f.PKey), f.FullMemberHint()}
	}
}

func judgeAddress(e config.Expectation, i Interface, inv *Inventory) assessment {
	if e.Address == "" {
		return assessment{}
	}
	subnet, _ := netip.ParsePrefix(e.Address) // package config has checked it
	inSubnet := func(p netip.Prefix) bool { return subnet.Contains(p.Addr()) }
	name, bond := i.Name, inv.Network.BondOf(i.Name)
	if bond != nil {
		name = bond.Name
	}
	switch has, known := inv.Network.AddressesOf(i.Name); {
	case !known:
		return assessment{standing: unjudged, message: fmt.Sprintf("the addresses of %s are not known", name)}
	case bond != nil && !bond.Up && slices.ContainsFunc(bond.Addresses, inSubnet):
		return adminDown(name)
	case slices.ContainsFunc(has, inSubnet):
		return assessment{}
	case len(has) == 0:
		return assessment{notMet, name + " has no IP address", host.AddressHint(inv, i.Name)}
	default:
		return assessment{notMet, fmt.Sprintf("%s has the address %s", name, has[0]), "correct the address in the host's network settings, or the [[expect]]"}
	}
}

func judgeMTU(e config.Expectation, i Interface, g *groupReport) assessment {
	switch {
	case i.MTU >= e.MinMTU:
		return assessment{}
	case i.MTU == 0:
		return assessment{standing: unjudged, message: fmt.Sprintf("the MTU of %s is not known", i.Name)}
	}
	a := assessment{notMet, fmt.Sprintf("%s has an MTU of %d", i.Name, i.MTU), "set the MTU in the interface's network configuration"}
	if group := g.facts.Answer.Group; group != nil && i.Mode != "connected" && group.MTU.Bytes()-ipoib.HeaderSize < e.MinMTU {
		a.hint = fmt.Sprintf("in datagram mode the MTU is at most the group's %s less %d, so the partition's MTU is what limits it", group.MTU, ipoib.HeaderSize)
	}
	return a
}
