package host

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// activeBackup is the only mode in which Linux lets a bond have IPoIB members.
const activeBackup = "active-backup"

// A Bond is a bond or a team. It sends through one member, and keeps the others in reserve.
type Bond struct {
	Name      string
	Index     int
	Mode      string   // such as "active-backup"; empty for a team
	Members   []string // IPoIB interfaces
	Active    string   // the member in use; empty if there is none, and for a team
	Up        bool
	NoCarrier bool
	MTU       int
	Addresses []netip.Prefix
}

// BondOf returns the bond of which an interface is a member, or nil.
func (n *Network) BondOf(name string) *Bond {
	for i := range n.Bonds {
		if slices.Contains(n.Bonds[i].Members, name) {
			return &n.Bonds[i]
		}
	}
	return nil
}

func (h *Linux) readBonds(found []*netdev, addresses map[int][]netip.Prefix) (bonds []Bond) {
	members := make(map[string][]string)
	all, _ := read(h, h.class("net/bonding_masters"), parseText)
	for name := range strings.FieldsSeq(all) {
		if list, err := h.kernel.ReadFile(h.class("net", name, "bonding/slaves")); err == nil && strings.TrimSpace(list) == "" {
			members[name] = nil
		}
	}
	for _, d := range found {
		if d.master != "" {
			members[d.master] = append(members[d.master], d.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		f := &folder{host: h, path: h.class("net", name)}
		b := Bond{Name: name, Members: members[name], Index: int(value(f, "ifindex", parseNumber[uint32]))}
		b.Up, b.Addresses = value(f, "flags", parseNumber[uint32])&unix.IFF_UP != 0, addresses[b.Index]
		// A VRF is a master too, but does not take on the type of its members.
		if kind := value(f, "type", parseNumber[uint16]); f.err != nil || b.Members != nil && kind != unix.ARPHRD_INFINIBAND {
			continue
		}
		carrier, _ := read(h, f.path+"/carrier", parseText)
		mtu, _ := read(h, f.path+"/mtu", parseNumber[uint32])
		mode, _ := read(h, f.path+"/bonding/mode", parseText)
		b.NoCarrier, b.MTU = carrier == "0", int(mtu)
		b.Mode, _, _ = strings.Cut(mode, " ")
		b.Active, _ = read(h, f.path+"/bonding/active_slave", parseText)
		bonds = append(bonds, b)
	}
	return bonds
}

// A BondState is a bond with the members that can and cannot carry IP.
type BondState struct {
	*Bond
	Sound, Lost []string
}

// Works reports whether the bond can send. A sound member is not enough: a bond
// stays with a lost one if that keeps carrier, or if the bond watches no link.
func (s *BondState) Works() bool {
	return s.Up && !s.NoCarrier && len(s.Sound) > 0 && !slices.Contains(s.Lost, s.Active)
}

// Warning returns bond_degraded if a member is lost, or else the zero Warning.
func (s *BondState) Warning() mcast.Warning {
	lost, sound := text.List(s.Lost, 4), text.List(s.Sound, 4)
	w := mcast.Warning{Code: mcast.BondDegraded}
	switch {
	case !s.Up || len(s.Lost) == 0:
		return mcast.Warning{}
	case s.Works():
		w.Message = fmt.Sprintf("%s works through %s, but has lost %s", s.Name, sound, lost)
		w.Hint = fmt.Sprintf("IP still works. Mend %s before the next fault", lost)
	case len(s.Sound) == 0:
		w.Message = fmt.Sprintf("%s has lost all its members (%s), so it carries no IP", s.Name, lost)
		w.Hint = "mend any one of them, and the bond works again"
	default:
		w.Message = fmt.Sprintf("%s has lost %s and has not changed to %s, so it carries no IP", s.Name, lost, sound)
		w.Hint = fmt.Sprintf("change now with `ip link set %s type bond active_slave %s`. "+
			"A bond changes by itself only if it watches its members: miimon sees a lost link, and arp_interval a lost group too", s.Name, s.Sound[0])
	}
	return w
}

// BondStates judges each bond that has members. A member is lost if it has no
// carrier, or if isOut knows it to be out of its group.
func BondStates(inv *Inventory, isOut func(Interface) bool) (states []BondState) {
	for n := range inv.Network.Bonds {
		s := BondState{Bond: &inv.Network.Bonds[n]}
		for _, i := range inv.Interfaces {
			switch {
			case !slices.Contains(s.Members, i.Name):
			case i.Unreadable == "" && !i.hasCarrier() || isOut(i):
				s.Lost = append(s.Lost, i.Name)
			default:
				s.Sound = append(s.Sound, i.Name)
			}
		}
		if len(s.Members) > 0 {
			states = append(states, s)
		}
	}
	return states
}

// CoveredByBonds returns the interfaces whose loss does not stop IP, each with the
// bond that stands in: the lost members of bonds that work, and any parent without
// an address whose children are all such members.
func CoveredByBonds(inv *Inventory, states []BondState) map[string]*BondState {
	covered := make(map[string]*BondState)
	for n := range states {
		if s := &states[n]; s.Works() {
			for _, name := range s.Lost {
				covered[name] = s
			}
		}
	}
	parents := make(map[string]*BondState) // nil once one child is not covered
	for _, i := range inv.Interfaces {
		parent := inv.Network.Links[i.Name].Parent
		if soFar, seen := parents[parent]; parent != "" && (!seen || soFar != nil) {
			parents[parent] = covered[i.Name]
		}
	}
	for parent, s := range parents {
		if addresses, known := inv.Network.AddressesOf(parent); s != nil && known && len(addresses) == 0 {
			covered[parent] = s
		}
	}
	return covered
}
