package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

type column struct {
	title string
	cell  func(*agent.Entry) string

	cells []string // the title, and then one cell for each row
	width int
}

func (p *screen) columns(withSince bool) []column {
	columns := []column{
		{title: "INTERFACE", cell: func(e *agent.Entry) string { return e.Interface }},
		{title: "PORT", cell: port},
		{title: "PKEY", cell: func(e *agent.Entry) string { return e.PKey }},
		{title: "IN", cell: membership},
		{title: "STATE", cell: state},
		{title: "LINK", cell: func(e *agent.Entry) string { return figure(e.PortGbps, "G") }},
		{title: "GROUP", cell: func(e *agent.Entry) string { return figure(e.GroupGbps, "G") }},
		{title: "MTU", cell: func(e *agent.Entry) string { return figure(e.GroupMTU, "") }},
		{title: "MIN", cell: func(e *agent.Entry) string { return figure(e.MinGbps, "G") }},
	}
	if withSince {
		since := func(e *agent.Entry) string { return age(e.Since, p.now) }
		columns = append(columns, column{title: "SINCE", cell: since})
	}
	return columns
}

func (p *screen) table(entries []agent.Entry) {
	if len(entries) == 0 {
		return
	}
	columns := p.columns(slices.ContainsFunc(entries, func(e agent.Entry) bool { return !e.Since.IsZero() }))
	for n := range columns {
		c := &columns[n]
		c.add(c.title)
		for row := range entries {
			c.add(cmp.Or(text.Clean(c.cell(&entries[row])), "-"))
		}
	}
	columns, gap := fit(columns)
	p.Linef("")
	for row := range len(entries) + 1 {
		var line strings.Builder
		for _, c := range columns {
			cell := c.cells[row]
			padding := strings.Repeat(" ", c.width+gap-utf8.RuneCountInString(cell))
			if row > 0 && c.title == "STATE" {
				cell = p.paint(cell, entries[row-1].Severity())
			}
			line.WriteString(cell + padding)
		}
		p.Linef("%s", strings.TrimRight(line.String(), " "))
	}
}

func (c *column) add(cell string) {
	c.cells = append(c.cells, cell)
	c.width = max(c.width, utf8.RuneCountInString(cell))
}

// fit returns the columns to print, and the number of spaces between them: 2 if the screen has room, and otherwise 1.
// While the table is too wide even with 1, it drops the columns MTU, MIN, GROUP and LINK, in that order. The table may
// still be too wide without them.
func fit(columns []column) (_ []column, gap int) {
	needs := func(gap int) int {
		total := -gap
		for _, c := range columns {
			total += c.width + gap
		}
		return total
	}
	for _, spare := range []string{"MTU", "MIN", "GROUP", "LINK"} {
		if needs(1) > page.Columns {
			columns = slices.DeleteFunc(columns, func(c column) bool { return c.title == spare })
		}
	}
	if needs(2) > page.Columns {
		return columns, 1
	}
	return columns, 2
}

func port(e *agent.Entry) string {
	if e.Device == "" {
		return ""
	}
	return mcast.PortID{Device: e.Device, Number: e.Port}.String()
}

// state returns the text of an entry's STATE column, which is usually e.State(). If the port is in its group and the
// agent does not refuse the group, but the entry has a critical warning, it returns that warning's code instead.
func state(e *agent.Entry) string {
	if w := e.WorstWarning(); w.Severity == finding.Critical && e.In() && e.Action != mcast.Refuse {
		return w.Code
	}
	return e.State()
}

func membership(e *agent.Entry) string {
	switch {
	case e.Held:
		return "held"
	case e.In():
		return "yes"
	case e.Out():
		return "no"
	default:
		return "?"
	}
}

// figure formats a number with its unit. A zero stands for "not known", and gives no text.
func figure[T int | float64](n T, unit string) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n) + unit
}

func age(since, now time.Time) string {
	const day = 24 * time.Hour
	d := max(now.Sub(since), 0)
	switch {
	case since.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}
