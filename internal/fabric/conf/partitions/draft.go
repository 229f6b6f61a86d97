package partitions

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A splice replaces a stretch of partitions.conf with new text. The old stretch lies within one line.
type splice struct {
	old  span
	text string
}

// A draft is a partitions.conf that is being edited in steps. A step collects text replacements (splices) and new
// rules; commit then applies them and parses the result. So each step sees the file as OpenSM would read it after the
// earlier steps.
type draft struct {
	*Config // the parsed file, as it was after the last call of commit

	// pieces has, for each line of the original file, the text that the line has become. If the original file ends
	// with a newline, one more element holds the text that was appended to the file.
	pieces []string

	splices  []splice // the text replacements that wait for the next commit; they must not overlap
	newRules []string
}

func newDraft(c *Config) *draft {
	return &draft{Config: c, pieces: strings.SplitAfter(c.text, "\n")}
}

func (d *draft) replace(old span, text string) { d.splices = append(d.splices, splice{old, text}) }

func (d *draft) insert(at int, text string) { d.replace(span{start: at}, text) }

// between returns the text of the file from the byte offset start up to, but not including, the offset end.
func (d *draft) between(start, end int) span { return span{d.text[start:end], start} }

// field returns the text of one entry of a member list, such as "0x0002c90300a1b2c3=full", with its position.
func (d *draft) field(entry member) span {
	rest := d.text[entry.start:]
	if i := strings.IndexAny(rest, ",;#\n"); i >= 0 {
		rest = rest[:i]
	}
	return span{rest, int(entry.start)}.trim()
}

// skipCommas skips the commas and blanks that start at the offset from. It returns the offset of the next character,
// and that character. The end of the file counts as a newline.
func (d *draft) skipCommas(from int) (at int, found byte) {
	rest := strings.TrimLeft(d.text[from:], blanks+",")
	if rest == "" {
		return len(d.text), '\n'
	}
	return len(d.text) - len(rest), rest[0]
}

// endsLine reports whether the rest of a line, from the byte offset from, holds nothing but commas, blanks and perhaps
// a comment.
func (d *draft) endsLine(from int) bool {
	_, next := d.skipCommas(from)
	return next == '#' || next == '\n'
}

// startsLine reports whether only commas and blanks come before a position on its line.
func (d *draft) startsLine(at int) bool {
	before := strings.TrimRight(d.text[:at], blanks+",")
	return before == "" || strings.HasSuffix(before, "\n")
}

// lineAt returns the line that contains the byte offset at, without its newline.
func (d *draft) lineAt(at int) span {
	start := strings.LastIndexByte(d.text[:at], '\n') + 1
	line, _, _ := d.between(start, len(d.text)).cut("\n")
	return line
}

// addRule queues a new rule, which the next commit appends to the file. At the end, the rule cannot change the P_Keys
// that OpenSM picks for the earlier rules that give none.
func (d *draft) addRule(definition, members string) {
	d.newRules = append(d.newRules, definition+" : "+members+";\n")
}

// commit applies the pending replacements and new rules to the text in memory, and parses the result. It fails if the
// new text cannot be parsed, or has a fault that makes it unsafe to edit (see Config.unstable).
func (d *draft) commit() error {
	if len(d.splices) == 0 && len(d.newRules) == 0 {
		return nil
	}
	d.applySplices()
	d.applyRules()
	edited, err := parseText(d.Name, strings.Join(d.pieces, ""))
	if err == nil {
		err = edited.unstable
	}
	if err != nil {
		return fmt.Errorf("%w. Correct that first, or the edited file would have this fault", err)
	}
	d.Config = edited
	return nil
}

// applySplices makes the pending text replacements. Those at the same position are made in the order in which they
// were added.
func (d *draft) applySplices() {
	slices.SortStableFunc(d.splices, func(a, b splice) int { return cmp.Compare(a.old.start, b.old.start) })
	rest := d.splices
	d.splices = nil
	start := 0
	for i, text := range d.pieces {
		piece := span{text, start}
		start = piece.end()
		isLast := i == len(d.pieces)-1
		n := 0
		for n < len(rest) && (isLast || rest[n].old.start < piece.end()) {
			n++
		}
		if n > 0 {
			d.pieces[i] = spliced(piece, rest[:n])
			rest = rest[n:]
		}
	}
}

func (d *draft) applyRules() {
	if len(d.newRules) == 0 {
		return
	}
	last := &d.pieces[len(d.pieces)-1]
	if *last != "" && !strings.HasSuffix(*last, "\n") {
		*last += "\n"
	}
	if d.unclosed {
		*last += "\tNONE;\n" // OpenSM fails on a semicolon that is alone on its line
	}
	*last += strings.Join(d.newRules, "")
	d.newRules = nil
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
