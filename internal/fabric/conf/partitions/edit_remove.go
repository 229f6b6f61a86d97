package partitions

import (
	"slices"
	"strings"

	"ipoib-agent/sa"
)

// isLeaving reports whether the edit is to remove a member entry from partitions.conf. It removes the entry of a port
// that is to leave the partition, that needs no entry of its own, or that moves to a rule with indx0. It also removes a
// SELF that would give a port the wrong membership, and a NONE that is only a placeholder.
func (e *editor) isLeaving(g *goal, entry member) bool {
	switch entry.kind {
	case onePort:
		return g.port(entry.guid).Membership == NotMember || g.dropped[entry.guid] || g.moved[entry.guid] && !entry.indx0
	case self:
		if g.Others == nil || g.PKey == sa.DefaultPKey {
			return g.isAsked(e.sm) && g.port(e.sm).Membership == NotMember
		}
		// The entry SELF covers the port on which the SM runs. It may stay if every port is to have the membership that
		// SELF gives, because no membership then changes when the SM fails over to another port.
		return slices.ContainsFunc(g.ports, func(port Port) bool { return port.Membership != entry.membership }) ||
			g.others != entry.membership
	case nobody:
		return e.spareNone[e.ruleOf(entry).index]
	default:
		return false
	}
}

// removeEntries removes from partitions.conf the member entries for which isLeaving is true. It never removes a whole
// rule, since a rule with no members may still create the partition's broadcast group or set its SL.
func (e *editor) removeEntries() error {
	// The lines that hold the closing semicolon of a rule are removed in a second step. Only then is it clear
	// which of the remaining lines can take the semicolon.
	e.removeRuns(false)
	if err := e.commit(); err != nil {
		return err
	}
	e.removeRuns(true)
	clear(e.spareNone)
	return nil
}

// removeRuns removes the unwanted member entries from partitions.conf. Entries that stand side by side on a line form a
// run, and are removed together. If closingLines is true, it removes only the runs that start a line and end with the
// rule's semicolon. If it is false, it removes all other runs.
func (e *editor) removeRuns(closingLines bool) {
	for _, g := range e.goals {
		p := e.Find(g.PKey)
		for first := 0; first < len(p.members); first++ {
			if !e.isLeaving(g, p.members[first]) {
				continue
			}
			last := first
			for last+1 < len(p.members) && e.follows(p.members[last], p.members[last+1]) &&
				e.isLeaving(g, p.members[last+1]) {
				last++
			}
			run := e.between(int(p.members[first].start), e.field(p.members[last]).end())
			port := g.port(p.members[last].guid)
			if !closingLines {
				e.removeRun(run, e.ruleOf(p.members[first]), port)
			} else if e.startsLine(run.start) {
				e.removeClosingRun(run, p, first, port)
			}
			first = last
		}
	}
}

// follows reports whether the member entry next comes directly after entry on the same line, with only commas and
// blanks between them.
func (d *draft) follows(entry, next member) bool {
	at, _ := d.skipCommas(d.field(entry).end())
	return at == int(next.start)
}

// removeRun removes a run, which is some entries that stand side by side on a line. If the run starts its line and
// is followed by the rule's semicolon, it is left for removeClosingRun.
func (e *editor) removeRun(run span, r *rule, port Port) {
	after, next := e.skipCommas(run.end())
	before := len(strings.TrimRight(e.text[:run.start], blanks+","))
	followsColon := before == r.colon+1
	switch {
	case next != ';' && !e.endsLine(after): // another entry follows
		e.replace(e.between(run.start, after), "")
	case e.startsLine(run.start) && next == ';':
	case e.startsLine(run.start):
		e.removeLine(run.start, after, port)
	case followsColon && next == ';':
		e.replace(run, "NONE")
	case followsColon:
		listEnd := len(strings.TrimRight(e.text[:after], blanks))
		e.replace(e.between(before, listEnd), "")
	default:
		e.replace(e.between(before, run.end()), "")
	}
}

// removeClosingRun removes a run of entries that starts a line and ends its rule. OpenSM fails on a semicolon that
// starts a line. So the semicolon moves to the end of the previous entry, or else NONE is written in place of the
// run.
func (e *editor) removeClosingRun(run span, p *Partition, first int, port Port) {
	r := e.ruleOf(p.members[first])
	semicolon, _ := e.skipCommas(run.end())
	if !e.endsLine(semicolon + 1) {
		e.replace(run, "NONE")
		return
	}
	commentAt, _ := e.skipCommas(semicolon + 1)
	if first > 0 && e.ruleOf(p.members[first-1]) == r {
		previous := e.field(p.members[first-1])
		mgidFollows := len(r.mgids) > 0 && r.mgids[len(r.mgids)-1].start > previous.start
		if !mgidFollows {
			after, _ := e.skipCommas(previous.end())
			listEnd := len(strings.TrimRight(e.text[:after], blanks))
			e.replace(e.between(previous.end(), listEnd), ";")
			e.removeLine(run.start, commentAt, port)
			return
		}
	}
	if line := e.lineAt(run.start); onlyNames(e.text[commentAt:line.end()], port) {
		e.replace(e.between(run.start, line.end()), "NONE;")
	} else {
		e.replace(run, "NONE")
	}
}

// removeLine removes a line of member entries from partitions.conf. A comment at the end of that line is kept, unless
// it merely gives the name of the removed port, such as "# gpu01 mlx5_0".
func (e *editor) removeLine(start, commentAt int, port Port) {
	line := e.lineAt(start)
	if onlyNames(e.text[commentAt:line.end()], port) {
		e.replace(e.between(line.start, min(line.end()+1, len(e.text))), "")
	} else {
		e.replace(e.between(line.start, commentAt), e.indentAt(start))
	}
}
