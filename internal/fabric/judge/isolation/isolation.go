// Package isolation judges whether the tenants of an expect file are kept apart. Two
// ports can talk if they share a partition in which one of them is a full member. So the
// proof needs only one pass over each partition's members, and never goes pair by pair.
package isolation

import (
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Proof is the result of checking whether each tenant's ports are isolated from all other ports. It lists the faults
// that were found, and the questions that the snapshot leaves open.
type Proof struct {
	Unmet    []expect.Entry
	Unjudged []expect.Entry

	// Result is a sentence that says that no leak was found. It is empty if a leak was found, or if the snapshot may
	// hide one.
	Result string
	// Limits are caveats about what the proof cannot cover, because no snapshot of a fabric shows it.
	Limits []finding.Finding
}

type prover struct {
	expect.Question
	*Proof
	model   *subnet.Model
	tenancy *tenancy

	talkingSuspects []*subnet.Port
}

// Judge finds the ports that can talk to a tenant's ports and should not. q.File, the expect file, must define tenants.
// Nothing is checked unless the snapshot was taken with the SA's key, by a full member of the default partition.
func Judge(m *subnet.Model, q expect.Question) *Proof {
	p := &prover{Question: q, Proof: new(Proof), model: m}
	if doubt := m.Doubt(subnet.AllTables); doubt != nil {
		p.cannotTell(expect.NotIsolated, "whether the tenants are isolated", doubt)
	}
	if !m.From.Keyed || !m.From.IsFull(sa.DefaultPKey) || !m.Shows(subnet.SomePorts) {
		return p.Proof
	}
	names := expect.NewNames(m)
	names.Recall(q.Earlier, q.Lost)
	p.tenancy = newTenancy(m, names, q.File)

	for _, pkey := range m.PKeys() {
		if q.PKey == 0 || q.PKey == pkey {
			p.judgePartition(pkey)
		}
	}
	p.doubtContestedNames()
	p.doubtSuspects()
	p.doubtMovedAdapters()
	if p.Unmet == nil && p.Unjudged == nil {
		p.Result = p.result()
	}
	p.judgeProtection()
	p.Limits = []finding.Finding{p.limits()}
	return p.Proof
}

func (p *prover) result() string {
	hosts := "no host of " + text.Count(len(p.tenancy.tenants), "tenant", "tenants")
	if p.Only != nil {
		return "By the subnet manager's tables, the hosts that match have no part in a leak between tenants."
	}
	where := ""
	if p.PKey != 0 {
		where = " in " + p.PKey.String()
	}
	return fmt.Sprintf("By the subnet manager's tables, "+
		"%s can talk%s to a port that is neither its tenant's nor shared.", hosts, where)
}

func (p *prover) limits() finding.Finding {
	off := "hosts that are off"
	if p.tenancy.off != nil {
		off += " (" + brief(p.tenancy.off) + ")"
	}
	return finding.Finding{
		Code:     "isolation_limits",
		Severity: finding.OK,
		Message: "isolation is judged only by the subnet manager's tables. These do not show " + off +
			", virtual functions, `sm_key`, the M_Keys of switches, or whether the switches enforce the tables",
	}
}
