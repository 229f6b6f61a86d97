// Package audit judges a snapshot of a fabric: which ports are out of their IPoIB
// broadcast groups, and why. It does no I/O. The text, the JSON and the host list
// are all drawn from one Report.
package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// Options narrow or widen what is judged. Each may be left zero.
type Options struct {
	PKey   sa.PKey            // only this partition
	Nodes  Patterns           // only these hosts
	Try    subnet.Group       // a rate or an MTU to try in place of each group's own
	File   *partitions.Config // to compare the fabric with
	Expect []string           // hosts that must have IPoIB
	Since  *subnet.Snapshot   // to say what has changed
	Watch  *changes.History   // what a watcher has seen, up to this snapshot
}

// Needs returns the least that must be asked of the SA to judge with these options.
func (o Options) Needs(m *subnet.Model) []subnet.Need {
	var needs []subnet.Need
	for _, pkey := range m.OwnPKeys() {
		if o.PKey == 0 || o.PKey == pkey {
			full := len(o.Nodes) > 0 || o.Since != nil || o.File != nil && o.File.Find(pkey) != nil
			needs = append(needs, subnet.Need{PKey: pkey, Roster: true, Joined: true})
			if full {
				ports := keep(m.Ports, func(port *subnet.Port) bool { return o.Nodes.Match(port.Node) })
				needs = append(needs, subnet.Need{PKey: pkey, Ports: ports, Full: true})
			}
		}
	}
	return needs
}

// An auditor fills one Report.
type auditor struct {
	Options
	*subnet.Model
	before *subnet.Model // of Since
	views  []*view
	report *Report
}

// A view is a partition, with its members looked up.
type view struct {
	*subnet.Partition
	ports   subnet.PortSet
	members map[sa.GUID]subnet.Member
	limited bool // the viewpoint sees only the full members
}

func (a *auditor) newView(p *subnet.Partition, limited bool) *view {
	ports, members := a.MembersOf(p)
	for _, m := range p.Spot {
		members[m.GUID] = m
	}
	return &view{p, ports, members, limited}
}

// whole reports whether the view has every member.
func (v *view) whole() bool { return v.Members != nil && !v.limited && !v.OnlyJoined }

// Judge makes the report. An error means that the options ask for something that
// the snapshot cannot show.
func Judge(s *subnet.Snapshot, o Options) (*Report, error) {
	if o.PKey != 0 && s.Partition(o.PKey) == nil {
		return nil, query.NotInPartition(s.From.PortID(), o.PKey)
	}
	r := &Report{
		Device: s.From.Device, Port: s.From.Number, Notes: []string{}, Differences: []Difference{},
		options: o, adapters: len(s.Ports), switches: s.Count(subnet.Switch), standsBy: s.HasStandby(),
	}
	a := &auditor{Options: o, Model: subnet.NewModel(s), report: r}
	if o.Since != nil {
		a.before = subnet.NewModel(o.Since)
	}
	if err := a.checkPatterns(); err != nil {
		return nil, err
	}
	for _, p := range s.Partitions {
		if o.PKey == 0 || o.PKey == p.PKey {
			a.views = append(a.views, a.newView(p, !s.From.IsFull(p.PKey)))
		}
	}

	a.noteGaps()
	for _, v := range a.views {
		r.Partitions = append(r.Partitions, a.partition(v))
	}
	a.noteBlindSpots()
	r.DegradedLinks, r.Multicast, r.Managers = a.degradedLinks(), a.multicast(), a.managers()
	if o.File != nil {
		a.compareWithFile()
	}
	if o.Expect != nil {
		a.findMissing()
	}
	if o.Since != nil {
		if err := a.compareWithEarlier(); err != nil {
			return nil, err
		}
	}
	a.conclude()
	return r, nil
}

// Failed is the report of an audit that could not ask the SA.
func Failed(err error) *Report {
	words := text.Clean(err.Error())
	return &Report{
		Summary: fmt.Sprintf("%v: %s", finding.Unknown, words), Severity: finding.Unknown,
		Findings: []Finding{{"cannot_ask", finding.Unknown, words}}, Notes: []string{},
	}
}

// checkPatterns refuses a pattern that matches nothing, since it may be mistyped.
func (a *auditor) checkPatterns() error {
	for _, pattern := range a.Nodes {
		matches := func(port *subnet.Port) bool { return pattern.matches(port.Node) }
		known := slices.ContainsFunc(a.Ports, matches) || slices.ContainsFunc(a.Expect, pattern.matches) ||
			a.Since != nil && slices.ContainsFunc(a.Since.Ports, matches)
		if !known && a.KnowsPorts() {
			return fmt.Errorf("no host or node description that this port can see matches %q; a host that is down is not on the fabric, and each host needs a --node of its own", pattern)
		}
	}
	return nil
}

// shown returns those of some ports that were asked for.
func (a *auditor) shown(ports []*subnet.Port) []*subnet.Port {
	return keep(ports, func(port *subnet.Port) bool { return a.Nodes.Match(port.Node) })
}

// keep returns the items for which wanted is true.
func keep[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}

// ifKnown returns a list for the JSON, where an empty one means "none". So it
// returns nil for an empty list that may lack something.
func ifKnown[T any](list []T, complete bool) []T {
	if len(list) > 0 {
		return list
	} else if complete {
		return []T{}
	}
	return nil
}

// warningIf returns the severity of a note that matters only sometimes.
func warningIf(matters bool) finding.Severity {
	if matters {
		return finding.Warning
	}
	return finding.OK
}
