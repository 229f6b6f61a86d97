package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

const (
	checkout = "../../.."
	apidiff  = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f"
)

// In the first release this field's type named an internal one, so no other module could set it.
const allowedChange = "- ./agent.Options.Timer: changed from "

func TestGoAPI(t *testing.T) {
	if testing.Short() {
		t.Skip("fetches and builds apidiff, and -short is set")
	}
	t.Parallel()
	eachRelease(t, wantAPIKept)
}

func wantAPIKept(t *testing.T, r release) {
	run := func(dir string, command ...string) string {
		t.Helper()
		cmd := exec.Command(command[0], command[1:]...)
		// As lab.Binary builds, so that the two share compiled packages.
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath")
		return lab.Output(t, cmd)
	}
	old := t.TempDir()
	archive, api := filepath.Join(old, "release.tar"), filepath.Join(old, "release.api")
	run(checkout, "git", "archive", "--output", archive, string(r)) // a shallow clone needs `git fetch --unshallow`
	run(old, "tar", "-xf", archive)
	run(old, "go", "run", apidiff, "-m", "-w", api, "ipoib-agent")

	for change := range strings.Lines(run(checkout, "go", "run", apidiff, "-m", "-incompatible", api, "ipoib-agent")) {
		if !strings.HasPrefix(change, allowedChange) {
			t.Errorf("this breaks programs that were written for release %s:\n%s", r, change)
		}
	}
}
