package partitions

import (
	"fmt"
	"slices"
	"strings"
)

// A splice puts a text in the place of a span, which is within one line.
type splice struct {
	old  span
	text string
}

// An editor collects splices for a text. They must not overlap.
type editor struct {
	text    string
	splices []splice
}

func (e *editor) replace(old span, text string) { e.splices = append(e.splices, splice{old, text}) }

func (e *editor) insert(at int, text string) { e.replace(span{start: at}, text) }

// apply returns the text with its splices. Those at one place keep their order.
func (e *editor) apply() string {
	slices.SortStableFunc(e.splices, func(a, b splice) int { return a.old.start - b.old.start })
	return spliced(span{text: e.text}, e.splices)
}

// splicesBefore returns the splices for the original file, which is the text up to
// end. The rules that were added after it become one insertion. Call apply first.
func (e *editor) splicesBefore(end int) []splice {
	n := countBefore(e.splices, end)
	head := slices.Clone(e.splices[:n])
	if tail := spliced(span{e.text[end:], end}, e.splices[n:]); tail != "" {
		return append(head, splice{span{start: end}, tail})
	}
	return head
}

func countBefore(sorted []splice, end int) (n int) {
	for n < len(sorted) && sorted[n].old.start < end {
		n++
	}
	return n
}

func spliced(s span, sorted []splice) string {
	var b strings.Builder
	done := 0
	for _, splice := range sorted {
		b.WriteString(s.text[done : splice.old.start-s.start])
		b.WriteString(splice.text)
		done = splice.old.end() - s.start
	}
	return b.String() + s.text[done:]
}

// A lineChange puts new lines in the place of the old lines from first to just
// before end. If those are equal, it only adds.
type lineChange struct {
	first, end int
	lines      []string
}

// unifiedDiff writes splices as hunks. It needs no search for what has changed,
// so the diff is the smallest, and takes linear time however many places change.
func unifiedDiff(text string, sorted []splice) string {
	const context = 3

	old := slices.Collect(strings.Lines(text))
	var b strings.Builder
	write := func(mark string, lines []string) {
		for _, line := range lines {
			b.WriteString(mark + line)
			if !strings.HasSuffix(line, "\n") {
				b.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	grown := 0 // lines that the earlier hunks have added
	for changes := lineChanges(old, sorted); len(changes) > 0; {
		n := 1
		for n < len(changes) && changes[n].first-changes[n-1].end <= 2*context {
			n++
		}
		hunk := changes[:n]
		first, end, grows := max(hunk[0].first-context, 0), min(hunk[n-1].end+context, len(old)), 0
		for _, c := range hunk {
			grows += len(c.lines) - (c.end - c.first)
		}
		// An empty file starts at line 0, and any other at line 1.
		fmt.Fprintf(&b, "@@ -%d,%d +%d,%d @@\n", min(first+1, len(old)), end-first, first+1+grown, end-first+grows)
		for _, c := range hunk {
			write(" ", old[first:c.first])
			write("-", old[c.first:c.end])
			write("+", c.lines)
			first = c.end
		}
		write(" ", old[first:end])
		changes, grown = changes[n:], grown+grows
	}
	return b.String()
}

func lineChanges(old []string, sorted []splice) (changes []lineChange) {
	add := func(c lineChange) {
		if n := len(changes); n > 0 && changes[n-1].end == c.first { // neighbours read better as one block
			changes[n-1].end, changes[n-1].lines = c.end, append(changes[n-1].lines, c.lines...)
		} else {
			changes = append(changes, c)
		}
	}
	start := 0
	for i, text := range old {
		line := span{text, start}
		start = line.end()
		n := countBefore(sorted, line.end())
		if !strings.HasSuffix(text, "\n") {
			n = len(sorted) // what is added at the end continues this line
		}
		if n == 0 {
			continue
		}
		lines := slices.Collect(strings.Lines(spliced(line, sorted[:n])))
		if last := len(lines) - 1; lines[last] == text {
			add(lineChange{i, i, lines[:last]})
		} else {
			add(lineChange{i, i + 1, lines})
		}
		sorted = sorted[n:]
	}
	if added := spliced(span{start: start}, sorted); added != "" {
		add(lineChange{len(old), len(old), slices.Collect(strings.Lines(added))})
	}
	return changes
}
