package expect

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A join says whether one port has joined the broadcast group of one partition, and if not, why.
type join struct {
	port  *subnet.Port
	pkey  sa.PKey
	state joinState
}

// A joinState says whether a port has joined a broadcast group or, if not, what keeps it out. The constants are ordered
// from best to worst, and a host is judged by the best state among its ports. joinUnknown counts as better than every
// failure, so that no host is blamed on a guess.
type joinState int

const (
	joined joinState = iota
	joinUnknown
	couldJoin
	mtuTooSmall
	tooSlow
	// outOfGroup means that the port is not in the group, and may not even be a member of the partition.
	outOfGroup
	groupMissing
	noMember
)

func (s joinState) code() string {
	return [...]string{
		joinUnknown: NotJoined, couldJoin: NotJoined, mtuTooSmall: MTUTooSmall, tooSlow: PortTooSlow,
		outOfGroup: NotJoined, groupMissing: NoGroup, noMember: NotInPartition,
	}[s]
}

func joinStateOf(m *subnet.Model, port *subnet.Port, pkey sa.PKey) joinState {
	standing := m.Standing(port.GUID, pkey)
	switch string(m.WhyOut(port, pkey)) {
	case NotInPartition:
		return noMember
	case NoGroup:
		return groupMissing
	case PortTooSlow:
		return tooSlow
	case MTUTooSmall:
		return mtuTooSmall
	case NotJoined:
		if standing.Member == subnet.Yes {
			return couldJoin
		}
		return outOfGroup
	}
	if standing.Joined == subnet.Yes {
		return joined
	}
	return joinUnknown
}

// bestJoins checks each of the ports against the broadcast group of each P_Key. It returns the first pair that has
// joined or, if none has, all pairs with the best joinState.
func bestJoins(m *subnet.Model, ports []*subnet.Port, pkeys ...sa.PKey) []join {
	var best []join
	for _, pkey := range pkeys {
		for _, port := range ports {
			one := join{port, pkey, joinStateOf(m, port, pkey)}
			switch {
			case one.state == joined:
				return []join{one}
			case best == nil || one.state < best[0].state:
				best = []join{one}
			case one.state == best[0].state:
				best = append(best, one)
			}
		}
	}
	return best
}

// byMachine groups ports by their hosts. An adapter whose host is not known is treated as a separate host.
func (n *Names) byMachine(ports []*subnet.Port) [][]*subnet.Port {
	type machine struct {
		name    string
		adapter sa.GUID
	}
	var machines [][]*subnet.Port
	positions := map[machine]int{}
	for _, port := range ports {
		key := machine{name: hostlist.Key(n.HostOf(port))}
		if key.name == "" {
			key.adapter = port.NodeGUID
		}
		if _, seen := positions[key]; !seen {
			positions[key] = len(machines)
			machines = append(machines, nil)
		}
		machines[positions[key]] = append(machines[positions[key]], port)
	}
	return machines
}

func (p *partitionJudge) judgeJoins() {
	ports := items.Keep(p.members(p.roster), func(port *subnet.Port) bool { return !p.suspects[port] })
	switch p.IPoIB {
	case expectfile.EachPort:
		for i := range ports {
			p.judgeJoin(ports[i : i+1])
		}
	case expectfile.EachHost:
		for _, ports := range p.names.byMachine(ports) {
			if !p.missesPort(p.hostOf(ports[0])) {
				p.judgeJoin(ports)
			}
		}
	}
}

// missesPort reports whether one of a host's ports is missing from the fabric, and may be one that should be in the
// partition. The missing port may be the one on which the host runs IPoIB, so the host's other ports are not reported
// for not having joined.
func (p *partitionJudge) missesPort(h *host) bool {
	return h != nil && (p.incomplete[h] || p.others != partitions.NotMember && h.shortfall() > 0)
}

var mayBeSpare = &Doubt{
	Reason:  MayBeUnnamed,
	Message: "a port that has not joined names no host, and may be the spare port of one that has",
	Hint:    nameThem,
}

// judgeJoin reports a fault, or that it cannot be judged, if none of the ports is known to have joined the partition's
// broadcast group. It reports nothing if one of them is in p.left, since its wrong membership is reported already.
func (p *partitionJudge) judgeJoin(ports []*subnet.Port) {
	best := bestJoins(p.model, ports, p.pkey)
	state := best[0].state
	if state == joined || slices.ContainsFunc(ports, func(port *subnet.Port) bool { return p.left[port] }) {
		return
	}
	first := ports[0]
	isAnyHosts := p.IPoIB == expectfile.EachHost && p.nameOf(first) == "" && p.wanted[first] == partitions.NotMember
	slow := p.slowAndRefused(ports)
	switch {
	case state == joinUnknown:
		p.addHostOf(p.unjudged(NotJoined, p.pkey, p.doubt(subnet.ItsGroup|subnet.AllJoins)), first)
	case isAnyHosts && state != groupMissing:
		p.addPort(p.unjudged(NotJoined, p.pkey, mayBeSpare), first)
	case slow != nil:
		slow.explains(PortTooSlow)
	default:
		for _, one := range best {
			p.addPort(p.draftOfJoin(one, p.pkey), one.port)
		}
	}
}

// slowAndRefused looks for a port that is below min_port_rate and is also too slow to join the partition's broadcast
// group. It returns the draft entry that already reports that port as slow, or nil if there is no such port.
func (p *partitionJudge) slowAndRefused(ports []*subnet.Port) *draft {
	for _, port := range ports {
		if p.slow[port] != nil && joinStateOf(p.model, port, p.pkey) == tooSlow {
			return p.slow[port]
		}
	}
	return nil
}

const raiseMTU = "a link has the smaller MTU of its adapter and its switch, so raise both, " +
	"or lower the group's MTU for all members"

