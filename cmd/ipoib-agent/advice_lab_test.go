package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// patient is the host that asks for advice. It runs at 40 Gb/s, and the others at 100.
const patient = "patient"

// noPermanentGroup stands for the decision to create a group, whose reason is "ok".
const noPermanentGroup = mcast.Reason("create")

// A clinic is a fabric on which every edit of partitions.conf is checked for
// what it does to each port and each group.
type clinic struct {
	*testing.T
	fabric *lab.Fabric
	path   string // of partitions.conf
	qos    bool
	guids  map[string]sa.GUID
}

func startClinic(t *testing.T, options string) *clinic {
	t.Parallel()
	hosts := []lab.Host{{Name: patient, Link: "4xQDR"}, {Name: "a", Link: "4xEDR"}, {Name: "b", Link: "4xEDR"}, {Name: "c", Link: "4xEDR"}}
	f := lab.Start(t, lab.Spec{Hosts: hosts, Options: options, NoSM: true})
	c := &clinic{t, f, filepath.Join(f.Command("sm", "opensm").Dir, "partitions.conf"), options == withQoS, map[string]sa.GUID{}}
	for _, h := range hosts {
		c.guids[h.Name] = f.Port(h.Name).GID.GUID()
	}
	return c
}

// boot starts OpenSM with exactly this file.
func (c *clinic) boot(conf string) {
	c.Logf("partitions.conf, with QoS %t:\n%s", c.qos, conf)
	if conf != noFileAtAll {
		lab.WriteFile(c, c.path, conf)
	} else if err := os.Remove(c.path); err != nil {
		c.Fatal(err)
	}
	c.fabric.StartSM()
}

var planInHint = regexp.MustCompile("`ipoib-agent plan --partitions /etc/opensm/partitions.conf ([^`]*) --diff`")

// A fault is a finding of check that comes with an edit.
type fault struct {
	pkey   string
	reason mcast.Reason
	flags  string
}

func (c *clinic) faults(config string) (faults []fault) {
	for _, e := range finish(c.T, c.fabric.Agent(patient, "check", "--json", "--config", config)).entries() {
		add := func(reason mcast.Reason, hint string) {
			if match := planInHint.FindStringSubmatch(hint); match != nil {
				if strings.Contains(match[1], "--add") && c.mayBeATenant(e.PKey) {
					c.Errorf("with the P_Keys %s, the hint could end a tenant's isolation: %s", c.pkeys(patient), hint)
				}
				faults = append(faults, fault{e.PKey, reason, match[1]})
			} else if reason == mcast.PKeyMissing && c.mayBeATenant(e.PKey) {
				// The hint says to ask whoever keeps the rules. Here, the answer is yes.
				faults = append(faults, fault{e.PKey, reason, fmt.Sprintf("--pkey %s --add %s", e.PKey, c.guids[patient])})
			}
		}
		if e.Action == mcast.Create {
			e.Reason = noPermanentGroup
		}
		add(e.Reason, e.Hint)
		for _, w := range e.Warnings {
			add(mcast.Reason(w.Code), w.Hint)
		}
	}
	return faults
}

// mayBeATenant reports whether OpenSM has given the patient a third partition, beside
// the wanted one and a limited membership of Default.
func (c *clinic) mayBeATenant(wanted string) bool {
	table := c.pkeys(patient)
	return !slices.Contains(table, sa.DefaultPKey) && slices.ContainsFunc(table, func(key sa.PKey) bool {
		return key.Base() != 0 && key.Full() != sa.DefaultPKey && key.Full().String() != wanted
	})
}

// cure follows hints until none is left, and returns the faults that it met.
func (c *clinic) cure(settings string) (met []mcast.Reason) {
	c.Logf("config.toml:\n%s", settings)
	config := writeConfig(c, settings)
	var treated []fault
	for faults := c.faults(config); len(faults) > 0; faults = c.faults(config) {
		for _, f := range faults {
			if slices.ContainsFunc(treated, func(old fault) bool { return old.pkey == f.pkey && old.reason == f.reason }) {
				c.Fatalf("%v is still there, or is back", f)
			}
		}
		c.edit(strings.Fields(faults[0].flags)...)
		treated, met = append(treated, faults[0]), append(met, faults[0].reason)
	}
	for _, e := range finish(c.T, c.fabric.Agent(patient, "run", "--once", "--json", "--config", config)).entries() {
		if !e.In() {
			c.Errorf("no hint is left, yet: %+v", e)
		}
	}
	return met
}

func (c *clinic) wantCured(settings string, want ...mcast.Reason) {
	c.Helper()
	if got := c.cure(settings); !slices.Equal(got, want) {
		c.Errorf("met the faults %q, want %q", got, want)
	}
}

func (c *clinic) plan(flags ...string) result {
	return call(c.T, append([]string{"plan", "--partitions", c.path}, flags...)...)
}

// edit applies plan's diff, and reloads or restarts OpenSM as plan says. Nothing
// may change but what the flags ask for, then or at the next restart.
func (c *clinic) edit(flags ...string) result {
	before := c.observe()
	r := c.plan(append(flags, "--diff")...).want(0)
	c.Logf("plan %s\n%s%s", flags, r.stdout, r.stderr)
	lab.Patch(c, c.path, r.stdout)

	switch told := strings.Join(strings.Fields(r.stderr), " "); {
	case strings.Contains(told, "Then send OpenSM SIGHUP"):
		sweeps := func() int { return strings.Count(c.fabric.SM.Log(), "SUBNET UP") }
		done := sweeps()
		c.fabric.SM.Signal(syscall.SIGHUP)
		lab.Eventually(c, "OpenSM to read the file", func() bool { return sweeps() > done })
		c.wantOnly(flags, before, "SIGHUP")
	case !strings.Contains(told, "Then restart the SM"):
		c.Fatal("plan does not say how to apply the edit")
	}
	c.fabric.RestartSM()
	c.wantOnly(flags, before, "a restart")
	return r
}

