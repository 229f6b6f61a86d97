package audit

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/judge/isolation"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// A MissingHost is a host of Options.ExpectHosts that has no IPoIB, or may have none.
type MissingHost struct {
	Host   string       `json:"host"` // the name as the user wrote it
	Reason mcast.Reason `json:"reason"`
	// LastSeen has the switch ports to which an absent host was cabled, if an earlier snapshot shows them.
	LastSeen []End `json:"last_seen,omitempty"`
}

func (o Options) question(m *subnet.Model) expect.Question {
	q := expect.Question{File: o.Expect, Hosts: o.ExpectHosts, PKey: o.PKey, Earlier: o.Since}
	if len(o.Nodes) > 0 {
		q.Only = o.wanted(m)
	}
	for _, loss := range o.losses() {
		if loss.Kind == changes.LostPort {
			q.Lost = append(q.Lost, expect.Port{
				Host: loss.Host, Adapter: subnet.AdapterOf(loss.Node), GUID: loss.GUID,
				Switch: loss.Switch, SwitchGUID: loss.SwitchGUID, SwitchPort: loss.SwitchPort,
			})
		}
	}
	return q
}

// expectedHosts returns every host that ExpectHosts or the expect file names. A host may appear more than once.
func (o Options) expectedHosts() []string {
	hosts := slices.Clone(o.ExpectHosts)
	if o.Expect == nil {
		return hosts
	}
	for _, entry := range o.Expect.Hosts {
		hosts = append(hosts, entry.Names...)
	}
	for _, p := range o.Expect.Partitions {
		for _, member := range p.Members {
			hosts = append(hosts, member.Hosts...)
		}
	}
	return hosts
}

func (a *auditor) judgeExpectations() {
	question := a.question(a.Model)
	verdict := expect.Judge(a.Model, question)
	for _, limit := range verdict.Notes {
		if !a.report.isBlind {
			a.note(limit)
		}
	}
	if a.Expect.HasTenants() {
		proof := isolation.Judge(a.Model, question)
		verdict.Unmet = slices.Concat(proof.Unmet, verdict.Unmet)
		verdict.Unjudged = slices.Concat(proof.Unjudged, verdict.Unjudged)
		verdict.Sort()
		a.report.isolation = proof.Result
		for _, limit := range proof.Limits {
			a.note(limit)
		}
	}
	r := a.report
	r.verdict = verdict
	r.Unmet = ifKnown(verdict.Unmet, true)
	r.Unjudged = ifKnown(verdict.Unjudged, true)
	if a.ExpectHosts != nil {
		r.sortOutcomes(verdict.Outcomes)
	}
	judgesJoins := a.ExpectHosts != nil || slices.ContainsFunc(a.pkeys, a.judgesJoins)
	if a.Expect != nil && !judgesJoins && !slices.ContainsFunc(a.Expect.Partitions, wantsIPoIB) {
		a.notef("ipoib_not_judged", finding.OK,
			"no partition of the expect file asks for IPoIB, so it is not judged who has joined a group")
	}
}

func wantsIPoIB(p *expectfile.Partition) bool { return p.IPoIB != expectfile.NoIPoIB }

func (r *Report) sortOutcomes(outcomes []expect.Outcome) {
	for _, outcome := range outcomes {
		host := MissingHost{Host: outcome.Host, Reason: mcast.Reason(outcome.Reason)}
		for _, port := range outcome.LastSeen {
			host.LastSeen = append(host.LastSeen, End{Node: port.Switch, GUID: port.SwitchGUID, Number: port.SwitchPort})
		}
		if outcome.Uncertain {
			r.Uncertain = append(r.Uncertain, host)
		} else {
			r.Missing = append(r.Missing, host)
		}
	}
	r.Missing = ifKnown(r.Missing, r.Uncertain == nil)
}
