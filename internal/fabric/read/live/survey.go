package live

import (
	"context"
	"math"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// OpenSM logs a line of about 200 bytes (ERR 1F1A) for each path that it does not find in a partition. OpenSM does
// not limit the size of its log, so a survey limits how many such lines it causes.
const (
	mostLogLines = 10_000
	// mostQuietLogLines is how many lines a survey with Options.Quiet may add to OpenSM's log. Such a survey causes
	// log lines only while some port lacks a membership that it should have.
	mostQuietLogLines = 100
)

// A survey finds the members of partitions without the SA's key. The SA then shows no
// P_Key tables, but it tells between which ports there is a path, and who has joined a group.
type survey struct {
	*reader
	model  *subnet.Model // has only the topology, with the node name map applied
	sheets []*sheet

	stopped       error // the error after which no more requests are sent to the SA
	logLimit      int
	questionsLeft int
	// sweepsLeft is how many more times the SA may be asked whether a port has joined a group, in the partitions whose
	// members are not known, where every port of the fabric has to be asked about.
	sweepsLeft int
	skipped    map[subnet.GapKind]map[sa.GUID]bool // the ports that were not asked about because of a limit
}

func newSurvey(r *reader) *survey {
	const mostSweepQuestions = 100_000 // this many SA requests usually take about 25 seconds
	s := &survey{
		reader:        r,
		model:         subnet.NewModel(r.WithNames(r.Names)),
		logLimit:      mostLogLines,
		questionsLeft: math.MaxInt,
		sweepsLeft:    mostSweepQuestions,
		skipped:       map[subnet.GapKind]map[sa.GUID]bool{subnet.LogSpared: {}, subnet.MembersNotAsked: {}},
	}
	if r.Quiet {
		s.logLimit = mostQuietLogLines
	}
	if r.MaxQuestions > 0 {
		s.questionsLeft = r.MaxQuestions
		s.sweepsLeft = r.MaxQuestions
	}
	byPKey := map[sa.PKey]*sheet{}
	add := func(p *subnet.Partition) {
		byPKey[p.PKey] = &sheet{Partition: p, answers: map[sa.GUID]*subnet.Member{}}
		s.sheets = append(s.sheets, byPKey[p.PKey])
	}
	for _, p := range r.Partitions {
		add(p)
	}
	for _, need := range r.Needs(s.model) {
		if byPKey[need.PKey] == nil {
			add(&subnet.Partition{PKey: need.PKey})
		}
		byPKey[need.PKey].needs = append(byPKey[need.PKey].needs, need)
	}
	return s
}

// run sends the survey's questions to the SA. The cheapest and most important ones go first, since the limit on
// requests or on OpenSM's log lines may end the survey early.
func (s *survey) run(ctx context.Context) {
	own, foreign := s.sheets[:len(s.Partitions)], s.sheets[len(s.Partitions):]
	for _, sheet := range s.sheets {
		s.addViewpoint(sheet)
	}
	for _, sheet := range own {
		s.readRoster(ctx, sheet)
	}
	s.askJoins(ctx, own)
	for _, sheet := range own {
		// If a partition's members were not listed because OpenSM would have logged too many lines, try again now.
		// The answers about who has joined may have shown that few ports are outside the partition, and only those
		// cause lines.
		s.readRoster(ctx, sheet)
	}
	// OpenSM logs the next questions only for ports that have a fault. So they are allowed some more log lines, even
	// if listing the partitions' members has used up the limit.
	s.logLimit = max(s.logLimit, s.From.Logged+mostQuietLogLines)
	s.askFullness(ctx, true)
	s.askMembership(ctx, true)
	s.askRefusedPorts(ctx, own)
	if !s.Quiet {
		for _, sheet := range foreign {
			s.readRoster(ctx, sheet)
		}
		s.askFullness(ctx, false)
		s.askMembership(ctx, false)
	}

	for _, sheet := range s.sheets {
		sheet.fill(s.Ports, s.From.GUID)
	}
	for _, sheet := range foreign {
		s.Foreign = append(s.Foreign, sheet.Partition)
	}
	for _, kind := range []subnet.GapKind{subnet.LogSpared, subnet.MembersNotAsked} {
		if count := len(s.skipped[kind]); count > 0 {
			s.note(subnet.Gap{Kind: kind, Count: count})
		}
	}
}

// addViewpoint records the asking port's own membership of a partition, which is known without asking the SA. For the
// default partition, it also lists every port as a member.
func (s *survey) addViewpoint(sheet *sheet) {
	own := sheet.answer(s.From.GUID)
	own.Member = subnet.AnswerOf(s.From.IsIn(sheet.PKey) || sheet.PKey == sa.DefaultPKey)
	own.Full = subnet.AnswerOf(s.From.IsFull(sheet.PKey))
	if sheet.PKey != sa.DefaultPKey {
		return
	}
	sheet.roster = make(map[sa.GUID]bool, len(s.Ports))
	for _, port := range s.Ports {
		sheet.roster[port.GUID] = true
	}
}

// readRoster lists a partition's members by asking for the paths from one member to all ports. OpenSM logs a line for
// each port outside the partition, so this is done only if the list is needed and those lines fit the limit.
func (s *survey) readRoster(ctx context.Context, sheet *sheet) {
	if s.Quiet || sheet.roster != nil || !sheet.wantsRoster() || sheet.rosterFailed {
		return
	}
	from := s.From.GUID
	if !s.From.IsIn(sheet.PKey) {
		witness := s.fullMemberOf(sheet)
		if witness == nil {
			return
		}
		from = witness.GUID
	}
	// Listing a partition's members makes OpenSM log a line for each port or switch to which it finds no path.
	// mayBeOutside is the worst case. Count only half, so that on a fabric of the usual size at least one partition
	// can be listed.
	if s.From.Logged+s.mayBeOutside(sheet)/2 > s.logLimit {
		return
	}
	paths, err := query.Read(ctx, s.sa, record.Paths(record.Path{From: s.sa.GID(from), PKey: sheet.PKey}))
	fullOnly := sheet.known(from).Full != subnet.Yes
	if err == nil && len(paths) == 0 && !fullOnly { // a full member always has a path to itself, so no paths is an error
		err = sa.StatusNoRecords
	}
	if !s.got(err, subnet.Gap{Kind: subnet.NoMemberTable, PKey: sheet.PKey}) {
		sheet.rosterFailed = true
		return
	}
	s.From.Logged += max(len(s.Ports)+len(s.Devices)-len(paths), 0)
	sheet.roster = map[sa.GUID]bool{from: true}
	for _, path := range paths {
		sheet.roster[path.To.GUID()] = true
	}
	sheet.fullOnly = fullOnly
}

// mayBeOutside counts the ports and switches that may be outside a partition. OpenSM may log a line for each of them
// when the partition's members are listed.
func (s *survey) mayBeOutside(sheet *sheet) int {
	count := len(s.Ports) + len(s.Devices)
	if !s.From.IsFull(sheet.PKey) && s.From.IsIn(sheet.PKey) {
		// The asking port is a limited member, and so has no path to the other limited members. Even a known
		// member may therefore cause a log line.
		return count
	}
	for _, answer := range sheet.answers {
		if answer.Joined == subnet.Yes || answer.Member == subnet.Yes || answer.Full == subnet.Yes {
			count--
		}
	}
	return count
}

// fullMemberOf returns a port that is known to be a full member of the partition, preferably the asking port, or nil.
func (s *survey) fullMemberOf(sheet *sheet) *subnet.Port {
	if self := s.model.Port(s.From.GUID); self != nil && s.From.IsFull(sheet.PKey) {
		return self
	}
	n := slices.IndexFunc(s.Ports, func(port *subnet.Port) bool { return sheet.known(port.GUID).Full == subnet.Yes })
	if n < 0 {
		return nil
	}
	return s.Ports[n]
}

// portsFor returns the ports to ask about in a partition: those of each subnet.Need for which wants returns true,
// except the ports that are known not to be members. No port is returned twice.
func (s *survey) portsFor(sheet *sheet, wants func(subnet.Need) bool) []*subnet.Port {
	var ports []*subnet.Port
	seen := map[sa.GUID]bool{}
	for _, need := range sheet.needs {
		if !wants(need) {
			continue
		}
		for _, port := range s.portsOfNeed(sheet, need) {
			if !seen[port.GUID] && sheet.known(port.GUID).Member != subnet.No {
				seen[port.GUID] = true
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// portsOfNeed returns the ports that a Need asks about. If Need.Ports is nil, they are the partition's listed members
// or, without such a list, all ports except those that a query of every port found not to have joined the group.
// Need.Only, if set, narrows that further.
func (s *survey) portsOfNeed(sheet *sheet, need subnet.Need) []*subnet.Port {
	if need.Ports != nil {
		return need.Ports
	}
	return slices.DeleteFunc(slices.Clone(s.Ports), func(port *subnet.Port) bool {
		if need.Only != nil && !need.Only[port.GUID] {
			return true
		}
		if sheet.roster != nil {
			return !sheet.roster[port.GUID]
		}
		return sheet.sweptJoins && sheet.known(port.GUID).Joined == subnet.No
	})
}