// A fabricState is what OpenSM has made of the file.
type fabricState struct {
	PKeys     map[string][]sa.PKey // slot by slot
	Groups    map[string]sa.Member // by MGID
	UnicastSL map[sa.PKey]uint8
}

func (c *clinic) observe() fabricState {
	s := fabricState{map[string][]sa.PKey{}, map[string]sa.Member{}, map[sa.PKey]uint8{}}
	for _, node := range []string{patient, "a", "b", "c", "sm", "standby", "leaf0"} {
		s.PKeys[node] = c.pkeys(node)
	}
	for _, node := range []string{patient, "a"} {
		client := c.fabric.Dial(node)
		groups, err := client.Members(c.Context(), client.Call, sa.Member{}, 0)
		client.Close()
		if err != nil {
			c.Fatal(err)
		}
		for _, group := range groups {
			group.MLID = 0 // OpenSM hands these out anew at each start
			s.Groups[group.MGID.String()] = group
		}
	}
	if slices.Contains(s.PKeys["a"], advisedPKey) {
		s.UnicastSL[advisedPKey] = c.unicastSL("a", advisedPKey)
	}
	return s
}

func (c *clinic) pkeys(node string) []sa.PKey {
	n, err := ibsim.Attach(c.fabric.Socket, node)
	if err != nil {
		c.Fatal(err)
	}
	defer n.Close()
	table, err := n.PKeys()
	if err != nil {
		c.Fatal(err)
	}
	for len(table) > 0 && table[len(table)-1] == 0 {
		table = table[:len(table)-1]
	}
	return table
}

var slOfPath = regexp.MustCompile(`(?m)^\s*sl\.+0x([0-9A-Fa-f])`)

// unicastSL returns the SL of a node's path to itself.
func (c *clinic) unicastSL(node string, pkey sa.PKey) uint8 {
	lid := fmt.Sprint(c.fabric.Port(node).LID)
	path := c.fabric.Run(node, "saquery", "PR", "-t", "10000", "--slid", lid, "--dlid", lid, "--pkey", pkey.String())
	match := slOfPath.FindStringSubmatch(path)
	if match == nil {
		c.Fatalf("no SL in %q", path)
	}
	sl, _ := strconv.ParseUint(match[1], 16, 4)
	return uint8(sl)
}

// wantOnly requires that the fabric is as before, but for what the flags ask.
func (c *clinic) wantOnly(flags []string, before fabricState, when string) {
	asked := map[string]string{}
	for i, flag := range flags[:len(flags)-1] {
		asked[flag] = flags[i+1]
	}
	number := func(flag string) uint64 {
		n, _ := strconv.ParseUint(asked[flag], 0, 32)
		return n
	}
	pkey, got := sa.PKey(number("--pkey")), c.observe()
	want := fabricState{maps.Clone(before.PKeys), maps.Clone(before.Groups), maps.Clone(before.UnicastSL)}

	if asked["--add"] != "" {
		table := slices.Clone(before.PKeys[patient])
		if slot := slices.Index(table, pkey.Base()); slot >= 0 {
			table[slot] = pkey
		} else {
			table = append(table, pkey)
		}
		want.PKeys[patient] = table
	}
	broadcast := mcast.BroadcastMGID(pkey).String()
	if _, had := before.Groups[broadcast]; !had && asked["--add"] == "" {
		// The group is new. So are the other IP groups, which cannot exist without it.
		for mgid, group := range got.Groups {
			if group.PKey == pkey && isIPGroup(group) {
				want.Groups[mgid] = group
			}
		}
	}
	changesSL := asked["--sl"] != "" && c.qos
	if _, known := want.UnicastSL[pkey]; known && changesSL {
		want.UnicastSL[pkey] = uint8(number("--sl"))
	}
	for mgid, group := range want.Groups {
		if group.PKey != pkey {
			continue
		}
		if changesSL {
			group.SL = uint8(number("--sl"))
		}
		if r, ok := rate.FromGbps(float64(number("--rate"))); ok && isIPGroup(group) {
			group.Rate = r
		}
		if mtu, ok := sa.MTUFromBytes(int(number("--mtu"))); ok && isIPGroup(group) {
			group.MTU = mtu
		}
		if asked["--qkey"] != "" && isIPGroup(group) {
			group.QKey = uint32(number("--qkey"))
		}
		want.Groups[mgid] = group
	}
	if diff := cmp.Diff(want, got); diff != "" {
		c.Fatalf("after %s (-want +got):\n%s", when, diff)
	}
}

func isIPGroup(group sa.Member) bool { return group.MGID[3] == 0x1b }

func (c *clinic) wantGroup(pkey sa.PKey, want string) {
	c.Helper()
	g := c.observe().Groups[mcast.BroadcastMGID(pkey).String()]
	if got := fmt.Sprintf("%v, %v, Q_Key 0x%04x, SL %d", g.Rate, g.MTU, g.QKey, g.SL); got != want {
		c.Errorf("the group of %v has %s, want %s", pkey, got, want)
	}
}

func (c *clinic) wantPKeys(node string, want ...sa.PKey) {
	c.Helper()
	if got := c.pkeys(node); !slices.Equal(got, want) {
		c.Errorf("%s has the P_Keys %v, want %v", node, got, want)
	}
}
