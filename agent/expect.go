package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/verdict"
)

// An expectation is one [[expect]] table of the configuration, with the result of checking the host against it.
type expectation struct {
	config.Expectation
	result finding.Finding // the zero Finding if met, Critical if not met, Unknown if it cannot be judged
}

func (e *expectation) isUnmet() bool { return e.result.Severity == finding.Critical }

func (e *expectation) isUnjudged() bool { return e.result.Severity == finding.Unknown }

// judge checks whether the host has at least e.Count interfaces that are as the [[expect]] e demands. It returns met, a
// critical finding if there are too few, or a finding of unknown severity if interfaces that cannot be judged or were
// not read might make up the number.
func (r *hostReport) judge(e config.Expectation) finding.Finding {
	const mostFaults = 5
	all := r.judgeCandidates(e)
	doubts, doubtHint := messagesOf(all, finding.Unknown)
	faults, faultHint := messagesOf(all, finding.Critical)
	possible := len(all) - len(faults)
	switch {
	case possible-len(doubts) >= e.Count:
		return met
	case possible >= e.Count || r.mayHaveUnreadInterfaces():
		result := unjudged("cannot tell whether the host has %s: %s",
			describeExpectation(e), cmp.Or(text.List(doubts, mostFaults), "its ports have not been read"))
		result.Hint = doubtHint
		return result
	}
	message := fmt.Sprintf("expected %s, but found %d", describeExpectation(e), possible)
	if len(faults) == 0 {
		return notMet(message, "make the missing interface, or correct the [[expect]]. "+r.interfacesInWords())
	}
	return notMet(message+": "+text.List(faults, mostFaults), faultHint)
}

// judgeCandidates judges each interface and bond that an expectation is about.
func (r *hostReport) judgeCandidates(e config.Expectation) (all []finding.Finding) {
	for g := range r.groups {
		for _, i := range g.interfaces {
			if e.Concerns(i.Name, cmp.Or(i.PKey, e.PKey)) {
				all = append(all, r.judgeInterface(e, g, i))
			}
		}
	}
	for _, bond := range r.scan.Network.Bonds {
		if r.namesBond(e, &bond) {
			all = append(all, r.judgeBond(e, &bond))
		}
	}
	return all
}

// messagesOf returns the message of each finding of one severity, and the first hint among them.
func messagesOf(all []finding.Finding, severity finding.Severity) (messages []string, hint string) {
	for _, f := range all {
		if f.Severity == severity {
			messages = append(messages, f.Message)
			hint = cmp.Or(hint, f.Hint)
		}
	}
	return messages, hint
}

// mayHaveUnreadInterfaces reports whether the host may have IPoIB interfaces that the report lacks, because a port or
// the list of ports could not be read.
func (r *hostReport) mayHaveUnreadInterfaces() bool {
	for g := range r.groups {
		port := &g.facts.Port
		if len(g.interfaces) == 0 && (port.LinkLayer == "" || port.Unreadable != "") {
			return true
		}
	}
	return !r.portsAreKnown()
}

// namesBond reports whether the interface pattern of the [[expect]] e selects the bond itself. It must match the bond's
// name and none of its members, and if the bond has members, one must have the P_Key that e asks for, if any.
func (r *hostReport) namesBond(e config.Expectation, bond *host.Bond) bool {
	if e.Interface == "" || !e.Concerns(bond.Name, e.PKey) {
		return false
	}
	inPartition := len(bond.Members) == 0
	for _, i := range r.scan.Interfaces {
		if !slices.Contains(bond.Members, i.Name) {
			continue
		}
		if e.Concerns(i.Name, i.PKey) {
			return false
		}
		inPartition = inPartition || e.Concerns(bond.Name, i.PKey)
	}
	return inPartition
}

// judgeBond checks a bond against an [[expect]]. A bond that is down, does not work or has no IPoIB member fails.
// Otherwise the result is that of the member through which the bond sends or, if that member is not known, the best
// result among the members that work.
func (r *hostReport) judgeBond(e config.Expectation, bond *host.Bond) finding.Finding {
	n := slices.IndexFunc(r.bonds, func(s verdict.BondState) bool { return s.Name == bond.Name })
	if n < 0 {
		return notMet(bond.Name+" has no IPoIB member",
			"Linux takes IPoIB members only into a bond of mode active-backup; `dmesg` says why one was refused")
	}
	state := &r.bonds[n]
	if !bond.Up {
		return adminDown(bond.Name)
	}
	if !state.Works() {
		degraded := state.Degraded()
		return notMet(cmp.Or(degraded.Message, bond.Name+" has no carrier"), degraded.Hint)
	}
	var sound []finding.Finding
	for g := range r.groups {
		for _, i := range g.interfaces {
			if i.Name == bond.Active {
				return r.judgeInterface(e, g, i)
			}
			if slices.Contains(state.Sound, i.Name) {
				sound = append(sound, r.judgeInterface(e, g, i))
			}
		}
	}
	if sound == nil {
		return unjudged("%s works through a port that is not watched, or has not been read", bond.Name)
	}
	return slices.MinFunc(sound, bySeverity)
}

// describeExpectation returns words such as "2 IPoIB interfaces named ib* (up, in the group, MTU at least 4092)".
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
