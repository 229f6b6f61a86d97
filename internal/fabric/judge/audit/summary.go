package audit

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// conclude sets the findings, the severity, and the one line that sums the report up.
func (a *auditor) conclude() {
	r := a.report
	r.Findings = []Finding{}
	say := func(code string, severity finding.Severity, found bool, words string) {
		if found {
			r.Findings = append(r.Findings, Finding{code, severity, words})
		}
	}
	count := func(code string, severity finding.Severity, n int, one, many string) {
		say(code, severity, n > 0, text.Count(n, one, many))
	}
	missing := map[string]bool{} // their ports are not counted a second time
	for _, m := range r.Missing {
		missing[hostlist.Key(m.Host)] = true
	}
	out := func(p *Partition) []Port {
		return keep(p.Out, func(port Port) bool { return !missing[hostlist.Key(port.Host)] })
	}
	refusal := finding.Critical
	if a.Expect != nil { // then only the expected hosts may drain a node
		refusal = finding.Warning
	}
	count("hosts_missing", finding.Critical, len(r.Missing), "expected host has no IPoIB", "expected hosts have no IPoIB")
	count("cannot_join", refusal, r.count(out, tooSlow, mtuTooSmall), "port cannot join", "ports cannot join")
	count("locked_out", finding.Critical, r.count(func(p *Partition) []Port { return p.LockedOut }, tooSlow, mtuTooSmall),
		"port would be locked out", "ports would be locked out")
	r.Findings = append(append(r.Findings, a.missingGroups()...), a.outsiders()...)
	count("hosts_uncertain", finding.Unknown, len(r.Uncertain), "expected host cannot be judged", "expected hosts cannot be judged")
	say("key_ignored", finding.Unknown, a.Lacks(subnet.KeyIgnored), "the SA does not accept the key")
	say("sm_restarted", finding.Unknown, a.Lacks(subnet.ManagerRestarted), "the subnet manager restarted during the run")
	say("answers_missing", finding.Unknown, r.hasCaveat(finding.Unknown, subnet.KeyIgnored, subnet.ManagerRestarted), "answers from the SA are missing")
	r.Findings = append(append(r.Findings, r.changeFindings()...), a.lossFindings()...)
	count("not_joined", finding.Warning, r.count(out, notJoined), "port has not joined", "ports have not joined")
	count("spare_cannot_join", finding.Warning, r.count(out, refusedSpare), "spare port cannot join", "spare ports cannot join")
	count("at_risk", finding.Warning, r.count(func(p *Partition) []Port { return p.AtRisk }, tooSlow, mtuTooSmall),
		"port could not join again", "ports could not join again")
	count("links_degraded", finding.Warning, len(r.DegradedLinks), "link is degraded", "links are degraded")
	say("multicast_nearly_full", finding.Warning, r.Multicast != nil && r.Multicast.NearlyFull, "multicast LIDs are running out")
	count("file_differs", finding.Warning, len(r.Differences), "difference from the file", "differences from the file")
	partial := r.hasCaveat(finding.Warning, subnet.JoinsNotAsked, onlyJoined)
	say("partial_view", finding.Warning, partial, "the view is partial")
	say("needs_key", finding.Warning, !partial && r.hasCaveat(finding.Warning), "without the SA's key, not all is asked about each partition")

	var words []string
	for _, f := range r.Findings {
		words = append(words, f.Message)
		if f.Severity.Outranks(r.Severity) {
			r.Severity = f.Severity
		}
	}
	if words == nil {
		words = []string{"no host" + a.Nodes.clause(" that matches") + " is out of its group"}
	}
	if a.Try != (subnet.Group{}) && !slices.ContainsFunc(r.Partitions, (*Partition).mayLockOut) {
		words = append(words, "with "+describeTry(a.Try)+", no port would be locked out")
	}
	r.Summary = fmt.Sprintf("%v: %s", r.Severity, strings.Join(words, "; "))
}

func (p *Partition) mayLockOut() bool {
	return p.LockedOut == nil || len(p.LockedOut)+p.othersLockedOut > 0
}

// missingGroups passes over a partition that this host does not use for IP. It
// may be meant only for RDMA.
func (a *auditor) missingGroups() (findings []Finding) {
	const code = string(subnet.NoGroup)
	switch {
	case a.report.hasNoGroup() && a.PKey != 0:
		return []Finding{{code, finding.Critical, fmt.Sprintf("%v has no broadcast group", a.PKey)}}
	case a.report.hasNoGroup():
		return []Finding{{code, finding.Warning, "no partition of this port has a broadcast group"}}
	}
	for _, v := range a.views {
		if v.NoGroup && !v.limited && slices.Contains(a.From.UsesIP, v.PKey) {
			findings = append(findings, Finding{code, finding.Warning, fmt.Sprintf("%v has no broadcast group", v.PKey)})
		}
	}
	return findings
}

func (r *Report) hasNoGroup() bool {
	return !slices.ContainsFunc(r.Partitions, func(p *Partition) bool { return !p.NoGroup })
}

func (r *Report) hasCaveat(severity finding.Severity, except ...subnet.GapKind) bool {
	return slices.ContainsFunc(r.Caveats, func(f Finding) bool {
		return f.Severity == severity && !slices.Contains(except, subnet.GapKind(f.Code))
	})
}

// count returns how many ports of one list have one of some causes. A port
// counts once, in however many partitions it is listed.
func (r *Report) count(list func(*Partition) []Port, causes ...cause) int {
	guids := map[string]bool{}
	for _, p := range r.Partitions {
		for _, port := range list(p) {
			if slices.Contains(causes, port.cause()) {
				guids[port.GUID] = true
			}
		}
	}
	return len(guids)
}

// outsiders words each pattern of --node that has no port in the partition of --pkey.
func (a *auditor) outsiders() (findings []Finding) {
	v := a.views[0]
	for _, pattern := range a.Nodes {
		matches := func(port *subnet.Port) bool { return pattern.matches(port.Node) }
		ports := keep(a.All().Ports, matches)
		if a.PKey == 0 || v.Members == nil || len(ports) == 0 || slices.ContainsFunc(v.ports.Ports, matches) {
			continue
		}
		hosts, words := subnet.HostsOf(ports), "is not a member of"
		if v.OnlyJoined {
			words = "is not in the group of"
		} else if v.limited {
			words = "is not a full member of"
		}
		if strings.ContainsAny(hosts, ",[") {
			hosts = "each of " + hosts
		}
		findings = append(findings, Finding{string(notInPartition), finding.Warning, fmt.Sprintf("%s %s %v", hosts, words, a.PKey)})
	}
	return findings
}
