// Package admission works out which ports a subnet administrator (SA) admits to
// a broadcast group. It does no I/O, and does not care whether the facts about
// the fabric come from a file or from the SA itself.
package admission

import (
	"cmp"
	"slices"
	"strings"

	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/plan/topology"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// An Index finds the adapter ports of one fabric.
type Index struct {
	all            Members
	positions      map[sa.GUID]int // in all.Ports
	infrastructure map[sa.GUID]bool
	portsByLink    map[rate.Link]int
}

// NewIndex indexes the ports of fabric, which must not change afterwards.
func NewIndex(fabric *topology.Fabric) *Index {
	x := &Index{
		all:            newMembers(slices.SortedFunc(slices.Values(fabric.Ports), slowestFirst)),
		positions:      make(map[sa.GUID]int, len(fabric.Ports)),
		infrastructure: fabric.Infrastructure,
		portsByLink:    map[rate.Link]int{},
	}
	for i, port := range x.all.Ports {
		x.positions[port.GUID] = i
		x.portsByLink[port.Link.Link]++
	}
	return x
}

func slowestFirst(a, b *topology.Port) int {
	if d := a.Link.Rate.Rank() - b.Link.Rate.Rank(); d != 0 {
		return d
	}
	return cmp.Or(strings.Compare(a.Node, b.Node), cmp.Compare(a.NodeGUID, b.NodeGUID), a.Number-b.Number)
}

// All returns every adapter port.
func (x *Index) All() Members { return x.all }

// Port returns the adapter port that has a GUID, or nil.
func (x *Index) Port(guid sa.GUID) *topology.Port {
	if i, ok := x.positions[guid]; ok {
		return x.all.Ports[i]
	}
	return nil
}

// Select returns the adapter ports among guids, and in order the GUIDs that are
// not on the fabric at all. Repeats count once.
func (x *Index) Select(guids []sa.GUID) (members Members, absent []sa.GUID) {
	var positions []int
	for _, guid := range guids {
		if i, ok := x.positions[guid]; ok {
			positions = append(positions, i)
		} else if !x.infrastructure[guid] {
			absent = append(absent, guid)
		}
	}
	slices.Sort(absent)
	slices.Sort(positions)
	ports := make([]*topology.Port, 0, len(positions))
	for _, i := range slices.Compact(positions) {
		ports = append(ports, x.all.Ports[i])
	}
	return newMembers(ports), slices.Compact(absent)
}

// Resolve is Select for the ports that partitions.conf puts in a partition.
// SELF stands for sm, or for no port if sm is 0.
func (x *Index) Resolve(partition *partitions.Partition, sm sa.GUID) (members Members, absent []sa.GUID) {
	guids := partition.GUIDs()
	if partition.HasSelf() && sm != 0 {
		guids = append(guids, sm)
	}
	members, absent = x.Select(guids)
	if partition.HasAllAdapters() {
		return x.all, absent
	}
	return members, absent
}

// LostLanes reports whether a link looks as if it trained with fewer lanes than
// it has. Since HDR, 2x is also what a splitter cable gives, so there it is
// suspect only if most adapters of that speed have 4x.
func (x *Index) LostLanes(link *topology.Link) bool {
	switch link.Width {
	case 1:
		return true
	case 2:
		whole := rate.Link{Width: 4, Speed: link.Speed}
		return link.Speed < rate.HDR || x.portsByLink[whole] > x.portsByLink[link.Link]
	}
	return false
}
