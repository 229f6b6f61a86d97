package guest

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// commandTimeout covers a boot on a machine that is very busy.
const commandTimeout = 3 * time.Minute

var escaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`)

// Run runs a shell script in the guest, where every command must succeed, and
// returns what it prints. A job left in the background must print elsewhere.
func (m *Machine) Run(tb testing.TB, script string) string {
	tb.Helper()
	out, status := m.Try(tb, script)
	if status != 0 {
		tb.Fatalf("in the guest, exit status %d from: %s\n%s", status, script, out)
	}
	return out
}

// Try is Run for a script that may fail.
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
			m.shell.Close() // a late answer would be taken for the next one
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
