package guest

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// commandTimeout is how long a script in the guest may take. The first script also waits for the boot, so the limit is
// long enough for a boot on a very busy host.
const commandTimeout = 3 * time.Minute

var escaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`)

// Run runs a shell script in the guest under `set -e`, and returns its standard output and standard error together. The
// test fails unless the script exits with status 0. A job that the script leaves in the background must redirect its
// output.
func (m *Machine) Run(tb testing.TB, script string) string {
	tb.Helper()
	out, status := m.Try(tb, script)
	if status != 0 {
		tb.Fatalf("in the guest, exit status %d from: %s\n%s", status, script, out)
	}
	return out
}

// Try runs a shell script in the guest, and returns its output and exit status. Unlike Run, it does not fail the test
// if the status is not 0.
func (m *Machine) Try(tb testing.TB, script string) (out string, status int) {
	tb.Helper()
	out, status, err := m.run(script)
	if err != nil {
		tb.Fatalf("the guest did not answer %q: %v", script, err)
	}
	return out, status
}

// run sends a script to the guest's shell, which is the script rootfs/serve, and reads its answer.
func (m *Machine) run(script string) (out string, status int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer func() {
		if err != nil {
			m.shell.Close() // a late answer would be mistaken for the answer to the next script
		}
	}()
	if err := m.shell.SetDeadline(time.Now().Add(commandTimeout)); err != nil {
		return "", 0, err
	}
	if _, err := fmt.Fprintln(m.shell, escaper.Replace(script)); err != nil {
		return "", 0, err
	}
	if out, err = m.answers.ReadString(0); err != nil {
		return out, 0, err
	}
	_, err = fmt.Fscanln(m.answers, &status)
	return strings.TrimRight(out, "\n\x00"), status, err
}
