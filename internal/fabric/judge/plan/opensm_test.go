package plan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// The tests in this file have the real OpenSM judge the plan.

func TestRandomFabricsAgreeWithOpenSM(t *testing.T) {
	const seeds = 12
	lockedOut := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 7))
			net := randomNet(random)
			conf := randomRules(random, net.hosts)
			flags := [][]string{nil, {"--full"}, {"--grouping"}, {"--show", "--max_hops"}, {"--ports"}, {"--ports", "--show"}}[seed%6]

			p, refused := trial(t, net, conf, flags...)
			lockedOut += total(refused)

			_, refused = trial(t, net, rewritten(t, p, conf, 0), flags...)
			if total(refused) > 0 {
				t.Errorf("at the safe rates, OpenSM refused %v", refused)
			}
			_, refused = trial(t, net, rewritten(t, p, conf, 1), flags...)
			for _, part := range p.partitions {
				if part.safe != 0 && len(refused[part.PKey]) == 0 {
					t.Errorf("%s: one step above the safe %v, OpenSM still admits everyone", part.Name, part.safe)
				}
			}
		})
	}
	t.Logf("%d lock-outs confirmed at the configured rates", lockedOut)
}

func TestOddRulesAgreeWithOpenSM(t *testing.T) {
	for name, conf := range map[string]string{
		"no rule":                 "# nothing yet",
		"default lists one port":  "Default=0x7fff,ipoib,rate=7 : SELF=full;",
		"rules on one line":       "a=1,ipoib,rate=7:ALL;b=2,ipoib,rate=12:ALL_CAS; c=3:NONE;",
		"no last semicolon":       "a=1,ipoib,rate=7 : ALL=full",
		"abbreviations":           "a=1,i,r=7:A=f; b=2,ip,ra=7:ALL_; c=3,ipoib:ALL_S,S;",
		"letter case":             "a=1,IPoIB,rate=7:ALL; b=2,ipoib,Rate=7:ALL=Full;",
		"octal":                   "a=010,ipoib,rate=014:ALL;",
		"missing commas":          "a=1,ipoib,rate=7 mtu=5 : 0x1001=full 0x2001=full;",
		"first group wins":        "a=1,rate=12:NONE; a=1,ipoib,rate=7:0x2001; b=0x8001,ipoib,rate=2:0x3001;",
		"merged by name":          "a,ipoib,rate=7:0x2001; b,ipoib:ALL; a:0x3001; Default,ipoib,rate=12:SELF=full;",
		"generated P_Key merges":  "a,ipoib,rate=7:0x2001; b=1:0x3001;",
		"P_Key for a name":        "0x20,ipoib,rate=7:ALL; =0x21,ipoib:ALL; a=0x18022,ipoib,rate=7:ALL;",
		"scope is ignored":        "a=1,ipoib,scope=5,rate=7:ALL;",
		"group from an MGID":      "a=1,rate=7:\nmgid=ff12:401b::ffff:ffff,sl=0\nALL;",
		"MGID in another scope":   "a=1,rate=7,scope=5:\nmgid=ff12:401b::ffff:ffff,sl=0\nALL;",
		"MGID at another rate":    "a=1:\nmgid=ff12:401b::ffff:ffff,rate=7\nALL;",
		"MGID of another P_Key":   "a=1,rate=7:\nmgid=ff12:401b:8002::ffff:ffff,sl=0\nALL;",
		"ports after an MGID":     "a=1,ipoib,rate=7: 0x2001, mgid=ff12:401b::1, 0x3001;",
		"node GUID":               "a=1,ipoib,rate=7: 0x2000, 0x3001;",
		"byte-order mark on rule": "\ufeffa=1,ipoib,rate=7:ALL;",
		"CR in a comment":         "a=1,ipoib,rate=7:ALL; # saved on Windows\r",
	} {
		t.Run(name, func(t *testing.T) { trial(t, smallNet(), conf) })
	}
}

