package capture

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/agent"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func format1(tb testing.TB) string {
	content, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		tb.Fatal(err)
	}
	return string(content)
}

func replay(t testing.TB, c *Capture) *agent.Snapshot {
	cfg, err := c.Settings.Parse()
	if err != nil {
		return nil
	}
	o, done, err := c.Replay()
	if err != nil {
		t.Fatal(err)
	}
	defer done()
	return agent.New(cfg, o).Check(t.Context())
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil }

func TestBadFiles(t *testing.T) {
	good := format1(t)
	edit := func(old, replacement string) io.Reader {
		return strings.NewReader(strings.Replace(good, old, replacement, 1))
	}
	var many strings.Builder
	for n := range maxEntries {
		fmt.Fprintf(&many, `"sim1%d",`, n)
	}
	for want, file := range map[string]io.Reader{
		"is cut short":             strings.NewReader(good[:len(good)/2]),
		"is damaged at byte":       edit(`"files": {`, `"files": }`),
		"from a newer ipoib-agent": edit(`"version": 1`, `"version": 2`),
		"is not a file from":       edit("ipoib-agent check", "ipoib-agent fabric"),
		"invalid byte":             edit(`"request": "01`, `"request": "0x`),
		"a datagram has 257 bytes": edit(`"request": "01`, `"request": "0101`),
		"nothing of a host":        edit(`"folders"`, `"fodlers"`),
		"limit of 4,096 ports":     edit(`"sim1",`, many.String()),
		`such an entry as "sim1"`:  edit(`"sim1",`, `"sim1", "sim1",`),
		`such an entry as "./a"`:   edit(`"sim1",`, `"./a",`),
		`65,536 "groups"`:          edit(`"kernel": {`, `"daemon": {"status": {"value": {"Groups": [{}`+strings.Repeat(",{}", 1<<16)+`]}}}, "kernel": {`),
		"32 MiB":                   spaces{},
	} {
		if _, err := Read("saved", file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A meddler is a host on which each answer of the SA passes through a function.
type meddler struct {
	agent.Host
	sa.Transport
	meddle func(*sa.MAD) error
}

func (m meddler) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	m.Transport, err = m.Host.Dial(id)
	return m, err
}

func (m meddler) Receive(mad *sa.MAD) (int, error) {
	n, err := m.Transport.Receive(mad)
	if err != nil {
		return n, err
	}
	return n, m.meddle(mad)
}

func TestReplayOfTheSA(t *testing.T) {
	key := bytes.Repeat([]byte{0x5e}, 8)
	answers := 0
	for name, c := range map[string]struct {
		meddle func(*sa.MAD) error
		want   mcast.Reason
	}{
		"it gives its keys away": {func(mad *sa.MAD) error {
			copy(mad[36:], key)
			if m, _ := sa.Decode(mad[:]); m.Attribute == sa.AttrPortInfo {
				copy(mad[56+4:], key)
			}
			return nil
		}, mcast.OK},
		"the first answer is lost": {func(*sa.MAD) error {
			if answers++; answers == 1 {
				return sa.ErrUndelivered
			}
			return nil
		}, mcast.OK},
		"it is silent":     {func(*sa.MAD) error { return sa.ErrUndelivered }, mcast.SATimeout},
		"the driver fails": {func(*sa.MAD) error { return io.ErrUnexpectedEOF }, mcast.NoUmad},
		"it refuses":       {func(mad *sa.MAD) error { mad[4] = 0x07; return nil }, mcast.SAError},
	} {
		fabric, link := memsa.New(), rate.Link{Width: 4, Speed: rate.EDR}
		fabric.Configure(sa.DefaultPKey, link.Rate())
		fabric.StartSM(1)
		host := fabric.AddHost()
		host.AddPort(link).AddInterface("ib0", sa.DefaultPKey)

		settings := NewSettings("config.toml", "[sa]\ntimeout = '10s'")
		cfg, err := settings.Parse()
		if err != nil {
			t.Fatal(err)
		}
		recording, o := Record(agent.Options{Host: meddler{Host: host, meddle: c.meddle}}, "", settings)
		want, path := agent.New(cfg, o).Check(t.Context()), filepath.Join(t.TempDir(), "saved")
		if err := recording.Save(path, cfg.Watches); err != nil || want.Groups[0].Reason != c.want {
			t.Fatalf("%s: %v, %+v", name, err, want)
		}
		content, _ := os.ReadFile(path)
		if bytes.Contains(content, []byte("5e5e")) {
			t.Errorf("%s: the file has a key:\n%s", name, content)
		}
		loaded, err := Read(path, bytes.NewReader(content))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, replay(t, loaded), cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestDaemonsErrorIsNotSaved(t *testing.T) {
	c, _ := Record(agent.Options{}, "", Settings{})
	status, _ := c.AskDaemon(func() (*agent.Snapshot, error) { return &agent.Snapshot{ReloadError: `line 3, "key = hunter2"`}, nil })
	if status.ReloadError == "" || strings.Contains(c.Daemon["status"].Value.ReloadError, "hunter2") {
		t.Errorf("got %q", status.ReloadError)
	}
}

// Few of a fuzzer's files are JSON, so this puts odd values in each place of one that is.
func TestOddValuesAreJudgedOrRefused(t *testing.T) {
	good, judged := format1(t), 0
	for _, at := range regexp.MustCompile(`(?m)(?:^ +|: )("(?:[^"\\]|\\.)*"|\d+),?$`).FindAllStringSubmatchIndex(good, -1) {
		odd := []string{"0", "-1", "9223372036854775807"}
		if good[at[2]] == '"' {
			odd = []string{`""`, `"0"`, `"4294967295"`}
		}
		for _, value := range odd {
			if c, err := Read("saved", strings.NewReader(good[:at[2]]+value+good[at[3]:])); err == nil && replay(t, c) != nil {
				judged++
			}
		}
	}
	if judged < 300 {
		t.Errorf("only %d files were judged", judged)
	}
}

func FuzzReplay(f *testing.F) {
	f.Add(format1(f))
	f.Add(`{"format":"ipoib-agent check","version":1,"simulator":{"scans":{"1":{"value":{"Ports":[{"Device":"a","Number":1}]}}}},"sa":{"a/1":null}}`)
	f.Fuzz(func(t *testing.T, content string) {
		c, err := Read("saved", strings.NewReader(content))
		if err != nil {
			return
		}
		if first, second := replay(t, c), replay(t, c); first != nil && first.Summary() != second.Summary() {
			t.Errorf("first %q, then %q", first.Summary(), second.Summary())
		}
	})
}
