package memsa

import (
	"net/netip"
	"slices"

	"ipoib-agent/internal/host"
)

// An IPHost is a simulated Host whose scans also show IP addresses, bonds, carrier, and how often carrier was gained
// and lost. An interface has carrier while it is up and its port is Active, even if the port is in no broadcast group.
type IPHost struct {
	*Host
	addresses  map[string][]netip.Prefix
	bonds      []host.Bond
	carrier    map[string]host.Carrier
	neighbours []host.NeighbourTable
}

// WithIP returns the host with an IP layer, which has no address yet.
func (h *Host) WithIP() *IPHost {
	return &IPHost{Host: h, addresses: make(map[string][]netip.Prefix), carrier: make(map[string]host.Carrier)}
}

// SetAddresses replaces the IP addresses of an interface or a bond. Each is written as "10.1.0.1/16".
func (h *IPHost) SetAddresses(name string, addresses ...string) {
	defer h.change()()
	h.addresses[name] = nil
	for _, address := range addresses {
		h.addresses[name] = append(h.addresses[name], netip.MustParsePrefix(address))
	}
}

// AddBond adds a bond that is up, and sends through its first member with carrier.
func (h *IPHost) AddBond(name string, members ...string) {
	defer h.change()()
	h.bonds = append(h.bonds, host.Bond{Name: name, Mode: "active-backup", Members: members, Up: true})
}

// Flap adds one to an interface's counts of carrier losses and gains, as if carrier had gone and come back between two
// scans.
func (h *IPHost) Flap(name string) {
	defer h.change()()
	c := h.carrier[name]
	c.Gains, c.Losses = c.Gains+1, c.Losses+1
	h.carrier[name] = c
}

// SetNeighbours replaces the host's neighbour table. As in Linux, that causes no link event, so Watch does not report
// it.
func (h *IPHost) SetNeighbours(table host.NeighbourTable) {
	defer h.lock()()
	h.neighbours = []host.NeighbourTable{table}
}

// Scan lists the ports and interfaces, with their IP layer.
func (h *IPHost) Scan(watches func(device string) bool) host.Inventory {
	inv := h.Host.Scan(watches)
	defer h.lock()()
	inv.Network = host.Network{Links: make(map[string]host.Link), AddressesKnown: true, Neighbours: h.neighbours}
	var working []string
	for n := range inv.Interfaces {
		i := &inv.Interfaces[n]
		c, has := h.carrier[i.Name], i.Up && h.byID[i.Port].active()
		had := c.Gains > c.Losses
		switch {
		case has && !had:
			c.Gains++
		case had && !has:
			c.Losses++
		}
		if has {
			working = append(working, i.Name)
		}
		c.Known, i.NoCarrier = true, i.Up && !has
		link := host.Link{Addresses: h.addresses[i.Name], Carrier: c}
		first := slices.IndexFunc(inv.Interfaces, func(other host.Interface) bool { return other.Port == i.Port })
		if first != n {
			link.Parent = inv.Interfaces[first].Name
		}
		h.carrier[i.Name], inv.Network.Links[i.Name] = c, link
	}
	for _, b := range h.bonds {
		if n := slices.IndexFunc(b.Members, func(name string) bool { return slices.Contains(working, name) }); n >= 0 {
			b.Active = b.Members[n]
		}
		b.Addresses, b.NoCarrier = h.addresses[b.Name], b.Active == ""
		inv.Network.Bonds = append(inv.Network.Bonds, b)
	}
	return inv
}
