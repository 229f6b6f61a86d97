// Package screen lays a snapshot out for a person at 80 columns: a summary, a
// row for each group, and the problems spelled out beneath.
package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

const (
	width     = 80
	mostNamed = 6 // of the groups or ports that share one message
)

type page struct {
	strings.Builder
	now    time.Time
	colour bool
	hints  finding.Hints
}

// Render returns the text of check and status.
func Render(s *agent.Snapshot, now time.Time, colour bool) string {
	p := &page{now: now, colour: colour}
	p.summary(s)
	p.table(slices.DeleteFunc(slices.Clone(s.Groups), func(e agent.Entry) bool { return e.Action == mcast.Skip }))
	if s.Problem != nil {
		p.paragraph(string(s.Problem.Reason), s.Severity(), s.Problem.Message, s.Problem.Hint)
	}
	if s.ReloadError != "" {
		p.paragraph("the last reload failed", agent.Warning, s.ReloadError, "correct the file and reload; until then the old configuration is in force")
	}
	for _, f := range s.Unmet {
		p.paragraph("an [[expect]] is not met: "+f.Expect, agent.Critical, f.Message, f.Hint)
	}
	for _, n := range faults(s.Groups) {
		p.fault(n)
	}
	for _, f := range s.Unjudged {
		p.paragraph("an [[expect]] cannot be judged: "+f.Expect, agent.Unknown, f.Message, f.Hint)
	}
	for _, w := range s.Warnings {
		p.paragraph("warning "+string(w.Code), agent.Warning, w.Message, w.Hint)
	}
	p.details(s.Groups)
	p.skipped(s.Groups)
	return p.String()
}

// summary stays one line, since scripts take the first as a node's drain reason.
func (p *page) summary(s *agent.Snapshot) {
	cause, count := s.Headline()
	words := cmp.Or(cause, count)
	if cause != "" && count != "" && len(s.Summary()) <= width {
		words += "; " + count
	}
	fmt.Fprintf(p, "%s: %s\n", p.paint(s.Severity().String(), s.Severity()), words)
}

// A fault is one paragraph, about all the groups that have it.
type fault struct {
	code, message, hint string
	severity            agent.Severity
	since               time.Time
	names               []string
}

// faults returns the decisions that need words, worst first, and then the warnings.
func faults(entries []agent.Entry) []*fault {
	var all []*fault
	seen := make(map[[3]string]*fault)
	add := func(name string, n fault) {
		key := [3]string{n.code, n.message, n.hint}
		if seen[key] == nil {
			seen[key] = &n
			all = append(all, &n)
		}
		if known := seen[key]; !slices.Contains(known.names, name) {
			known.names = append(known.names, name)
		}
	}
	for _, severity := range []agent.Severity{agent.Critical, agent.Unknown, agent.Warning, agent.OK} {
		for _, e := range entries {
			if e.Severity() == severity && e.Action != mcast.Skip && e.Excused != mcast.UnusedPort && (e.Action != mcast.Join || !e.In()) {
				add(groupName(&e), fault{code: e.State(), message: e.Message, hint: e.Hint, severity: severity, since: e.Since})
			}
		}
	}
	for _, e := range entries {
		for _, w := range e.Warnings {
			// The decision's own hint has said as much.
			if w.Code == mcast.LinkDegraded && strings.Contains(e.Hint, w.Hint) {
				continue
			}
			add(groupName(&e), fault{code: "warning " + string(w.Code), message: w.Message, hint: w.Hint, severity: agent.Warning})
		}
	}
	return all
}

func groupName(e *agent.Entry) string {
	if e.Interface == "" && e.PKey != "" {
		return e.Name() + " " + e.PKey
	}
	return e.Name()
}

func (p *page) fault(n *fault) {
	title := text.List(n.names, mostNamed) + ": " + n.code
	if !n.since.IsZero() {
		title += ", since " + n.since.In(p.now.Location()).Format(time.DateTime)
	}
	p.paragraph(title, n.severity, n.message, n.hint)
}

func (p *page) paragraph(title string, severity agent.Severity, message, hint string) {
	p.WriteString("\n" + p.paint(strings.TrimSuffix(text.Wrap(text.Clean(title), "", "", width), "\n"), severity) + "\n")
	p.WriteString(text.Wrap(text.Clean(message), "  ", "  ", width))
	if hint != "" {
		p.WriteString(text.Wrap(text.Clean(p.hints.Next(hint)), "  hint: ", "        ", width))
	}
}

// details has what is unusual about a group or its interface. Where there is
// carrier but no ping, two hosts often differ in one of these.
func (p *page) details(entries []agent.Entry) {
	notes := func(e *agent.Entry) []string { return append(unusual(e), e.Notes...) }
	p.lines(entries, notes, groupName, func(note, names string) string { return "note " + names + ": " + note })
}

// skipped gives each reason one line, since a host may have hundreds of such ports.
func (p *page) skipped(entries []agent.Entry) {
	skipped := slices.DeleteFunc(slices.Clone(entries), func(e agent.Entry) bool { return e.Action != mcast.Skip })
	reason := func(e *agent.Entry) []string { return []string{string(e.Reason)} }
	p.lines(skipped, reason, (*agent.Entry).Name, func(reason, names string) string { return "skip " + reason + ": " + names })
}

// lines writes one line for each thing that is said of any entry, with the names of those entries.
func (p *page) lines(entries []agent.Entry, says func(*agent.Entry) []string, name func(*agent.Entry) string, line func(said, names string) string) {
	var order []string
	names := make(map[string][]string)
	for n := range entries {
		for _, said := range says(&entries[n]) {
			if names[said] == nil {
				order = append(order, said)
			}
			names[said] = append(names[said], name(&entries[n]))
		}
	}
	gap := "\n"
	for _, said := range order {
		p.WriteString(gap + text.Wrap(text.Clean(line(said, text.List(names[said], mostNamed))), "", "  ", width))
		gap = ""
	}
}

// unusual returns one note, or none.
func unusual(e *agent.Entry) []string {
	var facts []string
	if e.GroupQKey != "" && e.GroupQKey != ipoib.FormatQKey(ipoib.DefaultQKey) {
		facts = append(facts, "Q_Key "+e.GroupQKey)
	}
	if e.GroupSL != nil && *e.GroupSL != 0 {
		facts = append(facts, fmt.Sprint("SL ", *e.GroupSL))
	}
	if e.InterfaceMode == "connected" && e.GroupMTU != 0 {
		facts = append(facts, fmt.Sprint("connected mode with an interface MTU of ", e.InterfaceMTU))
	} else if most := e.GroupMTU - ipoib.HeaderSize; e.In() && 0 < e.InterfaceMTU && e.InterfaceMTU < most {
		facts = append(facts, fmt.Sprintf("interface MTU %d, although the group allows %d", e.InterfaceMTU, most))
	}
	if facts == nil {
		return nil
	}
	return []string{strings.Join(facts, ", ")}
}

func (p *page) paint(s string, severity agent.Severity) string {
	if !p.colour {
		return s
	}
	colours := [...]int{agent.OK: 32, agent.Warning: 33, agent.Critical: 31, agent.Unknown: 35}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colours[severity], s)
}
