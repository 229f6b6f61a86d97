package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func (r rack) wantMissing(code int, want string, args ...string) {
	r.t.Helper()
	var got []string
	report := r.look(append(args, "--json")...).want(code).fabricJSON()
	for _, m := range append(report.Missing, report.Uncertain...) {
		got = append(got, m.Host+":"+m.Reason)
	}
	if strings.Join(got, " ") != want {
		r.t.Errorf("%q: got %q, want %q", args, got, want)
	}
}

func TestFabricListsExactlyTheExpectedHostsThatHaveNoIPoIB(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;\n" +
		"st=1,ipoib : 0x1001=full, 0x2001=limited, 0x6001=limited;"}, "4xEDR", "4xEDR", "1xQDR", "4xEDR", "4xEDR", "4xEDR 1xSDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8001)
	r.Leave("n4", sa.DefaultPKey)
	r.Unplug("n5")
	lab.Eventually(t, "the SM to miss n5", func() bool { return strings.Contains(r.look().stdout, "sees 8 adapter ports") })

	r.wantMissing(2, "n3:port_too_slow n4:not_joined n5:absent", "--expect-hosts", "n[1-6]")
	r.wantHostList(2, "n[3-5]\n", "--expect-hosts", "n[1-6]")
	r.look("--expect-hosts", "n[1-3]").want(2, "CRITICAL: 1 expected host has no IPoIB; 1 port has not joined; 1 spare")
	r.wantMissing(2, "n4:not_in_partition n5:absent", "--expect-hosts", "n[1-2,4-6]", "--pkey", "0x8001")
	r.wantMissing(2, "n5:absent", "--expect-hosts", "n[1-6]", "--node", "n5")

	// The list is Slurm's, so it keeps Slurm's names.
	file := filepath.Join(t.TempDir(), "hosts")
	lab.WriteFile(t, file, "\ufeffN1.example.org\r\nn2\r\n\r\nN3.example.org\r\n")
	r.wantHostList(2, "N3.example.org\n", "--expect-hosts", "@"+file)

	// Other hosts drain nobody, and neither does the slow rail of n6.
	r.wantHostList(1, "", "--expect-hosts", "n[1-2,6]")
	r.wantHostList(2, "n[3-4]\n")
	r.look("--node", "n6").want(1, "WARNING: 1 spare port cannot join")
	r.wantHostList(2, "n6\n", "--node", "n6", "--rate", "40", "--pkey", "0xffff")

	limited := call(t, "fabric", "--ibsim", "n2", "--pkey", "0x8001", "--expect-hosts", "n[1-2,6]", "--hostlist")
	// It cannot list the other limited members, but it can ask whether n6 has joined.
	if limited.want(1, "the SA hides the other limited members"); limited.stdout != "" {
		t.Errorf("a limited member listed %s", limited.stdout)
	}

	r.RestartSM()
	r.look("--expect-hosts", "n[1-6]", "--hostlist").want(3, "no host is listed as out: 6 of 6 hosts are out")
	r.wantHostList(3, "", "--expect-hosts", "n[1-6]")
}

func TestHostsThatAreStillJoiningAreNotDrained(t *testing.T) {
	r := newRack(t, lab.Spec{}, strings.Fields(strings.Repeat("4xEDR ", 20))...)
	r.RestartSM()
	everyone := r.nodes
	r.nodes = everyone[:2+11]
	r.joinAll(sa.DefaultPKey)

	waits := 0
	t.Cleanup(func() { waitToLookAgain = func() {} })
	waitToLookAgain = func() {
		waits++
		r.nodes = everyone[:2+19] // n20 never joins
		r.joinAll(sa.DefaultPKey)
	}
	r.wantHostList(2, "n20\n", "--expect-hosts", "n[1-20]")
	if waits != 2 {
		t.Errorf("it waited %d times", waits)
	}
}

