package audit

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// WriteText writes the report for a person to read. What is wrong comes first.
func (r *Report) WriteText(w io.Writer) error {
	t := &textWriter{Report: r, Page: page.New(w)}
	t.Linef("%s", r.Summary) // not wrapped, since a monitoring system shows only the first line
	if !r.isBlind {
		t.expected()
	}
	t.changes()
	t.partitions()
	t.links()
	t.silentPorts()
	t.differences()
	if r.adapters > 0 {
		t.census()
	}
	t.multicast()
	t.managers()
	for _, note := range r.Notes {
		t.Paragraphf("", "Note: %s.", note)
	}
	return t.Close()
}

type textWriter struct {
	*Report
	*page.Page
}

func (t *textWriter) census() {
	ports := text.Count(t.adapters, "adapter port", "adapter ports")
	counts := ports + " and " + text.Count(t.switches, "switch", "switches")
	if t.Device == "" {
		t.Paragraphf("", "The topology has %s.", counts)
		return
	}
	unseen := "ports that are down, or partitions that it is not in"
	if t.showsAll {
		unseen = "ports that are down, or the groups of partitions that it is not in"
	}
	t.Paragraphf("", "%s/%d sees %s. It cannot see %s.", t.Device, t.Port, counts, unseen)
	if len(t.options.Nodes) > 0 {
		t.Wrapf("", "Only the ports that match %v are counted above.", t.options.Nodes)
	}
}

func (t *textWriter) expected() {
	if t.options.ExpectHosts != nil && t.Missing != nil && len(t.Missing) == 0 {
		t.Paragraphf("", "Each expected host%s has a port in a group.", t.options.Nodes.clause(" that matches"))
	}
	t.entries("Not as expected:", t.Unmet)
	t.entries("Cannot be judged:", t.Unjudged)
	if t.isolation != "" {
		t.Paragraphf("", "%s", t.isolation)
	}
}

// entries prints the first few entries of each fault code, so that many faults of one kind do not crowd out another
// kind.
func (t *textWriter) entries(title string, entries []expect.Entry) {
	if len(entries) > 0 {
		t.Paragraphf("", "%s", title)
	}
	for _, alike := range items.GroupBy(entries, func(e expect.Entry) string { return e.Code }) {
		shown := alike[:min(len(alike), page.MostRows)]
		for i, entry := range shown {
			t.Wrapf("  ", "%s: %s", entry.Code, entry.Message)
			if i == len(shown)-1 || shown[i+1].Hint != entry.Hint {
				t.Hint("    ", entry.Hint)
			}
		}
		if len(alike) > len(shown) {
			t.Linef("  %s: %s", alike[0].Code, text.Unlisted(len(alike)-len(shown)))
		}
	}
}

func (t *textWriter) changes() {
	if t.options.Since == nil {
		return
	}
	since := "the earlier topology"
	if taken := t.options.Since.Taken; !taken.IsZero() {
		since = taken.UTC().Format("2006-01-02 15:04:05 MST")
	}
	switch {
	case len(t.Changes) > 0:
		t.Paragraphf("", "Since %s:", since)
	case t.Changes == nil:
		t.Paragraphf("", "No change since %s was seen, but see the notes.", since)
	default:
		t.Paragraphf("", "Nothing has changed since %s%s.", since, t.options.Nodes.clause(" for the ports that match"))
	}
	for _, c := range t.Changes {
		t.Wrapf("  ", "%s", c.Message)
	}
}

func (t *textWriter) silentPorts() {
	if len(t.SilentPorts) == 0 {
		return
	}
	count := text.Count(len(t.SilentPorts), "switch port is up", "switch ports are up")
	t.Paragraphf("", "%s, but nobody answers there:", count)
	shown := t.SilentPorts[:min(len(t.SilentPorts), page.MostRows)]
	for _, end := range shown {
		t.Linef("  %s", end.place())
	}
	if rest := len(t.SilentPorts) - len(shown); rest > 0 {
		t.Linef("  %s", text.Unlisted(rest))
	}
	t.Hint("  ", "the adapter at the other end may hang: follow the cable, and reset the adapter or restart its host")
}

