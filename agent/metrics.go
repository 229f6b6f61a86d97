package agent

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const bytesPerGbit = 1e9 / 8

// Metrics returns the agent's metrics. Gathering them asks neither the host nor the SA.
func (a *Agent) Metrics() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{a})
	return registry
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ipoib_agent_"+name, help, labels, nil)
}

func ofPort(name, help string, labels ...string) *prometheus.Desc {
	return describe(name, help, append([]string{"device", "port"}, labels...)...)
}

func ofGroup(name, help string, labels ...string) *prometheus.Desc {
	return ofPort(name, help, append([]string{"pkey"}, labels...)...)
}

// These describe the Prometheus metrics about the host as a whole.
var (
	buildInfo = describe("build_info",
		"The agent's version; always 1.", "version", "goversion")
	reloadOK = describe("config_last_reload_successful",
		"Whether the last attempt to load the configuration succeeded.")
	interval = describe("config_interval_seconds",
		"The configured time between passes.")
	portsFound = describe("ports",
		"RDMA ports found on the watched devices.")
	expected = describe("expectation_met",
		"Whether the host has what an [[expect]] asks for; absent while that is not known.", "expect")
	lastMember = describe("last_member_timestamp_seconds",
		"When any port was last seen in a group; absent if none has been since the daemon started.")
)

// These describe the Prometheus metrics that are exported for each broadcast group of each port.
var (
	decision = ofGroup("decision",
		"The current decision about a group; always 1.", "decision", "reason")
	decisions = ofGroup("decisions_total",
		"Times that the decision changed to this one.", "decision", "reason")
	losses = ofGroup("membership_losses_total",
		"Times that the port was found out of a group that it had been in.")
	member = ofGroup("group_member",
		"Whether the port is in the group; absent while that is not known.")
	excused = ofGroup("group_excused",
		"The port is out of the group, but the host's IP does not depend on it; always 1.", "code")
	fullMember = ofGroup("partition_full_member",
		"Whether the port is a full member of the partition, or a limited one; absent if it is not known to be either.")
	groupRate = ofGroup("group_rate_bytes_per_second",
		"The group's nominal rate.")
	minRate = ofGroup("min_group_rate_bytes_per_second",
		"The configured min_group_rate.")
	warning = ofGroup("warning",
		"A warning that stands beside the decision; always 1.", "code")
	held = ofGroup("interface_held",
		"Whether enforce holds the group's interface down.")
	creates = ofGroup("groups_created_total",
		"Times that this host created the group.")
	groupChanges = ofGroup("group_changes_total",
		"Times that the group was found with another rate, MTU, Q_Key or SL than before.")
	groupMTU = ofGroup("group_mtu_bytes",
		"The group's MTU.")
	groupInfo = ofGroup("group_info",
		"The group's Q_Key, service level and multicast LID; always 1.", "qkey", "sl", "mlid")
	interfaceMTU = ofGroup("interface_mtu_bytes",
		"The MTU of the group's interface.")
	interfaceInfo = ofGroup("interface_info",
		"The name and mode of the group's interface; always 1.", "interface", "mode")
	unanswered = ofGroup("limited_unanswered",
		"The port is a limited member, and no neighbour that it has tried answers; always 1.")
)

// These describe the Prometheus metrics that are exported for each port.
var (
	portInfo = ofPort("port_info",
		"The port's identity and its fabric's; always 1.", "guid", "subnet_prefix", "sm_lid")
	portRate = ofPort("port_rate_bytes_per_second",
		"The port's nominal rate.")
	portRank = ofPort("port_rate_rank",
		"The place of the port's rate in the SM's order, from 1 for the slowest.")
	lastPass = ofPort("last_pass_timestamp_seconds",
		"When the port's decisions were last brought up to date.")
	outstanding = ofPort("sa_outstanding_requests",
		"Requests that are waiting for the SA's answer.")
	queued = ofPort("sa_queued_requests",
		"Requests that are waiting for room under max_outstanding.")
	requests = ofPort("sa_requests_total",
		"Requests sent to the SA, retries included.", "method", "result")
	dropped = ofPort("sa_dropped_total",
		"Datagrams that answered no request.", "cause")
	latency = ofPort("sa_request_duration_seconds",
		"How long the SA took over the requests that it answered.")

	pcieCurrent = describePCIe("pcie_", "as it trained")
	pcieCapable = describePCIe("pcie_capable_", "that both of its ends can do")
)

type pcieDescs struct{ speed, width, bandwidth *prometheus.Desc }

func describePCIe(prefix, which string) pcieDescs {
	of := " of a PCIe link above the adapter, " + which + "."
	return pcieDescs{
		ofPort(prefix+"speed_transfers_per_second", "The lane speed"+of, "hop"),
		ofPort(prefix+"width_lanes", "The width"+of, "hop"),
		ofPort(prefix+"bandwidth_bytes_per_second", "The bandwidth"+of, "hop"),
	}
}

// A collector builds the Prometheus series anew from the latest reports at each scrape. So when a port or a group
// disappears, its series disappear too.
type collector struct{ agent *Agent }

