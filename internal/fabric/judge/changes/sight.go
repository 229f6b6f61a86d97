package changes

import (
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A sight is what a snapshot can vouch for. Above all, it says whether something
// that the snapshot lacks is really not there.
type sight struct {
	*subnet.Model
	allPorts, allDevices, allCables bool

	groups    map[sa.PKey]*subnet.Group // those that are known; nil for "has none"
	standings map[sa.PKey][]standing    // in the order of Ports
	positions map[sa.GUID]int           // in Ports

	lost map[string]bool // the GUIDs that a History has seen go

	// oldJoins says that some answers about joins are older than the master's last restart.
	oldJoins bool
}

// A standing is what is known of one port in one partition.
type standing struct{ member, full, joined subnet.Answer }

// went reports whether a known answer has changed to target.
func went(before, after, target subnet.Answer) bool {
	return before != subnet.Unknown && before != target && after == target
}

func emptySight(x *subnet.Model) *sight {
	s := &sight{Model: x, groups: map[sa.PKey]*subnet.Group{}, standings: map[sa.PKey][]standing{}, positions: make(map[sa.GUID]int, len(x.Ports))}
	for i, port := range x.Ports {
		s.positions[port.GUID] = i
	}
	return s
}

func newSight(x *subnet.Model) *sight {
	s := emptySight(x)
	s.allPorts = x.ShowsAllPorts()
	s.allDevices = s.allPorts && !x.Lacks(subnet.HiddenSwitches)
	s.allCables = s.allDevices && x.KnowsLinks() && !x.Lacks(subnet.HiddenCables, subnet.PortsLeft, subnet.PortsCame)

	// What changed while the snapshot was being read has spoilt some answers.
	leaving, spoilt := map[string]bool{}, map[sa.PKey]bool{}
	for _, gap := range x.Gaps {
		switch gap.Kind {
		case subnet.ManagerRestarted:
			return s
		case subnet.GroupChanged:
			spoilt[gap.PKey] = true
		case subnet.PortsLeft:
			for _, node := range gap.Nodes {
				leaving[node] = true
			}
		}
	}
	for _, p := range x.Partitions {
		if !spoilt[p.PKey] {
			s.add(p, leaving)
		}
	}
	return s
}

func (s *sight) add(p *subnet.Partition, leaving map[string]bool) {
	if p.Group != nil || p.NoGroup {
		s.groups[p.PKey] = p.Group
	}
	standings, unlisted := make([]standing, len(s.Ports)), s.unlisted(p)
	for i := range standings {
		standings[i] = unlisted
	}
	for _, m := range p.Members {
		st := standing{subnet.Yes, m.Full, m.Joined}
		if p.OnlyJoined { // a port stays in the group when it loses the P_Key
			st.member, st.full = subnet.Unknown, subnet.Unknown
		}
		standings[s.positions[m.GUID]] = st
	}
	for i, port := range s.Ports {
		if leaving[port.Node] {
			standings[i] = standing{}
		} else if p.NoGroup {
			standings[i].joined = subnet.No
		}
	}
	s.standings[p.PKey] = standings
}

// unlisted returns the standing of a port that is not among a partition's Members.
func (s *sight) unlisted(p *subnet.Partition) standing {
	switch {
	case p.Members == nil:
		return standing{}
	case p.OnlyJoined:
		return standing{joined: subnet.No}
	case s.From.IsFull(p.PKey):
		return standing{member: subnet.No, full: subnet.No}
	}
	return standing{full: subnet.No} // a limited member sees only the full ones
}

func (s *sight) standing(pkey sa.PKey, guid sa.GUID) (st standing) {
	position, present := s.positions[guid]
	if standings := s.standings[pkey]; present && standings != nil {
		st = standings[position]
	}
	// The viewpoint knows its own table, also of a partition that it cannot see.
	if present && guid == s.From.GUID && s.From.PKeys != nil {
		st.member, st.full = subnet.AnswerOf(s.From.IsIn(pkey)), subnet.AnswerOf(s.From.IsFull(pkey))
	}
	return st
}

// mayHide reports whether a subnet manager could be at work without being listed.
func (s *sight) mayHide(m subnet.Manager) bool { return !s.allPorts && s.Port(m.GUID) == nil }
