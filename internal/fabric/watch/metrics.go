package watch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// mostNamed bounds the series that name a host or a switch.
const mostNamed = 20

// These reasons are the metrics' own. With them, one cause gives one alert.
const (
	spare      mcast.Reason = "spare"       // the port is out, but another of its host is in
	withSwitch mcast.Reason = "switch_gone" // the host is absent, and so is its switch
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ipoib_agent_fabric_"+name, help, labels, nil)
}

var (
	interval  = describe("interval_seconds", "The configured time between audits.")
	audited   = describe("audit", "How much the last audit saw; 1 for its state.", "state")
	lastAudit = describe("last_audit_timestamp_seconds", "When the last audit ended that did not fail.")
	changed   = describe("changes_total", "Changes that the watcher has logged.", "kind")
	restarts  = describe("sm_restarts_total", "Times that the master subnet manager restarted or moved.")

	portsGone    = describe("ports_gone", "Host ports that left this switch in the last day, and have not come back.", "switch")
	switchGone   = describe("switch_gone", "A switch that left in the last day; the value is the host ports that are gone with it.", "switch")
	groupGone    = describe("group_gone", "A group that had members and has gone, or gone out of view, in the last day; always 1.", "pkey")
	managersLost = describe("subnet_managers_lost", "Subnet managers that stopped in the last day, and have not come back.")

	ports         = describe("ports", "Host ports that the watcher sees.")
	switches      = describe("switches", "Switches of the fabric.")
	degradedLinks = describe("degraded_links", "Links that run below what both of their ends can do.")
	multicastLIDs = describe("multicast_lids", "Multicast LIDs in use, in the watcher's partitions.")
	capacity      = describe("multicast_lid_capacity", "Multicast LIDs that the smallest switch can hold.")
	managers      = describe("subnet_managers", "Subnet managers in this state.", "state")
	members       = describe("group_members", "Ports in the partition's broadcast group.", "pkey")
	portsOut      = describe("ports_out", "Members of the partition that are not in its group.", "pkey", "reason")

	hostsMissing    = describe("hosts_missing", "Hosts of expect_hosts that are known to have no IPoIB.")
	missingByReason = describe("hosts_missing_by_reason", "The same hosts, by their reason.", "reason")
	missingHost     = describe("missing_host", "One of the first 20 of those hosts; always 1.", "host", "reason")
)

// series gathers metrics. What is not known gets no series, rather than a zero.
type series []prometheus.Metric

func (s *series) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	*s = append(*s, prometheus.MustNewConstMetric(desc, kind, value, labels...))
}

func (s *series) gauge(desc *prometheus.Desc, n int, labels ...string) {
	s.add(desc, prometheus.GaugeValue, float64(n), labels...)
}

func (d *duty) metrics(cfg *config.Config, now time.Time) (s series) {
	s.add(interval, prometheus.GaugeValue, cfg.Fabric.Interval.Seconds())
	for _, state := range states {
		s.gauge(audited, map[bool]int{true: 1}[state == d.state], string(state))
	}
	if !d.lastSeen.IsZero() {
		s.add(lastAudit, prometheus.GaugeValue, float64(d.lastSeen.UnixMilli())/1e3)
	}
	for _, kind := range changes.Kinds {
		s.add(changed, prometheus.CounterValue, float64(d.counts[kind]), string(kind))
	}
	s.add(restarts, prometheus.CounterValue, float64(d.restarts))

	outages := changes.Outages(d.history.Losses, now)
	s.losses(d.history.Losses, outages, now)
	if d.snapshot != nil {
		s.fabric(d.snapshot, d.report)
		s.missing(d.report.Missing, outages)
		for _, p := range d.report.Partitions {
			s.partition(p)
		}
	}
	return s
}

