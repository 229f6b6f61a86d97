package screen

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func entry(name string, action mcast.Action, reason mcast.Reason, member *bool) agent.Entry {
	return agent.Entry{
		Device: "mlx5_0", Port: 1, PKey: "0xffff", Interface: name, PortGbps: 200, MinGbps: 100,
		Decision: mcast.Decision{Action: action, Reason: reason, Member: member, Message: "what is the matter with " + name},
	}
}

// busyHost has something of everything, under the longest names that Linux allows.
func busyHost() *agent.Snapshot {
	s := &agent.Snapshot{Groups: []agent.Entry{
		entry("ib0", mcast.Join, mcast.OK, new(true)),
		entry("ib0.8001", mcast.Wait, mcast.SATimeout, nil),
		entry("ibp193s0f1.8002", mcast.Refuse, mcast.GroupBelowMinimum, new(false)),
		entry("ib\x1b[2J", mcast.Skip, mcast.InterfaceDown, nil),
	}}
	for n := range 3 {
		e := &s.Groups[n]
		e.Since = now.Add(-time.Duration(1+n*n*n*n*n*n*n) * 30 * time.Minute)
		e.Warnings = []finding.Finding{{Code: string(mcast.PCIeDegraded), Severity: finding.Warning, Message: "said once for the port", Hint: "reseat \a the card"}}
	}
	held := &s.Groups[2]
	held.Held, held.GroupGbps, held.GroupMTU = true, 2.5, 2048
	held.Hint = "first see with `ipoib-agent fabric --pkey 0x8002 --rate 100 --device mlx5_0 --port 1` that no port is out"
	in := &s.Groups[0]
	in.GroupGbps, in.GroupMTU, in.GroupQKey, in.GroupSL, in.InterfaceMTU = 100, 4096, "0x1234", new(uint8(1)), 2044
	s.Groups = append(s.Groups, entry("ib1", mcast.Join, mcast.OK, new(false)), entry("ib2", mcast.Create, mcast.OK, new(false)))
	s.Unmet = []agent.ExpectFinding{{Expect: "interface=\x1b[2J count=1", Finding: finding.Finding{Severity: finding.Critical, Message: "expected one, but found none", Hint: "make it"}}}
	for n := range 128 {
		s.Groups = append(s.Groups, agent.Entry{
			Device: fmt.Sprint("mlx5_", n+1), Port: 1, Decision: mcast.Decision{Action: mcast.Skip, Reason: mcast.NoInterface},
		})
	}
	return s
}

func TestBusyHostFitsOneScreen(t *testing.T) {
	const golden = "testdata/busy.txt"
	got := Render(busyHost(), now, false)
	if *update {
		lab.WriteFile(t, golden, got)
	}
	if diff := cmp.Diff(lab.ReadFile(t, golden), got); diff != "" {
		t.Error(diff)
	}
	for line := range strings.SplitSeq(got, "\n") {
		if len(line) > page.Columns || strings.ContainsAny(line, "\x1b\a") {
			t.Errorf("not for a terminal: %q", line)
		}
	}
}

func TestColourMovesNothing(t *testing.T) {
	coloured := Render(busyHost(), now, true)
	plain := regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, "")
	if diff := cmp.Diff(Render(busyHost(), now, false), plain); diff != "" || !strings.HasPrefix(coloured, "\x1b[31mCRITICAL\x1b[0m") {
		t.Errorf("%.20q %s", coloured, diff)
	}
}

func TestOtherManagersAreNamedOnce(t *testing.T) {
	s := new(agent.Snapshot)
	for pkey := range sa.PKey(3) {
		e := entry(fmt.Sprint("ib0.", pkey), mcast.Wait, mcast.PKeyMissing, new(false))
		e.Hint = finding.Edit("add the port", pkey, "--add 1")
		s.Groups = append(s.Groups, e)
	}
	if got := Render(s, now, false); strings.Count(got, "UFM") != 1 || strings.Count(got, "--diff") != 3 {
		t.Error(got)
	}
}
