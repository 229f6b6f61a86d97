package ibnetdiscover

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// grouped is in the form of "ibnetdiscover --grouping --full".
const grouped = `#
# Topology file: generated on Mon Mar  2 09:30:00 2026
#
# Initiated from node 00000000000000a0 port 00000000000000a1

Chassis 1 (guid 0x10)
Hostname: director

# Spine Nodes
vendid=0x2c9
devid=0xd2f2
sysimgguid=0x10		# Chassis 1
switchguid=0x10(11)	# ISR9288 Spine 1 Chip 1
Switch	65 "S-0000000000000010"		# "spine" enhanced port 0 lid 1 lmc 0
[1][ext 7]	"S-0000000000000020"[1]		# "leaf" lid 2 4xFDR10 s=4 w=2 v=4
[2][ext 8]	"H-00000000000000a0"[2](a2) 		# "dual" lid 5 4xXDR s=4 w=2 v=4
[65]	"H-0000000000000018"[1](18) 		# "renamed" lid 3 4xNDR s=4 w=2 v=4

# Chassis CAs
vendid=0x2c9
devid=0xcf09
caguid=0x18
Ca	1 "H-0000000000000018"		# "renamed"
[1](18) 	"S-0000000000000010"[65]		# lid 3 lmc 0 "spine" lid 1 4xNDR s=4 w=2 v=4

Non-Chassis Nodes

vendid=0x2c9
devid=0xc738
switchguid=0x20(20)	#
Switch	36 "S-0000000000000020"		# "leaf" base port 0 lid 2 lmc 0
[1]	"S-0000000000000010"[1][ext 7]		# "spine" lid 1 4xFDR10 s=4 w=2 v=4
[2]	"H-00000000000000a0"[1](a1) 		# "dual" lid 4 1xDDR s=2 w=1 v=4 (scp)
[3]	"R-0000000000000030"[1](31) 		# "gateway" lid 6 4xQDR s=4 w=2 v=4 slot 3

vendid=0x2c9
devid=0x1021
caguid=0xa0
Ca	2 "H-00000000000000a0"		# "dual" (scp)
[1](a1) 	"S-0000000000000020"[2]		# lid 4 lmc 0 "leaf" lid 2 1xDDR s=2 w=1 v=4
[2](a2) 	"S-0000000000000010"[2][ext 8]		# lid 5 lmc 0 "spine" lid 1 4xXDR s=4 w=2 v=4
`

const router = `
vendid=0x2c9
devid=0x0
rtguid=0x30
Rt	1 "R-0000000000000030"		# "gateway"
[1](31) 	"S-0000000000000020"[3]		# lid 6 lmc 0 "leaf" lid 2 4xQDR s=4 w=2 v=4
`

const pair = `Switch 8 "S-10" # "sw" base port 0 lid 1 lmc 0
[3] "H-a0"[1](a1) # "host" lid 2 4xQDR

Ca 1 "H-a0" # "host"
[1](a1) "S-10"[3] # lid 2 lmc 0 "sw" lid 1 4xQDR
`

// A reading is all that Parse returns.
type reading struct {
	*subnet.Snapshot
	warnings []source.Remark
}

func parse(s string) (reading, error) {
	snapshot, warnings, err := Parse("topo", strings.NewReader(s))
	return reading{snapshot, warnings}, err
}

// census counts the switches, routers and aggregation nodes.
func (r reading) census() [3]int {
	return [3]int{r.Count(subnet.Switch), r.Count(subnet.Router), r.Count(subnet.AggregationNode)}
}

func (r reading) isIncomplete() bool { return !subnet.NewModel(r.Snapshot).Shows(subnet.AllPorts) }

func mustParse(t *testing.T, s string) reading {
	t.Helper()
	f, err := parse(s)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func describe(f reading) (lines []string) {
	for _, p := range f.Ports {
		lines = append(lines, fmt.Sprintf("%s[%d] %x %v %g to %s[%d]",
			p.Node, p.Number, uint64(p.GUID), p.Link, p.Link.Rate.Gbps(), p.Peer.Node, p.Peer.Number))
	}
	index := subnet.NewModel(f.Snapshot)
	for _, l := range f.Cables {
		if index.Device(l.A.NodeGUID).Kind != subnet.Switch || index.Device(l.B.NodeGUID).Kind != subnet.Switch {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s[%d] %v %g to %s[%d]",
			l.A.Node, l.A.Number, l.Link, l.Link.Rate.Gbps(), l.B.Node, l.B.Number))
	}
	for _, w := range f.warnings {
		lines = append(lines, w.Error())
	}
	return lines
}

