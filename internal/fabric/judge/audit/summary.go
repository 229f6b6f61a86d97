package audit

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// conclude sets the findings, the severity, and the one line that sums the report up.
// The findings come in the order in which they matter.
func (a *auditor) conclude() {
	r := a.report
	r.Findings = []finding.Finding{}
	a.sayUnmet(finding.Critical)
	a.sayRefusals()
	a.sayMissingGroups()
	a.sayOutsiders()
	a.sayUnjudged()
	a.sayCaveats(finding.Unknown)
	a.sayUnmet(finding.Warning)
	a.sayChanges()
	a.sayLosses()
	a.sayLesserFaults()
	a.sayCaveats(finding.Warning)

	var words []string
	for _, f := range r.Findings {
		words = append(words, f.Message)
	}
	if words == nil {
		words = []string{a.allIsWell()}
	}
	if a.tries() && r.Partitions != nil && !slices.ContainsFunc(r.Partitions, (*Partition).mayLockOut) {
		words = append(words, "with "+describeTry(a.Try)+", no port would be locked out")
	}
	r.Severity = finding.Worst(r.Findings)
	r.Summary = fmt.Sprintf("%v: %s", r.Severity, strings.Join(words, "; "))
}

func (a *auditor) allIsWell() string {
	if a.Expect == nil {
		return "no host" + a.Nodes.clause(" that matches") + " is out of its group"
	}
	subject := "the fabric"
	if a.PKey != 0 {
		subject = a.PKey.String()
	}
	return fmt.Sprintf("%s is as %s says%s", subject,
		text.Clean(a.Expect.Path), a.Nodes.clause(", for the hosts that match"))
}

func (a *auditor) say(code string, severity finding.Severity, words string) {
	a.report.Findings = append(a.report.Findings, finding.Finding{Code: code, Severity: severity, Message: words})
}

// sayCount adds a finding that gives the count n, followed by the singular or plural phrase. It adds nothing if n is
// 0.
func (a *auditor) sayCount(code string, severity finding.Severity, n int, one, many string) {
	if n > 0 {
		a.say(code, severity, text.Count(n, one, many))
	}
}

func (a *auditor) sayRefusals() {
	severity := finding.Critical
	// If there is a list of expected hosts, only a fault of one of those hosts is critical. Any other port that
	// cannot join is a warning.
	if a.ExpectHosts != nil {
		severity = finding.Warning
	}
	a.sayCount("cannot_join", severity, a.countOut(tooSlow, mtuTooSmall), "port cannot join", "ports cannot join")
	lockedOut := a.report.countPorts(func(p *Partition) []*Port { return p.LockedOut })
	a.sayCount("locked_out", finding.Critical, lockedOut, "port would be locked out", "ports would be locked out")
}

func (a *auditor) sayLesserFaults() {
	r := a.report
	atRisk := r.countPorts(func(p *Partition) []*Port { return p.AtRisk })
	a.sayCount("not_joined", finding.Warning, a.countOut(notJoined), "port has not joined", "ports have not joined")
	a.sayCount("spare_cannot_join", finding.Warning, a.countOut(refusedSpare),
		"spare port cannot join", "spare ports cannot join")
	a.sayCount("at_risk", finding.Warning, atRisk, "port could not join again", "ports could not join again")
	a.sayCount("links_degraded", finding.Warning, len(r.DegradedLinks), "link is degraded", "links are degraded")
	a.sayCount("ports_silent", finding.Warning, len(r.SilentPorts),
		"switch port is up with nobody behind it", "switch ports are up with nobody behind them")
	if r.Multicast != nil && r.Multicast.NearlyFull {
		a.say("multicast_nearly_full", finding.Warning, "multicast LIDs are running out")
	}
	a.sayCount("file_differs", finding.Warning, len(r.Differences), "difference from the file", "differences from the file")
}

// caveatFindings maps the code of a caveat to its own phrase in the summary line. Caveats with other codes share one
// general phrase.
var caveatFindings = map[string]finding.Finding{
	string(subnet.KeyIgnored):       {Code: "key_ignored", Message: "the SA does not accept the key"},
	string(subnet.ManagerRestarted): {Code: "sm_restarted", Message: "the subnet manager restarted during the run"},
	string(subnet.NotAMember):       {Code: "partial_view", Message: "this port cannot see the partition's group"},
	string(subnet.TopologyOnly):     {Code: "partial_view", Message: "a topology does not show who is in a group"},
	string(subnet.JoinsNotAsked):    needsKey,
	string(subnet.MembersNotAsked):  needsKey,
	string(subnet.OnlyJoined):       needsKey,
	string(subnet.LogSpared):        needsKey,
	sinceIsLater:                    {Code: sinceIsLater, Message: "the snapshot of --since is the later one"},
}

var needsKey = finding.Finding{Code: "needs_key", Message: "without the SA's key, not all is asked about each partition"}

