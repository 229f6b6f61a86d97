package verdict

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// mostNamed is the largest number of interface names that one message lists.
const mostNamed = 4

// WithoutAddress returns the names of the watched interfaces that have carrier but no IP address. For a member of a
// bond, it names the bond instead, if that has no address either. A parent interface is left out if any of its children
// has an address.
func WithoutAddress(inv *host.Inventory, watched func(host.Interface) bool) (names []string) {
	n := &inv.Network
	childHasAddress := make(map[string]bool)
	for name, link := range n.Links {
		if addresses, _ := n.AddressesOf(name); len(addresses) > 0 {
			childHasAddress[link.Parent] = true
		}
	}
	for _, i := range inv.Interfaces {
		addresses, known := n.AddressesOf(i.Name)
		if !known || len(addresses) > 0 || childHasAddress[i.Name] || !i.HasCarrier() || !watched(i) {
			continue
		}
		if name := bondOrSelf(n, i.Name); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// bondOrSelf returns the name of the bond that an interface is a member of, or else the interface's own name. That is
// where the IP address should be configured.
func bondOrSelf(n *host.Network, name string) string {
	if bond := n.BondOf(name); bond != nil {
		return bond.Name
	}
	return name
}

// NoAddress warns if a watched interface has carrier, and yet no IPoIB interface or bond that is up has an IP address.
// It does not warn if some addresses could not be read, or if a child interface is up in another network namespace.
func NoAddress(inv *host.Inventory, watched func(host.Interface) bool) finding.Finding {
	if inv.Network.Setup.InContainers || len(inv.AddressesInUse()) > 0 {
		return finding.Finding{}
	}
	var ready []string
	for _, i := range inv.Interfaces {
		if _, known := inv.Network.AddressesOf(i.Name); !known {
			return finding.Finding{}
		}
		if i.HasCarrier() && watched(i) {
			ready = append(ready, i.Name)
		}
	}
	if len(ready) == 0 {
		return finding.Finding{}
	}
	verb := "has"
	if len(ready) > 1 {
		verb = "have"
	}
	return mcast.NoAddress.Warning(
		fmt.Sprintf("%s %s carrier, but IPoIB has no IP address in use on this host", text.List(ready, mostNamed), verb),
		AddressHint(inv, ready...)+". "+mcast.NoAddress.IfOnlyRDMA())
}

// AddressHint says how to give an IP address to one of the named interfaces, or to its bond. If the host already has an
// address on an interface or bond that is down, or on an empty bond, the hint is about that. Otherwise it is about the
// first named interface with a waiting DHCP client, or else the first with a network profile, or else the first of all.
func AddressHint(inv *host.Inventory, interfaces ...string) string {
	n := &inv.Network
	var names []string
	for _, name := range interfaces {
		names = append(names, bondOrSelf(n, name))
	}
	if hint := strandedAddress(inv, names[0]); hint != "" {
		return hint
	}
	for _, name := range names {
		if slices.Contains(n.Setup.DHCP, name) {
			return fmt.Sprintf("a DHCP client is waiting on %s, and has no answer. "+
				"Look at the server: it must be in this partition, "+
				"and know this host by its client identifier, since IPoIB has no Ethernet address", name)
		}
	}
	for _, name := range names {
		if profile := n.Setup.Profiles[name]; profile != "" {
			return fmt.Sprintf("%s has not given %s an address. See that it is of type infiniband and starts at boot, "+
				"and look in the network manager's log for a DHCP server that did not answer", profile, name)
		}
	}
	return firstAddressHint(n, names[0])
}

// firstAddressHint says how to configure an address for an interface or a bond that has no network profile of its
// own.
func firstAddressHint(n *host.Network, name string) string {
	classicProfile := n.Setup.Profiles[host.ClassicName]
	_, hasClassicName := n.Links[host.ClassicName]
	isBond := slices.ContainsFunc(n.Bonds, func(b host.Bond) bool { return b.Name == name })
	switch {
	case classicProfile != "" && !hasClassicName:
		return fmt.Sprintf("%s is for %s, but here the interface is called %s: correct the name in that file",
			classicProfile, host.ClassicName, name)
	case n.Setup.NetworkManager && !isBond:
		return fmt.Sprintf("`nmcli device` shows whether %s has a profile. To make one, run "+
			"`nmcli connection add type infiniband ifname %s ip4 ADDRESS/PREFIX`", name, finding.ShellWord(name))
	default:
		return fmt.Sprintf("give %s an address in the host's network settings; "+
			"to try one, run `ip address add ADDRESS/PREFIX dev %s`", name, finding.ShellWord(name))
	}
}

// strandedAddress returns a hint if an IP address is configured but cannot work, because its interface or bond is
// down, or its bond has no members. Otherwise it returns "".
func strandedAddress(inv *host.Inventory, candidate string) string {
	const isDown = "%s has the address %s, but is administratively down: %s"
	for _, b := range inv.Network.Bonds {
		switch {
		case len(b.Addresses) == 0:
		case len(b.Members) == 0:
			return emptyBondHint(&b, candidate)
		case !b.Up:
			return fmt.Sprintf(isDown, b.Name, b.Addresses[0], finding.Raise(b.Name))
		}
	}
	for _, i := range inv.Interfaces {
		addresses := inv.Network.Links[i.Name].Addresses
		if len(addresses) > 0 && !i.Up && !i.Held {
			return fmt.Sprintf(isDown, i.Name, addresses[0], finding.Raise(i.Name))
		}
	}
	return ""
}

// activeBackup is the only mode in which Linux lets a bond have IPoIB members.
const activeBackup = "active-backup"

func emptyBondHint(b *host.Bond, candidate string) string {
	isEmpty := fmt.Sprintf("%s has the address %s, but the bond is empty", b.Name, b.Addresses[0])
	if b.Mode != "" && b.Mode != activeBackup {
		return fmt.Sprintf("%s. Its mode is %s, and Linux takes IPoIB members only in %s: make it again in that mode",
			isEmpty, b.Mode, activeBackup)
	}
	return fmt.Sprintf("%s. If %s belongs in it, add that as a member of type infiniband; "+
		"`dmesg` says why one was refused", isEmpty, candidate)
}

// UnusedPort returns a warning if a port seems to be unused: it has exactly one interface, which has no IP address, is
// in no bond and has never had carrier. The caller must already have found that the port is down.
func UnusedPort(inv *host.Inventory, port *mcast.Port) finding.Finding {
	var names []string
	for n := range inv.Interfaces {
		if i := &inv.Interfaces[n]; i.On(port) {
			names = append(names, i.Name)
		}
	}
	if len(names) != 1 {
		return finding.Finding{}
	}
	name := names[0]
	link := inv.Network.Links[name]
	hasNoAddress := inv.Network.AddressesKnown && len(link.Addresses) == 0
	neverHadCarrier := link.Carrier.Known && link.Carrier.Gains == 0
	if !hasNoAddress || !neverHadCarrier || inv.Network.BondOf(name) != nil {
		return finding.Finding{}
	}
	return mcast.UnusedPort.Warning(
		name+" is up, but has no address and has not had carrier since boot, so its port seems to be unused",
		fmt.Sprintf("if so, leave %s down, or add %q to `devices`. If the port should work, name it in an [[expect]]",
			name, "!"+port.String()))
}
