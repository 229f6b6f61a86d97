package hold_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// The two interfaces of testdata/format1.json. The second GUID needs all 64 bits.
var (
	ib0 = hold.Link{Index: 4, GUID: 0x0002c90300001281, Name: "ib0", Device: "mlx5_0"}
	ib1 = hold.Link{Index: 7, GUID: 0xfedcba9876543211, Name: "ib1.8001", Device: "mlx5_1"}
)

// A host has interfaces that are all up at first, and a run folder.
type host struct {
	*testing.T
	root string

	mu        sync.Mutex
	up        map[hold.Link]bool
	beforeSet func() error
}

func newHost(t *testing.T, links ...hold.Link) *host {
	h := &host{T: t, root: t.TempDir(), up: make(map[hold.Link]bool)}
	for _, l := range links {
		h.up[l] = true
	}
	return h
}

func (h *host) find(index int, guid sa.GUID) (hold.Link, error) {
	for l := range h.up {
		if l.Is(index, guid) {
			return l, nil
		}
	}
	return hold.Link{}, fs.ErrNotExist
}

func (h *host) IsUp(index int, guid sa.GUID) (bool, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l, err := h.find(index, guid)
	return h.up[l], err
}

func (h *host) SetUp(index int, guid sa.GUID, up bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	l, err := h.find(index, guid)
	if err == nil && h.beforeSet != nil {
		err = h.beforeSet()
	}
	if err == nil {
		h.up[l] = up
	}
	return err
}

// keeper returns a new Keeper each time, as a restarted agent would have.
func (h *host) keeper() *hold.Keeper { return hold.New(h.root, h) }

func (h *host) path() string { return filepath.Join(h.root, "run/ipoib-agent/held.json") }

func (h *host) writeRecord(content string) {
	h.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(h.path()), 0o755), os.WriteFile(h.path(), []byte(content), 0o644)); err != nil {
		h.Fatal(err)
	}
}

func (h *host) hold(links ...hold.Link) {
	h.Helper()
	for _, l := range links {
		if done, err := h.keeper().Hold(l); !done || err != nil {
			h.Errorf("Hold(%s) = %t, %v", l.Name, done, err)
		}
	}
}

func (h *host) wantHeld(want ...hold.Link) {
	h.Helper()
	if got, err := h.keeper().During(func() {}); err != nil || !slices.Equal(got, want) {
		h.Errorf("the record has %v, %v; want %v", got, err, want)
	}
}

func all(hold.Link) bool { return true }

// An upgrade restarts the agent under its holds, so this sample never changes.
func TestFormat1(t *testing.T) {
	sample := lab.ReadFile(t, "testdata/format1.json")
	reader := newHost(t)
	reader.writeRecord(sample)
	reader.wantHeld(ib0, ib1)

	writer := newHost(t, ib0, ib1)
	writer.hold(ib0, ib1)
	if got := lab.ReadFile(t, writer.path()); got != sample {
		t.Errorf("wrote\n%swant\n%s", got, sample)
	}
}

func TestReleaseRaisesOnlyWhatWasHeld(t *testing.T) {
	h := newHost(t, ib0, ib1)
	h.up[ib1] = false
	h.hold(ib0)
	if done, err := h.keeper().Hold(ib1); done || err != nil {
		t.Errorf("Hold of an interface that was down = %t, %v", done, err)
	}
	if h.up[ib0] {
		t.Error("ib0 is held, yet up")
	}

	released, err := h.keeper().Release(all)
	if err != nil || !slices.Equal(released, []hold.Link{ib0}) || !h.up[ib0] || h.up[ib1] {
		t.Errorf("Release = %v, %v, and left %v", released, err, h.up)
	}
	if _, err := os.Stat(h.path()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no holds there should be no record: %v", err)
	}
}

func TestReleaseLeavesWhatDoesNotMatch(t *testing.T) {
	h := newHost(t, ib0, ib1)
	h.hold(ib0, ib1)
	if _, err := h.keeper().Release(func(l hold.Link) bool { return l == ib1 }); err != nil || h.up[ib0] || !h.up[ib1] {
		t.Errorf("Release = %v, and left %v", err, h.up)
	}
	h.wantHeld(ib0)
}

