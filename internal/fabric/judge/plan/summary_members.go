package plan

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

// memberChanges returns phrases for the summary that say which ports the edit adds to one partition, removes from it,
// or changes between full and limited membership.
func (p *Plan) memberChanges(f *effect) []string {
	adds := func(to partitions.Membership) func(memberChange) bool {
		return func(c memberChange) bool { return c.from == partitions.NotMember && c.to == to }
	}
	kinds := []struct {
		words string
		test  func(memberChange) bool
	}{
		{"adds %s as full", adds(partitions.Full)},
		{"adds %s as limited", adds(partitions.Limited)},
		{"raises %s to full", func(c memberChange) bool { return c.from == partitions.Limited && c.to == partitions.Full }},
		{"lowers %s to limited", isLowered},
		{"removes %s", func(c memberChange) bool { return c.to == partitions.NotMember }},
	}
	var what []string
	for _, kind := range kinds {
		if ports := f.ports(kind.test); len(ports) > 0 {
			what = append(what, fmt.Sprintf(kind.words, p.describe(ports)))
		}
	}
	if len(f.inSlot0) > 0 && f.pkey != sa.DefaultPKey {
		what = append(what, "takes slot 0 of "+p.describe(f.inSlot0))
	}
	return what
}

func isLowered(c memberChange) bool { return c.from == partitions.Full && c.to == partitions.Limited }

// unseenChanges returns phrases for the summary that say how the edit affects ports which the topology cannot show:
// ports that are switched off or added later, and the port of whichever SM is master after a failover.
func (p *Plan) unseenChanges(part *partition) []string {
	r := p.edit.requestOf[part.PKey]
	if r == nil || p.fromTables {
		return nil
	}
	var what []string
	before := p.edit.before.Roster(part.PKey).Of(partitions.AnyOther)
	after := p.edit.after.Roster(part.PKey).Of(partitions.AnyOther)
	switch {
	case before == after:
	case after == partitions.NotMember:
		what = append(what, "a list takes the place of ALL, so a port that is off or new is no member")
	default:
		what = append(what, fmt.Sprintf("a port that is off or new becomes a %v member", after))
	}
	if part.before == nil {
		return what
	}
	sm := p.opts.SMPort
	if part.before.HasSelf() && !part.HasSelf() {
		what = append(what, "SELF goes, so the partition no longer follows the master SM")
	}
	if part.PKey == sa.DefaultPKey && r.has(sm) && part.before.Roster(0).Of(sm) < part.Roster(0).Of(sm) {
		what = append(what, fmt.Sprintf("names %s by GUID, so that it stays full as a standby", p.describe([]sa.GUID{sm})))
	}
	return what
}

// addPaths adds sentences to the summary that say which ports can talk to each other after the edit, but could not
// before.
func (p *Plan) addPaths(s *summary) {
	e := p.edit
	paths := e.talk.newPaths()
	for _, c := range paths {
		s.paths = append(s.paths, fmt.Sprintf("%s can newly talk to %s, in %s",
			p.describe(e.talk.portsOf(c.who)), p.describePeers(c), e.After.Find(c.pkey).Name))
	}
	if len(paths) == 0 && len(e.effects) > 0 {
		s.paths = []string{"no host can newly talk to another"}
	}
}

// noteMembers adds notes to the summary about harmless details of a change of memberships, such as that a port which
// was to be removed was not a member.
func (p *Plan) noteMembers(s *summary) {
	e := p.edit
	var hidden []string
	for _, r := range e.requests {
		if len(r.spared) > 0 {
			s.notef("these stay full members, by GUID, because they must see every port: %s", p.describe(r.spared))
		}
		before := e.before.Roster(r.PKey)
		var strangers []sa.GUID
		for _, port := range r.Ports {
			isGiven := r.byGUID[port.GUID] || r.named[port.GUID]
			if isGiven && port.Membership == partitions.NotMember && before.Of(port.GUID) == partitions.NotMember {
				strangers = append(strangers, port.GUID)
			}
		}
		if len(strangers) > 0 {
			s.notef("%s was no member of %s", p.describe(strangers), e.title(r.PKey))
		}
		if p.opts.MeetExpect && r.entry.IPoIB != expectfile.NoIPoIB && p.hidesGroup(r.PKey) {
			hidden = append(hidden, e.Before.Find(r.PKey).Name)
		}
	}
	if len(hidden) > 0 {
		s.notef("the snapshot does not show the group of %s, so that is not planned", text.List(hidden, maxNames))
	}
	p.noteUnwatched(s)
}

// noteUnwatched adds a note to the summary that lists the new partitions of which no monitoring host is a member. Those
// hosts will not see the broadcast groups of these partitions.
func (p *Plan) noteUnwatched(s *summary) {
	watchers, who := p.likelyWatchers()
	var unwatched []string
	for _, part := range p.partitions {
		roster := p.edit.after.Roster(part.PKey)
		isMember := func(guid sa.GUID) bool { return roster.Of(guid) != partitions.NotMember }
		if part.before == nil && !slices.ContainsFunc(watchers, isMember) {
			unwatched = append(unwatched, part.Name)
		}
	}
	if len(unwatched) > 0 {
		s.notef("no watcher is in %s, so none will see its group, or who has joined it. %s",
			text.List(unwatched, maxNames), who)
	}
}

// likelyWatchers returns the ports of the hosts that monitor the fabric (Options.Watchers). If those are not known, it
// returns the ports of the subnet managers and the port that took the topology instead. who is a sentence that tells
// the user which hosts were assumed.
func (p *Plan) likelyWatchers() (guids []sa.GUID, who string) {
	if p.fabric != nil && len(p.opts.Watchers) > 0 {
		return p.watcherPorts(), "The watchers are " + strings.Join(p.opts.Watchers, ", ")
	}
	for _, port := range p.vitalPorts() {
		guids = append(guids, port.guid)
	}
	if guids == nil {
		return nil, "This assumes that none of its members is a watcher"
	}
	return guids, "This assumes that no other hosts watch than " + p.describe(guids)
}
