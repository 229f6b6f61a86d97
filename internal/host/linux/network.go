package linux

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
)

// usable reports whether other hosts can be expected to use an IP address: it is valid, is not link-local, and has not
// failed duplicate address detection.
func (a Address) usable() bool {
	return a.Prefix.IsValid() && !a.Prefix.Addr().IsLinkLocalUnicast() && a.Flags&unix.IFA_F_DADFAILED == 0
}

// readAddresses returns the IP addresses of all interfaces by interface index, without link-local and duplicate ones.
// known is false if the read fails or is skipped, as it is for a copy of sysfs or if found has no IPoIB interface.
func (h *Host) readAddresses(found []*netdev) (byIndex map[int][]netip.Prefix, known bool) {
	if !h.live || len(found) == 0 {
		return nil, false
	}
	list, err := h.kernel.Addresses()
	byIndex = make(map[int][]netip.Prefix)
	for _, a := range list {
		if a.usable() {
			byIndex[a.Index] = append(byIndex[a.Index], a.Prefix)
		}
	}
	return byIndex, err == nil
}

// readNetwork fills in inv.Network with the IP addresses and bonds of the IPoIB interfaces in found. If an address is
// in use, it also reads the kernel's neighbour tables; if none is, it looks for the reason.
func (h *Host) readNetwork(inv *host.Inventory, found []*netdev) {
	addresses, known := h.readAddresses(found)
	inv.Network = host.Network{
		Links:          linksOf(found, addresses),
		Bonds:          h.readBonds(found, addresses),
		AddressesKnown: known,
	}
	h.rememberAddresses(inv, addresses)
	h.readSharedSubnets(inv, addresses)
	if inUse := inv.AddressesInUse(); len(inUse) > 0 {
		inv.Network.Neighbours = h.readNeighbourTables(inUse)
	} else if known {
		inv.Network.Setup = h.readSetup(inv.Interfaces, inv.Network.Bonds)
	}
}

func linksOf(found []*netdev, addresses map[int][]netip.Prefix) map[string]host.Link {
	byIndex := make(map[int]*netdev, len(found))
	for _, d := range found {
		byIndex[d.Index] = d
	}
	links := make(map[string]host.Link, len(found))
	for _, d := range found {
		if d.Unreadable != "" {
			continue
		}
		link := host.Link{Addresses: addresses[d.Index], Carrier: d.carrier, Sending: d.sending}
		// In a container, a child's lowerIndex belongs to the host's namespace, and may match an unrelated interface
		// here. So that interface counts as the parent only if it is on the same port.
		if lower := byIndex[d.lowerIndex]; lower != nil && lower != d && lower.Port == d.Port {
			link.Parent = lower.Name
		}
		links[d.Name] = link
	}
	return links
}

// rememberAddresses stores the IP addresses of the IPoIB interfaces and bonds. Watch compares each address event with
// them, to tell whether an address was really added or removed.
func (h *Host) rememberAddresses(inv *host.Inventory, addresses map[int][]netip.Prefix) {
	own := make(map[int][]netip.Prefix)
	for _, i := range inv.Interfaces {
		own[i.Index] = addresses[i.Index]
	}
	for _, b := range inv.Network.Bonds {
		own[b.Index] = b.Addresses
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastAddresses = own
}
