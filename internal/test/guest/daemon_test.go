package guest_test

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// These helpers run the agent on a host, and read what it says.

func (h *host) configure(config string) {
	h.Helper()
	h.run(fmt.Sprintf("mkdir -p /etc/ipoib-agent; cat >/etc/ipoib-agent/config.toml <<'END'\n%s\nEND", config))
}

// startAgent runs the daemon with its log on the console, beside the kernel's
// and on the same clock.
func (h *host) startAgent(config string) {
	h.Helper()
	h.configure(config)
	mark := h.mark()
	h.agentPID = h.run("ipoib-agent run >/dev/kmsg 2>&1 & echo $!")
	h.Cleanup(func() { h.stopAgent("KILL") })
	h.awaitLine(mark, "msg=started")
}

func (h *host) stopAgent(signal string) {
	h.Helper()
	if h.agentPID == "" {
		return
	}
	h.run("kill -" + signal + " " + h.agentPID)
	h.await("the agent to end", func() bool {
		_, status := h.try("kill -0 " + h.agentPID)
		return status != 0
	})
	h.agentPID = ""
}

func (h *host) reloadAgent(config string) {
	h.Helper()
	h.configure(config)
	mark := h.mark()
	h.run("kill -HUP " + h.agentPID)
	h.awaitLine(mark, "reloaded the configuration")
}

// decides waits until, after a change, the agent logs a reason for an interface.
// It returns the time of that.
func (h *host) decides(link, reason string, change func()) time.Duration {
	h.Helper()
	mark := h.mark()
	change()
	return h.awaitLine(mark, fmt.Sprintf(`interface=%s decision=\w+ reason=%s\b`, link, reason))
}

// wantOutput runs a script, and requires its exit status and some phrases,
// however the lines are wrapped.
func (h *host) wantOutput(script string, status int, phrases ...string) string {
	h.Helper()
	out, got := h.try(script)
	if got != status || !containsAll(out, phrases) {
		h.Fatalf("%s: want exit status %d and %q; got %d and:\n%s", script, status, phrases, got, out)
	}
	return out
}

func (h *host) awaitOutput(script string, phrases ...string) {
	h.Helper()
	h.awaitResult(script, fmt.Sprintf("to print %q", phrases), func(out string, _ int) bool { return containsAll(out, phrases) })
}

// awaitCheck waits until check prints a phrase, and exits with one of some
// statuses.
func (h *host) awaitCheck(phrase string, statuses ...int) {
	h.Helper()
	h.awaitResult("ipoib-agent check", fmt.Sprintf("to print %q and exit with one of %v", phrase, statuses),
		func(out string, status int) bool {
			return containsAll(out, []string{phrase}) && slices.Contains(statuses, status)
		})
}

// awaitResult runs a script until its result is good. If it never is, the test
// shows the last one.
func (h *host) awaitResult(script, what string, good func(out string, status int) bool) (out string) {
	h.Helper()
	status, done := 0, false
	defer func() {
		if !done {
			h.Logf("%s last exited with %d, and printed:\n%s", script, status, out)
		}
	}()
	h.await(script+" "+what, func() bool {
		out, status = h.try(script)
		done = good(out, status)
		return done
	})
	return out
}

func containsAll(out string, phrases []string) bool {
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), phrase) {
			return false
		}
	}
	return true
}

const (
	status  = "ipoib-agent status"
	metrics = "wget -qO- http://127.0.0.1:19315/metrics"
)