func (t *textWriter) managers() {
	if len(t.Managers) == 0 {
		return
	}
	var words []string
	for _, m := range t.Managers {
		place := cmp.Or(m.Node, m.GUID)
		if m.InSwitch {
			place = "in the switch " + place
		}
		state := strings.ReplaceAll(string(m.State), "_", " ")
		words = append(words, fmt.Sprintf("%s: %s, LID %d, priority %d", state, place, m.LID, m.Priority))
	}
	if !t.hasStandby {
		words = append(words, "no standby")
	}
	t.Wrapf("", "Subnet managers: %s", strings.Join(words, "; "))
	if t.Managers[0].InSwitch && len(t.Managers) > 1 {
		t.Wrapf("  ", "A standby's partitions.conf has no effect while the switch is the master.")
	}
}

func (t *textWriter) links() {
	kind := func(l DegradedLink) [2]string { return [2]string{l.Link, l.Possible} }
	for _, alike := range items.GroupBy(t.DegradedLinks, kind) {
		why := "which looks like lost lanes"
		if alike[0].Possible != "" {
			why = "though both ends can do " + alike[0].Possible
		}
		t.Paragraphf("", "%s at %s, %s:", text.Count(len(alike), "link runs", "links run"), alike[0].Link, why)
		var hosts []string
		rows := 0
		for _, link := range alike {
			host := link.Ends[0].Host
			switch {
			case len(alike) > page.MostRows && len(t.options.Nodes) == 0 && host != "":
				hosts = append(hosts, host)
			case rows < page.MostRows || len(t.options.Nodes) > 0:
				rows++
				t.Linef("  %s", places(link.Ends, " to "))
			}
		}
		if hosts != nil {
			t.Linef("  %s", hostlist.Describe(hosts))
		}
		if rest := len(alike) - rows - len(hosts); rest > 0 {
			t.Linef("  %s", text.Unlisted(rest))
		}
	}
	if len(t.DegradedLinks) > 0 {
		t.Hint("  ", finding.Replug+"; `ibportstate` shows what each end allows")
	}
}

var groupKinds = []struct {
	kind  subnet.GroupKind
	words string
}{
	{subnet.Broadcast, "broadcast"},
	{subnet.IPv4, "IPv4"},
	{subnet.SolicitedNode, "IPv6 solicited-node"},
	{subnet.IPv6, "other IPv6"},
	{subnet.NotIP, "not IP"},
}

func (t *textWriter) multicast() {
	m := t.Multicast
	if m == nil || m.Groups == 0 {
		return
	}
	var kinds []string
	for _, k := range groupKinds {
		if n := m.Kinds[k.kind]; n > 0 {
			kinds = append(kinds, text.Thousands(n)+" "+k.words)
		}
	}
	lids := text.Count(m.LIDs, "multicast LID", "multicast LIDs")
	if m.Capacity > 0 {
		lids = fmt.Sprintf("%s of the switches' %s multicast LIDs", text.Thousands(m.LIDs), text.Thousands(m.Capacity))
	}
	t.Wrapf("", "Multicast: %s (%s) on %s", text.Count(m.Groups, "group", "groups"), strings.Join(kinds, ", "), lids)
	if m.NearlyFull {
		t.Wrapf("  ", "When no LID is left, no group can be made, and hosts that start then may get no IPoIB.")
		t.Hint("  ", m.Hint)
	}
}

func (t *textWriter) differences() {
	if t.options.Rules == nil {
		return
	}
	name := text.Clean(t.options.Rules.Name)
	switch {
	case len(t.Differences) > 0:
		t.Paragraphf("", "The fabric differs from %s:", name)
	case t.adapters > 0:
		t.Paragraphf("", "No difference from %s was seen%s.", name, t.options.Nodes.clause(" for the ports that match"))
	}
	for _, d := range t.Differences {
		t.Wrapf("  ", "%v", d)
	}
	if len(t.NotCompared) > 0 {
		t.Paragraphf("", "Not compared:")
	}
	for _, d := range t.NotCompared {
		t.Wrapf("  ", "%v", d)
	}
}

func places(ends []End, separator string) string {
	all := make([]string, len(ends))
	for i := range ends {
		all[i] = ends[i].place()
	}
	return strings.Join(all, separator)
}
