// Package audit judges a snapshot of a fabric: which ports are out of their IPoIB
// broadcast groups, and why. It adds the verdicts of the other judges that were asked
// for. It does no I/O. The text, the JSON and the host list are all drawn from one Report.
package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// An auditor holds the working state of one call of Judge: the options, the snapshot, and the Report being built.
type auditor struct {
	Options
	*subnet.Model
	pkeys    []sa.PKey              // the partitions that the report lists
	isWanted func(name string) bool // whether --node selects a node description or a host name
	report   *Report
}

// Judge audits a snapshot of the fabric and returns the report. It returns an error if --pkey or a value of --node
// matches nothing that is in the snapshots or is expected, or if the snapshot of --since shows another fabric.
func Judge(m *subnet.Model, o Options) (*Report, error) {
	r := &Report{
		Device:      m.From.Device,
		Port:        m.From.Number,
		Notes:       []string{},
		Differences: []Difference{},
		options:     o,
		adapters:    len(m.Ports),
		switches:    m.Count(subnet.Switch),
		hasStandby:  m.HasStandby(),
		isBlind:     !m.Shows(subnet.SomePorts),
		showsAll:    m.Shows(subnet.AllTables),
	}
	a := &auditor{Options: o, Model: m, pkeys: o.listedPKeys(m), isWanted: o.wanted(m), report: r}
	if err := a.checkPKey(); err != nil {
		return nil, err
	}
	if err := a.checkPatterns(); err != nil {
		return nil, err
	}

	a.noteGaps()
	for _, pkey := range a.pkeys {
		r.Partitions = append(r.Partitions, a.partition(pkey))
	}
	a.noteBlindSpots()
	r.DegradedLinks = a.degradedLinks()
	r.SilentPorts = a.silentPorts()
	r.Multicast = a.multicast()
	r.Managers = a.managers()
	if o.Rules != nil {
		a.compareWithRules()
	}
	if o.expects() {
		a.judgeExpectations()
	}
	if o.Since != nil {
		if err := a.compareWithEarlier(); err != nil {
			return nil, err
		}
	}
	a.conclude()
	a.listHosts()
	return r, nil
}

// Failed is the report of an audit that could not ask the SA.
func Failed(err error) *Report {
	words := text.Clean(err.Error())
	return &Report{
		Summary:  fmt.Sprintf("%v: %s", finding.Unknown, words),
		Severity: finding.Unknown,
		Findings: []finding.Finding{{Code: "cannot_ask", Severity: finding.Unknown, Message: words}},
		Notes:    []string{},
	}
}

// checkPKey returns an error if --pkey names a partition that is neither in the snapshot nor in the expect file.
func (a *auditor) checkPKey() error {
	switch {
	case a.PKey == 0 || a.PKey == sa.DefaultPKey || slices.Contains(a.PKeys(), a.PKey) || a.Expect.Partition(a.PKey) != nil:
		return nil
	case a.Shows(subnet.AllTables):
		return fmt.Errorf("no port of this fabric is in partition %v", a.PKey)
	case !a.IsFromSA():
		return fmt.Errorf("the output of ibnetdiscover shows no partitions, so it has nothing about %v", a.PKey)
	}
	return fmt.Errorf("%v is not in partition %v, and without its key the SA shows a port only its own partitions; "+
		"run this on a full member of %[2]v", a.From.PortID(), a.PKey)
}

// ifKnown prepares a list for the JSON, where an empty list means "there are none". If the list is empty but may be
// incomplete, it returns nil, so that the field is left out.
func ifKnown[T any](list []T, complete bool) []T {
	switch {
	case len(list) > 0:
		return list
	case complete:
		return []T{}
	}
	return nil
}

// warningIf returns the severity Warning if matters is true, and otherwise OK.
func warningIf(matters bool) finding.Severity {
	if matters {
		return finding.Warning
	}
	return finding.OK
}
