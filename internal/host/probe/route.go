package probe

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Route is how the kernel sends to an address. The zero Route is none.
type Route struct {
	Index   int // of the interface
	Device  string
	Gateway netip.Addr // if there is one
	MTU     int        // of the interface, or less if the route says so
	VRF     string     // in which the route is; empty for the default one

	Own       bool // the address is one of this host's
	Broadcast bool // it is the broadcast address of the interface

	isIPoIB bool
}

func (r Route) isDirect() bool { return r.Index != 0 && !r.Gateway.IsValid() }

// Route asks the kernel, as `ip route get` does. If that does not lead to IPoIB, it asks
// in each VRF that has an IPoIB interface.
func (Linux) Route(to netip.Addr) (Route, error) {
	route, err := lookUp(to, to.Zone())
	if err != nil || route.isIPoIB || route.Own || to.Zone() != "" {
		return route, err
	}
	vrfs, err := vrfsWithIPoIB()
	if err != nil {
		return route, err
	}
	for _, vrf := range vrfs {
		// The default route of a VRF must not win over the route that the address really takes.
		inVRF, err := lookUp(to, vrf)
		if err == nil && inVRF.isIPoIB && (inVRF.isDirect() || route.Index == 0) {
			inVRF.VRF = vrf
			return inVRF, nil
		}
	}
	return route, nil
}

// lookUp asks for the route of a socket that is bound to a device, or to none.
func lookUp(to netip.Addr, device string) (Route, error) {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Oif: device})
	// The kernel has one error for each type of route that leads nowhere.
	errno, _ := errors.AsType[unix.Errno](err)
	if slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, errno) {
		return Route{}, nil
	}
	if err != nil || len(routes) == 0 {
		return Route{}, err
	}
	found := routes[0]
	link, err := netlink.LinkByIndex(found.LinkIndex)
	if err != nil {
		return Route{}, err
	}
	gateway, _ := netip.AddrFromSlice(found.Gw)
	route := Route{
		Index:     link.Attrs().Index,
		Device:    link.Attrs().Name,
		Gateway:   gateway.Unmap(),
		MTU:       link.Attrs().MTU,
		Own:       found.Type == unix.RTN_LOCAL,
		Broadcast: found.Type == unix.RTN_BROADCAST,
		isIPoIB:   isIPoIB(link),
	}
	if found.MTU > 0 {
		route.MTU = min(route.MTU, found.MTU)
	}
	return route, nil
}

// isIPoIB is true of a bond of IPoIB interfaces too.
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
