package reach

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// WriteText writes the report for a person. The first line is the summary, which is never wrapped, because a
// monitoring system shows only that line.
func (r *Report) WriteText(w io.Writer) error {
	p := page.New(w)
	p.Linef("%s\n", r.Summary)
	for _, s := range r.Steps {
		writeRow(p, s.Reason, strings.ReplaceAll(string(s.Layer), "_", " "), s.Message)
	}
	r.writeWay(p)
	r.writeOtherPartitions(p)

	if r.Hint != "" {
		p.Linef("")
		p.Hint("", r.Hint)
	}
	for n, f := range r.Findings {
		isInSummary := n == 0 && r.Severity == finding.Warning
		// A partition that fails has a row of its own, so its message is not repeated. The user gets its hint by
		// asking again with --pkey.
		hasRow := f.Code == partitionFails
		if !isInSummary && !hasRow {
			p.Paragraphf("", "Also: %s.", f.Message)
			p.Hint("  ", f.Hint)
		}
	}
	for _, note := range r.Notes {
		p.Paragraphf("", "Note: %s.", note)
	}
	return p.Close()
}

// writeRow writes the text report's row for one layer or one partition: "ok", "FAIL" or "?", the name and the message.
func writeRow(p *page.Page, reason mcast.Reason, name, message string) {
	mark := "FAIL"
	switch reason {
	case mcast.OK:
		mark = "ok"
	case Unknown:
		mark = "?"
	default:
		message = fmt.Sprintf("%s: %s", reason, message)
	}
	first := fmt.Sprintf("  %-4s  %-10s  ", mark, name)
	fmt.Fprint(p, text.Wrap(message, first, strings.Repeat(" ", len(first)), page.Columns))
}

func (r *Report) writeWay(p *page.Page) {
	if len(r.Hops) == 0 {
		return
	}
	p.Linef("\nThe way, as the SM routes it (adaptive routing may leave it):")
	writeHops(p, r.From, r.Hops, r.To)

	backwards := slices.Clone(r.HopsBack)
	slices.Reverse(backwards)
	retraces := slices.EqualFunc(r.Hops, backwards, func(out, back Hop) bool {
		return out.GUID == back.GUID && out.Port == back.InPort
	})
	if r.HopsBack != nil && !retraces {
		p.Linef("The way back:")
		writeHops(p, r.To, r.HopsBack, r.From)
	}
}

// writeHops writes the route between two hosts as a table. The source, each switch and the target get one row, with the
// ports by which packets enter and leave, and the outgoing link.
func writeHops(p *page.Page, from End, hops []Hop, to End) {
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "  %s\t\tout %d\t%s\n", cmp.Or(from.Node, from.GUID), from.Port, from.Link)
	for _, h := range hops {
		link := h.Link
		if h.Degraded {
			link += ", degraded"
		}
		fmt.Fprintf(table, "  %s\tin %d\tout %d\t%s\n", h.label, h.InPort, h.Port, link)
	}
	fmt.Fprintf(table, "  %s\tin %d\n", cmp.Or(to.Node, to.GUID), to.Port)
	table.Flush()
}

func (r *Report) writeOtherPartitions(p *page.Page) {
	const mostRows = 8
	if len(r.Partitions) < 2 {
		return
	}
	p.Linef("\nOther partitions:")
	rows := 0
	var more, idle []string
	for _, other := range r.Partitions {
		switch {
		case other.PKey == r.PKey:
		case other.idle:
			idle = append(idle, other.PKey)
		case rows == mostRows:
			more = append(more, other.PKey)
		default:
			writeRow(p, other.Reason, other.PKey, other.Message)
			rows++
		}
	}
	if more != nil {
		p.Wrapf("  ", "--pkey or --json shows %s", text.List(more, 4))
	}
	if idle != nil {
		use := "IP"
		if r.RDMA {
			use = "RDMA"
		}
		p.Wrapf("  ", "not used for %s between the two: %s", use, text.List(idle, mostRows))
	}
}
