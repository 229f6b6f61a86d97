package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// usualTableSize is how many P_Keys the port of a ConnectX adapter holds.
const usualTableSize = 128

// warnOfMembers adds the warnings about memberships, the gravest first.
func (p *Plan) warnOfMembers(s *summary) {
	e := p.edit
	p.warnOfOtherTables(s)
	for _, r := range e.requests {
		p.warnOfKept(s, r)
	}
	if p.isGuarded() {
		p.warnOfLeaks(s)
	} else {
		p.warnOfNewFullMembers(s)
	}
	p.warnOfMoves(s)
	p.warnOfSkipped(s)
	for _, f := range e.effects {
		p.warnOfLowered(s, f)
		p.warnOfAdded(s, f)
	}
	p.warnOfSelf(s)
	p.warnOfFullTables(s)
}

// warnOfOtherTables warns if the unedited partitions.conf gives some ports other partitions than their P_Key
// tables in the snapshot show. The summary compares only the file before and after the edit, so applying this file
// would change more on the fabric than the summary says.
func (p *Plan) warnOfOtherTables(s *summary) {
	if p.fabric == nil || p.fromTables {
		return
	}
	t := p.edit.talk
	var differing []sa.GUID
	for _, c := range t.classes {
		inFile := map[sa.PKey]partitions.Membership{}
		for _, seat := range c.seats {
			if seat.before != partitions.NotMember {
				inFile[t.circles[seat.circle].pkey] = seat.before
			}
		}
		for _, guid := range c.ports {
			if table := p.fabric.Table(guid); table != nil && !maps.Equal(inFile, membershipsOf(table)) {
				differing = append(differing, guid)
			}
		}
	}
	if len(differing) > 0 {
		s.warnf("even without this edit, the file gives %s other partitions than the snapshot shows. "+
			"Make sure that it is the SM's file, and that the snapshot is new. "+
			"`ipoib-agent fabric --partitions FILE` shows the differences", p.describe(differing))
	}
}

func membershipsOf(table subnet.PKeyTable) map[sa.PKey]partitions.Membership {
	memberships := map[sa.PKey]partitions.Membership{}
	for _, key := range table {
		switch {
		case key.Base() == 0: // the slot is empty
		case table.IsFull(key):
			memberships[key.Full()] = partitions.Full
		default:
			memberships[key.Full()] = partitions.Limited
		}
	}
	return memberships
}

// warnOfMoves warns of the ports that get another P_Key in slot 0, which moves their ib0 to another partition. It gives
// one warning for each pair of old and new P_Key. If there would be more than three, it gives a single one for all, so
// that they do not crowd out the other warnings.
func (p *Plan) warnOfMoves(s *summary) {
	const mostSentences = 3
	e := p.edit
	if len(e.moves) <= mostSentences {
		for _, m := range e.moves {
			s.warnf("this moves the parent interface (ib0) of %s from %s to %s, with slot 0",
				p.describe(m.ports), e.title(m.from), e.title(m.to))
		}
		return
	}
	var ports []sa.GUID
	for _, m := range e.moves {
		ports = append(ports, m.ports...)
	}
	s.warnf("this moves the parent interface (ib0) of %s to the partition that takes slot 0, or else to Default",
		p.describe(ports))
}

// warnOfFullTables warns of the ports that gain a membership, and would then be in more partitions than a usual P_Key
// table holds. That can happen to the port of a host that monitors the fabric, and so is in every tenant's partition.
func (p *Plan) warnOfFullTables(s *summary) {
	e := p.edit
	crowded := e.talk.classesWith(func(c *class) bool {
		left := slices.DeleteFunc(slices.Clone(c.seats), func(s seat) bool { return s.after == partitions.NotMember })
		return len(left) > usualTableSize && slices.ContainsFunc(left, seat.isRaised)
	})
	if !crowded.isEmpty() {
		s.warnf("%s would be in more than %d partitions, and most adapters hold no more P_Keys than that",
			p.describe(e.talk.portsOf(crowded)), usualTableSize)
	}
}

