package tomlfile

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
)

// This file scans the raw text of a TOML file for what the TOML library does not report: the line of each key, the
// depth of nesting, and which numbers are written with a prefix such as 0x.

// maxDepth limits how deeply a file may nest its keys and brackets, since the TOML library's parsing time grows with
// the square of the depth. The keys of a valid file are only two deep.
const maxDepth = 64

var (
	stringOrComment = regexp.MustCompile(
		`(?s)"""(?:[^\\]|\\.)*?"{3,5}|'''.*?'{3,5}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\n]*`)
	booleanOrSkipped = regexp.MustCompile(stringOrComment.String() + `|=[ \t]*(?i:true|false)\b`)
	number           = regexp.MustCompile(`\b\d\w*`)
)

// lowerBooleans turns values such as True and FALSE into lower case, which is all that TOML accepts. Strings and
// comments stay as they are.
func lowerBooleans(content string) string {
	return booleanOrSkipped.ReplaceAllStringFunc(content, func(match string) string {
		if match[0] == '=' {
			return strings.ToLower(match)
		}
		return match
	})
}

// withoutStrings replaces each string and comment of TOML text with the letter s, so that their content is not mistaken
// for syntax. It keeps all line breaks, so line numbers do not change.
func withoutStrings(content string) string {
	return stringOrComment.ReplaceAllStringFunc(content, func(match string) string {
		return "s" + strings.Repeat("\n", strings.Count(match, "\n"))
	})
}

// prefixedNumbers maps each integer in TOML text to whether it is always written with a prefix such as 0x. The argument
// bare is the result of withoutStrings.
func prefixedNumbers(bare string) map[int64]bool {
	prefixed := make(map[int64]bool)
	for _, written := range number.FindAllString(bare, -1) {
		if n, err := strconv.ParseInt(written, 0, 64); err == nil {
			soFar, seen := prefixed[n]
			prefixed[n] = written[0] == '0' && (soFar || !seen)
		}
	}
	return prefixed
}

// depth returns the deepest nesting in TOML text, counting open brackets and the dots of a dotted key. The argument
// bare is the result of withoutStrings.
func depth(bare string) int {
	var deepest, brackets, dots int
	for _, c := range bare {
		switch c {
		case '[', '{':
			brackets++
		case ']', '}':
			brackets--
		case '.':
			dots++
		case '\n', ',', '=':
			dots = 0
		}
		deepest = max(deepest, brackets+dots)
	}
	return deepest
}

// keyLines maps the dotted name of each TOML key, such as "sa.timeout", to the numbers of the lines on which it is
// written. A key of a [[table]] has one line for each entry that gives it.
type keyLines map[string][]int

// locate finds the line of each TOML key. The library lists the keys in the order of the file, so the nth key belongs
// to the nth equals sign or [header] in bare, which is the result of withoutStrings.
func locate(keys []toml.Key, bare string) keyLines {
	lines := keyLines{}
	line := 1
	brackets := 0
	inValue := false
	for _, c := range bare {
		isKey := c == '=' || c == '[' && brackets == 0 && !inValue
		if isKey && len(keys) > 0 {
			name := keys[0].String()
			lines[name] = append(lines[name], line)
			keys = keys[1:]
		}
		switch c {
		case '=':
			inValue = true
		case '[', '{':
			brackets++
		case ']', '}':
			brackets--
		case '\n':
			line++
			inValue = inValue && brackets > 0
		}
	}
	return lines
}

// next removes the first of a key's remaining line numbers and returns it, so that each call gives the next occurrence.
// It returns 0 if none is left.
func (l keyLines) next(key toml.Key) int {
	name := key.String()
	if len(l[name]) == 0 {
		return 0
	}
	line := l[name][0]
	l[name] = l[name][1:]
	return line
}
