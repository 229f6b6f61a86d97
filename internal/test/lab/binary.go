package lab

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"ipoib-agent/internal/test/debian"
)

// EmulatorVariable is the environment variable that names an emulator to run the agent with, when the tests are built
// for another architecture.
const EmulatorVariable = "LAB_EMULATOR"

var built struct {
	sync.Mutex
	path string
}

// Binary returns the path of the agent's executable. It is built from this checkout in the same way as a release:
// static, and without the race detector. If LAB_EMULATOR is set, the path is that of a script which runs the executable
// under that emulator.
func Binary(tb testing.TB) string {
	tb.Helper()
	built.Lock()
	defer built.Unlock()
	if built.path == "" {
		built.path = build(tb)
	}
	return built.path
}

// MakeDist runs `make dist` under the given umask, with variables as NAME=value arguments for make. Only one test
// binary runs it at a time, since otherwise each would compile the packaging tools.
func MakeDist(tb testing.TB, umask string, variables ...string) {
	tb.Helper()
	debian.Refreshed(tb, "make-dist", func(string) {
		cmd := exec.Command("sh", append([]string{"-c", `umask $0 && make dist "$@"`, umask}, variables...)...)
		cmd.Dir = checkout(tb)
		Output(tb, cmd)
	})
}

func checkout(tb testing.TB) string {
	return filepath.Dir(Output(tb, exec.Command("go", "env", "GOMOD")))
}

// build compiles the agent and returns the path of the executable. All tests of a checkout share one cached file, which
// the go command links again only if the source has changed.
func build(tb testing.TB) (path string) {
	key := fmt.Sprintf("bin-%s-%08x", runtime.GOARCH, crc32.ChecksumIEEE([]byte(checkout(tb))))
	debian.Refreshed(tb, key, func(dir string) {
		path = filepath.Join(dir, "ipoib-agent")
		cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", path,
			"ipoib-agent/cmd/ipoib-agent")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		Output(tb, cmd)
		if emulator := os.Getenv(EmulatorVariable); emulator != "" {
			script := fmt.Sprintf("#!/bin/sh\nexec '%s' '%s' \"$@\"\n", emulator, path)
			path += "-emulated"
			must(tb, os.WriteFile(path, []byte(script), 0o755))
		}
	})
	return path
}