func TestOpenSMFailsOnWhatWeRefuse(t *testing.T) {
	const discards, noGroup = "retrying with default config", "Failed to create MC group"
	for _, tt := range []struct{ conf, logged string }{
		{"a=1,ipoib:ALL=full;\r", discards},
		{"\ufeff# comment\na=1,ipoib:ALL;", discards},
		{"# Windows\r\na=1,ipoib:0x1001=full\r\n0x2001=full;\r", discards},
		{"\xff\xfe#\x00\n\x00", discards},
		{"a=1,ipoib\n: ALL;", discards},
		{"a=1,ipoib:all;", discards},
		{"a=1,ipoib:ALL\nb=2,ipoib:ALL;", discards},
		{"a=1,ipoib:0x1001 0x2001;", discards},
		{"a=1 ipoib:ALL;", discards},
		{"a=1,ipoib,rate=40:ALL;", noGroup},
		{"a=1,ipoib,mtu=2048:ALL;", noGroup},
	} {
		_, err := partitions.Parse("conf", strings.NewReader(tt.conf))
		if err == nil || errors.Is(err, partitions.ErrDiscarded) != (tt.logged == discards) {
			t.Errorf("%q: got %v", tt.conf, err)
		}
		expectLog(t, tt.conf, tt.logged)
	}
	for _, conf := range []string{
		"a=1,ipoib:\n  0x1001=full,\n  0x2001=full\n;",
		"a=1,ipoib:ALL\nmgid=ff12:401b::1; # all hosts",
		"a=1,ipoib:ALL,ALL_VCAS;",
		"a=1,ipoib:" + strings.Repeat("0xabcdef=full,", 400) + "SELF;",
	} {
		file, err := partitions.Parse("conf", strings.NewReader(conf))
		if err != nil || file.Doubt() == nil || len(file.Warnings) != 1 || !strings.Contains(file.Warnings[0].Message, "the whole file") {
			t.Errorf("%.60q: got %+v, %v; want a warning that OpenSM may discard the file", conf, file, err)
		}
		expectLog(t, conf, discards)
	}
}

func TestOpenSMReadsAFlagInAComment(t *testing.T) {
	expectLog(t, "a=1,ipoib:\nmgid=ff12:401b::1 # rate=7\nALL;", "specified with invalid rate (7)")
}

func expectLog(t *testing.T, conf, words string) {
	t.Run(fmt.Sprintf("%.40q", conf), func(t *testing.T) {
		if log := lab.Start(t, lab.Spec{Partitions: conf}).SM.Log(); !strings.Contains(log, words) {
			t.Errorf("OpenSM did not log %q:\n%s", words, log)
		}
	})
}

// trial runs a fabric, plans it from the output of the real ibnetdiscover, and
// lets every host port try every partition. It fails the test unless the plan
// foretold the members, the groups and the refusals, which it returns, and unless
// the plan from a snapshot is the same.
func trial(t *testing.T, net *simNet, conf string, flags ...string) (*Plan, map[sa.PKey][]string) {
	t.Helper()
	fabric := lab.Start(t, lab.Spec{Net: net.String(), Partitions: conf})
	defer fabric.StopSM()
	var opts Options
	if slices.Contains(flags, "--ports") { // that form does not say where it was made
		opts.SMPort = fabric.Port("sm").GID.GUID()
	}
	p := mustPlan(t, fabric.Run("sm", "ibnetdiscover", flags...), conf, opts)
	fromSnapshot := mustPlan(t, snapshotFrom(t, fabric, "sm"), conf, Options{})
	if diff := cmp.Diff(verdicts(t, p), verdicts(t, fromSnapshot)); diff != "" || fromSnapshot.uncertain() {
		t.Errorf("(-ibnetdiscover +snapshot):\n%s\n%s", diff, render(t, fromSnapshot.WriteText))
	}
	client := fabric.Dial("sm")
	defer client.Close()

	type outcome struct {
		Members   int
		HasGroup  bool
		LockedOut []string
	}
	refused := map[sa.PKey][]string{}
	for i, planned := range decode(t, p).Partitions {
		pkey := p.partitions[i].PKey
		var got outcome
		for _, guid := range net.hosts {
			if !isMember(t, client, guid, pkey) {
				continue
			}
			got.Members++
			switch group, err := joinBroadcast(t, client, guid, pkey); {
			case err == nil:
				got.HasGroup = true
				if group.Rate.Gbps() != planned.Rate {
					t.Errorf("%s: the group runs at %v, not %g", planned.Name, group.Rate, planned.Rate)
				}
			case errors.Is(err, sa.StatusInvalid):
				got.HasGroup, got.LockedOut = true, append(got.LockedOut, guid.String())
			case !errors.Is(err, sa.StatusInsufficient):
				t.Fatal(err)
			}
		}
		want := outcome{Members: *planned.Members, HasGroup: planned.Rate != 0 && *planned.Members > 0}
		for _, port := range planned.LockedOut {
			want.LockedOut = append(want.LockedOut, port.GUID)
		}
		if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
			t.Errorf("%s (-plan +OpenSM):\n%s\n%s", planned.Name, diff, conf)
		}
		refused[pkey] = got.LockedOut
	}
	return p, refused
}

