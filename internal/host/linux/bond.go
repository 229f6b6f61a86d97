package linux

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
)

// readBonds returns the bonds and teams that have IPoIB members, and the bonds that have no member.
func (h *Host) readBonds(found []*netdev, addresses map[int][]netip.Prefix) (bonds []host.Bond) {
	members := make(map[string][]string)
	all, _ := read(h, h.class("net/bonding_masters"), parseText)
	for name := range strings.FieldsSeq(all) {
		list, err := h.kernel.ReadFile(h.class("net", name, "bonding/slaves"))
		if err == nil && strings.TrimSpace(list) == "" {
			members[name] = nil
		}
	}
	for _, d := range found {
		if d.master != "" {
			members[d.master] = append(members[d.master], d.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if bond, isBond := h.readBond(name, members[name]); isBond {
			bond.Addresses = addresses[bond.Index]
			bonds = append(bonds, bond)
		}
	}
	return bonds
}

func (h *Host) readBond(name string, members []string) (bond host.Bond, isBond bool) {
	f := &folder{host: h, path: h.class("net", name)}
	index := value(f, "ifindex", parseNumber[uint32])
	flags := value(f, "flags", parseNumber[uint32])
	kind := value(f, "type", parseNumber[uint16])
	// A VRF is also the master of its interfaces, but unlike a bond it does not take on their link type. So a master
	// with members counts as a bond only if its type is InfiniBand.
	if f.err != nil || members != nil && kind != unix.ARPHRD_INFINIBAND {
		return host.Bond{}, false
	}
	carrier, _ := read(h, f.path+"/carrier", parseText)
	mtu, _ := read(h, f.path+"/mtu", parseNumber[uint32])
	active, _ := read(h, f.path+"/bonding/active_slave", parseText)
	modeAndNumber, _ := read(h, f.path+"/bonding/mode", parseText)
	mode, _, _ := strings.Cut(modeAndNumber, " ")
	return host.Bond{
		Name:      name,
		Index:     int(index),
		Mode:      mode,
		Members:   members,
		Active:    active,
		Up:        flags&unix.IFF_UP != 0,
		NoCarrier: carrier == "0",
		MTU:       int(mtu),
	}, true
}
