package plan

import (
	"cmp"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// unknownSM stands for the subnet manager's port, which partitions.conf calls SELF, if that port's GUID is not
// known.
const unknownSM sa.GUID = 0

// An effect is what an edit does to the members of one partition.
type effect struct {
	pkey    sa.PKey
	changed []memberChange
	// inSlot0 has the ports for which the edit puts this partition's P_Key into slot 0 of the P_Key table.
	inSlot0 []sa.GUID
}

// A memberChange is a port whose membership changes.
type memberChange struct {
	guid     sa.GUID
	from, to partitions.Membership
}

// A move is a set of ports for which the edit replaces the same P_Key in slot 0 with the same other P_Key.
type move struct {
	from, to sa.PKey
	ports    []sa.GUID
}

// ports returns the GUIDs of the ports whose change of membership passes a test.
func (f *effect) ports(test func(memberChange) bool) []sa.GUID {
	var guids []sa.GUID
	for _, c := range f.changed {
		if test(c) {
			guids = append(guids, c.guid)
		}
	}
	return guids
}

// portsOfEdit returns the sorted GUIDs of the SM's port, of all ports in the topology, and of all ports that
// partitions.conf lists before or after the edit. If there is no topology, the placeholder partitions.AnyOther is added
// to represent the ports that the file does not list.
func (p *Plan) portsOfEdit() []sa.GUID {
	guids := []sa.GUID{p.opts.SMPort}
	if p.fabric == nil {
		guids = append(guids, partitions.AnyOther)
	} else {
		for _, port := range p.fabric.Ports {
			guids = append(guids, port.GUID)
		}
	}
	for _, part := range slices.Concat(p.edit.Before.Partitions, p.edit.After.Partitions) {
		guids = append(guids, part.GUIDs()...)
	}
	return sortedSet(guids)
}

// listedIn returns, sorted, the SM's port and the ports that a partition lists by GUID before or after the edit. Only
// these can have a different membership from the one that ALL gives.
func (p *Plan) listedIn(pkey sa.PKey) []sa.GUID {
	guids := []sa.GUID{p.opts.SMPort}
	for _, file := range []*partitions.Config{p.edit.Before, p.edit.After} {
		if part := file.Find(pkey); part != nil {
			guids = append(guids, part.GUIDs()...)
		}
	}
	return sortedSet(guids)
}

func sortedSet(guids []sa.GUID) []sa.GUID {
	slices.Sort(guids)
	return slices.Compact(guids)
}

// findEffects fills the edit's effects and moves, by comparing the memberships and slot 0 that partitions.conf gives
// the ports before and after the edit.
func (p *Plan) findEffects(ports []sa.GUID) {
	e := p.edit
	inSlot0 := map[sa.PKey][]sa.GUID{}
	moved := map[[2]sa.PKey][]sa.GUID{}
	for _, guid := range ports {
		from, to := e.before.Slot0(guid), e.after.Slot0(guid)
		if from != to && !p.isSwitchOrRouter(guid) {
			inSlot0[to] = append(inSlot0[to], guid)
			moved[[2]sa.PKey{from, to}] = append(moved[[2]sa.PKey{from, to}], guid)
		}
	}
	inOrder := func(a, b [2]sa.PKey) int { return cmp.Or(cmp.Compare(a[1], b[1]), cmp.Compare(a[0], b[0])) }
	for _, way := range slices.SortedFunc(maps.Keys(moved), inOrder) {
		e.moves = append(e.moves, move{from: way[0], to: way[1], ports: moved[way]})
	}

	for _, part := range e.After.Partitions {
		f := &effect{pkey: part.PKey, inSlot0: inSlot0[part.PKey]}
		if r := e.requestOf[part.PKey]; r != nil {
			f.changed = p.changedMembers(r, ports)
		}
		if len(f.changed) > 0 || len(f.inSlot0) > 0 {
			e.effects = append(e.effects, f)
		}
	}
}

func (p *Plan) changedMembers(r *request, ports []sa.GUID) []memberChange {
	before, after := p.edit.before.Roster(r.PKey), p.edit.after.Roster(r.PKey)
	candidates := p.listedIn(r.PKey)
	if before.Of(partitions.AnyOther) != after.Of(partitions.AnyOther) {
		present := slices.DeleteFunc(slices.Clone(ports), p.isAbsent)
		candidates = sortedSet(append(candidates, present...))
	}
	var changed []memberChange
	for _, guid := range candidates {
		c := memberChange{guid, before.Of(guid), after.Of(guid)}
		if c.from != c.to && (r.has(guid) || !p.isSwitchOrRouter(guid)) {
			changed = append(changed, c)
		}
	}
	return changed
}

// isSwitchOrRouter reports whether a GUID is that of a switch or a router. A partitions.Roster gives only the
// memberships of adapter ports, so its answer for such a GUID can be wrong.
func (p *Plan) isSwitchOrRouter(guid sa.GUID) bool {
	return p.isDevice(guid) && p.fabric.Device(guid).Kind != subnet.AggregationNode
}

func (p *Plan) isDevice(guid sa.GUID) bool { return p.fabric != nil && p.fabric.Device(guid) != nil }

// isAbsent reports whether the topology has neither a port nor a device with this GUID. It returns false if there is no
// topology, and for the placeholder unknownSM.
func (p *Plan) isAbsent(guid sa.GUID) bool {
	return p.fabric != nil && guid != unknownSM && p.fabric.Port(guid) == nil && p.fabric.Device(guid) == nil
}
