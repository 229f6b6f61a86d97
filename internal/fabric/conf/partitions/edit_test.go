package partitions

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// The tests of the command hold such edits to the real OpenSM.

const (
	builtIn = "Default=0x7fff,ipoib : ALL=full;\n"
	newPort = "0x00000000000000b1"
)

var (
	add        = Change{PKey: 0x8001, Ports: []Port{full(0xb1)}}
	addTwo     = Change{PKey: 0x8001, Ports: []Port{full(0xb1), limited(0xb2)}}
	addDefault = Change{PKey: sa.DefaultPKey, Ports: add.Ports}
	faster     = Change{PKey: 0x8001, Rate: 16}
	withGroup  = Change{PKey: 0x8001, IPoIB: true}
	level5     = Change{PKey: 0x8001, SL: new(uint8(5))}
)

var edits = map[string]struct {
	before  string
	change  Change
	after   string
	restart bool
}{
	"only the value":        {"a=1, indx0 ,ipoib, r = 07 ,sl=3:ALL; # 40G\n", faster, "a=1, indx0 ,ipoib, r = 16 ,sl=3:ALL; # 40G\n", true},
	"the last of two":       {"a=1,ipoib,rate=3,rate=7:ALL;", faster, "a=1,ipoib,rate=3,rate=16:ALL;", true},
	"a new flag":            {"a=1, ipoib : ALL;", Change{PKey: 0x8001, MTU: 5, QKey: 0x12}, "a=1, ipoib, mtu=5, Q_Key=0x0012 : ALL;", true},
	"after a BOM":           {"\ufeffa=1,ipoib,rate=7:ALL;", faster, "\ufeffa=1,ipoib,rate=16:ALL;", true},
	"defaults need no flag": {"a=1,ipoib:ALL;", Change{Rate: 3, MTU: 4, QKey: 0x0b1b, SL: new(uint8)}, "a=1,ipoib:ALL;", false},
	"ipoib keeps the rest":  {"a=1:0xa1;\na=1,rate=16,sl=2:ALL;", withGroup, "a=1:0xa1;\na=1,rate=16,sl=2,ipoib:ALL;", false},
	"a rate brings ipoib":   {"a=1,rate=:ALL;", faster, "a=1,rate=16,ipoib:ALL;", true},
	"a bad MTU, corrected":  {"a=1,mtu=4096:ALL;", Change{PKey: 0x8001, IPoIB: true, MTU: 5}, "a=1,mtu=5,ipoib:ALL;", false},
	"every group":           {"a=1,ipoib:ALL;b=2:ALL;", Change{Rate: 7}, "a=1,ipoib,rate=7:ALL;b=2:ALL;", true},
	"IP groups follow": {
		"a=1,rate=7:ALL;\na=1,ipoib,rate=7:\nmgid=ff12:401b::1,rate=7\nmgid=ff12:601b::1\nNONE;\na=1:\nmgid=ff12:601b::2\nNONE;a=1:;", faster,
		"a=1,rate=16:ALL;\na=1,ipoib,rate=16:\nmgid=ff12:401b::1,rate=16\nmgid=ff12:601b::1\nNONE;\na=1,rate=16:\nmgid=ff12:601b::2\nNONE;a=1:;", true,
	},
	"other groups stay": {
		"a=1,ipoib:\nmgid=ff12::1 # mine\nmgid=ff12::2,rate=2\nALL;", Change{PKey: 0x8001, Rate: 16, QKey: 0x1234},
		"a=1,ipoib,rate=16,Q_Key=0x1234:\nmgid=ff12::1,rate=3,Q_Key=0x0000 # mine\nmgid=ff12::2,rate=2,Q_Key=0x0000\nALL;", true,
	},
	"a new group's SL reaches an old one": {
		"a=1:\nmgid=ff12::1\nALL;", Change{PKey: 0x8001, IPoIB: true, SL: level5.SL}, "a=1,ipoib,sl=5:\nmgid=ff12::1\nALL;", true,
	},
	"the SL is the rule's": {
		"a=1,ipoib:\nmgid=ff12:401b::1,sl=0,TClass=1\nmgid=ff12:401b::2,sl=0;\na=1:ALL;", level5,
		"a=1,ipoib,sl=5:\nmgid=ff12:401b::1,TClass=1\nmgid=ff12:401b::2,;\na=1,sl=5:ALL;", true,
	},

	"an empty file":          {"", add, builtIn + "Net8001=0x8001 : " + newPort + "=full;\n", false},
	"only a comment":         {"# none", Change{Rate: 7}, "# none\nDefault=0x7fff,ipoib,rate=7 : ALL=full;\n", true},
	"no file is needed":      {"", addDefault, "", false},
	"Default stays limited":  {"a=1:ALL;\n", Change{PKey: sa.DefaultPKey, IPoIB: true}, "a=1:ALL;\nDefault=0x7fff,ipoib : ALL=limited, SELF=full;\n", false},
	"one port in Default":    {"a=1:ALL;\n", addDefault, "a=1:ALL;\nDefault=0x7fff : ALL=limited, " + newPort + "=full, SELF=full;\n", false},
	"an unclosed rule":       {"b=2:ALL # all\n", add, "b=2:ALL # all\n\tNONE;\nNet8001=0x8001 : " + newPort + "=full;\n", false},
	"unclosed after an MGID": {"b=2:ALL\nmgid=ff12::1", add, "b=2:ALL\nmgid=ff12::1\n\tNONE;\nNet8001=0x8001 : " + newPort + "=full;\n", false},
	"a new rule with a group": {
		"b=2:ALL;\n", Change{PKey: 0x8001, Ports: addTwo.Ports, IPoIB: true, Rate: 7},
		"b=2:ALL;\nNet8001=0x8001,ipoib,rate=7 :\n\t" + newPort + "=full,\n\t0x00000000000000b2=limited;\n", false,
	},

	"at the very end": {"a=1,ipoib:0xa1", Change{PKey: 0x8001, Ports: add.Ports, Rate: 7}, "a=1,ipoib,rate=7:0xa1, " + newPort + "=full", true},
	"far apart": {
		"a=1:\n0xa1,\n" + strings.Repeat("#\n", 7) + "NONE;a=1,ipoib:;\n", Change{PKey: 0x8001, Ports: add.Ports, Rate: 7},
		"a=1:\n" + newPort + "=full,\n0xa1,\n" + strings.Repeat("#\n", 7) + "NONE;a=1,ipoib,rate=7:;\n", true,
	},
	"a member already":       {"a=1,defmember=both:0xb1;", add, "a=1,defmember=both:0xb1;", false},
	"beside the GUIDs":       {"a=1:0xa1,SELF;", add, "a=1:0xa1, " + newPort + "=full,SELF;", false},
	"one port to a line":     {"a=1:\n  0xa1; # one\n", add, "a=1:\n  " + newPort + "=full,\n  0xa1; # one\n", false},
	"its own entry":          {"a=1:177=lim,0xb2 ;", addTwo, "a=1:177=full,0xb2 ;", false},
	"its bare entry":         {"a=1:0xb1;", add, "a=1:0xb1=full;", false},
	"after the last ALL":     {"a=1:0xb1=full;a=1,indx0:ALL\n0xa1;", add, "a=1:0xb1=full;a=1,indx0:ALL, " + newPort + "=full\n0xa1;", false},
	"not into an indx0 rule": {"a=1,indx0,sl=3:0xa1;", add, "a=1,indx0,sl=3:0xa1;\na=1,sl=3 : " + newPort + "=full;\n", false},

	"a name in a comment": {"a=1:\n  0xa1; # one\n", with(named("n1 mlx5_0")), "a=1:\n  " + newPort + "=full,  # n1 mlx5_0\n  0xa1; # one\n", false},
	"comments stay put":   {"a=1:0xa1,SELF; # mine\n", with(named("n1")), "a=1:0xa1,SELF, # mine\n\t" + newPort + "=full;  # n1\n", false},
	"before another rule": {"a=1:0xa1; b=2:ALL;", with(named("n1")), "a=1:0xa1,\n\t" + newPort + "=full;  # n1\nb=2:ALL;", false},
	"no rule in a name":   {"a=1:0xa1;", with(named("n1\nb=2:ALL;")), "a=1:0xa1, " + newPort + "=full;", false},
	"a new partition's name": {
		"b=2:ALL;\n", Change{PKey: 0x8001, Name: "acme", Ports: []Port{first(0xb1), limited(0xb2)}, IPoIB: true},
		"b=2:ALL;\nacme=0x8001,ipoib,indx0 : " + newPort + "=full;\nacme=0x8001 : 0x00000000000000b2=limited;\n", false,
	},

	"out of the middle":          {"a=1:0xa1, 0xb1, 0xb1=full, 0xa2;", with(out(0xb1)), "a=1:0xa1, 0xa2;", false},
	"off the end":                {"a=1:0xa1, 0xb1 ; # two", with(out(0xb1)), "a=1:0xa1 ; # two", false},
	"with its name":              {"a=1:\n\t0xb1, # n1 mlx5_0\n\t0xa1;\n", with(out(0xb1)), "a=1:\n\t0xa1;\n", false},
	"other comments stay":        {"a=1:\n\t0xb1, # rack 7 starts here\n\t0xa1;\n", with(out(0xb1)), "a=1:\n\t# rack 7 starts here\n\t0xa1;\n", false},
	"the semicolon moves up":     {"a=1:\n\t0xa1, # n0\n\t0xb1; # n1\n", with(Port{GUID: 0xb1, Comment: "n1 mlx5_0"}), "a=1:\n\t0xa1; # n0\n", false},
	"a word may be no name":      {"a=1:\n\t0xa1,\n\t0xb1; # done\n", with(out(0xb1)), "a=1:\n\t0xa1;\n\t# done\n", false},
	"but not to an MGID":         {"a=1:0xa1\nmgid=ff12::1\n0xb1;", with(out(0xb1)), "a=1:0xa1\nmgid=ff12::1\nNONE;", false},
	"an emptied rule has a task": {"a=1,ipoib:0xb1;\na=1:0xa1;", with(out(0xb1)), "a=1,ipoib:NONE;\na=1:0xa1;", false},
	"no partition for nobody":    {"b=2:ALL;", with(out(0xb1)), "b=2:ALL;", false},
	"a new adapter":              {"a=1:\n\t0xa1;  # n1 HCA-1\n", with(out(0xa1), named("n1")), "a=1:\n\t" + newPort + "=full;  # n1\n", false},

	"a list for ALL": {
		"a=1,indx0:ALL=full;", exactly(0x8001, NotMember, full(0xb1)),
		"a=1,indx0:ALL_SWITCHES=full, ALL_ROUTERS=full, " + newPort + "=full;", false,
	},
	"Default is closed": {
		builtIn, exactly(sa.DefaultPKey, Limited, named("mgmt1")),
		"Default=0x7fff,ipoib : ALL_CAS=limited, ALL_SWITCHES=full, ALL_ROUTERS=full, SELF=full,\n\t" + newPort + "=full;  # mgmt1\n", false,
	},
	"no entry for the usual": {"0x7fff:ALL,SELF=full,0xb1=full;", exactly(sa.DefaultPKey, Limited, limited(0xb1)), "0x7fff:ALL,SELF=full;", false},
	"all others come first":  {"a=1:0xb1=full;", exactly(0x8001, Limited), "a=1:ALL_CAS=limited, 0xb1=full;", false},
	"SELF is nobody's name":  {"a=1:SELF=full,0xb1=full;", exactly(0x8001, NotMember), "a=1:0xb1=full;", false},

	"a flag for slot 0": {"a=1:0xa1=full,0xb1=full;", with(first(0xa1), first(0xb1)), "a=1,indx0:0xa1=full,0xb1=full;", false},
	"a rule for slot 0": {"a=1:0xa1,0xb1=full;\n", with(first(0xb1)), "a=1:0xa1;\na=1,indx0 : " + newPort + "=full;\n", false},
	"an old claim stays overruled": {
		"b=2,indx0:0xb1;a=1,indx0:0xb1;a=1:0xb1;\n", with(out(0xb1)),
		"b=2,indx0:0xb1;a=1,indx0:NONE;a=1:NONE;\nDefault=0x7fff,indx0 : " + newPort + "=limited;\n", false,
	},
}

