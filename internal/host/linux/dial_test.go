package linux

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
)

func TestDialNamesTheRemedy(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_1").Port(qdr)
	tree.Adapter("mlx5_0").Port(qdr)
	h := New(tree.Root)
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, "dev/infiniband/umad1 does not exist"},
		{func() { tree.Write("dev/infiniband/umad1", "") }, "register with"},
		{func() { // as after the drivers were loaded again, in another order
			tree.Write("sys/class/infiniband_mad/umad0/ibdev", "mlx5_0")
			tree.Write("sys/class/infiniband_mad/umad1/ibdev", "mlx5_1")
		}, "dev/infiniband/umad0 does not exist"},
		{func() { tree.Remove("sys/class/infiniband_mad") }, "mlx5_0/1 has no umad device"},
	} {
		step.change()
		if _, err := h.Dial(first); err == nil || !strings.Contains(err.Error(), step.want) {
			t.Errorf("got %v, want %q", err, step.want)
		}
	}
}

// adapters adds mlx5_0, mlx5_1 and so on, and returns their umad devices' ibdev files.
func adapters(tree *sysfs.Tree, count int) (files []string) {
	for n := range count {
		tree.Adapter(fmt.Sprint("mlx5_", n)).Port(qdr)
		files = append(files, fmt.Sprintf("sys/class/infiniband_mad/umad%d/ibdev", n))
	}
	return files
}

func wantDialError(t *testing.T, h *Host, device, want string) {
	t.Helper()
	if _, err := h.Dial(mcast.PortID{Device: device, Number: 1}); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", device, err, want)
	}
}

func TestDialBlamesOnlyDevicesThatAreThere(t *testing.T) {
	tree := sysfs.New(t)
	for _, file := range adapters(tree, 2) {
		tree.Break(file)
	}
	h := New(tree.Root)
	wantDialError(t, h, "mlx5_1", "umad0/ibdev")
	tree.Remove("sys/class/infiniband_mad/umad0")
	wantDialError(t, h, "mlx5_1", "umad1/ibdev")
	tree.Remove("sys/class/infiniband_mad")
	wantDialError(t, h, "mlx5_1", "has no umad device")
}

// With an hour's patience, this would time out if mlx5_3 waited for anything.
func TestHangingUmadDevicesHoldUpNoOtherPort(t *testing.T) {
	tree := sysfs.New(t)
	h := New(tree.Root)
	h.kernel.(*running).patience = time.Hour
	waiting := make(chan struct{})
	t.Cleanup(func() { <-waiting }) // after the files have stopped hanging
	for _, file := range adapters(tree, 4)[:3] {
		tree.Hang(file)
	}
	go func() {
		defer close(waiting)
		wantDialError(t, h, "mlx5_0", "cannot find the umad device of mlx5_0/1")
	}()
	wantDialError(t, h, "mlx5_3", "umad3 does not exist")
	wantDialError(t, h, "mlx5_3", "umad3 does not exist")
}

// One after another, these would outlast the test's time limit.
func TestHangingUmadDevicesAreWaitedForTogether(t *testing.T) {
	tree := sysfs.New(t)
	for n := range 700 {
		file := fmt.Sprintf("sys/class/infiniband_mad/umad%d/ibdev", n)
		tree.Write(file, "")
		tree.Hang(file)
	}
	h := New(tree.Root)
	h.kernel.(*running).patience = time.Second
	wantDialError(t, h, "mlx5_0", "ibdev: the read hangs")
}

func TestFailingDialReadsTheDevicesOnceForEachScan(t *testing.T) {
	tree := sysfs.New(t)
	files := adapters(tree, 2)
	h := New(tree.Root)
	wantDialError(t, h, "ibp1s0", "has no umad device")

	tree.Move("sys/class/infiniband/mlx5_1", "sys/class/infiniband/ibp1s0")
	tree.Write(files[1], "ibp1s0")
	wantDialError(t, h, "ibp1s0", "has no umad device")
	h.Scan(all)
	wantDialError(t, h, "ibp1s0", "umad1 does not exist")

	wantDialError(t, h, "mlx5_9", "has no umad device")
	tree.Adapter("mlx5_9").Port(qdr) // a new device needs no scan
	wantDialError(t, h, "mlx5_9", "umad2 does not exist")
}
