package expect

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// This file judges Question.Hosts, a plain list of hosts that must have IPoIB. That list is called the short form of
// an expect file.

// InOtherPartition is the code of a note about hosts that have joined no visible group, but are also in a partition
// whose group the querying port cannot see. Such a membership is known only with the SA's key.
const InOtherPartition = "in_other_partition"

// shortForm returns the hosts of Question.Hosts, without repeats.
func (l *layout) shortForm() []*host {
	var hosts []*host
	seen := map[*host]bool{}
	for _, name := range l.Hosts {
		if h := l.host(name); !seen[h] {
			seen[h] = true
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// groups returns the partitions whose broadcast groups count for Question.Hosts: that of Question.PKey if it is set,
// or else those of the querying port, or else the default partition.
func (l *layout) groups() []sa.PKey {
	if l.PKey != 0 {
		return []sa.PKey{l.PKey}
	}
	if own := l.model.OwnPKeys(); len(own) > 0 {
		return own
	}
	return []sa.PKey{sa.DefaultPKey}
}

// candidates returns all ports that have the host's name, even if they are in several machines. For a host of
// Question.Hosts it is enough that any one of those ports has IPoIB.
func (h *host) candidates() []*subnet.Port {
	if h.State == Contested {
		return h.Doubt.Ports
	}
	return h.Ports
}

func (j *judge) judgeShortForm() {
	groups := j.groups()
	var alsoElsewhere []string
	for _, h := range j.shortForm() {
		if !j.wants(h.Host) {
			continue
		}
		outcome := j.judgeIPoIB(h, groups)
		if outcome.Reason == "" {
			continue
		}
		outcome.Host = h.Host
		j.verdict.Outcomes = append(j.verdict.Outcomes, outcome)
		if j.PKey == 0 && !outcome.Uncertain && slices.ContainsFunc(h.candidates(), j.hasForeignPKey) {
			alsoElsewhere = append(alsoElsewhere, h.Host)
		}
	}
	if alsoElsewhere != nil {
		j.note(InOtherPartition, "these are also in a partition that this port is not in, and may have IPoIB there: "+
			foldHosts(alsoElsewhere), "give --pkey, to say which partition matters")
	}
}

func (j *judge) hasForeignPKey(port *subnet.Port) bool {
	isForeign := func(key sa.PKey) bool { return key.Base() != 0 && !j.model.From.IsIn(key) }
	return slices.ContainsFunc(j.model.Table(port.GUID), isForeign)
}

var groupElsewhere = &Doubt{
	Reason:  MayBeHidden,
	Message: "this port shares no group with them, and cannot see the groups of other partitions",
	Hint:    "give --pkey, to say which partition matters",
}

// judgeIPoIB checks whether a host has joined any of the broadcast groups, and reports it if not. The Outcome has no
// Reason if the host has joined.
func (j *judge) judgeIPoIB(h *host, groups []sa.PKey) Outcome {
	if h.State == NotFound {
		if doubt := j.judgeAbsent(h, false); doubt != nil {
			return Outcome{Reason: doubt.Reason, Uncertain: true}
		}
		return Outcome{Reason: Absent, LastSeen: withSwitchPort(j.names.LastSeen(h.Host))}
	}
	best := bestJoins(j.model, h.candidates(), groups...)
	state := best[0].state
	if state == joined {
		return Outcome{}
	}
	if doubt := j.doubtOfJoin(h, best[0], groups); doubt != nil {
		j.addHost(j.unjudged(NotJoined, j.PKey, doubt), h, false)
		return Outcome{Reason: doubt.Reason, Uncertain: true}
	}
	// If the ports with which the host had IPoIB are gone, their loss is the fault. The host's remaining ports may
	// be spare ones that never had IPoIB, so they are not blamed.
	if lost := j.lostJoinedPorts(h, groups); lost != nil && state.code() == NotJoined {
		j.addHost(j.lackOfCable(h, &rack{layout: j.layout}, lost), h, true, lost...)
		return Outcome{Reason: Absent, LastSeen: withSwitchPort(lost)}
	}
	for _, one := range best {
		d := j.draftOfJoin(one, j.PKey)
		d.present = append(d.present, one.port)
		j.addHost(d, h, true)
	}
	return Outcome{Reason: state.code()}
}

// doubtOfJoin returns why a host may have IPoIB, or may only be late in joining, though none of its ports is known to
// have joined a broadcast group. It returns nil if the host's failure to join is a definite fault.
func (j *judge) doubtOfJoin(h *host, best join, groups []sa.PKey) *Doubt {
	if best.state == joinUnknown {
		return j.doubtIn(best.pkey, subnet.ItsGroup|subnet.AllJoins)
	}
	if j.PKey == 0 && best.state >= groupMissing {
		return groupElsewhere
	}
	if renamed := j.names.doubtOfNewName(h.Host); renamed != nil {
		if bestJoins(j.model, renamed.Ports, groups...)[0].state <= joinUnknown {
			return renamed
		}
	}
	if best.state == tooSlow || best.state == mtuTooSmall { // a recent SM restart cannot cause these faults
		return nil
	}
	return cmp.Or(j.names.doubtOfLatecomer(h.Host), j.unsteady)
}

// lostJoinedPorts returns those of a host's ports that had joined one of the broadcast groups in the earlier snapshot,
// and that are now certainly gone from the fabric and have not been replaced.
func (j *judge) lostJoinedPorts(h *host, groups []sa.PKey) []Port {
	if j.Earlier == nil || j.names.doubtOfMore(h.Host) != nil {
		return nil
	}
	var lost []Port
	for _, was := range j.lostPorts(h) {
		hadJoined := func(pkey sa.PKey) bool {
			return j.Earlier.Standing(ipoib.GUIDOf(was.GUID), pkey).Joined == subnet.Yes
		}
		if slices.ContainsFunc(groups, hadJoined) {
			lost = append(lost, was)
		}
	}
	return lost
}

func withSwitchPort(ports []Port) []Port {
	return slices.DeleteFunc(slices.Clone(ports), func(port Port) bool { return port.SwitchGUID == "" })
}
