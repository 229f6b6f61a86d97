package isolation

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A tenancy says which tenant each port belongs to. A tenant owns whole hosts, since root on a host can use all of
// the host's adapters.
type tenancy struct {
	names *expect.Names

	tenants      map[string]bool
	tenantOf     map[*subnet.Port]string
	tenantOfHost map[string]string // each host's tenant, keyed by hostlist.Key of the host's name
	shared       map[*subnet.Port]bool
	// claimants is for a tenant's host name that several machines claim. It maps each port of those machines to that
	// tenant.
	claimants map[*subnet.Port]string

	// suspects are the ports that may belong to a tenant's host which was not found by its name, as while that host
	// boots and has not yet set its node description.
	suspects map[*subnet.Port]*expect.Doubt
	// An expect.Doubt lists the ports that may belong to a host which was not found. hasSuspects marks each Doubt whose
	// ports have been copied into suspects. Thousands of hosts may share one Doubt, and this avoids copying its ports
	// for each of them.
	hasSuspects map[*expect.Doubt]bool

	// contested has each name of a tenant's host that several machines claim.
	contested []expect.Match
	off       []string // the tenants' hosts that are not on the fabric
	// byDescription has the ports that are a tenant's, or shared, only because of what their host calls itself.
	byDescription map[*subnet.Port]bool
}

func newTenancy(m *subnet.Model, names *expect.Names, file *expectfile.File) *tenancy {
	t := &tenancy{
		names:         names,
		tenants:       map[string]bool{},
		tenantOf:      map[*subnet.Port]string{},
		tenantOfHost:  map[string]string{},
		shared:        map[*subnet.Port]bool{},
		claimants:     map[*subnet.Port]string{},
		suspects:      map[*subnet.Port]*expect.Doubt{},
		hasSuspects:   map[*expect.Doubt]bool{},
		byDescription: map[*subnet.Port]bool{},
	}
	// Hosts that the expect file lists as shared are handled first. Such a host belongs to no tenant, even if it is
	// listed as a member of a tenant's partition.
	settled := map[string]bool{}
	for _, selector := range file.Shared {
		for _, match := range names.Resolve(selector) {
			settled[hostlist.Key(match.Host)] = true
			for _, port := range t.trusted(match) {
				t.shared[port] = true
				t.byDescription[port] = selector.GUID == 0 && !port.Mapped
			}
		}
	}
	byGUID := t.takeGUIDs(m, file)
	for _, p := range file.Partitions {
		if p.Tenant == "" {
			continue
		}
		t.tenants[p.Tenant] = true
		for _, member := range p.Members {
			for _, host := range t.hostsOf(m, member.Selector) {
				if !settled[hostlist.Key(host)] {
					settled[hostlist.Key(host)] = true
					t.takeHost(host, p.Tenant, byGUID)
				}
			}
		}
	}
	return t
}

// takeGUIDs assigns to each tenant the adapters that the expect file gives it by a port's GUID, and returns those
// adapters. Their node descriptions cannot change their owner.
func (t *tenancy) takeGUIDs(m *subnet.Model, file *expectfile.File) map[sa.GUID]string {
	adapters := map[sa.GUID]string{}
	for _, p := range file.Partitions {
		for _, member := range p.Members {
			port := m.Port(member.GUID)
			if p.Tenant != "" && member.GUID != 0 && port != nil && !t.shared[port] && adapters[port.NodeGUID] == "" {
				adapters[port.NodeGUID] = p.Tenant
			}
		}
	}
	for _, port := range m.Ports {
		if tenant := adapters[port.NodeGUID]; tenant != "" && !t.shared[port] {
			t.tenantOf[port] = tenant
		}
	}
	return adapters
}

func (t *tenancy) hostsOf(m *subnet.Model, selector expectfile.Selector) []string {
	if selector.GUID == 0 {
		return selector.Hosts
	}
	if port := m.Port(selector.GUID); port != nil && t.names.HostOf(port) != "" {
		return []string{t.names.HostOf(port)}
	}
	return nil
}

func (t *tenancy) takeHost(host, tenant string, byGUID map[sa.GUID]string) {
	t.tenantOfHost[hostlist.Key(host)] = tenant
	match := t.names.Host(host)
	switch match.State {
	case expect.NotFound:
		t.off = append(t.off, host)
		if match.Doubt != nil && !t.hasSuspects[match.Doubt] {
			t.hasSuspects[match.Doubt] = true
			for _, port := range match.Doubt.Ports {
				t.suspects[port] = match.Doubt
			}
		}
	case expect.Contested:
		t.contested = append(t.contested, match)
		for _, port := range match.Doubt.Ports {
			t.claimants[port] = tenant
		}
	}
	for _, port := range t.trusted(match) {
		if byGUID[port.NodeGUID] == "" && !t.shared[port] {
			t.tenantOf[port] = tenant
			t.byDescription[port] = !port.Mapped
		}
	}
}

// trusted returns the ports of a match whose name can be believed. If the node name map names any port of that host, it
// leaves out the ports that have the name only in their own node description, because root on any host can write any
// description. Otherwise, or if the match is for a GUID, it returns all ports of the match.
func (t *tenancy) trusted(match expect.Match) []*subnet.Port {
	isMapped := func(port *subnet.Port) bool { return port.Mapped }
	isByGUID := len(match.Ports) == 1 && match.Name == match.Ports[0].GUID.String()
	if isByGUID || !slices.ContainsFunc(t.names.Host(match.Host).Ports, isMapped) {
		return match.Ports
	}
	return items.Keep(match.Ports, isMapped)
}
