package plan

import (
	"cmp"
	"fmt"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// A summary says in words what an edit does, and what could go wrong. Its
// sentences have no full stop at their end.
type summary struct {
	warnings []string
	changes  []string // sentences on which ports gain or lose which membership, and on changed groups
	paths    []string // sentences on which ports can talk to each other only after the edit
	notes    []string
}

func (s *summary) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

func (s *summary) changef(format string, args ...any) {
	s.changes = append(s.changes, fmt.Sprintf(format, args...))
}

func (s *summary) notef(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (p *Plan) summarize() summary {
	var s summary
	e := p.edit
	if !e.IsEmpty() && !p.config.HasRules() {
		s.changef("the file gets a rule for Default, which starts from what OpenSM does without a file: " +
			"all ports are full members, and there is a group")
	}
	if p.opts.concernsMembers() {
		p.warnOfMembers(&s)
	}
	effects := map[sa.PKey]*effect{}
	for _, f := range e.effects {
		effects[f.pkey] = f
	}
	for _, part := range p.partitions {
		what := p.groupChanges(&s, part)
		if f := effects[part.PKey]; f != nil {
			what = append(what, p.memberChanges(f)...)
		}
		what = append(what, p.unseenChanges(part)...)
		if len(what) > 0 {
			s.changef("%s: %s", part.title(), strings.Join(what, "; "))
		}
		p.remarkOnPartition(&s, part, len(what) > 0)
	}
	if p.opts.concernsMembers() {
		p.addPaths(&s)
		p.noteMembers(&s)
	}
	if !p.changesNothing() && len(s.changes) == 0 {
		s.changef("%s", p.hiddenChange())
	}
	return s
}

// hiddenChange returns the summary's sentence for an edit that changes the text of partitions.conf, but no broadcast
// group and no port of the topology.
func (p *Plan) hiddenChange() string {
	if p.opts.concernsMembers() {
		return "no port of the topology gains or loses anything; the edit is for the ports that come later"
	}
	return "other rules and mgid= lines get the values of their broadcast group"
}

// changesNothing reports whether the edit is unnecessary, because the partitions already are as the user asked.
func (p *Plan) changesNothing() bool {
	if !p.fromTables {
		return p.edit.IsEmpty()
	}
	for _, part := range p.partitions {
		if part.groupChanges() {
			return false
		}
	}
	return len(p.edit.effects) == 0
}

// groupChanges reports whether the edit creates the partition's broadcast group, or changes one of the group's values,
// such as its rate or MTU.
func (part *partition) groupChanges() bool {
	old := part.configuredGroup()
	return part.Group != nil && (old == nil || describeGroup(old) != describeGroup(part.Group))
}

// groupChanges returns phrases for the summary that say whether the edit creates the partition, and how it creates or
// changes the partition's broadcast group. It adds warnings to s about what those changes may break.
func (p *Plan) groupChanges(s *summary, part *partition) []string {
	var what []string
	if part.before == nil {
		what = append(what, "a new partition")
		if p.opts.Expect.Partition(part.PKey) == nil {
			s.warnf("%s. If %v is mistyped, do not apply this", p.noRuleFor(part.PKey), part.PKey)
		}
	}
	if part.Group == nil {
		return what
	}
	if old := part.configuredGroup(); old != nil {
		return valueChanges(s, part, *old)
	}
	what = append(what, "the SM creates its group, with "+describeGroup(part.Group))
	if part.before != nil {
		what = append(what, valueChanges(s, part, part.before.Stated())...)
	}
	return what
}

// valueChanges returns a phrase for each value of the broadcast group, such as the rate or the MTU, that differs from
// its value in old. It adds warnings about risky values to s. A rate, MTU or Q_Key of 0 in old means that it was not
// set.
func valueChanges(s *summary, part *partition, old partitions.Group) []string {
	var what []string
	group := part.Group
	if old.Rate != 0 && group.Rate != old.Rate {
		what = append(what, fmt.Sprintf("the rate goes from %v to %v", old.Rate, group.Rate))
	}
	if group.Rate.Below(old.Rate) {
		s.warnf("this lowers the rate of %s from %v to %v, which slows multicast for the whole partition. "+
			"Agents with a higher min_group_rate will refuse the group", part.Name, old.Rate, group.Rate)
	}
	if old.MTU != 0 && group.MTU != old.MTU {
		what = append(what, fmt.Sprintf("the MTU goes from %v to %v", old.MTU, group.MTU))
	}
	if group.MTU.Below(old.MTU) {
		s.warnf("this lowers the MTU of %s from %v to %v, for every interface in datagram mode",
			part.Name, old.MTU, group.MTU)
	}
	if old.QKey != 0 && group.QKey != old.QKey {
		what = append(what,
			fmt.Sprintf("the Q_Key goes from %s to %s", ipoib.FormatQKey(old.QKey), ipoib.FormatQKey(group.QKey)))
	}
	if group.QKey != old.QKey && group.QKey != ipoib.DefaultQKey {
		s.warnf("the mlx5 driver's enhanced IPoIB always uses Q_Key %s, so another one may carry no traffic",
			ipoib.FormatQKey(ipoib.DefaultQKey))
	}
	if group.SL != old.SL {
		what = append(what, fmt.Sprintf("the SL goes from %d to %d", old.SL, group.SL))
	}
	return what
}

// remarkOnPartition adds warnings of ports that are or may be locked out, and the partition's notes, to the summary of
// an edit. They are needed there because the summary is often printed without the full report. For an edit of
// memberships, the notes are added only if changes is true, which means that the edit changes this partition.
func (p *Plan) remarkOnPartition(s *summary, part *partition, changes bool) {
	if unrated := len(part.members.Unrated()); unrated > 0 {
		s.warnf("%s has %s of unknown rate, which may be locked out", part.Name, text.Count(unrated, "port", "ports"))
	}
	if len(part.lockedOut) > 0 && p.opts.concernsMembers() {
		guids := make([]sa.GUID, len(part.lockedOut))
		for i, port := range part.lockedOut {
			guids[i] = port.GUID
		}
		s.warnf("with or without this edit, %s cannot join the group of %s at %s",
			p.describe(guids), part.Name, part.demands())
	}
	if changes || !p.opts.concernsMembers() {
		for _, note := range part.notes {
			s.notef("%s: %s", part.Name, note)
		}
	}
}

// howToApply returns instructions for the administrator: how to apply the edit, and whether OpenSM then needs SIGHUP or
// a restart.
func (p *Plan) howToApply(diff string) string {
	switch {
	case p.fromTables && p.changesNothing():
		return "Nothing to change: the fabric is already like this."
	case p.fromTables:
		return "There is no file to edit, so make this change in the subnet manager. " +
			"With --json, plan lists the GUIDs to add and remove for each P_Key. For OpenSM, give --partitions."
	case p.edit.IsEmpty():
		return "Nothing to change: the file already says this. If the fabric differs, check that OpenSM reads this file, " +
			"and send it SIGHUP. Only a group's values need a restart of the SM."
	}
	target := "a copy of"
	if p.config.IsEmpty() {
		target = "a new file beside"
	}
	then := "Then send OpenSM SIGHUP, which is enough."
	if p.needsRestart() {
		then = "Then restart the SM: neither a sweep nor SIGHUP changes a group that has members."
	} else if p.meetsHostsGroup() == subnet.Unknown {
		then = "Then send OpenSM SIGHUP. " +
			"If a host has already created the group, it keeps its values until the SM restarts."
	}
	return fmt.Sprintf("A saved edit goes live without SIGHUP, at the next heavy sweep. "+
		"So apply %s with `patch` to %s %s, and give it that name only when it should take effect, "+
		"on each standby SM too. %s If UFM writes the file, make the change there instead.",
		diff, target, cmp.Or(p.config.Name, "partitions.conf"), then)
}

// meetsHostsGroup says whether the edit defines a broadcast group that a host has already created on the fabric with a
// different rate, MTU or Q_Key. Such a group keeps its values until the SM restarts.
func (p *Plan) meetsHostsGroup() subnet.Answer {
	answer := subnet.No
	for _, part := range p.partitions {
		if part.before == nil || part.before.Group != nil || part.Group == nil {
			continue
		}
		if p.fabric == nil || !p.fabric.ShowsIn(part.PKey, subnet.ItsGroup) {
			answer = subnet.Unknown
			continue
		}
		live, _ := p.fabric.Group(part.PKey)
		if live != nil && (live.Rate != part.Group.Rate || live.MTU != part.Group.MTU || live.QKey != part.Group.QKey) {
			return subnet.Yes
		}
	}
	return answer
}

// needsRestart reports whether the subnet manager certainly must be restarted, and not just sent SIGHUP, for the edit
// to take effect.
func (p *Plan) needsRestart() bool { return p.edit.Restart || p.meetsHostsGroup() == subnet.Yes }
