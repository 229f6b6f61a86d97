package partitions

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/sa"
)

// entry formats the port as an entry of a rule's member list, such as "0x0002c90300a1b2c3=full".
func (p Port) entry() string { return fmt.Sprintf("%v=%v", p.GUID, p.Membership) }

// A batch is a set of ports that need new entries in one partition, and that can all go into the same rule. The field
// indx0 says whether that rule must have the flag indx0, which puts the P_Key in slot 0, or must lack it.
type batch struct {
	pkey  sa.PKey
	indx0 bool
	ports []Port
	after int32 // the new entries must follow this byte offset, or the entry there would still decide slot 0
}

// addMembers changes or adds entries in the file, so that each port that should be a member of a partition has the
// wanted membership, full or limited.
func (e *editor) addMembers() error {
	if err := e.writeOutDefault(); err != nil {
		return err
	}
	tables := e.Tables(e.sm)
	var batches []batch
	for _, g := range e.goals {
		batches = append(batches, e.changeMembers(g, tables)...)
	}
	return e.addBatches(batches)
}

// writeOutDefault gives the default partition a rule, if it has none and its members are to change.
func (e *editor) writeOutDefault() error {
	p := e.Find(sa.DefaultPKey)
	if len(p.rules) > 0 {
		return nil
	}
	if len(e.unmet(e.goalOf[p.PKey], p.Roster(e.sm))) > 0 {
		e.addRuleForDefault()
	}
	return e.commit()
}

// An unmetPort is a port that should be a member, but does not have the wanted membership yet. The field decides
// is the entry of the file that gives the port its present membership.
type unmetPort struct {
	Port
	decides member
}

func (e *editor) unmet(g *goal, roster Roster) []unmetPort {
	var unmet []unmetPort
	for _, port := range g.ports {
		decides := roster.entry(port.GUID)
		if port.GUID == e.sm && e.disregardsSelf(g, decides) {
			decides = e.Find(g.PKey).Roster(0).entry(port.GUID)
		}
		if port.GUID != 0 && port.Membership != NotMember && port.Membership != decides.membership {
			unmet = append(unmet, unmetPort{port, decides})
		}
	}
	return unmet
}

// disregardsSelf reports whether the keyword SELF must be ignored when working out whether the SM's port already has
// its wanted membership. That is only so for a change that sets Others. Outside the default partition, the edit may
// then remove SELF. In the default partition, a port that the change names must keep its membership after a failover,
// when SELF means another port.
func (e *editor) disregardsSelf(g *goal, decides member) bool {
	if g.Others == nil {
		return false
	}
	return g.PKey != sa.DefaultPKey || g.isAsked(e.sm) && decides.membership == g.port(e.sm).Membership
}

// changeMembers corrects the membership of each port that an entry of the file already covers. It edits the port's own
// entry, or marks it for removal if ALL gives the wanted membership. A port that only ALL or SELF covers gets an entry
// right after that keyword, so that its slot 0 stays as it is. The ports that no entry covers are returned, for
// addBatches to add.
func (e *editor) changeMembers(g *goal, tables *Tables) []batch {
	roster := tables.Roster(g.PKey)
	plain := batch{pkey: g.PKey}
	inSlot0 := batch{pkey: g.PKey, indx0: true}
	// exceptions has the ports that get an entry of their own after an ALL or a SELF, by the position of that ALL
	// or SELF in the file.
	exceptions := map[int32][]Port{}
	for _, port := range e.unmet(g, roster) {
		entry := port.decides
		likeOthers := port.Membership == g.others && entry.indx0 == roster.others.indx0 && port.GUID != e.sm
		switch {
		case entry.kind == onePort && entry.isWritten() && g.Others != nil && likeOthers:
			g.dropped[port.GUID] = true
		case entry.kind == onePort && entry.isWritten():
			e.setValue(e.field(entry), port.Membership.String())
		case entry.isWritten():
			exceptions[entry.start] = append(exceptions[entry.start], port.Port)
		case e.inSlot0[port.GUID] == g.PKey && g.PKey != sa.DefaultPKey:
			inSlot0.ports = append(inSlot0.ports, port.Port)
			inSlot0.after = max(inSlot0.after, e.lastingClaim(port.GUID, tables))
		default:
			plain.ports = append(plain.ports, port.Port)
		}
	}
	e.insertAfterEach(e.Find(g.PKey), exceptions)
	return slices.DeleteFunc([]batch{inSlot0, plain}, func(b batch) bool { return len(b.ports) == 0 })
}

