package linux

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/sysfs"
)

// `cp -r /sys/class` copies links, and not what they lead to.
func TestCopyWithDanglingLinksIsNotBlamedOnTheAdapter(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0").Port(qdr).Interface("ib0", 0xffff)
	tree.Remove("sys/devices")
	h := New(tree.Root)
	const want = "the copy of sysfs is not whole"
	if port := h.Port(first); !strings.Contains(port.UnreadableHint, want) {
		t.Errorf("the port: %+v", port)
	}
	if got := h.Scan(all).Interfaces; len(got) != 1 || got[0].Unreadable == "" || !strings.Contains(got[0].UnreadableHint, want) {
		t.Errorf("the interfaces: %+v", got)
	}
}

func TestInterfacesThatCannotBeListedAreNotNone(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0").Port(qdr)
	tree.Remove("sys/class/net")
	tree.Write("sys/class/net", "")
	if got := New(tree.Root).Scan(all).Interfaces; len(got) != 1 || got[0].Unreadable == "" {
		t.Errorf("got %+v", got)
	}
}

func TestVersionsAreReadOnlyOfWatchedAdapters(t *testing.T) {
	tree := sysfs.New(t)
	tree.Write("proc/sys/kernel/osrelease", "6.1.0-28-amd64")
	for _, name := range []string{"mlx5_0", "mlx5_1"} {
		tree.Adapter(name).Port(qdr)
		tree.Write("sys/class/infiniband/"+name+"/fw_ver", "28.39.1002")
	}
	h, watches := New(tree.Root), func(device string) bool { return device == "mlx5_0" }
	if inv := h.Scan(watches); inv.Kernel != "6.1.0-28-amd64" || !cmp.Equal(inv.Firmware, map[string]string{"mlx5_0": "28.39.1002"}) {
		t.Errorf("got %q and %q", inv.Kernel, inv.Firmware)
	}
	if diff := cmp.Diff(map[string]string{"kernel": "6.1.0-28-amd64", "mlx5_0/fw_ver": "28.39.1002"}, h.Versions(watches)); diff != "" {
		t.Error(diff)
	}
}
