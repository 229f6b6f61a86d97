package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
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
	count := func(a assessment) {
		found[a.standing], hints[a.standing] = append(found[a.standing], a.message), cmp.Or(hints[a.standing], a.hint)
	}
	// A port that could not be read may have any number of interfaces.
	incomplete := !r.portsAreKnown()
	for g := range r.groups {
		incomplete = incomplete || len(g.interfaces) == 0 && (g.facts.Port.LinkLayer == "" || g.facts.Port.Unreadable != "")
		for _, i := range g.interfaces {
			if e.Concerns(i.Name, cmp.Or(i.PKey, e.PKey)) {
				count(r.judgeInterface(e, g, i))
			}
		}
	}
	for _, bond := range r.scan.Network.Bonds {
		if r.namesBond(e, &bond) {
			count(r.judgeBond(e, &bond))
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
		return assessment{standing: unjudged, message: bond.Name + " works through a port that is not watched, or has not been read"}
	}
	return slices.MinFunc(all, byStanding)
}

func byStanding(a, b assessment) int { return cmp.Compare(a.standing, b.standing) }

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
