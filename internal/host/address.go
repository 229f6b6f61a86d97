package host

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// Setup has the clues to why IPoIB has no address.
type Setup struct {
	InContainers   bool              // a child of one of the interfaces is up in another network namespace
	DHCP           []string          // the interfaces and bonds on which a DHCP client waits
	Profiles       map[string]string // the file of network settings that is named after each
	NetworkManager bool
}

// profilePaths are where network managers keep the settings of an interface. The
// files are never opened, since they may hold passwords.
var profilePaths = []string{
	"etc/NetworkManager/system-connections/%s.nmconnection",
	"etc/sysconfig/network-scripts/ifcfg-%s",
	"etc/sysconfig/network/ifcfg-%s",
	"etc/network/interfaces.d/%s",
	"run/systemd/network/10-netplan-%s.network",
	"etc/systemd/network/%s.network",
}

// classicName is what most guides call the interface, and so most profiles.
const classicName = "ib0"

func (h *Linux) readSetup(interfaces []Interface, bonds []Bond) Setup {
	indexes := make(map[string]int)
	for _, i := range interfaces {
		if i.hasCarrier() {
			indexes[i.Name] = i.Index
		}
	}
	if len(indexes) == 0 {
		return Setup{}
	}
	for _, b := range bonds {
		indexes[b.Name] = b.Index
	}
	s := Setup{Profiles: make(map[string]string), NetworkManager: h.exists(filepath.Join(h.root, "run/NetworkManager"))}
	s.Profiles[classicName] = h.profileOf(classicName)
	// Without an address, a DHCP client can only hear its server through a packet socket.
	listeners, _ := h.kernel.RawListeners()
	for name, index := range indexes {
		s.Profiles[name] = h.profileOf(name)
		if slices.Contains(listeners, index) {
			s.DHCP = append(s.DHCP, name)
		}
	}
	slices.Sort(s.DHCP)

	contained, _ := h.kernel.ContainedLinks()
	s.InContainers = slices.ContainsFunc(contained, func(address string) bool {
		gid, err := parseHardwareAddress(address)
		return err == nil && slices.ContainsFunc(interfaces, func(i Interface) bool { return i.GUID == gid.GUID() })
	})
	return s
}

func (h *Linux) profileOf(name string) string {
	for _, pattern := range profilePaths {
		if path := filepath.Join(h.root, fmt.Sprintf(pattern, name)); h.exists(path) {
			return path
		}
	}
	return ""
}

// WithoutAddress names what has carrier and no address: watched interfaces, and
// bonds in place of their members. A parent needs none, so it is named only if
// its children have none either.
func WithoutAddress(inv *Inventory, watched func(Interface) bool) (names []string) {
	n := &inv.Network
	serves := make(map[string]bool)
	for name, link := range n.Links {
		if addresses, _ := n.AddressesOf(name); len(addresses) > 0 {
			serves[link.Parent] = true
		}
	}
	for _, i := range inv.Interfaces {
		addresses, known := n.AddressesOf(i.Name)
		if !known || len(addresses) > 0 || serves[i.Name] || !i.hasCarrier() || !watched(i) {
			continue
		}
		if b := n.BondOf(i.Name); b == nil {
			names = append(names, i.Name)
		} else if !slices.Contains(names, b.Name) {
			names = append(names, b.Name)
		}
	}
	return names
}

// NoAddress warns if a watched interface has carrier, and yet IPoIB has no address
// on the whole host. Otherwise it returns the zero Warning.
func NoAddress(inv *Inventory, watched func(Interface) bool) mcast.Warning {
	n := &inv.Network
	var ready []string
	for _, i := range inv.Interfaces {
		if _, known := n.AddressesOf(i.Name); !known {
			return mcast.Warning{}
		}
		if i.hasCarrier() && watched(i) {
			ready = append(ready, i.Name)
		}
	}
	if len(ready) == 0 || n.Setup.InContainers || len(addressesInUse(inv)) > 0 {
		return mcast.Warning{}
	}
	verb := "has"
	if len(ready) > 1 {
		verb = "have"
	}
	return mcast.Warning{
		Code:    mcast.NoAddress,
		Message: fmt.Sprintf("%s %s carrier, but IPoIB has no IP address in use on this host", text.List(ready, 4), verb),
		Hint:    AddressHint(inv, ready...) + ". If the host uses only RDMA, set `ignore_warnings = [\"no_address\"]`",
	}
}

// AddressHint says how the first of some interfaces or bonds may get an address,
// or another of them if the host has a clue about that one.
func AddressHint(inv *Inventory, names ...string) string {
	n := &inv.Network
	names = slices.Clone(names)
	for at, name := range names {
		if b := n.BondOf(name); b != nil {
			names[at] = b.Name
		}
	}
	if hint := strandedAddress(inv, names[0]); hint != "" {
		return hint
	}
	for _, name := range names {
		if slices.Contains(n.Setup.DHCP, name) {
			return fmt.Sprintf("a DHCP client is waiting on %s, and has no answer. Look at the server: it must be in this partition, "+
				"and know this host by its client identifier, since IPoIB has no Ethernet address", name)
		}
	}
	for _, name := range names {
		if profile := n.Setup.Profiles[name]; profile != "" {
			return fmt.Sprintf("%s has not given %s an address. See that it is of type infiniband and starts at boot, "+
				"and look in the network manager's log for a DHCP server that did not answer", profile, name)
		}
	}
	name := names[0]
	_, hasClassicName := n.Links[classicName]
	isBond := slices.ContainsFunc(n.Bonds, func(b Bond) bool { return b.Name == name })
	switch profile := n.Setup.Profiles[classicName]; {
	case profile != "" && !hasClassicName:
		return fmt.Sprintf("%s is for %s, but here the interface is called %s: correct the name in that file", profile, classicName, name)
	case n.Setup.NetworkManager && !isBond:
		return fmt.Sprintf("`nmcli device` shows whether %s has a profile. To make one, run "+
			"`nmcli connection add type infiniband ifname %[1]s ip4 ADDRESS/PREFIX`", name)
	default:
		return fmt.Sprintf("give %s an address in the host's network settings; to try one, run `ip address add ADDRESS/PREFIX dev %[1]s`", name)
	}
}

// strandedAddress explains an address that is there, but on something that cannot use it.
func strandedAddress(inv *Inventory, candidate string) string {
	const isDown = "%s has the address %s, but is administratively down: run `ip link set %[1]s up`"
	for _, b := range inv.Network.Bonds {
		switch {
		case len(b.Addresses) == 0:
		case len(b.Members) == 0:
			hint := fmt.Sprintf("%s has the address %s, but the bond is empty. ", b.Name, b.Addresses[0])
			if mode := cmp.Or(b.Mode, activeBackup); mode != activeBackup {
				return hint + fmt.Sprintf("Its mode is %s, and Linux takes IPoIB members only in %s: make it again in that mode", mode, activeBackup)
			}
			return hint + fmt.Sprintf("If %s belongs in it, add that as a member of type infiniband; `dmesg` says why one was refused", candidate)
		case !b.Up:
			return fmt.Sprintf(isDown, b.Name, b.Addresses[0])
		}
	}
	for _, i := range inv.Interfaces {
		if addresses := inv.Network.Links[i.Name].Addresses; len(addresses) > 0 && !i.Up && !i.Held {
			return fmt.Sprintf(isDown, i.Name, addresses[0])
		}
	}
	return ""
}