func TestFabricTakesWhatIsExpectedFromTheConfiguration(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : 0x1001=full, 0x2001=limited;"}, "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8010)
	hosts := writeConfig(t, "fabric.expect_hosts = 'n[1-4]'")
	r.look("--config", hosts).want(2, "CRITICAL: 2 expected hosts have no IPoIB", "n[3-4]")
	r.look("--config", hosts, "--expect-hosts", "n[1-2]").want(0)

	file := filepath.Join(t.TempDir(), "expect.toml")
	lab.WriteFile(t, file, "[[partition]]\npkey = 0x8010\nname = 'lustre'\nfull = 'n[1-2]'\nipoib = 'hosts'")
	config := writeConfig(t, fmt.Sprintf("fabric.expect_file = %q", file))
	r.look("--config", config).want(2, "CRITICAL: n2 lacks a full membership")
	r.look("--config", config, "--pkey", "lustre", "--node", "n1").want(0, "Partition 0x8010: 1 of 1 port")
	r.look("--config", config, "--pkey", "home").want(3, "which has lustre")
	r.wantHostList(2, "n2\n", "--config", config)
}

func TestALearntFileIsMetLiveAndFromFiles(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : 0x1001=full, 0x2001=limited;"}, "4xEDR", "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8010)
	dir := t.TempDir()
	file, saved, topology := filepath.Join(dir, "expect.toml"), filepath.Join(dir, "saved"), filepath.Join(dir, "topology")
	lab.WriteFile(t, file, r.look("--learn").want(0).stdout)
	r.look("--expect", file, "--save", saved).want(0, "OK: the fabric is as "+file+" says")
	call(t, "fabric", "--load", saved, "--expect", file).want(0)

	lab.WriteFile(t, topology, r.Run("sm", "ibnetdiscover"))
	call(t, "fabric", "--load", topology, "--expect", file).want(3, "shows no partitions")
	call(t, "fabric", "--load", topology).want(1, "The topology has 5 adapter ports", "shows no partitions")
	cabling := filepath.Join(dir, "cabling.toml")
	lab.WriteFile(t, cabling, call(t, "fabric", "--load", topology, "--learn").want(0).stdout)
	call(t, "fabric", "--load", topology, "--expect", cabling).want(0)
	r.look("--expect", cabling).want(0, "it is not judged who has joined")

	r.Unplug("n3")
	r.SM.Sweep()
	r.look("--expect", file).want(2, "CRITICAL: n3 is not on the fabric")
	r.wantHostList(2, "n3\n", "--expect", cabling)
	r.look("--learn", "--json").want(3, "not both")
}

func TestAnAdapterThatHangsIsNamedAndHidesNoLostCable(t *testing.T) {
	for name, conf := range map[string]string{"full": "ALL=full", "limited": "ALL=limited, ALL_SWITCHES=full, SELF=full"} {
		t.Run(name, func(t *testing.T) {
			cluster := lab.Rails{Hosts: 4, Rails: 2}.Build()
			f := startFabric(t, lab.Spec{Net: cluster.Net(), Partitions: "Default=0x7fff : " + conf + ";"})
			look := func(args ...string) result { return call(t, append([]string{"fabric", "--ibsim", "sm"}, args...)...) }
			saved := filepath.Join(t.TempDir(), "saved")
			if out := look("--save", saved).stdout; strings.Contains(out, "nobody") {
				t.Error(out)
			}
			hung, trunk := cluster.Adapter("gpu002", 1), cluster.Trunks[len(cluster.Trunks)-1]
			f.Console(fmt.Sprintf("Error %q[1] 100", hung.Node))
			f.Console(fmt.Sprintf("Unlink %q[%d]", trunk.A, trunk.APort))
			f.SM.Signal(syscall.SIGHUP)
			lab.Eventually(t, "the SM to miss the adapter", func() bool { return strings.Contains(look().stdout, "nobody answers") })
			look("--since", saved).want(1, "1 switch port is up, but nobody answers there: leaf1-1 port 2", "gpu002 mlx5_1", trunk.B)
		})
	}
}

