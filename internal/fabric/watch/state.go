package watch

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// A state says how completely an audit was able to see the fabric.
type state string

const (
	complete state = "complete"
	limited  state = "limited" // the audit saw every port, switch and known cable, but not every detail
	partial  state = "partial" // the audit may have missed that something has gone, or left an expectation unjudged
	failed   state = "failed"
)

var states = []state{complete, limited, partial, failed}

// stateOf says how much an audit saw, if the audit did not fail. now is the audit's own model, and known has the
// last known state of the fabric.
func stateOf(now, known *subnet.Model, report *audit.Report) state {
	worstCaveat := finding.OK
	for _, caveat := range report.Caveats {
		if caveat.Severity.Outranks(worstCaveat) {
			worstCaveat = caveat.Severity
		}
	}
	mayBeGone := func(cable subnet.Cable) bool { return !now.WouldShowCable(cable) }
	switch {
	case !now.Shows(subnet.AllPorts | subnet.AllSwitches | subnet.Links),
		slices.ContainsFunc(known.Cables, mayBeGone),
		worstCaveat == finding.Unknown,
		slices.ContainsFunc(report.Unjudged, blindsTheWatch):
		return partial
	case worstCaveat == finding.Warning, len(report.Unjudged) > 0, !showsTheRest(now):
		return limited
	}
	return complete
}

// blindsTheWatch reports whether an expectation that could not be judged makes the audit's state "partial", which
// deserves an alert. It does not if the only reason is that part of one partition is hidden from the watcher, or is not
// asked about without the SA's key: a healthy fabric has such entries permanently. But if the isolation of tenants
// cannot be proved, that always deserves an alert.
func blindsTheWatch(unjudged expect.Entry) bool {
	isOfOnePartition := unjudged.PKey != "" && unjudged.Reason == expect.MayBeHidden
	return !isOfOnePartition || unjudged.Code == expect.NotIsolated
}

// showsTheRest reports whether a model shows all that a watcher compares besides the ports, switches and links:
// the cables, the subnet managers, the groups and the memberships. It asks the model and not the report, since the
// report has caveats only about what its own verdict needs.
func showsTheRest(m *subnet.Model) bool {
	if !m.Shows(subnet.AllCables | subnet.Managers | subnet.MulticastLIDs | subnet.Steady) {
		return false
	}
	if m.From.Keyed && !m.Shows(subnet.AllTables) {
		return false
	}
	for _, pkey := range m.OwnPKeys() {
		if !m.ShowsIn(pkey, subnet.ItsGroup|subnet.AllMembers|subnet.AllJoins) {
			return false
		}
	}
	return true
}
