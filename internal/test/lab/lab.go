// Package lab runs fabrics for tests: an unmodified OpenSM on the ibsim
// simulator. Nothing here can reach a real fabric: every program is bound to a
// private simulator.
package lab

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// patience is how long Eventually waits for a condition. It is long enough for a very busy host.
const patience = 3 * time.Minute

// Eventually waits for a condition, and fails the test if it never holds.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Output runs a command that must succeed, and returns its standard output.
func Output(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// ReadFile returns the text of a file that must be there.
func ReadFile(tb testing.TB, path string) string {
	tb.Helper()
	content, err := os.ReadFile(path)
	must(tb, err)
	return string(content)
}

// WriteFile writes a file, and the folders above it.
func WriteFile(tb testing.TB, path, content string) {
	tb.Helper()
	must(tb, os.MkdirAll(filepath.Dir(path), 0o755))
	must(tb, os.WriteFile(path, []byte(content), 0o644))
}

// ShortTempDir returns a temporary folder with a short path, for Unix sockets, whose paths may have only 107 bytes.
func ShortTempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "lab")
	must(tb, err)
	tb.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// FreeAddress returns a free IP address and TCP port on loopback, for a server. The address is a random one in
// 127.1.0.0/16, so that nothing else is likely to take the port before the server does.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.1.%d.%d:0", rand.N(256), 1+rand.N(254)))
	must(tb, err)
	defer listener.Close()
	return listener.Addr().String()
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