func TestGroupedFabric(t *testing.T) {
	f := mustParse(t, grouped+router)
	want := []string{
		"dual[1] a1 1xDDR 5 to leaf[2]",
		"dual[2] a2 4xXDR 800 to spine[2]",
		"spine[1] 4xFDR10 40 to leaf[1]",
	}
	if diff := cmp.Diff(want, describe(f)); diff != "" {
		t.Error(diff)
	}
	if f.census() != [3]int{2, 1, 1} || f.From.GUID != 0xa1 || len(f.Cables) != 3 {
		t.Errorf("got %+v", f)
	}
	devices := []subnet.Device{
		{End: subnet.End{Node: "spine", NodeGUID: 0x10}, Kind: subnet.Switch, GUID: 0x11},
		{End: subnet.End{Node: "renamed", NodeGUID: 0x18, Number: 1}, Kind: subnet.AggregationNode, GUID: 0x18},
		{End: subnet.End{Node: "leaf", NodeGUID: 0x20}, Kind: subnet.Switch, GUID: 0x20},
		{End: subnet.End{Node: "gateway", NodeGUID: 0x30, Number: 1}, Kind: subnet.Router, GUID: 0x31},
	}
	if diff := cmp.Diff(devices, f.Devices); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(want, describe(mustParse(t, grouped))); diff != "" {
		t.Errorf("with the router left out, as it is from a chassis: %s", diff)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = grouped + router
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := describe(mustParse(t, clean))
	for name, saved := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean[strings.Index(clean, "Switch\t"):],
		"UTF-16":           utf16,
		"spaces for tabs":  strings.ReplaceAll(clean, "\t", " "),
		"indented":         strings.ReplaceAll(clean, "\n", " \n    "),
		"double spaced":    strings.ReplaceAll(clean, "\n", "\n\n"),
		"no blank lines":   strings.ReplaceAll(clean, "\n\n", "\n"),
		"no last newline":  strings.TrimSpace(clean),
		"lower case":       strings.ToLower(clean),
		"prompt below":     clean + "[root@head ~]# ",
		"more below":       clean + "root@head:~# exit\n[1]+  Done  sleep 1\nScript done.\n",
		"ibdiagnet":        regexp.MustCompile(`(?m)^\[(\d+)\]\t`).ReplaceAllString(clean, "[$1]($1)\t"),
		"labels of ports":  regexp.MustCompile(`(?m)^\[(\d+)\]\t`).ReplaceAllString(clean, "[$1](1/$1/2)\t"),
		"prompt and title": "Switch list, March\n[root@head ~]# ibnetdiscover -g -f\n" + clean,
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, describe(mustParse(t, saved))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnyDescription(t *testing.T) {
	for _, name := range []string{"", " ", `"`, `a "b" c`, "# x", `x" lid 9 12xNDR "`, "[1](2)", `\`, "Aggregation Node", "节点"} {
		f := mustParse(t, strings.NewReplacer("host", name, "sw", name).Replace(pair))
		want := []string{fmt.Sprintf("%s[1] a1 4xQDR 40 to %[1]s[3]", name)}
		if diff := cmp.Diff(want, describe(f)); diff != "" {
			t.Errorf("%q: %s", name, diff)
		}
	}
}

func TestOddFabrics(t *testing.T) {
	for name, tt := range map[string]struct {
		topo string
		want []string
	}{
		"oldest form": {
			"switchguids=0x10\nSwitch 8 \"S-10\" # old switch port 0 lid 1\n[3] \"H-a0\"[1]\n\n" +
				"hcaguids=0xa0\nHca 2 \"H-a0\" # old host\n[1] \"S-10\"[3] # lid 2 lmc 0\n",
			[]string{"old host[1] 0 no rate 0 to old switch[3]"},
		},
		"back to back": {
			"Ca 1 \"H-a0\" # \"a\"\n[1](a1) \"H-b0\"[1] (b1) # lid 1 lmc 0 \"b\" lid 2 4xHDR\n" +
				"Ca 1 \"H-b0\" # \"b\"\n[1](b1) \"H-a0\"[1] (a1) # lid 2 lmc 0 \"a\" lid 1 4xHDR\n",
			[]string{"a[1] a1 4xHDR 200 to b[1]", "b[1] b1 4xHDR 200 to a[1]"},
		},
		"ends disagree": {
			strings.Replace(pair, "4xQDR", "1xQDR", 1),
			[]string{
				"host[1] a1 4xQDR 40 to sw[3]",
				`topo:5: "host" port 1 reports 4xQDR, but the other end of its cable (line 2) reports 1xQDR`,
			},
		},
		"switch cabled to itself": {
			"Switch 8 \"S-10\" # \"sw\"\n[1] \"S-10\"[2] # \"sw\" lid 1 4xEDR\n[2] \"S-10\"[1] # \"sw\" lid 1 1xEDR\n",
			[]string{
				"sw[1] 1xEDR 25 to sw[2]",
				`topo:3: "sw" port 2 reports 1xEDR, but the other end of its cable (line 2) reports 4xEDR`,
			},
		},
		"error from the scan": {
			"ibwarn: [77] mad_rpc: _do_madrpc failed; dport (DR path 0,1,7)\n" + pair,
			[]string{
				"host[1] a1 4xQDR 40 to sw[3]",
				"topo:1: ibnetdiscover reported an error, so it may have missed part of the fabric",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tt.want, describe(mustParse(t, tt.topo))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestErrors(t *testing.T) {
	edit := func(old, replacement string) string { return strings.Replace(pair, old, replacement, 1) }
	for _, tt := range []struct{ topo, want string }{
		{"", "topo: no Switch or Ca record"},
		{"Ca\t : 0x00000000000000a0 ports 1 devid 0x0 vendid 0x0 \"host\"\n", "topo: no Switch or Ca record"},
		{strings.ReplaceAll(grouped, "\n", "\r"), "topo: its lines end in a carriage return alone"},
		{pair + pair, "topo:6: this node is also described on line 1"},
		{edit("\nCa", "--More--\nCa"), `topo:3: not a line that ibnetdiscover writes: "--More--"`},
		{pair + "[1](a2) \"S-10\"[4]\n", `topo:6: port 1 of "host" is listed twice`},
		{pair + "[2](a1) \"S-10\"[4]\n", "topo:6: the port on line 5 has the same GUID"},
		{pair + "Ca 1 \"H-b0\" # \"lone\"\n", `topo:6: "lone" has no cable`},
		{edit("[3] ", "[300] "), "topo:2: cannot read the port line"},
		{edit(`"H-a0"[1]`, `"H-a0"[2]`), "topo:5: this cable leads to the port on line 2, whose cable leads elsewhere"},
		{edit("Ca 1 \"H-a0\" # \"host\"", "caguid=0xa0"), "topo:5: a port line with no Switch, Ca or Rt line above it"},
		{pair[:strings.Index(pair, "Ca")], "topo:2: this cable leads to port 1 of a node that has no line"},
	} {
		if _, err := parse(tt.topo); err == nil || !strings.HasPrefix(err.Error(), tt.want) {
			t.Errorf("got %v, want %s", err, tt.want)
		}
	}
}

func TestTooManyNodes(t *testing.T) {
	var topo strings.Builder
	for n := range limitNodes + 1 {
		fmt.Fprintf(&topo, "Ca 1 \"H-%x\"\n", n)
	}
	if _, err := parse(topo.String()); err == nil || !strings.Contains(err.Error(), "limit of 500,000 nodes") {
		t.Errorf("got %v", err)
	}
}

func TestDamageNeverGivesASmallerFabric(t *testing.T) {
	whole := regexp.MustCompile(`(?m)^Chassis.*`).ReplaceAllString(grouped, "") + router
	var damaged []string
	for i := range whole {
		damaged = append(damaged, whole[:i], whole[i:], whole[:i]+"\n[root@head ~]# ")
	}
	lines := strings.Split(whole, "\n")
	for i := range lines {
		damaged = append(damaged, strings.Join(slices.Concat(lines[:i], lines[i+1:]), "\n"))
	}
	want := describe(mustParse(t, whole))
	for _, topo := range damaged {
		f, err := parse(topo)
		if err != nil {
			continue
		}
		for _, line := range want {
			if !slices.Contains(describe(f), line) {
				t.Fatalf("%q is lost in silence from:\n%s", line, topo)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(grouped + router)
	f.Add(pair)
	f.Add(listed)
	f.Fuzz(func(t *testing.T, topo string) {
		fabric, err := parse(topo)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "topo:") {
				t.Fatalf("%v does not name the file", err)
			}
			return
		}
		seen := map[sa.GUID]bool{}
		for _, port := range fabric.Ports {
			if port.GUID != 0 && seen[port.GUID] {
				t.Errorf("%v is counted twice", port.GUID)
			}
			seen[port.GUID] = true
			if link := port.Link; link.IsPlane() && link.Rate != 0 || !link.IsPlane() && link.Rate != link.Link.Rate() {
				t.Errorf("%v has the rate %v", port.Link, port.Link.Rate)
			}
		}
		if all := strings.Join(describe(fabric), ""); strings.ContainsAny(all, "\x00\x1b\r\n\u009b") {
			t.Errorf("control characters in %q", all)
		}
	})
}
