// Package probe looks at IP from this host: names, routes, neighbours and pings.
// It sends nothing but echo requests to the address that it is given, and changes
// no setting.
package probe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A name server is often out of reach just when IPoIB is broken.
const lookupTimeout = 2 * time.Second

// Linux is the network namespace of this process.
type Linux struct{}

// Hostname returns this host's name, or "".
func (Linux) Hostname() string {
	name, _ := os.Hostname()
	return name
}

// Addresses returns those of a name, if any can be found.
func (Linux) Addresses(ctx context.Context, name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses
}

// Names returns those of an address, if any can be found.
func (Linux) Names(ctx context.Context, address netip.Addr) []string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	names, _ := net.DefaultResolver.LookupAddr(ctx, address.WithZone("").String())
	return names
}

// A Route is how the kernel sends to an address. The zero Route is none.
type Route struct {
	Index   int // of the interface
	Device  string
	Gateway netip.Addr // if there is one
	MTU     int        // of the interface, or less if the route says so

	Own, Broadcast bool // what the address is
}

// Route asks the kernel, as `ip route get` does.
func (Linux) Route(to netip.Addr) (Route, error) {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Oif: to.Zone()})
	// The kernel has one error for each type of route that leads nowhere.
	if errno, _ := errors.AsType[unix.Errno](err); slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, errno) {
		return Route{}, nil
	} else if err != nil || len(routes) == 0 {
		return Route{}, err
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return Route{}, err
	}
	found, attrs := routes[0], link.Attrs()
	r := Route{Index: attrs.Index, Device: attrs.Name, MTU: attrs.MTU, Own: found.Type == unix.RTN_LOCAL, Broadcast: found.Type == unix.RTN_BROADCAST}
	r.Gateway, _ = netip.AddrFromSlice(found.Gw)
	r.Gateway = r.Gateway.Unmap()
	if found.MTU > 0 {
		r.MTU = min(r.MTU, found.MTU)
	}
	return r, nil
}