func (s *series) losses(losses []changes.Loss, outages []changes.Outage, now time.Time) {
	bySwitch, byOutage := map[string]int{}, map[string]int{}
	for _, port := range changes.Recent(losses, changes.LostPort, now) {
		bySwitch[port.Switch]++
	}
	for _, outage := range outages {
		byOutage[outage.Switch] += len(outage.Ports)
	}
	s.bounded(portsGone, bySwitch)
	s.bounded(switchGone, byOutage)
	for _, group := range changes.Recent(losses, changes.LostGroup, now) {
		s.gauge(groupGone, 1, group.Name)
	}
	s.gauge(managersLost, len(changes.Recent(losses, changes.LostManager, now)))
}

// bounded names the switches with the largest counts, and adds up the rest.
func (s *series) bounded(desc *prometheus.Desc, counts map[string]int) {
	const others = "(others)"
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	shown := map[string]int{}
	for n, name := range names {
		if n < mostNamed {
			shown[name] += counts[name]
		} else {
			shown[others] += counts[name]
		}
	}
	for name, count := range shown {
		s.gauge(desc, count, name)
	}
}

func (s *series) fabric(snapshot *subnet.Snapshot, r *audit.Report) {
	if snapshot.ShowsAllPorts() {
		s.gauge(ports, len(snapshot.Ports))
	}
	if snapshot.ShowsAllPorts() && !snapshot.Lacks(subnet.HiddenSwitches) {
		s.gauge(switches, snapshot.Count(subnet.Switch))
	}
	if r.DegradedLinks != nil {
		s.gauge(degradedLinks, len(r.DegradedLinks))
	}
	if r.Multicast != nil {
		s.gauge(multicastLIDs, r.Multicast.LIDs)
	}
	if r.Multicast != nil && r.Multicast.Capacity > 0 {
		s.gauge(capacity, r.Multicast.Capacity)
	}
	if len(r.Managers) > 0 {
		byState := map[subnet.ManagerState]int{subnet.Master: 0, subnet.Standby: 0, subnet.Discovering: 0, subnet.NotActive: 0}
		for _, m := range r.Managers {
			byState[m.State]++
		}
		for state, n := range byState {
			s.gauge(managers, n, string(state))
		}
	}
}

func (s *series) partition(p *audit.Partition) {
	if p.NoGroup {
		s.gauge(members, 0, p.PKey)
	} else if p.In != nil && len(p.Unknown) == 0 && !p.Limited {
		s.gauge(members, *p.In, p.PKey)
	}
	byReason := map[mcast.Reason]int{}
	if p.AllOut {
		byReason = map[mcast.Reason]int{mcast.PortTooSlow: 0, mcast.MTUTooSmall: 0, subnet.NotJoined: 0, spare: 0}
	}
	for _, port := range p.Out {
		if port.HostIsIn {
			port.Reason = spare
		}
		byReason[port.Reason]++
	}
	for reason, n := range byReason {
		s.gauge(portsOut, n, p.PKey, string(reason))
	}
}

func (s *series) missing(hosts []audit.MissingHost, outages []changes.Outage) {
	if hosts == nil {
		return
	}
	cutOff := map[string]bool{}
	for _, outage := range outages {
		for _, port := range outage.Ports {
			cutOff[hostlist.Key(port.Host)] = true
		}
	}
	hosts, byReason := slices.Clone(hosts), map[mcast.Reason]int{}
	for i, m := range hosts {
		if m.Reason == subnet.Absent && cutOff[hostlist.Key(m.Host)] {
			hosts[i].Reason = withSwitch
		}
		byReason[hosts[i].Reason]++
	}
	s.gauge(hostsMissing, len(hosts))
	for reason, n := range byReason {
		s.gauge(missingByReason, n, string(reason))
	}
	// The rarest reason comes first, so that a dead switch hides no host that has a cause of its own.
	slices.SortStableFunc(hosts, func(a, b audit.MissingHost) int { return byReason[a.Reason] - byReason[b.Reason] })
	for _, m := range hosts[:min(len(hosts), mostNamed)] {
		s.gauge(missingHost, 1, hostlist.Key(m.Host), string(m.Reason))
	}
}
