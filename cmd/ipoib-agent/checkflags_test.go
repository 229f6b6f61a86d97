package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
)

func TestCheckOfNamedInterfaces(t *testing.T) {
	tree := sysfs.New(t)
	port := tree.Adapter("mlx5_0").Port(hdr)
	port.Interface("ib0", 0xffff)
	tree.Write(port.Interface("twin", 0xffff)+"/flags", "0x1002")
	tree.Adapter("mlx5_1").Port(hdr).Unplugged().Interface("ib1", 0xffff)
	const config = "[[expect]]\ninterface = 'ib1'"

	checkTree(t, tree, config, "--json", "ib0").decided(3, "ib0 wait no_umad")
	checkTree(t, tree, config, "--json", "ib1", "ib0").want(2, `"unmet"`).decided(2, "ib0 wait no_umad", "ib1 wait link_down out")
	checkTree(t, tree, config, "twin").want(1, "twin is administratively down")
	checkTree(t, tree, config, "eth0").want(3, `"eth0" is not an IPoIB interface of a watched port; the host has ib0, twin, ib1`)
	if r := checkTree(t, tree, "min_group_rate = 7", "--quiet").want(2); r.stdout+r.stderr != "" {
		t.Errorf("--quiet printed %q", r.stdout+r.stderr)
	}
}

func TestVerdictIsOneLineWhateverElseIsAskedFor(t *testing.T) {
	t.Parallel()
	fabric := lab.Start(t, lab.Spec{
		Hosts:      []lab.Host{{Name: "full", Link: "4xEDR"}, {Name: "narrow", Link: "1xEDR"}, {Name: "out", Link: "4xEDR"}},
		Partitions: "Default=0x7fff,ipoib : ALL=full;\nclients=1,ipoib : ALL=limited;",
	})
	for _, c := range []struct {
		node, config string
		code         int
		want         string
	}{
		{"full", "", 0, "works in 1 of 1 groups"},
		{"narrow", "", 1, "works ib0: link_degraded"},
		{"full", "[[group]]\npkey = 1", 1, "doubtful ibsim0/1: pkey_limited; in 2 of 2 groups"},
		{"full", "[[expect]]\naddress = '192.0.2.0/24'", 3, "unknown cannot tell whether the host has"},
		{"out", "min_group_rate = 40", 2, "broken ib0: group_below_minimum (10 vs 40 Gb/s), P_Key 0xffff"},
	} {
		config := writeConfig(t, c.config)
		finish(t, fabric.Agent(c.node, "run", "--once", "--config", config))
		got := finish(t, fabric.Agent(c.node, "check", "--verdict", "--json", "--quiet", "--config", config)).want(c.code).stdout
		if !strings.HasPrefix(got, c.want) || strings.Count(got, "\n") != 1 {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestWaitEndsWhenNothingWouldImprove(t *testing.T) {
	entry := func(member bool, warnings ...finding.Finding) *agent.Snapshot {
		return &agent.Snapshot{Groups: []agent.Entry{{Decision: mcast.Decision{Action: mcast.Join, Member: &member, Warnings: warnings}}}}
	}
	out, noCarrier, limited := entry(false), entry(true, mcast.NoCarrier.Warning("", "")), entry(true, mcast.PKeyLimited.Warning("", ""))
	noAddress, rejoining, noCable := entry(true), entry(false), entry(false)
	noAddress.Warnings = []finding.Finding{mcast.NoAddress.Warning("", "")}
	rejoining.Groups[0].Excused, rejoining.Groups[0].Reason = mcast.BondDegraded, mcast.OK
	noCable.Groups[0].Excused, noCable.Groups[0].Reason = mcast.BondDegraded, mcast.LinkDown
	for name, c := range map[string]struct {
		wait    time.Duration
		results []*agent.Snapshot // nil is an interface that is not there yet; the last repeats
		most    int
	}{
		"without --wait":  {0, []*agent.Snapshot{out}, 1},
		"it recovers":     {time.Minute, []*agent.Snapshot{nil, out, noCarrier, limited}, 4},
		"DHCP and a bond": {time.Minute, []*agent.Snapshot{noAddress, rejoining, noCable}, 3},
		"it does not":     {time.Minute, []*agent.Snapshot{out}, 33},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, checks := time.Now(), 0
			got, _ := checkUntilSettled(t.Context(), c.wait, func() (*agent.Snapshot, error) {
				checks++
				if s := c.results[min(checks, len(c.results))-1]; s != nil {
					return s, nil
				}
				return nil, errors.New("no such interface")
			})
			if took := time.Since(began); got != c.results[len(c.results)-1] || checks > c.most || took > c.wait || got == out && took != c.wait {
				t.Errorf("%s: %d checks in %s", name, checks, took)
			}
		})
	}
}

func TestCheckWaitsOutAnSMRestart(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: groupAt40})
	d := newRunning(t)
	check := func(args ...string) result {
		return finish(t, f.Agent("edr", append([]string{"check", "--config", d.config}, args...)...))
	}
	// The daemon sleeps through the restart, until it is told to look.
	lab.WriteFile(t, d.config, fmt.Sprintf("interval = '1h'\nspread = '0s'\nstatus_socket = '%s/status.sock'\nmetrics.listen = ''", d.dir))
	check().want(2, "no not joined", "no running agent was found: start it")

	d.start(f.Agent("edr", "run"))
	d.await(inDefault)
	f.RestartSM()
	if r := check().want(2, "P_Key 0xffff", "the running agent will mend this", "--wait 3605s"); strings.Contains(r.stdout, "start") {
		t.Error(r.stdout)
	}
	d.Signal(syscall.SIGHUP)
	check("--wait", "60s").want(0, "OK: in 1 of 1 groups")
}

