package reach

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An outcome is the result of checking one partition, for the pair of ports that is most likely to work there. Its
// steps end at the first layer that fails.
type outcome struct {
	*pair.Partition
	steps   []Step
	verdict Step

	hasGroup   subnet.Answer
	isMeant    bool // the expect file lets the two hosts talk in the partition
	endsJoined int
	// inUse is true if one of the two hosts has joined the partition's broadcast group, or is this host and has an
	// interface up in the partition. It is always true for RDMA.
	inUse        bool
	lacksAddress bool // this host is one of the two hosts, and has no IP address in the partition

	missing *missingPort // the port whose absence is the verdict, if there is one
}

// onFabric checks the layers that the SA's records show (ports, partition, group and path), and adds their steps to
// the report. It returns the step that decides the verdict.
func (j *judge) onFabric() Step {
	j.noteIgnoredKey()
	if len(j.Partitions) == 0 {
		return j.show(j.endNotFound())
	}
	if j.RDMA && !j.Fabric.From.Keyed {
		step := undecided(LayerSlot0, "without its key, the SA does not show which P_Key other ports have in slot 0")
		return j.show(step.advise("give the SA's key in `sa.key_file`"))
	}
	var outcomes []*outcome
	for _, p := range j.Partitions {
		o := j.outcomeOf(p)
		outcomes = append(outcomes, o)
		j.listPartition(o)
	}
	slices.SortStableFunc(outcomes, tellsMore)
	best := outcomes[0]
	j.best = best
	j.report.PKey = best.PKey.String()
	ports := best.Best()
	j.describeEnds(ports)
	if best.missing == nil {
		j.show(passed(LayerPorts, "%s and %s are on the fabric", j.label(ports.From.Port), j.label(ports.To.Port)))
	}
	j.report.Steps = append(j.report.Steps, best.steps...)

	if j.WorksIn(best.Partition) {
		j.findFailingPartitions(outcomes[1:])
		j.findFailingPorts(outcomes)
		j.showWay(best.Partition)
	} else {
		j.noteRDMAPath(best)
	}
	j.noteMissingPorts(outcomes)
	verdict := j.withinFile(best.verdict, outcomes)
	if best.verdict.Reason == mcast.OK && j.IP == nil && !j.RDMA {
		return j.judgeOwnInterface(best.Partition, best.verdict)
	}
	return j.withinView(verdict)
}

func (j *judge) noteIgnoredKey() {
	for _, caveat := range j.Fabric.Caveats(subnet.AllTables, 0, func(string) bool { return false }) {
		if caveat.Code == string(subnet.KeyIgnored) {
			j.notef("%s", caveat.Sentences())
		}
	}
}

// noteRDMAPath adds a note that RDMA may work, if two hosts have a path and fail only for lack of the broadcast
// group. Many fabrics run no IPoIB on their compute rails.
func (j *judge) noteRDMAPath(o *outcome) {
	lacksGroup := o.verdict.Reason == subnet.NoGroup || o.verdict.Reason == subnet.NotJoined
	if lacksGroup && o.Best().HasPath == subnet.Yes {
		j.notef("RDMA has a path in %v. %s", o.PKey, finding.AskWithRDMA)
	}
}

func (j *judge) listPartition(o *outcome) {
	isUnused := !o.inUse && o.hasGroup != subnet.Unknown
	isExcused := o.verdict.failed() && (o.verdict.Reason == NoRoute || j.RDMA || j.isByDesign(o))
	j.report.Partitions = append(j.report.Partitions, Partition{
		PKey:      o.PKey.String(),
		Reachable: reachable(o.verdict.Reason),
		Reason:    o.verdict.Reason,
		Message:   o.verdict.Message,
		idle:      isUnused || isExcused && j.Works(),
	})
}

// findFailingPartitions is for two hosts that can talk in some partition. It adds a finding for each other
// partition whose group one of the hosts has joined, but in which they cannot talk.
func (j *judge) findFailingPartitions(outcomes []*outcome) {
	for _, o := range outcomes {
		// NoRoute (this host has no address in the partition) is no fault here: a parent interface such as ib0 joins
		// its broadcast group even if it is not used for IP.
		if o.verdict.failed() && o.endsJoined > 0 && !j.RDMA && o.verdict.Reason != NoRoute && !j.isByDesign(o) {
			j.alsoFails = append(j.alsoFails, o.PKey.String())
			j.find(partitionFails, o.verdict.Message, o.verdict.hint)
			j.markAsTold(o.missing)
		}
	}
}

