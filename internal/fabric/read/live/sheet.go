package live

import (
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A sheet collects the SA's answers about the members of one partition, while they are read without the SA's key.
type sheet struct {
	*subnet.Partition
	needs []subnet.Need

	// roster is the partition's list of members, found by asking for the paths from one member to all ports. It is
	// nil if those paths were not read.
	roster map[sa.GUID]bool
	// fullOnly says that the member list in roster has only the full members, because it was found from the paths of
	// a limited member.
	fullOnly bool
	// rosterFailed says that the request for the paths that give the partition's member list failed.
	rosterFailed bool
	// sweptJoins says that the partition has no member list, so the survey set out to ask about every port of the
	// fabric whether it has joined the group.
	sweptJoins bool

	answers map[sa.GUID]*subnet.Member
}

func (s *sheet) wantsRoster() bool {
	return slices.ContainsFunc(s.needs, func(need subnet.Need) bool { return need.Roster })
}

// answer returns the entry in which the SA's answers about a port in this partition are collected. If there is none
// yet, it creates one from what is already known of the port.
func (s *sheet) answer(guid sa.GUID) *subnet.Member {
	if s.answers[guid] == nil {
		s.answers[guid] = new(s.known(guid))
	}
	return s.answers[guid]
}

// known returns what is known of a port in the partition, from the member list and from the questions about that
// port.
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

// fill copies the collected answers into the partition's lists Members and Spot, in the order of ports. viewpoint is
// the GUID of the asking port.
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
			// The asking port needs no entry: it is not known whether it has joined the group, and its own P_Key
			// table already gives its membership.
		case s.saysMore(port.GUID, isListed != nil):
			s.Spot = append(s.Spot, s.known(port.GUID))
		}
	}
}

// listing returns a function that tells whether a port belongs in Partition.Members. If the partition's members were
// listed, those belong. Otherwise the asking port and the ports that have joined the broadcast group belong, but only
// if the SA has told for every possible member whether it has joined. If not, listing returns nil.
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
