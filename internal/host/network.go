package host

import (
	"net/netip"
	"slices"
)

// A Network has the facts that IP needs beyond the IPoIB interfaces themselves: addresses, bonds and neighbour
// tables. The zero Network means that none of this is known, and so no fault is found in it.
type Network struct {
	Links map[string]Link // one for each IPoIB interface that could be read, by its name
	Bonds []Bond          // the bonds over IPoIB, and the bonds that have no member

	AddressesKnown bool             // false if the IP addresses could not be read, as in a copy of sysfs
	Neighbours     []NeighbourTable // one for each version of IP in which IPoIB has an address

	Setup Setup // is filled in only while no IPoIB address is in use
}

// A Link has the state of one IPoIB interface that matters to IP: its IP addresses, carrier and send queues.
type Link struct {
	Addresses []netip.Prefix // the IP addresses, without link-local ones and those found to be duplicates
	Parent    string         // for a child interface, the name of its parent; otherwise empty
	Carrier   Carrier
	Sending   Sending

	// Detours and ARP are filled in only if another IPoIB interface has an address in the same IPv4 subnet.
	Detours []Detour
	ARP     ARP
}

// Carrier counts how often an interface has gained and lost carrier since the interface was created.
type Carrier struct {
	Known         bool
	Gains, Losses uint32
	// TakenDown is how often the agent has seen the interface go administratively down. The kernel counts a loss of
	// carrier each time, although nothing is wrong with the link.
	TakenDown uint32
	// PortDown says that the interface has no carrier because its port is not Active.
	PortDown bool
}

// Sending is the state of an interface's send queues.
type Sending struct {
	Timeouts uint64 // how often the kernel's watchdog has found a queue stopped for too long
	// Stalled is how many packets wait in a send queue that sent nothing while it was sampled for about a second. The
	// queues are sampled only if there have been time-outs.
	Stalled int
}

// A Detour records that packets from an IP address of one interface are routed out through another interface, Via,
// which is in the same subnet.
type Detour struct {
	Address netip.Prefix
	Via     string
}

// ARP has the sysctls that decide for which IP addresses an interface answers ARP requests.
type ARP struct {
	Known                    bool
	Ignore, Filter, RPFilter uint8 // arp_ignore, arp_filter and rp_filter
}

// A Bond describes an interface of the Linux bonding or team driver. It sends through one member, and keeps the others
// in reserve.
type Bond struct {
	Name      string
	Index     int
	Mode      string   // such as "active-backup"; empty for a team
	Members   []string // IPoIB interfaces
	Active    string   // the member in use; empty if there is none, and for a team
	Up        bool
	NoCarrier bool
	MTU       int
	Addresses []netip.Prefix
}

// A NeighbourTable is the kernel's table of the hosts that it talks to. One table
// serves all interfaces and all containers.
type NeighbourTable struct {
	IPv6       bool   `json:"ipv6"`
	Entries    int    `json:"entries"`
	Thresholds [3]int `json:"gc_thresh"`   // gc_thresh1 to gc_thresh3; the last is the most entries that the table takes
	Overflows  uint64 `json:"table_fulls"` // how often the table was full since boot
}

// NearlyFull reports whether the table has at least nine tenths of the entries that gc_thresh3 allows.
func (t *NeighbourTable) NearlyFull() bool {
	return t.Thresholds[2] > 0 && 10*t.Entries >= 9*t.Thresholds[2]
}

// Setup has what the host's network configuration shows about why no IPoIB interface or bond has an IP address in use.
type Setup struct {
	InContainers   bool              // a child of one of the interfaces is up in another network namespace
	DHCP           []string          // the interfaces and bonds on which a DHCP client waits
	Profiles       map[string]string // by interface name, the path of its network configuration file, or ""
	NetworkManager bool
}

// ClassicName is the traditional name of the first IPoIB interface. Most guides use it, so a network configuration file
// is often named after it even if the interface has another name.
const ClassicName = "ib0"

// BondOf returns the bond of which an interface is a member, or nil.
func (n *Network) BondOf(name string) *Bond {
	for i := range n.Bonds {
		if slices.Contains(n.Bonds[i].Members, name) {
			return &n.Bonds[i]
		}
	}
	return nil
}

// AddressesOf returns the IP addresses of an IPoIB interface, and those of the bond that it is a member of. known is
// false if the interface or the host's addresses could not be read.
func (n *Network) AddressesOf(name string) (all []netip.Prefix, known bool) {
	link, wasRead := n.Links[name]
	known = wasRead && n.AddressesKnown
	if bond := n.BondOf(name); bond != nil {
		return slices.Concat(link.Addresses, bond.Addresses), known
	}
	return link.Addresses, known
}

// AddressesInUse returns the IP addresses of the IPoIB interfaces that are administratively up, and of the bonds that
// are up and have members. An interface that the agent itself keeps down, because of the setting `enforce`, counts as
// up.
func (inv *Inventory) AddressesInUse() (all []netip.Prefix) {
	for _, i := range inv.Interfaces {
		if i.Up || i.Held {
			all = append(all, inv.Network.Links[i.Name].Addresses...)
		}
	}
	for _, bond := range inv.Network.Bonds {
		if bond.Up && len(bond.Members) > 0 {
			all = append(all, bond.Addresses...)
		}
	}
	return all
}
