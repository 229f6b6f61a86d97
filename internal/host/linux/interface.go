package linux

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

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A netdev is an IPoIB interface during a scan. Besides the host.Interface, it has the facts from which its port is
// found, and those from which its host.Link is built.
type netdev struct {
	host.Interface
	parent     string // the interface's bus device, such as a PCI address; a child usually has none
	portNumber int    // the number of the port on the adapter; old drivers always report 1
	lowerIndex int    // for a child interface, the kernel's index of its parent
	master     string // the bond, team or VRF of which the interface is a member
	carrier    host.Carrier
	sending    host.Sending
}

func interfacesOf(found []*netdev) (all []host.Interface) {
	for _, d := range found {
		all = append(all, d.Interface)
	}
	return all
}

func (h *Host) lastScanned() []host.Interface {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastInterfaces
}

// netdevs returns the host's IPoIB interfaces. It reads them in parallel, so that several interfaces whose sysfs files
// hang cost only one timeout.
func (h *Host) netdevs(ports *locator) []*netdev {
	lastSeen := h.lastScanned()
	entries, err := h.kernel.ReadDir(h.class("net"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return h.allUnreadable(lastSeen, err)
	}
	found := make([]*netdev, len(entries))
	var wg sync.WaitGroup
	for n, entry := range entries {
		wg.Go(func() { found[n] = h.readInterface(entry, lastSeen) })
	}
	wg.Wait()
	found = slices.DeleteFunc(found, func(d *netdev) bool { return d == nil })
	ports.locate(found)
	for _, d := range found {
		if d.NoCarrier && ports.watched[d.Port.Device] {
			wg.Go(func() { d.carrier.PortDown = h.portIsDown(d.Port) })
		}
	}
	wg.Wait()

	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastInterfaces = interfacesOf(found)
	return found
}

// allUnreadable is used when the host's interfaces cannot be listed. It returns those of the last scan, each marked
// as unreadable. If there were none, it returns one made-up interface "ib*", so that the host does not seem to have
// no IPoIB.
func (h *Host) allUnreadable(lastSeen []host.Interface, cause error) (all []*netdev) {
	if len(lastSeen) == 0 {
		lastSeen = []host.Interface{{Interface: mcast.Interface{Name: "ib*"}}}
	}
	for _, i := range lastSeen {
		i.Unreadable = cause.Error()
		i.UnreadableHint = h.hintFor(cause)
		all = append(all, &netdev{Interface: i})
	}
	return all
}

// readInterface reads one network interface. It returns nil if that is not an IPoIB interface, or is a bond of such
// interfaces. If an essential sysfs file, such as the address or the flags, cannot be read, the interface is marked
// Unreadable and keeps the value that the last scan found.
func (h *Host) readInterface(name string, lastSeen []host.Interface) *netdev {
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
		// Even if the file "type" cannot be read, a hardware address of 20 bytes shows that the interface is
		// IPoIB.
		seemsIPoIB := kindErr == nil || seen || addressErr == nil || broadcastErr == nil
		if !h.isThere(dir, seemsIPoIB) {
			return nil
		}
		d.Interface = host.Interface{
			Interface: mcast.Interface{Up: last.Up, Unreadable: err.Error(), UnreadableHint: h.hintFor(err)},
			Index:     last.Index,
			PKey:      last.PKey,
			MGID:      last.MGID,
			GUID:      last.GUID,
			Port:      last.Port,
		}
	}
	d.Name = name
	d.Index = cmp.Or(int(index), d.Index)
	d.MGID = cmp.Or(broadcast, d.MGID)
	if addressErr == nil {
		d.GUID = address.GUID()
	}
	if key := cmp.Or(pkey, sa.PKey(binary.BigEndian.Uint16(broadcast[4:]))); key != 0 {
		d.PKey = key.Full()
	}
	if flagsErr == nil {
		d.Up = flags&unix.IFF_UP != 0
	}

	// Old kernels show a child interface under the bus device, like its parent. So iflink, which has the parent's
	// index, is read even for an interface that has a bus device.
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

// isThere reports whether an entry of /sys/class/net whose files could not be read should still be listed as an IPoIB
// interface.
func (h *Host) isThere(dir string, seemsIPoIB bool) bool {
	_, err := h.kernel.ReadDir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// On a live host, a missing folder means that the interface has just been removed. A copy of sysfs may have
		// the symbolic link without its target. Then only a name that starts with "ib" shows an IPoIB interface.
		return !h.live && strings.HasPrefix(filepath.Base(dir), "ib") && h.exists(dir)
	case errors.Is(err, unix.ENOTDIR):
		return false // it is a file, such as bonding_masters
	default:
		return seemsIPoIB
	}
}

// findSeen looks for an interface among those of the last scan. It matches by index, or by name if an index is not
// known.
func findSeen(lastSeen []host.Interface, name string, index int) (host.Interface, bool) {
	for _, i := range lastSeen {
		indexesKnown := index != 0 && i.Index != 0
		if indexesKnown && i.Index == index || !indexesKnown && i.Name == name {
			return i, true
		}
	}
	return host.Interface{}, false
}

// isBond reports whether an interface of IPoIB's type is a bond or a team, which takes that type and its hardware
// address from a member. A child interface has its parent's index in iflink, whereas a bond has its own.
func (h *Host) isBond(dir string, d *netdev) bool {
	if d.lowerIndex != 0 && d.Index != 0 {
		return d.lowerIndex == d.Index
	}
	return h.exists(dir + "/bonding")
}

// readSettings reads an interface's carrier, send queues, MTU, mode and master. It ignores errors, since the decision
// whether to join a group does not need these.
func (h *Host) readSettings(dir string, d *netdev) {
	h.readCarrier(dir, d)
	if d.Up {
		d.sending = h.readSending(dir, d.Index)
	}
	mtu, _ := read(h, dir+"/mtu", parseNumber[uint32])
	d.MTU = int(mtu)
	d.Mode, _ = read(h, dir+"/mode", parseText)
	// A child that was made through netlink has no mode file. Nor has any interface, if the kernel lacks connected mode.
	if d.Mode == "" && d.Index != 0 && h.live {
		link, _ := h.kernel.Link(d.Index)
		d.Mode = link.Mode
	}
	if master, err := h.kernel.ReadLink(dir + "/master"); err == nil {
		d.master = filepath.Base(master)
	}
}
