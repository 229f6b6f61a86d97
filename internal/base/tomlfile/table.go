package tomlfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/text"
)

// A Table is the top of a file, a [table], or one entry of a [[table]].
type Table struct {
	// Line is the line number of the table's [header]. It is 0 for the top level of the file.
	Line int

	file   *File
	label  string // what messages put before its keys: "sa." or "[[group]] 2: "
	fields []field
	faulty bool
}

// A field is one key with its value. The value is a string, an int64, a float64, a
// bool, a time, a *Table, or a []any of these.
type field struct {
	written string
	line    int
	value   any
}

// Keys has the Setter of each key that a table may have. The keys are in lower case.
type Keys map[string]Setter

// A Setter checks the value of one key, and stores it.
type Setter func(value any) error

// Into returns a Setter that parses a value and stores the result in *target. If parse fails, the Setter returns its
// error and leaves *target as it is.
func Into[T any](target *T, parse func(value any) (T, error)) Setter {
	return func(value any) error {
		parsed, err := parse(value)
		if err == nil {
			*target = parsed
		}
		return err
	}
}

func (f *File) newTable(values map[string]any, path toml.Key, lines keyLines) *Table {
	t := &Table{file: f}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		key := append(slices.Clip(path), written)
		value, line := f.newValue(values[written], key, lines)
		t.fields = append(t.fields, field{written, line, value})
	}
	slices.SortStableFunc(t.fields, func(a, b field) int { return a.line - b.line })
	return t
}

// newValue turns the library's maps into tables, and returns the line of the value too.
func (f *File) newValue(decoded any, key toml.Key, lines keyLines) (value any, line int) {
	switch decoded := decoded.(type) {
	case map[string]any:
		t := f.newTable(decoded, key, lines)
		// A table that is made by a dotted key, as in a.b = 1, has no [header], so it gets the line of its first key.
		t.Line = cmp.Or(lines.next(key), t.firstLine())
		return t, t.Line
	case []map[string]any:
		entries := make([]any, len(decoded))
		for i, values := range decoded {
			entry, header := f.newValue(values, key, lines)
			entries[i] = entry
			line = cmp.Or(line, header)
		}
		return entries, line
	case []any:
		line = lines.next(key)
		for i, item := range decoded {
			if values, isTable := item.(map[string]any); isTable {
				t := f.newTable(values, key, lines)
				t.Line = cmp.Or(t.firstLine(), line)
				decoded[i] = t
			}
		}
		return decoded, line
	}
	return decoded, lines.next(key)
}

func (t *Table) firstLine() int {
	if len(t.fields) == 0 {
		return 0
	}
	return t.fields[0].line
}

// Apply calls the Setter of each key that the table has, in the order of the file.
// An unknown key, a repeated one and a Setter's error become problems of the file.
func (t *Table) Apply(keys Keys) {
	seen := make(map[string]bool)
	for _, f := range t.fields {
		key := strings.ToLower(f.written)
		switch {
		case keys[key] == nil:
			t.note(f.line, strings.Trim(secret.Quote(f.written), `"`)+": "+t.file.unknown(key, keys))
		case seen[key]:
			t.note(f.line, key+": is given twice, in different letter case; keep one")
		default:
			seen[key] = true
			if err := keys[key](f.value); err != nil {
				t.note(f.line, key+": "+secret.Hide(err.Error()))
			}
		}
	}
}

// Has reports whether a key is written in the table.
func (t *Table) Has(key string) bool { return t.index(key) >= 0 }

// LineOf returns the line of a key, or that of the table if it lacks the key.
func (t *Table) LineOf(key string) int {
	if i := t.index(key); i >= 0 {
		return t.fields[i].line
	}
	return t.Line
}

func (t *Table) index(key string) int {
	return slices.IndexFunc(t.fields, func(f field) bool { return strings.EqualFold(f.written, key) })
}

