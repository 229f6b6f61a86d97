package reach

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

const columns = 80

// WriteJSON writes the report for a script.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the report for a person. Its first line is whole, for a monitoring system.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\n", r.Summary)
	for _, s := range r.Steps {
		row(&b, s.Reason, strings.ReplaceAll(string(s.Layer), "_", " "), s.Message)
	}
	r.writeWay(&b)
	r.writeOtherPartitions(&b)

	var hints finding.Hints
	paragraph := func(label, words string) {
		if words != "" {
			b.WriteString("\n" + text.Wrap(hints.Next(words)+".", label+": ", "  ", columns))
		}
	}
	if r.Severity != finding.Warning { // then it is that of the first finding
		paragraph("Hint", r.Hint)
	}
	for n, f := range r.Findings {
		switch {
		case n == 0 && r.Severity == finding.Warning: // the summary has its message
			paragraph("Hint", f.Hint)
		case f.Code != partitionFails: // those have their rows, and --pkey gives their hints
			paragraph("Also", f.Message)
			paragraph("Hint", f.Hint)
		}
	}
	for _, note := range r.Notes {
		paragraph("Note", note)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// row is one layer, or one partition.
func row(b *strings.Builder, reason mcast.Reason, name, message string) {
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
	b.WriteString(text.Wrap(message, first, strings.Repeat(" ", len(first)), columns))
}

func (r *Report) writeWay(b *strings.Builder) {
	if len(r.Hops) == 0 {
		return
	}
	b.WriteString("\nThe way, as the SM routes it (adaptive routing may leave it):\n")
	writeHops(b, r.From, r.Hops, r.To)
	retraces := slices.EqualFunc(r.Hops, reversed(r.HopsBack), func(out, back Hop) bool { return out.GUID == back.GUID && out.Port == back.InPort })
	if r.HopsBack != nil && !retraces {
		b.WriteString("The way back:\n")
		writeHops(b, r.To, r.HopsBack, r.From)
	}
}

func reversed(hops []Hop) []Hop {
	hops = slices.Clone(hops)
	slices.Reverse(hops)
	return hops
}

// writeHops gives each node a line, with the link by which packets leave it.
func writeHops(b *strings.Builder, from End, hops []Hop, to End) {
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "  %s\t\tout %d\t%s\n", cmp.Or(from.Node, from.GUID), from.Port, from.Link)
	for _, h := range hops {
		if h.Degraded {
			h.Link += ", degraded"
		}
		fmt.Fprintf(table, "  %s\tin %d\tout %d\t%s\n", h.label, h.InPort, h.Port, h.Link)
	}
	fmt.Fprintf(table, "  %s\tin %d\n", cmp.Or(to.Node, to.GUID), to.Port)
	table.Flush()
}

func (r *Report) writeOtherPartitions(b *strings.Builder) {
	if len(r.Partitions) < 2 {
		return
	}
	b.WriteString("\nOther partitions:\n")
	const mostRows = 8
	var rows int
	var more, idle []string
	for _, p := range r.Partitions {
		switch {
		case p.PKey == r.PKey:
		case p.idle:
			idle = append(idle, p.PKey)
		case rows == mostRows:
			more = append(more, p.PKey)
		default:
			row(b, p.Reason, p.PKey, p.Message)
			rows++
		}
	}
	if more != nil {
		b.WriteString(text.Wrap("--pkey or --json shows "+text.List(more, 4), "  ", "  ", columns))
	}
	if idle != nil {
		b.WriteString(text.Wrap("not used for IP between the two: "+text.List(idle, 8), "  ", "  ", columns))
	}
}
