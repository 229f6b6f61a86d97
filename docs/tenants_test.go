package docs

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// A cloud is the OpenSM host of tenants.md. Both of its folders under /etc are the lab's folder.
type cloud struct {
	*testing.T
	fabric *lab.Fabric
	dir    string
}

const cloudShell = `
ipoib_agent() {
	case $1 in
	plan) "$agent" "$@" --config config.toml ;;
	*) "$agent" "$@" --config config.toml --ibsim sm ;;
	esac
}
conf=partitions.conf expect=expect.toml
`

func (c cloud) local(text string) string {
	return strings.NewReplacer("/etc/ipoib-agent/", c.dir+"/", "/etc/opensm/", "", "ipoib-agent", "ipoib_agent").Replace(text)
}

// run returns what an example prints. Its last command must exit with code.
func (c cloud) run(example string, code int) string {
	c.Helper()
	patch := debian.Unpack(c, "patch").Command("patch")
	sh := exec.Command("sh", "-c", cloudShell+c.local(example))
	sh.Dir = c.dir
	sh.Env = append(patch.Env, "agent="+lab.Binary(c), "IBSIM_SOCKNAME="+c.fabric.Socket, "PATH="+filepath.Dir(patch.Path)+":/usr/bin:/bin")
	printed, _ := sh.CombinedOutput()
	if got := sh.ProcessState.ExitCode(); got != code {
		c.Fatalf("%s\nexits %d, want %d:\n%s", example, got, code, printed)
	}
	return string(printed)
}

func (c cloud) write(name, text string) { lab.WriteFile(c, filepath.Join(c.dir, name), text) }

// wantTenants requires that exactly the hosts of one group can talk, by the paths that
// they get themselves, and that all can reach the storage server.
func (c cloud) wantTenants(groups ...string) {
	c.Helper()
	for from := 1; from <= 4; from++ {
		host := lab.GPU(from)
		if !c.fabric.CanTalk(host+"-0", "oss01-0") {
			c.Errorf("%s cannot reach the server", host)
		}
		for to := from + 1; to <= 4; to++ {
			together := func(group string) bool { return strings.Contains(group, host) && strings.Contains(group, lab.GPU(to)) }
			if got := c.fabric.CanTalk(host+"-0", lab.GPU(to)+"-1"); got != slices.ContainsFunc(groups, together) {
				c.Errorf("%s can talk to %s: %t, with the tenants %q", host, lab.GPU(to), got, groups)
			}
		}
	}
}

func (c cloud) wantSlot0(node string, want sa.PKey) {
	c.Helper()
	if got := c.fabric.PKeyTable(node)[0]; got != want {
		c.Errorf("%s has %v in slot 0, want %v", node, got, want)
	}
}

// wantMet requires that only the simulator's keys are unmet: it keeps no M_Key.
func (c cloud) wantMet(confirm string) {
	c.Helper()
	var report struct {
		Unmet, Unjudged []struct{ Code, Message string }
	}
	if err := json.Unmarshal([]byte(c.run(strings.TrimSpace(confirm)+" --json", 1)), &report); err != nil {
		c.Fatal(err)
	}
	for _, entry := range slices.Concat(report.Unmet, report.Unjudged) {
		if entry.Code != "isolation_unprotected" {
			c.Errorf("%s: %s", entry.Code, entry.Message)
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
	c := cloud{t, fabric, fabric.Command("sm", "sminfo").Dir}

	goLive := func() {
		t.Helper()
		c.run(apply, 0)
		fabric.SM.Sweep()
		// The kernels of acme's hosts, and the watcher's, would join now. The SA refuses the others.
		fabric.Join(0x8021, append(cluster.AdaptersOf("sm", "gpu001", "gpu002", "gpu003"), spare)...)
	}
	routine := func(tenants string) string {
		t.Helper()
		c.write("expect.toml", shared+tenants)
		summary := c.run(plan, 0)
		goLive()
		c.wantMet(confirm)
		if again := c.run(plan, 0); !strings.Contains(again, "Nothing to change") {
			t.Fatalf("a second plan says:\n%s", again)
		}
		return summary
	}

	c.write("config.toml", "")
	c.run(makeMap, 0)
	key := strings.TrimPrefix(lab.KeyConfig(t, 1), "[sa]\n")
	settings := c.local(blocks(t, "toml", page)[0])
	c.write("config.toml", strings.Replace(settings, fmt.Sprintf("key_file = %q\n", c.dir+"/sa.key"), key, 1))
	c.write("expect.toml", shared)
	c.run(plan, 0)
	goLive()
	c.run(confirm, 0)
	c.wantTenants()

	summary := routine(onboarded)
	if shown := blocks(t, "text", page)[0]; !strings.HasPrefix(summary, shown) {
		t.Errorf("the page shows another summary than this:\n%s", summary)
	}
	c.wantTenants("gpu001 gpu002 gpu003")
	c.wantSlot0("gpu003-1", 0x8021)
	c.wantSlot0("sm", 0xffff)

	c.write("expect.toml", shared+moved)
	c.wantGUIDs(c.run("ipoib-agent fabric --save fabric.json >/dev/null\n"+forUFM, 0), cluster.AdaptersOf("gpu003"))
	routine(moved)
	c.wantTenants("gpu001 gpu002", "gpu003 gpu004")
	c.wantSlot0("gpu003-1", 0x8022)

	fabric.Unplug(old.Node)
	fabric.Replug(spare.Node)
	fabric.SM.Sweep()
	c.run(plan, 2) // the new adapter has only its own word for its name
	c.run(mendMap, 0)
	if said := c.run(plan, 1); !strings.Contains(said, "--remove "+old.GUID().String()) {
		t.Fatalf("plan does not offer to remove the old adapter:\n%s", said)
	}
	goLive()
	c.run(removeOld, 0)
	goLive()
	routine(moved)
	c.wantSlot0(spare.Node, 0x8021)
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
	c.wantTenants("gpu003 gpu004")
	c.wantSlot0("gpu001-0", 0x7fff)
}

// wantGUIDs requires that plan's JSON moves some adapters from acme to beta, and does nothing else.
func (c cloud) wantGUIDs(output string, adapters []*lab.Adapter) {
	c.Helper()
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
		c.Fatal(err, output)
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
		c.Errorf("got %v, want %v", got, want)
	}
}
