package subnet

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Model finds the ports and devices of a Snapshot.
type Model struct {
	*Snapshot

	all         PortSet
	positions   map[sa.GUID]int     // in all.Ports
	devices     map[sa.GUID]*Device // by the GUID of its port, and of its node
	portsByLink map[rate.Link]int

	// These are made when first needed.
	byHost func() map[string][]*Port
	shared func() map[string]bool
}

// NewModel indexes a snapshot.
func NewModel(s *Snapshot) *Model {
	x := &Model{
		Snapshot:    s,
		all:         newPortSet(slices.SortedFunc(slices.Values(s.Ports), slowestFirst)),
		positions:   make(map[sa.GUID]int, len(s.Ports)),
		devices:     make(map[sa.GUID]*Device, len(s.Devices)),
		portsByLink: map[rate.Link]int{},
	}
	x.byHost, x.shared = sync.OnceValue(x.indexHosts), sync.OnceValue(x.findShared)
	for i, port := range x.all.Ports {
		x.positions[port.GUID] = i
		x.portsByLink[port.Link.Link]++
	}
	for i, d := range s.Devices {
		x.devices[d.NodeGUID], x.devices[d.GUID] = &s.Devices[i], &s.Devices[i]
	}
	return x
}

func slowestFirst(a, b *Port) int {
	if d := a.Link.Rate.Rank() - b.Link.Rate.Rank(); d != 0 {
		return d
	}
	return cmp.Or(strings.Compare(a.Node, b.Node), cmp.Compare(a.NodeGUID, b.NodeGUID), a.Number-b.Number)
}

// All returns every adapter port.
func (x *Model) All() PortSet { return x.all }

// Port returns the adapter port that has a GUID, or nil.
func (x *Model) Port(guid sa.GUID) *Port {
	if i, ok := x.positions[guid]; ok {
		return x.all.Ports[i]
	}
	return nil
}

// Device returns the device that has a port GUID or a node GUID, or nil.
func (x *Model) Device(guid sa.GUID) *Device { return x.devices[guid] }

// Select returns the adapter ports among guids, and in order the GUIDs that are
// not on the fabric at all. Repeats count once.
func (x *Model) Select(guids []sa.GUID) (found PortSet, absent []sa.GUID) {
	var positions []int
	for _, guid := range guids {
		if i, ok := x.positions[guid]; ok {
			positions = append(positions, i)
		} else if x.devices[guid] == nil {
			absent = append(absent, guid)
		}
	}
	slices.Sort(absent)
	slices.Sort(positions)
	ports := make([]*Port, 0, len(positions))
	for _, i := range slices.Compact(positions) {
		ports = append(ports, x.all.Ports[i])
	}
	return newPortSet(ports), slices.Compact(absent)
}

// MembersOf returns the ports of a partition, and what is known of each.
func (x *Model) MembersOf(p *Partition) (PortSet, map[sa.GUID]Member) {
	guids, members := make([]sa.GUID, len(p.Members)), make(map[sa.GUID]Member, len(p.Members))
	for i, m := range p.Members {
		guids[i], members[m.GUID] = m.GUID, m
	}
	ports, _ := x.Select(guids)
	return ports, members
}

// Resolve is Select for the ports that partitions.conf puts in a partition.
// SELF stands for sm, or for no port if sm is 0.
func (x *Model) Resolve(partition *partitions.Partition, sm sa.GUID) (found PortSet, absent []sa.GUID) {
	guids := partition.GUIDs()
	if partition.HasSelf() && sm != 0 {
		guids = append(guids, sm)
	}
	found, absent = x.Select(guids)
	if partition.HasAllAdapters() {
		return x.all, absent
	}
	return found, absent
}
