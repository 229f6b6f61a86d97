package audit

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// A search looks for hosts by their names. Its maps go by a name's key.
type search struct {
	*auditor
	ifNotFound mcast.Reason
	came       map[string]bool // too late to be in the snapshot
	likeNames  map[string]bool // the Likeness of each host on the fabric
	gone       map[string][]changes.Loss
}

func (a *auditor) newSearch() *search {
	s := &search{a, a.notFoundReason(), map[string]bool{}, map[string]bool{}, map[string][]changes.Loss{}}
	for _, gap := range a.Gaps {
		for _, description := range gap.Nodes {
			s.came[hostlist.Key(subnet.HostOf(description))] = gap.Kind == subnet.PortsCame
			if description == "" && gap.Kind == subnet.PortsCame { // the SM has yet to read its name
				s.ifNotFound = answerMissing
			}
		}
	}
	for _, port := range a.Ports {
		s.likeNames[hostlist.Likeness(subnet.HostOf(port.Node))] = true
	}
	losses := a.losses()
	if a.before != nil {
		losses = changes.LostPorts(a.before, a.Model)
	}
	for _, l := range losses {
		s.gone[hostlist.Key(l.Host)] = append(s.gone[hostlist.Key(l.Host)], l)
	}
	return s
}

// notFoundReason says what it means that no port has a host's name.
func (a *auditor) notFoundReason() mcast.Reason {
	switch {
	case !a.KnowsPorts() || a.Lacks(subnet.ManagerRestarted):
		return answerMissing
	case !a.ShowsAllPorts() || len(a.From.Elsewhere) > 0:
		return mayBeHidden
	}
	for _, port := range keep(a.Ports, a.isUnnamed) {
		if reason := a.judgePorts([]*subnet.Port{port}); reason == "" || reason == answerMissing || reason == mayBeHidden {
			return mayBeUnnamed
		}
	}
	return subnet.Absent
}

func (a *auditor) isUnnamed(port *subnet.Port) bool { return a.HostName(port) == "" }

// judgeHost leaves the Reason empty for a host that has IPoIB.
func (s *search) judgeHost(host string) MissingHost {
	m := MissingHost{Host: host, Reason: s.ifNotFound}
	ports, gone := s.portsOf(host), s.gone[hostlist.Key(host)]
	if len(ports) > 0 {
		// The ports that are left may be spare ones, which never had IPoIB.
		m.Reason, gone = s.judgePorts(ports), keep(gone, func(l changes.Loss) bool { return l.WasJoined })
		if m.Reason != subnet.NotJoined || len(gone) == 0 {
			return m
		}
	}
	switch {
	case s.came[hostlist.Key(host)] || s.ifNotFound == answerMissing:
		m.Reason = answerMissing
	case len(gone) > 0 && s.ShowsAllPorts():
		m.Reason = subnet.Absent
		for _, l := range keep(gone, func(l changes.Loss) bool { return l.SwitchGUID != "" }) {
			m.LastSeen = append(m.LastSeen, End{Node: l.Switch, GUID: l.SwitchGUID, Number: l.SwitchPort, label: l.Switch})
		}
	case m.Reason == subnet.Absent && s.likeNames[hostlist.Likeness(host)]:
		m.Reason = mayBeUnnamed
	}
	return m
}

// portsOf also knows a host that has lost its name, by its GUIDs in the earlier snapshot.
func (s *search) portsOf(host string) []*subnet.Port {
	ports := s.PortsOf(host)
	if s.before == nil {
		return ports
	}
	for _, was := range s.before.PortsOf(host) {
		if port := s.Port(was.GUID); port != nil && s.isUnnamed(port) && s.before.HostName(was) != "" {
			ports = append(slices.Clip(ports), port)
		}
	}
	return ports
}

// judgePorts returns why none of a host's ports is in a group, or "" if one is.
func (a *auditor) judgePorts(ports []*subnet.Port) mcast.Reason {
	// Best first. A doubt wins over any failure, so that no host is drained on a guess.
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
	case v.Members == nil && m.Joined == subnet.Unknown || v.Group == nil && !v.NoGroup:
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
