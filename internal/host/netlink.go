package host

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
)

// This file asks the running kernel about the network.

func (k *running) Addresses() ([]Address, error) {
	list, err := withPatience(k, "addresses", func() (list []netlink.Addr, err error) {
		// A list that changed while it was read may lack the one address that matters.
		for range 3 {
			if list, err = netlink.AddrList(nil, netlink.FAMILY_ALL); !errors.Is(err, netlink.ErrDumpInterrupted) {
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
	link, err := withPatience(k, "link "+strconv.Itoa(index), func() (netlink.Link, error) { return netlink.LinkByIndex(index) })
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
	routes, err := withPatience(k, "route", func() ([]netlink.Route, error) {
		return netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{SrcAddr: from.AsSlice(), OifIndex: vrf, FIBMatch: true})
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

// The attributes of a neighbour table, and the places of two numbers in them (linux/neighbour.h).
const (
	ndtaThresh1, ndtaThresh2, ndtaThresh3 = 2, 3, 4
	ndtaConfig, configEntries             = 5, 4
	ndtaStats, statsTableFulls            = 7, 80
)

// NeighbourTable uses netlink, since the same numbers in /proc are hidden from a container.
func (k *running) NeighbourTable(ipv6 bool) (NeighbourTable, error) {
	messages, err := k.dump(unix.RTM_GETNEIGHTBL, &nl.RtGenMsg{RtGenmsg: unix.RtGenmsg{Family: uint8(family(ipv6))}})
	for _, m := range messages {
		// The other messages are the settings of single interfaces.
		if a := attributesOf(m, genericHeaderSize); len(a[ndtaStats]) >= statsTableFulls+8 {
			return NeighbourTable{
				IPv6: ipv6, Entries: a.number(ndtaConfig, configEntries),
				Thresholds: [3]int{a.number(ndtaThresh1, 0), a.number(ndtaThresh2, 0), a.number(ndtaThresh3, 0)},
				Overflows:  binary.NativeEndian.Uint64(a[ndtaStats][statsTableFulls:]),
			}, nil
		}
	}
	return NeighbourTable{}, errors.Join(errors.New("netlink names no neighbour table"), err)
}

func (k *running) FixedNeighbours(ipv6 bool) (fixed int, _ error) {
	list, err := withPatience(k, "neighbours", func() ([]netlink.Neigh, error) { return netlink.NeighList(0, family(ipv6)) })
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return 0, err
	}
	for _, n := range list {
		if n.State&netlink.NUD_PERMANENT != 0 || n.Flags&netlink.NTF_EXT_LEARNED != 0 {
			fixed++
		}
	}
	return fixed, nil
}

// RawListeners passes on one column of its file. Another has addresses in the kernel's memory.
func (*running) RawListeners() (indexes []int, _ error) {
	table, err := os.ReadFile("/proc/net/packet")
	for line := range strings.Lines(string(table)) {
		var socket string
		var references, kind, protocol, index int
		if _, err := fmt.Sscanf(line, "%s %d %d %x %d", &socket, &references, &kind, &protocol, &index); err == nil && protocol == unix.ETH_P_IP {
			indexes = append(indexes, index)
		}
	}
	return indexes, err
}

// ContainedLinks needs CAP_NET_ADMIN. It sees the namespaces that this one has an
// ID for, which it gets when an interface moves there, or a veth leads there.
func (k *running) ContainedLinks() (addresses []string, _ error) {
	namespaces, err := k.dump(unix.RTM_GETNSID, &nl.RtGenMsg{})
	for _, m := range namespaces {
		id := attributesOf(m, genericHeaderSize)[unix.NETNSA_NSID]
		links, err := k.dump(unix.RTM_GETLINK, nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, id))
		if errors.Is(err, errHangs) {
			return nil, err
		}
		for _, m := range links { // none, if the namespace has just gone
			if link := nl.DeserializeIfInfomsg(m); link.Type == unix.ARPHRD_INFINIBAND && link.Flags&unix.IFF_UP != 0 {
				addresses = append(addresses, net.HardwareAddr(attributesOf(m, link.Len())[unix.IFLA_ADDRESS]).String())
			}
		}
	}
	return addresses, err
}

// dump asks for a list that the netlink package has no function for.
func (k *running) dump(kind int, parts ...nl.NetlinkRequestData) ([][]byte, error) {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
	request.Data = parts
	return withPatience(k, "dump "+strconv.Itoa(kind), func() ([][]byte, error) { return request.Execute(unix.NETLINK_ROUTE, 0) })
}

const genericHeaderSize = 4

// attributes are those of one netlink message, by their type.
type attributes map[uint16][]byte

func attributesOf(message []byte, headerSize int) attributes {
	list, _ := nl.ParseRouteAttr(message[min(headerSize, len(message)):])
	all := make(attributes, len(list))
	for _, a := range list {
		all[a.Attr.Type] = a.Value
	}
	return all
}

// number returns the 32 bits at an offset in an attribute, or 0.
func (a attributes) number(kind uint16, offset int) int {
	if len(a[kind]) < offset+4 {
		return 0
	}
	return int(binary.NativeEndian.Uint32(a[kind][offset:]))
}
