package partitions

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// contextLines is how many unchanged lines a hunk has at each end.
const contextLines = 3

// Diff returns the edit as a unified diff. The Edit has recorded what each old line became, so no diff algorithm is
// needed, and the time is linear however many lines change.
func (e *Edit) Diff() string {
	if e.IsEmpty() {
		return ""
	}
	name := cmp.Or(e.Before.Name, "partitions.conf")
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` || strings.Contains(name, " ") {
		name = quoted
	}
	oldName := name
	if e.Before.IsEmpty() {
		// The diff of an empty file has no context lines, so patch would apply it to any file, even to the real
		// partitions.conf when the path given to plan was mistyped. With /dev/null as the old name, patch can only
		// create a new file.
		oldName = "/dev/null"
	}

	w := diffWriter{old: slices.Collect(strings.Lines(e.Before.text))}
	fmt.Fprintf(&w, "--- %s\n+++ %s\n", oldName, name)
	changes := lineChanges(w.old, e.pieces)
	for len(changes) > 0 {
		n := 1
		for n < len(changes) && changes[n].first-changes[n-1].end <= 2*contextLines {
			n++
		}
		w.hunk(changes[:n])
		changes = changes[n:]
	}
	return w.String()
}

// A lineChange replaces the old lines from index first up to, but not including, index end. If first equals end, it
// only inserts lines.
type lineChange struct {
	first, end int
	lines      []string
}

// lineChanges returns the changed lines of an edit. pieces[i] is the text that the line old[i] has become, which may
// be any number of lines.
func lineChanges(old, pieces []string) []lineChange {
	var changes []lineChange
	add := func(first, end int, lines []string) {
		n := len(changes)
		switch {
		case first == end && len(lines) == 0:
		case n > 0 && changes[n-1].end == first: // adjacent changes are merged, for a more readable diff
			changes[n-1].end = end
			changes[n-1].lines = append(changes[n-1].lines, lines...)
		default:
			changes = append(changes, lineChange{first, end, slices.Clone(lines)})
		}
	}
	for i, piece := range pieces {
		if i < len(old) && piece == old[i] {
			continue
		}
		lines := slices.Collect(strings.Lines(piece))
		if i == len(old) {
			add(i, i, lines)
		} else if kept := slices.Index(lines, old[i]); kept >= 0 {
			add(i, i, lines[:kept])
			add(i+1, i+1, lines[kept+1:])
		} else {
			add(i, i+1, lines)
		}
	}
	return changes
}

type diffWriter struct {
	strings.Builder
	old   []string
	grown int // the lines that the earlier hunks have added, less those that they have removed
}

func (w *diffWriter) hunk(changes []lineChange) {
	first := max(changes[0].first-contextLines, 0)
	end := min(changes[len(changes)-1].end+contextLines, len(w.old))
	grows := 0
	for _, c := range changes {
		grows += len(c.lines) - (c.end - c.first)
	}
	oldLine := min(first+1, len(w.old)) // an empty file starts at line 0, and any other at line 1
	fmt.Fprintf(w, "@@ -%d,%d +%d,%d @@\n", oldLine, end-first, first+1+w.grown, end-first+grows)
	w.grown += grows

	for _, c := range changes {
		w.lines(" ", w.old[first:c.first])
		w.lines("-", w.old[c.first:c.end])
		w.lines("+", c.lines)
		first = c.end
	}
	w.lines(" ", w.old[first:end])
}

func (w *diffWriter) lines(mark string, lines []string) {
	for _, line := range lines {
		w.WriteString(mark + line)
		if !strings.HasSuffix(line, "\n") {
			w.WriteString("\n\\ No newline at end of file\n")
		}
	}
}
