package agent_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/agent"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// kernelJoins sends the join that Linux would, and returns the group if it was let in.
func kernelJoins(t *testing.T, f *lab.Fabric, node string) sa.Member {
	t.Helper()
	c := f.Dial(node)
	defer c.Close()
	group, err := c.Set(t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey), lab.JoinMask)
	if err != nil && !errors.As(err, new(sa.Status)) {
		t.Fatal(err)
	}
	group.MLID = 0 // which one is free is nobody's choice
	return group
}

// A cluster is OpenSM, and hosts that may or may not run an agent.
type cluster struct {
	*testing.T
	*lab.Fabric
	options  []agent.Options
	settings [3]string // of each agent
	agents   []*daemon
}

var clusterHosts = []lab.Host{{Name: "fast", Link: "4xEDR"}, {Name: "middle", Link: "4xQDR"}, {Name: "slow", Link: "4xSDR"}}

func newCluster(t *testing.T, rule string, withAgents bool) *cluster {
	c := &cluster{T: t, Fabric: lab.Start(t, lab.Spec{Hosts: clusterHosts, Partitions: rule, Options: "qos TRUE"})}
	for n := 0; withAgents && n < len(clusterHosts); n++ {
		c.options = append(c.options, agent.Options{Host: attach(t, c.Fabric, clusterHosts[n].Name), StateDir: t.TempDir()})
	}
	c.rebootAgents()
	return c
}

func (c *cluster) rebootAgents() {
	for _, d := range c.agents {
		d.stop()
	}
	c.agents = nil
	for n, o := range c.options {
		c.agents = append(c.agents, start(c.T, parse(c.T, brisk+c.settings[n]), o))
	}
}

// settle waits for the agents to have a group, and returns what each host's kernel then gets.
func (c *cluster) settle() (groups [3]sa.Member) {
	for n, d := range c.agents {
		lab.Eventually(c.T, "the agent to see the group", func() bool {
			e := d.Snapshot().Groups
			return len(e) == 1 && e[0].GroupGbps != 0 && c.GroupRate(clusterHosts[n].Name, sa.DefaultPKey) != 0
		})
	}
	for n, h := range clusterHosts {
		groups[n] = kernelJoins(c.T, c.Fabric, h.Name)
	}
	return groups
}

func (c *cluster) apply(rule string, restart bool) {
	if c.SetPartitions(rule); restart {
		c.RestartSM()
		return
	}
	before := strings.Count(c.SM.Log(), "SUBNET UP")
	c.SM.Signal(syscall.SIGHUP)
	lab.Eventually(c.T, "OpenSM to read its files", func() bool { return strings.Count(c.SM.Log(), "SUBNET UP") > before })
}

// The same rule is lost and restored twice, with agents and without. At no time
// may a host be worse off with them.
func TestAgentsLeaveNoHostWorseOff(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }
			rule := "Default=0x7fff,ipoib" + oneOf(",rate=2", "", ",rate=7", ",rate=16") + oneOf("", ",mtu=3") + oneOf("", ",sl=1") +
				oneOf("", ",Q_Key=0x1234") + oneOf("", ",TClass=8,FlowLabel=5") + " : ALL=full;"
			steps := []string{oneOf("lose, restart", "lose, SIGHUP"), oneOf("reboot", "lose, restart"), "lose, restart", oneOf("restore, restart", "restore, SIGHUP")}
			if seed == 0 {
				rule, steps = "Default=0x7fff,ipoib,rate=16,mtu=3,sl=1,Q_Key=0x1234 : ALL=full;", []string{"lose, restart", "restore, SIGHUP"}
			}
			with, without := newCluster(t, rule, true), newCluster(t, rule, false)
			original := without.settle()
			if got := with.settle(); got != original || original[0].Rate == 0 {
				t.Fatalf("%s: at the start, %+v with agents and %+v without", rule, got, original)
			}
			for _, step := range steps {
				for _, c := range []*cluster{with, without} {
					if step == "reboot" {
						c.rebootAgents()
					} else {
						c.apply(map[bool]string{true: noGroup, false: rule}[strings.HasPrefix(step, "lose")], strings.HasSuffix(step, "restart"))
					}
				}
				if got := with.settle(); got != original {
					t.Fatalf("%s: after %q of %q, the hosts have\n%+v, not\n%+v", rule, step, steps, got, original)
				}
				without.settle()
			}
			if got := without.settle(); got != original {
				t.Errorf("%s: without agents, the hosts end with\n%+v, not\n%+v", rule, got, original)
			}
		})
	}
}

