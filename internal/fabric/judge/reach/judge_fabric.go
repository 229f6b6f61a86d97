package reach

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An outcome is the layers of one partition, as far as the first that fails.
type outcome struct {
	*partition
	steps        []Step
	verdict      Step
	inUse        bool // an end has joined, or has an interface up that waits to
	lacksAddress bool // this host is an end, and has none there
}

// onFabric shows the fabric's layers, and returns the step that decides.
func (j *judge) onFabric() Step {
	if n := slices.IndexFunc(j.fabric.Gaps, func(g subnet.Gap) bool { return g.Kind == subnet.KeyIgnored }); n >= 0 {
		j.notef("the SA ignores the key in %s, so it was asked without", j.fabric.Gaps[n].Cause)
	}
	if len(j.partitions) == 0 {
		return j.show(j.missingPort())
	}
	outcomes := j.outcomes()
	for _, o := range outcomes {
		j.r.Partitions = append(j.r.Partitions, Partition{
			PKey: o.pkey.String(), Reachable: reachable(o.verdict.Reason), Reason: o.verdict.Reason, Message: o.verdict.Message,
			idle: !o.inUse && o.hasGroup != subnet.Unknown || o.verdict.Reason == NoRoute && j.works(),
		})
	}
	slices.SortStableFunc(outcomes, tellsMore)
	best := outcomes[0]
	j.r.PKey = best.pkey.String()
	j.show(j.bothPresent(best.partition))
	j.r.Steps = append(j.r.Steps, best.steps...)

	if j.isUsable(best.partition) {
		for _, o := range outcomes[1:] {
			// A parent interface joins its group, but needs no address.
			if o.verdict.failed() && o.joins() > 0 && o.verdict.Reason != NoRoute {
				j.alsoFails = append(j.alsoFails, o.pkey.String())
				j.find(partitionFails, o.verdict.Message, o.verdict.hint)
			}
		}
		j.showWay(best.partition)
	}
	return j.withinView(best.verdict)
}

func (j *judge) outcomes() (all []outcome) {
	for _, p := range j.partitions {
		all = append(all, j.outcomeOf(p))
	}
	return all
}

func (f *Facts) bestOutcome() outcome {
	return slices.MinFunc((&judge{Facts: f}).outcomes(), tellsMore)
}

// tellsMore orders the outcomes. Only if no partition works, or may work, is a failure
// the verdict. Then the one that tells most is in use, and came furthest.
func tellsMore(a, b outcome) int {
	if a.verdict.Reason == mcast.OK || b.verdict.Reason == mcast.OK {
		return firstIfTrue(a.verdict.Reason == mcast.OK, b.verdict.Reason == mcast.OK)
	}
	return cmp.Or(
		firstIfTrue(!a.verdict.failed(), !b.verdict.failed()),
		firstIfTrue(!a.lacksAddress, !b.lacksAddress),
		firstIfTrue(a.inUse, b.inUse),
		b.layersPassed()-a.layersPassed(),
		b.joins()-a.joins(),
		firstIfTrue(a.hasGroup == subnet.Yes, b.hasGroup == subnet.Yes),
		firstIfTrue(a.verdict.Reason == BothLimited, b.verdict.Reason == BothLimited),
	)
}

func (o outcome) layersPassed() (n int) {
	for _, s := range o.steps {
		if s.Reason == mcast.OK {
			n++
		}
	}
	return n
}

func (j *judge) outcomeOf(p *partition) outcome {
	usesIP := j.askerIsEnd() && slices.Contains(j.fabric.From.UsesIP, p.pkey)
	o := outcome{partition: p, inUse: p.joins() > 0 || usesIP, lacksAddress: j.lacksAddress(p.pkey)}
	layers := []func(*partition) Step{j.membership, j.group, j.path}
	if o.lacksAddress {
		layers = append(layers, j.noAddress)
	}
	for _, layer := range layers {
		step := layer(p)
		if o.steps = append(o.steps, step); step.failed() {
			break
		}
	}
	o.verdict = decisive(o.steps)
	return o
}

// withinView weakens a verdict about two other hosts by what the asking port cannot see.
func (j *judge) withinView(verdict Step) Step {
	if j.askerIsEnd() {
		return verdict
	}
	view, ports := &j.fabric.From, slices.Concat(j.from.ports, j.to.ports)
	if j.mayShareMore && verdict.failed() {
		j.notef("this host sees only its own partitions. If the two share another, ask on one of them")
	}
	mayHide := j.from.guid == 0 || j.to.guid == 0 || slices.ContainsFunc(ports, func(p *port) bool { return p.hidden })
	if verdict.failed() && mayHide && !view.IsFull(sa.DefaultPKey) && (j.PKey == 0 || !view.IsFull(j.PKey)) {
		return undecided(verdict.Layer, "%s, but as a limited member this host may not see all their ports and partitions", verdict.Message).advise("%s", j.askElsewhere())
	}
	return verdict
}