// Problemf records a problem with a key or, if key is empty, with the whole table. It does not hide numbers that could
// be secret keys of the fabric, so give it only values that have passed their checks.
func (t *Table) Problemf(key, format string, args ...any) {
	words := fmt.Sprintf(format, args...)
	if key != "" {
		words = key + ": " + words
	}
	t.note(t.LineOf(key), words)
}

// Remark formats a message about a key with the file's name and the key's line, as Problemf does. It returns the
// message, and does not record it as a problem.
func (t *Table) Remark(key, words string) string {
	return t.file.message(t.LineOf(key), t.label+key+": "+secret.Hide(words))
}

// Faulty reports whether a problem has been noted for this table or one of its keys. Problems inside a nested table do
// not count.
func (t *Table) Faulty() bool { return t.faulty }

func (t *Table) note(line int, words string) {
	t.faulty = true
	t.file.Problemf(line, "%s%s", t.label, words)
}

// Subtable returns the Setter for the TOML table [name]. The Setter checks that the value is a table, and passes each
// of that table's values to its own Setter in keys.
func Subtable(name string, keys Keys) Setter {
	return func(value any) error {
		t, ok := value.(*Table)
		if !ok {
			return fmt.Errorf("must be a table, written [%s]", name)
		}
		t.label = name + "."
		t.Apply(keys)
		return nil
	}
}

// Entries returns the Setter for the array of tables [[name]]. It stores the tables in *target without checking their
// keys, so the caller must call Apply on each. It refuses more than limit tables, and also accepts the inline form,
// name = [{...}].
func Entries(target *[]*Table, name string, limit int) Setter {
	return Into(target, func(value any) ([]*Table, error) {
		wrongForm := fmt.Errorf("must be written [[%s]], with two pairs of brackets, once for each entry", name)
		items, isList := value.([]any)
		if !isList {
			return nil, wrongForm
		}
		if len(items) > limit {
			return nil, fmt.Errorf("there are %s, above the limit of %d", text.Thousands(len(items)), limit)
		}
		entries := make([]*Table, len(items))
		for i, item := range items {
			entry, isTable := item.(*Table)
			if !isTable {
				return nil, wrongForm
			}
			entry.label = fmt.Sprintf("[[%s]] %d: ", name, i+1)
			entries[i] = entry
		}
		return entries, nil
	})
}

// unknown returns the error message for a key that is not allowed in its table. If it can, the message names the key
// that was meant, or the table in which the key belongs.
func (f *File) unknown(key string, allowed Keys) string {
	// The file already has more problems than are shown, so skip the slow search for the key that was meant.
	if len(f.problems) >= mostProblems {
		return "unknown key"
	}
	if secret.IsNamed(key) {
		return "no key of the fabric belongs in this file; put the SA's key in a file of its own, " +
			"and name that file in sa.key_file"
	}
	names := slices.Sorted(maps.Keys(allowed))
	if f.homes[key] == "" {
		if near := Nearest(key, names); near != "" {
			return "unknown key; did you mean " + near + "?"
		}
	}
	near := Nearest(key, slices.Sorted(maps.Keys(f.homes)))
	switch near {
	case "":
		return "unknown key; allowed here are " + strings.Join(names, ", ")
	case key:
		return fmt.Sprintf("unknown key here; %s belongs %s", near, f.homes[near])
	default:
		return fmt.Sprintf("unknown key; did you mean %s? That belongs %s", near, f.homes[near])
	}
}

// Nearest returns the name that a mistyped word was most likely meant to be, or "". Unlike text.Nearest, it also finds
// a name whose middle was left out: min_rate gives min_group_rate.
func Nearest(word string, names []string) string {
	first, last, hasTwoParts := strings.Cut(word, "_")
	if hasTwoParts && !slices.Contains(names, word) {
		for _, name := range names {
			if strings.HasPrefix(name, first+"_") && strings.HasSuffix(name, "_"+last) {
				return name
			}
		}
	}
	return text.Nearest(word, names)
}
