package main

import (
	"fmt"
	"path/filepath"
	"strings"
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
	if limited.want(3, "not listed: n6, because this port sees only a part"); limited.stdout != "" {
		t.Errorf("a limited member listed %s", limited.stdout)
	}

	r.RestartSM()
	r.wantMissing(3, "n1:may_be_joining n2:may_be_joining n6:may_be_joining", "--expect-hosts", "n[1-2,6]")
	r.wantHostList(2, "n[3,5]\n", "--expect-hosts", "n[1-6]")
}

func TestFabricDoesNotGuessWhichHostHasNoName(t *testing.T) {
	r := newRack(t, lab.Spec{Hosts: []lab.Host{{Name: "fresh", Link: "4xEDR", Description: "MT4123 ConnectX6 Mellanox Technologies"}}}, "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.wantMissing(2, "n3:absent", "--expect-hosts", "n[1-3]") // whoever it is, it has no IPoIB

	r.nodes = append(r.nodes, "fresh")
	r.joinAll(sa.DefaultPKey)
	saved := filepath.Join(t.TempDir(), "saved")
	r.look("--save", saved).want(0)
	r.Unplug("n2")
	lab.Eventually(t, "the SM to miss n2", func() bool { return strings.Contains(r.look().stdout, "4 of 4 ports") })
	r.wantMissing(3, "n2:may_be_unnamed n3:may_be_unnamed", "--expect-hosts", "n[1-3]")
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
		"master: sm, LID 1, priority 10 no standby")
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