// Describe sends no descriptions. That makes the collector "unchecked", so the Prometheus registry does not compare
// the metrics with their descriptions at every scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out := series{ch: ch}
	r := c.agent.report()
	out.gauge(buildInfo, 1, c.agent.version, runtime.Version())
	out.gauge(reloadOK, truth(r.reloadError == ""))
	out.gauge(interval, r.config.Interval.Seconds())
	if r.portsAreKnown() {
		out.gauge(portsFound, float64(len(r.ports)))
	}
	if at := c.agent.lastMember.Load(); at != nil {
		out.timestamp(lastMember, *at)
	}
	for _, e := range r.expectations {
		if !e.isUnjudged() {
			out.gauge(expected, truth(!e.isUnmet()), label(e.String()))
		}
	}
	noPort := out.with("", "", "")
	noPort.warnings(r.warnings)
	if r.unplaced != nil {
		noPort.group(r.unplaced)
	}
	for n := range r.ports {
		port := &r.ports[n]
		out.with(label(port.port.Device), strconv.Itoa(port.port.Number)).port(port)
	}
	out.partitions(r.ports)
}

// label turns text from outside into valid UTF-8, which a label's value must be.
func label(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

// A series sends metrics to Prometheus's channel ch, and puts the same label values, such as a port's device and
// number, before each metric's own.
type series struct {
	ch     chan<- prometheus.Metric
	labels []string
}

func (s series) with(labels ...string) series { return series{s.ch, slices.Concat(s.labels, labels)} }

func (s series) gauge(d *prometheus.Desc, value float64, labels ...string) {
	s.ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, slices.Concat(s.labels, labels)...)
}

func (s series) counter(d *prometheus.Desc, value uint64, labels ...string) {
	s.ch <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), slices.Concat(s.labels, labels)...)
}

func (s series) timestamp(d *prometheus.Desc, at time.Time) { s.gauge(d, float64(at.UnixMilli())/1e3) }

// known sends a gauge unless its value is zero, which stands for "not known".
func (s series) known(d *prometheus.Desc, value float64) {
	if value != 0 {
		s.gauge(d, value)
	}
}

func (s series) port(r *portReport) {
	if p := &r.port; p.LinkLayer == mcast.InfiniBand && p.Unreadable == "" {
		s.gauge(portInfo, 1, p.GID.GUID().String(), formatPrefix(p.GID.Prefix()), strconv.Itoa(int(p.SMLID)))
	}
	s.known(portRate, r.port.Gbps*bytesPerGbit)
	s.known(portRank, float64(r.port.Rate().Rank()))
	if !r.lastPass.IsZero() {
		s.timestamp(lastPass, r.lastPass)
	}
	for _, hop := range r.pcie {
		s.with(hop.Address).pcie(pcieCurrent, hop.Current)
		s.with(hop.Address).pcie(pcieCapable, hop.Capable)
	}
	if slices.ContainsFunc(r.groups, func(g groupReport) bool { return g.facts.PKey != 0 }) {
		s.traffic(&r.traffic)
	}
	for n := range r.groups {
		g := &r.groups[n]
		pkey := ""
		if g.facts.PKey != 0 {
			pkey = g.facts.PKey.String()
		}
		s.with(pkey).group(g)
	}
}

func (s series) pcie(d pcieDescs, link host.PCIeLink) {
	s.gauge(d.speed, link.GTs*1e9)
	s.gauge(d.width, float64(link.Width))
	s.gauge(d.bandwidth, link.Gbps()*bytesPerGbit)
}

func (s series) traffic(c *sa.Counts) {
	s.gauge(outstanding, float64(c.Outstanding))
	s.gauge(queued, float64(c.Queued))
	for result := range c.Gets {
		s.counter(requests, c.Gets[result], "get", sa.Result(result).String())
		s.counter(requests, c.Sets[result], "set", sa.Result(result).String())
	}
	for cause, n := range c.Dropped {
		s.counter(dropped, n, sa.Drop(cause).String())
	}
	count, sum, buckets := c.Latency()
	s.ch <- prometheus.MustNewConstHistogram(latency, count, sum, buckets, s.labels...)
}

func (s series) warnings(all []finding.Finding) {
	for _, w := range all {
		s.gauge(warning, 1, w.Code)
	}
}

func (s series) group(g *groupReport) {
	s.gauge(decision, 1, string(g.Action), string(g.Reason))
	for o, n := range g.counts.decisions {
		s.counter(decisions, n, string(o.action), string(o.reason))
	}
	s.warnings(g.Warnings)
	if g.facts.PKey == 0 {
		return
	}
	if g.Member != nil {
		s.gauge(member, truth(*g.Member))
	}
	if g.excused != "" {
		s.gauge(excused, 1, string(g.excused))
	}
	if is := g.facts.Membership(); is != "" {
		s.gauge(fullMember, truth(is == mcast.Full))
	}
	if g.facts.Unanswered() && g.Action != mcast.Skip {
		s.gauge(unanswered, 1)
	}
	s.counter(losses, g.counts.losses)
	s.counter(creates, g.counts.creates)
	s.counter(groupChanges, g.counts.changes)
	s.known(minRate, g.policy.MinRate.Gbps()*bytesPerGbit)
	if group := g.facts.Answer.Group; group != nil {
		s.known(groupRate, group.Rate.Gbps()*bytesPerGbit)
		s.known(groupMTU, float64(group.MTU.Bytes()))
		s.gauge(groupInfo, 1, ipoib.FormatQKey(group.QKey), strconv.Itoa(int(group.SL)), formatMLID(group.MLID))
	}
	i := &g.facts.Interface
	s.gauge(held, truth(i.Held))
	s.known(interfaceMTU, float64(i.MTU))
	if i.Name != "" {
		s.gauge(interfaceInfo, 1, label(i.Name), label(i.Mode))
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
