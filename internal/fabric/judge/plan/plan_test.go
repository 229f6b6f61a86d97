package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/saved"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func makePlan(topo, conf string, opts Options) (*Plan, error) {
	snapshot, warnings, err := saved.Read("cluster.topo", strings.NewReader(topo))
	if err != nil {
		return nil, err
	}
	fabric := NewTopology(subnet.NewModel(snapshot), warnings)
	var rules *partitions.Config
	if conf != "" {
		if rules, err = partitions.Parse("partitions.conf", strings.NewReader(conf)); err != nil {
			return nil, err
		}
	}
	return New(fabric, rules, opts)
}

func mustPlan(tb testing.TB, topo, conf string, opts Options) *Plan {
	tb.Helper()
	p, err := makePlan(topo, conf, opts)
	if err != nil {
		tb.Fatalf("%v\n%.2000s\n%.2000s", err, topo, conf)
	}
	return p
}

func render(tb testing.TB, write func(io.Writer) error) string {
	tb.Helper()
	var out bytes.Buffer
	if err := write(&out); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

func decode(tb testing.TB, p *Plan) (r jsonPlan) {
	tb.Helper()
	if err := json.Unmarshal([]byte(render(tb, p.WriteJSON)), &r); err != nil {
		tb.Fatal(err)
	}
	return r
}

// wantText checks for phrases in the text, however it is wrapped.
func wantText(t *testing.T, p *Plan, phrases ...string) {
	t.Helper()
	out := render(t, p.WriteText)
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), phrase) {
			t.Errorf("no %q in:\n%s", phrase, out)
		}
	}
}

// wantNoText is the opposite of wantText.
func wantNoText(t *testing.T, p *Plan, phrases ...string) {
	t.Helper()
	out := render(t, p.WriteText)
	for _, phrase := range phrases {
		if strings.Contains(strings.Join(strings.Fields(out), " "), phrase) {
			t.Errorf("%q is in:\n%s", phrase, out)
		}
	}
}

func testdata(tb testing.TB, name string) string {
	tb.Helper()
	return lab.ReadFile(tb, "testdata/"+name)
}

// fatTree returns the topology of hosts on leaves of 32, each with an uplink for
// every host. Host i is "node<i>", with the port GUID hostGUID(i).
func fatTree(uplink string, links ...string) string {
	const radix, leafBase, spineBase = 32, 0x1000_0000, 0x2000_0000
	const head = "\nvendid=0x2c9\ndevid=0xd2f2\nsysimgguid=%#[1]x\nswitchguid=%#[1]x(%[1]x)\n" +
		"Switch\t64 \"S-%016[1]x\"\t\t# \"switch%[1]x\" enhanced port 0 lid 1 lmc 0\n"
	const trunk = "[%d]\t\"S-%016x\"[%d]\t\t# \"switch%[2]x\" lid 1 %[4]s\n"
	var leaves, spines, adapters strings.Builder
	for i, link := range links {
		leaf, spine, port, guid := leafBase+i/radix, spineBase+i/radix, i%radix+1, hostGUID(i)
		if port == 1 {
			fmt.Fprintf(&leaves, head, leaf)
			fmt.Fprintf(&spines, head, spine)
		}
		fmt.Fprintf(&leaves, "[%d]\t\"H-%016x\"[1](%x) \t\t# \"node%d\" lid 2 %s\n", port, guid-1, guid, i, link)
		fmt.Fprintf(&leaves, trunk, radix+port, spine, port, uplink)
		fmt.Fprintf(&spines, trunk, port, leaf, radix+port, uplink)
		fmt.Fprintf(&adapters, "\nvendid=0x2c9\ndevid=0x1021\nsysimgguid=%#[1]x\ncaguid=%#[1]x\n"+
			"Ca\t1 \"H-%016[1]x\"\t\t# \"node%d\"\n", guid-1, i)
		fmt.Fprintf(&adapters, "[1](%x) \t\"S-%016x\"[%d]\t\t# lid 2 lmc 0 \"switch%[2]x\" lid 1 %[4]s\n", guid, leaf, port, link)
	}
	return leaves.String() + spines.String() + adapters.String()
}

func hostGUID(i int) uint64 { return 0xe09d730300000001 + 2*uint64(i) }

// star is a fatTree whose switches hold nobody back.
func star(links ...string) string { return fatTree("8xXDR", links...) }

func gbps(n float64) rate.Rate {
	r, _ := rate.FromGbps(n)
	return r
}

func atRate(n float64) Options { return Options{Change: partitions.Change{Rate: gbps(n)}} }

