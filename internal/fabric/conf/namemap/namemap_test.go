package namemap

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/read/ibnetdiscover"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
)

func parse(t *testing.T, content string) Map {
	t.Helper()
	names, err := Parse("map", strings.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestAMapAsPeopleSaveIt(t *testing.T) {
	want := Map{0xa1: "gpu1 mlx5_0", 0xb2: "leaf 1"}
	for _, content := range []string{
		"0xa1 \"gpu1 mlx5_0\"\n0xb2 \"leaf 1\"\n",
		"\ufeff# names\r\n\r\n  0XA1\t\"gpu1  mlx5_0 \" # new\r\n0x00b2 leaf 1\r\n",
		"161 \"gpu1 mlx5_0\" and more\n0xb2 \"leaf 1\"\n0xb2 leaf 1 # again\n0xc3\n0xd4 \"\"",
	} {
		if got := parse(t, content); !maps.Equal(got, want) {
			t.Errorf("%q gives %v", content, got)
		}
	}
	if got := parse(t, "0x1 \"a\x1b[2Jb\""); strings.Contains(got[1], "\x1b") {
		t.Errorf("%q is not safe to print", got[1])
	}
}

func TestAnErrorNamesTheLine(t *testing.T) {
	for content, want := range map[string]string{
		"\n0002c90300a1b2c2 \"n1\"":       "map:2: the line does not start with a GUID",
		"0002010300010202 \"n1\"":         "map:1: the line does not start with a GUID",
		"0x1,n1":                          "map:1: the line does not start with a GUID",
		"0x1 “n1”":                        "map:1: put the name in straight double quotes",
		"0x1 n1\n\n0x01 n2":               `map:3: this GUID already has the name "n1", from line 1`,
		"0x1 " + strings.Repeat("n", 321): "map:1: the name has more than the limit of 320 characters",
	} {
		if _, err := Parse("map", strings.NewReader(content)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q gives %v", content, err)
		}
	}
}

func TestIbnetdiscoverReadsTheMapThatWeWrite(t *testing.T) {
	c := lab.Rails{Hosts: 5, Rails: 1}.Build()
	adapter := func(number int) *lab.Adapter { return c.Adapter(lab.GPU(number), 0) }
	adapter(1).Description = "MT4123 ConnectX6"
	adapter(2).Description = "MT4123 ConnectX6"
	adapter(3).Description = "GPU004 mlx5_0"
	adapter(5).Description = "retired mlx5_0"
	f := lab.Start(t, lab.Spec{Net: c.Net()})
	discover := func() *subnet.Snapshot {
		s, _, err := ibnetdiscover.Parse("topology", strings.NewReader(f.Run("standby", "ibnetdiscover")))
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	write := func(earlier Map) string {
		var b strings.Builder
		if err := Write(&b, discover(), earlier); err != nil {
			t.Fatal(err)
		}
		return b.String()
	}

	written := write(Map{adapter(1).NodeGUID: "gpu001 mlx5_0", 0x77: "retired mlx5_0"})
	names := parse(t, written)
	for number, want := range map[int]string{1: "gpu001 mlx5_0", 2: "", 3: "", 4: "", 5: ""} {
		a := adapter(number)
		if names[a.NodeGUID] != want || !strings.Contains(written, a.NodeGUID.String()) {
			t.Errorf("%s has the name %q in\n%s", a.Node, names[a.NodeGUID], written)
		}
	}
	const switches, managers = 4, 2
	if len(names) != 2+switches+managers || !strings.Contains(written, `"MT4123 ConnectX6" # at leaf1-0 port 2`) {
		t.Errorf("got %v from\n%s", names, written)
	}
	if again := parse(t, write(names)); !maps.Equal(again, names) {
		t.Errorf("a second round gives %v", again)
	}

	path := filepath.Join(t.TempDir(), "map")
	lab.WriteFile(t, path, written)
	if got := f.Run("standby", "ibnetdiscover", "--node-name-map", path); !strings.Contains(got, `"gpu001 mlx5_0"`) {
		t.Errorf("ibnetdiscover does not use the name from the map:\n%s", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("0x1 \"n1 mlx5_0\" # a comment\n2 n2\n")
	f.Fuzz(func(t *testing.T, content string) {
		names, _ := Parse("map", strings.NewReader(content))
		for _, name := range names {
			if name == "" || strings.ContainsAny(name, "\n\x1b#") {
				t.Errorf("the name %q", name)
			}
		}
	})
}
