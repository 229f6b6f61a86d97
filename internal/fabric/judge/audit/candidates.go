package audit

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// candidates are the hosts that a single audit would put on the list of hosts to drain, before a second audit
// confirms them.
type candidates struct {
	// out has the names of the hosts that are not in their broadcast group, keyed by hostlist.Key of the name.
	out map[string]string
	// lockedOut has the hosts that could not join a group with the rate or MTU of --rate or --mtu.
	lockedOut []string
	among     int      // how many hosts were judged; counted only if some host is out
	remarks   []string // sentences that say why the list of hosts to drain may be misleading
}

// listHosts records in the report which hosts this audit would put on the list of hosts to drain.
func (a *auditor) listHosts() {
	c := &a.report.hosts
	c.out = map[string]string{}
	var hosts []string
	if a.expects() {
		hosts = a.report.verdict.Drain()
		if len(hosts) > 0 {
			c.among = a.countExpected()
		}
		for _, note := range a.report.verdict.Notes {
			if note.Code == expect.InOtherPartition {
				c.remarks = append(c.remarks, note.Sentences())
			}
		}
	} else {
		hosts = a.hostsOut()
		if len(hosts) > 0 {
			c.among = a.countMembers()
		}
	}
	for _, host := range hosts {
		c.out[hostlist.Key(host)] = host
	}
	for _, p := range a.report.Partitions {
		for _, port := range p.LockedOut {
			c.lockedOut = append(c.lockedOut, port.Host)
		}
	}
	unnamed := a.report.countPorts(func(p *Partition) []*Port {
		return slices.Concat(
			items.Keep(p.Out, func(port *Port) bool { return a.isListable(port) && port.booting }),
			items.Keep(p.LockedOut, func(port *Port) bool { return port.Host == "" }),
		)
	})
	if unnamed > 0 {
		c.remarks = append(c.remarks, text.Count(unnamed, "port that is out has", "ports that are out have")+
			" no host name in the node description; --json gives the GUIDs")
	}
	if a.report.hasNoGroup() {
		c.remarks = append(c.remarks, "there is no broadcast group, so no host is in it")
	}
}

// isListable reports whether a port that is out of its group may put its host on the drain list. It may not if another
// port of the host is in the group, or if the user gave an expect file or expected hosts, which then decide the list. A
// port that merely has not joined counts only if the subnet manager is known not to have restarted during the run,
// because a restart drops every port from the group for a while.
func (a *auditor) isListable(out *Port) bool {
	return !a.expects() && !out.HostIsIn && (out.Reason != subnet.NotJoined || a.Shows(subnet.Steady))
}

func (a *auditor) hostsOut() []string {
	var hosts, clones []string
	for _, p := range a.report.Partitions {
		for _, port := range p.Out {
			switch {
			case !a.isListable(port) || port.booting:
			case port.nameIsIn:
				clones = append(clones, port.Host)
			default:
				hosts = append(hosts, port.Host)
			}
		}
	}
	if clones != nil {
		a.report.hosts.remarks = append(a.report.hosts.remarks, "not listed: "+hostlist.Describe(clones)+
			", because a port that is out has the name of another that is in; --json gives the GUIDs")
	}
	return hosts
}

// countMembers counts the hosts in the reported partitions that have a broadcast group. This is the number of hosts
// judged when the user gave no expectations.
func (a *auditor) countMembers() int {
	machines := map[subnet.Machine]bool{}
	counted := map[*subnet.Port]bool{}
	for _, p := range a.report.Partitions {
		if p.Group == nil {
			continue
		}
		for _, port := range a.shown(a.Members(p.pkey).Ports) {
			if !counted[port] {
				counted[port] = true
				machines[a.MachineOf(port)] = true
			}
		}
	}
	return len(machines)
}

// countExpected counts the expected hosts that could be on the drain list. These are the hosts that must be on the
// fabric, and the hosts on the fabric that a partition of the expect file names.
func (a *auditor) countExpected() int {
	hosts := slices.Concat(a.ExpectHosts, a.report.verdict.Drain())
	if a.Expect != nil {
		for _, entry := range a.Expect.Hosts {
			if !entry.Optional && a.PKey == 0 {
				hosts = append(hosts, entry.Names...)
			}
		}
		hosts = append(hosts, a.presentMembers()...)
	}
	keys := map[string]bool{}
	for _, host := range items.Keep(hosts, a.isWanted) {
		keys[hostlist.Key(host)] = true
	}
	return len(keys)
}

// presentMembers returns the hosts on the fabric that the expect file's partitions name. A host may appear more than
// once.
func (a *auditor) presentMembers() []string {
	var ports []*subnet.Port
	for _, p := range a.Expect.Partitions {
		if a.PKey != 0 && a.PKey != p.PKey {
			continue
		}
		for _, member := range p.Members {
			if member.Everyone {
				return a.hostsOf(a.Ports)
			}
			if port := a.Port(member.GUID); port != nil {
				ports = append(ports, port)
			}
			for _, host := range member.Hosts {
				ports = append(ports, a.PortsOf(host)...)
			}
		}
	}
	return a.hostsOf(items.Distinct(ports))
}

func (a *auditor) hostsOf(ports []*subnet.Port) []string {
	var hosts []string
	for _, port := range ports {
		if host := a.HostName(port); host != "" {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
