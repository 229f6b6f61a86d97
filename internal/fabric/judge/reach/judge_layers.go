package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
)

// membership is the layer of the partition: both are in it, and one is a full member.
func (j *judge) membership(p *partition) Step {
	from, to := p.pair()
	a, b, bothIn := j.who(from.port), j.who(to.port), from.member == subnet.Yes && to.member == subnet.Yes
	switch neitherFull := from.full == subnet.No && to.full == subnet.No; {
	case from.member == subnet.No && to.member == subnet.No:
		return failed(LayerPartition, NoSharedPartition, "neither %s nor %s is a member of partition %v", a, b, p.pkey).
			advise("is %v the right P_Key? If so, %s", p.pkey, j.edit(p, "make both full members", fmt.Sprintf("--add %v,%v", from.GUID, to.GUID)))
	case from.member == subnet.No:
		return j.notAMember(p, from, to)
	case to.member == subnet.No:
		return j.notAMember(p, to, from)
	case neitherFull && bothIn:
		return failed(LayerPartition, BothLimited, "%s and %s are both limited members of partition %v", a, b, p.pkey).
			advise("if they are meant to talk, one must be a full member, and can then talk to all members. %s. %s",
				j.edit(p, "Either make "+a+" a full member", fmt.Sprint("--add ", from.GUID)),
				j.edit(p, "Or make "+b+" a full member", fmt.Sprint("--add ", to.GUID)))
	case neitherFull:
		return failed(LayerPartition, NoSharedPartition, "neither %s nor %s is a full member of partition %v, and this host cannot see whether both are in it", a, b, p.pkey).
			advise("ask on a full member of %v", p.pkey)
	case from.full == subnet.Yes && to.full == subnet.Yes:
		return passed(LayerPartition, "both are full members of %v", p.pkey)
	case bothIn && from.full != subnet.Unknown && to.full != subnet.Unknown:
		kinds := map[subnet.Answer]string{subnet.Yes: "full", subnet.No: "limited"}
		return passed(LayerPartition, "in %v, %s is a %s member and %s a %s one", p.pkey, a, kinds[from.full], b, kinds[to.full])
	case bothIn && (p.hasPath == subnet.Yes || from.full == subnet.Yes || to.full == subnet.Yes):
		return passed(LayerPartition, "both are in %v, and at least one is a full member", p.pkey)
	case p.unrouted:
		return undecided(LayerPartition, "without a path, the SA does not show who is in %v", p.pkey)
	case j.failure == nil && (from.hidden || to.hidden):
		return undecided(LayerPartition, "the SA hides from this host what the two are in %v", p.pkey).advise("%s", j.askElsewhere())
	}
	return j.unanswered(LayerPartition)
}

// notAMember advises the least that lets the two talk.
func (j *judge) notAMember(p *partition, out, in *standing) Step {
	change, flags := fmt.Sprintf("make %s a full member of %v", j.who(out.port), p.pkey), fmt.Sprint("--add ", out.GUID)
	if in.full == subnet.Yes {
		change, flags = fmt.Sprintf("add %s to %v. A limited member is enough, since %s is a full one", j.who(out.port), p.pkey, j.who(in.port)), flags+"=limited"
	}
	return failed(LayerPartition, NoSharedPartition, "%s is not a member of partition %v", j.who(out.port), p.pkey).
		advise("if they are meant to talk there, %s", j.edit(p, change, flags))
}

// group is the layer of the broadcast group: it exists, and both are in it.
func (j *judge) group(p *partition) Step {
	from, to := p.pair()
	if step, broken := j.groupFault(p, from, to); broken {
		return step
	}
	switch {
	case !j.fabric.From.IsIn(p.pkey):
		return undecided(LayerGroup, "this host is not in partition %v, so the SA does not tell it who is in the group", p.pkey).
			advise("ask on %s, on %s, or on another member of %v", j.who(from.port), j.who(to.port), p.pkey)
	case from.joined == subnet.Unknown || to.joined == subnet.Unknown:
		return j.unanswered(LayerGroup)
	}
	step := passed(LayerGroup, "both are in its broadcast group: %v, MTU %d", p.group.Rate, p.group.MTU.Bytes())
	for _, s := range []*standing{from, to} {
		if s.joinedAs != s.GUID {
			step.Message += fmt.Sprintf("; %s under the alias %v", j.who(s.port), s.joinedAs)
		}
	}
	return step
}

