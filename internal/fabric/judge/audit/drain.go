package audit

import (
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// HostList returns the hosts that are out or would be, in Slurm's form, and the
// reasons why the list may mislead.
func (r *Report) HostList() (list string, caveats []string) {
	byGUID := map[string]string{}
	var clones []string
	for _, p := range r.Partitions {
		for _, port := range slices.Concat(keep(p.Out, r.isListed), p.LockedOut) {
			if port.nameIsIn {
				clones = append(clones, port.Host)
			} else {
				byGUID[port.GUID] = port.Host
			}
		}
	}
	if clones != nil {
		caveats = append(caveats, "not listed: "+hostlist.Describe(clones)+", because a port that is out has the name of another that is in; --json gives the GUIDs")
	}
	if r.alsoElsewhere != nil {
		caveats = append(caveats, "these are also in a partition that this port is not in, and may have IPoIB there: "+hostlist.Describe(r.alsoElsewhere))
	}
	hosts := slices.Collect(maps.Values(byGUID))
	if unnamed := len(keep(hosts, func(host string) bool { return host == "" })); unnamed > 0 {
		caveats = append(caveats, text.Count(unnamed, "port that is out has", "ports that are out have")+
			" no host name in the node description; --json gives the GUIDs")
	}
	for _, m := range r.Missing {
		hosts = append(hosts, m.Host)
	}
	if r.hasNoGroup() {
		caveats = append(caveats, "there is no broadcast group, so no host is in it")
	}
	for _, p := range r.Partitions {
		waiting := len(keep(p.Out, func(port Port) bool { return r.isListed(port) && port.Reason == subnet.NotJoined }))
		if waiting > 0 && waiting > *p.In && len(r.options.Nodes) == 0 {
			caveats = append(caveats, "most ports have not joined the group of "+p.PKey+". If the subnet manager has just restarted, "+
				"the hosts are still joining: try again in a minute")
		}
	}
	return hostlist.Fold(hosts), append(caveats, r.Doubts()...)
}

// Doubts words what the report has not seen, where that may hide a fault.
func (r *Report) Doubts() (doubts []string) {
	for _, alike := range groupBy(r.Uncertain, (*MissingHost).words) {
		doubts = append(doubts, "not listed: "+namesOf(alike)+", because "+alike[0].words())
	}
	for _, c := range r.Caveats {
		if c.Severity != finding.OK {
			doubts = append(doubts, c.Message)
		}
	}
	return doubts
}

// isListed reports whether a port that is out puts its host on the list.
func (r *Report) isListed(out Port) bool {
	return r.options.Expect == nil && !out.HostIsIn && (out.Reason != subnet.NotJoined || !r.unconfirmed)
}
