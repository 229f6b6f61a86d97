package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// ErrLockOut is why there is no edit if it would lock a port out.
var ErrLockOut = errors.New("the change would lock ports out")

// tryChange works out the edit, and returns the file as it would then be.
func (p *Plan) tryChange() (*partitions.Config, error) {
	change := p.opts.Change
	if change.IsEmpty() {
		return p.config, nil
	}
	if p.edit, p.noEdit = p.config.Edit(change, p.opts.SMPort); p.noEdit == nil {
		return p.edit.After, nil
	}
	// A rate alone can be judged on a topology even if the file cannot be edited.
	if change.Rate = 0; change.IsEmpty() && p.fabric != nil {
		return p.config, nil
	}
	return nil, p.noEdit
}

// refuseLockOut withdraws an edit that locks a port out.
func (p *Plan) refuseLockOut() {
	if p.edit != nil && slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(p.victims(part)) > 0 }) {
		p.edit, p.noEdit = nil, ErrLockOut
	}
}

// victims returns the ports that the change itself locks out: all that a new rate
// or a new MTU refuses, and the new members that cannot join.
func (p *Plan) victims(part *partition) []*subnet.Port {
	if part.Group == nil || len(part.lockedOut) == 0 {
		return nil
	}
	var changed subnet.Group
	if part.Group.Rate != groupRate(part.before) {
		changed.Rate = part.Group.Rate
	}
	if part.Group.MTU != groupMTU(part.before) {
		changed.MTU = part.Group.MTU
	}
	isNew, before := map[sa.GUID]bool{}, p.rosterBefore(part)
	for _, port := range p.opts.Add {
		isNew[port.GUID] = before.Of(port.GUID) == partitions.NotMember
	}
	return slices.DeleteFunc(slices.Clone(part.lockedOut), func(port *subnet.Port) bool {
		return changed.Refuses(port) == "" && !isNew[port.GUID]
	})
}

// rosterBefore returns today's memberships, if the change is about any.
func (p *Plan) rosterBefore(part *partition) partitions.Roster {
	if part.before == nil || len(p.opts.Add) == 0 {
		return partitions.Roster{}
	}
	return part.before.Roster(p.opts.SMPort)
}

// noRuleFor names the partitions that the file has, since a P_Key is easily mistyped.
func (p *Plan) noRuleFor(pkey sa.PKey) string {
	var names []string
	for _, known := range p.config.Partitions {
		names = append(names, fmt.Sprintf("%v (%s)", known.PKey, known.Name))
	}
	return fmt.Sprintf("%s has no rule for P_Key %v; its partitions are %s",
		cmp.Or(p.config.Name, "OpenSM's default"), pkey, text.List(names, 10))
}

// A summary says in words what an edit does, and what could go wrong.
type summary struct{ changes, warnings []string }

func (s *summary) changef(part *partition, format string, args ...any) {
	s.changes = append(s.changes, part.title()+": "+fmt.Sprintf(format, args...))
}

func (s *summary) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) summarizeEdit() summary {
	var s summary
	if !p.edit.IsEmpty() && !p.config.HasRules() {
		s.changes = append(s.changes, "a rule for Default keeps what OpenSM does without a file: "+
			"all ports are full members, and there is a group")
	}
	for _, part := range p.partitions {
		if part.before == nil {
			s.changef(part, "a new partition")
			s.warnf("%s. If %v is mistyped, do not apply this", p.noRuleFor(part.PKey), part.PKey)
		}
		s.addGroup(part)
		p.summarizeMembers(&s, part)
	}
	if !p.edit.IsEmpty() && len(s.changes) == 0 {
		s.changes = append(s.changes, "other rules and mgid= lines get the values of their broadcast group")
	}
	return s
}

func (s *summary) addGroup(part *partition) {
	switch old := part.configuredGroup(); {
	case part.Group == nil:
	case old != nil:
		s.addValues(part, *old)
	default:
		s.changef(part, "the SM creates its group, with %s", describeGroup(part.Group))
		if part.before != nil {
			s.addValues(part, part.before.Stated())
		}
	}
}

