package agent

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/internal/host"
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

var (
	buildInfo  = describe("build_info", "The agent's version; always 1.", "version", "goversion")
	reloadOK   = describe("config_last_reload_successful", "Whether the last attempt to load the configuration succeeded.")
	interval   = describe("config_interval_seconds", "The configured time between passes.")
	portsFound = describe("ports", "RDMA ports found on the watched devices.")

	decision  = ofGroup("decision", "The current decision about a group; always 1.", "decision", "reason")
	decisions = ofGroup("decisions_total", "Times that the decision changed to this one.", "decision", "reason")
	losses    = ofGroup("membership_losses_total", "Times that the port was found out of a group that it had been in.")
	member    = ofGroup("group_member", "Whether the port is in the group; absent while that is not known.")
	groupRate = ofGroup("group_rate_bytes_per_second", "The group's nominal rate.")
	minRate   = ofGroup("min_group_rate_bytes_per_second", "The configured min_group_rate.")
	warning   = ofGroup("warning", "A warning that stands beside the decision; always 1.", "code")
	held      = ofGroup("interface_held", "Whether enforce holds the group's interface down.")

	portInfo    = ofPort("port_info", "The port's identity and its fabric's; always 1.", "guid", "subnet_prefix", "sm_lid")
	portRate    = ofPort("port_rate_bytes_per_second", "The port's nominal rate.")
	portRank    = ofPort("port_rate_rank", "The place of the port's rate in the SM's order, from 1 for the slowest.")
	lastPass    = ofPort("last_pass_timestamp_seconds", "When the port's decisions were last brought up to date.")
	outstanding = ofPort("sa_outstanding_requests", "Requests that are waiting for the SA's answer.")
	queued      = ofPort("sa_queued_requests", "Requests that are waiting for room under max_outstanding.")
	requests    = ofPort("sa_requests_total", "Requests sent to the SA, retries included.", "method", "result")
	dropped     = ofPort("sa_dropped_total", "Datagrams that answered no request.", "cause")
	latency     = ofPort("sa_request_duration_seconds", "How long the SA took over the requests that it answered.")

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

// A collector draws its series from the latest reports, so those of a port or
// group that is gone go with it.
type collector struct{ *Agent }

// Describe sends nothing, which spares the registry a check on every scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out, settings, roster := series{ch: ch}, c.settings.Load(), c.roster.Load()
	out.gauge(buildInfo, 1, c.version, runtime.Version())
	out.gauge(reloadOK, truth(settings.refusal == ""))
	out.gauge(interval, settings.config.Interval.Seconds())
	out.gauge(portsFound, float64(len(roster.workers)))
	for _, w := range roster.workers {
		r := w.report.Load()
		if r == nil {
			continue
		}
		port := out.with(strings.ToValidUTF8(w.id.Device, "\ufffd"), strconv.Itoa(w.id.Number))
		port.port(r)
		if slices.ContainsFunc(r.entries, func(e Entry) bool { return e.PKey != "" }) {
			port.traffic(w.meter.Read())
		}
		for n := range r.entries {
			port.with(r.entries[n].PKey).group(&r.entries[n])
		}
	}
}

// A series sends metrics whose labels begin alike.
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

// known leaves out a zero, which stands for "not known".
func (s series) known(d *prometheus.Desc, value float64) {
	if value != 0 {
		s.gauge(d, value)
	}
}

func (s series) port(r *report) {
	if p := &r.port; p.LinkLayer == mcast.InfiniBand && p.Unreadable == "" {
		s.gauge(portInfo, 1, p.GID.GUID().String(), fmt.Sprintf("0x%016x", p.GID.Prefix()), strconv.Itoa(int(p.SMLID)))
	}
	s.known(portRate, r.port.Gbps*bytesPerGbit)
	s.known(portRank, float64(r.port.Rate().Rank()))
	if !r.lastPass.IsZero() {
		s.gauge(lastPass, float64(r.lastPass.UnixMilli())/1e3)
	}
	for _, hop := range r.pcie {
		s.with(hop.Address).pcie(pcieCurrent, hop.Current)
		s.with(hop.Address).pcie(pcieCapable, hop.Capable)
	}
}

func (s series) pcie(d pcieDescs, link host.PCIeLink) {
	s.gauge(d.speed, link.GTs*1e9)
	s.gauge(d.width, float64(link.Width))
	s.gauge(d.bandwidth, link.Gbps()*bytesPerGbit)
}

func (s series) traffic(c sa.Counts) {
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

func (s series) group(e *Entry) {
	s.gauge(decision, 1, string(e.Action), string(e.Reason))
	for v, n := range e.tally.changes {
		s.counter(decisions, n, string(v.action), string(v.reason))
	}
	for _, w := range e.Warnings {
		s.gauge(warning, 1, string(w.Code))
	}
	if e.PKey == "" {
		return
	}
	if e.Member != nil {
		s.gauge(member, truth(*e.Member))
	}
	s.counter(losses, e.tally.losses)
	s.gauge(held, truth(e.Held))
	s.known(groupRate, e.GroupGbps*bytesPerGbit)
	s.known(minRate, e.MinGbps*bytesPerGbit)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
