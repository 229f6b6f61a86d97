package pair

import (
	"cmp"
	"net/netip"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/sa"
)

// IP holds this host's route to the target's IP address, the results of pinging it, and which ports answered for it.
type IP struct {
	Address netip.Addr
	Route   host.Route
	Sender  *host.Interface // the interface by which the route leaves; nil if that is not IPoIB
	Failure error           // the error that kept the remaining fields from being filled

	Small host.Contact
	Large host.Echo

	// Claimants are the ports that answered ARP or neighbour discovery for the address, as far as the SA knows them.
	Claimants map[sa.GUID]*subnet.Port
	// Owners are the ports that should answer for the next hop's IP address: those of the host whose name resolves to
	// that address, or to whose name the address resolves.
	Owners []*subnet.Port

	// PeerUses is set if the peer has not joined the broadcast group of the partition that this host's route uses, but
	// has joined that of another partition. It is the P_Key of that other partition.
	PeerUses sa.PKey
	// Solicited says whether the IPv6 solicited-node multicast group of the next hop exists. The SA is asked that
	// only if neighbour discovery gets no answer.
	Solicited subnet.Answer
}

// NextHop returns the route's gateway or, if the route has none, the target address itself.
func (ip *IP) NextHop() netip.Addr { return cmp.Or(ip.Route.Gateway, ip.Address) }

// ViaRouter reports whether the route leads through a router.
func (ip *IP) ViaRouter() bool { return ip.Route.Gateway.IsValid() }

// Claimant returns the port with this GUID that answered ARP or neighbour discovery. If the SA does not know the port,
// the result has only the GUID.
func (ip *IP) Claimant(guid sa.GUID) *subnet.Port {
	return cmp.Or(ip.Claimants[guid], &subnet.Port{GUID: guid})
}

// IsRouted reports whether the route leaves by IPoIB, in a partition that the question covers.
func (f *Facts) IsRouted() bool { return f.IP.Sender != nil && f.IsAbout(f.IP.Sender.PKey) }

// SubnetOwner returns this host's IPoIB interface whose IP subnet contains the given address, or which the address
// names as its IPv6 zone, or nil. The subnets of a bond count as those of its members.
func (f *Facts) SubnetOwner(address netip.Addr) *host.Interface {
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(address) }
	for n, i := range f.Host.Interfaces {
		prefixes, _ := f.Host.Network.AddressesOf(i.Name)
		if i.Name == address.Zone() || slices.ContainsFunc(prefixes, contains) {
			return &f.Host.Interfaces[n]
		}
	}
	return nil
}
