package host

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"ipoib-agent/mcast"
)

// Linux sends all of a subnet's traffic through one interface, unless routing
// rules say otherwise. Mostly the subnet's other interfaces work all the same.
// This file finds the cases in which they do not. Only IPv4 has the ARP settings.

// markSharedSubnets sets SharedSubnet. What cannot be read gives no warning.
func (h *Linux) markSharedSubnets(all []Interface, addresses map[int][]netip.Prefix) {
	up := make(map[int]Interface)
	for _, i := range all {
		if i.Up && i.Unreadable == "" {
			up[i.Index] = i
		}
	}
	if len(up) < 2 {
		return
	}
	warnings := make(map[int]mcast.Warning)
	for _, d := range slices.Backward(h.findDetours(up, addresses)) { // so that an interface's first address is named
		if warning, fails := h.judgeDetour(d); fails {
			warnings[d.owner.Index] = warning
		}
	}
	for n, i := range all {
		all[n].SharedSubnet = warnings[i.Index]
	}
}

// A detour is an address whose packets leave through another interface of its subnet.
type detour struct {
	address    netip.Prefix
	owner, via Interface
}

func (h *Linux) findDetours(up map[int]Interface, addresses map[int][]netip.Prefix) []detour {
	local := make(map[netip.Addr]bool)
	for _, list := range addresses {
		for _, address := range list {
			local[address.Addr()] = true
		}
	}

	var detours []detour
	for index, owner := range up {
		for _, address := range addresses[index] {
			if !address.Addr().Is4() {
				continue
			}
			peer, found := nearestPeer(address, local)
			if !found {
				continue
			}
			via, isIPoIB := up[h.exitFor(index, address.Addr(), peer)]
			// A narrower subnet on the other interface is a route that someone meant.
			covers := func(other netip.Prefix) bool { return other.Bits() <= address.Bits() && other.Contains(peer) }
			if isIPoIB && via.Index != index && slices.ContainsFunc(addresses[via.Index], covers) {
				detours = append(detours, detour{address, owner, via})
			}
		}
	}
	return detours
}

// nearestPeer returns an address that another host of the subnet could have. It
// is a near one, since a site may route each part of a subnet in its own way.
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

// exitFor asks the kernel through which interface a packet would leave, so every
// rule and table counts. It returns 0 if that is not known. No packet is sent.
func (h *Linux) exitFor(owner int, from, to netip.Addr) int {
	link, err := h.kernel.Link(owner)
	if err != nil {
		return 0
	}
	exit, _ := h.kernel.Route(from, to, link.Master)
	return exit
}

// judgeDetour follows the kernel's arp_process.
func (h *Linux) judgeDetour(d detour) (_ mcast.Warning, fails bool) {
	var effect string
	switch filter := h.arpFilterOf(d.owner.Name); {
	case d.via.PKey != d.owner.PKey:
		effect = fmt.Sprintf("%s is in another partition (%s), so they are lost", d.via.Name, d.via.PKey)
	case d.via.NoCarrier && !d.owner.NoCarrier:
		effect = fmt.Sprintf("%s has no carrier, so they are lost", d.via.Name)
	case filter == "":
		return mcast.Warning{}, false
	case slices.Contains([]uint8{1, 2, 8}, h.ipv4Setting(d.via.Name, "arp_ignore")): // it answers at most for itself
		effect = fmt.Sprintf("with %s, %s then does not answer ARP, so other hosts cannot reach that address", filter, d.owner.Name)
	default:
		effect = fmt.Sprintf("with %s, %s then does not answer ARP, so %s gets all its traffic", filter, d.owner.Name, d.via.Name)
	}
	subnet, own, table := d.address.Masked(), d.address.Addr(), 1000+d.owner.Index
	return mcast.Warning{
		Code: mcast.SharedSubnet,
		Message: fmt.Sprintf("%s shares the subnet %s with %s, and packets from its address %s leave through %[3]s; %[5]s",
			d.owner.Name, subnet, d.via.Name, own, effect),
		Hint: fmt.Sprintf("give each interface its own subnet, or route by source address: "+
			"`ip route add %s dev %s table %d; ip rule add from %s table %[3]d`; "+
			"put the same route and rule in the interface's network settings, so that they last",
			subnet, d.owner.Name, table, own),
	}, true
}

// arpFilterOf names the setting, if any, that keeps an interface from answering
// a host whose route leads through another interface.
func (h *Linux) arpFilterOf(name string) string {
	switch {
	case h.ipv4Setting(name, "rp_filter") == 1: // 2 is the loose kind
		return "rp_filter = 1"
	case h.ipv4Setting(name, "arp_filter") != 0:
		return "arp_filter = 1"
	default:
		return ""
	}
}

// ipv4Setting returns the value in force: the interface's own or that of "all",
// whichever is higher. Netlink does not tell the ARP settings of "all".
func (h *Linux) ipv4Setting(name, setting string) (highest uint8) {
	for _, scope := range []string{"all", name} {
		n, _ := read(h, filepath.Join(h.root, "proc/sys/net/ipv4/conf", scope, setting), parseNumber[uint8])
		highest = max(highest, n)
	}
	return highest
}
