package audit

import (
	"maps"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// candidates are the hosts that one look would put on a drain list.
type candidates struct {
	out       map[string]string // the hosts that are out, by hostlist.Key
	lockedOut []string          // those that the tried rate or MTU would lock out
	among     int               // how many hosts were judged
	remarks   []string          // why the list may mislead
}

// listHosts finds the candidates for a drain list.
func (a *auditor) listHosts() {
	c := &a.report.hosts
	c.out = map[string]string{}
	var hosts []string
	if a.expects() {
		hosts = a.report.verdict.Drain()
		c.among = a.countExpected()
		a.remarkOnOtherPartitions()
	} else {
		hosts = a.hostsOut()
		c.among = a.countMembers()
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

// isListable reports whether a port that is out speaks against its host. Without a second
// look at the subnet manager, one that has not joined may only have been caught by a restart.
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

// countMembers counts the hosts in those of the listed partitions that have a group.
func (a *auditor) countMembers() int {
	ports := map[*subnet.Port]bool{}
	for _, p := range a.report.Partitions {
		if p.Group == nil {
			continue
		}
		members := a.Members(p.pkey).Ports
		if len(members) == len(a.Ports) {
			return a.countMachines(members)
		}
		for _, port := range members {
			ports[port] = true
		}
	}
	return a.countMachines(slices.Collect(maps.Keys(ports)))
}

func (a *auditor) countMachines(ports []*subnet.Port) int {
	machines := map[subnet.Machine]bool{}
	for _, port := range ports {
		machines[a.MachineOf(port)] = true
	}
	return len(machines)
}

// countExpected counts the hosts that must be there, or are. An expect file may also name
// its ports by GUID or as "*", so for it every host on the fabric counts.
func (a *auditor) countExpected() int {
	hosts := map[string]bool{}
	for _, host := range a.ExpectHosts {
		hosts[hostlist.Key(host)] = true
	}
	if a.Expect == nil {
		return len(hosts)
	}
	for _, entry := range a.Expect.Hosts {
		for _, host := range entry.Names {
			if !entry.Optional {
				hosts[hostlist.Key(host)] = true
			}
		}
	}
	for _, port := range a.Ports {
		if host := subnet.HostOf(port.Node); host != "" {
			hosts[hostlist.Key(host)] = true
		}
	}
	return len(hosts)
}

// remarkOnOtherPartitions names the hosts without IPoIB here that may have it where the
// viewpoint cannot see. Only the SA's key shows that, so it changes no verdict.
func (a *auditor) remarkOnOtherPartitions() {
	isForeign := func(key sa.PKey) bool { return key.Base() != 0 && !a.From.IsIn(key) }
	var hosts []string
	for _, m := range a.report.Missing {
		elsewhere := slices.ContainsFunc(a.PortsOf(m.Host), func(port *subnet.Port) bool {
			return slices.ContainsFunc(a.Table(port.GUID), isForeign)
		})
		if elsewhere && a.PKey == 0 && m.Reason != expect.Absent {
			hosts = append(hosts, m.Host)
		}
	}
	if hosts != nil {
		a.report.hosts.remarks = append(a.report.hosts.remarks,
			"these are also in a partition that this port is not in, and may have IPoIB there: "+hostlist.Describe(hosts))
	}
}
