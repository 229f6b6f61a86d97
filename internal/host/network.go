package host

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// A Network is what lies between a host's IPoIB interfaces and IP. Of the zero
// Network nothing is known, and so nothing is found wrong with it.
type Network struct {
	Links map[string]Link // of each IPoIB interface that could be read, by its name
	Bonds []Bond          // those over IPoIB, and those that have no member

	AddressesKnown bool             // false for a copy of sysfs
	Neighbours     []NeighbourTable // of each version of IP in which IPoIB has an address

	Setup Setup // read only while IPoIB has no address
}

// A Link is the upper side of an IPoIB interface.
type Link struct {
	Addresses []netip.Prefix // without those that are link-local
	Parent    string         // the interface that a child was made on
	Carrier   Carrier
	Detours   []Detour
	ARP       ARP
}

// A Detour is an address whose packets leave through another interface of its subnet.
type Detour struct {
	Address netip.Prefix
	Via     string
}

// ARP has the sysctls that decide for which addresses an interface answers.
type ARP struct {
	Known                    bool
	Ignore, Filter, RPFilter uint8 // arp_ignore, arp_filter and rp_filter
}

// usable reports whether other hosts can be expected to use an address.
func (a Address) usable() bool {
	return a.Prefix.IsValid() && !a.Prefix.Addr().IsLinkLocalUnicast() && a.Flags&unix.IFA_F_DADFAILED == 0
}

// addresses returns the usable addresses of all interfaces, by their index.
func (h *Linux) addresses(found []*netdev) (byIndex map[int][]netip.Prefix, known bool) {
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

func (h *Linux) readNetwork(inv *Inventory, found []*netdev, addresses map[int][]netip.Prefix, known bool) {
	n := &inv.Network
	*n = Network{Links: make(map[string]Link, len(found)), Bonds: h.readBonds(found, addresses), AddressesKnown: known}
	byIndex := make(map[int]*netdev, len(found))
	for _, d := range found {
		byIndex[d.Index] = d
	}
	own := make(map[int][]netip.Prefix)
	for _, d := range found {
		own[d.Index] = addresses[d.Index]
		if d.Unreadable != "" {
			continue
		}
		link := Link{Addresses: addresses[d.Index], Carrier: d.carrier}
		// In a container, the index of the lower interface is one of the host's.
		if lower := byIndex[d.lowerIndex]; lower != nil && lower != d && lower.Port == d.Port {
			link.Parent = lower.Name
		}
		n.Links[d.Name] = link
	}
	for _, b := range n.Bonds {
		own[b.Index] = b.Addresses
	}
	h.mu.Lock()
	h.lastAddresses = own
	h.mu.Unlock()

	if inUse := addressesInUse(inv); len(inUse) > 0 {
		n.Neighbours = h.readNeighbours(inUse)
	} else if known {
		n.Setup = h.readSetup(inv.Interfaces, n.Bonds)
	}
}

// AddressesOf returns the addresses of an interface and of its bond, and whether they are known.
func (n *Network) AddressesOf(name string) (all []netip.Prefix, known bool) {
	link, read := n.Links[name]
	if b := n.BondOf(name); b != nil {
		return slices.Concat(link.Addresses, b.Addresses), read && n.AddressesKnown
	}
	return link.Addresses, read && n.AddressesKnown
}

// addressesInUse returns the addresses of the IPoIB interfaces that are up, and of the bonds over IPoIB that are.
func addressesInUse(inv *Inventory) (all []netip.Prefix) {
	for _, i := range inv.Interfaces {
		if i.Up || i.Held {
			all = append(all, inv.Network.Links[i.Name].Addresses...)
		}
	}
	for _, b := range inv.Network.Bonds {
		if b.Up && len(b.Members) > 0 {
			all = append(all, b.Addresses...)
		}
	}
	return all
}

func (i *Interface) hasCarrier() bool { return i.Up && !i.NoCarrier }
