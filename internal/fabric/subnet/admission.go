package subnet

import (
	"slices"
	"sort"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A PortSet holds adapter ports, such as the members of a partition, sorted by rate. It tells which rate and MTU a
// multicast group may have if all of them are to join.
type PortSet struct {
	// Ports lists the ports of unknown rate first, and then the other ports, slowest first. Several partitions may
	// share the slice, so do not change it.
	Ports []*Port

	unrated int
	// smallestMTU is the smallest MTU among the ports whose MTU is known.
	smallestMTU sa.MTU
	unknownMTU  bool
}

func newPortSet(ports []*Port) PortSet {
	s := PortSet{Ports: ports}
	for _, port := range ports {
		if !port.Link.Rate.Known() {
			s.unrated++
		}
		if port.MTU == 0 {
			s.unknownMTU = true
		} else if s.smallestMTU == 0 || port.MTU.Below(s.smallestMTU) {
			s.smallestMTU = port.MTU
		}
	}
	return s
}

// Unrated returns the members whose rate is not known.
func (s PortSet) Unrated() []*Port { return s.Ports[:s.unrated] }

// Rated returns the members whose rate is known, slowest first.
func (s PortSet) Rated() []*Port { return s.Ports[s.unrated:] }

// SafeRate returns the highest rate at which every member can join. It is 0 if
// there is no member, or if the rate of one is not known.
func (s PortSet) SafeRate() rate.Rate {
	if len(s.Ports) == 0 {
		return 0
	}
	return s.Ports[0].Link.Rate
}

// SafeMTU returns the largest MTU at which every member can join. It is 0 if
// there is no member, or if the MTU of one is not known.
func (s PortSet) SafeMTU() sa.MTU {
	if s.unknownMTU {
		return 0
	}
	return s.smallestMTU
}

// LockedOut returns the members that a group refuses, in the order of Ports.
// The result may share memory with Ports.
func (s PortSet) LockedOut(g Group) []*Port {
	if s.smallestMTU.Below(g.MTU) {
		return slices.DeleteFunc(slices.Clone(s.Ports), func(port *Port) bool { return g.Refuses(port) == "" })
	}
	// No port's MTU is too small for the group, so the refused ports are the slowest ones, which come first.
	rated := s.Rated()
	return rated[:sort.Search(len(rated), func(i int) bool { return g.Refuses(rated[i]) == "" })]
}

// Refuses returns why a port cannot join, or "" if nothing that is known about
// the port keeps it out. If it is too slow, that is the reason whatever its MTU.
// A zero field of the group demands nothing.
func (g Group) Refuses(port *Port) mcast.Reason {
	switch {
	case port.Link.Rate.Below(g.Rate):
		return mcast.PortTooSlow
	case port.MTU.Below(g.MTU):
		return mcast.MTUTooSmall
	}
	return ""
}

// These are the reasons why a port is not in a broadcast group, other than the low rate or MTU that Refuses reports.
const (
	NotJoined      mcast.Reason = "not_joined" // the port has not joined, though the SA would admit it
	NotInPartition mcast.Reason = "not_in_partition"
	NoGroup        mcast.Reason = "no_group"
	Absent         mcast.Reason = "absent" // the port is not on the fabric
)
