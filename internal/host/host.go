// Package host is the Linux machine that the agent runs on: its ports,
// interfaces and PCIe links from sysfs, and link events and control through netlink.
package host

import (
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An Inventory is what a host has at one moment.
type Inventory struct {
	Ports      []mcast.PortID
	Virtual    map[string]bool // the devices that are SR-IOV virtual functions, watched or not
	Interfaces []Interface
	Problem    *mcast.Problem // why there are no ports
	Unwatched  []mcast.PortID // the ports of the other devices, of any link layer
	Network    Network

	Kernel   string            // its release; empty if not known
	Firmware map[string]string // of each watched adapter that tells
}

// Detail is the part of a port that is slow to read and seldom changes.
type Detail struct {
	PKeys      []sa.PKey // the table, at least as far as the keys asked for
	Unreadable string    // why PKeys stops short
	PCIe       []Hop
}

// Linux is a host as its sysfs shows it.
type Linux struct {
	root   string
	live   bool // root is no copy, so netlink describes the same host
	kernel Kernel
	umads  *umadIndex

	mu            sync.Mutex
	lastSeen      []Interface            // by the last scan
	lastAddresses map[int][]netip.Prefix // by the last scan, of each IPoIB interface and bond
	takenDown     map[int]uint32         // how often Watch saw each interface taken down
}

// New returns the host whose sys and dev folders are in root.
func New(root string) *Linux { return On(RunningKernel(), root) }

// On is New for a host that is read through another Kernel.
func On(kernel Kernel, root string) *Linux {
	h := &Linux{root: root, live: filepath.Clean(root) == "/", kernel: kernel, takenDown: make(map[int]uint32)}
	h.umads = newUmadIndex(h)
	return h
}

func (h *Linux) class(elem ...string) string {
	return filepath.Join(h.root, "sys/class", filepath.Join(elem...))
}

// A device is an RDMA device as one scan found it.
type device struct {
	name    string
	parent  string // its bus device, if it has one
	ports   []mcast.PortID
	watched bool
}

// Scan lists the ports of the devices that are watched, and all IPoIB
// interfaces. An interface that cannot be read stays in the list, with what was
// last known of it and the cause in Unreadable.
func (h *Linux) Scan(watches func(device string) bool) Inventory {
	inv := Inventory{Virtual: make(map[string]bool), Kernel: h.kernelRelease(), Firmware: make(map[string]string)}
	entries, err := h.kernel.ReadDir(h.class("infiniband"))
	devices := make([]device, len(entries))
	for n, name := range entries {
		d := device{name: name, parent: h.parentOf(h.class("infiniband", name)), ports: h.portsOf(name), watched: watches(name)}
		devices[n] = d
		if d.watched {
			inv.Ports = append(inv.Ports, d.ports...)
		} else {
			inv.Unwatched = append(inv.Unwatched, d.ports...)
		}
		if h.isVirtual(name) {
			inv.Virtual[name] = true
		} else if d.watched {
			if version, err := read(h, h.class("infiniband", name, "fw_ver"), parseText); err == nil {
				inv.Firmware[name] = version
			}
		}
	}
	slices.SortFunc(inv.Ports, mcast.PortID.Compare)
	if len(inv.Ports) == 0 {
		inv.Problem = h.whyNoPorts(entries, err)
	}
	found := h.netdevs(newLocator(h, devices))
	for _, d := range found {
		inv.Interfaces = append(inv.Interfaces, d.Interface)
	}
	addresses, known := h.addresses(found)
	h.markSharedSubnets(inv.Interfaces, addresses)
	h.readNetwork(&inv, found, addresses, known)
	h.umads.expire() // a device may have been renamed
	return inv
}

// ScanPhysical scans a host without its virtual functions, and reads no file of
// their ports. A scan that watches nothing tells which devices they are.
func ScanPhysical(scan func(watches func(device string) bool) Inventory, watches func(device string) bool) Inventory {
	virtual := scan(func(string) bool { return false }).Virtual
	inv := scan(func(device string) bool { return !virtual[device] && watches(device) })
	// A function may have come between the two scans.
	inv.Ports = slices.DeleteFunc(inv.Ports, func(id mcast.PortID) bool { return inv.Virtual[id.Device] })
	return inv
}

func (h *Linux) portsOf(device string) []mcast.PortID {
	entries, err := h.kernel.ReadDir(h.class("infiniband", device, "ports"))
	if err != nil {
		return []mcast.PortID{{Device: device, Number: 1}} // to be reported as unreadable, rather than vanish
	}
	var ports []mcast.PortID
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry); err == nil {
			ports = append(ports, mcast.PortID{Device: device, Number: n})
		}
	}
	return ports
}

// isVirtual reports whether a device is an SR-IOV function of one of this
// host's adapters. In a virtual machine, such a function counts as an adapter.
func (h *Linux) isVirtual(device string) bool {
	return h.exists(h.class("infiniband", device, "device/physfn"))
}

func (h *Linux) whyNoPorts(devices []string, err error) *mcast.Problem {
	switch {
	case len(devices) > 0:
		return &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the devices setting matches no RDMA device of this host, such as " + devices[0],
			Hint:    "correct `devices` in the configuration. It takes the names of adapters, as `ibstat -l` lists them, not those of interfaces",
		}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return &mcast.Problem{
			Reason:  mcast.Unreadable,
			Message: "cannot list the RDMA devices: " + err.Error(),
			Hint:    "run as a user who may read /sys/class/infiniband",
		}
	default:
		return &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the host has no RDMA device in " + h.class("infiniband"),
			Hint:    "if `lspci` shows an adapter, load its driver (for ConnectX-4 and later, `modprobe mlx5_ib`)",
		}
	}
}

// parentOf returns the name of the bus device behind a class device, if it has
// one. It reads only the links, since a copied tree may lack their targets.
func (h *Linux) parentOf(dir string) string {
	parent, err := h.kernel.ReadLink(filepath.Join(dir, "device"))
	if err != nil {
		return ""
	}
	home, _ := h.kernel.ReadLink(dir)
	return filepath.Base(filepath.Join(home, parent))
}
