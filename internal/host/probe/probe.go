// Package probe looks at IP from this host: names, routes, neighbours and pings.
// It sends nothing but echo requests to the address that it is given, and changes
// no setting.
package probe

import (
	"context"
	"net"
	"net/netip"
	"os"
	"time"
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

// Addresses returns the addresses of a name, if any can be found.
func (Linux) Addresses(ctx context.Context, name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses
}

// Names returns the names of an address, if any can be found.
func (Linux) Names(ctx context.Context, address netip.Addr) []string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	names, _ := net.DefaultResolver.LookupAddr(ctx, address.WithZone("").String())
	return names
}
