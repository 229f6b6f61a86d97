package agent

import (
	"cmp"
	"fmt"
	"strings"

	"ipoib-agent/config"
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
	var count [notMet + 1]int
	var faults [notMet + 1][]string
	var hints [notMet + 1]string
	note := func(f assessment) {
		count[f.standing]++
		faults[f.standing], hints[f.standing] = append(faults[f.standing], f.message), cmp.Or(hints[f.standing], f.hint)
	}
	// A port that could not be read may have any number of interfaces.
	incomplete := !r.portsAreKnown()
	for g := range r.groups() {
		incomplete = incomplete || len(g.interfaces) == 0 && (g.facts.Port.LinkLayer == "" || g.facts.Port.Unreadable != "")
		for _, i := range g.interfaces {
			if e.Concerns(i.Name, cmp.Or(i.PKey, e.PKey)) {
				note(g.judge(e, i))
			}
		}
	}

	v := verdict{Expectation: e}
	switch {
	case count[met] >= e.Count:
		return v
	case count[met]+count[unjudged] >= e.Count || incomplete:
		v.assessment = assessment{unjudged, fmt.Sprintf("cannot tell whether the host has %s: %s",
			describeExpectation(e), cmp.Or(text.List(faults[unjudged], mostFaults), "its ports have not been read")), hints[unjudged]}
	default:
		v.assessment = assessment{notMet, fmt.Sprintf("expected %s, but found %d", describeExpectation(e), count[met]+count[unjudged]), hints[notMet]}
		if count[notMet] > 0 {
			v.message += ": " + text.List(faults[notMet], mostFaults)
		} else {
			v.hint = "make the missing interface, or correct the [[expect]]. " + r.interfacesInWords()
		}
	}
	return v
}

// judge returns the first thing that is known to be wrong with an interface, or
// else the first that is not known.
func (g *groupReport) judge(e config.Expectation, i Interface) assessment {
	if i.Unreadable != "" {
		return assessment{standing: unjudged, message: i.Name + " cannot be read"}
	}
	worst := assessment{}
	for _, f := range []assessment{g.judgeMembership(i), judgeRate(e, i, &g.facts.Port), judgeMode(e, i), judgeMTU(e, i, g)} {
		if f.standing > worst.standing {
			worst = f
		}
	}
	return worst
}

func (g *groupReport) judgeMembership(i Interface) assessment {
	switch {
	case i.Held:
		return assessment{notMet, i.Name + " is held down by enforce", g.Hint}
	case !i.Up:
		return assessment{notMet, i.Name + " is administratively down", fmt.Sprintf("run `ip link set %s up`", i.Name)}
	case g.Out():
		return assessment{notMet, fmt.Sprintf("%s is not in its group (%s)", i.Name, g.cause()), fmt.Sprintf("`ipoib-agent check %s` says why", i.Name)}
	case !g.In():
		return assessment{standing: unjudged, message: fmt.Sprintf("whether %s is in its group is not known (%s)", i.Name, g.cause())}
	case i.NoCarrier && g.facts.KernelMayRetry:
		return assessment{standing: unjudged, message: i.Name + " has only just joined, and has no carrier yet"}
	case i.NoCarrier:
		return assessment{notMet, i.Name + " has no carrier", "the port is in its group, so look at the driver: `dmesg`"}
	default:
		return assessment{}
	}
}

func (g *groupReport) cause() string { return (&Entry{Decision: g.Decision}).State() }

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
	return fmt.Sprintf("%s (%s)", words, strings.Join(needs, ", "))
}

func (r *hostReport) interfacesInWords() string {
	var names []string
	for g := range r.groups() {
		for _, i := range g.interfaces {
			names = append(names, fmt.Sprintf("%s (%s)", i.Name, i.PKey))
		}
	}
	return "The watched ports have " + cmp.Or(text.List(names, 8), "no IPoIB interface")
}
