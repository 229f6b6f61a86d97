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
	// mostQuietLogLines is the limit with Options.Quiet. Such a survey causes lines only while some port is not
	// what it should be.
	mostQuietLogLines = 100
)

// A survey finds the members of partitions without the SA's key. The SA then shows no
// P_Key tables, but it tells between which ports there is a path, and who has joined a group.
type survey struct {
	*reader
	model  *subnet.Model // of the topology alone, with the names of the map
	sheets []*sheet

	stopped       error // why the SA is asked no more
	logLimit      int
	questionsLeft int
	// sweepsLeft is how many more questions may be asked about ports that are probably not members of the
	// partition.
	sweepsLeft int
	skipped    map[subnet.GapKind]map[sa.GUID]bool // the ports that a limit has left out
}

func newSurvey(r *reader) *survey {
	const mostSweepQuestions = 100_000 // 25 s at the usual pace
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

// run asks first what costs least and matters most, since a limit may end the survey.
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
		// A roster that would have logged too many lines is tried again, since the joins may have shown that few
		// ports are outside the partition.
		s.readRoster(ctx, sheet)
	}
	// OpenSM logs the next questions only for ports that have a fault. So they get some more room in the log, even
	// if reading the rosters has reached the limit.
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

// addViewpoint enters what the asking port knows without a question.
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

// readRoster asks for the paths from one member to all ports, if that is wanted and
// the log has room for the ports outside.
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
	// mayBeOutside is the worst case for the number of log lines. Only half of it is counted, so that a fabric of
	// the usual size gets the roster of at least one partition.
	if s.From.Logged+s.mayBeOutside(sheet)/2 > s.logLimit {
		return
	}
	paths, err := query.Read(ctx, s.sa, record.Paths(record.Path{From: s.sa.GID(from), PKey: sheet.PKey}))
	fullOnly := sheet.known(from).Full != subnet.Yes
	if err == nil && len(paths) == 0 && !fullOnly { // a full member has a path to itself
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

// mayBeOutside counts the ports and switches for which a roster may log a line.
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

// fullMemberOf returns a port that has a path to every member of a partition, or nil.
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

// portsFor returns the ports of the needs that want some answer, each once.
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

// portsOfNeed takes a need that names no ports to mean the members, as far as they are known.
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
