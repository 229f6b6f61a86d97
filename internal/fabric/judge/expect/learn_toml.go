package expect

import (
	"fmt"
	"strings"

	"ipoib-agent/internal/base/text"
)

// fileColumns is the width at which the lines of the expect file that Learn writes are wrapped.
const fileColumns = 100

// A tomlWriter builds the text of a TOML file. It is used instead of the TOML library, which can neither write comments
// nor spread an array over several lines.
type tomlWriter struct {
	strings.Builder
	keys int
}

func (w *tomlWriter) line(words string) { w.WriteString(words + "\n") }

func (w *tomlWriter) blank() { w.line("") }

func (w *tomlWriter) comment(words string) { w.WriteString(text.Wrap(words, "# ", "# ", fileColumns)) }

func (w *tomlWriter) set(key string, value any) {
	w.keys++
	w.line(fmt.Sprintf("%s = %v", key, value))
}

// list writes a TOML key whose value is the given port selectors, such as "gpu[01-04]:mlx5_0". The value is one
// comma-separated string or, if that is too long for a line, an array of such strings. If entries is empty, list writes
// nothing.
func (w *tomlWriter) list(key string, entries []string) {
	if len(entries) == 0 {
		return
	}
	oneLine := `"` + strings.Join(entries, ",") + `"`
	if len(key+" = "+oneLine) <= fileColumns {
		w.set(key, oneLine)
		return
	}
	const width = fileColumns - len(`  "",`)
	var pieces []string
	for _, entry := range entries {
		pieces = append(pieces, splitRanges(entry, width)...)
	}
	w.set(key, "[")
	for _, line := range fill(pieces, width) {
		w.line(`  "` + line + `",`)
	}
	w.line("]")
}

// splitRanges splits a host range that is longer than width into shorter ones that name the same hosts. For example,
// n[1-3,5,7-9] may become n[1-3,5] and n[7-9].
func splitRanges(entry string, width int) []string {
	prefix, rest, _ := strings.Cut(entry, "[")
	ranges, suffix, hasRanges := strings.Cut(rest, "]")
	if len(entry) <= width || !hasRanges {
		return []string{entry}
	}
	entries := fill(strings.Split(ranges, ","), width-len(prefix+"[]"+suffix))
	for i, part := range entries {
		entries[i] = prefix + "[" + part + "]" + suffix
	}
	return entries
}

// fill joins words with commas, into lines of at most width bytes. A longer word gets a line of its own.
func fill(words []string, width int) []string {
	var lines []string
	for _, word := range words {
		last := len(lines) - 1
		if last >= 0 && len(lines[last])+len(",")+len(word) <= width {
			lines[last] += "," + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
