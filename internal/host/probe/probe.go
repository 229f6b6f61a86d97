// Package probe tests IP connectivity from this host: it looks up names, routes and neighbours, and sends pings. To the
// address under test it sends nothing but echo requests, and it changes no setting.
package probe

import (
	"context"
	"net"
	"net/netip"
	"os"
	"time"
)

// lookupTimeout limits the wait for a DNS lookup. It is short, because the name server is often out of reach when IPoIB
// is broken.
const lookupTimeout = 2 * time.Second

// Linux looks up names and routes, and sends pings, in this process's network namespace.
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