func TestEmptyValueIsBadUsage(t *testing.T) {
	tree := sysfs.New(t)
	for _, args := range [][]string{
		{"check", "--root", tree.Root, "--config", ""},
		{"check", "--root", tree.Root, "--config", os.DevNull, ""},
		{"check", "--root", tree.Root, "--config", os.DevNull, "--state-dir", ""},
		{"check", "--config", os.DevNull, "--root", ""},
		{"run", "--once", "--root", tree.Root, "--config", ""},
		{"status", "--config", ""},
		{"check-config", ""},
		{"check-config", "--config", ""},
		{"release", "--root", ""},
		{"release", "--root", tree.Root + "/typo"},
	} {
		if r := call(t, args...).want(3); r.stdout != "" || !regexp.MustCompile("is empty|is not a folder").MatchString(r.stderr) {
			t.Errorf("%q printed %s%s", args, r.stdout, r.stderr)
		}
	}
}

func TestHoldThatCannotBeKnownIsNotTakenForNone(t *testing.T) {
	tree := sysfs.New(t)
	tree.Write(tree.Adapter("mlx5_0").Port(hdr).Unplugged().Interface("ib0", 0xffff)+"/flags", "0x1002")
	checkTree(t, tree, "").want(0)
	tree.Write("run/ipoib-agent/held.json", "{")
	checkTree(t, tree, "").want(1, "ib0 is down, and whether enforce holds it is not known")
}

func TestCheckPromisesOnlyWhatTheDaemonWillDo(t *testing.T) {
	f, d := newFabric(t, lab.Spec{Partitions: groupAt40}), newRunning(t)
	check := func() result { return finish(t, f.Agent("edr", "check", "--config", d.config)) }
	d.configure("min_group_rate = 100")
	d.start(f.Agent("edr", "run"))
	d.await("ib0 refuse group_below_minimum out")
	d.configure("")
	check().want(2, "has other settings for this group")

	lab.WriteFile(t, d.config, "status_socket = ''")
	check().want(2, "whether an agent runs is not known")
}

func TestCheckShowsWhatOnlyTheDaemonKnows(t *testing.T) {
	f, d := newFabric(t, lab.Spec{Partitions: groupAt40}), newRunning(t)
	check := func(node string) result { return finish(t, f.Agent(node, "check", "--json", "--config", d.config)) }
	d.configure("")
	d.start(f.Agent("edr", "run"))
	d.await(inDefault)
	f.SetPartitions(groupAt10)
	f.RestartSM()
	d.await(inDefault + " group_changed")
	if e := check("edr").decided(1, inDefault+" group_changed"); e.Since.IsZero() {
		t.Errorf("since when is not said: %+v", e)
	}
	check("slow").decided(2, outOfDefault+" link_degraded") // another host than the daemon's

	d.configure("ignore_warnings = ['group_changed']")
	check("edr").decided(0, inDefault)
	d.configure("")
	d.Stop(syscall.SIGTERM)
	if e := check("edr").decided(0, inDefault); !e.Since.IsZero() {
		t.Errorf("without a daemon: %+v", e)
	}
}

func TestUnmatchedDevice(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0").Port(hdr).Unplugged()
	tree.Adapter("mlx5_1").Port(hdr).Set("link_layer", "Ethernet")
	tree.Adapter("mlx5_4").Port(hdr).Unplugged().Interface("ib0", 0xffff)
	tree.Adapter("mlx5_5").Port(hdr).Set("link_layer", "Ethernet")
	checkTree(t, tree, "devices = ['mlx5_0', 'mxl5_4']").want(1, "WARNING: unmatched_device", `matches "mxl5_4"`, "nothing watches mlx5_4/1 hint")
	checkTree(t, tree, "devices = ['mlx5_[1-3]']").want(1, "nothing watches mlx5_0/1, mlx5_4/1 hint")
	checkTree(t, tree, "devices = ['mlx5_[0-11]']").want(1, `"mlx5_[0-11]"`, "one character", "nothing watches mlx5_4/1 hint")
	for _, meant := range []string{
		"devices = ['mlx5_0']",
		"devices = ['mlx5_[0-3]']",
		"devices = ['mlx5_0', 'hfi1_*', '!mlx5_4']",
		"devices = ['mlx5_0', 'hfi1_*', '!mlx5_4/1']",
		"devices = ['mlx5_0', 'mxl5_4']\nignore_warnings = ['unmatched_device']",
	} {
		checkTree(t, tree, meant).want(0)
	}
}

func TestJSONSaysWhatAMaintainerAsksFirst(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0").Port(hdr).Interface("ib0", 0xffff)
	tree.Write("sys/class/infiniband/mlx5_0/fw_ver", "20.39.1002")
	tree.Write("proc/sys/kernel/osrelease", "6.1.0-test")
	checkTree(t, tree, "", "--json").want(3, `"guid": "0x0002c90300a10001"`, `"firmware": "20.39.1002"`, `"kernel": "6.1.0-test"`,
		fmt.Sprintf(`"version": %q`, buildVersion()))
}
