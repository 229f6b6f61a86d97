package expectfile

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

const firstRelease = "testdata/0.4.0.toml"

func TestTheFileOfTheFirstReleaseOpensWhole(t *testing.T) {
	const full, limited = partitions.Full, partitions.Limited
	const rate100, rate200, mtu2048 = 16, 17, 4
	gpus := []string{"gpu01", "gpu02", "gpu03", "gpu04"}
	mgmt := Selector{Hosts: []string{"mgmt1", "mgmt2"}}
	oss := []string{"oss1", "oss2"}
	want := &File{
		Path: firstRelease, Switches: 25, SwitchLinks: 168, SubnetManagers: 2,
		Shared: []Selector{mgmt, {Hosts: oss}},
		Hosts: []*Hosts{
			{Line: 7, Names: gpus, Ports: 8, MinPortRate: rate200, Rails: true},
			{Line: 14, Names: []string{"mgmt1", "mgmt2", "oss1", "oss2"}, Ports: 1, Optional: true},
		},
		Partitions: []*Partition{
			{Line: 18, PKey: 0x8010, Name: "lustre", IPoIB: EachHost, MinGroupRate: rate100, MinMTU: mtu2048, Members: []Member{
				{Selector{Hosts: oss, Adapter: "mlx5_0", Number: 2}, full},
				{Selector{Hosts: []string{"mgmt1"}}, full},
				{Selector{GUID: 0x0002c90300a1b2c3}, full},
				{Selector{Hosts: gpus, Adapter: "mlx5_0"}, limited},
			}},
			{Line: 27, PKey: 0x8021, IPoIB: NoIPoIB, Tenant: "acme", Slot0: true,
				Members: []Member{{Selector{Hosts: gpus[:2]}, full}}},
			{Line: 34, PKey: sa.DefaultPKey, IPoIB: EachPort, Members: []Member{{mgmt, full}, {Selector{Everyone: true}, limited}}},
		},
	}
	content, err := os.ReadFile(firstRelease)
	if err != nil {
		t.Fatal(err)
	}
	typed := strings.NewReplacer("\n", " \r\n", "true", "True", "ports =", "Ports=", `"hosts"`, `" Hosts"`, ",", " , ")
	for _, content := range []string{string(content), "\ufeff" + typed.Replace(string(content))} {
		got, err := Parse(firstRelease, strings.NewReader(content))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Selector{}, "Text")); diff != "" {
			t.Error(diff)
		}
	}
}

// partition returns an entry of three lines and one for each of its keys.
func partition(pkey int, keys ...string) string {
	return fmt.Sprintf("[[partition]]\npkey = %#x\nipoib = 'none'\n%s\n", pkey, strings.Join(keys, "\n"))
}

