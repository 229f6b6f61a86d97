// Package linux reads the machine that the agent runs on: its ports, interfaces and
// PCIe links from sysfs, and its addresses and link events through netlink. It
// gathers facts, and leaves their judgement to package verdict.
package linux

import (
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// A Host reads a machine's ports, interfaces and network settings from sysfs and netlink.
type Host struct {
	root   string
	live   bool // root is this machine and not a copy of sysfs, so netlink describes the same host
	kernel Kernel
	umads  *umadIndex

	mu             sync.Mutex
	lastInterfaces []host.Interface // the interfaces as the last scan found them
	// lastAddresses has the IP addresses of each IPoIB interface and bond, by its index, as the last scan found
	// them.
	lastAddresses map[int][]netip.Prefix
	takenDown     map[int]uint32    // by interface index, how many times Watch saw it set administratively down
	subModels     map[string]string // the SMDL (sub-model) entry in the vpd file of each PCI function read so far
}

// New returns a Host that reads the directories sys and dev under root: "/" for this machine, or the path of a copy.
func New(root string) *Host { return On(RunningKernel(), root) }

// On is like New, but the Host reads through the given Kernel, such as one that replays saved answers.
func On(kernel Kernel, root string) *Host {
	h := &Host{
		root:      root,
		live:      filepath.Clean(root) == "/",
		kernel:    kernel,
		takenDown: make(map[int]uint32),
		subModels: make(map[string]string),
	}
	h.umads = newUmadIndex(h)
	return h
}

// class returns a path in /sys/class.
func (h *Host) class(elem ...string) string {
	return filepath.Join(h.root, "sys/class", filepath.Join(elem...))
}

// A device is an RDMA device as one scan found it.
type device struct {
	name    string
	parent  string // the name of the underlying bus device, such as a PCI address; "" if there is none
	ports   []mcast.PortID
	watched bool
}

// Scan returns the host's RDMA ports, all IPoIB interfaces and the network configuration. The ports of a device go into
// Inventory.Ports if watches returns true for its name, and otherwise into Unwatched. An interface that cannot be read
// stays in the list, with what was last known of it and the cause in Unreadable.
func (h *Host) Scan(watches func(device string) bool) host.Inventory {
	inv := host.Inventory{
		Kernel:   h.kernelRelease(),
		Virtual:  make(map[string]bool),
		Drivers:  make(map[string]string),
		Firmware: make(map[string]string),
	}
	names, err := h.kernel.ReadDir(h.class("infiniband"))
	devices := make([]device, len(names))
	for n, name := range names {
		devices[n] = device{
			name:    name,
			parent:  h.parentOf(h.class("infiniband", name)),
			ports:   h.portsOf(name),
			watched: watches(name),
		}
		h.addDevice(&inv, devices[n])
	}
	inv.Bridges = h.findBridges(devices, inv.Virtual)
	slices.SortFunc(inv.Ports, mcast.PortID.Compare)
	if len(inv.Ports) == 0 {
		inv.Problem = h.whyNoPorts(names, err)
	}

	found := h.netdevs(newLocator(h, devices))
	inv.Interfaces = interfacesOf(found)
	h.readNetwork(&inv, found)
	h.umads.expire() // a device may have been renamed
	return inv
}

func (h *Host) addDevice(inv *host.Inventory, d device) {
	virtual := h.IsVirtual(d.name)
	if virtual {
		inv.Virtual[d.name] = true
	}
	if !d.watched {
		inv.Unwatched = append(inv.Unwatched, d.ports...)
		return
	}
	inv.Ports = append(inv.Ports, d.ports...)
	inv.Drivers[d.name] = h.driverOf(d.name)
	if virtual {
		return
	}
	if version, err := read(h, h.class("infiniband", d.name, "fw_ver"), parseText); err == nil {
		inv.Firmware[d.name] = version
	}
}

// findBridges returns the names of the watched devices that lead to the host's NVSwitches. It reads all adapters in
// parallel, since each may take a good part of a second to give its vital product data.
func (h *Host) findBridges(devices []device, virtual map[string]bool) map[string]bool {
	isBridge := make([]bool, len(devices))
	var wg sync.WaitGroup
	for n, d := range devices {
		if d.watched && !virtual[d.name] {
			wg.Go(func() { isBridge[n] = h.isNVSwitchBridge(d.name) })
		}
	}
	wg.Wait()
	bridges := make(map[string]bool)
	for n, d := range devices {
		if isBridge[n] {
			bridges[d.name] = true
		}
	}
	return bridges
}

func (h *Host) portsOf(device string) []mcast.PortID {
	entries, err := h.kernel.ReadDir(h.class("infiniband", device, "ports"))
	if err != nil {
		// Assume one port, so that the device is reported as unreadable, and does not vanish.
		return []mcast.PortID{{Device: device, Number: 1}}
	}
	var ports []mcast.PortID
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry); err == nil {
			ports = append(ports, mcast.PortID{Device: device, Number: n})
		}
	}
	return ports
}

// IsVirtual reports whether a device is an SR-IOV virtual function of one of this host's adapters. Inside a virtual
// machine it returns false for such a function, because the physical function is not visible there.
func (h *Host) IsVirtual(device string) bool {
	return h.exists(h.class("infiniband", device, "device/physfn"))
}

func (h *Host) whyNoPorts(devices []string, err error) *mcast.Problem {
	switch {
	case len(devices) > 0:
		return &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the devices setting matches no RDMA device of this host, such as " + devices[0],
			Hint: "correct `devices` in the configuration. It takes the names of adapters, " +
				"as `ibstat -l` lists them, not those of interfaces",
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

// parentOf returns the name of the bus device, such as a PCI address, behind a folder of /sys/class, or "" if there is
// none. It reads only the symbolic links, since a copy of sysfs may lack their targets.
func (h *Host) parentOf(dir string) string {
	parent, err := h.kernel.ReadLink(filepath.Join(dir, "device"))
	if err != nil {
		return ""
	}
	home, _ := h.kernel.ReadLink(dir)
	return filepath.Base(filepath.Join(home, parent))
}
