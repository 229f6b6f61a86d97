package main

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// consultTimeout is how long `check` waits for the running daemon to send its status.
const consultTimeout = 2 * time.Second

// hearDaemon reads the running daemon's status from the status socket. If thisMachine is false and the socket has its
// default path, it asks no daemon, and returns fs.ErrNotExist.
func hearDaemon(cfg *config.Config, thisMachine bool) (*agent.Snapshot, error) {
	// With --root or --ibsim, the command looks at another host than the one on which it runs. The daemon at the
	// default socket knows nothing of that host, so it is not asked.
	if !thisMachine && cfg.StatusSocket == config.Default().StatusSocket {
		return nil, fs.ErrNotExist
	}
	return readStatus(cfg.StatusSocket, consultTimeout)
}

// consultDaemon adds to s, the result of `check`, what only a running daemon knows: its history of each group, and
// whether it will join a group that the port is out of. daemon is the daemon's status, and err is why that status could
// not be read.
func consultDaemon(s *agent.Snapshot, cfg *config.Config, daemon *agent.Snapshot, err error) {
	sameHost := false
	entries := indexEntries(daemon)
	for n := range s.Groups {
		e := &s.Groups[n]
		theirs := entries.counterpart(e)
		if theirs != nil {
			sameHost = true
			pkey, _ := ipoib.ParsePKey(e.PKey) // a port without a group has no P_Key, and then gets the general policy
			addPast(e, theirs, cfg.PolicyOf(mcast.PortID{Device: e.Device, Number: e.Port}, pkey).Ignored)
		}
		if couldJoin(e) {
			next := whoWillJoin(e, theirs, err, cfg)
			if e.Hint != "" {
				next += ". Or, " + e.Hint
			}
			e.Hint = next
		}
	}
	if sameHost {
		s.Warnings = withPastWarnings(s.Warnings, daemon.Warnings, cfg.Policy.Ignored)
	}
}

// couldJoin reports whether a port is out of a group although nothing is known to keep it from joining.
func couldJoin(e *agent.Entry) bool {
	return e.Out() && (e.Reason == mcast.OK || e.Reason == mcast.Bypassed)
}

// An entryKey names one group of one port.
type entryKey struct {
	device string
	port   int
	pkey   string
}

// daemonEntries are the entries of the daemon's status.
type daemonEntries map[entryKey]*agent.Entry

func indexEntries(daemon *agent.Snapshot) daemonEntries {
	if daemon == nil {
		return nil
	}
	entries := make(daemonEntries, len(daemon.Groups))
	for n := range daemon.Groups {
		e := &daemon.Groups[n]
		entries[entryKey{e.Device, e.Port, e.PKey}] = e
	}
	return entries
}

// counterpart returns the daemon's entry about the same port and group as e. It returns nil if there is none, or if
// that entry has another port GUID, and so is about another host.
func (entries daemonEntries) counterpart(e *agent.Entry) *agent.Entry {
	theirs := entries[entryKey{e.Device, e.Port, e.PKey}]
	// Until the daemon has read a port, its status has a single entry for that port, with no P_Key and the reason
	// "pending". That entry then serves for each of the port's groups.
	unread := entries[entryKey{e.Device, e.Port, ""}]
	if theirs == nil && unread != nil && unread.Reason == mcast.Pending {
		theirs = unread
	}
	if theirs == nil || theirs.GUID != "" && theirs.GUID != e.GUID {
		return nil
	}
	return theirs
}

// addPast copies into check's entry what only the running daemon knows: since when the decision has been the same,
// and the warnings that can only be found by watching over time.
func addPast(e, daemon *agent.Entry, ignored mcast.WarningSet) {
	if daemon.State() == e.State() {
		e.Since = daemon.Since
	}
	e.Warnings = withPastWarnings(e.Warnings, daemon.Warnings, ignored)
}

func withPastWarnings(own, daemon []finding.Finding, ignored mcast.WarningSet) []finding.Finding {
	for _, w := range daemon {
		code := mcast.CodeOf(w)
		if code.NeedsPast() && !ignored.Has(code) && !code.In(own) {
			own = append(own, w)
		}
	}
	return own
}

// whoWillJoin returns the hint for a port that could join its group but has not: whether the running daemon will
// join it, or what the user must do. daemon is the daemon's entry about that group, and err is why the daemon's
// status could not be read.
func whoWillJoin(e, daemon *agent.Entry, err error, cfg *config.Config) string {
	const once = "join once with `ipoib-agent run --once`"
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return "no running agent was found: start it, or " + once
	case err != nil:
		return "whether an agent runs is not known, since none can be asked at status_socket: " +
			"see that one does, or " + once
	case daemon == nil:
		return "the running agent does not watch this group: reload it"
	case daemon.PKey != "" && daemon.PolicyID != e.PolicyID:
		return "the running agent has other settings for this group, " +
			"and may not mend this until you reload it (see `ipoib-agent status`)"
	case daemon.Reason.Traits().Stuck:
		return "the running agent has not been able to mend this: " + daemon.Message + " (see `ipoib-agent status`)"
	default:
		// The suggested --wait is long enough for the daemon's next periodic query of the SA, for its wait before it
		// creates a group, and for its random delays.
		wait := max(time.Minute, cfg.Interval+3*cfg.Spread+5*time.Second)
		return fmt.Sprintf("the running agent will mend this at its next pass, "+
			"and `ipoib-agent check --wait %.0fs` waits for that", wait.Seconds())
	}
}
