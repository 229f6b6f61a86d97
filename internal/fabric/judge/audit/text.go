package audit

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

const (
	columns = 80
	maxRows = 10 // of one kind; more are given as a host list only
)

// WriteText writes the report for a person to read.
func (r *Report) WriteText(w io.Writer) error {
	t := &textWriter{Report: r, out: bufio.NewWriter(w)}
	t.linef("%s", r.Summary) // one line, for a monitoring system
	if r.adapters > 0 {
		t.census()
	}
	t.changes()
	t.expected()
	for _, p := range r.Partitions {
		t.partition(p)
	}
	t.links()
	t.multicast()
	t.managers()
	t.differences()
	for _, note := range r.Notes {
		t.paragraphf("", "Note: %s.", note)
	}
	return t.out.Flush()
}

type textWriter struct {
	*Report
	out   *bufio.Writer
	hints finding.Hints
}

func (t *textWriter) linef(format string, args ...any) { fmt.Fprintf(t.out, format+"\n", args...) }

// wrapf fills lines, and indents all but the first a little more.
func (t *textWriter) wrapf(indent, format string, args ...any) {
	fmt.Fprint(t.out, text.Wrap(fmt.Sprintf(format, args...), indent, indent+"  ", columns))
}

func (t *textWriter) paragraphf(indent, format string, args ...any) {
	t.linef("")
	t.wrapf(indent, format, args...)
}

func (t *textWriter) census() {
	only := ""
	if len(t.options.Nodes) > 0 {
		only = fmt.Sprintf(" Only the ports that match %v are counted below.", t.options.Nodes)
	}
	t.paragraphf("", "%s/%d sees %s and %s. It cannot see ports that are down, or partitions that it is not in.%s",
		t.Device, t.Port, text.Count(t.adapters, "adapter port", "adapter ports"), text.Count(t.switches, "switch", "switches"), only)
}

func (t *textWriter) links() {
	for _, alike := range groupBy(t.DegradedLinks, func(l *DegradedLink) [2]string { return [2]string{l.Link, l.Possible} }) {
		t.paragraphf("", "%s at %s, though both ends can do %s:", text.Count(len(alike), "link runs", "links run"), alike[0].Link, alike[0].Possible)
		var hosts []string
		rows := 0
		for _, link := range alike {
			switch host := link.Ends[0].Host; {
			case len(alike) > maxRows && len(t.options.Nodes) == 0 && host != "":
				hosts = append(hosts, host)
			case rows < maxRows || len(t.options.Nodes) > 0:
				rows++
				t.linef("  %s", places(link.Ends, " to "))
			}
		}
		if hosts != nil {
			t.linef("  %s", hostlist.Describe(hosts))
		}
		if rest := len(alike) - rows - len(hosts); rest > 0 {
			t.linef("  %s", text.Unlisted(rest))
		}
	}
	if len(t.DegradedLinks) > 0 {
		t.wrapf("  ", "hint: plug the cable in again, or replace it; `ibportstate` shows what each end allows")
	}
}

func (t *textWriter) multicast() {
	m := t.Multicast
	if m == nil || m.Groups == 0 {
		return
	}
	var kinds []string
	for _, k := range []struct {
		kind  subnet.GroupKind
		words string
	}{{subnet.Broadcast, "broadcast"}, {subnet.IPv4, "IPv4"}, {subnet.SolicitedNode, "IPv6 solicited-node"}, {subnet.IPv6, "other IPv6"}, {subnet.NotIP, "not IP"}} {
		if n := m.Kinds[k.kind]; n > 0 {
			kinds = append(kinds, text.Thousands(n)+" "+k.words)
		}
	}
	lids := text.Count(m.LIDs, "multicast LID", "multicast LIDs")
	if m.Capacity > 0 {
		lids = fmt.Sprintf("%s of the switches' %s multicast LIDs", text.Thousands(m.LIDs), text.Thousands(m.Capacity))
	}
	t.paragraphf("", "Multicast: %s (%s) on %s", text.Count(m.Groups, "group", "groups"), strings.Join(kinds, ", "), lids)
	if m.NearlyFull {
		t.wrapf("  ", "When no LID is left, no group can be made, and hosts that start then may get no IPoIB.")
		t.wrapf("  ", "hint: %s", m.Hint)
	}
}

func (t *textWriter) differences() {
	if t.options.File == nil {
		return
	}
	switch name := text.Clean(t.options.File.Name); {
	case len(t.Differences) > 0:
		t.paragraphf("", "The fabric differs from %s:", name)
	case t.adapters > 0:
		t.paragraphf("", "No difference from %s was seen%s.", name, t.options.Nodes.clause(" for the ports that match"))
	}
	for _, d := range t.Differences {
		t.wrapf("  ", "%v", d)
	}
	if len(t.NotCompared) > 0 {
		t.paragraphf("", "Not compared:")
	}
	for _, d := range t.NotCompared {
		t.wrapf("  ", "%v", d)
	}
}

func (t *textWriter) expected() {
	if t.options.Expect != nil && t.Missing != nil && len(t.Missing) == 0 {
		t.paragraphf("", "Each expected host%s has a port in a group.", t.options.Nodes.clause(" that matches"))
	}
	t.hosts("with no IPoIB", t.Missing)
	t.hosts("that cannot be judged", t.Uncertain)
}

func (t *textWriter) hosts(title string, hosts []MissingHost) {
	if len(hosts) > 0 {
		t.paragraphf("", "%s %s:", text.Count(len(hosts), "expected host", "expected hosts"), title)
	}
	for _, alike := range groupBy(hosts, (*MissingHost).words) {
		t.wrapf("  ", "%s: %s", namesOf(alike), alike[0].words())
		placed := keep(alike, func(m MissingHost) bool { return m.LastSeen != nil })
		for _, atSwitch := range groupBy(placed, func(m *MissingHost) string { return m.LastSeen[0].label }) {
			if len(atSwitch) > maxRows {
				t.wrapf("    ", "%s: last seen at %s", namesOf(atSwitch), atSwitch[0].LastSeen[0].label)
				continue
			}
			for _, m := range atSwitch {
				t.wrapf("    ", "%s: last seen at %s", m.Host, places(m.LastSeen, " and "))
			}
		}
	}
}

func places(ends []End, separator string) string {
	all := make([]string, len(ends))
	for i := range ends {
		all[i] = ends[i].place()
	}
	return strings.Join(all, separator)
}

// groupBy gathers the items that have the same key, in the order in which the keys first appear.
func groupBy[T any, K comparable](items []T, key func(*T) K) [][]T {
	var groups [][]T
	positions := map[K]int{}
	for i := range items {
		k := key(&items[i])
		if _, seen := positions[k]; !seen {
			positions[k], groups = len(groups), append(groups, nil)
		}
		groups[positions[k]] = append(groups[positions[k]], items[i])
	}
	return groups
}