func TestReleaseWithoutHoldsWritesNothing(t *testing.T) {
	h := newHost(t, ib0)
	if released, err := h.keeper().Release(all); released != nil || err != nil {
		t.Errorf("Release = %v, %v", released, err)
	}
	if made, err := os.ReadDir(h.root); len(made) > 0 || err != nil {
		t.Errorf("the root has %v, %v", made, err)
	}
}

func TestHoldIsRecordedBeforeTheLinkGoesDown(t *testing.T) {
	h := newHost(t, ib0)
	var record string
	h.beforeSet = func() error {
		record = lab.ReadFile(t, h.path())
		return nil
	}
	h.hold(ib0)
	if !strings.Contains(record, `"ib0"`) {
		t.Errorf("a crash would have left this record: %q", record)
	}
}

func TestFailuresLeaveTheRecordTrue(t *testing.T) {
	h := newHost(t, ib0, ib1)
	h.hold(ib0)
	h.beforeSet = func() error { return syscall.EPERM }

	if done, err := h.keeper().Hold(ib1); done || !errors.Is(err, syscall.EPERM) {
		t.Errorf("Hold = %t, %v", done, err)
	}
	h.wantHeld(ib0)
	if released, err := h.keeper().Release(all); released != nil || !errors.Is(err, syscall.EPERM) {
		t.Errorf("Release = %v, %v", released, err)
	}
	h.wantHeld(ib0)
}

func TestAnotherInterfaceWithTheSameIndexIsNotRaised(t *testing.T) {
	h := newHost(t, ib0)
	h.hold(ib0)
	successor := hold.Link{Index: ib0.Index, GUID: ib1.GUID, Name: ib0.Name}
	h.up = map[hold.Link]bool{successor: false}

	if released, err := h.keeper().Release(all); released != nil || err != nil || h.up[successor] {
		t.Errorf("Release = %v, %v, and left %v", released, err, h.up)
	}
	h.wantHeld()
}

func TestForgetRaised(t *testing.T) {
	h := newHost(t, ib0, ib1)
	h.hold(ib0, ib1)
	h.up[ib0] = true

	raised, err := h.keeper().ForgetRaised(all)
	if err != nil || !slices.Equal(raised, []hold.Link{ib0}) || h.up[ib1] {
		t.Errorf("ForgetRaised = %v, %v, and left %v", raised, err, h.up)
	}
	h.wantHeld(ib1)
}

func TestRecordThatIsNotUnderstoodIsKept(t *testing.T) {
	for content, want := range map[string]string{
		`{"version":2,"held":[]}`: "has format 2, from a newer ipoib-agent",
		`{"version":1,"held":[{`:  "is damaged",
		``:                        "is damaged",
	} {
		h := newHost(t, ib0)
		h.writeRecord(content)
		_, holdErr := h.keeper().Hold(ib0)
		_, releaseErr := h.keeper().Release(all)
		for _, err := range []error{holdErr, releaseErr} {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), h.path()) {
				t.Errorf("with %q, got %v; want the path and %q", content, err, want)
			}
		}
		if got := lab.ReadFile(t, h.path()); got != content || !h.up[ib0] {
			t.Errorf("%q became %q, and the interfaces %v", content, got, h.up)
		}
	}
}

func TestAnyoneMayReadTheRecordWhateverTheUmask(t *testing.T) {
	h := newHost(t, ib0)
	defer syscall.Umask(syscall.Umask(0o077))
	h.hold(ib0)
	info, err := os.Stat(h.path())
	if err != nil {
		t.Fatal(err)
	}
	if got := info.Mode().Perm(); got != 0o644 {
		t.Errorf("the record's mode is %o, want 644", got)
	}
}

func TestConcurrentHoldsAreAllRecorded(t *testing.T) {
	links := make([]hold.Link, 16)
	for i := range links {
		links[i] = hold.Link{Index: i + 1, GUID: ib0.GUID}
	}
	h := newHost(t, links...)
	var holders sync.WaitGroup
	for _, l := range links {
		holders.Go(func() { h.hold(l) })
	}
	holders.Wait()
	if held, err := h.keeper().During(func() {}); len(held) != len(links) || err != nil {
		t.Errorf("the record has %d of %d holds: %v", len(held), len(links), err)
	}
}
