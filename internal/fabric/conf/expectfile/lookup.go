package expectfile

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

// The functions in this file look up a single host or port by a linear search of the expect file. To check every port
// of a fabric, use package expect.

// Names reports whether host is one of the hosts that the selector lists.
func (s Selector) Names(host string) bool { return hasHost(s.Hosts, host) }

func hasHost(list []string, host string) bool {
	key := hostlist.Key(host)
	return slices.ContainsFunc(list, func(name string) bool { return hostlist.Key(name) == key })
}

// PortsOf returns the least number of ports that a host must have, or 0 if no [[hosts]] entry lists it. The file may be
// nil.
func (f *File) PortsOf(host string) int {
	if f == nil {
		return 0
	}
	for _, entry := range f.Hosts {
		if hasHost(entry.Names, host) {
			return entry.Ports
		}
	}
	return 0
}

// MembershipOf returns the membership that the [[partition]] entry demands for one port: full, limited or none.
func (p *Partition) MembershipOf(guid sa.GUID, host, adapter string, number int) partitions.Membership {
	for _, member := range p.Members {
		if guid != 0 && member.GUID == guid || member.Fits(adapter, number) && member.Names(host) {
			return member.Membership
		}
	}
	return p.Others()
}

// WantsInSlot0 reports whether the file's entry for a partition has slot0 = true, which demands that P_Key at index 0
// of the ports' P_Key tables. The file may be nil.
func (f *File) WantsInSlot0(pkey sa.PKey) bool {
	entry := f.Partition(pkey)
	return entry != nil && entry.Slot0
}
