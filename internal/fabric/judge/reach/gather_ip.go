package reach

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/ipoib"
)

// contact finds the route to the address that is meant, if there is one, and the
// neighbour behind it.
func (m Machine) contact(ctx context.Context, f *Facts) error {
	if f.ip = m.routeTo(ctx, f); f.ip == nil {
		return nil
	}
	switch ip := f.ip; {
	case ip.route.Own:
		return fmt.Errorf("%v is an address of this host", ip.address)
	case ip.route.Broadcast:
		return fmt.Errorf("%v is the broadcast address of %s", ip.address, ip.route.Device)
	case !f.isRouted():
		return nil
	}
	f.PKey = f.ip.sender.PKey
	if !f.ip.sender.NoCarrier {
		f.ip.small, f.ip.failure = m.Network.Contact(ctx, f.ip.address, f.ip.route)
	}
	if f.ip.small.Sent > 0 && !f.ip.small.Answered {
		f.host = m.Host.Scan(everyDevice) // the pings may have filled the neighbour table
	}
	if f.to.guid = f.ip.small.Neighbour.GUID; f.ip.viaRouter() { // the fabric ends there
		f.to.hosts = m.Network.Names(ctx, f.ip.route.Gateway)
	}
	return nil
}

// routeTo takes an address as it is given. Of those of a name, it takes the first
// that is on IPoIB, and in the partition that was asked about.
func (m Machine) routeTo(ctx context.Context, f *Facts) *ipFacts {
	look := func(address netip.Addr) *ipFacts {
		ip := &ipFacts{address: address}
		ip.route, ip.failure = m.Network.Route(address)
		ip.sender = senderOf(&f.host, ip.route.Index)
		return ip
	}
	if f.To.Address.IsValid() {
		return look(f.To.Address)
	}
	if f.To.Host == "" {
		return nil
	}
	addresses := m.Network.Addresses(ctx, f.To.Host)
	for _, address := range addresses {
		ip := look(address)
		if on := cmp.Or(ip.sender, subnetOwner(&f.host, address)); on != nil && !ip.viaRouter() && f.isAbout(on.PKey) {
			return ip
		}
	}
	f.offIPoIB = addresses
	return nil
}

// senderOf returns the IPoIB interface of an index or, for a bond, the member in use.
func senderOf(inv *host.Inventory, index int) *host.Interface {
	var sender *host.Interface
	for n := range inv.Interfaces {
		i := &inv.Interfaces[n]
		switch bond := inv.Network.BondOf(i.Name); {
		case index == 0:
		case i.Index == index, bond != nil && bond.Index == index && bond.Active == i.Name:
			return i
		case bond != nil && bond.Index == index && (sender == nil || sender.NoCarrier): // a team names none
			sender = i
		}
	}
	return sender
}

// subnetOwner returns the IPoIB interface whose subnet, or whose bond's, has the address.
func subnetOwner(inv *host.Inventory, address netip.Addr) *host.Interface {
	for n, i := range inv.Interfaces {
		prefixes, _ := inv.Network.AddressesOf(i.Name)
		if slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) }) {
			return &inv.Interfaces[n]
		}
	}
	return nil
}

// isRouted reports whether the route leaves by IPoIB, in the partition that was asked about.
func (f *Facts) isRouted() bool {
	return f.ip.sender != nil && f.isAbout(f.ip.sender.PKey)
}

func (m Machine) pingFullSize(ctx context.Context, f *Facts) {
	ip := f.ip
	ip.large, ip.failure = m.Network.Ping(ctx, ip.address, f.fullSize())
	if ip.large.Answered || !ip.viaRouter() {
		return
	}
	// A router may just have told the kernel that the rest of the way is narrower.
	if route, err := m.Network.Route(ip.address); err == nil && route.MTU < ip.large.Size {
		ip.large, ip.failure = m.Network.Ping(ctx, ip.address, route.MTU)
	}
}

// fullSize is the interface's MTU. But connected mode sends datagrams to a peer that
// takes nothing else, and those must fit the group.
func (f *Facts) fullSize() int {
	ip, mtu := f.ip, ipoib.DefaultMTU
	if ip.sender.Mode != "connected" || ip.small.Neighbour.Connected {
		return ip.route.MTU
	}
	if len(f.partitions) > 0 && f.partitions[0].hasGroup == subnet.Yes {
		mtu = f.partitions[0].group.MTU
	}
	return min(ip.route.MTU, mtu.Bytes()-ipoib.HeaderSize)
}
