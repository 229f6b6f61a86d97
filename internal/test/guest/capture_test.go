package guest_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
)

// wantSameCheckFromFile saves a check in the guest, and loads it here, where there is no InfiniBand.
func (h *host) wantSameCheckFromFile(status int) {
	h.Helper()
	want := h.wantOutput("ipoib-agent check --json --save /tmp/check.json", status)
	file := filepath.Join(h.TempDir(), "check.json")
	if err := os.WriteFile(file, []byte(h.run("cat /tmp/check.json")), 0o644); err != nil {
		h.Fatal(err)
	}
	load := exec.Command(lab.Binary(h), "check", "--json", "--load", file)
	got, err := load.CombinedOutput()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		h.Fatal(err)
	}
	if diff := cmp.Diff(want, strings.TrimSpace(string(got))); diff != "" || load.ProcessState.ExitCode() != status {
		h.Errorf("--load exits with %d, and --save with %d\n%s", load.ProcessState.ExitCode(), status, diff)
	}
}

func TestLoadNeedsNeitherRootNorAnAdapter(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	want := h.wantOutput("umask 077; ipoib-agent check --save /tmp/check.json", 0, "OK: in 1 of 1 groups")
	h.wantOutput("cat /tmp/check.json", 0, h.run("uname -r"), addressA+"/24")
	h.adapter.Unplug()
	if got := h.run("su -s /bin/sh nobody -c 'ipoib-agent check --load /tmp/check.json'"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
