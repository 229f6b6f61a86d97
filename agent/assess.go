package agent

import (
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// Each judge function in this file compares one interface with one demand of an [[expect]] table, such as its lowest
// MTU. It returns met if the interface fulfils the demand, and otherwise a finding from notMet or unjudged.

var met = finding.Finding{}

func notMet(message, hint string) finding.Finding {
	return finding.Finding{Code: "unmet", Severity: finding.Critical, Message: message, Hint: hint}
}

func unjudged(format string, args ...any) finding.Finding {
	return finding.Finding{Code: "unjudged", Severity: finding.Unknown, Message: fmt.Sprintf(format, args...)}
}

func bySeverity(a, b finding.Finding) int {
	switch {
	case a.Severity.Outranks(b.Severity):
		return 1
	case b.Severity.Outranks(a.Severity):
		return -1
	default:
		return 0
	}
}

// judgeInterface compares one interface with an [[expect]]. It returns a finding about the first demand that the
// interface is known to fail, or else about the first that cannot be judged. If all are fulfilled, it returns met.
func (r *hostReport) judgeInterface(e config.Expectation, g *groupReport, i Interface) finding.Finding {
	if i.Unreadable != "" {
		return unjudged("%s cannot be read", i.Name)
	}
	return slices.MaxFunc([]finding.Finding{
		g.judgeJoined(i),
		judgeRate(e, i, &g.facts.Port),
		judgeMode(e, i),
		judgeMTU(e, i, g),
		judgeMembership(e, i, &g.facts),
		judgeAddress(e, i, &r.scan.Inventory),
	}, bySeverity)
}

func adminDown(name string) finding.Finding {
	return notMet(name+" is administratively down", finding.Raise(name))
}

func (g *groupReport) judgeJoined(i Interface) finding.Finding {
	switch {
	case i.Held:
		return notMet(i.Name+" is held down by enforce", g.Hint)
	case !i.Up:
		return adminDown(i.Name)
	case g.Out():
		return notMet(fmt.Sprintf("%s is not in its group (%s)", i.Name, g.state()),
			fmt.Sprintf("`ipoib-agent check %s` says why", finding.ShellWord(i.Name)))
	case !g.In():
		return unjudged("whether %s is in its group is not known (%s)", i.Name, g.state())
	case i.NoCarrier && g.facts.KernelMayRetry:
		return unjudged("%s has only just joined, and has no carrier yet", i.Name)
	case i.NoCarrier:
		return notMet(i.Name+" has no carrier", "the port is in its group, so look at the driver: `dmesg`")
	default:
		return met
	}
}

func (g *groupReport) state() string { return (&Entry{Decision: g.Decision}).State() }

func judgeRate(e config.Expectation, i Interface, port *mcast.Port) finding.Finding {
	slow := port.Rate().Below(e.MinPortRate) || !port.Rate().Known() && port.Gbps < e.MinPortRate.Gbps()
	switch {
	case !slow:
		return met
	case port.Gbps == 0 || port.RateDoubt != "":
		return unjudged("the rate of %s is not known", i.Name)
	default:
		return notMet(fmt.Sprintf("the port of %s runs at %g Gb/s", i.Name, port.Gbps),
			finding.CheckCable+"; `ipoib-agent fabric` shows whether both ends can do more")
	}
}

func judgeMode(e config.Expectation, i Interface) finding.Finding {
	switch {
	case e.Mode == "" || i.Mode == e.Mode:
		return met
	case i.Mode == "":
		return unjudged("the mode of %s is not known", i.Name)
	default:
		return notMet(fmt.Sprintf("%s is in %s mode", i.Name, i.Mode),
			"set the mode in the interface's network configuration; "+
				"mlx5 adapters have connected mode only with enhanced IPoIB off")
	}
}

func judgeMembership(e config.Expectation, i Interface, f *mcast.Facts) finding.Finding {
	membership := f.Membership()
	switch {
	case e.Membership == "" || membership == e.Membership:
		return met
	case membership == "":
		return unjudged("whether the port of %s is a full member is not known", i.Name)
	case membership == mcast.Full:
		return notMet(fmt.Sprintf("the port of %s is a full member of %s", i.Name, f.PKey),
			"make it a limited one in the subnet manager's rules")
	default:
		return notMet(fmt.Sprintf("the port of %s is only a limited member of %s", i.Name, f.PKey), f.FullMemberHint())
	}
}

func judgeAddress(e config.Expectation, i Interface, inv *Inventory) finding.Finding {
	if e.Address == "" {
		return met
	}
	subnet, _ := netip.ParsePrefix(e.Address) // package config has checked it
	inSubnet := func(p netip.Prefix) bool { return subnet.Contains(p.Addr()) }
	name := i.Name
	bond := inv.Network.BondOf(i.Name)
	if bond != nil {
		name = bond.Name
	}
	addresses, known := inv.Network.AddressesOf(i.Name)
	switch {
	case !known:
		return unjudged("the addresses of %s are not known", name)
	case bond != nil && !bond.Up && slices.ContainsFunc(bond.Addresses, inSubnet):
		return adminDown(name)
	case slices.ContainsFunc(addresses, inSubnet):
		return met
	case len(addresses) == 0:
		return notMet(name+" has no IP address", verdict.AddressHint(inv, i.Name))
	default:
		return notMet(fmt.Sprintf("%s has the address %s", name, addresses[0]),
			"correct the address in the host's network settings, or the [[expect]]")
	}
}

func judgeMTU(e config.Expectation, i Interface, g *groupReport) finding.Finding {
	switch {
	case i.MTU >= e.MinMTU:
		return met
	case i.MTU == 0:
		return unjudged("the MTU of %s is not known", i.Name)
	}
	hint := "set the MTU in the interface's network configuration"
	group := g.facts.Answer.Group
	if group != nil && i.Mode != "connected" && group.MTU.Bytes()-ipoib.HeaderSize < e.MinMTU {
		hint = fmt.Sprintf("in datagram mode the MTU is at most the group's %s less %d, "+
			"so the partition's MTU is what limits it", group.MTU, ipoib.HeaderSize)
	}
	return notMet(fmt.Sprintf("%s has an MTU of %d", i.Name, i.MTU), hint)
}
