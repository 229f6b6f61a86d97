package isolation

import (
	"cmp"
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

func (p *prover) cannotTell(code, what string, doubt *finding.Finding) {
	f := finding.Finding{
		Code:     code,
		Severity: finding.Unknown,
		Message:  fmt.Sprintf("it is not known %s, because %s", what, doubt.Message),
		Hint:     doubt.Hint,
	}
	entry := expect.NewEntry(p.model, f, 0, nil)
	entry.Reason = expect.MayBeHidden
	if doubt.Severity == finding.Unknown {
		entry.Reason = expect.NoAnswer
	}
	p.Unjudged = append(p.Unjudged, entry)
}

func (p *prover) doubtContestedNames() {
	for _, match := range p.tenancy.contested {
		f := finding.Finding{
			Code:     expect.NotIsolated,
			Severity: finding.Unknown,
			Message: fmt.Sprintf("it is not known which ports are those of %s, because %s",
				match.Host, match.Doubt.Message),
			Hint: match.Doubt.Hint,
		}
		entry := expect.NewEntry(p.model, f, 0, match.Doubt.Ports)
		entry.Reason = match.Doubt.Reason
		entry.Hosts = []string{match.Host}
		p.Unjudged = append(p.Unjudged, entry)
	}
}

// doubtSuspects reports that isolation is unproved if some ports can talk to hosts of no tenant, and may belong to a
// tenant's host that was not found. It reports nothing if a definite leak was found, since fixing that leak may
// remove this doubt too.
func (p *prover) doubtSuspects() {
	ports := items.Distinct(p.talkingSuspects)
	if ports == nil || p.Unmet != nil {
		return
	}
	doubt := p.tenancy.suspects[ports[0]]
	f := finding.Finding{
		Code:     expect.NotIsolated,
		Severity: finding.Unknown,
		Message: fmt.Sprintf("%s, such as %v, can talk to hosts of no tenant, and may be a tenant's: %s was not found",
			text.Count(len(ports), "port", "ports"), expect.NewPort(p.model, ports[0]), brief(p.tenancy.off)),
		Hint: doubt.Hint,
	}
	entry := expect.NewEntry(p.model, f, 0, ports)
	entry.Reason = doubt.Reason
	p.Unjudged = append(p.Unjudged, entry)
}

// doubtMovedAdapters reports that isolation is unproved for each port whose host in the node name map belongs to
// another tenant than the host that its own node description names. Having no tenant counts as another tenant too. The
// card may have been moved to that host. The map is keyed by GUID, so it stays the same after such a move, although the
// new host then has the card's partitions.
func (p *prover) doubtMovedAdapters() {
	for _, port := range p.model.Ports {
		claimed := subnet.HostOf(port.OwnDescription)
		if claimed == "" || hostlist.Key(claimed) == hostlist.Key(subnet.HostOf(port.Node)) {
			continue
		}
		tenant, claimedTenant := p.tenancy.tenantOf[port], p.tenancy.tenantOfHost[hostlist.Key(claimed)]
		isKnownHost := claimedTenant != "" || p.tenancy.names.Host(claimed).State != expect.NotFound
		isWanted := p.Only == nil || p.Only(claimed) || p.Only(subnet.HostOf(port.Node))
		if tenant == claimedTenant || !isKnownHost || !isWanted {
			continue
		}
		f := finding.Finding{
			Code:     expect.NotIsolated,
			Severity: finding.Unknown,
			Message: fmt.Sprintf("the node name map says that %v is %v, but the adapter says that it is in %s (%s)",
				port.GUID, p.describe([]member{{port: port, tenant: tenant}}), claimed, cmp.Or(claimedTenant, "no tenant")),
			Hint: "look at the host. If the card has moved, it has taken its partitions along: correct the map, " +
				"and run this again",
		}
		entry := expect.NewEntry(p.model, f, 0, []*subnet.Port{port})
		entry.Reason = expect.Ambiguous
		p.Unjudged = append(p.Unjudged, entry)
	}
}
