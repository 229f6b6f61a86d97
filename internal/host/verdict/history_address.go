package verdict

import (
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// An addressHistory has the IP addresses that an interface or a bond had when it last had any. If it has none now, a
// former address is dropped from the list once another interface or bond has an address in the same subnet.
type addressHistory []netip.Prefix

// A holder describes either an interface or a bond, so that the same code can look for lost IP addresses on both.
type holder struct {
	name       string
	index      int
	addresses  []netip.Prefix
	interfaces []string // the interface itself, or the bond's members
	// exempt is true if no address of the holder is to be reported as lost. That is so if the holder could not be read,
	// or if the agent itself has taken the interface down because of the setting `enforce`.
	exempt bool
}

func holdersOf(inv *host.Inventory) (all []holder) {
	for _, i := range inv.Interfaces {
		link, wasRead := inv.Network.Links[i.Name]
		all = append(all, holder{i.Name, i.Index, link.Addresses, []string{i.Name}, !wasRead || i.Held})
	}
	for _, bond := range inv.Network.Bonds {
		if len(bond.Members) > 0 {
			all = append(all, holder{bond.Name, bond.Index, bond.Addresses, bond.Members, false})
		}
	}
	return all
}

// ForgetAddresses forgets which IP addresses the earlier scans saw, and so ends every warning about a lost address.
func (h *History) ForgetAddresses() { h.addresses = nil }

func (h *History) seeAddresses(inv *host.Inventory, r *Recent) {
	if !inv.Network.AddressesKnown {
		return
	}
	holders := holdersOf(inv)
	var present []netip.Prefix
	for _, holder := range holders {
		present = append(present, holder.addresses...)
	}
	hasMoved := func(address netip.Prefix) bool {
		return slices.ContainsFunc(present, func(other netip.Prefix) bool { return address.Contains(other.Addr()) })
	}

	// The map is rebuilt from the interfaces and bonds of this scan. So an interface that has moved to another
	// network namespace is forgotten, and its address is not reported as lost.
	before := h.addresses
	h.addresses = make(map[int]addressHistory, len(before))
	for _, holder := range holders {
		if len(holder.addresses) > 0 {
			h.addresses[holder.index] = holder.addresses
			continue
		}
		if bond := inv.Network.BondOf(holder.name); bond != nil && len(bond.Addresses) > 0 {
			// The interface is now a member of a bond that has an address. So the loss of its own address is no
			// fault, even if the bond is in another subnet.
			continue
		}
		lost := slices.DeleteFunc(slices.Clone(before[holder.index]), hasMoved)
		h.addresses[holder.index] = lost
		if len(lost) == 0 || holder.exempt {
			continue
		}
		for _, name := range holder.interfaces {
			r.AddressLost[name] = addressLost(holder.name, lost[0])
		}
	}
}

// addressLost returns the warning that an interface or a bond has lost its IP address. The hint offers no command that
// puts the address back, since another host may have the address by now.
func addressLost(name string, address netip.Prefix) finding.Finding {
	return mcast.AddressLost.Warning(
		fmt.Sprintf("%s had the address %s, and now has none", name, address),
		"look in the network manager's log for the cause, and apply the interface's settings again. "+
			"If the address was moved or removed on purpose, reload the agent to end this warning")
}