func (a *auditor) sayCaveats(severity finding.Severity) {
	general := finding.Finding{Code: "partial_view", Message: "the view is partial"}
	if severity == finding.Unknown {
		general = finding.Finding{Code: "answers_missing", Message: "answers from the SA are missing"}
	}
	said := map[string]bool{}
	for _, caveat := range a.report.Caveats {
		f, named := caveatFindings[caveat.Code]
		if !named {
			f = general
		}
		if caveat.Severity == severity && !said[f.Code] {
			said[f.Code] = true
			a.say(f.Code, severity, f.Message)
		}
	}
}

func (p *Partition) mayLockOut() bool {
	return p.LockedOut == nil || len(p.LockedOut)+p.othersLockedOut > 0
}

// sayMissingGroups adds findings for missing broadcast groups. It is critical if the partition of --pkey has none, and
// a warning if no partition of the asking port has one. Otherwise it warns only of partitions in which this host is a
// full member and uses IP, since the others may be meant only for RDMA. With an expect file it adds nothing, unless
// --pkey names a partition that the file leaves out.
func (a *auditor) sayMissingGroups() {
	const code = string(subnet.NoGroup)
	switch {
	case a.Expect != nil && (a.PKey == 0 || !a.judgesJoins(a.PKey)):
	case a.report.hasNoGroup() && a.PKey != 0:
		a.say(code, finding.Critical, fmt.Sprintf("%v has no broadcast group", a.PKey))
	case a.report.hasNoGroup():
		a.say(code, finding.Warning, "no partition of this port has a broadcast group")
	default:
		for _, p := range a.report.Partitions {
			if p.NoGroup && a.From.IsFull(p.pkey) && slices.Contains(a.From.UsesIP, p.pkey) {
				a.say(code, finding.Warning, p.PKey+" has no broadcast group")
			}
		}
	}
}

func (r *Report) hasNoGroup() bool {
	return r.Partitions != nil && !slices.ContainsFunc(r.Partitions, func(p *Partition) bool { return !p.NoGroup })
}

// countOut counts the ports that are out of a broadcast group for one of the given causes. So that no fault is counted
// twice, it leaves out the expected hosts that are reported as missing, and the partitions that have an entry in the
// expect file. In the other partitions, a watcher with an expect file counts only the ports that the group's rate or
// MTU keeps out.
func (a *auditor) countOut(causes ...cause) int {
	missing := map[string]bool{}
	for _, m := range a.report.Missing {
		missing[hostlist.Key(m.Host)] = true
	}
	return a.report.countPorts(func(p *Partition) []*Port {
		return items.Keep(p.Out, func(port *Port) bool {
			cannotJoin := port.cause() == tooSlow || port.cause() == mtuTooSmall
			matters := a.judgesJoins(p.pkey) || cannotJoin && a.Expect.Partition(p.pkey) == nil
			return matters && slices.Contains(causes, port.cause()) && !missing[hostlist.Key(port.Host)]
		})
	})
}

// countPorts counts the distinct ports that the function list returns for the report's partitions. A port that is
// listed in several partitions counts once.
func (r *Report) countPorts(list func(*Partition) []*Port) int {
	guids := map[string]bool{}
	for _, p := range r.Partitions {
		for _, port := range list(p) {
			guids[port.GUID] = true
		}
	}
	return len(guids)
}

// sayOutsiders adds findings for the hosts of --node that are not on the fabric, or not in the partition of --pkey.
func (a *auditor) sayOutsiders() {
	if names := a.notFound(); names != nil {
		a.say(string(subnet.Absent), finding.Warning, "this port does not see "+hostlist.Describe(names))
	}
	if a.PKey == 0 || len(a.Nodes) == 0 || !a.ShowsIn(a.PKey, subnet.SomeMembers) {
		return
	}
	inside := map[subnet.Machine]bool{}
	for _, port := range a.shown(a.Members(a.PKey).Ports) {
		inside[a.MachineOf(port)] = true
	}
	var outside []*subnet.Port
	for _, pattern := range a.Nodes {
		ports := items.Keep(a.All().Ports, pattern.matchesPort)
		others := items.Keep(ports, func(port *subnet.Port) bool { return !inside[a.MachineOf(port)] })
		// A host list demands that each of its hosts be in the partition. A glob may also match hosts outside the
		// partition, so it is reported only if none of its ports is a member.
		if !pattern.isGlob || len(others) == len(ports) {
			outside = append(outside, others...)
		}
	}
	if outside == nil {
		return
	}
	words := "is not in the group of"
	standing := a.Standing(outside[0].GUID, a.PKey)
	switch {
	case standing.Member == subnet.No:
		words = "is not a member of"
	case standing.Full == subnet.No:
		words = "is not a full member of"
	}
	hosts := subnet.HostsOf(outside)
	if strings.ContainsAny(hosts, ",[") {
		hosts = "each of " + hosts
	}
	a.say(string(subnet.NotInPartition), finding.Warning, fmt.Sprintf("%s %s %v", hosts, words, a.PKey))
}
