package expect

import (
	"cmp"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/subnet"
)

// A judge compares one snapshot with one Question.
type judge struct {
	*layout
	verdict Verdict

	drafts  []*draft
	byCause map[cause]*draft

	// unsteady is usually nil. Otherwise it says why a port that seems to be absent or out of its group may only
	// be late, as after a restart of the subnet manager.
	unsteady  *Doubt
	explained map[unknown]*Doubt
	shortage  shortage
	slow      map[*subnet.Port]*draft // for each port slower than its min_port_rate, the entry that reports it
}

// Judge says how a fabric differs from what it should be.
func Judge(m *subnet.Model, q Question) *Verdict {
	j := &judge{
		layout:    newLayout(m, q),
		verdict:   Verdict{Unmet: []Entry{}, Unjudged: []Entry{}},
		byCause:   map[cause]*draft{},
		unsteady:  doubtOf(m.Doubt(subnet.Steady)),
		explained: map[unknown]*Doubt{},
		slow:      map[*subnet.Port]*draft{},
	}
	j.shortage = j.countSwitches()
	j.judgeHosts()
	j.judgeRails()
	for _, r := range j.rosters {
		j.judgePartition(r)
	}
	j.judgeOtherPartitions()
	j.judgeShortForm()
	j.judgeCounts()

	for _, d := range j.drafts {
		j.publish(d)
	}
	j.verdict.Sort()
	return new(j.verdict) // a copy, since a pointer into j would keep all of j from being garbage collected
}

// Codes lists the code of every fault, in the order in which a report shows them. A fault comes before the faults that
// it may cause.
var Codes = []string{
	NotIsolated,
	Absent, PortMissing, PortSlow,
	NotInPartition, NotFull, Slot0Differs,
	NoGroup, PortTooSlow, MTUTooSmall, NotJoined,
	UnexpectedMember, UnexpectedFull, IsolationUnprotected, UnexpectedPartition,
	RailsCrossed, GroupBelowMinimum, GroupMTUTooSmall,
	SwitchesMissing, SwitchLinksMissing, SubnetManagersMissing,
}

// drains reports whether a fault keeps its host from working, so that the scheduler should drain the host.
func drains(code string) bool {
	switch code {
	case Absent, PortMissing, PortSlow, NotInPartition, NotFull, Slot0Differs,
		NoGroup, PortTooSlow, MTUTooSmall, NotJoined:
		return true
	}
	return false
}

// Sort puts the entries in the order of a report: the critical ones first, and those of one severity in the order of
// Codes.
func (v *Verdict) Sort() {
	inOrder := func(a, b Entry) int {
		return cmp.Or(
			cmp.Compare(b.Severity, a.Severity),
			slices.Index(Codes, a.Code)-slices.Index(Codes, b.Code),
			strings.Compare(a.PKey, b.PKey),
			slices.CompareFunc(a.Hosts, b.Hosts, compareNames),
			strings.Compare(a.Message, b.Message),
		)
	}
	slices.SortFunc(v.Unmet, inOrder)
	slices.SortFunc(v.Unjudged, inOrder)
}

func (j *judge) note(code, message, hint string) {
	j.verdict.Notes = append(j.verdict.Notes, finding.Finding{Code: code, Message: message, Hint: hint})
}