func full(guid sa.GUID) Port    { return Port{GUID: guid, Membership: Full} }
func limited(guid sa.GUID) Port { return Port{GUID: guid, Membership: Limited} }
func out(guid sa.GUID) Port     { return Port{GUID: guid} }
func first(guid sa.GUID) Port   { return Port{GUID: guid, Membership: Full, Slot0: true} }

func named(comment string) Port {
	return Port{GUID: 0xb1, Membership: Full, Comment: comment}
}

func with(ports ...Port) Change { return Change{PKey: 0x8001, Ports: ports} }

func exactly(pkey sa.PKey, others Membership, ports ...Port) Change {
	return Change{PKey: pkey, Ports: ports, Others: &others}
}

// patched returns the old file with the changes that the diff has.
func patched(edit *Edit) string {
	lines := slices.Collect(strings.Lines(edit.Before.text))
	for _, c := range slices.Backward(lineChanges(lines, edit.pieces)) {
		lines = slices.Replace(lines, c.first, c.end, c.lines...)
	}
	return strings.Join(lines, "")
}

func mustEdit(t *testing.T, conf string, change Change) *Edit {
	t.Helper()
	edit, err := mustParse(t, conf).Edit(0, change)
	if err != nil {
		t.Fatal(err)
	}
	return edit
}