// snapshotFrom returns the file that a node saves.
func snapshotFrom(t *testing.T, fabric *lab.Fabric, name string) string {
	t.Helper()
	return fileOf(t, readFabric(t, fabric, name, false))
}

func readFabric(t *testing.T, fabric *lab.Fabric, name string, withKey bool) *subnet.Snapshot {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg := config.Default()
	node, err := ibsim.Attach(fabric.Socket, name)
	must(err)
	defer node.Close()
	if withKey {
		cfg, err = config.Parse("config.toml", strings.NewReader(lab.KeyConfig(t, 1)))
		must(err)
	}
	origin, err := query.Choose(ibsim.Host{Node: node}, cfg, mcast.PortID{}, 0)
	must(err)
	snapshot, err := live.Read(t.Context(), origin, cfg, live.Options{Needs: subnet.Everything})
	must(err)
	return snapshot
}

// verdicts has what the two kinds of topology must agree on.
func verdicts(t *testing.T, p *Plan) (lines []string) {
	for _, part := range decode(t, p).Partitions {
		var out []string
		for _, port := range part.LockedOut {
			out = append(out, fmt.Sprint(port.GUID, " at ", port.Rate))
		}
		slices.Sort(out)
		lines = append(lines, fmt.Sprint(part.PKey, *part.Members, part.Rate, part.SafeRate, part.Histogram, part.Gains, part.AbsentGUIDs, out))
	}
	return lines
}

func TestOpenSMRefusesAnMTUThatASnapshotShows(t *testing.T) {
	const conf = "Default=0x7fff,ipoib:ALL=full; big=1,ipoib,mtu=5:ALL=full;" // ibsim's ports carry 2048 bytes
	net := smallNet()
	fabric := lab.Start(t, lab.Spec{Net: net.String(), Partitions: conf})
	p := mustPlan(t, snapshotFrom(t, fabric, "slow"), conf, Options{})
	client := fabric.Dial("sm")
	defer client.Close()
	for i, wantOut := range []int{0, len(net.hosts)} {
		part, refused := p.partitions[i], 0
		for _, guid := range net.hosts {
			if _, err := joinBroadcast(t, client, guid, part.PKey); errors.Is(err, sa.StatusInvalid) {
				refused++
			}
		}
		if refused != wantOut || len(part.lockedOut) != wantOut {
			t.Errorf("%s: OpenSM refused %d and the plan %d, want %d", part.Name, refused, len(part.lockedOut), wantOut)
		}
	}
}

func TestALimitedMembersSnapshotPromisesNothing(t *testing.T) {
	const conf = "Default=0x7fff,ipoib,rate=7 : ALL=limited, SELF=full;"
	fabric := lab.Start(t, lab.Spec{Net: smallNet().String(), Partitions: conf})
	if !mustPlan(t, snapshotFrom(t, fabric, "sm"), conf, Options{}).lockedOut() {
		t.Error("the SM's own snapshot does not show the slow host")
	}
	p := mustPlan(t, snapshotFrom(t, fabric, "middling"), conf, Options{})
	wantText(t, p, "2 ports in view; others may be locked out")
	if !p.uncertain() {
		t.Error("the plan is sure")
	}
}

