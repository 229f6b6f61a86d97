package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// reachJSON is the JSON that scripts are promised, written out apart from the code.
type reachJSON struct {
	Reachable                   *bool
	Reason, PKey, Summary, Hint string
	Steps                       []struct{ Layer, Reason string }
	Hops                        []hopJSON
}

type hopJSON struct {
	Node, Link string
	Port       int
}

func (r result) reachJSON() (report reachJSON) {
	r.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil {
		r.Fatalf("%v in:\n%s%s", err, r.stdout, r.stderr)
	}
	return report
}

func startThreeHosts(t *testing.T, partitions string, options ...string) *lab.Fabric {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	return startFabric(t, lab.Spec{Partitions: partitions, Options: strings.Join(options, "\n"), Hosts: []lab.Host{
		{Name: "mgmt", Link: "4xEDR", GUID: 0x1000}, {Name: "gpu017", Link: "4xQDR", GUID: 0x2000}, {Name: "oss01", Link: "4xEDR", GUID: 0x3000},
	}})
}

// joinAsLinux lets some nodes try a group, and reports whether all got in.
func joinAsLinux(t *testing.T, f *lab.Fabric, pkey sa.PKey, nodes ...string) bool {
	all := true
	for _, node := range nodes {
		c := f.Dial(node)
		_, err := c.Set(t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), pkey), lab.JoinMask)
		c.Close()
		all = all && err == nil
	}
	return all
}

func TestReachExitCodesAndJSON(t *testing.T) {
	f := startThreeHosts(t, "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : ALL=full;")
	reach := func(args ...string) result { return call(t, append([]string{"reach", "--ibsim", "mgmt"}, args...)...) }
	if r := reach("gpu017", "oss01", "--json").want(2).reachJSON(); r.Reachable == nil || *r.Reachable || r.Reason != "not_joined" || r.Hint == "" {
		t.Errorf("before the joins: %+v", r)
	}

	joinAsLinux(t, f, sa.DefaultPKey, "gpu017", "oss01")
	want := reachJSON{
		Reachable: new(true), Reason: "ok", PKey: "0xffff", Summary: "OK: gpu017 can reach oss01 in partition 0xffff; no ping was sent",
		Steps: []struct{ Layer, Reason string }{{"ports", "ok"}, {"partition", "ok"}, {"group", "ok"}, {"path", "ok"}},
		Hops:  []hopJSON{{"leaf0", "4xEDR", 5}},
	}
	if diff := cmp.Diff(want, reach("gpu017", "oss01", "--json").want(0).reachJSON()); diff != "" {
		t.Error(diff)
	}
	joinAsLinux(t, f, 0x8010, "oss01")
	reach("gpu017", "oss01").want(1, "in partition 0xffff, but not in 0x8010: gpu017 has not joined")
	reach("gpu017", "oss01", "--pkey", "0x10").want(2, "not_joined")
	reach("oss01", "oss01-ib").want(3, "are one and the same")

	saved := filepath.Join(t.TempDir(), "fabric.json")
	call(t, "fabric", "--ibsim", "mgmt", "--save", saved)
	f.Unplug("oss01")
	lab.Eventually(t, "the SM to see the port go", func() bool { return strings.Contains(reach("oss01").stdout, "absent") })
	reach("oss01", "--since", saved).want(2, "absent", "it was on leaf0 port 5")

	f.StopSM()
	r := reach("gpu017", "--json", "--config", writeConfig(t, "[sa]\ntimeout = '50ms'")).want(3, "the SA gave no answer")
	if r.reachJSON().Reason != "unknown" || strings.Contains(r.stdout, `"reachable"`) || strings.Contains(r.stdout, `"hops"`) {
		t.Errorf("without an SA: %s", r.stdout)
	}
}

func TestReachWithTheSAKey(t *testing.T) {
	const key = 0x5eed0fca11ab1e
	f := startThreeHosts(t, "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : ALL=limited;", fmt.Sprintf("sa_key %#x", key))
	reach := func(config string, flags ...string) result {
		return call(t, append([]string{"reach", "gpu017", "oss01", "--pkey", "0x8010", "--ibsim", "mgmt", "--config", writeConfig(t, config)}, flags...)...)
	}
	right, logged := lab.KeyConfig(t, key), f.SM.Log()
	for _, format := range [][]string{nil, {"--json"}} {
		if r := reach(right, format...).want(2, "both_limited"); strings.Contains(r.stdout+r.stderr, fmt.Sprintf("%x", key)) {
			t.Errorf("the key is in:\n%s", r.stdout)
		}
	}
	if added := strings.TrimPrefix(f.SM.Log(), logged); strings.Contains(added, "ERR") {
		t.Errorf("with the key, OpenSM logged:\n%s", added)
	}
	reach(lab.KeyConfig(t, key+1)+"timeout = '500ms'").want(2, "cannot see whether both are in it", "not with the key in", "sa.key")
	reach("[sa]\nkey_file = '/no/such/sa.key'").want(3, "/no/such/sa.key")
}

