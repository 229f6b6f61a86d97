package linux

import (
	"net/netip"
	"path/filepath"
	"slices"

	"ipoib-agent/internal/host"
)

// readSharedSubnets finds the IPoIB interfaces whose packets would leave through another IPoIB interface, and records
// that in their Detours. It also reads the ARP sysctls of each interface that is part of a detour, or shares an IP
// subnet with another. Linux sends all of a subnet's traffic through one interface, unless routing rules say otherwise.
// Only IPv4 has the ARP settings, so IPv6 is left out.
func (h *Host) readSharedSubnets(inv *host.Inventory, addresses map[int][]netip.Prefix) {
	up := make(map[int]string) // the names of the interfaces that are up, by their index
	for _, i := range inv.Interfaces {
		if i.Up && i.Unreadable == "" {
			up[i.Index] = i.Name
		}
	}
	if len(up) < 2 {
		return
	}
	links := inv.Network.Links
	sharing := inSameSubnet(up, addresses)
	routes := routeReader{host: h, up: up, addresses: addresses, local: setOf(addresses)}
	for index, name := range up {
		link := links[name]
		link.Detours = routes.detoursOf(index)
		links[name] = link
		for _, detour := range link.Detours {
			sharing[name] = true
			sharing[detour.Via] = true
		}
	}
	for name := range sharing {
		link := links[name]
		link.ARP = h.readARP(name)
		links[name] = link
	}
}

// inSameSubnet returns the names of the interfaces that share an IPv4 subnet with another of the given interfaces.
func inSameSubnet(names map[int]string, addresses map[int][]netip.Prefix) map[string]bool {
	sharing := make(map[string]bool)
	firstIn := make(map[netip.Prefix]string)
	for index, name := range names {
		for _, address := range addresses[index] {
			first, isTaken := firstIn[address.Masked()]
			if !isTaken {
				firstIn[address.Masked()] = name
			} else if first != name && address.Addr().Is4() {
				sharing[first] = true
				sharing[name] = true
			}
		}
	}
	return sharing
}

func setOf(addresses map[int][]netip.Prefix) map[netip.Addr]bool {
	set := make(map[netip.Addr]bool)
	for _, list := range addresses {
		for _, address := range list {
			set[address.Addr()] = true
		}
	}
	return set
}

// A routeReader asks the kernel through which interface packets would leave that have one of this host's IP addresses
// as their source.
type routeReader struct {
	host      *Host
	up        map[int]string
	addresses map[int][]netip.Prefix
	// local has every IP address of this host, so that none of them is taken for a peer's.
	local map[netip.Addr]bool
}

func (r routeReader) detoursOf(index int) (detours []host.Detour) {
	for _, address := range r.addresses[index] {
		if !address.Addr().Is4() {
			continue
		}
		peer, found := nearestPeer(address, r.local)
		if !found {
			continue
		}
		exit := r.exitFor(index, address.Addr(), peer)
		via, isIPoIB := r.up[exit]
		// A route through another interface counts as a detour only if that interface's subnet is at least as wide as
		// this one's. A narrower subnet means that somebody has chosen the route on purpose.
		covers := func(other netip.Prefix) bool { return other.Bits() <= address.Bits() && other.Contains(peer) }
		if isIPoIB && exit != index && slices.ContainsFunc(r.addresses[exit], covers) {
			detours = append(detours, host.Detour{Address: address, Via: via})
		}
	}
	return detours
}

// exitFor returns the index of the interface through which a packet with the given addresses would leave, or 0 if that
// is not known. owner is the index of the interface that has the source address. The kernel does the route lookup, so
// all policy rules and routing tables apply. No packet is sent.
func (r routeReader) exitFor(owner int, from, to netip.Addr) int {
	link, err := r.host.kernel.Link(owner)
	if err != nil {
		return 0
	}
	exit, _ := r.host.kernel.Route(from, to, link.Master)
	return exit
}

// nearestPeer returns an address that another host of the subnet could have, for use in a route lookup. It chooses
// one close to this host's own address, since a site may route different parts of a subnet differently.
func nearestPeer(address netip.Prefix, local map[netip.Addr]bool) (peer netip.Addr, found bool) {
	for flip := 1; flip < 256; flip++ {
		b := address.Addr().As4()
		b[3] ^= byte(flip)
		peer = netip.AddrFrom4(b)
		// The subnet's first and last address belong to no host.
		if address.Contains(peer.Prev()) && address.Contains(peer.Next()) && !local[peer] {
			return peer, true
		}
	}
	return netip.Addr{}, false
}

func (h *Host) readARP(name string) host.ARP {
	ignore, known := h.ipv4Setting(name, "arp_ignore")
	filter, _ := h.ipv4Setting(name, "arp_filter")
	reversePath, _ := h.ipv4Setting(name, "rp_filter")
	return host.ARP{Known: known, Ignore: ignore, Filter: filter, RPFilter: reversePath}
}

// ipv4Setting returns the value of a sysctl that is in force: the interface's own or that
// of "all", whichever is higher. Netlink does not tell the ARP settings of "all".
func (h *Host) ipv4Setting(name, setting string) (highest uint8, known bool) {
	known = true
	for _, scope := range []string{"all", name} {
		n, err := read(h, filepath.Join(h.root, "proc/sys/net/ipv4/conf", scope, setting), parseNumber[uint8])
		highest = max(highest, n)
		known = known && err == nil
	}
	return highest, known
}
