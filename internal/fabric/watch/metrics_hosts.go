package watch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// These metrics let an alert name a host. For a healthy host, only host_ports has a series.
var (
	hostPorts = describe("host_ports",
		"Ports that the host has on the fabric; 0 if it is known to be off.", "host")
	unnamedPorts = describe("unnamed_ports",
		"Host ports whose description names no host.")
	hostPortsLost = describe("host_ports_lost",
		"Ports that the host has lost, while it still has another on the fabric.", "host")
	cutOffHost = describe("cut_off_host",
		"The host lost a port together with this switch, in the last day; always 1.", "host", "switch")
	missingHost = describe("missing_host",
		"A host of expect_hosts that is known to have no IPoIB; always 1.", "host", "reason")
	unmet = describe("unmet",
		"Hosts for which something is not as expected; 0 for a fault that concerns no host.", "code", "pkey")
	unjudged = describe("unjudged",
		"Hosts for which that cannot be told; 0 for an expectation that concerns no host.", "code", "pkey")
	unmetHost = describe("unmet_host",
		"The host is not as the expect file says; always 1.", "host", "code", "pkey")
	cannotJoinHost = describe("cannot_join_host",
		"The partition's group refuses the host; always 1.", "host", "pkey", "reason")
	degradedLink = describe("degraded_link",
		"A link that runs below what both of its ends can do; always 1.", "from", "to", "host")
)

// hostLabel returns the value of the label "host": the host's name in the form of hostlist.Key or, for a port that
// names no host, the port's GUID.
func hostLabel(host, guid string) string { return cmp.Or(hostlist.Key(host), guid) }

// addHosts adds the series that count each host's present and lost ports. A host that is off, or that is expected and
// certainly absent, gets a count of 0. It uses the last known state of each port, so that the series do not vanish
// during an audit that sees only a part of the fabric.
func (s series) addHosts(known *subnet.Model, losses []changes.Loss, off offHosts, settings *Settings) {
	s.set(unnamedPorts, 0)
	for _, port := range known.Ports {
		if host := known.HostName(port); host != "" {
			s.add(hostPorts, 1, hostlist.Key(host))
		} else {
			s.add(unnamedPorts, 1)
		}
	}
	for _, loss := range losses {
		if loss.Kind == changes.LostPort && !loss.Unwanted && loss.Host != "" && known.PortsOf(loss.Host) != nil {
			s.add(hostPortsLost, 1, hostlist.Key(loss.Host))
		}
	}

	for host := range off {
		s.add(hostPorts, 0, host)
	}
	notFound := slices.DeleteFunc(settings.namedHosts(), func(host string) bool { return known.PortsOf(host) != nil })
	if len(notFound) == 0 {
		return
	}
	names := expect.NewNames(known)
	for _, host := range notFound {
		if match := names.Host(host); match.State == expect.NotFound && match.Doubt == nil {
			s.add(hostPorts, 0, hostlist.Key(host))
		}
	}
}

// addFaults adds the series about the faults that one audit found: the counts of unmet and unjudged expectations, and
// the series that name the affected hosts and the degraded links.
func (s series) addFaults(last result, outages []changes.Outage, file *expectfile.File) {
	m, r := last.model, last.report
	s.addEntries(unmet, r.Unmet)
	s.addEntries(unjudged, r.Unjudged)
	// Without an expect file, the only expectation is the setting expect_hosts. The hosts that fail it get the series
	// missing_host below, and need no second series.
	if file != nil {
		s.addUnmetHosts(m, r.Unmet)
	}
	for host, reason := range missingHosts(r, outages) {
		s.set(missingHost, 1, host, string(reason))
	}
	for _, link := range r.DegradedLinks {
		s.addDegradedLink(link, m)
	}
	s.addRefusedHosts(m, r.Partitions, file)
}

