package watch

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// openCodes lists the codes of the faults that are not secret, because any full member of the affected partition can
// see them without the SA's key. A new code is secret until it is added here.
var openCodes = []string{
	expect.Absent, expect.PortMissing, expect.PortSlow, expect.RailsCrossed,
	expect.SwitchesMissing, expect.SwitchLinksMissing, expect.SubnetManagersMissing,
	expect.NotInPartition, expect.NotFull, expect.NoGroup, expect.PortTooSlow, expect.MTUTooSmall,
	expect.NotJoined, expect.GroupBelowMinimum, expect.GroupMTUTooSmall,
}

func isOpenCode(code string) bool { return slices.Contains(openCodes, code) }

// openPartitions is the set of partitions that are not secret, because the watcher's host can list their members
// without the SA's key. Its keys are P_Keys as a report formats them. The key "" is for entries that concern no
// partition.
type openPartitions map[string]bool

func openPartitionsOf(m *subnet.Model) openPartitions {
	open := openPartitions{"": true}
	for _, pkey := range m.OwnPKeys() {
		open[pkey.String()] = pkey == sa.DefaultPKey || m.From.IsFull(pkey)
	}
	return open
}

// label returns the value of the label "pkey" for a metric that names a host: pkey itself, or "" for a partition whose
// members only the SA's key shows, since the metric would reveal that the host is a member.
func (open openPartitions) label(pkey string) string {
	if open[pkey] {
		return pkey
	}
	return ""
}

// isSecret reports whether an entry of a report may reveal something that can be read only with the SA's key.
func (open openPartitions) isSecret(entry expect.Entry) bool {
	return !open[entry.PKey] || !isOpenCode(entry.Code)
}

// withoutSecrets returns a copy of a report without what only the SA's key shows. The copy keeps the original
// severity, so that a fabric with a withheld fault does not look healthy.
func withoutSecrets(whole *audit.Report, m *subnet.Model) *audit.Report {
	open := openPartitionsOf(m)
	r := *whole
	r.Unmet = withoutEntries(whole.Unmet, open.isSecret)
	r.Unjudged = withoutEntries(whole.Unjudged, open.isSecret)
	r.Partitions = slices.DeleteFunc(slices.Clone(whole.Partitions), func(p *audit.Partition) bool {
		return !open[p.PKey]
	})

	// Drop the caveats with the severity OK: they are remarks, and may reveal something that was read with the SA's
	// key. The other caveats only say what was not seen, so they are kept.
	r.Caveats = slices.DeleteFunc(slices.Clone(whole.Caveats), func(caveat finding.Finding) bool {
		return caveat.Severity == finding.OK
	})
	r.Notes = []string{}
	for _, caveat := range r.Caveats {
		r.Notes = append(r.Notes, caveat.Sentences())
	}

	// Each finding sums up the entries with one fault code, and names their hosts. So its message must be replaced if
	// any of those entries is secret.
	secretCodes := map[string]bool{}
	for _, entry := range whole.Unmet {
		secretCodes[entry.Code] = secretCodes[entry.Code] || open.isSecret(entry)
	}
	r.Findings = slices.Clone(whole.Findings)
	for i, f := range r.Findings {
		if secretCodes[f.Code] {
			r.Findings[i].Message = fmt.Sprintf("%s (the details need authentication)", f.Code)
			r.Summary = strings.Replace(r.Summary, f.Message, r.Findings[i].Message, 1)
		}
	}
	return &r
}

// withoutEntries returns the entries that are not secret. If it has removed all entries it returns nil, because an
// empty list in the JSON would claim that there are none.
func withoutEntries(entries []expect.Entry, isSecret func(expect.Entry) bool) []expect.Entry {
	kept := slices.DeleteFunc(slices.Clone(entries), isSecret)
	if len(kept) == 0 && len(entries) > 0 {
		return nil
	}
	return kept
}
