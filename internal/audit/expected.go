package audit

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/hostlist"
	"ipoib-agent/internal/subnet"
	"ipoib-agent/mcast"
)

const (
	notInPartition mcast.Reason = "not_in_partition"
	notFoundJoined mcast.Reason = "not_found_joined" // and perhaps no member; reported as NotJoined
)

// Why a host cannot be judged. A drain list is never a guess.
const (
	mayBeHidden   mcast.Reason = "may_be_hidden"
	mayBeUnnamed  mcast.Reason = "may_be_unnamed"
	mayBeJoining  mcast.Reason = "may_be_joining"
	answerMissing mcast.Reason = "no_answer"
)

// A MissingHost is an expected host that has no IPoIB, or may have none.
type MissingHost struct {
	Host   string       `json:"host"` // as it was expected
	Reason mcast.Reason `json:"reason"`
	// LastSeen has the switch ports of an absent host, if an earlier snapshot does.
	LastSeen []End `json:"last_seen,omitempty"`
}

var missingWords = map[mcast.Reason]string{
	subnet.Absent:     "not on the fabric: the host is off, or its link is down",
	notInPartition:    "not a member of the partition",
	subnet.NoGroup:    "the partition has no broadcast group",
	mcast.PortTooSlow: "the port is too slow for the group",
	mcast.MTUTooSmall: "the port's MTU is too small for the group",
	subnet.NotJoined:  "the port has not joined",

	mayBeHidden:   "this port sees only a part of the fabric and its partitions",
	mayBeUnnamed:  "no port has that name, but some ports in the group name no host, or share one description",
	mayBeJoining:  "most of the expected hosts have not joined, as after a restart of the subnet manager",
	answerMissing: "the SA's answer is missing or out of date",
}

func (m *MissingHost) words() string { return missingWords[m.Reason] }

func namesOf(hosts []MissingHost) string {
	names := make([]string, len(hosts))
	for i, m := range hosts {
		names[i] = m.Host
	}
	return hostlist.Describe(names)
}

// findMissing sorts the expected hosts that are not known to be in a group.
func (a *auditor) findMissing() {
	var out []MissingHost
	seen, waiting, ifNotFound := map[string]bool{}, 0, a.notFoundReason()
	came, lastSeen := a.hostsThatCame(), a.lastSeen()
	for _, host := range a.Expect {
		if seen[hostlist.Key(host)] {
			continue
		}
		seen[hostlist.Key(host)] = true
		m := a.judgeHost(host, ifNotFound, lastSeen)
		if m.Reason == subnet.Absent && came[hostlist.Key(host)] {
			m.Reason = answerMissing
		}
		if m.isWaiting() {
			waiting++
		}
		if m.Reason != "" && (a.Nodes.Match(host) || len(a.shown(a.PortsOf(host))) > 0) {
			out = append(out, m)
		}
	}

	r := a.report
	for _, m := range out {
		switch {
		case m.isWaiting() && 2*waiting > len(seen):
			m.Reason = mayBeJoining
		case r.unconfirmed && m.Reason != mcast.PortTooSlow && m.Reason != mcast.MTUTooSmall:
			m.Reason = answerMissing
		}
		if slices.Contains([]mcast.Reason{mayBeHidden, mayBeUnnamed, mayBeJoining, answerMissing}, m.Reason) {
			r.Uncertain = append(r.Uncertain, m)
		} else {
			r.Missing = append(r.Missing, m)
		}
	}
	r.Missing = ifKnown(r.Missing, r.Uncertain == nil)
}

// isWaiting reports whether a restart of the SM would explain the reason.
func (m *MissingHost) isWaiting() bool {
	return m.Reason == subnet.NotJoined || m.Reason == subnet.NoGroup
}

func (a *auditor) hostsThatCame() map[string]bool {
	came := map[string]bool{}
	for _, gap := range a.Gaps {
		for _, description := range gap.Nodes {
			came[hostlist.Key(subnet.HostOf(description))] = gap.Kind == subnet.PortsCame
		}
	}
	return came
}

