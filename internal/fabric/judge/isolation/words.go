package isolation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// word returns the report's entry for a leak: who can talk to whom, through which partition, and what change would
// end the leak.
func (p *prover) word(l *leak) expect.Entry {
	name := l.pkey.String()
	if l.entry != nil {
		name = l.entry.String()
	}
	message := fmt.Sprintf("through %s, %s can talk to each other", name, p.describe(l.culprits))
	if others := l.reached(); len(others) > 0 {
		message = fmt.Sprintf("through %s, %s can talk to %s", name, p.describe(l.culprits), p.describe(others))
		if len(leaking(l.culprits)) > 0 {
			message += ", and to each other"
		}
	}
	f := finding.Finding{Code: expect.NotIsolated, Severity: finding.Critical, Message: message, Hint: p.remedy(l)}
	return expect.NewEntry(p.model, f, l.pkey, portsOf(l.culprits))
}

// reached returns the members that are not blamed for a leak themselves, but that the blamed ports can talk to although
// they should not.
func (l *leak) reached() []member {
	isCulprit := map[*subnet.Port]bool{}
	sides, fullSides := map[string]bool{}, map[string]bool{}
	for _, m := range l.culprits {
		isCulprit[m.port] = true
		sides[m.tenant] = true
		if m.full {
			fullSides[m.tenant] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(l.involved), func(m member) bool {
		from := fullSides
		if m.full {
			from = sides
		}
		fromOtherSide := len(from) > 1 || len(from) == 1 && !from[m.tenant]
		return isCulprit[m.port] || !fromOtherSide
	})
}

func (p *prover) remedy(l *leak) string {
	culprits := p.hostsOf(l.culprits)
	reconcile := finding.Reconcile(p.File.Path)
	var hint string
	switch {
	case p.hasTenantsMaster(l):
		return "the master subnet manager must be a full member of 0xffff, so run it on a host that is no tenant's"
	case l.cause == noEntry && l.pkey == sa.DefaultPKey:
		hint = fmt.Sprintf("make %s limited in 0xffff: give it an entry in the expect file whose `full` names only "+
			"shared hosts and the subnet manager; %s", culprits, reconcile)
	case l.cause == noEntry:
		hint = fmt.Sprintf("take %s out of %v: give it an entry in the expect file that leaves that out; %s",
			culprits, l.pkey, reconcile)
	case l.cause == entryAllows && l.entry.Tenant != "":
		hint = fmt.Sprintf("the expect file itself allows that, in the entry at line %d: leave %s out of it",
			l.entry.Line, culprits)
	case l.cause == entryAllows:
		hint = fmt.Sprintf("the expect file itself allows that, in the entry at line %d: make %s limited there",
			l.entry.Line, culprits)
	default:
		hint = fmt.Sprintf("the expect file does not give %s this membership of %v; %s", culprits, l.pkey, reconcile)
	}
	return hint + p.otherExplanations(l)
}

func (p *prover) hasTenantsMaster(l *leak) bool {
	isMaster := func(m member) bool { return m.port.GUID == p.model.MasterGUID() }
	return l.pkey == sa.DefaultPKey && slices.ContainsFunc(l.culprits, isMaster)
}

// otherExplanations returns further sentences for the hint about a leak. They are for blamed ports that may be
// harmless: a server that the expect file should list as shared, or a tenant's own port that has no name at
// present.
func (p *prover) otherExplanations(l *leak) string {
	var servers []member
	unnamed := false
	for _, m := range l.culprits {
		isManager := slices.ContainsFunc(p.model.Managers, func(sm subnet.Manager) bool { return sm.GUID == m.port.GUID })
		needsDefault := l.pkey == sa.DefaultPKey && (isManager || m.port.GUID == p.model.From.GUID)
		switch {
		case m.tenant != "":
		case p.tenancy.names.HostOf(m.port) == "":
			unnamed = true
		case needsDefault || l.cause == entryAllows && m.full:
			servers = append(servers, m)
		}
	}
	words := ""
	if servers != nil {
		words += fmt.Sprintf(". If every tenant may talk to %s, add that to `shared` instead", p.hostsOf(servers))
	}
	if unnamed {
		words += ". If a port with no name is a tenant's own, as in a boot, name it in a node name map instead"
	}
	return words
}

// describe names some members for a message, grouped by tenant: "gpu[01-04] (acme) and login1 (no tenant)".
func (p *prover) describe(members []member) string {
	const mostSides = 4
	sides := map[string][]member{}
	for _, m := range members {
		sides[m.tenant] = append(sides[m.tenant], m)
	}
	tenants := slices.Sorted(maps.Keys(sides))
	if len(tenants) > mostSides {
		if sides[""] == nil {
			return fmt.Sprintf("the hosts of %s tenants (%s)", text.Thousands(len(tenants)), text.List(tenants, mostSides))
		}
		return fmt.Sprintf("the hosts of %s tenants (%s) and %s (no tenant)",
			text.Thousands(len(tenants)-1), text.List(tenants[1:], mostSides), p.hostsOf(sides[""]))
	}
	var words []string
	for _, tenant := range tenants {
		if tenant != "" {
			words = append(words, fmt.Sprintf("%s (%s)", p.hostsOf(sides[tenant]), tenant))
		}
	}
	if sides[""] != nil {
		words = append(words, p.hostsOf(sides[""])+" (no tenant)")
	}
	return strings.Join(words, " and ")
}

// hostsOf names some members in a message. A single member is named with its adapter and switch port, so that it
// can be found. Several members are named only by their hosts.
func (p *prover) hostsOf(members []member) string {
	if len(members) == 1 {
		return expect.NewPort(p.model, members[0].port).String()
	}
	hosts := make([]string, len(members))
	for i, m := range members {
		hosts[i] = p.tenancy.names.HostOf(m.port)
	}
	return brief(hosts)
}

// brief returns host names as a compact list such as "gpu[01-04]", or only their number if the list would be too long
// for a sentence.
func brief(hosts []string) string {
	const longest = 80
	if list := hostlist.Describe(hosts); len(list) <= longest {
		return list
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(hosts)))
	return text.Count(len(distinct), "host", "hosts")
}

func portsOf(members []member) []*subnet.Port {
	ports := make([]*subnet.Port, len(members))
	for i, m := range members {
		ports[i] = m.port
	}
	return ports
}
