package among

import (
	"maps"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
)

// This file decides whether every two hosts that should be able to talk can do so. Hosts that can reach, and should
// reach, the same members of each partition are treated as one, so the work does not grow with the number of host
// pairs.

// A level says to which members of one partition a host can talk: to none, only to the full members, or to all.
type level byte

const (
	cannotTalk level = iota
	toFullMembers
	toAllMembers
)

// meets reports whether two hosts can talk in at least one partition. a and b hold one byte for each partition, which
// is the host's level there.
func meets(a, b string) bool {
	for i := range len(a) {
		x, y := level(a[i]), level(b[i])
		if min(x, y) > cannotTalk && max(x, y) == toAllMembers {
			return true
		}
	}
	return false
}

// levelOf returns to which members of the partition a host can talk through any of its working ports. Without the SA's
// key, it is often not known whether a port is a full member. Such a port is assumed to be one if a host of the same
// kind has a port that is a full member.
func (p *partition) levelOf(h *hostset.Host) level {
	best := cannotTalk
	for _, port := range items.Keep(h.Ports, p.works) {
		full := p.standing(port).Full
		if full == subnet.Yes || full == subnet.Unknown && p.hasFullMember(h.Kind) {
			return toAllMembers
		}
		best = toFullMembers
	}
	return best
}

func (p *partition) hasFullMember(kind *hostset.Kind) bool {
	known, found := p.fullKinds[kind]
	if !found {
		isFull := func(port *hostset.Port) bool { return p.standing(port).Full == subnet.Yes }
		hasFullPort := func(h *hostset.Host) bool { return slices.ContainsFunc(h.Ports, isFull) }
		known = slices.ContainsFunc(kind.Hosts, hasFullPort)
		p.fullKinds[kind] = known
	}
	return known
}

// levelOfKind returns to whom a group of hosts that are built alike should be able to talk in the partition. That is
// nobody, unless most of them have a working port there or every host is required to. Otherwise it is all members if
// any one of these hosts is a full member, and else only the full members.
func (p *partition) levelOfKind(kind *hostset.Kind) level {
	switch {
	case !p.isDemanded && hostset.Most(kind.Hosts, p.hostWorks) != subnet.Yes:
		return cannotTalk
	case p.hasFullMember(kind):
		return toAllMembers
	}
	return toFullMembers
}

// canAllTalk reports whether, using only these partitions, every host can talk to at least one other host, and to
// every host that it should reach. Two hosts should reach each other if both belong in one of the partitions, and at
// least one of them as a full member. A host belongs in a partition if it can talk there, or if like hosts can.
func (j *judge) canAllTalk(partitions []*partition) bool {
	type class struct{ can, should string }
	// classes counts the hosts of each class. The hosts of one class are alike in whom they can talk to, and in whom
	// they should be able to talk to.
	classes := map[class]int{}
	for _, kind := range j.set.Kinds {
		usual := make([]level, len(partitions))
		for i, p := range partitions {
			usual[i] = p.levelOfKind(kind)
		}
		for _, h := range kind.Hosts {
			can := make([]level, len(partitions))
			should := slices.Clone(usual)
			for i, p := range partitions {
				can[i] = p.levelOf(h)
				if can[i] != cannotTalk {
					should[i] = can[i]
				}
			}
			classes[class{can: string(can), should: string(should)}]++
		}
	}
	all := slices.Collect(maps.Keys(classes))
	for _, a := range all {
		hasPartner := false
		for _, b := range all {
			if a == b && classes[a] == 1 {
				continue
			}
			if meets(a.should, b.should) && !meets(a.can, b.can) {
				return false
			}
			hasPartner = hasPartner || meets(a.can, b.can)
		}
		if !hasPartner {
			return false
		}
	}
	return true
}

// sighted returns the judged partitions in which the SA shows who has joined the group.
func (j *judge) sighted() []*partition {
	return slices.DeleteFunc(slices.Clone(j.judged), func(p *partition) bool { return p.hidesJoins })
}

// reachable returns the overall verdict: whether every two hosts that should be able to talk to each other can do so,
// through at least one port of each. It is also No if one of the hosts is known not to be on the fabric.
func (j *judge) reachable() subnet.Answer {
	present := map[string]bool{}
	for _, h := range j.set.Hosts {
		present[h.Name] = true
	}
	isAway := func(f Fault) bool {
		return (f.Reason == expect.Absent || f.Reason == expect.PortMissing) && f.Host != "" && !present[f.Host]
	}
	switch {
	case slices.ContainsFunc(j.report.Faults, isAway):
		return subnet.No
	case slices.ContainsFunc(j.report.Unjudged, isAway) && !slices.ContainsFunc(j.judged, (*partition).hasAFullMember):
		// No host that was found is a full member, but one of the hosts that were not found may be.
		return subnet.Unknown
	case len(j.set.Hosts) == 1 && j.PKey != 0 && !j.judged[0].hostWorks(j.set.Hosts[0]):
		return j.noUnlessInDoubt()
	case len(j.set.Hosts) > 1 && !j.canAllTalk(j.judged):
		return j.noUnlessInDoubt()
	case slices.ContainsFunc(j.report.Unjudged, isAway), len(j.set.Hosts) > 1 && !j.canAllTalk(j.sighted()):
		return subnet.Unknown
	}
	return subnet.Yes
}

func (p *partition) hasAFullMember() bool { return p.hasFull == subnet.Yes }

// noUnlessInDoubt returns the verdict for a set in which some host was not seen to be able to talk. The verdict is No,
// unless the evidence is incomplete: it is not known whether a partition has a full member, or some port could not be
// judged. Then it is Unknown.
func (j *judge) noUnlessInDoubt() subnet.Answer {
	mayLackAnswers := func(p *partition) bool { return p.hasFull == subnet.Unknown }
	concernsPort := func(f Fault) bool { return f.rail != "" }
	if slices.ContainsFunc(j.judged, mayLackAnswers) || slices.ContainsFunc(j.report.Unjudged, concernsPort) {
		return subnet.Unknown
	}
	return subnet.No
}