// draftOfJoin returns the draft entry under which to report a port that is known not to have joined a broadcast
// group. pkey is the partition whose group the port should have joined, or 0 if any group would have done.
func (j *judge) draftOfJoin(one join, pkey sa.PKey) *draft {
	code := one.state.code()
	group, _ := j.model.Group(one.pkey)
	switch {
	case one.state == tooSlow:
		return j.draftOfSlowJoin(one, group)
	case one.state == mtuTooSmall:
		return j.unmet(cause{code: code, pkey: one.pkey}, func(d *draft) (string, string) {
			return fmt.Sprintf("%s too small an MTU for %s, which has %v",
				j.subject(d, "has", "have"), j.groupName(d.pkey), group.MTU), raiseMTU
		})
	case j.unsteady != nil:
		return j.unjudged(code, pkey, j.unsteady)
	case one.state == groupMissing:
		return j.unmet(cause{code: code, pkey: pkey}, j.wordNoGroup)
	case one.state == noMember:
		return j.unmet(cause{code: code, pkey: pkey}, j.wordNoMember)
	}
	return j.unmet(cause{code: code, pkey: pkey}, j.wordNotJoined)
}

// wordNotJoined words an entry about ports that have not joined a group. If the hosts have several ports, and each
// host needs only one of them in the group, the message names the hosts and not their ports.
func (j *judge) wordNotJoined(d *draft) (message, hint string) {
	entry := j.File.Partition(d.pkey)
	onePortWillDo := entry == nil || entry.IPoIB != expectfile.EachPort
	isNameless := func(port *subnet.Port) bool { return j.nameOf(port) == "" }
	if onePortWillDo && len(d.present) > len(d.hosts) && !slices.ContainsFunc(d.present, isNameless) {
		return hostSubject(d, "has", "have") + " no port in " + j.groupName(d.pkey), finding.CheckThere
	}
	return j.subject(d, "has", "have") + " not joined " + j.groupName(d.pkey), finding.CheckThere
}

// draftOfSlowJoin returns the draft entry for a port that is too slow to join a group. If the port's link is
// degraded, the hint says to repair the link and not to lower the group's rate: one bad cable is no reason to slow
// every host.
func (j *judge) draftOfSlowJoin(one join, group *subnet.Group) *draft {
	link := one.port.Link
	hint := "the link is as fast as its two ends allow, so the port can join only a slower group, " +
		"which slows the multicast of every member"
	if j.model.Degraded(link, one.port.Possible) {
		hint = finding.Replug
	}
	return j.unmet(cause{code: PortTooSlow, pkey: one.pkey, detail: link.Name + hint}, func(d *draft) (string, string) {
		return fmt.Sprintf("%s at %v (%v), too slow for %s, which has %v",
			j.subject(d, "runs", "run"), link, link.Rate, j.groupName(d.pkey), group.Rate), hint
	})
}

func (j *judge) wordNoGroup(d *draft) (message, hint string) {
	message = fmt.Sprintf("%s has no broadcast group, so %s cannot join",
		j.partitionName(d.pkey), cmp.Or(foldHosts(d.hostNames()), j.wordPorts(d.present)))
	if j.File.Partition(d.pkey) != nil {
		return message, j.reconcile()
	}
	return message, finding.Edit("let the subnet manager create the group", d.pkey, "--ipoib")
}

// wordNoMember returns the message and the hint for ports that should be members of a partition but are not. If the
// expect file does not describe the partition, it is not known which of a host's ports belongs there, nor with which
// membership. The hint then gives only general advice, and no complete command.
func (j *judge) wordNoMember(d *draft) (message, hint string) {
	message = j.subject(d, "is", "are") + " not in " + j.partitionName(d.pkey)
	if j.File.Partition(d.pkey) != nil {
		return message, j.reconcile()
	}
	return message, "if the host belongs there, add its port with `ipoib-agent plan --add`, " +
		"which says whom it could then reach"
}

// judgeGroup checks the rate and the MTU of the partition's broadcast group against min_group_rate and min_mtu in the
// expect file. It reports nothing if the group does not exist.
func (p *partitionJudge) judgeGroup() {
	isWanted := func(port *subnet.Port) bool { return p.wants(p.nameOf(port)) }
	if p.Only != nil && !slices.ContainsFunc(p.members(p.roster), isWanted) {
		return
	}
	group, hasGroup := p.model.Group(p.pkey)
	if hasGroup == subnet.Unknown {
		if p.MinGroupRate != 0 {
			p.unjudged(GroupBelowMinimum, p.pkey, p.doubt(subnet.ItsGroup)).general = true
		} else if p.MinMTU != 0 {
			p.unjudged(GroupMTUTooSmall, p.pkey, p.doubt(subnet.ItsGroup)).general = true
		}
	}
	if hasGroup != subnet.Yes {
		return
	}
	report := func(code string, has, least any) {
		p.unmet(cause{code: code, pkey: p.pkey}, func(*draft) (string, string) {
			message := fmt.Sprintf("%s has %v, below the %v that the file asks for", p.groupName(p.pkey), has, least)
			return message, p.reconcile()
		}).general = true
	}
	if p.MinGroupRate != 0 && !group.Rate.Known() {
		unranked := &Doubt{Reason: NoAnswer, Message: "it has an " + group.Rate.String(), Hint: "upgrade ipoib-agent"}
		p.unjudged(GroupBelowMinimum, p.pkey, unranked).general = true
	}
	if group.Rate.Below(p.MinGroupRate) {
		report(GroupBelowMinimum, group.Rate, p.MinGroupRate)
	}
	if group.MTU.Below(p.MinMTU) {
		report(GroupMTUTooSmall, "an MTU of "+group.MTU.String(), p.MinMTU)
	}
}
