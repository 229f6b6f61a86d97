package partitions

import (
	"iter"
	"strconv"
	"strings"
)

// A span is a piece of the text of partitions.conf together with its offset in the file, which edits need.
type span struct {
	text  string
	start int // in bytes from the start of the file
}

func (s span) end() int { return s.start + len(s.text) }

// cut is strings.Cut for a span.
func (s span) cut(separator string) (before, after span, found bool) {
	head, tail, found := strings.Cut(s.text, separator)
	return span{head, s.start}, span{tail, s.end() - len(tail)}, found
}

func (s span) trim() span {
	rest := strings.TrimLeft(s.text, blanks)
	return span{strings.TrimRight(rest, blanks), s.end() - len(rest)}
}

// fields splits the span at its commas, and yields each part without the blanks around it.
func (s span) fields() iter.Seq[span] {
	return func(yield func(span) bool) {
		list := s
		for {
			field, rest, more := list.cut(",")
			if !yield(field.trim()) || !more {
				return
			}
			list = rest
		}
	}
}

// A setting is one of the comma-separated parts of a rule: key or key=value.
type setting struct {
	key, value string
	hasValue   bool
}

func parseSetting(field string) setting {
	key, value, ok := strings.Cut(field, "=")
	return setting{trim(key), trim(value), ok}
}

func (s setting) String() string {
	if s.hasValue {
		return s.key + "=" + s.value
	}
	return s.key
}

// blanks is all that OpenSM takes for white space within a line.
const blanks = " \t"

func trim(s string) string { return strings.Trim(s, blanks) }

// expand returns the first keyword that starts with word, or "". OpenSM accepts
// any abbreviation, so the order of keywords settles which one a short word means.
func expand(word string, keywords ...string) string {
	for _, keyword := range keywords {
		if strings.HasPrefix(keyword, word) {
			return keyword
		}
	}
	return ""
}

func flagName(word string) string {
	if word == "indx0" {
		return word
	}
	return expand(word, "mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel", "ipoib", "defmember")
}

func memberKeyword(word string) string {
	return expand(word, "NONE", "ALL", "ALL_CAS", "ALL_SWITCHES", "ALL_ROUTERS", "SELF")
}

func isMembership(word string) bool { return expand(word, "full", "both", "limited") != "" }

func membership(word string) Membership {
	if expand(word, "full", "both") != "" {
		return Full
	}
	return Limited
}

// parseNumber reads the number at the start of s as C's strtoul does: 0x means
// hexadecimal, a leading 0 octal, and an overflow the largest value.
func parseNumber(s string) (n uint64, rest string) {
	body := strings.TrimPrefix(s, "+")
	digits, base := "0123456789", 10
	switch {
	case strings.HasPrefix(body, "0x"), strings.HasPrefix(body, "0X"):
		digits, base = "0123456789abcdefABCDEF", 16
		body = body[2:]
	case strings.HasPrefix(body, "0"):
		digits, base = "01234567", 8
	}
	rest = strings.TrimLeft(body, digits)
	if rest == body {
		return 0, s
	}
	n, _ = strconv.ParseUint(body[:len(body)-len(rest)], base, 64)
	return n, rest
}

// isOctal reports whether the text s has a leading 0 that changed its value n, because parseNumber read it as octal.
// For example, "010" is 8.
func isOctal(s string, n uint64) bool {
	return n > 7 && s[0] == '0' && !strings.ContainsAny(s, "xX")
}
