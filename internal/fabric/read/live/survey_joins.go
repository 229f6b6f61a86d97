package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askJoins asks, port by port, who is in each broadcast group. OpenSM logs none of these questions. A partition
// that would take too many questions is left out altogether, since answers about only some of its ports are of
// little use.
func (s *survey) askJoins(ctx context.Context, own []*sheet) {
	var questions []*question
	var leftOut []*sheet
	for _, sheet := range own {
		if sheet.Group == nil || sheet.rosterFailed {
			continue
		}
		ports := s.portsFor(sheet, func(need subnet.Need) bool { return need.Joined })
		isSweep := sheet.roster == nil && len(ports) == len(s.Ports)
		if len(ports) > s.questionsLeft || isSweep && len(ports) > s.sweepsLeft {
			s.note(subnet.Gap{Kind: subnet.JoinsNotAsked, PKey: sheet.PKey})
			leftOut = append(leftOut, sheet)
			continue
		}
		if isSweep {
			sheet.sweptJoins = true
			s.sweepsLeft -= len(ports)
		}
		s.questionsLeft -= len(ports)
		questions = append(questions, questionsAbout(sheet, ports)...)
	}
	if !s.putJoins(ctx, questions) {
		return
	}
	s.askHiddenSiblings(ctx, own)
	if leftOut != nil {
		s.seekHostsInNoGroup(ctx, own, leftOut)
	}
}

// askHiddenSiblings handles the partitions in which only the full members could be listed. If a listed port has not
// joined the group, it asks whether the other ports of that host have. The host may have IPoIB through a port that is
// a limited member, and so is not listed.
func (s *survey) askHiddenSiblings(ctx context.Context, own []*sheet) {
	var questions []*question
	for _, sheet := range own {
		if !sheet.fullOnly {
			continue
		}
		seemsOut := func(port *subnet.Port) bool {
			return sheet.roster[port.GUID] && sheet.known(port.GUID).Joined == subnet.No
		}
		hidden := slices.DeleteFunc(slices.Clone(s.model.Ports), func(port *subnet.Port) bool {
			return sheet.known(port.GUID).Joined != subnet.Unknown || !slices.ContainsFunc(s.model.Siblings(port), seemsOut)
		})
		questions = append(questions, questionsAbout(sheet, hidden)...)
	}
	s.putJoins(ctx, questions)
}

// seekHostsInNoGroup takes the hosts that have not been found in any broadcast group, and asks whether they have joined
// in the partitions of leftOut, which were skipped because asking about all their ports would take too many requests. A
// partition is skipped again if even these requests are too many.
func (s *survey) seekHostsInNoGroup(ctx context.Context, own, leftOut []*sheet) {
	found := map[subnet.Machine]bool{}
	for _, sheet := range own {
		for guid, answer := range sheet.answers {
			if answer.Joined == subnet.Yes {
				found[s.model.MachineOf(s.model.Port(guid))] = true
			}
		}
	}
	var questions []*question
	for _, sheet := range leftOut {
		ports := s.portsFor(sheet, func(need subnet.Need) bool { return need.Joined })
		ports = slices.DeleteFunc(ports, func(port *subnet.Port) bool {
			return found[s.model.MachineOf(s.model.Port(port.GUID))]
		})
		if len(ports) <= min(s.questionsLeft, s.sweepsLeft) {
			s.questionsLeft -= len(ports)
			s.sweepsLeft -= len(ports)
			questions = append(questions, questionsAbout(sheet, ports)...)
		}
	}
	s.putJoins(ctx, questions)
}

// putJoins asks the SA whether the port of each question has joined the group, and reports whether every question was
// answered.
func (s *survey) putJoins(ctx context.Context, questions []*question) bool {
	err := s.putAll(questions, func(q *question) error {
		joined, err := s.sa.Joined(ctx, q.sheet.PKey, q.port.GUID)
		if err == nil {
			q.answer.Joined = subnet.AnswerOf(joined)
		}
		return err
	})
	unanswered := map[sa.GUID]bool{}
	for _, q := range questions {
		if q.answer.Joined == subnet.Unknown {
			unanswered[q.port.GUID] = true
		}
	}
	return s.got(err, subnet.Gap{Kind: subnet.NoJoinAnswers, Count: len(unanswered)})
}