// isMember tries a group at the lowest rate, which only the partition can bar.
func isMember(t *testing.T, c *lab.Client, guid sa.GUID, pkey sa.PKey) bool {
	t.Helper()
	request := joinRequest(c, guid, pkey, 0x0001)
	request.QKey, request.RateSelector, request.Rate = 1, sa.Exactly, rate.All()[0]
	_, err := c.Set(t.Context(), c.Call, request,
		joinMask|sa.MaskQKey|sa.MaskTClass|sa.MaskSL|sa.MaskFlowLabel|sa.MaskRateSelector|sa.MaskRate)
	if err != nil && !errors.Is(err, sa.StatusInvalid) {
		t.Fatal(err)
	}
	return err == nil
}

// joinBroadcast sends what Linux sends. It goes from the SM's node on the
// port's behalf, since ibsim lets a client be only the first port of a node.
func joinBroadcast(t *testing.T, c *lab.Client, guid sa.GUID, pkey sa.PKey) (sa.Member, error) {
	return c.Set(t.Context(), c.Call, joinRequest(c, guid, pkey, 0x401b), joinMask)
}

const joinMask = sa.MaskMGID | sa.MaskPortGID | sa.MaskPKey | sa.MaskJoinState

func joinRequest(c *lab.Client, guid sa.GUID, pkey sa.PKey, signature uint64) sa.Member {
	mgid := sa.NewGID(0xff12<<48|signature<<32|uint64(pkey)<<16, 0xffffffff)
	return sa.Member{MGID: mgid, PortGID: sa.NewGID(c.Port.GID.Prefix(), guid), PKey: pkey, JoinState: sa.FullMember}
}

func total(refused map[sa.PKey][]string) (n int) {
	for _, guids := range refused {
		n += len(guids)
	}
	return n
}

// rewritten gives each partition a rate that is so many steps above its safe one.
func rewritten(t *testing.T, p *Plan, conf string, steps int) string {
	for _, part := range p.partitions {
		if part.safe == 0 {
			continue
		}
		file, err := partitions.Parse("conf", strings.NewReader(conf))
		if err != nil {
			t.Fatal(err)
		}
		edit, err := file.Edit(0, partitions.Change{PKey: part.PKey, Rate: rate.All()[part.safe.Rank()-1+steps]})
		if err != nil {
			t.Fatal(err)
		}
		conf = lab.Patched(t, conf, edit.Diff())
	}
	return conf
}

// A simNet is a net file for ibsim.
type simNet struct {
	switches [3][]string // the port lines of each
	nodes    []string
	hosts    []sa.GUID // the ports that a plan should count
}

// attach adds a node that has a port for each link. Node n has the GUID 0xn000.
func (n *simNet) attach(kind, id, description string, at int, links ...string) (ports []sa.GUID) {
	guid := sa.GUID(len(n.nodes)+1) << 12
	deviceID := 0x1021
	if id == "sharp" {
		deviceID = 0xcf09
	}
	record := fmt.Sprintf("devid=%#x\n%sguid=%v\n%s %d %q # %q\n", deviceID, strings.ToLower(kind), guid, kind, len(links), id, description)
	for i, link := range links {
		sw := (at + i) % len(n.switches)
		record += simCable(i+1, fmt.Sprint("sw", sw), len(n.switches[sw])+1, link)
		n.switches[sw] = append(n.switches[sw], simCable(len(n.switches[sw])+1, id, i+1, link))
		ports = append(ports, guid+sa.GUID(i+1))
	}
	n.nodes = append(n.nodes, record)
	return ports
}

func (n *simNet) addHost(id, description string, at int, links ...string) {
	n.hosts = append(n.hosts, n.attach("Ca", id, description, at, links...)...)
}

// chain cables each switch to the next.
func (n *simNet) chain(link string) {
	for a := range len(n.switches) - 1 {
		b := a + 1
		portA, portB := len(n.switches[a])+1, len(n.switches[b])+1
		n.switches[a] = append(n.switches[a], simCable(portA, fmt.Sprint("sw", b), portB, link))
		n.switches[b] = append(n.switches[b], simCable(portB, fmt.Sprint("sw", a), portA, link))
	}
}

