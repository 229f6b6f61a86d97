// Package screen lays a snapshot out for a person at 80 columns: a summary, a
// row for each group, and the problems spelled out beneath.
package screen

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/text"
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
		p.paragraph("the last reload failed", agent.Warning, s.ReloadError, "mend the file and reload; until then the old configuration is in force")
	}
	for _, n := range notes(s.Groups) {
		p.note(n)
	}
	p.skipped(s.Groups)
	return p.String()
}

func (p *page) summary(s *agent.Snapshot) {
	line := s.Summary()
	if len(line) > width {
		line, _, _ = strings.Cut(line, "; in ")
	}
	word, rest, _ := strings.Cut(line, ":")
	fmt.Fprintf(p, "%s:%s\n", p.paint(word, s.Severity()), rest)
}

// A note is one thing to say, about all the groups of which it is true.
type note struct {
	code, message, hint string
	severity            agent.Severity
	since               time.Time
	names               []string
}

// notes returns the problems, worst first, and then the warnings.
func notes(entries []agent.Entry) []*note {
	var all []*note
	seen := make(map[[3]string]*note)
	add := func(name string, n note) {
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
			code := string(e.Reason)
			if e.Reason == mcast.OK || e.Reason == mcast.Bypassed {
				code = string(e.Action)
			}
			if e.Severity() == severity && e.Action != mcast.Skip && (e.Action != mcast.Join || !e.In()) {
				add(groupName(&e), note{code: code, message: e.Message, hint: e.Hint, severity: severity, since: e.Since})
			}
		}
	}
	for _, e := range entries {
		for _, w := range e.Warnings {
			add(groupName(&e), note{code: "warning " + string(w.Code), message: w.Message, hint: w.Hint, severity: agent.Warning})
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

func (p *page) note(n *note) {
	title := list(n.names) + ": " + n.code
	if !n.since.IsZero() {
		title += ", since " + n.since.In(p.now.Location()).Format(time.DateTime)
	}
	p.paragraph(title, n.severity, n.message, n.hint)
}

func (p *page) paragraph(title string, severity agent.Severity, message, hint string) {
	p.WriteString("\n" + p.paint(strings.TrimSuffix(text.Wrap(text.Clean(title), "", "", width), "\n"), severity) + "\n")
	p.WriteString(text.Wrap(text.Clean(message), "  ", "  ", width))
	if hint != "" {
		p.WriteString(text.Wrap(text.Clean(hint), "  hint: ", "        ", width))
	}
}

// skipped gives each reason one line, since a host may have hundreds of such ports.
func (p *page) skipped(entries []agent.Entry) {
	gap := "\n"
	for _, reason := range []mcast.Reason{mcast.InterfaceDown, mcast.NoInterface, mcast.NotInfiniBand} {
		var names []string
		for _, e := range entries {
			if e.Reason == reason {
				names = append(names, e.Name())
			}
		}
		if names != nil {
			p.WriteString(gap + text.Wrap(text.Clean(list(names)), fmt.Sprintf("skip %s: ", reason), "  ", width))
			gap = ""
		}
	}
}

func list(names []string) string {
	if len(names) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed-1], ", "), len(names)-mostNamed+1)
	}
	return strings.Join(names, ", ")
}

func (p *page) paint(s string, severity agent.Severity) string {
	if !p.colour {
		return s
	}
	colours := [...]int{agent.OK: 32, agent.Warning: 33, agent.Critical: 31, agent.Unknown: 35}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colours[severity], s)
}
