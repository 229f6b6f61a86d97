package main

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
)

// oneGroup is a host whose only port could join, and has not.
func oneGroup(change func(*agent.Entry)) *agent.Snapshot {
	e := agent.Entry{Device: "mlx5_0", Port: 1, GUID: "0x1", PKey: "0xffff", PolicyID: "a"}
	e.Action, e.Reason, e.Member = mcast.Join, mcast.OK, new(false)
	if change != nil {
		change(&e)
	}
	return &agent.Snapshot{Groups: []agent.Entry{e}}
}

func TestWhoWillJoin(t *testing.T) {
	for _, c := range []struct {
		daemon func(*agent.Entry)
		err    error
		says   string
	}{
		{says: "will mend this"},
		{daemon: func(e *agent.Entry) { e.Reason, e.PKey, e.GUID, e.PolicyID = mcast.Pending, "", "", "" }, says: "will mend this"},
		{daemon: func(e *agent.Entry) { e.PolicyID = "b" }, says: "has other settings"},
		{daemon: func(e *agent.Entry) { e.PKey = "0x8001" }, says: "does not watch this group"},
		{daemon: func(e *agent.Entry) { e.Reason, e.Message = mcast.NoUmad, "no device" }, says: "has not been able to mend this: no device"},
		{err: fs.ErrNotExist, says: "no running agent was found"},
		{err: os.ErrDeadlineExceeded, says: "whether an agent runs is not known"},
	} {
		s, daemon := oneGroup(nil), oneGroup(c.daemon)
		if c.err != nil {
			daemon = nil
		}
		consultDaemon(s, config.Default(), daemon, c.err)
		wantIn(t, s.Groups[0].Hint, c.says)
	}
}

// What check can see for itself, it has seen later than the daemon.
func TestCheckTakesOnlyTheWarningsThatNeedAPast(t *testing.T) {
	daemon := oneGroup(func(e *agent.Entry) {
		e.Warnings = []finding.Finding{mcast.NoCarrier.Warning("", ""), mcast.Flapping.Warning("", "")}
	})
	daemon.Warnings = []finding.Finding{mcast.NoAddress.Warning("", ""), mcast.NeighbourTableFull.Warning("", "")}
	for guid, want := range map[string]string{"0x1": "flapping neighbour_table_full", "0x2": ""} {
		s := oneGroup(func(e *agent.Entry) { e.GUID = guid })
		consultDaemon(s, config.Default(), daemon, nil)
		var codes []string
		for _, w := range append(s.Groups[0].Warnings, s.Warnings...) {
			codes = append(codes, w.Code)
		}
		if got := strings.Join(codes, " "); got != want {
			t.Errorf("port %s has the warnings %q, want %q", guid, got, want)
		}
	}
}
