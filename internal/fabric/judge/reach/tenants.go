package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/judge/isolation"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// The expect file says which hosts are meant to talk. The functions here keep the report from suggesting a change
// that contradicts the file.

// isMeantByFile reports whether the expect file puts a port of each of the two hosts in a partition, and makes at least
// one of those ports a full member.
func (j *judge) isMeantByFile(pkey sa.PKey) bool {
	hasFull := false
	for _, e := range j.Ends() {
		hasMember := false
		for _, port := range e.Ports {
			wanted := j.ByFile(port, pkey)
			hasMember = hasMember || wanted.Member == subnet.Yes
			hasFull = hasFull || wanted.Full == subnet.Yes
		}
		if !hasMember {
			return false
		}
	}
	return hasFull
}

// withinFile adjusts the verdict's message and hint to the expect file, to say that a failure may be intended, as
// between two tenants or in a partition without IPoIB. If hosts of different tenants have a path in any partition, it
// reports that as a breach of isolation. The verdict's Reason never changes.
func (j *judge) withinFile(verdict Step, outcomes []*outcome) Step {
	best := outcomes[0]
	entry := j.Expect.Partition(best.PKey)
	lacksGroup := verdict.Reason == subnet.NoGroup || verdict.Reason == subnet.NotJoined
	if lacksGroup && entry != nil && entry.IPoIB == expectfile.NoIPoIB {
		verdict.hint = fmt.Sprintf("the expect file asks for no IPoIB in %v, so this may be as it should be", entry)
	}

	from, to := j.tenantsOf(best.Best())
	if from == "" || to == "" || from == to {
		return verdict
	}
	tenants := fmt.Sprintf("they belong to different tenants, %s and %s", from, to)
	leak := slices.IndexFunc(outcomes, func(o *outcome) bool { return o.Best().HasPath == subnet.Yes })
	switch {
	case leak >= 0:
		message := fmt.Sprintf("%s, and yet have a path in %v", tenants, outcomes[leak].PKey)
		found := finding.Finding{
			Code:     expect.NotIsolated,
			Severity: finding.Warning,
			Message:  message,
			Hint:     finding.EndTheLeak,
		}
		if verdict.Reason == mcast.OK {
			j.report.Findings = slices.Insert(j.report.Findings, 0, found)
			j.alsoFails = nil
			return verdict
		}
		verdict.Message += "; but " + message
		verdict.hint = found.Hint
	case verdict.failed():
		verdict.Message = tenants + ", which the expect file keeps apart"
		verdict.hint = ""
	}
	return verdict
}

// tenantsOf returns the tenant of each port, or "" for a port that has none.
func (j *judge) tenantsOf(ports *pair.Pair) (from, to string) {
	if !j.Expect.HasTenants() {
		return "", ""
	}
	owners := isolation.FindOwners(j.Fabric, expect.NewNames(j.Fabric), j.Expect)
	return owners.TenantOf[ports.From.GUID], owners.TenantOf[ports.To.GUID]
}