// warnOfKept warns that some ports remain members of r's partition only because their hosts cannot be identified. The
// warning gives the command-line flags with which the user can remove them, or change their membership.
func (p *Plan) warnOfKept(s *summary, r *request) {
	const maxInCommand = 32
	if len(r.kept) == 0 {
		return
	}
	comments := p.config.Comments(p.config.Find(r.PKey))
	flag, membership := "--remove", ""
	if *r.Others != partitions.NotMember {
		flag, membership = "--add", "="+r.Others.String()
	}
	var ports, entries []string
	for _, guid := range r.kept {
		ports = append(ports, fmt.Sprintf("%v (%s)", guid, p.whyKept(guid, comments[guid])))
		entries = append(entries, guid.String()+membership)
	}
	flags := fmt.Sprintf("`--pkey %v %s %s`", r.PKey, flag, strings.Join(entries, ","))
	if len(entries) > maxInCommand {
		flags = fmt.Sprintf("`--pkey %v`, and `%s GUID%s` for each port that --json lists as kept", r.PKey, flag, membership)
	}
	ifLeft := "If it should lose this membership,"
	if r.tenant() != "" {
		ifLeft = fmt.Sprintf("If it has left %s, it may boot into it again. Only then,", r.tenant())
	}
	s.warnf("%s keeps what plan cannot identify: %s. If such a port is only down, "+
		"or if the expect file has its name wrong, "+
		"do not remove it. %s run plan with %s", p.edit.title(r.PKey), text.List(ports, maxGUIDs), ifLeft, flags)
}

func (p *Plan) whyKept(guid sa.GUID, comment string) string {
	port := p.fabric.Port(guid)
	why := "not on the fabric"
	if port != nil {
		why = fmt.Sprintf("calls itself %q", port.Node)
		if at := expect.NewPort(p.fabric.Model, port); at.Switch != "" {
			why += fmt.Sprintf(", at %s port %d", at.Switch, at.SwitchPort)
		}
	}
	if comment != "" && comment != partitions.Unidentified {
		why += "; the file's comment says " + comment
	}
	return why
}

// warnOfLeaks warns of each partition in which a tenant's hosts can still talk to hosts outside that tenant after the
// edit.
func (p *Plan) warnOfLeaks(s *summary) {
	t := p.edit.talk
	for _, c := range newSeparation(t).leaks() {
		hint := fmt.Sprintf("name its members in a [[partition]] entry of %s, and run plan again", p.opts.Expect.Path)
		if p.opts.Expect.Partition(c.pkey) != nil {
			hint = fmt.Sprintf("compare its members with its entry in %s, and with `shared`", p.opts.Expect.Path)
		}
		s.warnf("after this edit, the hosts of %s can still talk to outsiders in %s, such as %s. To end that, %s",
			t.tenantsOf(c.who), p.edit.title(c.pkey), p.describe(t.portsOf(c.whom)), hint)
	}
}

// warnOfNewFullMembers warns that a new full member can reach all limited members of its partition, which may have
// been made limited to keep them apart. It is used if the edit is not checked against the tenants of an expect file.
func (p *Plan) warnOfNewFullMembers(s *summary) {
	t := p.edit.talk
	reached := t.newContacts()
	for path := range t.gainedPaths {
		if path.seat.after == partitions.Full {
			circle := t.circles[path.seat.circle]
			reached.add(path.class, path.seat, path.peers.within(circle.before.all).without(circle.after.full))
		}
	}
	for _, c := range reached.list() {
		s.warnf("with full membership of %s, %s can now reach its limited members: %s. "+
			"If limited membership keeps tenants apart there, do not apply this",
			p.edit.title(c.pkey), p.describe(t.portsOf(c.who)), p.describe(t.portsOf(c.whom)))
	}
}

