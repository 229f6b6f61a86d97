package linux

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const qdr = "40 Gb/sec (4X QDR)"

var first = mcast.PortID{Device: "mlx5_0", Number: 1}

func all(string) bool { return true }

func TestPort(t *testing.T) {
	tree := sysfs.New(t)
	port := tree.Adapter("mlx5_0").Port(qdr).Set("sm_lid", "0x1f").Set("sm_sl", "2")
	want := mcast.Port{
		PortID: first, LinkLayer: mcast.InfiniBand, State: mcast.Active, GID: port.GID,
		LID: 17, SMLID: 31, SMSL: 2, Gbps: 40, Link: rate.Link{Width: 4, Speed: rate.QDR},
	}
	if diff := cmp.Diff(want, New(tree.Root).Port(first)); diff != "" {
		t.Error(diff)
	}
}

func TestRatesOfOldAndFutureKernels(t *testing.T) {
	for content, want := range map[string]portRate{
		"10 Gb/sec (4X)":       {10, rate.Link{Width: 4, Speed: rate.SDR}},
		"2.5 Gb/sec (1X SDR)":  {2.5, rate.Link{Width: 1, Speed: rate.SDR}},
		"40 Gb/sec (4X FDR10)": {40, rate.Link{Width: 4, Speed: rate.FDR10}},
		"1600 Gb/sec (4X GDR)": {gbps: 1600},
	} {
		if got, err := parseRate(content); err != nil || got != want {
			t.Errorf("%q: got %v, %v", content, got, err)
		}
	}
}

func TestTableIsReadOnlyAsFarAsNeeded(t *testing.T) {
	tree := sysfs.New(t)
	port := tree.Adapter("mlx5_0").Port(qdr).PKeys(0x8001, 0xffff, 0x0002)
	h := New(tree.Root)
	if d := h.Inspect(first, []sa.PKey{0x8002}); len(d.PKeys) != 6 || d.Unreadable != "" {
		t.Errorf("looking for a limited key: %+v", d)
	}
	tree.Break(port.Dir + "/pkeys/2")
	if d := h.Inspect(first, []sa.PKey{0xffff}); len(d.PKeys) != 2 || d.Unreadable != "" {
		t.Errorf("looking for an early key: %+v", d)
	}
	if d := h.Inspect(first, []sa.PKey{0x8002}); !strings.Contains(d.Unreadable, "pkeys/2") {
		t.Errorf("looking past a broken slot: %+v", d)
	}
}

func TestHangingFileIsWaitedForOnce(t *testing.T) {
	tree := sysfs.New(t)
	tree.Hang(tree.Adapter("mlx5_0").Port(qdr).Dir + "/link_layer")
	h := New(tree.Root)
	for _, h.kernel.(*running).patience = range []time.Duration{time.Millisecond, time.Hour} {
		if got := h.Port(first).Unreadable; !strings.HasSuffix(got, "link_layer: the read hangs") {
			t.Errorf("got %q", got)
		}
	}
}

func FuzzSysfsValues(f *testing.F) {
	for _, s := range []string{
		qdr, "4: ACTIVE", "0x8001", "8.0 GT/s PCIe", "Unknown", "inf GT/s", "fe80:0000:0000:0000:0002:c903:00a1:0001",
		"00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff",
	} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		sane := func(n float64) bool { return n > 0 && !math.IsInf(n, 0) }
		if r, err := parseRate(s); err == nil && !sane(r.gbps) {
			t.Errorf("rate %v", r)
		}
		if n, err := parseTransfers(s); err == nil && !sane(n) {
			t.Errorf("PCIe speed %v", n)
		}
		if key, err := parseNumber[sa.PKey](s); err == nil {
			if wide, _ := parseNumber[uint32](s); wide != uint32(key) {
				t.Errorf("%d was cut down to %v", wide, key)
			}
		}
		if _, err := parseState(s); err == nil && (s[0] < '0' || s[0] > '9') {
			t.Error("a state with no number")
		}
		if gid, err := parseGID(s); err == nil {
			if again, err := parseGID(gid.String()); err != nil || again != gid {
				t.Errorf("%v reads back as %v, %v", gid, again, err)
			}
		}
		if _, err := parseHardwareAddress(s); err == nil && len(s) < 40 {
			t.Error("a short address")
		}
	})
}