// addBatches writes each batch of new members into a rule of its partition whose indx0 flag matches the batch's. It
// appends a new rule to the file if there is no such rule, or if the new entries would come before an existing entry
// that would then override the P_Key in their ports' slot 0.
func (e *editor) addBatches(batches []batch) error {
	for _, b := range batches {
		p := e.Find(b.pkey)
		if place, found := p.placeFor(b.indx0); !found || place.start <= b.after {
			e.addRuleTo(p, b.indx0, "NONE")
		}
	}
	if err := e.commit(); err != nil {
		return err
	}
	for _, b := range batches {
		p := e.Find(b.pkey)
		place, found := p.placeFor(b.indx0)
		if !found {
			continue // checkGoals will report the ports that were not added
		}
		if r := e.ruleOf(place); place.kind == nobody && len(p.entriesOf(r)) == 1 {
			e.spareNone[r.index] = true
		}
		if start := int(place.start); e.startsLine(start) {
			e.insertAbove(start, b.ports)
		} else {
			e.insertAfterEach(p, map[int32][]Port{place.start: b.ports})
		}
	}
	return nil
}

// placeFor returns the existing entry next to which new ports are to be written. It takes the partition's last rule
// that has entries and whose flag indx0 is as asked. In that rule it picks the last GUID or, if there is no GUID, the
// last entry.
func (p *Partition) placeFor(indx0 bool) (place member, found bool) {
	for _, r := range slices.Backward(p.rules) {
		entries := p.entriesOf(r)
		if r.flags.indx0 != indx0 || len(entries) == 0 {
			continue
		}
		place = entries[len(entries)-1]
		for _, entry := range entries {
			if entry.kind == onePort {
				place = entry
			}
		}
		return place, true
	}
	return place, false
}

// insertAbove inserts one line for each port above the line that contains the offset at. That line is not changed.
func (e *editor) insertAbove(at int, ports []Port) {
	indent := e.indentAt(at)
	var lines strings.Builder
	for _, port := range ports {
		lines.WriteString(indent + port.entry() + "," + port.comment() + "\n")
	}
	e.insert(e.lineAt(at).start, lines.String())
}

// indentAt returns the indentation for new entries near a position.
func (d *draft) indentAt(at int) string {
	line := d.lineAt(at)
	if strings.Contains(d.text[line.start:at], ":") {
		// This line has the rule's definition, so new entries on the lines below it are indented by one tab.
		return "\t"
	}
	return line.text[:len(line.text)-len(strings.TrimLeft(line.text, blanks))]
}

// insertAfterEach inserts ports after existing entries of a partition. byPosition maps the byte offset of such an entry
// to the ports that are to follow it. A single port without a comment goes on the same line if it fits. Otherwise each
// port gets its own line, after the entry that lastOnLine picks.
func (e *editor) insertAfterEach(p *Partition, byPosition map[int32][]Port) {
	onOwnLines := map[member][]Port{}
	for _, start := range slices.Sorted(maps.Keys(byPosition)) {
		ports := byPosition[start]
		i := p.entryAt(start)
		field := e.field(p.members[i])
		inline := ", " + ports[0].entry()
		if len(ports) == 1 && ports[0].comment() == "" && len(e.lineAt(field.start).text)+len(inline) <= maxLine {
			e.insert(field.end(), inline)
			continue
		}
		last := e.lastOnLine(p.members[i:], ports)
		onOwnLines[last] = append(onOwnLines[last], ports...)
	}
	for entry, ports := range onOwnLines {
		e.insertLinesAfter(e.field(entry), ports)
	}
}

// lastOnLine returns the last entry on the same line as entries[0], so that new lines for the ports can follow it
// without splitting that line. It stops before a SELF that has a higher membership than one of the ports: the last
// entry wins, and SELF must still win if that port becomes the SM's.
func (e *editor) lastOnLine(entries []member, ports []Port) member {
	last := entries[0]
	for _, next := range entries[1:] {
		isLower := func(port Port) bool { return port.Membership < next.membership && port.GUID != e.sm }
		if !e.follows(last, next) || next.kind == self && slices.ContainsFunc(ports, isLower) {
			break
		}
		last = next
	}
	return last
}

func (e *editor) insertLinesAfter(field span, ports []Port) {
	indent := e.indentAt(field.start)
	lines := func(lastMark string) string {
		var b strings.Builder
		for i, port := range ports {
			mark := ","
			if i == len(ports)-1 {
				mark = lastMark
			}
			b.WriteString("\n" + indent + port.entry() + mark + port.comment())
		}
		return b.String()
	}
	lineEnd := e.lineAt(field.start).end()
	at, next := e.skipCommas(field.end())
	switch {
	case e.endsLine(at):
		e.insert(lineEnd, lines(","))
	case next == ';' && e.endsLine(at+1):
		e.replace(e.between(field.end(), at+1), ",")
		e.insert(lineEnd, lines(";"))
	case next == ';': // another rule follows on this line
		nextRule := e.between(at+1, lineEnd).trim()
		e.replace(e.between(field.end(), nextRule.start), ","+lines(";")+"\n")
	default:
		e.replace(e.between(field.end(), at), ","+lines(",")+"\n"+indent)
	}
}
