package isolation

import (
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// Owners says, by GUID, which tenant each port belongs to and which ports are shared, exactly as Judge decides it.
// It also has the GUIDs that the expect file gives and the fabric lacks. In the zero Owners, no port belongs to a
// tenant.
type Owners struct {
	TenantOf map[sa.GUID]string
	Shared   map[sa.GUID]bool
}

// FindOwners returns which tenant each port belongs to, and which ports are shared. Package plan uses it to check an
// edit, so that it agrees with what Judge will say once the edit is made.
func FindOwners(m *subnet.Model, names *expect.Names, file *expectfile.File) Owners {
	t := newTenancy(m, names, file)
	owners := Owners{TenantOf: map[sa.GUID]string{}, Shared: map[sa.GUID]bool{}}
	for port, tenant := range t.tenantOf {
		owners.TenantOf[port.GUID] = tenant
	}
	for port := range t.shared {
		owners.Shared[port.GUID] = true
	}
	isAbsent := func(guid sa.GUID) bool { return guid != 0 && m.Port(guid) == nil }
	for _, selector := range file.Shared {
		if isAbsent(selector.GUID) {
			owners.Shared[selector.GUID] = true
		}
	}
	for _, p := range file.Partitions {
		for _, member := range p.Members {
			if p.Tenant != "" && isAbsent(member.GUID) && !owners.Shared[member.GUID] {
				owners.TenantOf[member.GUID] = p.Tenant
			}
		}
	}
	return owners
}
