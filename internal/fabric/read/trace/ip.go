package trace

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/ipoib"
)

// A Network gives access to the IP stack of the asking host, such as its routes and pings. Package probe has the real
// implementation.
type Network interface {
	Hostname() string
	Addresses(ctx context.Context, name string) []netip.Addr
	Names(ctx context.Context, address netip.Addr) []string
	Route(to netip.Addr) (host.Route, error)
	Contact(ctx context.Context, to netip.Addr, route host.Route) (host.Contact, error)
	Ping(ctx context.Context, to netip.Addr, route host.Route, size int) (host.Echo, error)
}

// contact finds the IP route to the target, if the target has an IP address. If the route leaves by IPoIB, it sends
// small pings to the target, and records which port answered ARP or neighbour discovery for the next hop. It returns an
// error only if the address is this host's own, or a broadcast address.
func (m Machine) contact(ctx context.Context, f *pair.Facts) error {
	ip := m.routeTo(ctx, f)
	f.IP = ip
	switch {
	case ip == nil:
		return nil
	case ip.Route.Own:
		return fmt.Errorf("%v is an address of this host", ip.Address)
	case ip.Route.Broadcast:
		return fmt.Errorf("%v is the broadcast address of %s", ip.Address, ip.Route.Device)
	case !f.IsRouted():
		return nil
	}
	f.PKey = ip.Sender.PKey
	if !ip.Sender.NoCarrier {
		ip.Small, ip.Failure = m.Network.Contact(ctx, ip.Address, ip.Route)
	}
	if ip.Small.Sent > 0 && !ip.Small.Answered {
		// Scan this host's interfaces again: the pings may have added to the neighbour table, or may be stuck in a
		// send queue.
		f.Host = m.Host.Scan(everyDevice)
	}
	f.Target.GUID = ip.Small.Neighbour.GUID
	// If the route leads through a router, the other end on this fabric is the router, and not the final host.
	if ip.ViaRouter() {
		f.Target.Hosts = m.Network.Names(ctx, ip.Route.Gateway)
	}
	return nil
}

// routeTo returns the route to the target, or nil if there is no IP address to ping. An address that the user gave is
// used as it is. For a host name, it takes the first address that is directly on an IPoIB link of this host, in a
// partition that the question covers. A target that is given as a GUID or as HOST:ADAPTER has no address.
func (m Machine) routeTo(ctx context.Context, f *pair.Facts) *pair.IP {
	look := func(address netip.Addr) *pair.IP {
		route, err := m.Network.Route(address)
		return &pair.IP{Address: address, Route: route, Failure: err, Sender: senderOf(&f.Host, route.Index)}
	}
	if f.To.Address.IsValid() {
		return look(f.To.Address)
	}
	if f.To.Host == "" || f.To.Adapter != "" {
		return nil
	}
	addresses := m.Network.Addresses(ctx, f.To.Host)
	for _, address := range addresses {
		ip := look(address)
		link := cmp.Or(ip.Sender, f.SubnetOwner(address))
		if link != nil && !ip.ViaRouter() && f.IsAbout(link.PKey) {
			return ip
		}
	}
	f.OffIPoIB = addresses
	return nil
}

// senderOf returns the IPoIB interface with the given interface index. For a bond, it returns the active member. A
// team device does not say which member is active, so a member with carrier is taken.
func senderOf(inv *host.Inventory, index int) *host.Interface {
	if index == 0 {
		return nil
	}
	var sender *host.Interface
	for n := range inv.Interfaces {
		i := &inv.Interfaces[n]
		bond := inv.Network.BondOf(i.Name)
		isMember := bond != nil && bond.Index == index
		if i.Index == index || isMember && bond.Active == i.Name {
			return i
		}
		if isMember && (sender == nil || sender.NoCarrier) {
			sender = i
		}
	}
	return sender
}

// pingFullSize sends one ping as large as the MTU allows. It stores the result in each of views, which are the facts
// as seen through each port of this host.
func (m Machine) pingFullSize(ctx context.Context, views []*pair.Facts) {
	ip := views[0].IP
	echo, err := m.Network.Ping(ctx, ip.Address, ip.Route, fullSize(views))
	if !echo.Answered && ip.ViaRouter() {
		// A router may have answered the ping by reporting a smaller path MTU. If so, ping again with that size.
		if route, routeErr := m.Network.Route(ip.Address); routeErr == nil && route.MTU < echo.Size {
			echo, err = m.Network.Ping(ctx, ip.Address, route, route.MTU)
		}
	}
	for _, view := range views {
		view.IP.Large = echo
		view.IP.Failure = err
	}
}

// fullSize returns the size of the large ping, which is usually the MTU of the route. But an interface in
// connected mode falls back to datagrams for a peer that cannot use connected mode, and those datagrams must fit
// the MTU of the group.
func fullSize(views []*pair.Facts) int {
	ip := views[0].IP
	if ip.Sender.Mode != "connected" || ip.Small.Neighbour.Connected {
		return ip.Route.MTU
	}
	mtu := ipoib.DefaultMTU
	for _, view := range views {
		if group, _ := view.Fabric.Group(view.PKey); group != nil {
			mtu = group.MTU
		}
	}
	return min(ip.Route.MTU, mtu.Bytes()-ipoib.HeaderSize)
}
