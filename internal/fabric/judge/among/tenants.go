package among

import (
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/judge/isolation"
	"ipoib-agent/internal/fabric/subnet"
)

// judgeTenants handles a set whose hosts belong to several tenants of the expect file. Such hosts are not meant to
// talk, so it replaces the hints that would connect them, and adds a note if they do have a path.
func (j *judge) judgeTenants() {
	if !j.Expect.HasTenants() {
		return
	}
	owners := isolation.FindOwners(j.Fabric, j.names, j.Expect)
	tenants := map[string]bool{}
	for _, port := range j.set.Ports {
		tenants[owners.TenantOf[port.GUID]] = true
	}
	delete(tenants, "")
	if len(tenants) < 2 {
		return
	}
	names := text.List(slices.Sorted(maps.Keys(tenants)), 4)
	for i, f := range j.report.Faults {
		keepsApart := slices.Contains([]string{expect.NotInPartition, expect.NotFull, expect.Slot0Differs}, f.Reason)
		if keepsApart && !f.isSentence {
			j.report.Faults[i].Hint = "the set has hosts of different tenants (" + names + "), " +
				"which the expect file keeps apart: give the job the hosts of one"
		}
	}
	for _, p := range slices.Concat(j.judged, j.passedOver) {
		if p.joinsTenants(owners) {
			j.notef("hosts of different tenants (%s) have a path in %v: %s", names, p.pkey, finding.EndTheLeak)
		}
	}
}

// joinsTenants reports whether this partition lets hosts of different tenants talk: it has ports of at least two
// tenants, and at least one of those ports is a full member.
func (p *partition) joinsTenants(owners isolation.Owners) bool {
	inside := map[string]bool{}
	hasFull := false
	for _, port := range p.set.Ports {
		standing := p.Fabric.Standing(port.GUID, p.pkey)
		if tenant := owners.TenantOf[port.GUID]; tenant != "" && standing.Member == subnet.Yes {
			inside[tenant] = true
			hasFull = hasFull || standing.Full == subnet.Yes
		}
	}
	return len(inside) > 1 && hasFull
}
