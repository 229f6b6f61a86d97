package agent

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ipoib"
	"ipoib-agent/internal/text"
	"ipoib-agent/mcast"
)

// A standing says whether something is as it is expected to be.
type standing int

const (
	met standing = iota
	unjudged
	notMet
)

// A verdict is how a host stands with one [[expect]].
type verdict struct {
	config.Expectation
	assessment
}

// An assessment is a standing, with its cause unless it is met.
type assessment struct {
	standing      standing
	message, hint string
}

// judge counts the interfaces that are as expected. The expectation is unmet only
// if they are too few even when all doubtful interfaces are counted too.
func (r *hostReport) judge(e config.Expectation) verdict {
	const mostFaults = 5
	var found [notMet + 1][]string // the message about each, by its standing
	var hints [notMet + 1]string
	note := func(f assessment) {
		found[f.standing], hints[f.standing] = append(found[f.standing], f.message), cmp.Or(hints[f.standing], f.hint)
	}
	// A port that could not be read may have any number of interfaces.
	incomplete := !r.portsAreKnown()
	for g := range r.groups {
		incomplete = incomplete || len(g.interfaces) == 0 && (g.facts.Port.LinkLayer == "" || g.facts.Port.Unreadable != "")
		for _, i := range g.interfaces {
			if e.Concerns(i.Name, cmp.Or(i.PKey, e.PKey)) {
				note(r.judgeInterface(e, g, i))
			}
		}
	}
	for _, bond := range r.scan.Network.Bonds {
		if r.namesBond(e, &bond) {
			note(r.judgeBond(e, &bond))
		}
	}

	v, possible := verdict{Expectation: e}, len(found[met])+len(found[unjudged])
	switch {
	case len(found[met]) >= e.Count:
		return v
	case possible >= e.Count || incomplete:
		v.assessment = assessment{unjudged, fmt.Sprintf("cannot tell whether the host has %s: %s",
			describeExpectation(e), cmp.Or(text.List(found[unjudged], mostFaults), "its ports have not been read")), hints[unjudged]}
	default:
		v.assessment = assessment{notMet, fmt.Sprintf("expected %s, but found %d", describeExpectation(e), possible), hints[notMet]}
		if found[notMet] != nil {
			v.message += ": " + text.List(found[notMet], mostFaults)
		} else {
			v.hint = "make the missing interface, or correct the [[expect]]. " + r.interfacesInWords()
		}
	}
	return v
}

// namesBond reports whether an expectation is about a bond. If it fits the
// members too, it counts those instead.
func (r *hostReport) namesBond(e config.Expectation, bond *host.Bond) bool {
	concerns := len(bond.Members) == 0 && e.Concerns(bond.Name, e.PKey)
	for _, i := range r.scan.Interfaces {
		if slices.Contains(bond.Members, i.Name) {
			if e.Concerns(i.Name, i.PKey) {
				return false
			}
			concerns = concerns || e.Concerns(bond.Name, i.PKey)
		}
	}
	return concerns && e.Interface != ""
}

// judgeBond judges a bond by the member that it sends through, or else by its best one.
func (r *hostReport) judgeBond(e config.Expectation, bond *host.Bond) assessment {
	n := slices.IndexFunc(r.bonds, func(s host.BondState) bool { return s.Name == bond.Name })
	switch {
	case n < 0:
		return assessment{notMet, bond.Name + " has no IPoIB member", "Linux takes IPoIB members only into a bond of mode active-backup; `dmesg` says why one was refused"}
	case !bond.Up:
		return adminDown(bond.Name)
	case !r.bonds[n].Works():
		w := r.bonds[n].Warning()
		return assessment{notMet, cmp.Or(w.Message, bond.Name+" has no carrier"), w.Hint}
	}
	var all []assessment
	for g := range r.groups {
		for _, i := range g.interfaces {
			if i.Name == bond.Active {
				return r.judgeInterface(e, g, i)
			} else if slices.Contains(r.bonds[n].Sound, i.Name) {
				all = append(all, r.judgeInterface(e, g, i))
			}
		}
	}
	if all == nil {
		return assessment{standing: unjudged, message: bond.Name + " works through a port that is not watched"}
	}
	return slices.MinFunc(all, byStanding)
}

func byStanding(a, b assessment) int { return cmp.Compare(a.standing, b.standing) }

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
	name := i.Name
	if bond := inv.Network.BondOf(name); bond != nil {
		name = bond.Name
	}
	switch has, known := inv.Network.AddressesOf(i.Name); {
	case !known:
		return assessment{standing: unjudged, message: fmt.Sprintf("the addresses of %s are not known", name)}
	case slices.ContainsFunc(has, func(p netip.Prefix) bool { return subnet.Contains(p.Addr()) }):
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
	f := assessment{notMet, fmt.Sprintf("%s has an MTU of %d", i.Name, i.MTU), "set the MTU in the interface's network configuration"}
	if group := g.facts.Answer.Group; group != nil && i.Mode != "connected" && group.MTU.Bytes()-ipoib.HeaderSize < e.MinMTU {
		f.hint = fmt.Sprintf("in datagram mode the MTU is at most the group's %s less %d, so the partition's MTU is what limits it", group.MTU, ipoib.HeaderSize)
	}
	return f
}

// describeExpectation returns "2 interfaces named ib*, up and in their group, with an MTU of at least 4092".
func describeExpectation(e config.Expectation) string {
	words := text.Count(e.Count, "IPoIB interface", "IPoIB interfaces")
	if e.Interface != "" {
		words += " named " + e.Interface
	}
	if e.PKey != 0 {
		words += " on P_Key " + e.PKey.String()
	}
	needs := []string{"up", "in the group"}
	if e.MinPortRate != 0 {
		needs = append(needs, "port rate at least "+e.MinPortRate.String())
	}
	if e.MinMTU != 0 {
		needs = append(needs, fmt.Sprint("MTU at least ", e.MinMTU))
	}
	if e.Mode != "" {
		needs = append(needs, e.Mode+" mode")
	}
	if e.Membership != "" {
		needs = append(needs, e.Membership+" member")
	}
	if e.Address != "" {
		needs = append(needs, "address in "+e.Address)
	}
	return fmt.Sprintf("%s (%s)", words, strings.Join(needs, ", "))
}

func (r *hostReport) interfacesInWords() string {
	var names []string
	for g := range r.groups {
		for _, i := range g.interfaces {
			names = append(names, fmt.Sprintf("%s (%s)", i.Name, i.PKey))
		}
	}
	return "The watched ports have " + cmp.Or(text.List(names, 8), "no IPoIB interface")
}
