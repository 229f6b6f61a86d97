package live

import (
	"context"
	"slices"
	"sync/atomic"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// askFullness asks the SA which ports are full members. It asks for the path from each port to itself, which only a
// full member has. If expected is true, it handles the Needs that a healthy fabric answers with yes (Need.Expected),
// and otherwise it handles all the other Needs.
func (s *survey) askFullness(ctx context.Context, expected bool) {
	var questions []*question
	for _, sheet := range s.sheets {
		// A port's membership is usually tested by asking for a path to it from a full member. If no full member is
		// known, one must be found first. So, if expected is false, the ports whose membership is wanted are also
		// tested here for being full members.
		noWitness := s.fullMemberOf(sheet) == nil && !expected
		ports := s.portsFor(sheet, func(need subnet.Need) bool {
			return need.Expected == expected && (need.Full || need.Member && noWitness)
		})
		ports = slices.DeleteFunc(ports, func(port *subnet.Port) bool {
			return sheet.known(port.GUID).Full != subnet.Unknown
		})
		if !sheet.rosterFailed {
			questions = append(questions, questionsAbout(sheet, ports)...)
		}
	}
	s.putPaths(ctx, questions, subnet.NoFullnessAnswers,
		func(q *question) *subnet.Port { return q.port },
		func(q *question, found subnet.Answer) { q.answer.Full = found })
}

// askMembership asks the SA which ports are members, whether full or limited. It asks for the path to each port from a
// full member, which has a path to every member. If expected is true, it handles the Needs that a healthy fabric
// answers with yes (Need.Expected), and otherwise it handles all the other Needs.
func (s *survey) askMembership(ctx context.Context, expected bool) {
	var questions []*question
	witnesses := map[*sheet]*subnet.Port{}
	for _, sheet := range s.sheets {
		ports := s.portsFor(sheet, func(need subnet.Need) bool { return need.Expected == expected && need.Member })
		ports = slices.DeleteFunc(ports, func(port *subnet.Port) bool {
			return sheet.known(port.GUID).Member != subnet.Unknown
		})
		if len(ports) == 0 || sheet.rosterFailed {
			continue
		}
		witnesses[sheet] = s.fullMemberOf(sheet)
		if witnesses[sheet] != nil {
			questions = append(questions, questionsAbout(sheet, ports)...)
		}
	}
	s.putPaths(ctx, questions, subnet.NoMemberAnswers,
		func(q *question) *subnet.Port { return witnesses[q.sheet] },
		func(q *question, found subnet.Answer) { q.answer.Member = found })
}

// askRefusedPorts asks whether the ports that are too slow for a group, or whose MTU is too small, are members of its
// partition. It does so for partitions whose members could not be listed. Otherwise a server that a bad cable keeps
// out of the group would look like any port outside the partition.
func (s *survey) askRefusedPorts(ctx context.Context, own []*sheet) {
	var questions []*question
	for _, sheet := range own {
		if sheet.Group != nil && sheet.roster == nil && !sheet.rosterFailed && sheet.wantsRoster() {
			questions = append(questions, questionsAbout(sheet, s.refusedPorts(sheet))...)
		}
	}
	self := s.model.Port(s.From.GUID)
	if self == nil {
		return
	}
	s.putJoins(ctx, slices.DeleteFunc(slices.Clone(questions), func(q *question) bool {
		return q.answer.Joined != subnet.Unknown
	}))
	s.putPaths(ctx, questions, subnet.NoMemberAnswers,
		func(*question) *subnet.Port { return self },
		func(q *question, found subnet.Answer) {
			if s.From.IsFull(q.sheet.PKey) {
				q.answer.Member = found
			} else {
				q.answer.Full = found // a limited member has paths only to the full ones
			}
		})
	for _, q := range questions {
		if q.answer.Member == subnet.No || q.answer.Full == subnet.No {
			s.Outsiders.add(q.sheet.PKey, q.port.GUID, s.Taken)
		}
	}
}

// refusedPorts returns the ports whose rate or MTU is too low for a partition's broadcast group, and whose membership
// is still to be asked. If the group would refuse more than 32 ports, only those with a degraded link are returned: the
// rest are probably older hosts that were never meant to be in the partition.
func (s *survey) refusedPorts(sheet *sheet) []*subnet.Port {
	const few = 32
	refused := s.model.All().LockedOut(*sheet.Group)
	return slices.DeleteFunc(slices.Clone(refused), func(port *subnet.Port) bool {
		known := sheet.known(port.GUID)
		return known.Member != subnet.Unknown || known.Joined == subnet.Yes ||
			len(refused) > few && !s.model.Degraded(port.Link, port.Possible) ||
			s.Outsiders.has(sheet.PKey, port.GUID, s.Taken)
	})
}

// putPaths asks the SA, for each question, whether there is a path from the port that from returns to the question's
// port, and passes the answer to enter. It skips the questions that would exceed the limit on requests or on OpenSM's
// log lines. If requests fail, it records a gap of the kind ifUnanswered.
func (s *survey) putPaths(ctx context.Context, questions []*question, ifUnanswered subnet.GapKind,
	from func(*question) *subnet.Port, enter func(*question, subnet.Answer),
) {
	within := min(len(questions), s.questionsLeft)
	for _, q := range questions[within:] {
		s.skipped[subnet.MembersNotAsked][q.port.GUID] = true
	}
	questions = questions[:within]
	s.questionsLeft -= within

	var misses atomic.Int64
	err := s.putAll(questions, func(q *question) error {
		if s.From.Logged+int(misses.Load()) >= s.logLimit {
			q.outcome = spared
			return nil
		}
		path, err := s.sa.FindPath(ctx, endpoint(from(q)), endpoint(q.port), q.sheet.PKey)
		if err != nil {
			return err
		}
		if path == nil {
			misses.Add(1)
		}
		q.outcome = answered
		enter(q, subnet.AnswerOf(path != nil))
		return nil
	})
	s.From.Logged += int(misses.Load())

	unanswered := map[sa.GUID]bool{}
	for _, q := range questions {
		switch q.outcome {
		case spared:
			s.skipped[subnet.LogSpared][q.port.GUID] = true
		case open:
			unanswered[q.port.GUID] = true
		}
	}
	s.got(err, subnet.Gap{Kind: ifUnanswered, Count: len(unanswered)})
}

func endpoint(port *subnet.Port) query.Endpoint {
	return query.Endpoint{GUID: port.GUID, LID: port.LID}
}
