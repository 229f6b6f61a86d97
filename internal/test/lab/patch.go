package lab

import (
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
)

// Patch applies a diff to a file, which need not exist, by running the program patch. The test fails unless every hunk
// applies without offset or fuzz.
func Patch(tb testing.TB, path, diff string) {
	tb.Helper()
	patch := debian.Unpack(tb, "patch").Command("patch", path)
	patch.Stdin = strings.NewReader(diff)
	if said := Output(tb, patch); strings.Contains(said, "Hunk") {
		tb.Fatalf("%s%s", said, diff)
	}
}

// Patched applies a diff to text in the same way as Patch, and returns the result.
func Patched(tb testing.TB, text, diff string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "file")
	WriteFile(tb, path, text)
	Patch(tb, path, diff)
	return ReadFile(tb, path)
}
