package plan

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const (
	barWidth  = 30
	maxListed = 25 // the most rows of a list that the text report prints; the JSON report has all rows
	maxGUIDs  = 4  // how many GUIDs a sentence lists
)

// WriteText writes the plan for a person to read. If the plan adds or removes members, it writes only what concerns
// that edit of partitions.conf, and leaves out the report on rates and broadcast groups.
func (p *Plan) WriteText(w io.Writer) error {
	t := textWriter{p, page.New(w)}
	if p.opts.concernsMembers() {
		t.memberEdit()
	} else {
		t.report()
	}
	return t.Close()
}

type textWriter struct {
	*Plan
	*page.Page
}

func (t textWriter) report() {
	var s summary
	if t.edit != nil && !t.isRefused() {
		s = t.summarize()
	}
	t.fileWarnings()
	t.remarks("Warning", s.warnings)
	if t.fabric != nil {
		t.census()
	}
	t.remarks("Note", t.notes)
	for _, part := range t.partitions {
		t.partition(part)
	}
	t.switchLinks()
	if !t.opts.IsEmpty() {
		t.groupEdit(s)
	}
	t.advice()
}

// remark writes wrapped text under a label, such as "Note".
func (t textWriter) remark(label, s string) { t.Wrapf("", "%s: %s", label, text.Clean(s)) }

// remarks writes each of the sentences as a remark under the label. After maxListed sentences, it writes only how many
// more there are.
func (t textWriter) remarks(label string, sentences []string) {
	for _, sentence := range sentences[:min(len(sentences), maxListed)] {
		t.remark(label, sentence+".")
	}
	t.unlisted("", len(sentences))
}

func (t textWriter) fileWarnings() {
	for _, warning := range t.warnings {
		t.remark("Warning", warning.Error())
	}
}

func (t textWriter) fileRemarks() {
	t.fileWarnings()
	t.remarks("Note", t.notes)
}

func (t textWriter) census() {
	f := t.fabric
	others := []string{text.Count(f.Count(subnet.Switch), "switch", "switches")}
	if n := f.Count(subnet.AggregationNode); n > 0 {
		others = append(others, text.Count(n, "aggregation node", "aggregation nodes"))
	}
	if n := f.Count(subnet.Router); n > 0 {
		others = append(others, text.Count(n, "router", "routers"))
	}
	ports := text.Count(len(f.Ports), "adapter port", "adapter ports")
	census := fmt.Sprintf("%s (not counting %s)", ports, strings.Join(others, ", "))
	if f.IsFromSA() {
		census += ", in a snapshot of " + f.Taken.UTC().Format("2006-01-02 15:04 MST")
	}
	t.Wrapf("", "%s", census)
}

func (t textWriter) partition(part *partition) {
	if t.fabric != nil {
		t.Paragraphf("", "%s: %s%s", part.title(), text.Count(part.size(), "port", "ports"), verdict(part))
	} else {
		t.Paragraphf("", "%s: %s", part.title(), listedPorts(part.Partition))
	}
	if group := part.configuredGroup(); group != nil {
		t.Linef("  group       %s", describeGroup(group))
	} else {
		t.Linef("  group       none: no ipoib flag, so no group until a host creates one")
	}
	if part.groupChanges() {
		t.Linef("  changed to  %s", describeGroup(part.Group))
	}
	switch {
	case part.safe != 0:
		t.Linef("  safe rate   %s", withCode(part.safe))
	case part.isUncertain():
		t.Linef("  safe rate   unknown")
	}
	if mtu := part.safeMTU(); mtu != 0 {
		t.Linef("  safe MTU    %d", mtu.Bytes())
	}
	t.histogram(part)

	if len(part.members.Unrated()) > 0 {
		t.portList("The rate of these ports is not known, so they may be locked out:", part.members.Unrated(), part.mtu)
	}
	gains := part.gains()
	if len(part.lockedOut) > 0 {
		t.portList(fmt.Sprintf("Locked out at %s:", part.demands()), part.lockedOut, part.mtu)
	} else if len(gains) > 0 {
		t.portList("Slowest:", part.members.Rated()[:gains[0].slowest], part.mtu)
	}
	t.gains(part, gains)

	if n := len(part.absent); n > 0 {
		t.Paragraphf("  ", "Note: %s not in the topology, and so not checked: %s",
			text.Count(n, "listed GUID is", "listed GUIDs are"), text.List(part.absentGUIDs(), maxGUIDs))
	}
	for _, note := range part.notes {
		t.Paragraphf("  ", "Note: %s.", note)
	}
}

// listedPorts describes the members of a partition by its rule in partitions.conf alone, without a topology, as in "all
// ports" or "3 listed ports".
func listedPorts(p *partitions.Partition) string {
	if p.HasAllAdapters() {
		return "all ports"
	}
	listed := text.Count(len(sortedSet(p.GUIDs())), "listed port", "listed ports")
	if p.HasSelf() {
		listed += ", and the SM's port"
	}
	return listed
}

