package watch

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/subnet"
)

// A state says how much an audit saw.
type state string

const (
	complete state = "complete"
	limited  state = "limited" // it saw every port, switch and known cable, but not all about each
	partial  state = "partial" // something that has gone may not be noticed, or what is expected cannot be judged
	failed   state = "failed"
)

var states = []state{complete, limited, partial, failed}

// stateOf rates an audit that did not fail. Known is the last that was known of each thing.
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
		len(report.Unjudged) > 0:
		return partial
	case worstCaveat == finding.Warning, !showsTheRest(now):
		return limited
	}
	return complete
}

// showsTheRest reports whether a model has all else that a watcher compares. It asks the
// model, since the report has a caveat only for what touches its own verdict.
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