// notFoundReason says what it means that no port has a host's name.
func (a *auditor) notFoundReason() mcast.Reason {
	switch {
	case !a.KnowsPorts() || a.Lacks(subnet.ManagerRestarted):
		return answerMissing
	case !a.ShowsAllPorts():
		return mayBeHidden
	}
	for _, port := range keep(a.Ports, a.isUnnamed) {
		if reason := a.judgePorts([]*subnet.Port{port}); reason == "" || reason == answerMissing || reason == mayBeHidden {
			return mayBeUnnamed
		}
	}
	return subnet.Absent
}

func (a *auditor) isUnnamed(port *subnet.Port) bool {
	return subnet.HostOf(port.Node) == "" || a.IsShared(port.Node)
}

// judgeHost leaves the Reason empty for a host that has IPoIB.
func (a *auditor) judgeHost(host string, ifNotFound mcast.Reason, lastSeen map[string][]End) MissingHost {
	ports := a.PortsOf(host)
	// A host that has lost its name is still known by its GUID.
	if a.before != nil {
		for _, was := range a.before.PortsOf(host) {
			if port := a.Port(was.GUID); port != nil && a.isUnnamed(port) && !a.before.IsShared(was.Node) {
				ports = append(slices.Clip(ports), port)
			}
		}
	}
	switch places, wasSeen := lastSeen[hostlist.Key(host)]; {
	case len(ports) > 0:
		return MissingHost{Host: host, Reason: a.judgePorts(ports)}
	case ifNotFound == subnet.Absent || ifNotFound == mayBeUnnamed && wasSeen:
		return MissingHost{host, subnet.Absent, keep(places, func(e End) bool { return e.GUID != "" })}
	}
	return MissingHost{Host: host, Reason: ifNotFound}
}

// lastSeen returns the switch ports of the hosts that were on the fabric earlier,
// by the key of their name. One that was hidden is the zero End.
func (a *auditor) lastSeen() map[string][]End {
	places := map[string][]End{}
	add := func(host string, place End) { places[hostlist.Key(host)] = append(places[hostlist.Key(host)], place) }
	for _, l := range a.losses() {
		add(l.Host, End{Node: l.Switch, GUID: l.SwitchGUID, Number: l.SwitchPort, label: l.Switch})
	}
	if a.before == nil {
		return places
	}
	for _, port := range a.before.All().Ports {
		var place End
		if peer := port.Peer; peer.NodeGUID != 0 {
			place = End{Node: peer.Node, GUID: peer.NodeGUID.String(), Number: peer.Number, label: a.before.Label(peer.Node, peer.NodeGUID)}
		}
		if !a.before.IsShared(port.Node) {
			add(subnet.HostOf(port.Node), place)
		}
	}
	return places
}

// judgePorts returns why none of a host's ports is in a group, or "" if one is.
func (a *auditor) judgePorts(ports []*subnet.Port) mcast.Reason {
	// Doubt comes first. Then comes the port that is nearest to joining.
	order := []mcast.Reason{"", answerMissing, mayBeHidden, subnet.NotJoined, mcast.MTUTooSmall, mcast.PortTooSlow, notFoundJoined, subnet.NoGroup, notInPartition}
	best := len(order) - 1
	for _, v := range a.views {
		for _, port := range ports {
			best = min(best, slices.Index(order, v.standing(port)))
		}
	}
	switch reason := order[best]; {
	case reason == notFoundJoined:
		return subnet.NotJoined
	case a.PKey == 0 && (reason == subnet.NoGroup || reason == notInPartition):
		return mayBeHidden // it may well have IPoIB, in a partition that this port is not in
	default:
		return reason
	}
}

// standing returns why a port is not in the view's group, or "" if it is.
func (v *view) standing(port *subnet.Port) mcast.Reason {
	m, isMember := v.members[port.GUID]
	switch {
	case v.NoGroup && (isMember || !v.whole()):
		return subnet.NoGroup
	case m.Joined == subnet.Yes:
		return ""
	case v.Members == nil && m.Joined == "" || v.Group == nil && !v.NoGroup:
		return answerMissing
	case v.Members == nil || !isMember && v.OnlyJoined:
		return cmp.Or(v.Group.Refuses(port), notFoundJoined)
	case !isMember && v.limited:
		return mayBeHidden
	case !isMember:
		return notInPartition
	case m.Joined == subnet.No:
		return v.whyOut(port)
	default:
		return answerMissing
	}
}
