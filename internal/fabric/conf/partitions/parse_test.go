package partitions

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The tests of package plan hold these readings to the real OpenSM.

func parse(s string) (*Config, error) { return Parse("conf", strings.NewReader(s)) }

func mustParse(t *testing.T, s string) *Config {
	t.Helper()
	c, err := parse(s)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func describe(c *Config) (lines []string) {
	for _, p := range c.Partitions {
		s := fmt.Sprint(p.Name, " ", p.PKey)
		if p.Group != nil {
			s += fmt.Sprintf(" rate=%d mtu=%d", uint8(p.Group.Rate), uint8(p.Group.MTU))
		}
		if p.HasAllAdapters() {
			s += " all"
		}
		if p.HasSelf() {
			s += " self"
		}
		for _, guid := range p.GUIDs() {
			s += fmt.Sprintf(" %x", uint64(guid))
		}
		lines = append(lines, s)
	}
	return lines
}

func TestGrammar(t *testing.T) {
	c := mustParse(t, `# every form in OpenSM's manual
compute = 0x0010 , indx0 , ipoib , rate = 7 , mtu=5, sl=1, scope=2, scope=5, Q_Key=0xb1b, TClass=0, FlowLabel=0 :
	0xa1=full, 0XA2 = both,   # a comment; with: delimiters
	163=limi
	0xa4, ;

again=0x8010, defmember=limited : SELF, ALL_SWITCHES=full ; empty=17:;
auto, ipoib :
	mgid=ff12:401b::fb
	mgid=ff12::1, rate=2, mtu=1
	ALL_CAS;
auto : ALL_ROUTERS, NONE;
0x20 : 0xb1;
:ALL;
late=0x30, rate=16:
	mgid=ff12:401b:8030::ffff:ffff
	0xc1`)
	want := []string{
		"Default 0xffff all",
		"compute 0x8010 rate=7 mtu=5 self a1 a2 a3 a4",
		"empty 0x8011",
		"auto 0x8001 rate=3 mtu=4 all",
		"0020 0x8020 b1",
		"0002 0x8002 all",
		"late 0x8030 rate=16 mtu=4 c1",
	}
	if diff := cmp.Diff(want, describe(c)); diff != "" {
		t.Error(diff)
	}
	if len(c.Warnings) > 0 {
		t.Errorf("warnings about a sound file: %v", c.Warnings)
	}
}

func TestWarnings(t *testing.T) {
	for conf, want := range map[string]string{
		"\n# empty\n":                                   "conf: there is no rule",
		"a=1,ipoib,rate=10:ALL;":                        "conf:1: rate=10 is a code, and means 120 Gb/s: for 10 Gb/s write rate=3",
		"a=1,ipoib,rate=20:ALL;":                        "conf:1: rate=20 is a code, and means 50 Gb/s: for 20 Gb/s write rate=6",
		"a=1,ipoib,rate=014:ALL;":                       `conf:1: OpenSM reads "rate=014" as rate=12`,
		"a=1,ipoib,rate=7 mtu=5:ALL;":                   `conf:1: OpenSM reads "rate=7 mtu=5" as rate=7`,
		"a=0010:ALL;":                                   `conf:1: OpenSM reads "0010" as an octal number, and takes 0x8008`,
		"a=1:0002310300112233;":                         `conf:1: OpenSM reads "<hidden>" as an octal number`,
		"a=1,ipoib,rate:ALL;":                           `conf:1: OpenSM ignores "rate", which needs a value`,
		"a=1,IPoIB:ALL;":                                `conf:1: OpenSM ignores the flag "IPoIB": write ipoib in lower case`,
		"a=1,\u00a0ipoib:ALL;":                          `conf:1: OpenSM ignores the unknown flag "\u00a0ipoib"`,
		"a=1,defmember=full ipoib:ALL;":                 `conf:1: OpenSM ignores "defmember=full ipoib"`,
		"a=1,rate=40:ALL;":                              "conf:1: rate=40 does nothing for the broadcast group without the ipoib flag",
		"a=1,ipoib:ALL;\na=1,ipoib,rate=7:;":            "conf:2: rate=7 does nothing for the broadcast group: the rule on line 1",
		"a=1:0xa1=full 0xa2=full;":                      `conf:1: OpenSM takes "full 0xa2=full" for "limited"`,
		"a=0x18001:ALL;":                                `conf:1: "<hidden>" does not fit a P_Key: OpenSM takes 0x8001`,
		"a:ALL;\nb=1:ALL;":                              `conf:2: OpenSM has given P_Key 0x8001 to "a" on line 1`,
		"a=1:\nmgid=fe80::1\nALL;":                      `conf:2: OpenSM ignores mgid="fe80::1"`,
		"a=1:\nmgid=ff12:401b::ffff:ffff,rate=7\n":      "conf:2: OpenSM ignores this mgid=",
		"a=1,mtu=4096:ALL;":                             "conf:1: mtu=4096 is not an MTU code: for 4096 bytes write mtu=5",
		"a=1,ipoib,rate=7:\nmgid=ff12:601b::1,rate=3\n": "conf:2: OpenSM ignores this mgid=",
		"a=1,ipoib:\nmgid=ff12:401b::1 # rate=7\n":      `conf:2: OpenSM reads "rate=7" in this comment as a flag`,
		"a=1:ALL\n;":                                    "conf:2: OpenSM often discards the whole file over a semicolon that starts a line",
		"a=1:" + strings.Repeat("ALL,", 1024) + ";":     "conf:1: OpenSM cuts a line after 4094 bytes",
	} {
		if got := mustParse(t, conf).Warnings; len(got) != 1 || !strings.HasPrefix(got[0].Error(), want) {
			t.Errorf("%.60q: got %q, want %s", conf, got, want)
		}
	}
}

func TestErrors(t *testing.T) {
	for conf, want := range map[string]string{
		"a=1,ipoib,rate=40:ALL;":                      "conf:1: rate=40 is not a rate code: for 40 Gb/s write rate=7",
		"a=1,ipoib,rate=263:ALL;":                     `conf:1: rate=263 is not a rate code: "ipoib-agent rates" lists`,
		"a=1,ipoib,rate=QDR:ALL;":                     "conf:1: rate=QDR is not a rate code: for 40 Gb/s write rate=7",
		"a=1,rate=100G:\nmgid=ff12:401b::ffff:ffff\n": "conf:1: rate=100G is not a rate code: for 100 Gb/s write rate=16",
		"\na=1,ipoib,mtu=2048:ALL;":                   "conf:2: mtu=2048 is not an MTU code: for 2048 bytes write mtu=4",
		"a=1,ipoib,mtu=65520:ALL;":                    "conf:1: mtu=65520 is not an MTU code: the codes 1 to 5",
		"# CRLF\r\na=1:ALL;\r\n":                      "conf:2: a carriage return",
		"# old Mac\ra=1:ALL;\r":                       "conf: its lines end in a carriage return alone",
		"\ufeff# title\na=1:ALL;":                     "conf:1: a byte-order mark",
		"\xff\xfe#\x00\n\x00":                         "conf:1: a NUL byte, as in UTF-16",
		"a=1,ipoib\n:ALL;":                            `conf:1: "a=1,ipoib" starts a rule but has no colon`,
		"a=1:ALL;;":                                   `conf:1: ";" starts a rule but has no colon`,
		"a=ffff:ALL;":                                 `conf:1: "ffff" is not a P_Key`,
		"a=:ALL;":                                     `conf:1: "" is not a P_Key`,
		"a=1:all;":                                    `conf:1: "all" is not a member: write ALL in capitals`,
		"a=1:MGID=ff12::1":                            `conf:1: "MGID" is not a member: write mgid in lower case`,
		"a=1:0002c90300001234;":                       `conf:1: "<hidden>" is not a member: write a port GUID with 0x`,
		"a=1:0x0;":                                    `conf:1: "0x0" is not a member`,
		"a=1:ALL\nb=2:ALL;":                           "end the rule of line 1 with a semicolon",
		"a=1:;a=2:;a:ALL;":                            `conf:1: "a" could be 0x8001 or 0x8002`,
		strings.Repeat(":;\n", 0x7fff):                "conf:32767: no P_Key is left",
	} {
		if _, err := parse(conf); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", conf, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	for want, conf := range map[string]string{
		"100,000 rules":                      strings.Repeat("1,r=7:;", limitRules+1),
		"100,000 mgid= lines":                "1:\n" + strings.Repeat("mgid=ff12::1\n", limitMGIDs+1),
		"4,000,000 lines, members and flags": "1:\n" + strings.Repeat(",", limitEntries+1),
	} {
		if _, err := parse(conf); err == nil || !strings.HasSuffix(err.Error(), "more than the limit of "+want) {
			t.Errorf("got %v, want the limit of %s", err, want)
		}
	}
	if name := mustParse(t, "`"+strings.Repeat("a ", 100_000)+"=1:;").Partitions[1].Name; len(name) > 300 {
		t.Errorf("a name of %d bytes was kept", len(name))
	}
}

func TestAGroupSaysWhichValuesAreWritten(t *testing.T) {
	for conf, want := range map[string]Written{
		"a=1,ipoib:ALL;":                               {},
		"a=1,ipoib,rate=3,sl=0:ALL;":                   {Rate: true, SL: true},
		"a=1,ipoib,mtu=4,Q_Key=0xb1b:ALL;a=1,rate=7:;": {MTU: true, QKey: true},
		"a=1:\nmgid=ff12:401b::ffff:ffff,rate=3\nALL;": {Rate: true},
	} {
		if got := mustParse(t, conf).Find(1).Group.Written; got != want {
			t.Errorf("%q: got %+v, want %+v", conf, got, want)
		}
	}
}