// awaitGroup waits until the kernels of all hosts that are fast enough get such a group.
func (c *cluster) awaitGroup(want values) {
	c.Helper()
	for n, got := range c.settle() {
		link, _ := rate.Parse(clusterHosts[n].Link)
		if !slower(link, want.rate) && valuesOf(got) != want {
			c.Fatalf("%s gets %+v, want %+v", clusterHosts[n].Name, valuesOf(got), want)
		}
	}
}

// reconfigure gives each agent its settings, and reboots them.
func (c *cluster) reconfigure(settings ...string) {
	copy(c.settings[:], settings)
	c.rebootAgents()
}

// awaitMemory waits until every agent shows a group of that Q_Key, and so remembers it.
func (c *cluster) awaitMemory(qkey string) {
	for _, d := range c.agents {
		lab.Eventually(c.T, "the agent to see Q_Key "+qkey, func() bool {
			e := d.Snapshot().Groups
			return len(e) == 1 && e[0].GroupQKey == qkey
		})
	}
}

func TestStandbyWithNoFileLeavesNoTraceInWrittenValues(t *testing.T) {
	t.Parallel()
	const written = "qkey = 0x1234\nmtu = 1024"
	c := newCluster(t, "Default=0x7fff,ipoib,Q_Key=0x1234,mtu=3 : ALL=full;", true)
	c.reconfigure(written, written, written)
	c.awaitMemory("0x1234")
	c.apply("", true) // the stock rule
	c.awaitMemory("0x0b1b")
	c.apply(noGroup, true)
	c.awaitMemory("0x1234")
	c.awaitGroup(values{gbps10, 3, 0x1234, 0})
}

// Which host finds the group missing first is chance. Either way, the hosts that
// had the group get one, with its Q_Key.
func TestHostsWhoseSettingsDifferLockNobodyOut(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "Default=0x7fff,ipoib,rate=7,Q_Key=0x1234 : ALL=full;", true)
	c.reconfigure("min_group_rate = 10", "", "")
	c.awaitMemory("0x1234")
	c.apply(noGroup, true)
	groups := c.settle()
	if g := valuesOf(groups[0]); g != valuesOf(groups[1]) || g != (values{gbps40, 4, 0x1234, 0}) && g != (values{gbps10, 4, 0x1234, 0}) {
		t.Errorf("the hosts that had the group now get %+v", groups[:2])
	}
}

// The fast host comes from a fabric of 100 Gb/s, and is the first to find no group.
func TestHostFromAFasterFabricLocksNobodyOut(t *testing.T) {
	t.Parallel()
	c := newCluster(t, noGroup, false)
	fast := c.Dial("fast")
	guid := fast.Port.GID.GUID()
	fast.Close()
	state := stateFolder(t, guid, map[sa.PKey]values{sa.DefaultPKey: {gbps100, 3, 0x0b1b, 0}})
	c.options = []agent.Options{{Host: attach(t, c.Fabric, "fast"), StateDir: state}}
	c.reconfigure("min_group_rate = 40")
	c.awaitGroup(values{gbps40, 3, 0x0b1b, 0})
}

func TestNoMulticastLIDLeft(t *testing.T) {
	t.Parallel()
	f := lab.Start(t, lab.Spec{Hosts: clusterHosts, Partitions: noGroup})
	c := f.Dial("fast")
	defer c.Close()
	const createMask = lab.JoinMask | sa.MaskQKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel
	for n := 0; ; n++ {
		other := c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey)
		other.MGID, other.Scope = sa.GID{0xff, 0x12, 14: byte(n >> 8), 15: byte(n)}, 2
		if _, err := c.Set(t.Context(), c.Call, other, createMask); errors.Is(err, sa.StatusNoResources) {
			break
		} else if err != nil {
			t.Fatalf("group %d: %v", n, err)
		}
	}
	e := agent.New(parse(t, ""), agent.Options{Host: attach(t, f, "middle")}).RunOnce(t.Context()).Groups[0]
	if e.Reason != mcast.SARejected || !strings.Contains(e.Message, "no multicast LID left") || !strings.Contains(e.Hint, "ERR 1B19") {
		t.Fatalf("got %+v", e)
	}
	f.SM.Await("ERR 1B19")
}
