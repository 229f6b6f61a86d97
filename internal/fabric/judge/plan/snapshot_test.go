package plan

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/saved"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func fileOf(t *testing.T, s *subnet.Snapshot) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fabric.json")
	if err := s.Save(path, "test"); err != nil {
		t.Fatal(err)
	}
	return lab.ReadFile(t, path)
}

// snapshotOf returns the file for three sound EDR hosts, after a change. Host 1
// took it, and host 2 runs the SM.
func snapshotOf(t *testing.T, change func(*subnet.Snapshot)) string {
	t.Helper()
	s, _, err := saved.Read("topo", strings.NewReader(star("4xEDR", "4xEDR", "4xEDR")))
	if err != nil {
		t.Fatal(err)
	}
	for _, port := range s.Ports {
		port.Possible, port.MTU = port.Link, 5
	}
	s.From = subnet.Viewpoint{Device: "mlx5_0", GUID: s.Ports[1].GUID, PKeys: []sa.PKey{sa.DefaultPKey}}
	s.Partitions = []*subnet.Partition{{PKey: sa.DefaultPKey, NoGroup: true, Members: []subnet.Member{}}}
	s.Managers = []subnet.Manager{{GUID: s.Ports[2].GUID, State: subnet.Master}}
	change(s)
	return fileOf(t, s)
}

func TestSnapshotKnowsMTUs(t *testing.T) {
	small := snapshotOf(t, func(s *subnet.Snapshot) { s.Ports[0].MTU = 4 })
	p := mustPlan(t, small, "a=1,ipoib,mtu=5:ALL;", Options{})
	wantText(t, p, "1 locked out at 10 Gb/s and MTU 4096", "node0, port 1 (MTU 2048)", "safe MTU 2048", "--pkey 0x8001 --mtu 2048 --diff")
	wantNoText(t, p, "only from a snapshot", "--rate")
	if part := decode(t, p).Partitions[1]; !p.lockedOut() || part.MTU != 4096 || part.SafeMTU != 2048 || part.LockedOut[0].MTU != 2048 {
		t.Errorf("got %+v", part)
	}
	for _, tt := range []struct {
		conf    string
		opts    Options
		refused bool
	}{
		{"a=1,ipoib:ALL;", changing(partitions.Change{MTU: 5}), true},
		{"a=1,mtu=5:ALL;", changing(partitions.Change{IPoIB: true}), true},
		{"a=1,ipoib,mtu=5:SELF;", adding(0, partitions.Full), true},
		{"a=1,ipoib,mtu=5:ALL;", changing(partitions.Change{Rate: gbps(40)}), false}, // it was out before
		{"a=1,ipoib,mtu=5,rate=17:ALL;", changing(partitions.Change{MTU: 4}), false},
	} {
		if got := refusalsOf(mustPlan(t, small, tt.conf, tt.opts)); (got == codeLocksOut) != tt.refused {
			t.Errorf("%s with %+v: got %q", tt.conf, tt.opts, got)
		}
	}
}

func TestSnapshotKnowsWhatALinkCanDo(t *testing.T) {
	const conf = "Default=0x7fff,ipoib,rate=16:ALL=full;"
	p := mustPlan(t, snapshotOf(t, func(s *subnet.Snapshot) { s.Ports[0].Link = subnet.ParseLink("4xSDR") }), conf, Options{})
	wantText(t, p, "(can do 4xEDR)", "repair 1 degraded link")
	wantNoText(t, p, "--rate")

	narrow := subnet.ParseLink("1xEDR")
	p = mustPlan(t, snapshotOf(t, func(s *subnet.Snapshot) { s.Ports[0].Link, s.Ports[0].Possible = narrow, narrow }), conf, Options{})
	wantText(t, p, "as fast as they can be", "--pkey 0xffff --rate 25 --diff")
	wantNoText(t, p, "repair", "lost lanes")
}

func TestSelfIsTheMasterOfASnapshot(t *testing.T) {
	const conf = "a=1,ipoib,rate=17:SELF=full;"
	known := snapshotOf(t, func(*subnet.Snapshot) {})
	wantText(t, mustPlan(t, known, conf, Options{}), "4xEDR node2", "the port of the master SM")
	wantText(t, mustPlan(t, known, conf, Options{SMPort: sa.GUID(hostGUID(0))}), "4xEDR node0")
	wantText(t, mustPlan(t, known, conf, adding(2, partitions.Full)), "Nothing to change")
	wantText(t, mustPlan(t, snapshotOf(t, func(s *subnet.Snapshot) { s.Managers = nil }), conf, Options{}), "(P_Key 0x8001): 0 ports", "SELF is not counted")
}

func TestWhatWasNotSeenIsNotNone(t *testing.T) {
	gap := func(kind subnet.GapKind) string {
		return snapshotOf(t, func(s *subnet.Snapshot) { s.Gaps = []subnet.Gap{{Kind: kind, Count: 2, Nodes: []string{"a", "b"}}} })
	}
	for want, topo := range map[string]string{
		"is a limited member of 0xffff": snapshotOf(t, func(s *subnet.Snapshot) { s.From.PKeys[0] = 0x7fff }),
		"restarted or moved":            gap(subnet.ManagerRestarted),
		"ports came up":                 gap(subnet.PortsCame),
		"Hosts may be missing too":      "CA 4 1 0xa1 4x EDR - SW 2 2 0x20 ( 'n1' - 'leaf' )\n",
	} {
		p := mustPlan(t, topo, "", Options{})
		wantText(t, p, want, "in view; others may be locked out", "safe rate unknown")
		wantNoText(t, p, "none locked out", "safe MTU")
		r := decode(t, p)
		if part := r.Partitions[0]; !p.uncertain() || part.LockedOut != nil || part.SafeRate != 0 || r.SlowSwitchLinks != nil {
			t.Errorf("%s: got %s", want, render(t, p.WriteJSON))
		}
	}

	p := mustPlan(t, gap(subnet.HiddenCables), "", Options{})
	if r := decode(t, p); p.uncertain() || r.Partitions[0].LockedOut == nil || r.SlowSwitchLinks != nil {
		t.Errorf("with hidden cables, got %s", render(t, p.WriteJSON))
	}
	if _, err := makePlan(gap(subnet.NoNodeTable), "", Options{}); err == nil || !strings.Contains(err.Error(), "has no ports") {
		t.Errorf("got %v", err)
	}
}

func TestSnapshotAsPeopleSaveIt(t *testing.T) {
	clean := snapshotOf(t, func(*subnet.Snapshot) {})
	utf16, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{clean, "\ufeff\r\n " + clean, utf16} {
		wantText(t, mustPlan(t, file, "", Options{}), "in a snapshot of", "3 ports, none locked out")
	}
	for file, want := range map[string]string{clean[:100]: "cut short", `{"partitions": []}`: "fabric --save"} {
		if _, err := makePlan(file, "", Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
