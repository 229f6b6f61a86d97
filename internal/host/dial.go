package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
	"ipoib-agent/sa/umad"
)

// Dial opens a port's umad device. Its error is a *mcast.Problem.
func (h *Linux) Dial(id mcast.PortID) (sa.Transport, error) {
	name, found := h.findUmad(id)
	if !found {
		return nil, &mcast.Problem{
			Reason:  mcast.NoUmad,
			Message: fmt.Sprintf("%s has no umad device, so the SA cannot be asked", id),
			Hint:    "load the module with `modprobe ib_umad`",
		}
	}
	path := filepath.Join(h.root, "dev/infiniband", name)
	t, err := umad.Open(path)
	switch {
	case err == nil:
		return t, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, &mcast.Problem{
			Reason:  mcast.NoUmad,
			Message: fmt.Sprintf("no permission to open %s, so the SA cannot be asked", path),
			Hint:    "run as root; `ipoib-agent status` shows the daemon's view to any user",
		}
	case errors.Is(err, fs.ErrNotExist):
		return nil, &mcast.Problem{
			Reason:  mcast.NoUmad,
			Message: path + " does not exist, so the SA cannot be asked",
			Hint:    "run on the host itself, after `modprobe ib_umad`; a container needs /dev/infiniband passed in",
		}
	default:
		return nil, &mcast.Problem{
			Reason:  mcast.NoUmad,
			Message: "the SA cannot be asked: " + err.Error(),
			Hint:    "look for the adapter's errors in `dmesg`, and reload ib_umad",
		}
	}
}

// findUmad returns the name of a port's device, such as "umad3". The numbers
// change when a driver is reloaded, so a remembered one is checked first.
func (h *Linux) findUmad(id mcast.PortID) (name string, found bool) {
	h.umadMu.Lock()
	defer h.umadMu.Unlock()
	if name, found = h.umads[id]; found && h.umadPort(name) == id {
		return name, true
	}
	entries, _ := os.ReadDir(h.class("infiniband_mad")) // absent until ib_umad is loaded
	h.umads = make(map[mcast.PortID]string)
	for _, entry := range entries {
		// Never issmN: opening that declares the port a subnet manager.
		if strings.HasPrefix(entry.Name(), "umad") {
			h.umads[h.umadPort(entry.Name())] = entry.Name()
		}
	}
	name, found = h.umads[id]
	return name, found
}

func (h *Linux) umadPort(name string) mcast.PortID {
	f := &folder{host: h, path: h.class("infiniband_mad", name)}
	return mcast.PortID{Device: value(f, "ibdev", parseText), Number: int(value(f, "port", parseNumber[uint8]))}
}
