package linux

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// This file asks the running kernel about the network.

func (k *running) Addresses() ([]Address, error) {
	list, err := withPatience(k, "addresses", func() (list []netlink.Addr, err error) {
		// If the addresses change while the kernel lists them, the list may be incomplete. So try up to three times.
		for range 3 {
			list, err = netlink.AddrList(nil, netlink.FAMILY_ALL)
			if !errors.Is(err, netlink.ErrDumpInterrupted) {
				break
			}
		}
		return list, err
	})
	if err != nil {
		return nil, err
	}
	all := make([]Address, len(list))
	for n, a := range list {
		all[n] = Address{a.LinkIndex, prefixOf(a.IPNet), a.Flags}
	}
	return all, nil
}

func prefixOf(address *net.IPNet) netip.Prefix {
	prefix, _ := netip.ParsePrefix(address.String())
	return prefix
}

func (k *running) Link(index int) (info LinkInfo, _ error) {
	link, err := withPatience(k, "link "+strconv.Itoa(index), func() (netlink.Link, error) {
		return netlink.LinkByIndex(index)
	})
	if err != nil {
		return info, err
	}
	if ipoib, ok := link.(*netlink.IPoIB); ok {
		info.Mode = ipoib.Mode.String()
	}
	info.Master = link.Attrs().MasterIndex
	return info, nil
}

func (k *running) Route(from, to netip.Addr, vrf int) (int, error) {
	options := &netlink.RouteGetOptions{SrcAddr: from.AsSlice(), OifIndex: vrf, FIBMatch: true}
	routes, err := withPatience(k, "route", func() ([]netlink.Route, error) {
		return netlink.RouteGetWithOptions(to.AsSlice(), options)
	})
	if err != nil || len(routes) == 0 {
		return 0, err
	}
	return routes[0].LinkIndex, nil
}

