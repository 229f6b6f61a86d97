package screen

import (
	"strings"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
)

// A fault is one paragraph of the output. It describes a finding once, and names the interfaces or ports that have it.
type fault struct {
	finding.Finding
	title string
	since time.Time
	names []string
}

// faults collects the paragraphs about problems, one for each distinct finding, in the order in which they are first
// added.
type faults struct {
	list      []*fault
	byFinding map[finding.Finding]*fault
	named     map[namedFault]bool
}

type namedFault struct {
	*fault
	name string
}

func (all *faults) add(e *agent.Entry, f fault) {
	known := all.byFinding[f.Finding]
	if known == nil {
		known = &f
		all.byFinding[f.Finding] = known
		all.list = append(all.list, known)
	}
	if key := (namedFault{known, groupName(e)}); !all.named[key] {
		all.named[key] = true
		known.names = append(known.names, key.name)
	}
}

// faultsOf returns the paragraphs that describe the entries' problems. A paragraph explains either the agent's decision
// about a group or one of an entry's warnings. The order is: critical decisions, critical warnings, the other decisions
// from the most serious down, and the other warnings.
func faultsOf(entries []agent.Entry) []*fault {
	all := &faults{byFinding: make(map[finding.Finding]*fault), named: make(map[namedFault]bool)}
	all.addDecisions(entries, finding.Critical)
	all.addWarnings(entries, finding.Critical)
	all.addDecisions(entries, finding.Unknown)
	all.addDecisions(entries, finding.Warning)
	all.addDecisions(entries, finding.OK)
	all.addWarnings(entries, finding.Warning)
	return all.list
}

func (all *faults) addDecisions(entries []agent.Entry, severity finding.Severity) {
	for n := range entries {
		e := &entries[n]
		isPlain := e.Action == mcast.Skip || e.Action == mcast.Join && e.In()
		if isPlain || e.Excused == mcast.UnusedPort || e.Severity() != severity {
			continue
		}
		decision := finding.Finding{Code: e.State(), Severity: severity, Message: e.Message, Hint: e.Hint}
		all.add(e, fault{Finding: decision, title: decision.Code, since: e.Since})
	}
}

func (all *faults) addWarnings(entries []agent.Entry, severity finding.Severity) {
	for n := range entries {
		e := &entries[n]
		for _, w := range e.Warnings {
			saidByDecision := mcast.CodeOf(w) == mcast.LinkDegraded && strings.Contains(e.Hint, w.Hint)
			if w.Severity == severity && !saidByDecision {
				all.add(e, fault{Finding: w, title: titleOf(w)})
			}
		}
	}
}

// titleOf returns the heading of a warning's paragraph, which is "warning" and the finding's code. A critical finding,
// which makes check exit with status 2, gets the code alone.
func titleOf(w finding.Finding) string {
	if w.Severity == finding.Critical {
		return w.Code
	}
	return "warning " + w.Code
}

func groupName(e *agent.Entry) string {
	if e.Interface == "" && e.PKey != "" {
		return e.Name() + " " + e.PKey
	}
	return e.Name()
}
