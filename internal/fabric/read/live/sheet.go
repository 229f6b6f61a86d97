package live

import (
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A sheet collects the answers about one partition while a survey runs.
type sheet struct {
	*subnet.Partition
	needs []subnet.Need

	// roster has the ports to which some member has a path. It is nil if that was not asked.
	roster map[sa.GUID]bool
	// fullOnly says that the roster has only the full members, because its paths start at a limited member.
	fullOnly bool
	// rosterFailed says that the SA was asked for the roster, and gave none.
	rosterFailed bool
	// sweptJoins says that, for want of a roster, every port was to be asked whether it has joined.
	sweptJoins bool

	answers map[sa.GUID]*subnet.Member
}

func (s *sheet) wantsRoster() bool {
	return slices.ContainsFunc(s.needs, func(need subnet.Need) bool { return need.Roster })
}

// answer returns the place for the answers about a port.
func (s *sheet) answer(guid sa.GUID) *subnet.Member {
	if s.answers[guid] == nil {
		s.answers[guid] = new(s.known(guid))
	}
	return s.answers[guid]
}

// known returns what the roster and the single answers say of a port.
func (s *sheet) known(guid sa.GUID) subnet.Member {
	known := subnet.Member{GUID: guid}
	if answer := s.answers[guid]; answer != nil {
		known = *answer
	}
	switch {
	case s.roster == nil:
	case s.roster[guid] && s.fullOnly && known.Full == subnet.Unknown:
		known.Full = subnet.Yes
	case s.roster[guid]:
		known.Member = subnet.Yes
	case s.fullOnly:
		known.Full = subnet.No
	default:
		known.Member = subnet.No
	}
	if known.Full == subnet.Yes {
		known.Member = subnet.Yes
	}
	if known.Member == subnet.No {
		known.Full = subnet.No
	}
	return known
}

// fill writes the answers into the partition, in the order of the ports.
func (s *sheet) fill(ports []*subnet.Port, viewpoint sa.GUID) {
	isListed := s.listing(ports, viewpoint)
	if isListed != nil {
		s.Members = []subnet.Member{}
	}
	s.OnlyJoined = s.roster == nil && !s.rosterFailed && (s.wantsRoster() || s.sweptJoins)
	for _, port := range ports {
		switch {
		case isListed != nil && isListed(port.GUID):
			member := s.known(port.GUID)
			if s.roster != nil {
				// Being in Partition.Members already says that the port is a member, so the field is not stored.
				member.Member = subnet.Unknown
			}
			s.Members = append(s.Members, member)
		case port.GUID == viewpoint && s.known(viewpoint).Joined == subnet.Unknown:
			// The asking port needs no entry: no join is known, and its own P_Key table gives its membership.
		case s.saysMore(port.GUID, isListed != nil):
			s.Spot = append(s.Spot, s.known(port.GUID))
		}
	}
}

// listing says which ports belong in Partition.Members. It is nil if there is no whole list.
func (s *sheet) listing(ports []*subnet.Port, viewpoint sa.GUID) func(sa.GUID) bool {
	if s.roster != nil {
		return func(guid sa.GUID) bool { return s.roster[guid] }
	}
	unanswered := func(port *subnet.Port) bool {
		known := s.known(port.GUID)
		return known.Joined == subnet.Unknown && known.Member != subnet.No
	}
	if !s.sweptJoins || slices.ContainsFunc(ports, unanswered) {
		return nil
	}
	return func(guid sa.GUID) bool { return guid == viewpoint || s.known(guid).Joined == subnet.Yes }
}

// saysMore is for a port that is not in Partition.Members. It reports whether the SA's answers about the port tell
// more than its absence from that list does, so that they must be kept in Partition.Spot.
func (s *sheet) saysMore(guid sa.GUID, hasList bool) bool {
	answer := s.answers[guid]
	switch {
	case answer == nil || *answer == subnet.Member{GUID: guid}:
		return false
	case !hasList || s.fullOnly:
		return true
	case s.roster != nil:
		return false
	}
	return answer.Member != subnet.Unknown || answer.Full != subnet.Unknown
}