func TestEdit(t *testing.T) {
	for name, tt := range edits {
		t.Run(name, func(t *testing.T) {
			edit := mustEdit(t, tt.before, tt.change)
			if edit.After.text != tt.after || edit.Restart != tt.restart {
				t.Errorf("got, with restart %t:\n%s\nwant, with restart %t:\n%s", edit.Restart, edit.After.text, tt.restart, tt.after)
			}
			if again := mustEdit(t, tt.after, tt.change); !again.IsEmpty() {
				t.Errorf("a second edit changes more:\n%s", again.Diff())
			}
		})
	}
}

func TestPatchTakesEveryDiff(t *testing.T) {
	for name, tt := range edits {
		if got := lab.Patched(t, tt.before, mustEdit(t, tt.before, tt.change).Diff()); got != tt.after {
			t.Errorf("%s: patch made %q, want %q", name, got, tt.after)
		}
	}
}

func TestDiffOfManyPartitionsStaysSmall(t *testing.T) {
	const partitions = 500
	var conf strings.Builder
	for n := range partitions {
		fmt.Fprintf(&conf, "%d,ipoib:\n%s\tNONE;\n", n+1, strings.Repeat("\t0xa1,\n", 10))
	}
	edit := mustEdit(t, conf.String(), Change{Rate: 7})
	diff := edit.Diff()
	if removed := strings.Count(diff, "\n-"); removed != partitions {
		t.Errorf("the diff removes %d lines, want %d", removed, partitions)
	}
	if lab.Patched(t, conf.String(), diff) != edit.After.text {
		t.Error("patch made another file")
	}
}

