package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/config"
	"ipoib-agent/internal/check/capture"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/memory"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Release 0.3.0 wrote the JSON files of these tests in the kernel lab, shortly before this time.
var written = time.Date(2026, 12, 31, 17, 0, 0, 0, time.UTC)

// wantWhole requires that a file which was read and written again has every value of a fixture.
func wantWhole(t *testing.T, fixture, again string, except ...string) {
	t.Helper()
	was, is := leaves(t, lab.ReadFile(t, fixture)), leaves(t, again)
	for _, path := range slices.Sorted(maps.Keys(was)) {
		if was[path] != is[path] && !slices.Contains(except, path) {
			t.Errorf("%s: %s was %#v, and is %#v", fixture, path, was[path], is[path])
		}
	}
}

// copyInto puts a fixture of release 0.3.0 into a folder, and returns its new path.
func copyInto(t *testing.T, dir, name string) string {
	must(t, os.MkdirAll(dir, 0o755))
	path := filepath.Join(dir, name)
	lab.WriteFile(t, path, lab.ReadFile(t, v030.file(name)))
	return path
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

// everyKey returns what a release's config.toml means. It has every key of that release.
func everyKey(r release) *config.Config {
	const gbps40, edr, hdr rate.Rate = 7, 16, 17
	all := mcast.Written{MinRate: true, MTU: true, QKey: true, SL: true}
	top := mcast.Policy{MinRate: edr, Bypass: true, JoinSlowGroup: true, Enforce: true, MTU: 5, QKey: 0x1234, SL: 3, Written: all}
	own := mcast.Policy{MinRate: gbps40, Create: true, MTU: 3, QKey: 0x0b1b, SL: 1, Written: all}
	c := config.Default()
	c.EnforceAfter, c.Interval, c.Spread = 10*time.Minute, time.Minute, 20*time.Second
	c.Devices, c.StatusSocket = []string{"mlx5_*", "hfi1_0"}, "/run/other.sock"
	c.SATimeout, c.SARetries, c.MaxOutstanding = 2*time.Second, 4, 8
	c.Listen, c.WebConfigFile = "127.0.0.1:9999", "/etc/ipoib-agent/web.yml"
	if r != v010 {
		top.Ignored = top.Ignored.With(mcast.PKeyLimited).With(mcast.NoIPoIB)
		own.Ignored = top.Ignored.With(mcast.PCIeDegraded)
		c.Devices, c.SkipVirtualFunctions = append(c.Devices, "!mlx5_1", "!mlx5_2/2"), true
		c.Expectations = []config.Expectation{{Interface: "ib*", PKey: 0x8001, Count: 2, MinPortRate: hdr, MinMTU: 4092, Mode: "datagram"}}
	}
	if r == v030 {
		c.SAKeyFile = "/etc/ipoib-agent/sa.key"
		c.Fabric = config.Fabric{Watchers: []string{"mgmt1", "mgmt2"}, Interval: 5 * time.Minute, ExpectHosts: "n[1-8]", Pace: 100}
		c.Expectations[0].Address, c.Expectations[0].Membership = "10.1.0.0/16", "full"
	}
	c.Policy = top
	c.Groups = []config.Group{{PKey: 0x8001, Device: "mlx5_0", Port: 1, Policy: own}, {PKey: 0x8010, Policy: top, Optional: r != v010}}
	return c
}

func TestConfigMeansTheSame(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		for name, want := range map[string]*config.Config{"config.toml": everyKey(r), "shipped.toml": config.Default()} {
			got, err := config.Load(r.file(name))
			must(t, err)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	})
}

func TestHoldsOpenWhole(t *testing.T) {
	root := t.TempDir()
	copyInto(t, root+"/run/ipoib-agent", "held.json")
	held, err := hold.New(root, nil).During(func() {})
	must(t, err)
	wantWhole(t, v030.file("held.json"), asJSON(t, map[string]any{"held": held}), ".version")
}

func TestRememberedGroupsOpenWhole(t *testing.T) {
	dir := t.TempDir()
	path := copyInto(t, dir, "groups.json")
	store := memory.New(dir)
	must(t, store.Load())
	must(t, os.Remove(path))
	must(t, store.Save(written))
	wantWhole(t, v030.file("groups.json"), lab.ReadFile(t, path))
}

func TestSnapshotOpensWhole(t *testing.T) {
	snapshot, err := subnet.Load("saved", strings.NewReader(lab.ReadFile(t, v030.file("snapshot.json"))))
	must(t, err)
	path := filepath.Join(t.TempDir(), "again.json")
	must(t, snapshot.Save(path, "test"))
	wantWhole(t, v030.file("snapshot.json"), lab.ReadFile(t, path), ".agent", ".crc32")
}

// status.json is what the check printed that saved the file. A daemon ran, and had seen the link flap.
func TestSavedCheckOpensWholeAndGivesItsVerdict(t *testing.T) {
	saved, err := capture.Read("saved", strings.NewReader(lab.ReadFile(t, v030.file("check.json"))))
	must(t, err)
	wantWhole(t, v030.file("check.json"), asJSON(t, saved))

	wantKept(t, v030.file("status.json"), call(t, 2, "check", "--json", "--load", v030.file("check.json")))
	if out := call(t, 2, "check", "--load", v030.file("check.json")); !strings.Contains(out, "warning flapping") {
		t.Errorf("what the daemon knew is not shown:\n%s", out)
	}
}

// The watcher writes its file again after its first audit.
func TestWatchersRecordOpensWhole(t *testing.T) {
	dir := t.TempDir()
	path := copyInto(t, dir, "watch.json")
	cfg, err := config.Parse("test", strings.NewReader("[fabric]\nwatchers = ['node1']"))
	must(t, err)
	must(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
	var log bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(written))
		fabric := memsa.New()
		fabric.Configure(sa.DefaultPKey, rate.Default)
		fabric.StartSM(1)
		node := fabric.AddHost()
		node.AddPort(rate.Link{Width: 4, Speed: rate.EDR})
		watcher := watch.New(cfg, watch.Options{
			Open:     func() (query.Host, func(), error) { return node, func() {}, nil },
			Names:    func() []string { return []string{"node1"} },
			Log:      slog.New(slog.NewTextHandler(&log, nil)),
			StateDir: dir,
		})
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
		defer stop()
		watcher.Run(ctx)
	})
	t.Log(&log)
	if file, err := os.Stat(path); err != nil || file.ModTime().Unix() == 1 {
		t.Fatal("the file was not written again", err)
	}
	wantWhole(t, v030.file("watch.json"), lab.ReadFile(t, path))
}
