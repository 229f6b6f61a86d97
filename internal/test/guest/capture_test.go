package guest_test

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
)

// A savedCheck is a file from check --save, on this machine, where there is no InfiniBand.
type savedCheck struct {
	*testing.T
	path string
}

func (s savedCheck) load(flags ...string) (out string, status int) {
	s.Helper()
	load := exec.Command(lab.Binary(s), append([]string{"check", "--load", s.path}, flags...)...)
	printed, err := load.CombinedOutput()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.Fatal(err)
	}
	return strings.TrimSpace(string(printed)), load.ProcessState.ExitCode()
}

const saveCheck = "ipoib-agent check --json --save /tmp/check.json"

// fetchCheck brings the file of saveCheck out of the guest. Loading it must give what that check gave.
func (h *host) fetchCheck(want string, status int) savedCheck {
	h.Helper()
	saved := savedCheck{h.T, filepath.Join(h.TempDir(), "check.json")}
	lab.WriteFile(h, saved.path, h.run("cat /tmp/check.json"))
	if got, loaded := saved.load("--json"); got != want || loaded != status {
		h.Errorf("--load exits with %d, and --save with %d\n%s", loaded, status, cmp.Diff(want, got))
	}
	return saved
}

func (h *host) wantSameCheckFromFile(status int) {
	h.Helper()
	h.fetchCheck(h.wantOutput(saveCheck, status), status)
}

// awaitSavedCheck is awaitCheck and wantSameCheckFromFile in one run, since a
// program is slow to start in the guest. The words are those of --load.
func (h *host) awaitSavedCheck(phrase string, status int) (saved savedCheck) {
	h.Helper()
	what := fmt.Sprintf("to say %q and exit with %d", phrase, status)
	h.awaitResult(saveCheck, what, func(out string, got int) bool {
		if got != status {
			return false
		}
		saved = h.fetchCheck(out, status)
		said, _ := saved.load()
		return containsAll(said, []string{phrase})
	})
	return saved
}

func TestLoadNeedsNeitherRootNorAnAdapter(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	want := h.wantOutput("rm -f /tmp/check.json; umask 077; ipoib-agent check --save /tmp/check.json", 0, "OK: in 1 of 1 groups")
	h.wantOutput("cat /tmp/check.json", 0, h.run("uname -r"), addressA+"/24")
	h.wantOutput("stat -c %a /tmp/check.json; chmod 644 /tmp/check.json", 0, "600")
	h.adapter.Unplug()
	if got := h.run("su -s /bin/sh nobody -c 'ipoib-agent check --load /tmp/check.json'"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