// isByDesign reports whether the two hosts are meant to be unable to talk in a partition. For example, the clients of
// one server are all limited members, and a tenant's host is not in the other tenants' partitions.
func (j *judge) isByDesign(o *outcome) bool {
	ports := o.Best().Ports()
	switch o.verdict.Reason {
	case BothLimited:
		shouldBeFull := func(port *pair.Port) bool { return j.Wanted(port, o.PKey).Full == subnet.Yes }
		return !slices.ContainsFunc(ports, shouldBeFull)
	case NoSharedPartition:
		return slices.ContainsFunc(ports, func(port *pair.Port) bool { return j.isKeptOut(port, o.PKey) })
	}
	return false
}

func (j *judge) outcomeOf(p *pair.Partition) *outcome {
	o := &outcome{Partition: p, endsJoined: j.EndsJoined(p.PKey), lacksAddress: j.LacksAddress(p.PKey)}
	o.isMeant = j.isMeantByFile(p.PKey)
	_, o.hasGroup = j.Fabric.Group(p.PKey)
	hasInterface := j.AskerIsEnd() && slices.Contains(j.Fabric.From.UsesIP, p.PKey)
	o.inUse = j.RDMA || o.endsJoined > 0 || hasInterface

	o.steps = j.exam(p, p.Best()).layers()
	if o.lacksAddress && !decisive(o.steps).failed() {
		o.steps = append(o.steps, j.noAddress(p.PKey))
	}
	if decisive(o.steps).failed() {
		j.putMissingPortFirst(o)
	}
	o.verdict = decisive(o.steps)
	return o
}

// tellsMore compares the outcomes of two partitions for sorting, so that the first outcome gives the verdict. A
// partition that works comes first, and then one that may work. The main tie-breakers are, in order: this host does not
// lack an IP address there, the expect file lets the hosts talk there, the hosts use it, a port that is down explains
// the failure, and more layers passed.
func tellsMore(a, b *outcome) int {
	if a.verdict.Reason == mcast.OK || b.verdict.Reason == mcast.OK {
		return pair.TrueFirst(a.verdict.Reason == mcast.OK, b.verdict.Reason == mcast.OK)
	}
	return cmp.Or(
		pair.TrueFirst(!a.verdict.failed(), !b.verdict.failed()),
		pair.TrueFirst(!a.lacksAddress, !b.lacksAddress),
		pair.TrueFirst(a.isMeant, b.isMeant),
		pair.TrueFirst(a.inUse, b.inUse),
		pair.TrueFirst(a.missing != nil, b.missing != nil),
		b.layersPassed()-a.layersPassed(),
		b.endsJoined-a.endsJoined,
		pair.TrueFirst(a.hasGroup == subnet.Yes, b.hasGroup == subnet.Yes),
		pair.TrueFirst(a.verdict.Reason == BothLimited, b.verdict.Reason == BothLimited),
	)
}

func (o *outcome) layersPassed() int {
	count := 0
	for _, s := range o.steps {
		if s.Reason == mcast.OK {
			count++
		}
	}
	return count
}

// withinView turns a failure into an undecided verdict if neither of the two hosts is this host, and the SA may hide
// some of their ports or partitions because the asking port is only a limited member. It returns any other verdict
// unchanged.
func (j *judge) withinView(verdict Step) Step {
	if j.AskerIsEnd() || !verdict.failed() {
		return verdict
	}
	if j.MayShareMore {
		j.notef("this host sees only its own partitions. If the two share another, ask on one of them")
	}
	mayHavePortsHidden := func(e *pair.End) bool {
		return e.GUID == 0 || slices.ContainsFunc(e.Ports, func(port *pair.Port) bool { return port.Hidden })
	}
	view := &j.Fabric.From
	seesAll := view.IsFull(sa.DefaultPKey) || j.PKey != 0 && view.IsFull(j.PKey)
	if seesAll || !slices.ContainsFunc(j.Ends(), mayHavePortsHidden) {
		return verdict
	}
	return undecided(verdict.Layer, "%s, but as a limited member this host may not see all their ports and partitions",
		verdict.Message).advise(j.askElsewhere())
}
