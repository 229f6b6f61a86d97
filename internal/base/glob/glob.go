// Package glob matches names against patterns, as the shell does but in any letter case.
package glob

import (
	"path"
	"strings"
)

// Valid reports whether a pattern is well formed.
func Valid(pattern string) bool {
	_, err := path.Match(forGo(pattern), "")
	return err == nil && pattern != ""
}

// Match reports whether a name fits a pattern. A * does not match a slash, and
// a pattern that is not Valid matches nothing.
func Match(pattern, name string) bool {
	matched, _ := path.Match(forGo(pattern), strings.ToLower(name))
	return matched
}

// forGo converts a shell pattern for path.Match: it turns [!...] into [^...], and all letters into lower case.
func forGo(pattern string) string { return strings.ToLower(strings.ReplaceAll(pattern, "[!", "[^")) }