// addRefusedHosts adds a series for each host with a port whose rate or MTU is too low to join a broadcast group,
// unless another port of that host has joined the group. It skips a partition that, by the expect file, is to have no
// IPoIB. file may be nil.
func (s series) addRefusedHosts(m *subnet.Model, partitions []*audit.Partition, file *expectfile.File) {
	unused := map[string]bool{}
	for _, pkey := range m.OwnPKeys() {
		entry := file.Partition(pkey)
		unused[pkey.String()] = entry != nil && entry.IPoIB == expectfile.NoIPoIB
	}
	open := openPartitionsOf(m)
	for _, p := range partitions {
		if unused[p.PKey] {
			continue
		}
		for _, port := range p.Out {
			if reason := whyOut(port); reason == mcast.PortTooSlow || reason == mcast.MTUTooSmall {
				s.set(cannotJoinHost, 1, hostLabel(port.Host, port.GUID), open.label(p.PKey), string(reason))
			}
		}
	}
}

// addEntries adds a gauge for each fault code and partition, which counts the affected hosts. A host that is in
// several entries with the same code and partition counts once.
func (s series) addEntries(desc *prometheus.Desc, entries []expect.Entry) {
	counted := map[fault]bool{}
	for _, entry := range entries {
		count := entry.HostCount()
		for _, f := range faultsOf(&entry) {
			if counted[f] && f.host != "" {
				count--
			}
			counted[f] = true
		}
		s.add(desc, count, entry.Code, entry.PKey)
	}
}

// addUnmetHosts adds a series for each host that lacks something which the expect file demands. Anyone may read the
// metrics, so it skips the faults that are not in openCodes, such as a host with more access than it should have.
// Slot0Differs is the exception, and is added with an empty pkey label. That label is also empty for a partition whose
// members only the SA's key shows.
func (s series) addUnmetHosts(m *subnet.Model, entries []expect.Entry) {
	open := openPartitionsOf(m)
	for _, entry := range entries {
		pkey := open.label(entry.PKey)
		switch {
		case entry.Code == expect.Slot0Differs:
			pkey = ""
		case !isOpenCode(entry.Code):
			continue
		}
		for _, host := range entry.Hosts {
			s.set(unmetHost, 1, hostlist.Key(host), entry.Code, pkey)
		}
	}
}

// missingHosts returns the reason for each expected host that has no IPoIB, keyed by the hostlist.Key of the host's
// name. For an absent host that disappeared together with its switch, the reason is withSwitch.
func missingHosts(r *audit.Report, outages []changes.Outage) map[string]mcast.Reason {
	reasons := make(map[string]mcast.Reason, len(r.Missing))
	for _, missing := range r.Missing {
		reasons[hostlist.Key(missing.Host)] = missing.Reason
	}
	for _, outage := range outages {
		for _, port := range outage.Ports {
			if host := hostlist.Key(port.Host); reasons[host] == subnet.Absent {
				reasons[host] = withSwitch
			}
		}
	}
	return reasons
}

// addDegradedLink adds the series for a degraded link. A host's end comes first in the labels, and otherwise the ends
// are sorted, so that all watchers give one link the same labels.
func (s series) addDegradedLink(link audit.DegradedLink, m *subnet.Model) {
	type end struct{ name, host string }
	// An end of the link that the SA hides keeps empty labels.
	ends := make([]end, 2)
	for i, e := range link.Ends {
		guid := ipoib.GUIDOf(e.GUID)
		if port := m.Port(guid); port != nil {
			ends[i].name = fmt.Sprintf("%s/%d", m.Label(port.Node, port.NodeGUID), port.Number)
			ends[i].host = hostLabel(m.HostName(port), e.GUID)
		} else {
			ends[i].name = fmt.Sprintf("%s port %d", m.Label(e.Node, guid), e.Number)
		}
	}
	areAlike := len(link.Ends) == 2 && (ends[0].host == "") == (ends[1].host == "")
	if areAlike && ends[0].name > ends[1].name {
		slices.Reverse(ends)
	}
	s.set(degradedLink, 1, ends[0].name, ends[1].name, ends[0].host)
}
