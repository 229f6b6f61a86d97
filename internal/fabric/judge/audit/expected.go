package audit

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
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
	mayBeUnnamed:  "no port has that name, but one has a name like it, or some ports in the group name no host or share one description",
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
	search := a.newSearch()
	seen, waiting, absent := map[string]bool{}, 0, 0
	for _, host := range a.Expect {
		if seen[hostlist.Key(host)] {
			continue
		}
		seen[hostlist.Key(host)] = true
		m := search.judgeHost(host)
		if m.isWaiting() {
			waiting++
		} else if m.Reason == subnet.Absent {
			absent++
		}
		if m.Reason != "" && (a.Nodes.Match(host) || len(a.shown(a.PortsOf(host))) > 0) {
			out = append(out, m)
		}
	}
	// A scheduler may have powered most hosts off. One or two are no sign of a restart, though.
	const fewest = 3
	mostAreWaiting := 2*waiting > len(seen) || waiting >= fewest && 2*waiting > len(seen)-absent
	mayHaveRestarted := mostAreWaiting && !a.nearlyAllHaveJoined()

	r := a.report
	for _, m := range out {
		switch {
		case m.isWaiting() && mayHaveRestarted:
			m.Reason = mayBeJoining
		case r.unconfirmed && m.Reason != mcast.PortTooSlow && m.Reason != mcast.MTUTooSmall:
			m.Reason = answerMissing
		}
		if slices.Contains([]mcast.Reason{mayBeHidden, mayBeUnnamed, mayBeJoining, answerMissing}, m.Reason) {
			r.Uncertain = append(r.Uncertain, m)
		} else {
			r.Missing = append(r.Missing, m)
			if a.PKey == 0 && slices.ContainsFunc(a.PortsOf(m.Host), a.hasUnseenPartition) {
				r.alsoElsewhere = append(r.alsoElsewhere, m.Host)
			}
		}
	}
	r.Missing = ifKnown(r.Missing, r.Uncertain == nil)
}

// nearlyAllHaveJoined goes by all hosts, expected or not. It rules out that the SM has just restarted.
func (a *auditor) nearlyAllHaveJoined() bool {
	members, joined := map[subnet.Machine]bool{}, map[subnet.Machine]bool{}
	for _, v := range keep(a.views, (*view).whole) {
		for _, port := range v.ports.Ports {
			if members[a.MachineOf(port)] = true; v.members[port.GUID].Joined == subnet.Yes {
				joined[a.MachineOf(port)] = true
			}
		}
	}
	return 4*len(joined) > 3*len(members)
}

// isWaiting reports whether a restart of the SM would explain the reason.
func (m *MissingHost) isWaiting() bool {
	return m.Reason == subnet.NotJoined || m.Reason == subnet.NoGroup
}

// hasUnseenPartition can tell only with the SA's key. So it changes no verdict.
func (a *auditor) hasUnseenPartition(port *subnet.Port) bool {
	return slices.ContainsFunc(port.PKeys, func(key sa.PKey) bool { return key.Base() != 0 && !a.From.IsIn(key) })
}
