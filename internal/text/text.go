// Package text prepares words for a terminal.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Clean returns s with everything that a terminal would act on, rather than
// show, written as a Go escape.
func Clean(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Wrap fills lines of up to width columns with the words of s. The first line
// starts with first and the others with rest; each ends in a newline. A word
// is never split, and neither is a `quoted command`, so that it can be pasted.
func Wrap(s, first, rest string, width int) string {
	var b strings.Builder
	line, empty := first, true
	for _, word := range words(s) {
		if !empty && utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > width {
			b.WriteString(line + "\n")
			line, empty = rest, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return b.String() + line + "\n"
}

func words(s string) []string {
	var out []string
	for _, field := range strings.Fields(s) {
		if last := len(out) - 1; last >= 0 && strings.Count(out[last], "`")%2 == 1 {
			out[last] += " " + field
		} else {
			out = append(out, field)
		}
	}
	return out
}
