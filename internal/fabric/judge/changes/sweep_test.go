package changes

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// In the middle of a sweep, OpenSM lists ports whose P_Keys it has not written yet, with
// the LIDs that they brought along. Hosts come back here while a History looks without pause.
func TestHostsThatComeBackChangeNothingElse(t *testing.T) {
	t.Parallel()
	w, key := newWorld(t, 0), lab.KeyConfig(t, 1)
	untouched, rebooting := w.hosts[:4], w.hosts[4:]
	var history History
	look := func() {
		found, err := history.Next(w.readAsItIs(key, Filter{}))
		must(t, err)
		wantMessages(t, slices.DeleteFunc(found, func(c Change) bool {
			isUntouched := func(h *host) bool { return slices.Contains(c.Hosts, h.name) }
			return (c.Kind == PortGone || c.Kind == PortNew) && !slices.ContainsFunc(untouched, isUntouched)
		}))
	}
	for range 8 {
		for _, h := range rebooting {
			w.Unplug(h.name)
		}
		w.master.Sweep()
		look()

		w.master.Signal(syscall.SIGSTOP)
		for i, h := range rebooting {
			w.Replug(h.name)
			if i < len(untouched) {
				w.Console(fmt.Sprintf("Baselid %q[1] %d", h.name, w.Port(untouched[i].name).LID))
			}
		}
		w.master.Signal(syscall.SIGCONT)
		w.master.Signal(syscall.SIGHUP)
		lab.Eventually(t, "the hosts to be back", func() bool {
			look()
			return lost(history.Losses) == ""
		})
		w.master.Sweep()
		look()
	}
}
