package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/text"
)

// A checker walks a decoded file and collects every problem in it. The library
// could fill a struct, but it would stop at the first error, let one of Create
// and create win in silence, and take interval = 30 for nanoseconds.
type checker struct {
	file     string
	problems []string
	warnings []string
	homes    map[string]string // the table of each key, to tell of one that is in the wrong table
	prefixed map[int64]bool    // the numbers that the file writes only with 0x or the like
}

// setters holds, for each key of a table, what checks and stores its value.
type setters map[string]func(value any) error

func into[T any](field *T, parse func(any) (T, error)) func(any) error {
	return func(value any) error {
		parsed, err := parse(value)
		if err == nil {
			*field = parsed
		}
		return err
	}
}

// noting also notes that the key was written.
func noting(written *bool, set func(any) error) func(any) error {
	return func(value any) error {
		*written = true
		return set(value)
	}
}

func (k *checker) problem(key, format string, args ...any) {
	k.problems = append(k.problems, fmt.Sprintf("%s: %s: %s", k.file, key, fmt.Sprintf(format, args...)))
}

// table applies keys to a table, and returns those that it has.
func (k *checker) table(prefix string, table map[string]any, keys setters) map[string]bool {
	seen := make(map[string]bool)
	for _, written := range slices.Sorted(maps.Keys(table)) {
		key := strings.ToLower(written)
		switch set := keys[key]; {
		case set == nil:
			k.problem(prefix+strings.Trim(fmt.Sprintf("%.60q", written), `"`), "%s", k.unknown(key, keys))
		case seen[key]:
			k.problem(prefix+key, "is given twice, in different letter case; keep one")
		default:
			seen[key] = true
			if err := set(table[written]); err != nil {
				k.problem(prefix+key, "%v", err)
			}
		}
	}
	return seen
}

func (k *checker) subtable(name string, keys setters) func(any) error {
	k.learn("under ["+name+"]", keys)
	return func(value any) error {
		table, ok := value.(map[string]any)
		if !ok {
			return fmt.Errorf("must be a table, written [%s]", name)
		}
		k.table(name+".", table, keys)
		return nil
	}
}

// tables accepts [[name]] and its inline form, name = [{...}].
func (k *checker) tables(name string, value any, limit int) []map[string]any {
	tables, ok := value.([]map[string]any)
	if items, isList := value.([]any); isList {
		tables, ok = make([]map[string]any, len(items)), true
		for i := 0; ok && i < len(items); i++ {
			tables[i], ok = items[i].(map[string]any)
		}
	}
	switch {
	case !ok:
		k.problem(name, "must be written [[%s]], with two pairs of brackets, once for each entry", name)
	case len(tables) > limit:
		k.problem(name, "there are %d, above the limit of %d", len(tables), limit)
	default:
		return tables
	}
	return nil
}

// learn notes where keys belong. For a key of several tables, the first is kept.
func (k *checker) learn(home string, keys setters) {
	if k.homes == nil {
		k.homes = make(map[string]string)
	}
	for key := range keys {
		if k.homes[key] == "" {
			k.homes[key] = home
		}
	}
}

func (k *checker) unknown(key string, allowed setters) string {
	names := slices.Sorted(maps.Keys(allowed))
	if k.homes[key] == "" {
		if near := nearest(key, names); near != "" {
			return "unknown key; did you mean " + near + "?"
		}
	}
	switch near := nearest(key, slices.Sorted(maps.Keys(k.homes))); near {
	case "":
		return "unknown key; allowed here are " + strings.Join(names, ", ")
	case key:
		return fmt.Sprintf("unknown key here; %s belongs %s", near, k.homes[near])
	default:
		return fmt.Sprintf("unknown key; did you mean %s? That belongs %s", near, k.homes[near])
	}
}

// nearest is text.Nearest for keys, of which a word in the middle may be missing.
func nearest(key string, names []string) string {
	if first, last, ok := strings.Cut(key, "_"); ok && !slices.Contains(names, key) {
		if n := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, first+"_") && strings.HasSuffix(name, "_"+last) }); n >= 0 {
			return names[n]
		}
	}
	return text.Nearest(key, names)
}