func family(ipv6 bool) int {
	if ipv6 {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

// The types of a neighbour table's attributes (linux/neighbour.h).
const (
	ndtaThresh1 = 2
	ndtaThresh2 = 3
	ndtaThresh3 = 4
	ndtaConfig  = 5
	ndtaStats   = 7
)

// These are the byte offsets of the table's number of entries in NDTA_CONFIG, and of its count of overflows in
// NDTA_STATS.
const (
	configEntries   = 4
	statsTableFulls = 80
)

// NeighbourTable returns the size and limits of the kernel's IPv4 or IPv6 neighbour table. It uses netlink, since the
// same numbers in /proc are hidden from a container.
func (k *running) NeighbourTable(ipv6 bool) (host.NeighbourTable, error) {
	messages, err := k.dump(unix.RTM_GETNEIGHTBL, &nl.RtGenMsg{RtGenmsg: unix.RtGenmsg{Family: uint8(family(ipv6))}})
	for _, m := range messages {
		a := attributesOf(m, genericHeaderSize)
		if len(a[ndtaStats]) < statsTableFulls+8 {
			continue // this message is about one interface, not about the whole neighbour table
		}
		return host.NeighbourTable{
			IPv6:       ipv6,
			Entries:    a.number(ndtaConfig, configEntries),
			Thresholds: [3]int{a.number(ndtaThresh1, 0), a.number(ndtaThresh2, 0), a.number(ndtaThresh3, 0)},
			Overflows:  binary.NativeEndian.Uint64(a[ndtaStats][statsTableFulls:]),
		}, nil
	}
	return host.NeighbourTable{}, errors.Join(errors.New("netlink names no neighbour table"), err)
}

func (k *running) neighbours(family int) ([]netlink.Neigh, error) {
	list, err := withPatience(k, "neighbours", func() ([]netlink.Neigh, error) { return netlink.NeighList(0, family) })
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return list, nil // a busy table changes all the time, and the list is still good for counting
	}
	return list, err
}

func (k *running) FixedNeighbours(ipv6 bool) (fixed int, _ error) {
	list, err := k.neighbours(family(ipv6))
	for _, n := range list {
		if n.State&netlink.NUD_PERMANENT != 0 || n.Flags&netlink.NTF_EXT_LEARNED != 0 {
			fixed++
		}
	}
	return fixed, err
}

// These masks decide, by the state of its kernel entry, whether an IP neighbour counts as answering or as silent.
// NUD_STALE counts as answering: that neighbour has answered, and has not been needed since. NUD_INCOMPLETE counts as
// silent: a dead neighbour that is tried again and again is in that state for most of the time, and only briefly in
// NUD_FAILED.
const (
	answeringStates = netlink.NUD_REACHABLE | netlink.NUD_STALE | netlink.NUD_DELAY | netlink.NUD_PROBE
	silentStates    = netlink.NUD_INCOMPLETE | netlink.NUD_FAILED
)

func (k *running) Peers() (map[int]mcast.Peers, error) {
	list, err := k.neighbours(netlink.FAMILY_ALL)
	all := make(map[int]mcast.Peers)
	for _, n := range list {
		peers := all[n.LinkIndex]
		switch {
		case n.State&answeringStates != 0:
			peers.Answering++
		case n.State&silentStates != 0:
			peers.Silent++
		}
		all[n.LinkIndex] = peers
	}
	return all, err
}

// RawListeners returns the interface index of each IPv4 packet socket in /proc/net/packet. It does not return the
// file's text, because that has addresses in the kernel's memory, which `check --save` must not record.
func (*running) RawListeners() (indexes []int, _ error) {
	table, err := os.ReadFile("/proc/net/packet")
	for line := range strings.Lines(string(table)) {
		var socket string
		var references, kind, protocol, index int
		_, err := fmt.Sscanf(line, "%s %d %d %x %d", &socket, &references, &kind, &protocol, &index)
		if err == nil && protocol == unix.ETH_P_IP {
			indexes = append(indexes, index)
		}
	}
	return indexes, err
}

// ContainedLinks lists the hardware addresses of the IPoIB interfaces that are up in other network namespaces. It needs
// CAP_NET_ADMIN, and sees only the namespaces that have an ID (nsid) in this process's namespace. A namespace gets such
// an ID when an interface is moved there, or when a veth leads there.
func (k *running) ContainedLinks() (addresses []string, _ error) {
	namespaces, err := k.dump(unix.RTM_GETNSID, &nl.RtGenMsg{})
	for _, m := range namespaces {
		id := attributesOf(m, genericHeaderSize)[unix.NETNSA_NSID]
		target := nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, id)
		links, err := k.dump(unix.RTM_GETLINK, nl.NewIfInfomsg(unix.AF_UNSPEC), target)
		if errors.Is(err, errHangs) {
			return nil, err
		}
		for _, m := range links { // the list is empty if the namespace has just gone
			link := nl.DeserializeIfInfomsg(m)
			if link.Type == unix.ARPHRD_INFINIBAND && link.Flags&unix.IFF_UP != 0 {
				address := net.HardwareAddr(attributesOf(m, link.Len())[unix.IFLA_ADDRESS])
				addresses = append(addresses, address.String())
			}
		}
	}
	return addresses, err
}

// dump sends a netlink dump request of the given type, and returns the messages of the reply. It is for the lists that
// the netlink package has no function for.
func (k *running) dump(kind int, parts ...nl.NetlinkRequestData) ([][]byte, error) {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
	request.Data = parts
	return withPatience(k, "dump "+strconv.Itoa(kind), func() ([][]byte, error) {
		return request.Execute(unix.NETLINK_ROUTE, 0)
	})
}

const genericHeaderSize = 4

// attributes maps the type of each attribute of a netlink message to the attribute's value.
type attributes map[uint16][]byte

func attributesOf(message []byte, headerSize int) attributes {
	list, _ := nl.ParseRouteAttr(message[min(headerSize, len(message)):])
	all := make(attributes, len(list))
	for _, a := range list {
		all[a.Attr.Type] = a.Value
	}
	return all
}

// number returns the 32-bit number at a byte offset in an attribute, or 0 if the attribute is missing or too short.
func (a attributes) number(kind uint16, offset int) int {
	if len(a[kind]) < offset+4 {
		return 0
	}
	return int(binary.NativeEndian.Uint32(a[kind][offset:]))
}
