package reach

import (
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An exam checks one pair of ports in one partition, layer by layer: membership, the broadcast group (or slot 0 for
// RDMA), and the SA's path.
type exam struct {
	*judge
	partition *pair.Partition
	pkey      sa.PKey
	ports     *pair.Pair
}

func (j *judge) exam(p *pair.Partition, ports *pair.Pair) exam {
	return exam{judge: j, partition: p, pkey: p.PKey, ports: ports}
}

func (x exam) standing(port *pair.Port) subnet.Standing { return x.Standing(port, x.pkey) }

// layers checks the layers in order, and returns their steps up to and including the first that fails.
func (x exam) layers() []Step {
	second := x.group
	if x.RDMA {
		second = x.slot0
	}
	var steps []Step
	for _, layer := range []func() Step{x.membership, second, x.path} {
		step := layer()
		steps = append(steps, step)
		if step.failed() {
			break
		}
	}
	return steps
}

// membership checks that both ports are in the partition, and that at least one is a full member.
func (x exam) membership() Step {
	from, to := x.standing(x.ports.From), x.standing(x.ports.To)
	a, b := x.who(x.ports.From), x.who(x.ports.To)
	bothIn := from.Member == subnet.Yes && to.Member == subnet.Yes
	neitherFull := from.Full == subnet.No && to.Full == subnet.No
	switch {
	case from.Member == subnet.No && to.Member == subnet.No:
		return failed(LayerPartition, NoSharedPartition, "neither %s nor %s is a member of partition %v",
			x.outsider(x.ports.From), x.outsider(x.ports.To), x.pkey).advise(x.addBoth())
	case from.Member == subnet.No:
		return x.notAMember(x.ports.From)
	case to.Member == subnet.No:
		return x.notAMember(x.ports.To)
	case neitherFull && bothIn:
		return failed(LayerPartition, BothLimited, "%s and %s are both limited members of partition %v", a, b, x.pkey).
			advise(x.makeOneFull())
	case neitherFull:
		return failed(LayerPartition, NoSharedPartition,
			"neither %s nor %s is a full member of partition %v, "+
				"and this host cannot see whether both are in it", a, b, x.pkey).
			advisef("ask on a full member of %v", x.pkey)
	case from.Full == subnet.Yes && to.Full == subnet.Yes:
		return passed(LayerPartition, "both are full members of %v", x.pkey)
	case bothIn && from.Full != subnet.Unknown && to.Full != subnet.Unknown:
		kinds := map[subnet.Answer]string{subnet.Yes: "full", subnet.No: "limited"}
		return passed(LayerPartition, "in %v, %s is a %s member and %s a %s one",
			x.pkey, a, kinds[from.Full], b, kinds[to.Full])
	case bothIn && (x.ports.HasPath == subnet.Yes || from.Full == subnet.Yes || to.Full == subnet.Yes):
		return passed(LayerPartition, "both are in %v, and at least one is a full member", x.pkey)
	case x.partition.Unrouted:
		return undecided(LayerPartition, "without a path, the SA does not show who is in %v", x.pkey)
	case x.isHidden():
		return undecided(LayerPartition, "the SA hides from this host what the two are in %v", x.pkey).
			advise(x.askElsewhere())
	}
	return x.unanswered(LayerPartition)
}

// isHidden reports whether the SA hides one of the pair's ports from this host, and no request has failed. That then
// explains why an answer about the pair is missing.
func (x exam) isHidden() bool { return x.Failure == nil && (x.ports.From.Hidden || x.ports.To.Hidden) }

// outsider returns the name to use in a message for a port that is not in the partition. If another port of its host
// may be a member, the name gives the host and the adapter. Otherwise it is just the host's name.
func (x exam) outsider(port *pair.Port) string {
	mayBeMember := func(sibling *pair.Port) bool { return x.standing(sibling).Member != subnet.No }
	if slices.ContainsFunc(x.EndOf(port).Ports, mayBeMember) {
		return x.who(port)
	}
	return x.hostOf(port)
}

func (x exam) notAMember(port *pair.Port) Step {
	step := failed(LayerPartition, NoSharedPartition, "%s is not a member of partition %v", x.outsider(port), x.pkey)
	if x.whichAdapter(port) != "" && !x.isSettled(x.EndOf(port)) {
		step.Message = fmt.Sprintf("a port of %s may be down or new: none that is on the fabric is a member of partition %v",
			x.hostOf(port), x.pkey)
	}
	if old := x.Predecessor(port); old != nil && old.GUID != port.GUID {
		step.Message = fmt.Sprintf("%s has a new adapter in the place of %v, "+
			"and its port %v is not a member of partition %v",
			x.hostOf(port), old.GUID, port.GUID, x.pkey)
	}
	return step.advise(x.addOne(port))
}

// group checks that the partition's broadcast group exists, and that both ports have joined it.
func (x exam) group() Step {
	if step, broken := x.groupFault(x.ports.Ports()...); broken {
		return step
	}
	if !x.Fabric.From.IsIn(x.pkey) {
		return undecided(LayerGroup,
			"this host is not in partition %v, so the SA does not tell it who is in the group", x.pkey).
			advisef("ask on %s, on %s, or on another member of %v", x.hostOf(x.ports.From), x.hostOf(x.ports.To), x.pkey)
	}
	if x.standing(x.ports.From).Joined == subnet.Unknown || x.standing(x.ports.To).Joined == subnet.Unknown {
		return x.unanswered(LayerGroup)
	}
	group, _ := x.Fabric.Group(x.pkey)
	step := passed(LayerGroup, "both are in its broadcast group: %v, MTU %d", group.Rate, group.MTU.Bytes())
	for _, port := range x.ports.Ports() {
		if alias := x.partition.JoinedAs[port.GUID]; alias != 0 {
			step.Message += fmt.Sprintf("; %s under the alias %v", x.who(port), alias)
		}
	}
	return step
}

// groupFault returns a failed step if the partition has no broadcast group, or if one of the given ports is not in that
// group. A port whose rate or MTU is too low for the group is reported in preference to one that merely has not joined.
// broken is false if no such fault is known.
func (x exam) groupFault(ports ...*pair.Port) (step Step, broken bool) {
	group, hasGroup := x.Fabric.Group(x.pkey)
	if hasGroup == subnet.No {
		return failed(LayerGroup, subnet.NoGroup,
			"partition %v has no broadcast group, and Linux cannot create one", x.pkey).
			advise(x.edit("give the partition the ipoib flag", "--ipoib")), true
	}
	slowestFirst := func(a, b *pair.Port) int { return a.Link.Rate.Rank() - b.Link.Rate.Rank() }
	for _, port := range slices.SortedStableFunc(slices.Values(ports), slowestFirst) {
		switch x.Refusal(port, x.pkey) {
		case mcast.PortTooSlow:
			return x.tooSlow(port, group), true
		case mcast.MTUTooSmall:
			return x.mtuTooSmall(port, group), true
		}
	}
	mayHaveJoined := func(port *pair.Port) bool { return x.standing(port).Joined != subnet.No }
	out := slices.DeleteFunc(slices.Clone(ports), mayHaveJoined)
	if len(out) == 0 {
		return Step{}, false
	}
	return x.notJoined(out), true
}

// notJoined returns the failed step for one or two ports that have not joined the broadcast group.
func (x exam) notJoined(out []*pair.Port) Step {
	who := x.who(out[0]) + " has not"
	if len(out) > 1 {
		who = fmt.Sprintf("neither %s nor %s has", x.who(out[0]), x.who(out[1]))
	}
	step := failed(LayerGroup, subnet.NotJoined, "%s joined the broadcast group of %v", who, x.pkey)
	if slices.ContainsFunc(out, func(port *pair.Port) bool { return x.standing(port).Member == subnet.Unknown }) {
		step.Message += "; whether both are in that partition is not known"
	}
	return step.advise(finding.CheckThere + ". Or the interface is on another P_Key, or the SM has just restarted")
}

func (x exam) mtuTooSmall(port *pair.Port, group *subnet.Group) Step {
	mtu := port.MTU.Bytes()
	lower := x.edit(fmt.Sprintf("lower the partition's MTU to %d, for all its members", mtu), fmt.Sprint("--mtu ", mtu))
	return failed(LayerGroup, mcast.MTUTooSmall, "%s has an MTU of %d, below the %d of the group of %v",
		x.who(port), mtu, group.MTU.Bytes(), x.pkey).advise("if its adapter and switch port cannot do more, " + lower)
}

// tooSlow returns the failed step for a port that is too slow for the broadcast group. If the link is degraded, the
// hint says to repair it, and not to lower the rate of the whole partition.
func (x exam) tooSlow(port *pair.Port, group *subnet.Group) Step {
	runs := port.Link.Rate.String()
	if port.Link.Name != "" {
		runs += " (" + port.Link.Name + ")"
	}
	step := failed(LayerGroup, mcast.PortTooSlow, "%s runs at %s, below the %v of the group of %v",
		x.who(port), runs, group.Rate, x.pkey)
	degraded := x.Fabric.Degraded(port.Link, port.Possible)
	switch {
	case port.Link.Width == 0:
		return step.advisef("run `ipoib-agent check` on %s, which sees whether its link has lost lanes", x.hostOf(port))
	case degraded && port.Possible.Rate.Below(group.Rate):
		return step.advisef("%s. Mend that first; but even at %v, the port is too slow for this group",
			x.degraded(port.Cable()), port.Possible.Rate)
	case degraded:
		return step.advisef("%s: %s", x.degraded(port.Cable()), finding.Replug)
	}
	change := fmt.Sprintf("lower the partition's rate to %v, which slows the whole partition's multicast", port.Link.Rate)
	return step.advise("if its link cannot be faster, " + x.edit(change, fmt.Sprintf("--rate %g", port.Link.Rate.Gbps())))
}

// slot0 checks that both ports have the partition's P_Key, in its full or limited form, at index 0 of their P_Key
// tables. For RDMA this replaces the check of the broadcast group, because many RDMA libraries use only the first P_Key
// of a port.
func (x exam) slot0() Step {
	for _, port := range x.ports.Ports() {
		first := x.Fabric.Slot0(port.GUID)
		if first == 0 {
			return undecided(LayerSlot0, "the SA does not show the P_Key table of %s", x.who(port)).
				advise(x.askElsewhere())
		}
		if first.Full() != x.pkey {
			hint := finding.MoveToSlot0
			if x.Expect.WantsInSlot0(first) {
				hint = finding.ChoosePKey
			}
			return failed(LayerSlot0, Slot0Differs, "%s has %v in slot 0, and not %v", x.who(port), first, x.pkey).
				advise(hint)
		}
	}
	return passed(LayerSlot0, "both have %v in slot 0", x.pkey)
}

// path checks that the SA has a path between the two ports, in both directions.
func (x exam) path() Step {
	from, to := x.ports.From, x.ports.To
	switch {
	case x.ports.HasPath == subnet.No:
		// If the SA gave the path from the first port to the second, the missing path is the one back.
		if x.ports.Path != nil {
			from, to = to, from
		}
		return failed(LayerPath, NoPath, "the SA has no path from %s to %s in %v", x.who(from), x.who(to), x.pkey).
			advise(finding.NoPath(to.GUID))
	case x.ports.HasPath == subnet.Unknown && x.isHidden():
		return undecided(LayerPath, "the SA hides their path from this host").advise(x.askElsewhere())
	case x.ports.HasPath == subnet.Unknown:
		return x.unanswered(LayerPath)
	}
	step := passed(LayerPath, "the SA has a path: %v, MTU %d", x.ports.Path.Rate, x.ports.Path.MTU.Bytes())
	if x.partition.Way != nil {
		step.Message += ", through " + text.Count(len(x.partition.Way), "switch", "switches")
	}
	return step
}

// unanswered returns the undecided step for a layer whose SA query failed or was not sent.
func (j *judge) unanswered(layer Layer) Step {
	problem, explained := errors.AsType[*mcast.Problem](j.Failure)
	switch {
	case j.Failure == nil:
		return undecided(layer, "not asked, to keep the SM's log short").advise("ask about one partition, with --pkey")
	case explained:
		return undecided(layer, "%s", text.Clean(problem.Message)).advise(text.Clean(problem.Hint))
	case !j.Fabric.IsFromSA():
		return undecided(layer, "%s", text.Clean(j.Failure.Error()))
	}
	return undecided(layer, "the SA gave no answer (%s)", text.Clean(j.Failure.Error())).
		advise("try again: a large fabric's SA is silent during a sweep. " +
			"If that stays so, see whether the subnet manager runs")
}