func describeGroup(g *partitions.Group) string {
	return fmt.Sprintf("%s, MTU %d, Q_Key %s, SL %d", withCode(g.Rate), g.MTU.Bytes(), ipoib.FormatQKey(g.QKey), g.SL)
}

func withCode(r rate.Rate) string { return fmt.Sprintf("%v (rate=%d)", r, uint8(r)) }

func verdict(part *partition) string {
	switch {
	case len(part.lockedOut) > 0:
		return fmt.Sprintf(", %s locked out at %s", text.Thousands(len(part.lockedOut)), part.demands())
	case len(part.members.Unrated()) > 0:
		return fmt.Sprintf(", %s of unknown rate", text.Thousands(len(part.members.Unrated())))
	case part.partial:
		return " in view; others may be locked out"
	case part.rate == 0 || part.size() == 0:
		return ""
	case part.mayLackMTU():
		return fmt.Sprintf(", none too slow for %v; their MTUs are not known", part.rate)
	}
	return fmt.Sprintf(", none locked out at %v", part.rate)
}

// demands describes what a port needs to join the group: the group's rate, and also its MTU if that locks a port out.
func (part *partition) demands() string {
	switch {
	case !slices.ContainsFunc(part.lockedOut, func(port *subnet.Port) bool { return port.MTU.Below(part.mtu) }):
		return part.rate.String()
	case part.rate == 0:
		return fmt.Sprintf("MTU %d", part.mtu.Bytes())
	}
	return fmt.Sprintf("%v and MTU %d", part.rate, part.mtu.Bytes())
}

func (t textWriter) histogram(part *partition) {
	bars := part.histogram()
	if len(bars) == 0 {
		return
	}
	tallest := 0
	for _, b := range bars {
		tallest = max(tallest, b.ports)
	}
	t.Linef("")
	for _, b := range bars {
		length := (b.ports*min(tallest, barWidth) + tallest - 1) / tallest
		mark := ""
		if b.rate.Below(part.rate) {
			mark = "  locked out"
		}
		t.Linef("  %9v  %s %s%s", b.rate, strings.Repeat("#", length), text.Thousands(b.ports), mark)
	}
}

func (t textWriter) portList(title string, ports []*subnet.Port, mtu sa.MTU) {
	t.Paragraphf("  ", "%s", title)
	for _, port := range ports[:min(len(ports), maxListed)] {
		guid := "no GUID"
		if port.GUID != 0 {
			guid = port.GUID.String()
		}
		marks := t.linkMark(port.Link, port.Possible)
		if port.MTU.Below(mtu) {
			marks += fmt.Sprintf("  (MTU %d)", port.MTU.Bytes())
		}
		t.Linef("    %-18s  %-7v  %s", guid, port.Link, endName(port.End)+marks)
	}
	t.unlisted("    ", len(ports))
}

func (t textWriter) unlisted(indent string, n int) {
	if n > maxListed {
		t.Linef("%s%s", indent, text.Unlisted(n-maxListed))
	}
}

func (t textWriter) linkMark(link, possible subnet.Link) string {
	switch {
	case link.Below(possible):
		return fmt.Sprintf("  (can do %v)", possible)
	case t.fabric.lostLanes(link, possible):
		return "  (lost lanes?)"
	}
	return ""
}

func (t textWriter) gains(part *partition, gains []gain) {
	for i, g := range gains {
		if i > 0 {
			t.Linef("  Without the %s slowest ports, the safe rate is %v.", text.Thousands(g.slowest), g.rate)
			continue
		}
		them := "them"
		if g.slowest == 1 {
			them = "it"
		}
		t.Paragraphf("  ", "%s the other %s to %v.",
			text.Count(g.slowest, "slow port limits", "slow ports limit"), text.Thousands(g.others),
			part.members.Rated()[0].Link.Rate)
		t.Linef("  Without %s, the safe rate is %v.", them, g.rate)
	}
}

func (t textWriter) switchLinks() {
	fastest, links := t.slowSwitchLinks()
	if len(links) == 0 {
		return
	}
	var kinds []string
	if links[len(links)-1].Link.Rate.Known() {
		kinds = append(kinds, fmt.Sprintf("slower than a group at %v", fastest))
	}
	if !links[0].Link.Rate.Known() {
		kinds = append(kinds, "of unknown rate")
	}
	t.Paragraphf("", "%s %s. Such a link locks nobody out, but multicast traffic may overload it:",
		text.Count(len(links), "link between switches is", "links between switches are"), strings.Join(kinds, " or "))
	for _, l := range links[:min(len(links), maxListed)] {
		t.Linef("  %-7v  %s", l.Link, endName(l.A)+t.linkMark(l.Link, l.Possible))
		t.Linef("  %7s  %s", "to", endName(l.B))
	}
	t.unlisted("  ", len(links))
}

func endName(e subnet.End) string {
	return fmt.Sprintf("%s, port %d", cmp.Or(e.Node, e.NodeGUID.String()), e.Number)
}