// addValues compares the group with its old values, of which 0 is "none".
func (s *summary) addValues(part *partition, old partitions.Group) {
	group := part.Group
	if old.Rate != 0 && group.Rate != old.Rate {
		s.changef(part, "the rate goes from %v to %v", old.Rate, group.Rate)
	}
	if group.Rate.Below(old.Rate) {
		s.warnf("this lowers the rate of %s from %v to %v, which slows multicast for the whole partition. "+
			"Agents with a higher min_group_rate will refuse the group", part.Name, old.Rate, group.Rate)
	}
	if old.MTU != 0 && group.MTU != old.MTU {
		s.changef(part, "the MTU goes from %v to %v", old.MTU, group.MTU)
	}
	if group.MTU.Below(old.MTU) {
		s.warnf("this lowers the MTU of %s from %v to %v, for every interface in datagram mode", part.Name, old.MTU, group.MTU)
	}
	if old.QKey != 0 && group.QKey != old.QKey {
		s.changef(part, "the Q_Key goes from %s to %s", ipoib.FormatQKey(old.QKey), ipoib.FormatQKey(group.QKey))
	}
	if group.QKey != old.QKey && group.QKey != ipoib.DefaultQKey {
		s.warnf("the mlx5 driver's enhanced IPoIB always uses Q_Key %s, so another one may carry no traffic", ipoib.FormatQKey(ipoib.DefaultQKey))
	}
	if group.SL != old.SL {
		s.changef(part, "the SL goes from %d to %d", old.SL, group.SL)
	}
}

func (p *Plan) summarizeMembers(s *summary, part *partition) {
	if len(p.opts.Add) == 0 {
		return
	}
	before, after := p.rosterBefore(part), part.Roster(0)
	selfUnknown := p.opts.SMPort == 0 && part.HasSelf()
	var lowered, maybeSelf []string
	for _, port := range p.opts.Add {
		old := before.Of(port.GUID)
		if old != port.Membership {
			s.changef(part, "port %v becomes a %v member%s", port.GUID, port.Membership, p.whose(port.GUID))
		}
		if port.Membership < old {
			lowered = append(lowered, port.GUID.String())
		}
		if selfUnknown && after.IfSM(port.GUID) != port.Membership {
			maybeSelf = append(maybeSelf, port.GUID.String())
		}
		if _, absent := slices.BinarySearch(part.absent, port.GUID); absent {
			s.warnf("%v is no port of the topology: it may be mistyped, or its host may be down", port.GUID)
		}
	}
	if len(lowered) > 0 {
		s.warnf("this lowers %s to a limited member, which cannot reach other limited members", oneOrList("each", lowered))
		if part.PKey == sa.DefaultPKey {
			s.warnf("if %s is the port of an SM, do not apply this: limited members could no longer reach the SM", oneOrList("one", lowered))
		}
	}
	if len(maybeSelf) > 0 {
		s.warnf("if %s is the SM's own port, SELF decides its membership: give --sm-port", oneOrList("one", maybeSelf))
	}
	if line := p.edit.SkippedIndx0; line != 0 {
		s.warnf("the rule on line %d has indx0, which would move a new member's parent interface (ib0) to this partition. "+
			"So new members get a rule of their own. If ib0 should move, add indx0 to the new rule", line)
	}
	if part.Group == nil {
		s.warnf("the SM creates no group for %s, so IPoIB works there only after a host has created one. "+
			"Add --ipoib to change that", part.Name)
	}
}

// whose names the node of a port, so that a reader can check a GUID.
func (p *Plan) whose(guid sa.GUID) string {
	if p.fabric == nil || p.fabric.Port(guid) == nil {
		return ""
	}
	return " (" + endName(p.fabric.Port(guid).End) + ")"
}

// oneOrList returns "a", or with the word "each", "each of a, b".
func oneOrList(word string, guids []string) string {
	if len(guids) == 1 {
		return guids[0]
	}
	return word + " of " + text.List(guids, maxGUIDs)
}

// howToApply says how to make the edit, and when OpenSM takes it.
func (p *Plan) howToApply(diff string) string {
	if p.edit.IsEmpty() {
		return "Nothing to change: the file already says this. If the fabric differs, check that OpenSM reads this file, " +
			"and send it SIGHUP. Only a group's values need a restart of the SM."
	}
	target := "a copy of"
	if p.config.IsEmpty() {
		target = "a new file beside"
	}
	then := "Then send OpenSM SIGHUP."
	if p.edit.Restart {
		then = "Then restart the SM: neither a sweep nor SIGHUP changes a group that has members."
	} else if p.opts.IPoIB {
		then += " If a host has already created the group, it keeps its values until the SM restarts."
	}
	return fmt.Sprintf("A saved edit goes live without SIGHUP: OpenSM reads the file at every heavy sweep, as when any host reboots. "+
		"So apply %s with `patch` to %s %s, and give it that name only when it should take effect, on each standby SM too. %s "+
		"If UFM writes the file, make the change there instead.", diff, target, cmp.Or(p.config.Name, "partitions.conf"), then)
}