// Each plan command of a hint ends its fault on the real OpenSM, by itself.
func TestReachHintsEndTheirFaults(t *testing.T) {
	planFlags := regexp.MustCompile("`ipoib-agent plan --partitions /etc/opensm/partitions.conf ([^`]*)`")
	for _, tt := range []struct {
		reason, rule string
		commands     int
	}{
		{"no_shared_partition", ",ipoib : 0x1001=full, 0x3001=full", 1},
		{"no_shared_partition", ",ipoib : 0x1001=full, 0x2001=limited", 1},
		{"no_shared_partition", ",ipoib : 0x1001=full", 1},
		{"both_limited", ",ipoib : ALL=limited, 0x1001=full", 2},
		{"no_group", " : ALL=full", 1},
		{"port_too_slow", ",ipoib,rate=16 : ALL=full", 1},
		{"mtu_too_small", ",ipoib,mtu=5 : ALL=full", 1},
	} {
		t.Run(tt.reason, func(t *testing.T) {
			conf := fmt.Sprintf("Default=0x7fff : ALL=full;\nst=0x10%s;\n", tt.rule)
			f, path := startThreeHosts(t, conf), filepath.Join(t.TempDir(), "partitions.conf")
			lab.WriteFile(t, path, conf)
			reach := func() result {
				return call(t, "reach", "gpu017", "oss01", "--pkey", "0x8010", "--json", "--ibsim", "mgmt")
			}
			joinAsLinux(t, f, 0x8010, "gpu017", "oss01")
			report := reach().want(2).reachJSON()
			commands := planFlags.FindAllStringSubmatch(report.Hint, -1)
			if report.Reason != tt.reason || len(commands) != tt.commands {
				t.Fatalf("got %+v", report)
			}
			for _, command := range commands {
				diff := call(t, append([]string{"plan", "--partitions", path}, strings.Fields(command[1])...)...).want(0).stdout
				f.SetPartitions(lab.Patched(t, conf, diff))
				f.RestartSM()
				joined := joinAsLinux(t, f, 0x8010, "gpu017", "oss01")
				path := f.Run("gpu017", "saquery", "PR", "-t", "10000", "--slid", fmt.Sprint(f.Port("gpu017").LID), "--dlid", fmt.Sprint(f.Port("oss01").LID), "--pkey", "0x8010")
				if reach().want(0); !joined || !strings.Contains(path, "PathRecord") {
					t.Errorf("after %s, joined is %t and the path %q", command[1], joined, path)
				}
			}
		})
	}
}

func TestReachRefusesBadUsage(t *testing.T) {
	root := sysfs.New(t).Root // with a copy of sysfs, nothing is looked up or sent
	for want, args := range map[string][]string{
		"takes TO, or FROM and TO":    {"a", "b", "c"},
		"see ipoib-agent reach":       {},
		`"" is not one host name`:     {"", "oss01"},
		`"n[1-4]" is not one host`:    {"n[1-4]"},
		`"\x1b[2J" is not`:            {"\x1b[2J"},
		"only TO may be an address":   {"192.0.2.1", "oss01"},
		"is not a P_Key":              {"oss01", "--pkey", "8010"},
		"--since is empty":            {"oss01", "--since", ""},
		"no such file":                {"oss01", "--since", "/no/such/file"},
		"ports are numbered from 1":   {"oss01", "--port", "0"},
		"not the address of another ": {"224.0.0.1"},
		"names no adapter":            {"gpu1:", "oss01"},
		"--hostlist needs --among":    {"oss01", "--hostlist"},
		"--among is empty":            {"--among", ""},
		"in place of FROM and TO":     {"--among", "n1", "n2"},
		"give host names":             {"--among", "n1,0x1001"},
		"--hostlist or --json":        {"--among", "n1", "--hostlist", "--json"},
	} {
		if r := call(t, append([]string{"reach", "--root", root}, args...)...).want(3, want); r.stdout != "" {
			t.Errorf("%q printed a result: %s", args, r.stdout)
		}
	}
	call(t, "reach", "--root", root, "oss01").want(3, "UNKNOWN", "no RDMA device", "modprobe")
}

// One OpenSM serves one port, so a port on a subnet of its own needs another.
func TestReachSaysHowToStartASecondOpenSM(t *testing.T) {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	f := startFabric(t, lab.Spec{NoSM: true, Hosts: []lab.Host{{Name: "a", Link: "4xEDR"}, {Name: "b", Link: "4xEDR"}}})
	hint := call(t, "reach", "b", "--json", "--ibsim", "a").want(2, "no subnet manager has made it Active").reachJSON().Hint
	command := regexp.MustCompile("`opensm ([^`]*)`").FindStringSubmatch(hint)
	if command == nil {
		t.Fatalf("the hint is %q", hint)
	}
	dir := t.TempDir()
	sm := f.Command("a", "opensm", append(strings.Fields(command[1]), "-f", filepath.Join(dir, "osm.log"))...)
	sm.Env = append(sm.Env, "OSM_CACHE_DIR="+dir, "OSM_TMP_DIR="+dir)
	lab.Spawn(t, sm)
	lab.Eventually(t, "the port to become Active", func() bool { return mcast.State(f.Port("a").State) == mcast.Active })
}
