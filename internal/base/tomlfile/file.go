// Package tomlfile reads a TOML file that a person has written. It refuses unknown
// keys, reports all problems at once and each with its line, accepts any letter
// case, and quotes nothing that could be one of the fabric's keys.
//
// The TOML library could decode straight into a struct. But it would stop at the first error, silently pick one value
// if a file has both the keys Create and create, and read interval = 30 as 30 nanoseconds.
package tomlfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/text"
)

// mostProblems is how many problems of one file are shown.
const mostProblems = 100

// A File is a file that has been parsed as TOML. It collects the problems that are then found in its keys and values.
type File struct {
	Top *Table // the keys above the first [table], and the tables themselves

	name     string
	problems []problem
	homes    map[string]string // the table in which each key belongs, for the error about a misplaced key
	prefixed map[int64]bool    // the numbers that the file writes only with 0x or the like
}

type problem struct {
	line  int
	words string
}

// Read parses a TOML file, and calls it name in every message. It fails if the file cannot be read, is larger than
// limitMiB, is nested too deeply or is not TOML. It does not check keys and values: Table.Apply does that.
func Read(name string, r io.Reader, limitMiB int64) (*File, error) {
	raw, err := io.ReadAll(source.Text(r, limitMiB))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	content := lowerBooleans(strings.ToValidUTF8(string(raw), "\ufffd"))
	bare := withoutStrings(content)
	if depth(bare) > maxDepth {
		return nil, fmt.Errorf("%s: keys or values nested deeper than the limit of %d; is this the right file?",
			name, maxDepth)
	}
	var document map[string]any
	meta, err := toml.Decode(content, &document)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, syntaxError(content, err))
	}
	f := &File{name: name, homes: map[string]string{}, prefixed: prefixedNumbers(bare)}
	f.Top = f.newTable(document, nil, locate(meta.Keys(), bare))
	return f, nil
}

// HasPrefix reports whether every occurrence of a number in the file is written with a base prefix such as 0x. The
// parsed value cannot show that: decimal 8001 and hexadecimal 0x1f41 are the same number.
func (f *File) HasPrefix(number int64) bool { return f.prefixed[number] }

// Learn records in which table some keys belong; home is words such as "under [sa]". If such a key turns up in
// another table, the error then says where it belongs. If a key is given several homes, the first one is kept.
func (f *File) Learn(home string, keys Keys) {
	for key := range keys {
		f.homes[key] = cmp.Or(f.homes[key], home)
	}
}

// Problemf notes a problem at a line. Line 0 is the whole file.
func (f *File) Problemf(line int, format string, args ...any) {
	f.problems = append(f.problems, problem{line, fmt.Sprintf(format, args...)})
}

// Problems returns one message for each problem, in the order of their lines. After mostProblems of them, a last
// message counts the rest.
func (f *File) Problems() []string {
	slices.SortStableFunc(f.problems, func(a, b problem) int { return a.line - b.line })
	var messages []string
	for _, p := range f.problems[:min(len(f.problems), mostProblems)] {
		messages = append(messages, f.message(p.line, p.words))
	}
	if rest := len(f.problems) - mostProblems; rest > 0 {
		messages = append(messages, f.message(0, "and "+text.Count(rest, "more problem", "more problems")))
	}
	return messages
}

// Err returns the problems as one error of several lines, or nil if there are none.
func (f *File) Err() error {
	if len(f.problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(f.Problems(), "\n"))
}

func (f *File) message(line int, words string) string {
	if line == 0 {
		return fmt.Sprintf("%s: %s", f.name, words)
	}
	return fmt.Sprintf("%s: line %d: %s", f.name, line, words)
}

// syntaxError adds the faulty line, and advice for common mistakes, to an error of the TOML library, whose own message
// is hard to act on. A line that names a secret key of the fabric is not quoted.
func syntaxError(content string, err error) error {
	parse, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return secret.HideIn(err)
	}
	lines := strings.Split(content, "\n")
	number := min(max(parse.Position.Line, 1), len(lines))
	line := strings.TrimSpace(lines[number-1])
	if code, _, _ := strings.Cut(line, "#"); secret.IsNamed(code) {
		return fmt.Errorf("line %d looks like a key from opensm.conf, which does not belong in this file. "+
			"Put the SA's key in a file of its own, and name that file in sa.key_file", number)
	}
	advice := ""
	key, value, _ := strings.Cut(line, "=")
	switch {
	case strings.Contains(parse.Message, "already been defined"):
	case strings.ContainsAny(value, "“”‘’"):
		advice = `; use straight quotes (")`
	case value == "" && strings.Contains(key, ":"):
		advice = "; write key = value"
	case value != "" && !strings.ContainsAny(value, `"'`):
		advice = `; anything but a number, true or false goes in quotes, as in "56G" or "30s"`
	}
	reason := text.Clean(secret.Hide(parse.Message))
	return fmt.Errorf("line %d, %s: %.200s%s", number, secret.Quote(line), reason, advice)
}
