// Package text formats text for people to read in a terminal: it escapes control characters, wraps lines, writes counts
// and lists, and suggests the name that a mistyped word meant.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Clean returns s with everything that a terminal would act on, rather than
// show, written as a Go escape.
func Clean(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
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
	line := first
	empty := true
	for _, word := range words(s) {
		if !empty && utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > width {
			b.WriteString(line + "\n")
			line = rest
			empty = true
		}
		if !empty {
			line += " "
		}
		line += word
		empty = false
	}
	return b.String() + line + "\n"
}

// words splits s at white space, except between backquotes.
func words(s string) (all []string) {
	var word []string
	quoted := false
	for field := range strings.FieldsSeq(s) {
		word = append(word, field)
		if strings.Count(field, "`")%2 == 1 {
			quoted = !quoted
		}
		if !quoted {
			all = append(all, strings.Join(word, " "))
			word = word[:0]
		}
	}
	// If the last backquote is never closed, the words after it are returned separately, like unquoted words.
	return append(all, word...)
}