// groupFault names what keeps one of some ports out. A cause comes before a port that merely has not joined.
func (j *judge) groupFault(p *partition, ports ...*standing) (_ Step, broken bool) {
	if p.hasGroup == subnet.No {
		return failed(LayerGroup, subnet.NoGroup, "partition %v has no broadcast group, and Linux cannot create one", p.pkey).
			advise("%s", j.edit(p, "give the partition the ipoib flag", "--ipoib")), true
	}
	for _, s := range slices.SortedStableFunc(slices.Values(ports), func(a, b *standing) int { return a.Link.Rate.Rank() - b.Link.Rate.Rank() }) {
		switch p.group.Refuses(&s.Port) {
		case mcast.PortTooSlow:
			return j.tooSlow(p, s), true
		case mcast.MTUTooSmall:
			return j.mtuTooSmall(p, s), true
		}
	}
	out := slices.DeleteFunc(slices.Clone(ports), func(s *standing) bool { return s.joined != subnet.No })
	if len(out) == 0 {
		return Step{}, false
	}
	return j.notJoined(p, out), true
}

// notJoined is for one port or two.
func (j *judge) notJoined(p *partition, out []*standing) Step {
	who, where := j.who(out[0].port)+" has not", j.who(out[0].port)
	if len(out) > 1 {
		who, where = fmt.Sprintf("neither %s nor %s has", where, j.who(out[1].port)), "each"
	}
	step := failed(LayerGroup, subnet.NotJoined, "%s joined the broadcast group of %v", who, p.pkey)
	if slices.ContainsFunc(out, func(s *standing) bool { return s.member == subnet.Unknown }) {
		step.Message += "; whether both are in that partition is not known"
	}
	return step.advise("run `ipoib-agent check` on %s: its interface may be down, missing or on another P_Key, or the SM may just have restarted", where)
}

func (j *judge) mtuTooSmall(p *partition, s *standing) Step {
	mtu := s.MTU.Bytes()
	return failed(LayerGroup, mcast.MTUTooSmall, "%s has an MTU of %d, below the %d of the group of %v", j.who(s.port), mtu, p.group.MTU.Bytes(), p.pkey).
		advise("if its adapter and switch port cannot do more, %s",
			j.edit(p, fmt.Sprintf("lower the partition's MTU to %d, for all its members", mtu), fmt.Sprint("--mtu ", mtu)))
}

// tooSlow does not offer to slow a whole partition for one bad cable.
func (j *judge) tooSlow(p *partition, s *standing) Step {
	runs := s.Link.Rate.String()
	if s.Link.Name != "" {
		runs += " (" + s.Link.Name + ")"
	}
	step := failed(LayerGroup, mcast.PortTooSlow, "%s runs at %s, below the %v of the group of %v", j.who(s.port), runs, p.group.Rate, p.pkey)
	switch degraded := j.fabric.Degraded(s.Link, s.Possible); {
	case s.Link.Width == 0:
		return step.advise("run `ipoib-agent check` on %s, which sees whether its link has lost lanes", j.who(s.port))
	case degraded && s.Possible.Rate.Below(p.group.Rate):
		return step.advise("%s. Mend that first; but even at %v, the port is too slow for this group", j.degraded(s.Cable()), s.Possible.Rate)
	case degraded:
		return step.advise("%s: plug it in again, or replace it", j.degraded(s.Cable()))
	}
	return step.advise("if its link cannot be faster, %s",
		j.edit(p, fmt.Sprintf("lower the partition's rate to %v, which slows the whole partition's multicast", s.Link.Rate), fmt.Sprintf("--rate %g", s.Link.Rate.Gbps())))
}

// path is the layer of the SA's path.
func (j *judge) path(p *partition) Step {
	from, to := p.pair()
	switch {
	case p.hasPath == subnet.No:
		if p.path != (query.Path{}) { // it is the way back
			from, to = to, from
		}
		return failed(LayerPath, NoPath, "the SA has no path from %s to %s in %v", j.who(from.port), j.who(to.port), p.pkey).
			advise("the fault is at neither host. The subnet manager's log names it: look for ERR 1F and %v. It may be a missing route or a QoS policy", to.GUID)
	case p.hasPath == subnet.Unknown && j.failure == nil && (from.hidden || to.hidden):
		return undecided(LayerPath, "the SA hides their path from this host").advise("%s", j.askElsewhere())
	case p.hasPath == subnet.Unknown:
		return j.unanswered(LayerPath)
	}
	step := passed(LayerPath, "the SA has a path: %v, MTU %d", p.path.Rate, p.path.MTU.Bytes())
	if p.way != nil {
		step.Message += ", through " + text.Count(len(p.way), "switch", "switches")
	}
	return step
}
