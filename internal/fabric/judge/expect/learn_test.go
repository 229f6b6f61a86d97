package expect

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func TestOddHostsStandOutInALearntFile(t *testing.T) {
	c := cluster{twoRacks.Build(), map[*lab.Adapter]subnet.PKeyTable{}}
	c.unplug(c.Adapter("gpu002", 3))
	c.Adapter("gpu003", 1).Link = "4xEDR"
	lab.Cross(c.Adapter("gpu007", 0), c.Adapter("gpu007", 1))
	c.Adapter("standby", 0).Description = factory
	c.give(0x8021, c.AdaptersOf("gpu001", "gpu002")...)
	c.give(0x8010, c.AdaptersOf("oss1", "standby")...)
	c.give(0x0010, c.Adapter("gpu001", 0), c.Adapter("gpu002", 0))
	s := snapshotOf(c.Cluster, c.tables)

	want := "# From `ipoib-agent fabric --learn`. It accepts today's faults, and lacks the hosts that are off." + `
switches = 11
switch_links = 18

[[hosts]]  # 5 hosts
names = "gpu[001,004-006,008]"
ports = 4
min_port_rate = 200
rails = true

[[hosts]]  # 3 hosts
names = "oss[1-2],sm"
min_port_rate = 200

# ODD: 3 ports, where most hosts with such names have 4.
[[hosts]]  # 1 host
names = "gpu002"
ports = 3
min_port_rate = 200
rails = true

# ODD: a port of 100 Gb/s, where the slowest of most hosts with such names has 200 Gb/s.
#   gpu003 mlx5_1 (leaf1-1 port 3) runs at 4xEDR
[[hosts]]  # 1 host
names = "gpu003"
ports = 4
min_port_rate = 100
rails = true

# ODD: crossed rails.
#   gpu007 mlx5_0 (leaf2-1 port 3) belongs on leaf2-0
#   gpu007 mlx5_1 (leaf2-0 port 3) belongs on leaf2-1
[[hosts]]  # 1 host
names = "gpu007"
ports = 4
min_port_rate = 200
rails = false

# 1 port has no host name, or one that several machines have, and so no entry.
# ` + "`ipoib-agent fabric --names`" + ` lists them all, for a node name map.
#   0x0002c90300000201 "MT4123 ConnectX6 Mellanox Technologies" at leaf0 port 2

[[partition]]
pkey = 0xffff
full = "*"
ipoib = "none"

[[partition]]
pkey = 0x8010
full = "oss1,0x0002c90300000201"
limited = "gpu[001-002]:mlx5_0"
# Only a member can see whether this partition has a broadcast group.
ipoib = "none"

[[partition]]
pkey = 0x8021
full = "gpu[001-002]"
slot0 = true
# Only a member can see whether this partition has a broadcast group.
ipoib = "none"
`
	random := rand.New(rand.NewPCG(1, 1))
	for range 3 {
		if diff := cmp.Diff(want, learn(t, subnet.NewModel(s))); diff != "" {
			t.Fatal(diff)
		}
		random.Shuffle(len(s.Ports), func(a, b int) { s.Ports[a], s.Ports[b] = s.Ports[b], s.Ports[a] })
	}
}

// Each host writes its own description, so one may be anything.
func TestAFabricMeetsItsLearntFileWhateverItsHostsSay(t *testing.T) {
	descriptions := []string{
		"", factory, "localhost mlx5_0", "gpu001 mlx5_0", "GPU002 mlx5_9", "gpu003", "gpu004.a HCA-1", "gpu004.b HCA-2",
		"0xabc mlx5_0", "all.example.org x", `a"b c`, `gpu005 x"y`, "gpu006 mlx5_0 more", "10.0.0.1 x", "n[1-2] x", "*", "7",
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 2))
		c := cluster{twoRacks.Build(), map[*lab.Adapter]subnet.PKeyTable{}}
		pick := func() *lab.Adapter { return c.Adapters[random.IntN(len(c.Adapters))] }
		for range random.IntN(8) {
			pick().Description = descriptions[random.IntN(len(descriptions))]
			lab.Cross(pick(), pick())
			pick().Link = []string{"", "4xEDR", "1xXDR", "1xSDR"}[random.IntN(4)]
		}
		for _, a := range c.Adapters {
			c.give([]sa.PKey{0x8001, 0x8001, 0x0001, 0x8002}[random.IntN(4)], a)
		}
		m := subnet.NewModel(snapshotOf(c.Cluster, c.tables))
		learnt := learn(t, m)
		if v := Judge(m, Question{File: parseFile(t, learnt)}); v.Severity() != finding.OK {
			t.Fatalf("seed %d:\n%s\n%s", seed, summary(v), learnt)
		}
	}
}

func TestALongListIsSplitIntoLinesThatSayTheSame(t *testing.T) {
	var descriptions []string
	for n := range 300 {
		descriptions = append(descriptions, fmt.Sprintf("node%d-ib", 2*n))
	}
	learnt := learn(t, subnet.NewModel(fabricOf(descriptions...)))
	for line := range strings.SplitSeq(learnt, "\n") {
		if len(line) > fileColumns {
			t.Errorf("this line is too long: %s", line)
		}
	}
	if diff := cmp.Diff(descriptions, parseFile(t, learnt).Hosts[0].Names); diff != "" {
		t.Error(diff)
	}
}

// A tenant's watcher is a member that keeps its own slot 0.
func TestALearntFileSaysWhereMostMembersHaveSlot0(t *testing.T) {
	s := fabricOf("mgmt1 mlx5_0", "a1 mlx5_0", "a2 mlx5_0")
	s.From.Keyed = true
	s.Ports[0].PKeys = subnet.PKeyTable{0xffff, 0x0021}
	s.Ports[1].PKeys = subnet.PKeyTable{0x8021, 0xffff}
	s.Ports[2].PKeys = s.Ports[1].PKeys
	if got := learn(t, subnet.NewModel(s)); !strings.Contains(got, "# All members but mgmt1 have this P_Key in slot 0") {
		t.Error(got)
	}
}
