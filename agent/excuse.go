package agent

import (
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// A port that is out of its group is critical, unless the host's IP does not
// depend on it. Only the whole host shows that, so no worker can judge it.

// groupOf returns the report on an interface's group, or nil if its port is not watched.
func (r *hostReport) groupOf(name string) *groupReport {
	for g := range r.groups {
		if slices.ContainsFunc(g.interfaces, func(i Interface) bool { return i.Name == name }) {
			return g
		}
	}
	return nil
}

func (r *hostReport) judgeBonds() {
	r.bonds = host.BondStates(&r.scan.Inventory, func(i Interface) bool {
		g := r.groupOf(i.Name)
		return g != nil && g.Out()
	})
}

// excuseBondMembers tells of each lost member of a bond, and excuses it while the bond works.
func (r *hostReport) excuseBondMembers() {
	if r.bonds == nil {
		return
	}
	covered := host.CoveredByBonds(&r.scan.Inventory, r.bonds)
	needed := func(i Interface) bool { return inUse(i) && covered[i.Name] == nil }
	for g := range r.groups {
		for _, i := range g.interfaces {
			if bond := covered[i.Name]; bond != nil && (g.Out() || slices.Contains(bond.Lost, i.Name)) {
				r.warn(g, bond.Warning())
				if g.Out() && !slices.ContainsFunc(g.interfaces, needed) {
					g.excused = mcast.BondDegraded
				}
			}
		}
	}
	for _, bond := range r.bonds {
		w := bond.Warning()
		for _, name := range bond.Lost {
			switch g := r.groupOf(name); {
			case g == nil, bond.Works(), w.Code == "":
			case g.Out(): // the entry is critical already, so a note is enough
				g.Notes = append(slices.Clip(g.Notes), w.Message+": "+w.Hint)
				r.tellJournal(g, w)
			default:
				r.warn(g, w)
			}
		}
	}
}

// excuseUnusedPorts excuses a port without a cable, if nothing shows that it should have one.
func (r *hostReport) excuseUnusedPorts() {
	for n := range r.ports {
		port := &r.ports[n]
		g := &port.groups[0] // an unused port has no other
		if g.Reason != mcast.LinkDown || port.remembers || r.asksFor(g) || !r.anyGroupWorks() {
			continue
		}
		if w := host.UnusedPort(&r.scan.Inventory, &port.port); w.Code != "" {
			g.excused = w.Code
			r.warn(g, w)
		}
	}
}

// asksFor reports whether the command line or the configuration needs a group.
// An [[expect]] that other interfaces meet does not.
func (r *hostReport) asksFor(g *groupReport) bool {
	f := &g.facts
	return slices.Contains(r.scan.named, f.Interface.Name) ||
		slices.ContainsFunc(r.config.Groups, func(c config.Group) bool { return !c.Optional && c.Claims(f.Port.PortID) }) ||
		slices.ContainsFunc(r.verdicts, func(v verdict) bool { return v.standing == notMet && v.Concerns(f.Interface.Name, f.PKey) })
}

// anyGroupWorks goes by carrier while the SA is silent, so that silence drains no node.
func (r *hostReport) anyGroupWorks() bool {
	for g := range r.groups {
		if g.In() || !g.Out() && slices.ContainsFunc(g.interfaces, hasCarrier) {
			return true
		}
	}
	return false
}

// warn puts a warning before a group's own. Ignoring it hides the warning, but the excuse stays.
func (r *hostReport) warn(g *groupReport, w mcast.Warning) {
	if g.policy.Ignored.Has(w.Code) || w.Code.In(g.Warnings) {
		return
	}
	g.Warnings = slices.Concat([]mcast.Warning{w}, g.Warnings)
	r.tellJournal(g, w)
}

// tellJournal hands the host's journal a warning that no port's journal has seen.
func (r *hostReport) tellJournal(g *groupReport, w mcast.Warning) {
	if !g.policy.Ignored.Has(w.Code) && !slices.Contains(r.acrossPorts, w) {
		r.acrossPorts = append(r.acrossPorts, w)
	}
}
