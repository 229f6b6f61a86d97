package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// KeyConfig writes a file with an SA key, and returns the lines of config.toml
// that name it. OpenSM's key is 1 unless its options say otherwise.
func KeyConfig(tb testing.TB, key uint64) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "sa.key")
	must(tb, os.WriteFile(path, fmt.Appendf(nil, "0x%016x\n", key), 0o600))
	return fmt.Sprintf("[sa]\nkey_file = %q\n", path)
}
