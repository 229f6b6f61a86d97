package plan

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/plan/topology"
	"ipoib-agent/sa"
)

// A roll finds the ports that a partition lists.
type roll struct {
	fabric *topology.Fabric
	ports  []member
	byGUID map[sa.GUID]int // an index into ports
	byNode map[sa.GUID]int
}

func newRoll(fabric *topology.Fabric, ports []member) *roll {
	r := &roll{fabric, ports, make(map[sa.GUID]int, len(ports)), make(map[sa.GUID]int, len(ports))}
	for i, port := range ports {
		r.byGUID[port.GUID], r.byNode[port.NodeGUID] = i, i
	}
	return r
}

func (r *roll) has(guid sa.GUID) bool {
	_, ok := r.byGUID[guid]
	return ok || r.fabric.Infrastructure[guid]
}

// members returns the partition's ports, in the roll's order, and records on
// the partition what it could not find.
func (r *roll) members(part *partition, sm sa.GUID) ([]member, error) {
	guids := part.GUIDs
	if part.Self && !part.AllAdapters {
		guids = slices.Concat(guids, r.self(part, sm))
	}
	if i, ok := r.byGUID[0]; ok && len(guids) > 0 {
		if part.AllAdapters {
			return r.ports, nil
		}
		return nil, fmt.Errorf("partition %q lists ports by GUID, but the topology gives none for %q: "+
			"run a newer ibnetdiscover", part.Name, r.ports[i].Node)
	}

	var indices []int
	for _, guid := range guids {
		if i, ok := r.byGUID[guid]; ok {
			indices = append(indices, i)
		} else if !r.fabric.Infrastructure[guid] {
			part.absent = append(part.absent, guid)
		}
	}
	slices.Sort(part.absent)
	part.absent = slices.Compact(part.absent)
	if part.AllAdapters {
		return r.ports, nil
	}
	r.noteNodeGUID(part)

	slices.Sort(indices)
	members := make([]member, 0, len(indices))
	for _, i := range slices.Compact(indices) {
		members = append(members, r.ports[i])
	}
	return members, nil
}

// self returns the GUID that SELF stands for, if there is any to go by.
func (r *roll) self(part *partition, sm sa.GUID) []sa.GUID {
	switch {
	case sm != 0:
		return []sa.GUID{sm}
	case r.fabric.Origin != 0:
		part.notes = append(part.notes, fmt.Sprintf("SELF is taken to be %v, where ibnetdiscover ran; "+
			"if the SM runs elsewhere, give --sm-port", r.fabric.Origin))
		return []sa.GUID{r.fabric.Origin}
	}
	part.notes = append(part.notes, "SELF is not counted, as the topology does not show the SM's port; give --sm-port")
	return nil
}

// noteNodeGUID catches the usual reason why a running host is not found.
func (r *roll) noteNodeGUID(part *partition) {
	for _, guid := range part.absent {
		if i, ok := r.byNode[guid]; ok {
			port := r.ports[i]
			part.notes = append(part.notes, fmt.Sprintf("%v is the node GUID of %q, and OpenSM wants a port GUID: "+
				"that of its port %d is %v", guid, port.Node, port.Number, port.GUID))
			return
		}
	}
}
