package host

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An Interface is an IPoIB network interface.
type Interface struct {
	mcast.Interface
	Index int // survives a rename
	PKey  sa.PKey
	MGID  sa.GID
	GUID  sa.GUID      // in its address: the port's own, or one of the port's aliases
	Port  mcast.PortID // empty if that is not known

	SharedSubnet mcast.Warning // zero unless the host's other interfaces keep this one from answering
}

// On reports whether the interface belongs to a port. Several ports can have
// one GUID, so the GUID decides only if the interface's Port is not known.
func (i *Interface) On(port *mcast.Port) bool {
	if i.Port != (mcast.PortID{}) {
		return i.Port == port.PortID
	}
	return i.GUID != 0 && i.GUID == port.GID.GUID() && !port.ManagementOnly
}

// A netdev is an Interface, with the clues to its port.
type netdev struct {
	Interface
	parent     string // its bus device; a child interface has none
	portNumber int    // on that device, though old drivers always say 1
	lowerIndex int    // the interface that a child was made on
	master     string // the bond, team or VRF that it is a member of
	carrier    Carrier
}

// netdevs reads all interfaces at once, so that several that hang cost one wait.
func (h *Linux) netdevs(ports *locator) []*netdev {
	h.mu.Lock()
	lastSeen := h.lastSeen
	h.mu.Unlock()

	entries, err := h.kernel.ReadDir(h.class("net"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		if len(lastSeen) == 0 { // not to know of any is not to have none
			lastSeen = []Interface{{Interface: mcast.Interface{Name: "ib*"}}}
		}
		var all []*netdev
		for _, i := range lastSeen {
			i.Unreadable, i.UnreadableHint = err.Error(), h.hintFor(err)
			all = append(all, &netdev{Interface: i})
		}
		return all
	}
	found := make([]*netdev, len(entries))
	var wg sync.WaitGroup
	for n, entry := range entries {
		wg.Go(func() { found[n] = h.readInterface(entry, lastSeen) })
	}
	wg.Wait()
	found = slices.DeleteFunc(found, func(d *netdev) bool { return d == nil })
	ports.locate(found)

	var all []Interface
	for _, d := range found {
		all = append(all, d.Interface)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastSeen = all
	return found
}

// readInterface returns nil for an interface that is not IPoIB's own. Where a
// file cannot be read, the interface keeps the value that it was last seen with.
func (h *Linux) readInterface(name string, lastSeen []Interface) *netdev {
	dir := h.class("net", name)
	kind, kindErr := read(h, dir+"/type", parseNumber[uint16])
	if kindErr == nil && kind != unix.ARPHRD_INFINIBAND {
		return nil
	}
	index, indexErr := read(h, dir+"/ifindex", parseNumber[uint32])
	address, addressErr := read(h, dir+"/address", parseHardwareAddress)
	broadcast, broadcastErr := read(h, dir+"/broadcast", parseHardwareAddress)
	flags, flagsErr := read(h, dir+"/flags", parseNumber[uint32])
	// A child that was made through netlink has no pkey file.
	pkey, pkeyErr := read(h, dir+"/pkey", parseNumber[sa.PKey])
	hasPKeyFile := !errors.Is(pkeyErr, fs.ErrNotExist)
	if !hasPKeyFile {
		pkeyErr = nil
	}

	d := &netdev{parent: h.parentOf(dir)}
	if err := cmp.Or(kindErr, indexErr, pkeyErr, addressErr, broadcastErr, flagsErr); err != nil {
		last, seen := findSeen(lastSeen, name, int(index))
		switch _, dirErr := h.kernel.ReadDir(dir); {
		case errors.Is(dirErr, fs.ErrNotExist) && !h.live && strings.HasPrefix(name, "ib") && h.exists(dir):
			// A copy has the link without its target. The name is all that is left.
		case errors.Is(dirErr, fs.ErrNotExist), errors.Is(dirErr, unix.ENOTDIR):
			return nil // it has just gone, or is a file such as bonding_masters
		case kindErr != nil && !seen && addressErr != nil && broadcastErr != nil:
			return nil // only IPoIB has addresses of 20 bytes
		}
		d.Index, d.GUID, d.MGID, d.PKey, d.Up, d.Port = last.Index, last.GUID, last.MGID, last.PKey, last.Up, last.Port
		d.Unreadable, d.UnreadableHint = err.Error(), h.hintFor(err)
	}
	d.Name, d.Index = name, cmp.Or(int(index), d.Index)
	if addressErr == nil {
		d.GUID = address.GUID()
	}
	d.MGID = cmp.Or(broadcast, d.MGID)
	if pkey = cmp.Or(pkey, sa.PKey(binary.BigEndian.Uint16(broadcast[4:]))); pkey != 0 {
		d.PKey = pkey.Full()
	}
	if flagsErr == nil {
		d.Up = flags&unix.IFF_UP != 0
	}

	// Old kernels put a child on the bus device too.
	lower, _ := read(h, dir+"/iflink", parseNumber[uint32])
	d.lowerIndex = int(lower)
	if d.parent != "" {
		number, _ := read(h, dir+"/dev_port", parseNumber[uint16])
		d.portNumber = int(number) + 1
	} else if !hasPKeyFile && h.isBond(dir, d) {
		return nil
	}
	h.readSettings(dir, d)
	return d
}

// findSeen finds an interface by its index, or by its name if the index is not known.
func findSeen(lastSeen []Interface, name string, index int) (Interface, bool) {
	for _, i := range lastSeen {
		if index != 0 && i.Index == index || (index == 0 || i.Index == 0) && i.Name == name {
			return i, true
		}
	}
	return Interface{}, false
}

// isBond tells a bond or team, which borrows IPoIB's type and an address, from
// a child interface. Only the child is made on one other interface.
func (h *Linux) isBond(dir string, d *netdev) bool {
	if d.lowerIndex != 0 && d.Index != 0 {
		return d.lowerIndex == d.Index
	}
	return h.exists(dir + "/bonding")
}

// readSettings reads what a decision can do without.
func (h *Linux) readSettings(dir string, d *netdev) {
	d.carrier = h.readCarrier(dir, d.Index)
	if d.Up {
		// The read fails if the interface is being taken down, which is no fault.
		// The count may then have a loss that nothing explains yet.
		carrier, err := read(h, dir+"/carrier", parseText)
		d.NoCarrier, d.carrier.Known = carrier == "0", d.carrier.Known && err == nil
	}
	mtu, _ := read(h, dir+"/mtu", parseNumber[uint32])
	d.MTU = int(mtu)
	// Netlink's children have no mode file, nor has a kernel without connected mode.
	if d.Mode, _ = read(h, dir+"/mode", parseText); d.Mode == "" && d.Index != 0 && h.live {
		link, _ := h.kernel.Link(d.Index)
		d.Mode = link.Mode
	}
	if master, err := h.kernel.ReadLink(dir + "/master"); err == nil {
		d.master = filepath.Base(master)
	}
}