func TestLongLineIsBroken(t *testing.T) {
	conf := "a=1:" + strings.Repeat("0xa1,", 816) + "0xa1;"
	if after := mustEdit(t, conf, add).After; len(after.Warnings) > 0 || after.Find(1).Roster(0).Of(0xb1) != Full {
		t.Errorf("got %v for:\n%s", after.Warnings, after.text)
	}
}

func TestSelfIsThePortOfTheSM(t *testing.T) {
	edit, err := mustParse(t, "a=1:0xb1=full,SELF=limited;").Edit(0xb1, add)
	if want := "a=1:0xb1=full,SELF=limited, " + newPort + "=full;"; err != nil || edit.After.text != want {
		t.Errorf("got %+v, %v; want %s", edit, err, want)
	}
}

func TestEditsThatAreRefused(t *testing.T) {
	for _, tt := range []struct {
		conf   string
		change Change
		want   string
	}{
		{"a=1,mtu=4096:ALL;", faster, "conf:1: mtu=4096 is not an MTU code: for 4096 bytes write mtu=5"},
		{"a=1,rate=40:ALL;", withGroup, "conf:1: rate=40 is not a rate code"},
		{"a=1,ipoib:ALL\n;", faster, "conf:2: OpenSM often discards the whole file"},
		{"a=1:" + strings.Repeat("0xa1,", 817) + "0xa1;", faster, "conf:1: OpenSM cuts a line"},
		{"b=2:ALL;\na=1:0xb1,ALL;", with(out(0xb1)), "conf:2: " + newPort + " is in a through ALL"},
		{builtIn, Change{PKey: sa.DefaultPKey, Ports: []Port{out(0xb1)}}, "every port is in the default partition"},
		{",indx0:0xa1;", add, "conf:1: the rule gives no P_Key"},
	} {
		if _, err := mustParse(t, tt.conf).Edit(0, tt.change); err == nil || !strings.HasPrefix(err.Error(), tt.want) {
			t.Errorf("%.40q: got %v, want %s", tt.conf, err, tt.want)
		}
	}
}

