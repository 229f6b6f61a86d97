package partitions

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/sa"
)

// changeOthers edits the entries ALL and ALL_CAS, so that the adapter ports which are not listed get their wanted
// membership. Switches and routers keep their memberships. If this gives a listed port the wrong membership, the
// later steps of the edit correct that.
func (e *editor) changeOthers() error {
	tables := e.Tables(e.sm)
	for _, g := range e.goals {
		p := e.Find(g.PKey)
		all := tables.Roster(g.PKey).others
		entry := "ALL_CAS=" + g.others.String()
		switch {
		case g.OthersInSlot0 && tables.Slot0(AnyOther) != g.PKey:
			e.removeAll(p)
			e.addRuleTo(p, true, entry)
		case g.others == all.membership:
		case g.others == NotMember:
			e.removeAll(p)
		case all.isWritten():
			e.replaceAll(p, all, entry)
		case len(p.members) > 0 && !p.members[0].indx0:
			e.insertFirst(p, entry)
		default:
			e.addRuleTo(p, false, entry)
		}
	}
	return nil
}

func (e *editor) removeAll(p *Partition) {
	for _, entry := range p.members {
		if entry.kind == allAdapters {
			e.replaceAll(p, entry, "")
		}
	}
}

// replaceAll replaces an entry ALL or ALL_CAS with the text forAdapters, which may be empty. ALL also covers switches
// and routers, so they get entries of their own that keep their membership.
func (e *editor) replaceAll(p *Partition, all member, forAdapters string) {
	field := e.field(all)
	var entries []string
	if forAdapters != "" {
		entries = append(entries, forAdapters)
	}
	if memberKeyword(parseSetting(field.text).key) == "ALL" {
		entries = append(entries, fmt.Sprintf("ALL_SWITCHES=%v, ALL_ROUTERS=%[1]v", all.membership))
	}
	// Limited members of the default partition can reach the SA only if the SM's port is a full member. If the entry
	// that is replaced made it one, and no later SELF entry decides its membership, add SELF=full.
	isLaterSelf := func(m member) bool { return m.kind == self && m.start > all.start }
	if p.PKey == sa.DefaultPKey && all.membership == Full && !slices.ContainsFunc(p.members, isLaterSelf) {
		entries = append(entries, "SELF=full")
	}
	if len(entries) == 0 {
		entries = append(entries, "NONE")
		e.spareNone[e.ruleOf(all).index] = true
	}
	e.replace(field, strings.Join(entries, ", "))
}

// insertFirst makes an entry the first of a partition's members. In OpenSM the last entry that covers a port wins, so
// all existing entries overrule the new one.
func (e *editor) insertFirst(p *Partition, entry string) {
	first := e.field(p.members[0])
	switch {
	case p.members[0].kind == nobody:
		e.replace(first, entry)
	case e.startsLine(first.start):
		e.insert(first.start, entry+",\n"+e.indentAt(first.start))
	default:
		e.insert(first.start, entry+", ")
	}
}
