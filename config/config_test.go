package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func parse(source string) (*Config, error) { return Parse("agent.toml", strings.NewReader(source)) }

func mustParse(t *testing.T, source string) *Config {
	t.Helper()
	c, err := parse(source)
	if err != nil {
		t.Fatalf("%q: %v", source, err)
	}
	return c
}

// everyKey is a file of the first release, which every later one must read alike.
const everyKey = `min_group_rate = "100G"
bypass_check_bcast_rate = true
create = false
join_slow_group = true
enforce = true
mtu = 4096
qkey = 0x1234
sl = 3
interval = "1m"
spread = "10s"
enforce_after = "1h"
status_socket = "/tmp/s"
devices = ["mlx5_*"]

[sa]
timeout = "250ms"
retries = 0
max_outstanding = 4

[metrics]
listen = "127.0.0.1:9"
web_config_file = "/etc/web.yml"

[[group]]
pkey = 0x0001
device = "mlx5_0"
port = 2
min_group_rate = 40
create = true
`

func TestEveryKey(t *testing.T) {
	top := mcast.Policy{MinRate: 16, Bypass: true, JoinSlowGroup: true, Enforce: true, MTU: 5, QKey: 0x1234, SL: 3}
	top.Written = mcast.Written{MinRate: true, MTU: true, QKey: true, SL: true}
	own := top
	own.MinRate, own.Create = 7, true
	want := &Config{
		Policy: top, Groups: []Group{{PKey: 0x8001, Device: "mlx5_0", Port: 2, Policy: own}},
		Interval: time.Minute, Spread: 10 * time.Second, EnforceAfter: time.Hour, StatusSocket: "/tmp/s", Devices: []string{"mlx5_*"},
		SATimeout: 250 * time.Millisecond, MaxOutstanding: 4, Listen: "127.0.0.1:9", WebConfigFile: "/etc/web.yml", Fabric: Default().Fabric,
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everyKey)
	if err != nil {
		t.Fatal(err)
	}
	for name, source := range map[string]string{
		"clean":           everyKey,
		"CRLF":            strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + everyKey,
		"UTF-16":          utf16,
		"loose":           "\n\n" + strings.NewReplacer("\n", " \t\n\n  ", " = ", "=").Replace(everyKey),
		"other case":      strings.NewReplacer("min_group_rate", "Min_Group_Rate", "[sa]", "[SA]", "[[group]]", "[[Group]]", "100G", "100g").Replace(everyKey),
	} {
		if diff := cmp.Diff(want, mustParse(t, source)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestSpellings(t *testing.T) {
	for clean, others := range map[string][]string{
		"":                        {"min_group_rate = 0", "virtual_functions = true", "ignore_warnings = []", "# nothing", "create = 1", `create = "Yes"`, `interval = "30 s"`},
		"min_group_rate = 2.5":    {"min_group_rate = 2", `min_group_rate = "1xSDR"`},
		"min_group_rate = 56":     {`min_group_rate = "56G"`, `min_group_rate = "56 Gb/sec (4X FDR)"`, `min_group_rate = "fdr"`, "min_group_rate = 56.0"},
		"enforce = true":          {"enforce = 1", `enforce = "true"`},
		`devices = ["a"]`:         {`devices = "a"`},
		"[[group]]\npkey = 32769": {"[[group]]\npkey = 1", "[[group]]\npkey = \"0x8001\"", "group = [{pkey = 0x8001}]"},

		`devices = ["*", "!a/2"]`:  {`devices = "!a/2"`, `devices = [" ! a/2 "]`},
		"[[group]]\npkey = 0x9f41": {"[[group]]\npkey = 0x1f41"}, // 8001, but not written so

		"ignore_warnings = ['pkey_limited']":                       {"Ignore_Warnings = ' PKEY_LIMITED '", "ignore_warnings = ['pkey_limited', 'pkey_limited']"},
		"[[expect]]\naddress = '10.1.0.0/16'\nmembership = 'full'": {"[[expect]]\nAddress = ' 10.1.2.3 / 16'\nmembership = 'Full'"},
		"[[expect]]\naddress = 'fd00:a::/64'":                      {"[[expect]]\naddress = 'FD00:A:0::1/64'"},
		"[[expect]]\nmin_port_rate = 200\nmode = 'datagram'": {
			"[[Expect]]\nMin_Port_Rate = 'hdr'\nMODE = 'Datagram'\ncount = 1",
			"expect = [{min_port_rate = '200G', mode = 'datagram'}, {min_port_rate = 200, mode = 'datagram'}]",
		},

		"interval = '2s'\nspread = '2s'": {"interval = '2s'"},
	} {
		for _, other := range others {
			if diff := cmp.Diff(mustParse(t, clean), mustParse(t, other)); diff != "" {
				t.Errorf("%q is not %q: %s", other, clean, diff)
			}
		}
	}
}

func TestErrors(t *testing.T) {
	for source, want := range map[string]string{
		"interval = 30":                            `interval: 30 has no unit: write "30s"`,
		`interval = "2h"`:                          `interval: "2h" is not a duration from "1s" to "1h"`,
		"interval = '1s'\nspread = '2s'":           "spread: 2s must not be longer than interval, which is 1s",
		"min_grup_rate = 40":                       "min_grup_rate: unknown key; did you mean min_group_rate?",
		"min_rate = 40":                            "did you mean min_group_rate?",
		"timeot = '1s'":                            "did you mean timeout? That belongs under [sa]",
		"[[expect]]\ninterface = 'ib0'\ncount = 2": `only one interface can be called "ib0"`,
		"MinGroupRate = 40":                        "did you mean min_group_rate?",
		"zzzzzz = 1":                               "allowed here are bypass_check_bcast_rate, create,",
		"[sa]\nmin_group_rate = 40":                "sa.min_group_rate: unknown key here; min_group_rate belongs at the top",
		"timeout = '1s'":                           "timeout belongs under [sa]",
		"create = true\nCreate = false":            "create: is given twice, in different letter case",
		"create = true\ncreate = false":            "line 2",
		"create = 2":                               "create: 2 is not true or false",
		"min_group_rate = nan":                     "min_group_rate: NaN is not a rate",
		"min_group_rate = 'fast'":                  `min_group_rate: "fast" is not a rate`,
		"min_group_rate = 56G":                     "goes in quotes",
		"min_group_rate = “56G”":                   "use straight quotes",
		"min_group_rate: 40":                       "write key = value",
		"mtu = 2044":                               "an interface MTU of 2044 comes from a group of 2048 bytes",
		"mtu = 5":                                  "MTU code 5 is 4096 bytes",
		"sl = 16":                                  "sl: 16 is not a whole number from 0 to 15",
		"devices = []":                             "the list is empty",
		"devices = ['mlx[']":                       "is not one device name or glob",
		"[sa]\nmax_outstanding = 0":                "sa.max_outstanding: 0 is not a whole number from 1 to 128",
		"[metrics]\nlisten = '19315'":              `metrics.listen: "19315" is not an address`,
		"sa = 1":                                   "must be a table",
		"[group]\npkey = 1":                        "must be written [[group]]",
		"[[group]]\ncreate = true":                 "[[group]] 1: has no pkey",
		"[[group]]\npkey = 0x8000":                 "is not a P_Key",
		"[[group]]\npkey = 8001":                   "8001 is ambiguous: write 0x8001",
		"[[group]]\npkey = '8001'":                 "is ambiguous",
		"[[group]]\npkey = 1\ndevice='*'":          "is not the name of one device",
		`"\u001b[2J" = 1`:                          `\x1b[2J: unknown key`,

		"[[group]]\n\"pkey\" = 8001":         "[[group]] 1: pkey: 8001 is ambiguous",
		"group = [{'PKey' = +8_001}]":        "8001 is ambiguous",
		"[[group]]\npkey = 8.001e3":          "8001 is ambiguous",
		"[[expect]]\npkey = 9000":            "[[expect]] 1: pkey: 9000 is ambiguous",
		"devices = ['mlx4_0/1']":             `leave out its other ports with "!"`,
		"devices = ['!mlx4_0/x']":            "has no port number",
		"devices = ['!!a']":                  "is not one device name or glob",
		"ignore_warnings = 'pkey_limit'":     "did you mean pkey_limited?",
		"ignore_warnings = ['zzz']":          "these are: no_carrier,",
		"optional = true":                    "optional belongs in a [[group]]",
		"min_mtu = 4092":                     "min_mtu belongs in an [[expect]]",
		"[expect]\ncount = 1":                "must be written [[expect]]",
		"[[expect]]\naddress = '10.1.0.0'":   "is not a subnet with its length",
		"[[expect]]\naddress = 'fe80::/64'":  "is link-local",
		"[[expect]]\nmembership = true":      `true is not "full" or "limited"`,
		"[[expect]]\ncount = 0":              "[[expect]] 1: count: 0 is not a whole number from 1",
		"[[expect]]\nmode = 'cm'":            `"cm" is not "datagram" or "connected"`,
		"[[expect]]\nmin_port_rate = 7":      "7 is not a rate",
		"[[expect]]\ninterface = 'ib0, ib1'": "is not one interface name or glob",

		"[[expect]]\nmode = 'datagram'\nmin_mtu = 4096":                         "at most 4092",
		"[[group]]\npkey = 0x1f41\nport = 1\n[[group]]\npkey = 8001\nport = 2":  "8001 is ambiguous",
		"[[group]]\npkey = 1\ndevice = 'a'\n[[group]]\npkey = 0x8001\nport = 1": "[[group]] 2: it and [[group]] 1 both claim pkey 0x8001",

		strings.Repeat("# filler\n", 120_000):      "larger than the limit of 1 MiB",
		strings.Repeat("a.", 100_000) + "a = 1":    "nested deeper than the limit",
		"a = " + strings.Repeat("[", 100_000):      "nested deeper than the limit",
		strings.Repeat("[[group]]\n", maxGroups+1): "above the limit of 4096",
	} {
		if _, err := parse(source); err == nil || !strings.HasPrefix(err.Error(), "agent.toml: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want an error with %q", source, err, want)
		}
	}
}

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	_, err := parse("interval = 30\nmin_group_rate = 7\ncreat = true\n[sa]\nretries = -1\n[[group]]\npkey = 0")
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 5 {
		t.Errorf("want five problems, got %q", lines)
	}
}

func TestNumberThatIsNoRateFallsBackLoudly(t *testing.T) {
	c := mustParse(t, "min_group_rate = 7\n[[group]]\npkey = 1\n[[group]]\npkey = 2\nmin_group_rate = 40")
	if c.Policy.MinRate.Gbps() != 10 || len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "rate code 7 is 40 Gb/s") {
		t.Errorf("got %v with %q", c.Policy.MinRate, c.Warnings)
	}
	if c.Groups[0].Policy.InvalidMin == "" || c.Groups[1].Policy.InvalidMin != "" {
		t.Errorf("only the group that inherits the minimum should inherit its warning: %+v", c.Groups)
	}
}

