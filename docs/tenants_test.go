package docs

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// wantTenants requires that exactly the hosts of one group can talk, by the paths that
// they get themselves, and that all can reach the storage server.
func (s site) wantTenants(groups ...string) {
	s.Helper()
	for from := 1; from <= 4; from++ {
		host := lab.GPU(from)
		if !s.fabric.CanTalk(host+"-0", "oss01-0") {
			s.Errorf("%s cannot reach the server", host)
		}
		for to := from + 1; to <= 4; to++ {
			together := func(group string) bool { return strings.Contains(group, host) && strings.Contains(group, lab.GPU(to)) }
			if got := s.fabric.CanTalk(host+"-0", lab.GPU(to)+"-1"); got != slices.ContainsFunc(groups, together) {
				s.Errorf("%s can talk to %s: %t, with the tenants %q", host, lab.GPU(to), got, groups)
			}
		}
	}
}

func (s site) wantSlot0(node string, want sa.PKey) {
	s.Helper()
	if got := s.fabric.PKeyTable(node)[0]; got != want {
		s.Errorf("%s has %v in slot 0, want %v", node, got, want)
	}
}

// wantMet requires that only the simulator's keys are unmet: it keeps no M_Key.
func (s site) wantMet(confirm string) {
	s.Helper()
	var report struct {
		Unmet, Unjudged []struct{ Code, Message string }
	}
	if err := json.Unmarshal([]byte(s.run(strings.TrimSpace(confirm)+" --json", 1)), &report); err != nil {
		s.Fatal(err)
	}
	for _, entry := range slices.Concat(report.Unmet, report.Unjudged) {
		if entry.Code != "isolation_unprotected" {
			s.Errorf("%s: %s", entry.Code, entry.Message)
		}
	}
}

func TestATenantsLifeOnOpenSM(t *testing.T) {
	t.Parallel()
	page := read(t, "tenants.md")
	shell, files := blocks(t, "sh", page), blocks(t, "toml expect", page)
	if len(shell) != 7 || len(files) != 4 {
		t.Fatalf("the page has %d commands and %d expect files, and this test knows 7 and 4", len(shell), len(files))
	}
	makeMap, plan, apply, confirm, mendMap, removeOld, forUFM := shell[0], shell[1], shell[2], shell[3], shell[4], shell[5], shell[6]
	shared, onboarded, moved, offboarded := files[0], files[1], files[2], files[3]

	cluster := lab.Rails{Hosts: 4, Rails: 2, Servers: []string{"oss01", "spare"}}.Build()
	old, spare := cluster.Adapter("gpu002", 1), cluster.Adapter("spare", 0)
	for node, name := range map[string]string{"sm": "mgmt1 mlx5_0", "standby": "mgmt2 mlx5_0", spare.Host: old.Description} {
		cluster.Adapter(node, 0).Description = name
	}
	fabric := lab.Start(t, lab.Spec{Net: cluster.Net(), NoSM: true})
	fabric.Unplug(spare.Node)
	fabric.StartSM()
	s := newSite(t, fabric)

	goLive := func() {
		t.Helper()
		s.run(apply, 0)
		fabric.SM.Sweep()
		// The kernels of acme's hosts, and the watcher's, would join now. The SA refuses the others.
		fabric.Join(0x8021, append(cluster.AdaptersOf("sm", "gpu001", "gpu002", "gpu003"), spare)...)
	}
	routine := func(tenants string) string {
		t.Helper()
		s.write("expect.toml", shared+tenants)
		summary := s.run(plan, 0)
		goLive()
		s.wantMet(confirm)
		if again := s.run(plan, 0); !strings.Contains(again, "Nothing to change") {
			t.Fatalf("a second plan says:\n%s", again)
		}
		return summary
	}

	s.run(makeMap, 0)
	key := strings.TrimPrefix(lab.KeyConfig(t, 1), "[sa]\n")
	settings := s.local(blocks(t, "toml", page)[0])
	s.write("config.toml", strings.Replace(settings, fmt.Sprintf("key_file = %q\n", s.dir+"/sa.key"), key, 1))
	s.write("expect.toml", shared)
	s.run(plan, 0)
	goLive()
	s.run(confirm, 0)
	s.wantTenants()

	summary := routine(onboarded)
	if shown := blocks(t, "text", page)[0]; !strings.HasPrefix(summary, shown) {
		t.Errorf("the page shows another summary than this:\n%s", summary)
	}
	s.wantTenants("gpu001 gpu002 gpu003")
	s.wantSlot0("gpu003-1", 0x8021)
	s.wantSlot0("sm", 0xffff)

	s.write("expect.toml", shared+moved)
	s.wantGUIDs(s.run("ipoib-agent fabric --save fabric.json >/dev/null\n"+forUFM, 0), cluster.AdaptersOf("gpu003"))
	routine(moved)
	s.wantTenants("gpu001 gpu002", "gpu003 gpu004")
	s.wantSlot0("gpu003-1", 0x8022)

	fabric.Unplug(old.Node)
	fabric.Replug(spare.Node)
	fabric.SM.Sweep()
	s.run(plan, 2) // the new adapter has only its own word for its name
	s.run(mendMap, 0)
	if said := s.run(plan, 1); !strings.Contains(said, "--remove "+old.GUID().String()) {
		t.Fatalf("plan does not offer to remove the old adapter:\n%s", said)
	}
	goLive()
	s.run(removeOld, 0)
	goLive()
	routine(moved)
	s.wantSlot0(spare.Node, 0x8021)
	fabric.Replug(old.Node)
	fabric.SM.Sweep()
	if fabric.CanTalk(old.Node, "gpu001-0") {
		t.Error("the old adapter is still in the tenant's partition")
	}

	fabric.Unplug("gpu001-0") // a port that is off must lose the P_Key too
	fabric.SM.Sweep()
	routine(offboarded)
	fabric.Replug("gpu001-0")
	fabric.SM.Sweep()
	s.wantTenants("gpu003 gpu004")
	s.wantSlot0("gpu001-0", 0x7fff)
}

// wantGUIDs requires that plan's JSON moves some adapters from acme to beta, and does nothing else.
func (s site) wantGUIDs(output string, adapters []*lab.Adapter) {
	s.Helper()
	type ports []struct{ GUID string }
	var plan struct {
		Edit struct {
			Partitions []struct {
				PKey        string
				Add, Remove ports
			}
		}
	}
	if err := json.Unmarshal([]byte(output), &plan); err != nil {
		s.Fatal(err, output)
	}
	got, want := map[string]bool{}, map[string]bool{}
	for _, part := range plan.Edit.Partitions {
		for _, port := range part.Add {
			got["add to "+part.PKey+" "+port.GUID] = true
		}
		for _, port := range part.Remove {
			got["remove from "+part.PKey+" "+port.GUID] = true
		}
	}
	for _, a := range adapters {
		want["remove from 0x8021 "+a.GUID().String()] = true
		want["add to 0x8022 "+a.GUID().String()] = true
	}
	if !maps.Equal(got, want) {
		s.Errorf("got %v, want %v", got, want)
	}
}
