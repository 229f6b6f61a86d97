package isolation

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// judgeProtection warns of the weaknesses that would let root on a tenant's host break the isolation, such as a default
// SA key, a missing M_Key, or host names that come only from node descriptions.
func (p *prover) judgeProtection() {
	if p.model.From.DefaultKey {
		p.unprotected(nil,
			"the SA's key is the default one, so root on any host can read every table, and act for other ports",
			"set `sa_key` in the subnet manager's settings to a secret value, and put that value into `sa.key_file`")
	}

	unguarded := items.Keep(p.model.Ports, func(port *subnet.Port) bool { return port.Guarded == subnet.No })
	if len(unguarded) > 0 {
		p.unprotected(unguarded,
			fmt.Sprintf("%s an M_Key that is zero or can be read, so root on a host can rewrite their P_Key tables",
				text.Count(len(unguarded), "port has", "ports have")),
			"set `m_key` in the subnet manager's settings to a secret value, with `m_key_protection_level 2`")
	} else if slices.ContainsFunc(p.model.Ports, func(port *subnet.Port) bool { return port.Guarded == subnet.Unknown }) {
		p.cannotTell(expect.IsolationUnprotected, "whether M_Keys protect all ports",
			&finding.Finding{Message: "the snapshot does not say so for each", Hint: "run this on the fabric again"})
	}

	selfNamed := items.Keep(p.model.Ports, func(port *subnet.Port) bool { return p.tenancy.byDescription[port] })
	if len(selfNamed) > 0 {
		hosts := make([]string, len(selfNamed))
		for i, port := range selfNamed {
			hosts[i] = p.tenancy.names.HostOf(port)
		}
		p.unprotected(selfNamed,
			fmt.Sprintf("only their own descriptions say which ports are those of %s, "+
				"and any host can take such a name", brief(hosts)),
			"keep the names in a node name map: `ipoib-agent fabric --names` prints one to check, "+
				"and `fabric.node_name_map` reads it")
	}
}

// unprotected adds a warning about a weakness that would let a tenant break the isolation. The warning lists the given
// ports, unless they are more than half of the fabric's: the cause is then one setting, and not those ports.
func (p *prover) unprotected(ports []*subnet.Port, message, hint string) {
	if 2*len(ports) > len(p.model.Ports) {
		ports = nil
	}
	f := finding.Finding{Code: expect.IsolationUnprotected, Severity: finding.Warning, Message: message, Hint: hint}
	p.Unmet = append(p.Unmet, expect.NewEntry(p.model, f, 0, ports))
}
