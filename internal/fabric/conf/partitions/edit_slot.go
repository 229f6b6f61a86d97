package partitions

import (
	"maps"
	"slices"

	"ipoib-agent/sa"
)

// flagRulesForSlot0 handles the partitions whose P_Key some port should have in slot 0 of its P_Key table, but has not.
// It adds the flag indx0 to each of their rules that lists only ports which should have it there. That is a smaller
// edit than moving the ports to another rule. If a partition has no rule with indx0 yet, a rule that the edit leaves
// without members may get the flag too.
func (e *editor) flagRulesForSlot0() error {
	tables := e.Tables(e.sm)
	for _, g := range e.goals {
		lacksSlot := func(port Port) bool { return port.Slot0 && tables.Slot0(port.GUID) != g.PKey }
		if g.PKey == sa.DefaultPKey || !slices.ContainsFunc(g.Ports, lacksSlot) {
			continue
		}
		p := e.Find(g.PKey)
		hasPlace := p.Indx0Line() != 0
		for _, r := range p.rules {
			movers, canFlag := e.moversOf(g, p.entriesOf(r))
			if canFlag && !r.flags.indx0 && (movers > 0 || !hasPlace) {
				e.appendFlag(r.definition, "indx0")
				hasPlace = true
			}
		}
	}
	return nil
}

// moversOf counts those of a rule's entries whose ports are to have the partition's P_Key in slot 0. alone reports
// whether the rule will have no other entries after the edit. If it will have others, the count is 0.
func (e *editor) moversOf(g *goal, entries []member) (movers int, alone bool) {
	for _, entry := range entries {
		switch {
		case entry.kind == nobody || e.isLeaving(g, entry):
		case entry.kind == onePort && e.inSlot0[entry.guid] == g.PKey:
			movers++
		default:
			return 0, false
		}
	}
	return movers, len(entries) > 0
}

// lastingClaim returns the file offset of the entry that decides a port's slot 0, which is the last entry for the
// port in a rule with indx0. It returns 0 if there is no such entry, or if the edit removes the port from that
// entry's partition.
func (e *editor) lastingClaim(guid sa.GUID, tables *Tables) int32 {
	claim := tables.indx0.entry(guid)
	if !claim.isWritten() || e.goalOf[e.ruleOf(claim).partition.PKey].port(guid).Membership == NotMember {
		return 0
	}
	return claim.start
}

// settleSlot0 handles the ports that would still get the wrong P_Key in slot 0 of their P_Key tables. It lists each in
// a rule with the flag indx0, later in the file than all entries that could overrule that rule.
func (e *editor) settleSlot0() error {
	tables := e.Tables(e.sm)
	byPKey := map[sa.PKey]batch{}
	for _, guid := range slices.Sorted(maps.Keys(e.inSlot0)) {
		pkey := e.inSlot0[guid]
		if guid == AnyOther || tables.Slot0(guid) == pkey {
			continue
		}
		g := e.goalOf[pkey]
		g.moved[guid] = g.port(guid).Slot0
		delete(g.dropped, guid)

		b := byPKey[pkey]
		b.pkey = pkey
		b.indx0 = true
		b.ports = append(b.ports, g.port(guid))
		b.after = max(b.after, tables.indx0.entry(guid).start, tables.Roster(pkey).entry(guid).start)
		byPKey[pkey] = b
	}
	var batches []batch
	for _, pkey := range slices.Sorted(maps.Keys(byPKey)) {
		batches = append(batches, byPKey[pkey])
	}
	return e.addBatches(batches)
}