func TestAnErrorNamesItsLine(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{"# nothing\n", "f: the file expects nothing"},
		{"switches = -1", "line 1: switches: -1 is not a whole number"},
		{"[hosts]\nnames = 'a'", "line 1: hosts: must be written [[hosts]]"},
		{"[[hosts]]\nnames = 'a'\nrail = true", "line 3: [[hosts]] 1: rail: unknown key; did you mean rails?"},
		{"[[hosts]]\nnames = 'a'\nswitches = 2", "line 3: [[hosts]] 1: switches: unknown key here; switches belongs at the top"},
		{"[[hosts]]\nports = 2", "line 1: [[hosts]] 1: has no names"},
		{"[[hosts]]\nnames = []", "line 2: [[hosts]] 1: names: the list names no host"},
		{"[[hosts]]\nnames = 'a:mlx5_0'", "line 2: [[hosts]] 1: names: \"a:mlx5_0\" is not a list of whole hosts"},
		{"[[hosts]]\nnames = 'a.x,a.y'", "a.x and a.y are one host"},
		{"[[hosts]]\nnames = 'n[1-9]'\n[[hosts]]\nnames = 'N9.x'", "line 4: [[hosts]] 2: names: N9.x is also in the entry at line 1"},
		{"[[partition]]\nipoib = 'none'", "line 1: [[partition]] 1: has no pkey"},
		{"[[partition]]\npkey = 0x10", "line 1: [[partition]] 1: has no ipoib"},
		{"[[partition]]\npkey = 8010\nipoib = 'none'", "line 2: [[partition]] 1: pkey: 8010 is ambiguous"},
		{partition(0x10, "") + partition(0x8010), "line 6: [[partition]] 2: pkey: 0x8010 already has the entry at line 1"},
		{partition(1, "name = 'a'") + partition(2, "name = 'A'"), "line 8: [[partition]] 2: name: the entry at line 1 has"},
		{partition(1, "name = 'Default'"), "line 4: [[partition]] 1: name: that is the name of 0xffff"},
		{partition(1, "name = 'a;b'"), "line 4: [[partition]] 1: name: \"a;b\" is not a name"},
		{partition(1, "full = ''"), "line 4: [[partition]] 1: full: the list, or an entry between its commas, is empty"},
		{partition(1, "full = 'a'", "limited = 'A:mlx5_0/1'"), "line 5: [[partition]] 1: limited: A:mlx5_0/1 is both"},
		{partition(1, "full = 'a:x/1'", "limited = 'a:X'"), "a:x/1 is both"},
		{partition(1, "full = '0x01'", "limited = '0x1'"), "0x0000000000000001 is both"},
		{partition(1, "full = '*'", "limited = '*'"), "every port is both"},
		{partition(0x7fff, "tenant = 't'"), "line 4: [[partition]] 1: tenant: every port is in the default partition"},
		{"shared = '*'", "line 1: shared: \"*\" would leave no host"},
		{
			partition(1, "tenant = 'x'", "full = 'a:p'") + partition(2, "tenant = 'y'", "limited = 'a:q'"),
			"line 9: [[partition]] 2: tenant: a belongs to y here, and to x in the entry at line 1",
		},
		{
			"shared = 'a:p'\n" + partition(1, "tenant = 'x'", "full = 'a'") + partition(2, "tenant = 'y'", "full = 'a'"),
			"a belongs to y here",
		},
		{partition(1, "tenant = 'x'", "full = 'a'") + partition(2, "tenant = 'y'", "full = '*'"), "a belongs to x here"},
		{
			partition(1, "slot0 = true", "full = 'a:p'") + partition(2, "slot0 = true", "full = 'a'"),
			"line 4: [[partition]] 1: slot0: a:p would have both 0x8001 and 0x8002 in slot 0; see the entry at line 6",
		},
		{partition(0x7fff, "slot0 = true") + partition(2, "slot0 = true", "full = 'a'"), "a would have both"},
		{partition(1, "full = ["+strings.Repeat("'n[1-200000]',", 99)+"]"), "more than the limit of 1,000,000 names"},
		{strings.Repeat("#", 8<<20+1), "larger than the limit of 8 MiB"},
		{partition(1, "full = '0x11223344556677889'"), "line 4: [[partition]] 1: full: \"<hidden>\" is not a GUID"},
	} {
		_, err := Parse("f", strings.NewReader(c.content))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200q gives\n%v\nbut should give only\n%s", c.content, err, c.want)
		}
	}
}

func TestWhatOnlyLooksLikeAContradiction(t *testing.T) {
	for _, content := range []string{
		"[[hosts]]\nnames = 'a,A,a'",
		partition(1, "full = 'a:p/1'", "limited = 'a:p/2,a:q,*'"),
		partition(1, "tenant = 'x'", "full = 'a'") + partition(2, "tenant = 'X'", "full = 'a'"),
		partition(1, "slot0 = true", "full = 'a:p'") + partition(2, "slot0 = true", "full = 'a:q'"),
		"shared = 's'\n" + partition(1, "tenant = 'x'", "slot0 = true", "full = 'a,s'") +
			partition(2, "tenant = 'y'", "slot0 = true", "full = 'b,s:p'") + partition(3, "slot0 = true", "full = 's'"),
		"shared = 'a:p'\n" + partition(1, "tenant = 'x'", "slot0 = true", "full = 'a'") +
			partition(2, "slot0 = true", "full = 'a:p'"),
	} {
		if _, err := Parse("f", strings.NewReader(content)); err != nil {
			t.Errorf("%q gives %v", content, err)
		}
	}
}

func TestAPartitionByItsName(t *testing.T) {
	f, err := Load(firstRelease)
	if err != nil {
		t.Fatal(err)
	}
	for word, want := range map[string]sa.PKey{"Lustre": 0x8010, "default": 0xffff, " 0x21": 0x8021, "8010": 0, "acme": 0} {
		if got, err := f.PKey(word); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v and %v", word, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	content, err := os.ReadFile(firstRelease)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(content))
	f.Fuzz(func(t *testing.T, content string) {
		file, err := Parse("f", strings.NewReader(content))
		if (file == nil) == (err == nil) || err != nil && strings.Contains(err.Error(), "\x1b") {
			t.Errorf("got %v and %q", file, err)
		}
	})
}