func simCable(port int, peer string, peerPort int, link string) string {
	return fmt.Sprintf("[%d] %q[%d] # lid 0 lmc 0 \"\" lid 0 %s\n", port, peer, peerPort, link)
}

func (n *simNet) String() string {
	records := slices.Clone(n.nodes)
	for i, ports := range n.switches {
		records = append(records, fmt.Sprintf("Switch %d \"sw%d\"\n%s", len(ports), i, strings.Join(ports, "")))
	}
	return strings.Join(records, "\n")
}

func smallNet() *simNet {
	n := new(simNet)
	n.chain("4xEDR")
	n.addHost("sm", "sm", 0, "4xEDR")
	n.addHost("slow", "slow", 1, "4xSDR")
	n.addHost("middling", "middling", 2, "4xQDR")
	return n
}

func randomNet(random *rand.Rand) *simNet {
	link := func() string {
		// ibsim ends at HDR, and OpenSM 3.3.23 has no rate above 12xHDR to step to.
		l := pick(random, "1x", "2x", "4x", "4x", "4x", "8x", "12x") + pick(random, "SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR")
		return strings.Replace(l, "12xHDR", "8xHDR", 1)
	}
	n := new(simNet)
	n.chain(link())
	n.addHost("sm", "sm", 0, link())
	for i := range 8 + random.IntN(12) {
		links := []string{link(), link()}[:pick(random, 1, 1, 1, 2)]
		description := pick(random, "node mlx5_0", "# lid 7 12xHDR", "Switch 8 [1](2)", "Aggregation Node")
		n.addHost(fmt.Sprint("h", i), description, i, links...)
	}
	n.attach("Ca", "sharp", "Mellanox Technologies Aggregation Node", 1, "1xSDR")
	n.attach("Rt", "router", "router", 2, "4xSDR")
	return n
}

// randomRules writes a partitions.conf with one rule beginning on each line.
func randomRules(random *rand.Rand, hosts []sa.GUID) string {
	comma := func() string { return pick(random, ",", ", ", " ,\t") }
	var conf strings.Builder
	for i := range 4 + random.IntN(6) {
		pkey := pick(random, 0x7fff, 0x10, 0x11, 0x12, 0x13) | pick(random, 0, 0x8000)
		definition := []string{fmt.Sprintf(pick(random, "p%d=%#x", "p%d = %d"), i, pkey)}
		if random.IntN(6) == 0 {
			definition[0] = pick(random, "east", "west")
		}
		code := fmt.Sprint("rate=", 2+random.IntN(21))
		for _, flag := range []string{"ipoib", code, code, "mtu=3", "defmember=full", "sl=0", "scope=2"} {
			if random.IntN(4) > 0 {
				definition = append(definition, flag)
			}
		}
		fmt.Fprintf(&conf, "%s%s", strings.Join(definition, comma()), pick(random, ":", " : ", ":\n\t"))
		if random.IntN(4) == 0 {
			fmt.Fprintf(&conf, "\n\tmgid=%s,sl=0 # a group\n\t", pick(random, "ff12:401b::ffff:ffff", "ff12:601b::1", "ff12::1"))
		}
		for range random.IntN(8) {
			member := fmt.Sprintf(pick(random, "%#x", "0x%016X", "%d"), uint64(pick(random, hosts...)))
			if random.IntN(6) == 0 {
				member = pick(random, "ALL", "ALL_CAS", "ALL_SWITCHES", "ALL_ROUTERS", "SELF", "0xdead")
			}
			conf.WriteString(member + pick(random, "", "=full", " = limited", "=both") + pick(random, comma(), ",\n", " # port\n"))
		}
		// The joins go through the SM's port, which must reach every other.
		last := "ALL_SWITCHES"
		if pkey&0x7fff == 0x7fff {
			last = "SELF=full"
		}
		conf.WriteString(last + pick(random, ";\n", " ;\n\n", "; # end\n"))
	}
	return conf.String()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
