package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
	"ipoib-agent/sa/umad"
)

// Dial opens a port's umad device. Its error is a *mcast.Problem.
func (h *Host) Dial(id mcast.PortID) (sa.Transport, error) {
	problem := func(message, hint string) error {
		return &mcast.Problem{Reason: mcast.NoUmad, Message: message, Hint: hint}
	}
	const reload = "look for errors of the adapter in `dmesg`, then reload the ib_umad module"

	name, err := h.umads.find(id)
	if err != nil {
		message := fmt.Sprintf("cannot find the umad device of %s, so the SA cannot be asked: %v", id, err)
		return nil, problem(message, reload)
	}
	if name == "" {
		return nil, problem(fmt.Sprintf("%s has no umad device, so the SA cannot be asked", id),
			"load the module with `modprobe ib_umad`")
	}
	path := filepath.Join(h.root, "dev/infiniband", name)
	t, err := umad.Open(path)
	switch {
	case err == nil:
		return t, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, problem(fmt.Sprintf("no permission to open %s, so the SA cannot be asked", path),
			"run as root; any user can see what the daemon found with `ipoib-agent status`")
	case errors.Is(err, fs.ErrNotExist):
		return nil, problem(path+" does not exist, so the SA cannot be asked",
			"load the module with `modprobe ib_umad`; in a container, pass /dev/infiniband in from the host")
	default:
		return nil, problem("the SA cannot be asked: "+err.Error(), reload)
	}
}

// A umadIndex finds the umad device of a port. Sysfs maps only from a umad device to its port, so a search has to read
// the files of all umad devices. Concurrent searches share those reads. Each search returns as soon as its own device
// is found, so a device that hangs delays no other port.
type umadIndex struct {
	host *Host

	mu       sync.Mutex
	progress *sync.Cond              // signals that a read has ended
	names    map[mcast.PortID]string // each port's umad device; checked at each use, since a driver's reload renames them
	visited  map[string]bool         // the devices that were read since the last scan, or are being read
	failures map[string]error        // the error of each device's last read
	reading  int                     // how many reads are under way
}

func newUmadIndex(h *Host) *umadIndex {
	x := &umadIndex{
		host:     h,
		names:    make(map[mcast.PortID]string),
		visited:  make(map[string]bool),
		failures: make(map[string]error),
	}
	x.progress = sync.NewCond(&x.mu)
	return x
}

// find returns the name of a port's umad device, such as "umad3", or "" if it finds none. In that case, if some umad
// device could not be read, it returns that error, since the unreadable device may be the one for this port.
func (x *umadIndex) find(id mcast.PortID) (string, error) {
	x.mu.Lock()
	name := x.names[id]
	x.mu.Unlock()
	if name != "" {
		if owner, _ := x.owner(name); owner == id {
			return name, nil
		}
	}
	entries, err := x.host.kernel.ReadDir(x.host.class("infiniband_mad"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // the folder is absent until ib_umad is loaded
		return "", err
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if name != "" && x.names[id] == name { // the cached umad name is stale, so the others may be too
		clear(x.names)
		clear(x.visited)
	}
	for _, name := range entries {
		// The issm devices are left out, because opening one declares the port a subnet manager.
		if strings.HasPrefix(name, "umad") && !x.visited[name] {
			x.visited[name] = true
			x.reading++
			go x.visit(name)
		}
	}
	for x.names[id] == "" && x.reading > 0 {
		x.progress.Wait()
	}
	if name := x.names[id]; name != "" {
		return name, nil
	}
	for _, name := range entries { // report the error only of a device that is still there
		if err := x.failures[name]; err != nil {
			return "", err
		}
	}
	return "", nil
}

func (x *umadIndex) visit(name string) {
	id, err := x.owner(name)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err == nil {
		x.names[id] = name
	}
	x.failures[name] = err
	x.reading--
	x.progress.Broadcast()
}

func (x *umadIndex) owner(name string) (mcast.PortID, error) {
	f := &folder{host: x.host, path: x.host.class("infiniband_mad", name)}
	id := mcast.PortID{Device: value(f, "ibdev", parseText), Number: int(value(f, "port", parseNumber[uint8]))}
	return id, f.err
}

// expire makes the next search that finds no valid cached name read the sysfs files of every umad device again. The
// cached names are kept.
func (x *umadIndex) expire() {
	x.mu.Lock()
	defer x.mu.Unlock()
	clear(x.visited)
}
