package watch

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// holdFaultsFor is how long the metrics about faults keep their values from the last successful audit while later
// audits fail. So a few lost SA answers do not make an alert resolve and then fire again.
const holdFaultsFor = 10 * time.Minute

// These values of the label "reason" appear only in the metrics, and not in reports. They let alert rules skip a port
// whose host has IPoIB through another port, and a host that the alert for its lost switch already covers.
const (
	spare      mcast.Reason = "spare"       // the port has not joined the broadcast group, but another of its host has
	withSwitch mcast.Reason = "switch_gone" // the host is absent, and so is its switch
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ipoib_agent_fabric_"+name, help, labels, nil)
}

// These series describe the watcher's own audits, and count the changes that they have found.
var (
	interval  = describe("interval_seconds", "The configured time between audits.")
	audited   = describe("audit", "How much the last audit saw; 1 for its state.", "state")
	lastAudit = describe("last_audit_timestamp_seconds", "When the last audit ended that did not fail.")
	changed   = describe("changes_total", "Changes that the watcher has logged.", "kind")
	restarts  = describe("sm_restarts_total", "Times that the master subnet manager restarted or moved.")
)

// These series tell of the ports, switches, groups and subnet managers that the watcher has seen disappear.
var (
	portsGone = describe("ports_gone",
		"Host ports that left this switch in the last day, and have not come back.", "switch")
	switchGone = describe("switch_gone",
		"A switch that left in the last day; the value is the host ports that are gone with it.", "switch")
	groupGone = describe("group_gone",
		"A group that had members and has gone, or gone out of view, in the last day; always 1.", "pkey")
	managersLost = describe("subnet_managers_lost",
		"Subnet managers that stopped in the last day, and have not come back.")
)

// These series have the counts from the last audit.
var (
	ports           = describe("ports", "Host ports that the watcher sees.")
	switches        = describe("switches", "Switches of the fabric.")
	degradedLinks   = describe("degraded_links", "Links that run below what both of their ends can do.")
	multicastLIDs   = describe("multicast_lids", "Multicast LIDs in use, in the watcher's partitions.")
	capacity        = describe("multicast_lid_capacity", "Multicast LIDs that the smallest switch can hold.")
	managers        = describe("subnet_managers", "Subnet managers in this state.", "state")
	members         = describe("group_members", "Ports in the partition's broadcast group.", "pkey")
	portsOut        = describe("ports_out", "Members of the partition that are not in its group.", "pkey", "reason")
	hostsMissing    = describe("hosts_missing", "Hosts of expect_hosts that are known to have no IPoIB.")
	missingByReason = describe("hosts_missing_by_reason", "The same hosts, by their reason.", "reason")
)

func (a *auditor) metrics(settings *Settings, now time.Time) []prometheus.Metric {
	s := series{}
	s.set(interval, settings.Fabric.Interval.Seconds())
	for _, state := range states {
		s.set(audited, 0, string(state))
	}
	if a.last.state != "" {
		s.set(audited, 1, string(a.last.state))
	}
	if !a.lastGood.ended.IsZero() {
		s.set(lastAudit, float64(a.lastGood.ended.UnixMilli())/1e3)
	}
	for _, kind := range changes.Kinds {
		s.setCounter(changed, a.changeCounts[kind], string(kind))
	}
	s.setCounter(restarts, a.restarts)

	outages := changes.Outages(a.history.Losses, now)
	s.addLosses(a.history.Losses, outages, now)
	if known := a.history.Known(); known != nil && known.Shows(subnet.AllPorts) {
		s.addHosts(known, a.history.Losses, a.off, settings)
	}
	if a.last.model != nil {
		s.addCounts(a.last.model, a.last.report)
		s.addMissingCounts(a.last.report, outages)
		for _, p := range a.last.report.Partitions {
			s.addPartition(p)
		}
	}
	if a.lastGood.report != nil && (a.last.state != failed || now.Sub(a.lastGood.ended) <= holdFaultsFor) {
		s.addFaults(a.lastGood, outages, settings.expectFile)
	}
	return s.metrics()
}

func (s series) addLosses(losses []changes.Loss, outages []changes.Outage, now time.Time) {
	bySwitch := map[string]int{}
	for _, port := range changes.Recent(losses, changes.LostPort, now) {
		bySwitch[port.Switch]++
	}
	s.addLargest(portsGone, bySwitch)

	byOutage := map[string]int{}
	for _, outage := range outages {
		byOutage[outage.Switch] += len(outage.Ports)
		for _, port := range outage.Ports {
			s.set(cutOffHost, 1, hostLabel(port.Host, port.GUID), outage.Switch)
		}
	}
	s.addLargest(switchGone, byOutage)

	for _, group := range changes.Recent(losses, changes.LostGroup, now) {
		s.set(groupGone, 1, group.Name)
	}
	s.add(managersLost, len(changes.Recent(losses, changes.LostManager, now)))
}

func (s series) addCounts(m *subnet.Model, r *audit.Report) {
	if m.Shows(subnet.AllPorts) {
		s.add(ports, len(m.Ports))
	}
	if m.Shows(subnet.AllSwitches) {
		s.add(switches, m.Count(subnet.Switch))
	}
	if r.DegradedLinks != nil {
		s.add(degradedLinks, len(r.DegradedLinks))
	}
	if r.Multicast != nil {
		s.add(multicastLIDs, r.Multicast.LIDs)
	}
	if r.Multicast != nil && r.Multicast.Capacity > 0 {
		s.add(capacity, r.Multicast.Capacity)
	}
	if len(r.Managers) > 0 {
		for _, state := range []subnet.ManagerState{subnet.Master, subnet.Standby, subnet.Discovering, subnet.NotActive} {
			s.set(managers, 0, string(state))
		}
	}
	for _, manager := range r.Managers {
		s.add(managers, 1, string(manager.State))
	}
}

func (s series) addPartition(p *audit.Partition) {
	if p.NoGroup {
		s.set(members, 0, p.PKey)
	} else if p.In != nil && len(p.Unknown) == 0 && !p.Limited {
		s.add(members, *p.In, p.PKey)
	}
	if p.AllOut {
		for _, reason := range []mcast.Reason{mcast.PortTooSlow, mcast.MTUTooSmall, subnet.NotJoined, spare} {
			s.set(portsOut, 0, p.PKey, string(reason))
		}
	}
	for _, port := range p.Out {
		s.add(portsOut, 1, p.PKey, string(whyOut(port)))
	}
}

func whyOut(port *audit.Port) mcast.Reason {
	if port.HostIsIn {
		return spare
	}
	return port.Reason
}

func (s series) addMissingCounts(r *audit.Report, outages []changes.Outage) {
	if r.Missing == nil {
		return
	}
	s.add(hostsMissing, len(r.Missing))
	for _, reason := range missingHosts(r, outages) {
		s.add(missingByReason, 1, string(reason))
	}
}