func TestGolden(t *testing.T) {
	p := mustPlan(t, testdata(t, "cluster.topo"), testdata(t, "partitions.conf"), Options{})
	for name, got := range map[string]string{"plan.txt": render(t, p.WriteText), "plan.json": render(t, p.WriteJSON)} {
		if *update {
			lab.WriteFile(t, "testdata/"+name, got)
		}
		if diff := cmp.Diff(testdata(t, name), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestRatesCompareInTheSMsOrder(t *testing.T) {
	part := decode(t, mustPlan(t, star("1xEDR", "12xSDR", "4xFDR10"), "", atRate(25))).Partitions[0]
	if len(part.LockedOut) != 1 || part.LockedOut[0].Rate != 30 || part.SafeRate != 30 {
		t.Errorf("want 30 Gb/s locked out at 25, and safe; got %+v", part)
	}
}

func TestGains(t *testing.T) {
	links := strings.Fields(strings.Repeat("1xQDR ", 3) + strings.Repeat("4xEDR ", 5) + strings.Repeat("4xHDR ", 1195))
	wantText(t, mustPlan(t, star(links...), "", Options{}),
		"Slowest: 0xe09d730300000001 1xQDR node0, port 1 (lost lanes?)",
		"3 slow ports limit the other 1,200 to 10 Gb/s. Without them, the safe rate is 100 Gb/s.",
		"Without the 8 slowest ports, the safe rate is 200 Gb/s.")
	wantText(t, mustPlan(t, star(links...), "", atRate(400)), "and 1,178 more, which --json lists")

	if got := decode(t, mustPlan(t, star("4xQDR", "4xQDR", "4xEDR"), "", Options{})).Partitions[0].Gains; got != nil {
		t.Errorf("mending most of the ports is no gain, but got %+v", got)
	}
}

func TestLostLanes(t *testing.T) {
	for links, want := range map[string]bool{
		"1xEDR 1xEDR":       true,
		"2xEDR 2xEDR":       true,
		"2xHDR 4xHDR 4xHDR": true,
		"2xHDR 2xHDR 4xHDR": false,
		"4xSDR 4xEDR 4xEDR": false,
	} {
		p := mustPlan(t, star(strings.Fields(links)...), "", atRate(400))
		if got := decode(t, p).Partitions[0].LockedOut[0].LostLanes; got != want {
			t.Errorf("first of %s: lost lanes = %v, want %v", links, got, want)
		}
	}
}

func TestUnknownRateIsNeverFine(t *testing.T) {
	for _, link := range []string{"", "4x???", "??SDR", "4x", "4xGDR", "12xXDR"} {
		p := mustPlan(t, star("4xEDR", link), "", Options{})
		part := decode(t, p).Partitions[0]
		if !p.uncertain() || p.lockedOut() || part.SafeRate != 0 || *part.Members != 2 || len(part.UnknownRate) != 1 {
			t.Errorf("%q: got %+v", link, part)
		}
		if part.LockedOut != nil {
			t.Errorf("%q: an empty locked_out says that there is none", link)
		}
		wantText(t, p, "1 of unknown rate", "safe rate unknown")
		if out := render(t, p.WriteText); strings.Contains(out, "min_group_rate") {
			t.Errorf("%q: a rate is advised:\n%s", link, out)
		}
	}
}

func TestSinglePlanesAreNeitherSlowNorBroken(t *testing.T) {
	p := mustPlan(t, fatTree("1xXDR", "1xXDR", "4xXDR"), "", atRate(800))
	r := decode(t, p)
	if unknown := r.Partitions[0].UnknownRate; p.lockedOut() || !p.uncertain() || r.SlowSwitchLinks != nil || len(unknown) != 1 || unknown[0].LostLanes {
		t.Errorf("got %s", render(t, p.WriteJSON))
	}
	wantText(t, p, "does not show all four of them, so their rate is not known", "those links are not checked")
}

func TestJSONHasALimit(t *testing.T) {
	var conf strings.Builder
	for n := range limitJSONPorts / 1000 {
		fmt.Fprintf(&conf, "%d,ipoib,rate=16:ALL;\n", n+1)
	}
	p := mustPlan(t, star(slices.Repeat([]string{"4xSDR"}, 1001)...), conf.String(), Options{})
	if err := p.WriteJSON(io.Discard); err == nil || !strings.Contains(err.Error(), "--pkey") {
		t.Errorf("got %v", err)
	}
}

func TestSwitchLinksAreNotedButLockNobodyOut(t *testing.T) {
	for uplink, want := range map[string]string{
		"4xQDR": "1 link between switches is slower than a group at 100 Gb/s.",
		"4x???": "1 link between switches is of unknown rate.",
	} {
		p := mustPlan(t, fatTree(uplink, "4xEDR"), "", Options{})
		if p.lockedOut() || len(decode(t, p).SlowSwitchLinks) != 1 {
			t.Errorf("%s: got %+v", uplink, decode(t, p))
		}
		wantText(t, p, want)
	}
	if got := decode(t, mustPlan(t, fatTree("4xEDR", "4xEDR"), "", Options{})).SlowSwitchLinks; len(got) > 0 {
		t.Errorf("a link as fast as the group is noted: %+v", got)
	}
}

func TestSelf(t *testing.T) {
	const conf, origin = "a=1,ipoib,rate=7 : SELF;", "# Initiated from node e09d730300000000 port e09d730300000001\n"
	topo := star("4xSDR", "4xEDR")
	for _, tt := range []struct {
		topo string
		opts Options
		want []string
	}{
		{origin + topo, Options{}, []string{"1 port, 1 locked out", "SELF is taken to be 0xe09d730300000001"}},
		{origin + topo, Options{SMPort: 0xe09d730300000003}, []string{"1 port, none locked out"}},
		{origin + topo, Options{SMPort: 0x1000_0000}, []string{"(P_Key 0x8001): 0 ports"}},
		{topo, Options{}, []string{"0 ports", "SELF is not counted"}},
	} {
		wantText(t, mustPlan(t, tt.topo, conf, tt.opts), tt.want...)
	}
	if _, err := makePlan(topo, conf, Options{SMPort: 0x99}); err == nil {
		t.Error("an SM port that is not in the topology was accepted")
	}
}

func TestNotes(t *testing.T) {
	for conf, want := range map[string]string{
		"a=1: 0x99, 0x99, 0x10000000;":  "1 listed GUID is not in the topology, and so not checked: 0x0000000000000099",
		"a=1: 0xe09d730300000000;":      `is the node GUID of "node0", and OpenSM wants a port GUID: that of its port 1 is 0xe09d730300000001`,
		"a=1: ALL;":                     "with no rule for it, hosts are limited members",
		"Default=0x7fff,ipoib: ALL;":    "no rule makes a host a full member",
		"a: ALL;":                       "no rule gives a P_Key",
		"a=1,ipoib,mtu=5: ALL;":         "the group's MTU is 4096",
		"b=1,ipoib,mtu=5: ALL;":         "none too slow for 10 Gb/s; their MTUs are not known",
		"a=1,ipoib,sl=3: ALL;":          "OpenSM uses sl=3 only if QoS is on",
		"a=1,ipoib,rate=23: ALL;":       "rate=23 needs a recent SM",
		"Default=0x7fff,rate=10,ipoib:": "Warning: partitions.conf:1: rate=10 is a code, and means 120 Gb/s: for 10 Gb/s write rate=3",
	} {
		wantText(t, mustPlan(t, star("4xEDR"), conf, Options{}), want)
	}
}

func TestAssumptionsAreStated(t *testing.T) {
	const conf = "Default=0x7fff,ipoib : ALL=full;"
	wantText(t, mustPlan(t, star("4xHDR"), "", Options{}), "assumes that the SM has no partitions.conf")
	wantText(t, mustPlan(t, star("4xHDR", "2xNDR"), conf, Options{}), "assumes an SM that knows NDR")
	if notes := decode(t, mustPlan(t, star("8xHDR"), conf, Options{})).Notes; len(notes) > 0 {
		t.Errorf("nothing is assumed, but got %q", notes)
	}
}

func TestTopologyWithoutPortGUIDs(t *testing.T) {
	topo := strings.ReplaceAll(star("1xSDR"), "(e09d730300000001)", "")
	wantText(t, mustPlan(t, topo, "a=1,ipoib: ALL, 0x99;", Options{}), "no GUID 1xSDR node0")
	if _, err := makePlan(topo, "a=1: 0xe09d730300000001;", Options{}); err == nil {
		t.Error("members were matched against a topology that has no port GUIDs")
	}
}

func TestOutsideTextStaysText(t *testing.T) {
	const hostile = "\x1b[2J\a\u009b\u202e\"\\%s\xff"
	p := mustPlan(t, strings.ReplaceAll(star("1xSDR"), "node0", hostile), hostile+"=1,ipoib,"+hostile+": ALL;", atRate(2.5))
	decode(t, p)
	for _, out := range []string{render(t, p.WriteText), render(t, p.WriteJSON)} {
		if strings.ContainsAny(out, "\x1b\a\u009b\u202e") || strings.Contains(out, "%!") {
			t.Errorf("unsafe output: %q", out)
		}
	}
}

func TestWriteErrorsAreReturned(t *testing.T) {
	p := mustPlan(t, star("4xEDR"), "", Options{})
	r, w := io.Pipe()
	r.Close()
	for _, err := range []error{p.WriteText(w), p.WriteJSON(w)} {
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v, want %v", err, io.ErrClosedPipe)
		}
	}
}
