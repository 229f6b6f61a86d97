package agent

import (
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// A port that is out of its group is a critical fault, unless the host's IP does not depend on that port. This file
// "excuses" such a port, so that it is only a warning. That needs a view of the whole host, which the worker of a
// single port does not have.

// groupsByInterface returns the report on each interface's group. An interface whose
// port is not watched has none.
func (r *hostReport) groupsByInterface() map[string]*groupReport {
	groups := make(map[string]*groupReport)
	for g := range r.groups {
		for _, i := range g.interfaces {
			groups[i.Name] = g
		}
	}
	return groups
}

func (r *hostReport) judgeBonds() {
	if len(r.scan.Network.Bonds) == 0 {
		return
	}
	groups := r.groupsByInterface()
	r.bonds = verdict.BondStates(&r.scan.Inventory, func(i Interface) bool {
		return groups[i.Name] != nil && groups[i.Name].Out()
	})
}

// excuseBondMembers warns of each bond member that has failed while its bond still works. If that member's port is
// out of its group, and no other interface needs the group, it marks the group as excused, which means not critical.
func (r *hostReport) excuseBondMembers() {
	if r.bonds == nil {
		return
	}
	covered := verdict.CoveredByBonds(&r.scan.Inventory, r.bonds)
	needed := func(i Interface) bool { return inUse(i) && covered[i.Name] == nil }
	for g := range r.groups {
		for _, i := range g.interfaces {
			bond := covered[i.Name]
			if bond == nil || !g.Out() && !slices.Contains(bond.Lost, i.Name) {
				continue
			}
			r.warn(g, bond.Degraded())
			if g.Out() && !slices.ContainsFunc(g.interfaces, needed) {
				g.excused = mcast.BondDegraded
			}
		}
	}
}

// warnOfBrokenBonds finds the bonds that cannot send. It adds a warning or a note about such a bond to the group
// report of each member that has failed.
func (r *hostReport) warnOfBrokenBonds() {
	if r.bonds == nil {
		return
	}
	groups := r.groupsByInterface()
	for _, bond := range r.bonds {
		degraded := bond.Degraded()
		if bond.Works() || degraded.Code == "" {
			continue
		}
		for _, name := range bond.Lost {
			g := groups[name]
			switch {
			case g == nil:
			case g.Out(): // the port is out of its group, which is critical already, so a note is enough
				g.Notes = append(slices.Clip(g.Notes), degraded.Message+": "+degraded.Hint)
				r.tellJournal(g, degraded)
			default:
				r.warn(g, degraded)
			}
		}
	}
}

// excuseUnusedPorts lowers the fault of a port whose link is down from critical to a warning, if another port works and
// this one seems to be a spare: it has never been in a group or had carrier, its one interface has no IP address and no
// bond, and the user has not asked for it.
func (r *hostReport) excuseUnusedPorts() {
	if !r.anyGroupWorks() {
		return
	}
	for n := range r.ports {
		port := &r.ports[n]
		g := &port.groups[0] // a port counts as unused only if it has a single interface, so its first group is enough
		if g.Reason != mcast.LinkDown || port.remembers || r.asksFor(g) {
			continue
		}
		if w := verdict.UnusedPort(&r.scan.Inventory, &port.port); w.Code != "" {
			g.excused = mcast.UnusedPort
			r.warn(g, w)
		}
	}
}

// asksFor reports whether the user has asked for the group g: its interface is named on the command line, a [[group]]
// table that is not optional covers its port, or an unmet [[expect]] concerns its interface.
func (r *hostReport) asksFor(g *groupReport) bool {
	f := &g.facts
	claims := func(c config.Group) bool { return !c.Optional && c.Claims(f.Port.PortID) }
	misses := func(e expectation) bool { return e.isUnmet() && e.Concerns(f.Interface.Name, f.PKey) }
	return slices.Contains(r.scan.named, f.Interface.Name) ||
		slices.ContainsFunc(r.config.Groups, claims) ||
		slices.ContainsFunc(r.expectations, misses)
}

// anyGroupWorks reports whether any port is a member of a broadcast group. If the SA has not said whether a port is a
// member, an interface with carrier counts as proof. Otherwise an SA that does not answer could make the host's result
// critical, and a job scheduler would take the host out of service.
func (r *hostReport) anyGroupWorks() bool {
	hasCarrier := func(i Interface) bool { return i.HasCarrier() }
	for g := range r.groups {
		if g.In() || !g.Out() && slices.ContainsFunc(g.interfaces, hasCarrier) {
			return true
		}
	}
	return false
}

// warn puts a warning before a group's other warnings, and queues it for the log. It does nothing if the group's policy
// ignores the warning, or if the group already has one with that code.
func (r *hostReport) warn(g *groupReport, w finding.Finding) {
	if g.policy.Ignored.Has(mcast.CodeOf(w)) || mcast.CodeOf(w).In(g.Warnings) {
		return
	}
	g.Warnings = slices.Concat([]finding.Finding{w}, g.Warnings)
	r.tellJournal(g, w)
}

// tellJournal queues a warning about a group for the log, unless the group's policy ignores it. The port's worker
// cannot have logged it, since the warning comes from a look at the whole host.
func (r *hostReport) tellJournal(g *groupReport, w finding.Finding) {
	if !g.policy.Ignored.Has(mcast.CodeOf(w)) && !slices.Contains(r.acrossPorts, w) {
		r.acrossPorts = append(r.acrossPorts, w)
	}
}
