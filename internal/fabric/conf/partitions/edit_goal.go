package partitions

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/sa"
)

// A goal holds the membership that each port should have in one partition after the edit. A partition that is not to
// change has a goal too, so that the edit is also checked for what it must leave alone.
type goal struct {
	// Change is the change that was asked of the partition. If none was asked, only its PKey is set.
	Change

	// ports has the ports that the change names, the ports that the file lists by GUID, and the SM's port.
	ports  []Port
	index  map[sa.GUID]int
	others Membership // the membership of the adapter ports that are not in ports

	dropped map[sa.GUID]bool // the ports that stay members through ALL, and lose their own GUID entries
	moved   map[sa.GUID]bool // the ports whose entries are to be removed from rules without indx0
}

func (g *goal) add(port Port) {
	if _, known := g.index[port.GUID]; !known {
		g.index[port.GUID] = len(g.ports)
		g.ports = append(g.ports, port)
	}
}

func (g *goal) port(guid sa.GUID) Port {
	if i, known := g.index[guid]; known {
		return g.ports[i]
	}
	return Port{GUID: guid, Membership: g.others}
}

// isAsked reports whether a port is named in Change.Ports. It is false for every other port, even one that the file
// lists.
func (g *goal) isAsked(guid sa.GUID) bool {
	i, known := g.index[guid]
	return known && i < len(g.Ports)
}

// setGoals works out which membership in each partition, and which P_Key in slot 0, each port should have after the
// edit. It starts from what the file gives now, so it must run before any member list is edited.
func (e *editor) setGoals() error {
	asked := map[sa.PKey]Change{}
	for _, change := range e.changes {
		asked[change.PKey] = change
	}
	tables := e.Tables(e.sm)
	e.goalOf = map[sa.PKey]*goal{}
	for _, p := range e.Partitions {
		change := asked[p.PKey]
		change.PKey = p.PKey
		g := e.newGoal(p, change, tables.Roster(p.PKey))
		if err := e.checkRemovals(p, g); err != nil {
			return err
		}
		e.goals = append(e.goals, g)
		e.goalOf[p.PKey] = g
	}
	e.setSlotGoals(tables)
	return nil
}

func (e *editor) newGoal(p *Partition, change Change, now Roster) *goal {
	g := &goal{
		Change:  change,
		index:   make(map[sa.GUID]int, len(p.members)),
		others:  now.Of(AnyOther),
		dropped: map[sa.GUID]bool{},
		moved:   map[sa.GUID]bool{},
	}
	for _, port := range change.Ports {
		g.add(port)
	}
	if change.Others == nil {
		g.add(Port{GUID: e.sm, Membership: now.Of(e.sm)})
		for _, guid := range p.GUIDs() {
			g.add(Port{GUID: guid, Membership: now.Of(guid)})
		}
		return g
	}

	g.others = *change.Others
	withoutSelf := p.Roster(0)
	for _, entry := range slices.Backward(p.members) {
		if entry.kind != onePort {
			continue
		}
		membership := withoutSelf.Of(entry.guid)
		if withoutSelf.entry(entry.guid).kind == allAdapters && g.others != now.Of(AnyOther) {
			// The port has an entry of its own, but a later ALL overrules it, and the edit changes that ALL. The port
			// gets the lower of the memberships that its entry and the old ALL gave, or the membership of the new ALL
			// if that is higher.
			membership = max(g.others, min(membership, entry.membership))
		}
		g.add(Port{GUID: entry.guid, Membership: membership})
	}
	g.add(Port{GUID: e.sm, Membership: g.others})
	if p.PKey == sa.DefaultPKey && !g.isAsked(e.sm) {
		sm := &g.ports[g.index[e.sm]]
		sm.Membership = max(sm.Membership, now.Of(e.sm))
	}
	return g
}

// checkRemovals refuses the removals that partitions.conf cannot express: taking a port out of the default
// partition, and leaving one port out of ALL.
func (e *editor) checkRemovals(p *Partition, g *goal) error {
	leaves := slices.IndexFunc(g.Ports, func(port Port) bool { return port.Membership == NotMember })
	if p.PKey == sa.DefaultPKey && (leaves >= 0 || g.others == NotMember) {
		return errors.New("every port is in the default partition, so none can be taken out: " +
			"make it a limited member, with --add PORTS=limited")
	}
	if leaves < 0 || g.others == NotMember {
		return nil
	}
	remark := source.Remark{File: e.Name, Line: p.Line()}
	if all := p.Roster(0).others; all.isWritten() {
		remark.Line = e.ruleOf(all).line
	}
	port := g.Ports[leaves]
	remark.Message = fmt.Sprintf("%s is in %s through ALL, and no rule can leave one port out of ALL: "+
		"name the members in an expect file and give --expect alone, which puts a list in the place of ALL",
		cmp.Or(port.Comment, port.GUID.String()), p.Name)
	return remark
}

// setSlotGoals decides which P_Key each port must have in slot 0 after the edit. A port keeps the P_Key that it has
// there now, unless a change asks for another one or removes the port from that P_Key's partition.
func (e *editor) setSlotGoals(now *Tables) {
	var forOthers *goal
	for _, g := range e.goals {
		if g.OthersInSlot0 {
			forOthers = g
		}
	}
	e.inSlot0 = map[sa.GUID]sa.PKey{}
	keep := func(guid sa.GUID) {
		old := now.Slot0(guid)
		if forOthers != nil && !forOthers.isAsked(guid) && !now.Roster(forOthers.PKey).lists(guid) {
			e.inSlot0[guid] = forOthers.PKey
		} else if e.goalOf[old].port(guid).Membership != NotMember {
			e.inSlot0[guid] = old
		}
	}
	keep(AnyOther)
	for _, g := range e.goals {
		for _, port := range g.ports {
			if port.GUID != 0 {
				keep(port.GUID)
			}
		}
	}
	for _, g := range e.goals {
		for _, port := range g.Ports {
			if port.Slot0 {
				e.inSlot0[port.GUID] = g.PKey
			}
		}
	}
}

// checkGoals returns an error unless the edited file gives every adapter port the wanted membership in each partition,
// and the wanted P_Key in slot 0. That includes the ports that were not to change. It does not check the multicast
// groups.
func (e *editor) checkGoals() error {
	tables := e.Tables(e.sm)
	for _, g := range e.goals {
		roster := tables.Roster(g.PKey)
		isWrong := func(port Port) bool { return roster.Of(port.GUID) != port.Membership }
		if roster.Of(AnyOther) != g.others || slices.ContainsFunc(g.ports, isWrong) {
			return e.cannotEdit(g.PKey, "the members that are asked for")
		}
	}
	for guid, pkey := range e.inSlot0 {
		if tables.Slot0(guid) != pkey {
			return e.cannotEdit(pkey, "slot 0 of the ports that should have it there")
		}
	}
	return nil
}

func (e *editor) cannotEdit(pkey sa.PKey, what string) error {
	p := e.Find(pkey)
	message := fmt.Sprintf("no safe edit gives %s %s: change its rules by hand", p.Name, what)
	if p.Generated {
		// The edit may need a second rule for this partition, but no rule can refer to a partition that has neither a
		// name nor a P_Key.
		message = "the rule gives no P_Key, so its members cannot be changed"
	}
	return source.Remark{File: e.Name, Line: p.Line(), Message: message}
}
