package linux

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
)

func TestManagementOnly(t *testing.T) {
	tree := sysfs.New(t)
	tree.RootPort(gen5, 16).ConnectX8("mlx5_0", "smi0")
	tree.RootPort(gen5, 16).ConnectX8("smi1", "ibp3s0")                               // names say nothing
	tree.RootPort(gen5, 16).ConnectX8("nocm", "planes").Set("cap_mask", "0xa750ec48") // before ib_cm is loaded
	tree.Write("sys/class/infiniband/smi0/ports/2/state", "1: DOWN")
	tree.Adapter("hfi1_0").Port(qdr).Set("cap_mask", "0x00400020")
	card := tree.Adapter("qib0")
	card.Port(qdr).Set("cap_mask", "0x07600868")
	card.Port(qdr)
	card.VirtualFunction("twin").Port(qdr).GUID(card.Port(qdr).GID.GUID()).Set("cap_mask", "0x0")

	h := New(tree.Root)
	got := map[string]int{}
	for _, id := range h.Scan(all).Ports {
		if h.Port(id).ManagementOnly {
			got[id.Device]++
		}
	}
	if diff := cmp.Diff(map[string]int{"smi0": 4, "ibp3s0": 4, "planes": 4}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRateDoubt(t *testing.T) {
	const sdr = "10 Gb/sec (4X SDR)"
	for name, c := range map[string]struct {
		driver       string
		model        uint16
		kernel, rate string
		want         string
	}{
		"hfi1 with lost lanes":             {"hfi1", 0, "", "25 Gb/sec (1X EDR)", "two or three lanes"},
		"hfi1 with all lanes":              {"hfi1", 0, "", "100 Gb/sec (4X EDR)", ""},
		"mlx5 with one lane":               {"mlx5_core", 0x1021, "4.18.0", "25 Gb/sec (1X EDR)", ""},
		"ConnectX-6 before HDR":            {"mlx5_core", 0x101b, "3.10.0-693.el7.x86_64", "10 Gb/sec (4X)", "know HDR"},
		"ConnectX-7 before NDR":            {"mlx5_core", 0x1021, "5.4.0-216-generic", sdr, "know NDR"},
		"ConnectX-7 that really is slow":   {"mlx5_core", 0x1021, "5.15.0-130-generic", sdr, ""},
		"ConnectX-8 before XDR":            {"mlx5_core", 0x1023, "6.1.0-30-amd64", sdr, "know XDR"},
		"ConnectX-8 that really is slow":   {"mlx5_core", 0x1023, "6.12.9+bpo-amd64", sdr, ""},
		"ConnectX-8 on an unknown kernel":  {"mlx5_core", 0x1023, "", sdr, "know XDR"},
		"ConnectX-3 that really is slow":   {"mlx4_core", 0x1003, "3.10.0", sdr, ""},
		"an adapter that is newer than us": {"mlx5_core", 0x1025, "6.12.0", sdr, "does not know"},
	} {
		tree := sysfs.New(t)
		tree.Write("proc/sys/kernel/osrelease", c.kernel)
		tree.RootPort(gen5, 16).Child(gen5, 16).ID(mellanox, c.model).Driver(c.driver).Adapter(first.Device).Port(c.rate)
		if got := New(tree.Root).Port(first).RateDoubt; (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestVirtualFunctions(t *testing.T) {
	tree := sysfs.New(t)
	// In a virtual machine, a function that the SM has not enabled.
	tree.Adapter("mlx5_0").Port(qdr).Unplugged().Set("phys_state", "5: LinkUp")
	card := tree.Adapter("mlx5_1")
	card.Port(qdr)
	card.VirtualFunction("mlx5_2").Port(qdr)

	h := New(tree.Root)
	if diff := cmp.Diff(map[string]bool{"mlx5_2": true}, h.Scan(all).Virtual); diff != "" {
		t.Error(diff)
	}
	if p := h.Port(first); p.State != mcast.Down || p.PhysState != "LinkUp" || p.Virtual {
		t.Errorf("%+v", p)
	}
	if p := h.Port(mcast.PortID{Device: "mlx5_2", Number: 1}); !p.Virtual {
		t.Errorf("%+v", p)
	}
}

func TestFunctionThatIsLeftOutIsNotRead(t *testing.T) {
	tree := sysfs.New(t)
	card := tree.Adapter("mlx5_0")
	card.Port(qdr).Interface("ib0", 0xffff)
	function := card.VirtualFunction("mlx5_1").Port(qdr)
	function.NetlinkChild("net1", 0x8001)
	function.Interface("ib1", 0xffff)
	for _, file := range []string{"gids/0", "cap_mask", "link_layer", "state"} {
		tree.Hang(function.Dir + "/" + file)
	}

	h := New(tree.Root)
	physical := func(device string) bool { return !h.IsVirtual(device) }
	if diff := cmp.Diff([]mcast.PortID{first}, h.Scan(physical).Ports); diff != "" {
		t.Error(diff)
	}
	k := h.kernel.(*running)
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.hanging) > 0 {
		t.Errorf("these were read: %v", k.hanging)
	}
}
