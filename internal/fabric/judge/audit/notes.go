package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// note adds a caveat to the report: something that the audit could not see or judge.
func (a *auditor) note(caveat finding.Finding) {
	a.report.Notes = append(a.report.Notes, caveat.Sentences())
	a.report.Caveats = append(a.report.Caveats, caveat)
}

func (a *auditor) notef(code string, severity finding.Severity, format string, args ...any) {
	a.note(finding.Finding{Code: code, Severity: severity, Message: fmt.Sprintf(format, args...)})
}

// noteGaps adds a caveat for each thing that the snapshot lacks, if it affects the hosts and partitions that the user
// asked about.
func (a *auditor) noteGaps() {
	topics := subnet.WholeFabric
	for _, pkey := range a.OwnPKeys() {
		if slices.Contains(a.pkeys, pkey) || a.needsFullness(pkey) {
			topics |= a.HiddenIn(pkey, a.topicsOf(pkey))
		}
	}
	for _, caveat := range a.Caveats(topics, a.PKey, a.isWanted) {
		a.note(caveat)
	}
	if !a.IsFromSA() && !a.expects() {
		a.note(*a.Doubt(subnet.AllTables))
	}
	a.noteSparing()
	for _, pkey := range a.pkeys {
		a.notePartialView(pkey)
	}
}

func (a *auditor) topicsOf(pkey sa.PKey) subnet.Topic {
	topics := subnet.ItsGroup | subnet.SomeMembers | subnet.AllMembers | subnet.AllJoins
	if a.needsFullness(pkey) {
		topics |= subnet.AllFullness
	}
	return topics
}

// hiddenMembersMatter reports whether it should count against the audit's result that some members of a partition
// cannot be seen. With --rate or --mtu it always does. Otherwise it does not if no group of the partition is known and
// --pkey was not given. Nor does it for a partition of the expect file, whose verdict already lists what could not be
// judged, unless the audit is a watcher's.
func (a *auditor) hiddenMembersMatter(pkey sa.PKey) bool {
	if a.tries() {
		return true
	}
	group, _ := a.Group(pkey)
	return (group != nil || a.PKey != 0) && (a.Expect.Partition(pkey) == nil || a.Watch != nil)
}

// noteSparing adds caveats for the questions that were skipped to limit the load on the subnet manager.
func (a *auditor) noteSparing() {
	for _, caveat := range a.Spared(items.Keep(a.pkeys, a.hiddenMembersMatter)) {
		a.note(caveat)
	}
}

// notePartialView adds a caveat if the asking port cannot see all of a partition.
func (a *auditor) notePartialView(pkey sa.PKey) {
	limit := a.ViewOf(pkey)
	if limit == nil || !a.ShowsIn(pkey, subnet.SomeMembers) || a.ShowsIn(pkey, subnet.AllMembers|subnet.ItsGroup) {
		return
	}
	switch {
	case !a.hiddenMembersMatter(pkey):
		limit.Severity = finding.OK
	case !slices.Contains(a.OwnPKeys(), pkey) && !a.tries():
		// The asking port is not in this partition, so nothing is known of its broadcast group.
		limit.Severity = finding.Unknown
	}
	a.note(*limit)
}

// noteBlindSpots adds caveats for what stays unknown even if the SA answered every request: the rate or MTU of some
// ports, ports that are hidden from a watcher with limited membership, and hosts on another subnet.
func (a *auditor) noteBlindSpots() {
	if a.IsFromSA() {
		a.noteUnknown("unknown_rate", "rate", a.Try.Rate != 0, func(port *subnet.Port) bool {
			return !port.Link.Rate.Known()
		})
		a.noteUnknown("unknown_mtu", "MTU", a.Try.MTU != 0, func(port *subnet.Port) bool { return port.MTU == 0 })
	}
	if a.Watch != nil && !a.From.IsFull(sa.DefaultPKey) {
		a.note(finding.Finding{
			Code:     "limited_watcher",
			Severity: finding.Warning,
			Message: fmt.Sprintf("a port or a switch may go unseen, because the watcher is not a full member of %v",
				sa.DefaultPKey),
			Hint: "name one that is in `fabric.watchers`, such as the subnet manager's host",
		})
	}
	if a.Shows(subnet.SomePorts) && len(a.From.Elsewhere) > 0 {
		elsewhere := a.Doubt(subnet.OneSubnet)
		someNotFound := slices.ContainsFunc(a.ExpectHosts, func(host string) bool { return a.PortsOf(host) == nil })
		elsewhere.Severity = warningIf(someNotFound)
		a.note(*elsewhere)
	}
}

func (a *auditor) noteUnknown(code, fact string, tried bool, lacks func(*subnet.Port) bool) {
	unknown := items.Keep(a.shown(a.All().Ports), lacks)
	if len(unknown) == 0 {
		return
	}
	a.notef(code, warningIf(tried), "the SA does not give the true %s of %s, so a group may refuse them "+
		"though this report does not say so: %s", fact, text.Count(len(unknown), "port", "ports"), subnet.HostsOf(unknown))
}
