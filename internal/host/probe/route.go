package probe

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
)

// Route looks up the kernel's route to an IP address, as `ip route get` does, and returns the zero Route if there is
// none. If the route does not use an IPoIB interface, it also looks in each VRF that has one, unless the address is
// this host's own or has an IPv6 zone.
func (Linux) Route(to netip.Addr) (host.Route, error) {
	route, err := lookUp(to, to.Zone())
	if err != nil || route.IsIPoIB || route.Own || to.Zone() != "" {
		return route, err
	}
	vrfs, err := vrfsWithIPoIB()
	if err != nil {
		return route, err
	}
	for _, vrf := range vrfs {
		// A VRF's default route matches any address. So a VRF's route through a gateway is used only if the lookup
		// outside the VRFs found no route.
		inVRF, err := lookUp(to, vrf)
		if err == nil && inVRF.IsIPoIB && (!inVRF.Gateway.IsValid() || route.Index == 0) {
			inVRF.VRF = vrf
			return inVRF, nil
		}
	}
	return route, nil
}

// lookUp asks the kernel for the route to an address. If device is not empty, the result is the route that a socket
// bound to that interface or VRF would use.
func lookUp(to netip.Addr, device string) (host.Route, error) {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Oif: device})
	// These errors all mean that there is no usable route. The kernel returns them for a missing route, and for routes
	// of the types unreachable, prohibit and blackhole.
	errno, _ := errors.AsType[unix.Errno](err)
	if slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, errno) {
		return host.Route{}, nil
	}
	if err != nil || len(routes) == 0 {
		return host.Route{}, err
	}
	found := routes[0]
	link, err := netlink.LinkByIndex(found.LinkIndex)
	if err != nil {
		return host.Route{}, err
	}
	gateway, _ := netip.AddrFromSlice(found.Gw)
	route := host.Route{
		Index:     link.Attrs().Index,
		Device:    link.Attrs().Name,
		Gateway:   gateway.Unmap(),
		MTU:       link.Attrs().MTU,
		Own:       found.Type == unix.RTN_LOCAL,
		Broadcast: found.Type == unix.RTN_BROADCAST,
		IsIPoIB:   isIPoIB(link),
	}
	if found.MTU > 0 {
		route.MTU = min(route.MTU, found.MTU)
	}
	return route, nil
}

// isIPoIB reports whether a link is an IPoIB interface or a bond of IPoIB interfaces.
func isIPoIB(link netlink.Link) bool { return link.Attrs().EncapType == "infiniband" }

func vrfsWithIPoIB() ([]string, error) {
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	var names []string
	for _, vrf := range links {
		isMember := func(link netlink.Link) bool { return isIPoIB(link) && link.Attrs().MasterIndex == vrf.Attrs().Index }
		if vrf.Type() == "vrf" && slices.ContainsFunc(links, isMember) {
			names = append(names, vrf.Attrs().Name)
		}
	}
	return names, nil
}
