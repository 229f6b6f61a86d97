package agent

import (
	"fmt"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// When a port's worker or the scan of the host has been stuck for longer than staleAfter, the port's last report is too
// old to trust, and its state is shown as not known.
const staleAfter = 15 * time.Second

// A hostReport is all that the agent knows at one moment. The JSON, the table,
// the metrics and the log show this, and nothing else.
type hostReport struct {
	*settings
	scan     *scan
	version  string
	warnings []finding.Finding
	// acrossPorts has the warnings about groups that were found by comparing all ports, such as a degraded bond. No
	// port's worker has logged them.
	acrossPorts  []finding.Finding
	bonds        []verdict.BondState
	ports        []portReport
	unplaced     *groupReport  // a report on the unreadable interfaces whose port is unknown; may be nil
	expectations []expectation // one for each [[expect]]
}

// A portReport has the state of one port, and the decision about each of its groups. Other goroutines read it, so it is
// never changed once published.
type portReport struct {
	port     mcast.Port
	pcie     []host.Hop
	groups   []groupReport
	lastPass time.Time
	// remembers is true if the port is down, but the agent's state file shows that it has been in a group before. Such
	// a port is not taken for a spare one without a cable.
	remembers bool
	traffic   sa.Counts // the counts of the port's SA requests; filled in when a hostReport is made
}

// A groupReport is the decision about one group, with what it rests on.
type groupReport struct {
	mcast.Decision
	facts      mcast.Facts
	policy     mcast.Policy
	interfaces []Interface
	since      time.Time // when this decision was first made; zero outside the daemon
	askedAt    time.Time
	counts     counts
	excused    mcast.WarningCode // why the host can do without this port in the group, such as a working bond
}

func decide(f mcast.Facts, p mcast.Policy) groupReport {
	return groupReport{Decision: mcast.Decide(f, p), facts: f, policy: p}
}

// pendingReport returns a placeholder report, with the decision "pending", for a port that has not been read yet.
func pendingReport(id mcast.PortID) *portReport {
	port := mcast.Port{PortID: id}
	pending := mcast.Decision{Action: mcast.Wait, Reason: mcast.Pending, Message: "the port is about to be read"}
	return &portReport{port: port, groups: []groupReport{{Decision: pending, facts: mcast.Facts{Port: port}}}}
}

// report makes the decision about each group of the port, and returns the decisions with the port's state. It does not
// change v.
func (v *view) report(now time.Time, daemon bool) *portReport {
	r := &portReport{port: v.port, pcie: v.detail.PCIe, lastPass: v.lastPass}
	r.groups = make([]groupReport, len(v.groups))
	for n, g := range v.groups {
		r.groups[n] = v.reportGroup(g, now, daemon)
	}
	r.remembers = v.port.State <= mcast.Down && len(v.memory.Partitions(v.port.GID.GUID(), now)) > 0
	return r
}

func (v *view) reportGroup(g *group, now time.Time, daemon bool) groupReport {
	facts := v.facts(g, now)
	facts.Noticed = v.noticed(g)
	facts.Needed = v.scan.needs(g.lead())
	facts.CarriesAddress = v.carriesAddress(g)
	facts.Peers = v.peers(g)
	facts.KernelMayRetry = g.history.kernelMayRetry(now)
	if !daemon {
		facts.KernelMayRetry = facts.Answer.Joined
		// Outside the daemon, the remembered group is never updated on disk. Every run would then warn of the same
		// change of the group, so that warning is left out.
		facts.Past.Replaced = mcast.Memory{}
	}
	report := decide(facts, g.policy)
	report.interfaces = g.interfaces
	report.askedAt = g.askedAt
	report.counts = g.history.counts
	if note := v.addressNote(g); note != "" {
		report.Notes = append(report.Notes, note)
	}
	return report
}

// record adds a new report to the history of each group. It then copies from the history into the report how long
// each decision has been unchanged, and the group's counters.
func (v *view) record(r *portReport, now time.Time) {
	for n, g := range v.groups {
		r.groups[n].since = g.history.decided(&r.groups[n], now)
		r.groups[n].counts = g.history.counts
	}
}

// report gathers the ports' latest reports. It asks neither the host nor the SA.
func (a *Agent) report() *hostReport { return a.reportOf(a.roster.Load()) }

func (a *Agent) reportOf(roster *roster) *hostReport {
	s := roster.scan
	r := &hostReport{
		settings: a.settings.Load(),
		scan:     s,
		version:  a.version,
		warnings: s.warnings,
		ports:    make([]portReport, len(roster.workers)),
		unplaced: unplacedReport(s.Interfaces),
	}
	for n, w := range roster.workers {
		r.ports[n] = *w.published.Load()
		r.ports[n].groups = slices.Clone(r.ports[n].groups) // a copy, since the calls below change the groups
		if max(w.busy.elapsed(), a.scanning.elapsed()) > staleAfter {
			r.ports[n] = r.ports[n].stale()
		}
		r.ports[n].traffic = w.session.meter.Read()
	}
	r.judgeBonds()
	for _, e := range r.config.Expectations {
		r.expectations = append(r.expectations, expectation{e, r.judge(e)})
	}
	r.excuseBondMembers()
	r.warnOfBrokenBonds()
	r.excuseUnusedPorts()
	return r
}

// portsAreKnown reports whether the scan could list the host's ports. It is also true of a host that has no adapter
// at all.
func (r *hostReport) portsAreKnown() bool {
	return r.scan.Problem == nil || r.scan.Problem.Reason == mcast.NoDevice
}

// unplacedReport returns a report on the unreadable interfaces whose port is not known, or nil if there are none.
// No port's worker reports on such interfaces, so without this report they would not be shown at all.
func unplacedReport(all []Interface) *groupReport {
	unplaced := slices.DeleteFunc(slices.Clone(all), func(i Interface) bool {
		return i.Unreadable == "" || i.Port != mcast.PortID{} || i.GUID != 0
	})
	if len(unplaced) == 0 {
		return nil
	}
	g := decide(mcast.Facts{Interface: unplaced[0].Interface}, mcast.DefaultPolicy())
	g.interfaces = unplaced
	return &g
}

// stale returns the report to show for a port when the agent is stuck. It keeps the names and the counters of r, and
// says that the state of the port is not known.
func (r *portReport) stale() portReport {
	port := mcast.Port{PortID: r.port.PortID}
	port.Unreadable = fmt.Sprintf("the agent has been stuck for more than %s, "+
		"so what it last knew of this port is too old to trust", staleAfter)
	groups := make([]groupReport, len(r.groups))
	for n, g := range r.groups {
		lead := mcast.Interface{Name: g.facts.Interface.Name, Held: g.facts.Interface.Held, Unreadable: port.Unreadable}
		groups[n] = decide(mcast.Facts{Port: port, PKey: g.facts.PKey, MGID: g.facts.MGID, Interface: lead}, g.policy)
		groups[n].counts = g.counts
	}
	return portReport{port: port, groups: groups, lastPass: r.lastPass}
}

// groups yields the report on each group of the host.
func (r *hostReport) groups(yield func(*groupReport) bool) {
	for p := range r.ports {
		for n := range r.ports[p].groups {
			if !yield(&r.ports[p].groups[n]) {
				return
			}
		}
	}
	if r.unplaced != nil {
		yield(r.unplaced)
	}
}

// trouble says whether the port's state, its P_Key table or both must be polled, so that the agent notices when
// the port's faults end.
func (r *portReport) trouble() (t trouble) {
	for n := range r.groups {
		g := &r.groups[n]
		traits := g.Reason.Traits()
		unreadable := g.Reason == mcast.Unreadable
		t.inPort = t.inPort || traits.InPort || unreadable && r.port.Unreadable+r.port.RateUnreadable != ""
		t.inTable = t.inTable || traits.InTable || unreadable && g.facts.PKeysUnreadable != ""
	}
	return t
}

// sameInterfaces reports whether two reports have the same port state and the same interfaces, so that an [[expect]]
// would have the same result for both.
func sameInterfaces(a, b *portReport) bool {
	return a.port == b.port && slices.EqualFunc(a.groups, b.groups, func(a, b groupReport) bool {
		return slices.Equal(a.interfaces, b.interfaces)
	})
}