func TestPoliciesAndDevices(t *testing.T) {
	c := mustParse(t, `devices = ["MLX5_[01]"]
		group = [{pkey = 1}, {pkey = 2, device = "mlx5_0", sl = 1}, {pkey = 2, device = "mlx5_1", port = 2, sl = 2}]`)
	for id, want := range map[mcast.PortID]map[sa.PKey]uint8{
		{Device: "mlx5_0", Number: 1}: {0x8001: 0, 0x8002: 1},
		{Device: "mlx5_1", Number: 1}: {0x8001: 0},
		{Device: "mlx5_1", Number: 2}: {0x8001: 0, 0x8002: 2},
	} {
		got := map[sa.PKey]uint8{}
		for _, g := range c.Groups {
			if g.Claims(id) {
				got[g.PKey] = c.PolicyOf(id, g.PKey).SL
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%v: %s", id, diff)
		}
	}
	if !c.Watches("mlx5_1") || c.Watches("mlx5_10") {
		t.Error("the glob is not applied")
	}
}

func TestDevicesLeftOut(t *testing.T) {
	c := mustParse(t, `devices = ["!MLX5_1", "mlx*", "!mlx4_*/2"]`)
	for port, want := range map[mcast.PortID]bool{
		{Device: "mlx5_0", Number: 2}: true, {Device: "mlx5_1", Number: 1}: false, {Device: "mlx5_10", Number: 1}: true,
		{Device: "mlx4_0", Number: 1}: true, {Device: "mlx4_0", Number: 2}: false, {Device: "hfi1_0", Number: 1}: false,
	} {
		if c.WatchesPort(port) != want {
			t.Errorf("%v: want %t", port, want)
		}
	}
}

func TestBooleansInAnyCase(t *testing.T) {
	c := mustParse(t, "create = False\nenforce=TRUE\nstatus_socket = '/a=True' # = True")
	if c.Policy.Create || !c.Policy.Enforce || c.StatusSocket != "/a=True" {
		t.Errorf("got %+v", c)
	}
}

func TestGlobsLeaveOutAsTheShellDoes(t *testing.T) {
	for _, glob := range []string{"mlx5_[!1]", "mlx5_[^1]"} {
		if c := mustParse(t, "devices = '"+glob+"'"); !c.Watches("mlx5_0") || c.Watches("mlx5_1") {
			t.Errorf("%s is misread", glob)
		}
	}
}

func TestGroupAddsToTheIgnoredWarnings(t *testing.T) {
	c := mustParse(t, "ignore_warnings = ['no_ipoib']\n[[group]]\npkey = 1\noptional = true\nignore_warnings = ['pkey_limited']")
	top, own := c.Policy.Ignored, c.Groups[0].Policy.Ignored
	if !top.Has(mcast.NoIPoIB) || top.Has(mcast.PKeyLimited) || !own.Has(mcast.NoIPoIB) || !own.Has(mcast.PKeyLimited) || !c.Groups[0].Optional {
		t.Errorf("got %+v", c)
	}
}

// A default that is written down is the administrator's word, which a remembered group must follow.
func TestWrittenDefaultsAreNoted(t *testing.T) {
	for source, want := range map[string]mcast.Written{
		"min_group_rate = 10\nsl = 0": {MinRate: true, SL: true},
		"mtu = 2048\nqkey = 0x0b1b":   {MTU: true, QKey: true},
		"min_group_rate = 7":          {},
	} {
		if got := mustParse(t, source).Policy.Written; got != want {
			t.Errorf("%q: got %+v", source, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range []string{everyKey, "min_group_rate = 7", "group = [{pkey = '0x1'}]", "\ufeffinterval = 30\r\n", "a.b = [[1979-05-27]]",
		"devices = ['!a/1']\n[[expect]]\ninterface = 'ib*'\nmin_mtu = 4092",
	} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, source string) {
		c, err := parse(source)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "agent.toml: ") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if c.Interval < time.Second || c.Spread < 0 || c.Spread > c.Interval || c.SATimeout <= 0 || c.MaxOutstanding < 1 {
			t.Errorf("accepted %+v", c)
		}
		for _, g := range append(c.Groups, Group{PKey: sa.DefaultPKey, Policy: c.Policy}) {
			if !g.Policy.MinRate.Known() || g.Policy.MTU.Bytes() == 0 || g.Policy.SL > 15 || g.PKey <= 0x8000 {
				t.Errorf("accepted %+v", g)
			}
		}
	})
}

func TestAPortNumberAbove255IsRefused(t *testing.T) {
	_, err := Parse("config.toml", strings.NewReader(`devices = ["*", "!mlx5_0/300"]`))
	if err == nil || !strings.Contains(err.Error(), "from 1 to 255") {
		t.Errorf("got %v", err)
	}
}