// warnOfSkipped warns of the given names that match no port, with one warning for each reason.
func (p *Plan) warnOfSkipped(s *summary) {
	byReason := map[string][]skip{}
	for _, r := range p.edit.requests {
		for _, name := range r.skipped {
			reason := "That is not on the fabric, so run plan again when it is up"
			if doubt := name.Doubt; doubt != nil {
				reason = fmt.Sprintf("That may be on the fabric, because %s. To settle it, %s", doubt.Message, doubt.Hint)
			}
			byReason[reason] = append(byReason[reason], name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		s.warnf("this skips %s. %s", describeSkipped(byReason[reason]), reason)
	}
}

func (p *Plan) warnOfLowered(s *summary, f *effect) {
	lowered := f.ports(isLowered)
	if len(lowered) == 0 {
		return
	}
	s.warnf("this lowers %s to limited membership of %s, and a limited member cannot reach other limited members",
		p.describe(lowered), p.edit.After.Find(f.pkey).Name)
	if f.pkey != sa.DefaultPKey {
		return
	}
	if p.fabric == nil || !p.fabric.Shows(subnet.Managers) {
		s.warnf("only a snapshot shows where the subnet managers are. If one is among those ports, do not apply this")
	}
	if p.fabric != nil {
		watchers := slices.DeleteFunc(p.watcherPorts(), func(guid sa.GUID) bool { return !slices.Contains(lowered, guid) })
		if len(watchers) > 0 {
			s.warnf("%s is a watcher, and as a limited member it will no longer see the whole fabric", p.describe(watchers))
		}
	}
}

func (p *Plan) warnOfAdded(s *summary, f *effect) {
	e := p.edit
	r := e.requestOf[f.pkey]
	added := f.ports(func(c memberChange) bool { return c.from < c.to })
	if len(added) == 0 {
		return
	}
	absent := slices.DeleteFunc(added, func(guid sa.GUID) bool { return !r.byGUID[guid] || !p.isAbsent(guid) })
	if len(absent) > 0 {
		s.warnf("%s is no port of the topology: it may be mistyped, or its host may be down", p.describe(absent))
	}
	if p.opts.MeetExpect && r.entry.Slot0 {
		return
	}
	keptOut := func(c memberChange) bool { return c.from == partitions.NotMember && e.after.Slot0(c.guid) != f.pkey }
	if old := e.Before.Find(f.pkey); old != nil && old.Indx0Line() != 0 && !p.fromTables && len(f.ports(keptOut)) > 0 {
		s.warnf("the rule on line %d has indx0, which would move a new member's parent interface (ib0) to this partition. "+
			"So new members go into a rule without it. If ib0 should move, "+
			"write slot0 = true in an expect file", old.Indx0Line())
	}
	if part := e.After.Find(f.pkey); part.Group == nil && !p.opts.MeetExpect && !p.fromTables {
		s.warnf("the SM creates no group for %s, so IPoIB works there only after a host has created one. "+
			"Add --ipoib to change that", part.Name)
	}
}

// warnOfSelf warns that a port may not get the membership that the user asked for: if it is the SM's port, the keyword
// SELF in partitions.conf decides its membership instead. The warning is given only if the SM's port is not known.
func (p *Plan) warnOfSelf(s *summary) {
	part := p.edit.After.Find(p.opts.PKey)
	if p.opts.SMPort != 0 || p.opts.MeetExpect || part == nil || !part.HasSelf() {
		return
	}
	roster := part.Roster(0)
	var overruled []sa.GUID
	for _, port := range p.edit.requests[0].Ports {
		if roster.IfSM(port.GUID) != port.Membership && part.PKey != sa.DefaultPKey {
			overruled = append(overruled, port.GUID)
		}
	}
	if len(overruled) > 0 {
		s.warnf("if the SM's own port is among %s, SELF decides its membership: give --sm-port", p.describe(overruled))
	}
}