func TestFabricDoesNotGuessWhichHostHasNoName(t *testing.T) {
	r := newRack(t, lab.Spec{Hosts: []lab.Host{{Name: "fresh", Link: "4xEDR", Description: "MT4123 ConnectX6 Mellanox Technologies"}}}, "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	// It may be n3, in a boot.
	r.wantMissing(3, "n3:may_be_unnamed", "--expect-hosts", "n[1-3]")
	r.look("--expect-hosts", "n[1-104]").want(2, "at least 101 of n[3-104]", "0x0000000000100005", "leaf0 port 3", "node name map")
	names := filepath.Join(t.TempDir(), "names")
	lab.WriteFile(t, names, r.look("--names").want(0).stdout+"0x100004 \"n3\"\n")
	r.wantMissing(2, "n3:not_joined n4:absent", "--expect-hosts", "n[1-4]", "--node-name-map", names)
	r.wantHostList(2, "n4\n", "--expect-hosts", "n[1-4]", "--node-name-map", names)

	r.nodes = append(r.nodes, "fresh")
	r.joinAll(sa.DefaultPKey)
	saved := filepath.Join(t.TempDir(), "saved")
	r.look("--save", saved).want(0)
	r.Unplug("n2")
	lab.Eventually(t, "the SM to miss n2", func() bool { return strings.Contains(r.look().stdout, "4 of 4 ports") })
	r.wantMissing(2, "n2:may_be_unnamed n3:may_be_unnamed", "--expect-hosts", "n[1-3]") // one of the two is off
	r.wantHostList(2, "", "--expect-hosts", "n[1-3]")
	r.wantMissing(2, "n2:absent n3:may_be_unnamed", "--expect-hosts", "n[1-3]", "--since", saved)
}

func TestFabricMissesALeaf(t *testing.T) {
	r := newRack(t, lab.Spec{}, strings.Fields(strings.Repeat("4xEDR ", 40))...)
	r.joinAll(sa.DefaultPKey)
	saved := filepath.Join(t.TempDir(), "saved")
	r.look("--save", saved, "--expect-hosts", "n[1-40]").want(0, "Each expected host has a port in a group")
	r.Console(fmt.Sprintf("Unlink %q[33]", "leaf1"))
	lab.Eventually(t, "the SM to miss the leaf", func() bool { return strings.Contains(r.look().stdout, "32 of 32 ports") })
	r.look("--since", saved).want(1, "WARNING: leaf1 is gone, with n[31-40]")
	r.wantHostList(2, "n[31-40]\n", "--expect-hosts", "n[1-40]")
	r.Leave("n2", sa.DefaultPKey)
	r.look("--since", saved).want(1, "WARNING: 2 changes for the worse (leaf1 is gone)")
}

func TestFabricShowsHealthyPortsAndTheSubnetManagers(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : 0x1001=full, 0x2001=limited;"}, "4xEDR", "4xQDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8010)
	r.look("--pkey", "0x8010", "--node", "n2").want(0, "n2 mlx5_0 port 1: limited member, in the group 0x0000000000002001 4xQDR (40 Gb/s) to leaf0 port 4",
		"master: sm, LID 1, priority 10; no standby")
	r.look("--pkey", "0x8010", "--node", "n3", "--node", "n2").want(1, "WARNING: n3 is not a member of 0x8010", "n2 mlx5_0")
	r.look("--node", "n3.example.org").want(0, "n3 mlx5_0 port 1: full member", "Partition 0x8010: no port that matches is a member")
	r.look("--node", "n2", "--node", "n9").want(3, `matches "n9"`)
	if ports := r.look("--node", "n[!1]", "--json").fabricJSON().Partitions[0].Ports; len(ports) != 2 || ports[0].Node != "n2 mlx5_0" || ports[1].Node != "n3 mlx5_0" {
		t.Errorf("n[!1] selects %+v", ports)
	}
	r.StartStandby()
	lab.Eventually(t, "the master to list the standby", func() bool {
		out := r.look().stdout
		return strings.Contains(out, ": standby, LID") && !strings.Contains(out, "no standby")
	})
}
