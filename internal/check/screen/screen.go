// Package screen formats the agent's status (an agent.Snapshot) for a terminal of 80 columns: a summary line, a table
// with a row for each broadcast group on each port, and a paragraph for each problem.
package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// mostNamed limits how many interfaces or ports are named with a message that they share. A longer list is cut short,
// and ends in "and N more".
const mostNamed = 6

type screen struct {
	*page.Page
	now    time.Time
	colour bool
}

// Render formats a snapshot as the text that the commands `check` and `status` print.
func Render(s *agent.Snapshot, now time.Time, colour bool) string {
	var out strings.Builder
	p := &screen{Page: page.New(&out), now: now, colour: colour}
	p.summary(s)
	p.table(slices.DeleteFunc(slices.Clone(s.Groups), isSkipped))
	if s.Problem != nil {
		problem := finding.Finding{Severity: s.Severity(), Message: s.Problem.Message, Hint: s.Problem.Hint}
		p.paragraph(string(s.Problem.Reason), problem)
	}
	if s.ReloadError != "" {
		p.paragraph("the last reload failed", finding.Finding{
			Severity: finding.Warning,
			Message:  s.ReloadError,
			Hint:     "correct the file and reload; until then the old configuration is in force",
		})
	}
	for _, f := range s.Unmet {
		p.paragraph("an [[expect]] is not met: "+f.Expect, f.Finding)
	}
	for _, f := range faultsOf(s.Groups) {
		p.fault(f)
	}
	for _, f := range s.Unjudged {
		p.paragraph("an [[expect]] cannot be judged: "+f.Expect, f.Finding)
	}
	for _, w := range s.Warnings {
		p.paragraph(titleOf(w), w)
	}
	p.notes(s.Groups)
	p.skipped(s.Groups)
	_ = p.Close() // a strings.Builder cannot fail
	return out.String()
}

func isSkipped(e agent.Entry) bool { return e.Action == mcast.Skip }

// summary writes the summary as a single line, however long it is, because scripts use the first line of the
// output as the reason for draining a node.
func (p *screen) summary(s *agent.Snapshot) {
	cause, count := s.Headline()
	words := cmp.Or(cause, count)
	if cause != "" && count != "" && len(s.Summary()) <= page.Columns {
		words += "; " + count
	}
	p.Linef("%s: %s", p.paint(s.Severity().String(), s.Severity()), words)
}

func (p *screen) fault(f *fault) {
	title := text.List(f.names, mostNamed) + ": " + f.title
	if !f.since.IsZero() {
		title += ", since " + f.since.In(p.now.Location()).Format(time.DateTime)
	}
	p.paragraph(title, f.Finding)
}

func (p *screen) paragraph(title string, f finding.Finding) {
	wrapped := strings.TrimSuffix(text.Wrap(text.Clean(title), "", "", page.Columns), "\n")
	p.Linef("\n%s", p.paint(wrapped, f.Severity))
	p.Wrapf("  ", "%s", text.Clean(f.Message))
	p.Hint("  ", text.Clean(f.Hint))
}

// notes prints what is unusual about each group or its interface. If two hosts have carrier but cannot ping each other,
// they often differ in one of these values.
func (p *screen) notes(entries []agent.Entry) {
	var notes sayings
	for n := range entries {
		e := &entries[n]
		if note := unusual(e); note != "" {
			notes.add(note, groupName(e))
		}
		for _, note := range e.Notes {
			notes.add(note, groupName(e))
		}
	}
	p.lines(notes, "note %[2]s: %[1]s")
}

// skipped lists the ports and interfaces that the agent skips. It prints one line for each reason, and not for each
// port, since a host may have hundreds of them.
func (p *screen) skipped(entries []agent.Entry) {
	var reasons sayings
	for _, e := range entries {
		if isSkipped(e) {
			reasons.add(string(e.Reason), e.Name())
		}
	}
	p.lines(reasons, "skip %s: %s")
}

// sayings groups entries by a text that is said about them, such as the reason for which they were skipped, so that
// each text is printed once, with the names of its entries.
type sayings struct {
	order []string
	names map[string][]string
}

func (s *sayings) add(saying, name string) {
	if s.names == nil {
		s.names = make(map[string][]string)
	}
	if s.names[saying] == nil {
		s.order = append(s.order, saying)
	}
	s.names[saying] = append(s.names[saying], name)
}

// lines prints each text of s once, with the names of the entries that it is about. The format gets the text, and
// then the names.
func (p *screen) lines(s sayings, format string) {
	if len(s.order) > 0 {
		p.Linef("")
	}
	for _, saying := range s.order {
		p.Wrapf("", format, text.Clean(saying), text.Clean(text.List(s.names[saying], mostNamed)))
	}
}

// unusual describes what is unusual about a broadcast group and its interface: a Q_Key other than the default, an SL
// other than 0, connected mode, or an interface MTU below what the group allows. It returns "" if nothing is.
func unusual(e *agent.Entry) string {
	var facts []string
	if e.GroupQKey != "" && e.GroupQKey != ipoib.FormatQKey(ipoib.DefaultQKey) {
		facts = append(facts, "Q_Key "+e.GroupQKey)
	}
	if e.GroupSL != nil && *e.GroupSL != 0 {
		facts = append(facts, fmt.Sprint("SL ", *e.GroupSL))
	}
	allowed := e.GroupMTU - ipoib.HeaderSize
	switch {
	case e.InterfaceMode == "connected" && e.GroupMTU != 0:
		facts = append(facts, fmt.Sprint("connected mode with an interface MTU of ", e.InterfaceMTU))
	case e.In() && 0 < e.InterfaceMTU && e.InterfaceMTU < allowed:
		facts = append(facts, fmt.Sprintf("interface MTU %d, although the group allows %d", e.InterfaceMTU, allowed))
	}
	return strings.Join(facts, ", ")
}

func (p *screen) paint(s string, severity finding.Severity) string {
	if !p.colour {
		return s
	}
	colours := [...]int{finding.OK: 32, finding.Warning: 33, finding.Critical: 31, finding.Unknown: 35}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colours[severity], s)
}
