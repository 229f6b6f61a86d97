package verdict

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// A BondState is a bond with its members sorted into those that can carry IP traffic (Sound) and those that cannot
// (Lost).
type BondState struct {
	*host.Bond
	Sound, Lost []string
}

// BondStates returns the state of each bond that has members. A member is lost if it has no carrier, if its send queue
// is stuck, or if isOut reports that it is not in its broadcast group.
func BondStates(inv *host.Inventory, isOut func(host.Interface) bool) (states []BondState) {
	for n := range inv.Network.Bonds {
		s := BondState{Bond: &inv.Network.Bonds[n]}
		if len(s.Members) == 0 {
			continue
		}
		for _, i := range inv.Interfaces {
			if !slices.Contains(s.Members, i.Name) {
				continue
			}
			lacksCarrier := i.Unreadable == "" && !i.HasCarrier()
			if lacksCarrier || isStuck(inv.Network.Links[i.Name].Sending) || isOut(i) {
				s.Lost = append(s.Lost, i.Name)
			} else {
				s.Sound = append(s.Sound, i.Name)
			}
		}
		states = append(states, s)
	}
	return states
}

// Works reports whether the bond can send: it is up, has carrier and a working member, and its active member has not
// failed. The last condition is needed because a bond keeps sending through a failed member if that member still has
// carrier, or if the bond has no link monitoring.
func (s *BondState) Works() bool {
	return s.Up && !s.NoCarrier && len(s.Sound) > 0 && !slices.Contains(s.Lost, s.Active)
}

// Degraded warns of a bond that is up and has a member that cannot carry IP traffic. The message says whether the bond
// as a whole still works.
func (s *BondState) Degraded() finding.Finding {
	lost := text.List(s.Lost, mostNamed)
	sound := text.List(s.Sound, mostNamed)
	switch {
	case !s.Up || len(s.Lost) == 0:
		return finding.Finding{}
	case s.Works():
		return mcast.BondDegraded.Warning(
			fmt.Sprintf("%s works through %s, but has lost %s", s.Name, sound, lost),
			fmt.Sprintf("IP still works. Mend %s before the next fault", lost))
	case len(s.Sound) == 0:
		return mcast.BondDegraded.Warning(
			fmt.Sprintf("%s has lost all its members (%s), so it carries no IP", s.Name, lost),
			"mend any one of them, and the bond works again")
	default:
		return mcast.BondDegraded.Warning(
			fmt.Sprintf("%s has lost %s and has not changed to %s, so it carries no IP", s.Name, lost, sound),
			fmt.Sprintf("change now with `ip link set %s type bond active_slave %s`. "+
				"A bond changes by itself only if it watches its members: "+
				"miimon sees a lost link, and arp_interval a lost group too",
				finding.ShellWord(s.Name), finding.ShellWord(s.Sound[0])))
	}
}

// CoveredByBonds returns the interfaces whose failure does not stop IP traffic, because a bond carries that traffic
// instead. It maps each interface's name to that bond. They are the lost members of bonds that work, and any parent
// interface without an address whose children are all such members.
func CoveredByBonds(inv *host.Inventory, states []BondState) map[string]*BondState {
	covered := make(map[string]*BondState)
	for n := range states {
		if s := &states[n]; s.Works() {
			for _, name := range s.Lost {
				covered[name] = s
			}
		}
	}
	children := make(map[string][]string)
	for _, i := range inv.Interfaces {
		if parent := inv.Network.Links[i.Name].Parent; parent != "" {
			children[parent] = append(children[parent], i.Name)
		}
	}
	isUncovered := func(name string) bool { return covered[name] == nil }
	for parent, names := range children {
		addresses, known := inv.Network.AddressesOf(parent)
		if known && len(addresses) == 0 && !slices.ContainsFunc(names, isUncovered) {
			covered[parent] = covered[names[len(names)-1]]
		}
	}
	return covered
}