// FuzzEdit requires that an edit, if it is not refused, does what was asked and
// no more.
func FuzzEdit(f *testing.F) {
	for _, tt := range edits {
		f.Add(tt.before, uint8(0xff))
		f.Add(tt.before, uint8(0x21))
	}
	f.Fuzz(func(t *testing.T, conf string, asked uint8) {
		before, err := parse(conf)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "conf:") {
				t.Fatalf("%v does not name the file", err)
			}
			return
		}
		change := changeOfBits(asked)
		edit, err := before.Edit(0, change)
		if err != nil || before.Find(change.PKey) == nil && len(change.Ports) == 0 {
			return
		}
		if got := patched(edit); got != edit.After.text {
			t.Errorf("the diff gives %q, want %q", got, edit.After.text)
		}
		for _, p := range before.Partitions {
			want, got := outcomeOf(p), outcomeOf(edit.After.Find(p.PKey))
			if p.PKey == change.PKey {
				want.apply(change, got.Group)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%v (-want +got):\n%s\n%s", p.PKey, diff, edit.Diff())
			}
		}
	})
}

func changeOfBits(bits uint8) Change {
	bit := func(n int) uint8 { return bits >> n & 1 }
	change := Change{
		PKey: []sa.PKey{0x8001, sa.DefaultPKey}[bit(6)], IPoIB: bit(4) == 1, Ports: addTwo.Ports[:2*bit(5)],
		Rate: rate.Rate(16 * bit(0)), MTU: sa.MTU(3 * bit(1)), QKey: 0x1234 * uint32(bit(2)),
	}
	if bit(3) == 1 {
		change.SL = level5.SL
	}
	return change
}

// An outcome is what OpenSM makes of a partition.
type outcome struct {
	Group   Group
	Members map[sa.GUID]Membership
}

func outcomeOf(p *Partition) outcome {
	o := outcome{Members: map[sa.GUID]Membership{}}
	if p.Group != nil {
		o.Group = *p.Group
		o.Group.Written = Written{} // OpenSM does the same for a default that is written out
	}
	for _, guid := range []sa.GUID{0xa1, 0xa2, 0xb1, 0xb2, 0x5111} {
		o.Members[guid] = p.Roster(0x5111).Of(guid)
	}
	return o
}

// apply makes a change. A group that is new starts as created.
func (o *outcome) apply(c Change, created Group) {
	for _, port := range c.Ports {
		o.Members[port.GUID] = port.Membership
	}
	if o.Group.Rate == 0 && c.ConcernsGroup() {
		o.Group = created
		o.Group.Rate = max(created.Rate, 1) // so that a missing group shows
	}
	if c.Rate != 0 {
		o.Group.Rate = c.Rate
	}
	if c.MTU != 0 {
		o.Group.MTU = c.MTU
	}
	if c.QKey != 0 {
		o.Group.QKey = c.QKey
	}
	if c.SL != nil {
		o.Group.SL = *c.SL
	}
}
