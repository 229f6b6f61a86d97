package audit

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
)

// hostFaults has the summary's phrase for each fault code that concerns hosts, in the singular and in the plural.
var hostFaults = map[string][2]string{
	expect.Absent:           {"is not on the fabric", "are not on the fabric"},
	expect.PortMissing:      {"lacks a port", "lack a port"},
	expect.PortSlow:         {"has a slow port", "have a slow port"},
	expect.NotInPartition:   {"lacks a membership", "lack a membership"},
	expect.NotFull:          {"lacks a full membership", "lack a full membership"},
	expect.Slot0Differs:     {"has the wrong P_Key in slot 0", "have the wrong P_Key in slot 0"},
	expect.PortTooSlow:      {"is too slow for its group", "are too slow for their group"},
	expect.MTUTooSmall:      {"has too small an MTU for its group", "have too small an MTU for their group"},
	expect.NotJoined:        {"has not joined", "have not joined"},
	expect.UnexpectedMember: {"has a membership too many", "have a membership too many"},
	expect.UnexpectedFull:   {"has a full membership too many", "have a full membership too many"},
	expect.RailsCrossed:     {"has crossed rails", "have crossed rails"},
}

// fabricFaults has the summary's phrase for each fault code that does not concern particular hosts.
var fabricFaults = map[string]string{
	expect.NoGroup:               "a broadcast group is missing",
	expect.NotIsolated:           "tenants are not isolated",
	expect.IsolationUnprotected:  "a tenant could undo the isolation",
	expect.UnexpectedPartition:   "a partition is not in the expect file",
	expect.GroupBelowMinimum:     "a group is too slow",
	expect.GroupMTUTooSmall:      "a group's MTU is too small",
	expect.SwitchesMissing:       "switches are missing",
	expect.SwitchLinksMissing:    "links between switches are missing",
	expect.SubnetManagersMissing: "a subnet manager is missing",
}

// sayUnmet groups the unmet expectations by their fault code. It adds one finding for each group whose highest
// severity is the given one.
func (a *auditor) sayUnmet(severity finding.Severity) {
	r := a.report
	if severity == finding.Critical {
		a.sayMissing()
	}
	if a.Expect == nil {
		return
	}
	for _, entries := range items.GroupBy(r.Unmet, func(e expect.Entry) string { return e.Code }) {
		worst := expect.Verdict{Unmet: entries}
		if worst.Severity() == severity {
			a.say(entries[0].Code, severity, sumUp(entries))
		}
	}
}

// sayMissing adds a finding that counts the hosts of Options.ExpectHosts that have no IPoIB.
func (a *auditor) sayMissing() {
	known, unknown := len(a.report.Missing), 0
	if a.Expect == nil {
		unknown = a.report.countUnidentified()
	}
	words := text.Count(known+unknown, "expected host has no IPoIB", "expected hosts have no IPoIB")
	if unknown > 0 {
		words = "at least " + words
	}
	if known+unknown > 0 {
		a.say("hosts_missing", finding.Critical, words)
	}
}

// countUnidentified returns how many hosts are known to have a fault although the audit cannot name them. It is the sum
// of Entry.AtLeast over the unmet expectations.
func (r *Report) countUnidentified() int {
	count := 0
	for _, entry := range r.Unmet {
		count += entry.AtLeast
	}
	return count
}

// sumUp returns a short phrase for the summary line that covers some entries with the same fault code.
func sumUp(entries []expect.Entry) string {
	const longestList = 30
	code := entries[0].Code
	words, ofHosts := hostFaults[code]
	if !ofHosts {
		return fabricFaults[code]
	}
	var hosts []string
	unnamed := 0
	for _, entry := range entries {
		unnamed += entry.AtLeast
		hosts = append(hosts, entry.Hosts...)
		unnamed += len(items.Keep(entry.Ports, func(port expect.Port) bool { return port.Host == "" }))
	}
	slices.Sort(hosts)
	hosts = slices.Compact(hosts)
	subject := hostlist.Describe(hosts)
	if unnamed > 0 || len(hosts) == 0 || len(subject) > longestList {
		subject = text.Count(max(len(hosts)+unnamed, 1), "host", "hosts")
	}
	if slices.ContainsFunc(entries, func(e expect.Entry) bool { return e.AtLeast > 0 }) {
		subject = "at least " + subject
	}
	if len(hosts)+unnamed <= 1 {
		return subject + " " + words[0]
	}
	return subject + " " + words[1]
}

func (a *auditor) sayUnjudged() {
	r := a.report
	if r.isBlind && a.Expect != nil {
		return
	}
	if len(r.Uncertain) > 0 && r.countUnidentified() > 0 {
		a.say("hosts_uncertain", finding.Unknown, "it cannot be told exactly which")
	} else {
		a.sayCount("hosts_uncertain", finding.Unknown, len(r.Uncertain),
			"expected host cannot be judged", "expected hosts cannot be judged")
	}
	if a.Expect != nil {
		a.sayCount("unjudged", finding.Unknown, len(r.Unjudged),
			"expectation cannot be judged", "expectations cannot be judged")
	}
}
