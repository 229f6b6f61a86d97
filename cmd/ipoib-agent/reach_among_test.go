package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
)

// amongJSON is the JSON that scripts are promised, written out apart from the code.
type amongJSON struct {
	Reachable *bool
	PKey      string
	Faults    []amongFault
}

type amongFault struct{ Host, Adapter, Reason string }

// startJob has four hosts of four rails in one partition, but for mlx5_3 of gpu003.
func startJob(t *testing.T) (*lab.Fabric, *lab.Cluster) {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	c := lab.Rails{Hosts: 4, Rails: 4}.Build()
	members := slices.DeleteFunc(c.AdaptersOf("gpu001", "gpu002", "gpu003", "gpu004"), func(a *lab.Adapter) bool {
		return a == c.Adapter("gpu003", 3)
	})
	f := startFabric(t, lab.Spec{Net: c.Net(), Partitions: "Default=0x7fff : ALL=limited, ALL_SWITCHES=full, SELF=full;\n" +
		"acme=0x21,ipoib : SELF=full, " + lab.Members(members, "full") + ";"})
	f.Join(0x8021, members...)
	return f, c
}

func TestReachAmong(t *testing.T) {
	f, c := startJob(t)
	reach := func(args ...string) result { return call(t, append([]string{"reach", "--ibsim", "sm"}, args...)...) }
	var got amongJSON
	if err := json.Unmarshal([]byte(reach("--among", "gpu[001-004]", "--json").want(1).stdout), &got); err != nil {
		t.Fatal(err)
	}
	want := amongJSON{Reachable: new(true), PKey: "0x8021", Faults: []amongFault{{"gpu003", "mlx5_3", "not_in_partition"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	reach("--among", "gpu[001-002,004]", "--json").want(0, `"faults": []`)
	reach("--among", "gpu[001-004]", "--rdma").want(3, "sa.key_file")

	dir := t.TempDir()
	write := func(name, content string) string {
		lab.WriteFile(t, filepath.Join(dir, name), content)
		return filepath.Join(dir, name)
	}
	hostFile := write("hosts", "\ufeffGPU001\r\ngpu002 \r\n\r\ngpu003\r\ngpu009\r\n")
	for hosts, want := range map[string]struct {
		status int
		list   string
	}{
		"gpu[001-002]": {0, ""}, "gpu[001-004]": {1, "gpu003\n"}, "@" + hostFile: {2, "gpu[003,009]\n"},
	} {
		if r := reach("--among", hosts, "--hostlist").want(want.status); r.stdout != want.list {
			t.Errorf("the list for %s is %q", hosts, r.stdout)
		}
	}

	expected := write("expect.toml", "[[partition]]\npkey = 0x8021\nname = 'acme'\nfull = 'gpu[001-004],sm'\nipoib = 'ports'\n")
	reach("--among", "gpu[002-003]", "--expect", expected, "--pkey", "acme").want(1, "gpu003 mlx5_3")
	reach("gpu002", "gpu003:mlx5_3", "--expect", expected, "--pkey", "acme").want(2, "--pkey 0x8021 --add "+c.Adapter("gpu003", 3).GUID().String())
	reach("gpu002", "gpu003", "--expect", expected, "--pkey", "other").want(3, "which has acme")

	var names string
	for _, a := range c.AdaptersOf("gpu003") {
		names += fmt.Sprintf("%v \"gpu103\"\n", a.NodeGUID)
	}
	nameMap := write("names", names)
	reach("--among", "gpu[001-002,103]", "--node-name-map", nameMap).want(1, "gpu103 mlx5_3")
	reach("gpu001", "gpu103:mlx5_1", "--node-name-map", nameMap).want(0)

	f.StopSM()
	r := reach("--among", "gpu[001-004]", "--hostlist", "--config", writeConfig(t, "[sa]\ntimeout = '50ms'")).want(3, "cannot tell")
	if r.stdout != "" {
		t.Errorf("without an SA, the list is %q", r.stdout)
	}
}

// The manual's commands for Slurm run here with a stand-in for its tools, which knows one job.
func TestReachForASlurmJobAsTheManualSays(t *testing.T) {
	const standIns = `
ipoib_agent() { "$agent" "$@" --ibsim sm; }
squeue() { [ "$*" = "--noheader --jobs=4411 --format=%N" ] && echo 'gpu[001-004]'; }
sacct() { [ "$*" = "--noheader --allocations --parsable2 --jobs=4411 --format=NodeList" ] && echo 'gpu[001-004]'; }
SLURM_JOB_NODELIST='gpu[001-004]'
`
	f, _ := startJob(t)
	_, section, _ := strings.Cut(lab.ReadFile(t, "../../docs/reach.md"), "### With Slurm")
	section, _, _ = strings.Cut(section, "\n##")
	examples := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	if len(examples) != 3 {
		t.Fatalf("the manual has %d examples", len(examples))
	}
	for _, example := range examples {
		sh := exec.Command("sh", "-c", standIns+strings.ReplaceAll(example[1], "ipoib-agent", "ipoib_agent"))
		sh.Env = append(sh.Environ(), "agent="+lab.Binary(t), "IBSIM_SOCKNAME="+f.Socket)
		printed, _ := sh.CombinedOutput() // the words say more than the exit code
		if !strings.Contains(string(printed), "gpu003 mlx5_3 (not_in_partition)") {
			t.Errorf("%sprints\n%s", example[1], printed)
		}
	}
}
