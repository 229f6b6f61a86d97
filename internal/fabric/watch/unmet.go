package watch

import (
	"cmp"
	"maps"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/expect"
)

// A fault is one unmet expectation of one host. host is empty if the report's entry names no host, as for a missing
// switch or a partition's group.
type fault struct{ code, pkey, host string }

func faultsOf(entry *expect.Entry) []fault {
	if len(entry.Hosts) == 0 {
		return []fault{{code: entry.Code, pkey: entry.PKey}}
	}
	faults := make([]fault, len(entry.Hosts))
	for i, host := range entry.Hosts {
		faults[i] = fault{code: entry.Code, pkey: entry.PKey, host: hostlist.Key(host)}
	}
	return faults
}

// A loggedFault is a fault together with the message that was logged for it. The message is needed because one host may
// have the same fault in two report entries, as when two of its ports are slow in different ways.
type loggedFault struct {
	fault
	message string
}

// logUnmet logs each unmet expectation in a report that has not been logged yet, and each earlier fault that has ended.
func (a *auditor) logUnmet(report *audit.Report) {
	now := map[loggedFault]bool{}
	stillUnmet := map[fault]bool{}
	for _, entry := range report.Unmet {
		isNew := false
		for _, f := range faultsOf(&entry) {
			logged := loggedFault{f, entry.Message}
			isNew = isNew || !a.unmet[logged]
			now[logged] = true
			stillUnmet[f] = true
		}
		if isNew {
			a.say(true, entry.Message, append(faultAttributes("unmet", entry.Code, entry.PKey), "hint", entry.Hint)...)
		}
	}

	mayLast := undecided(report)
	ended := map[fault][]string{} // the hosts whose fault has ended, grouped by the fault's code and P_Key
	for logged := range a.unmet {
		switch {
		case stillUnmet[logged.fault]:
		case mayLast(logged.fault):
			now[logged] = true
		default:
			kind := fault{code: logged.code, pkey: logged.pkey}
			ended[kind] = append(ended[kind], logged.host)
		}
	}
	a.unmet = now
	a.logMet(ended)
}

// undecided returns a function that tells whether a fault which the report does not list may nevertheless still exist.
// That is so if the expectation could not be judged. It is also so if the fault's host is absent or lacks a port,
// because the report then lists only that cause, and not the faults that follow from it.
func undecided(report *audit.Report) func(fault) bool {
	unjudgedHosts := map[string]bool{}
	undecidedCodes := map[string]bool{} // codes that are unjudged, or that a listed fault implies (Entry.Also)
	unjudgedForAll := map[string]bool{} // the codes of unjudged entries that name no host, and so apply to all
	for _, entry := range report.Unjudged {
		undecidedCodes[entry.Code] = true
		if len(entry.Hosts) == 0 {
			unjudgedForAll[entry.Code] = true
		}
		for _, host := range entry.Hosts {
			unjudgedHosts[hostlist.Key(host)] = true
		}
	}
	for _, entry := range report.Unmet {
		for _, code := range entry.Also {
			undecidedCodes[code] = true
		}
	}
	absent := map[string]bool{}
	lacksPort := map[string]bool{}
	for _, entry := range report.Unmet {
		for _, f := range faultsOf(&entry) {
			absent[f.host] = absent[f.host] || f.code == expect.Absent
			lacksPort[f.host] = lacksPort[f.host] || f.code == expect.PortMissing
		}
	}
	return func(f fault) bool {
		if f.host == "" {
			return undecidedCodes[f.code]
		}
		if unjudgedHosts[f.host] || unjudgedForAll[f.code] || absent[f.host] {
			return true
		}
		return lacksPort[f.host] && f.code != expect.Absent
	}
}

func (a *auditor) logMet(ended map[fault][]string) {
	inOrder := func(a, b fault) int { return cmp.Or(cmp.Compare(a.code, b.code), cmp.Compare(a.pkey, b.pkey)) }
	for _, kind := range slices.SortedFunc(maps.Keys(ended), inOrder) {
		message := "an expectation is met again"
		if hosts := slices.DeleteFunc(ended[kind], func(host string) bool { return host == "" }); len(hosts) > 0 {
			message += " for " + hostlist.Describe(hosts)
		}
		a.say(false, message, faultAttributes("met", kind.code, kind.pkey)...)
	}
}

func faultAttributes(name, code, pkey string) []any {
	if pkey == "" {
		return []any{name, code}
	}
	return []any{name, code, "pkey", pkey}
}
