package reach

import (
	"context"
	"errors"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// mostLogLines bounds what one run adds to OpenSM's log, which gets a line for each
// path that is not found in a partition. What would take more stays unknown.
const mostLogLines = 24

// An asker puts single questions to the SA, and notes the answers in the Facts. After
// one that fails it asks nothing more, so that a silent SA costs only one wait.
type asker struct {
	*Facts
	ctx context.Context
	sa  *query.Conn

	logged  int // about how many lines OpenSM has logged
	paths   map[pathQuestion]*query.Path
	lids    map[sa.GUID]uint16 // as paths gave them
	aliases map[*port][]sa.GUID
}

func newAsker(ctx context.Context, conn *query.Conn, f *Facts) *asker {
	return &asker{
		Facts: f, ctx: ctx, sa: conn,
		paths: map[pathQuestion]*query.Path{}, lids: map[sa.GUID]uint16{}, aliases: map[*port][]sa.GUID{},
	}
}

type pathQuestion struct {
	from, to sa.GUID
	pkey     sa.PKey // 0 for any
}

func (a *asker) answer(yes bool) subnet.Answer {
	if a.failure != nil {
		return subnet.Unknown
	}
	return subnet.AnswerOf(yes)
}

func (a *asker) path(from, to sa.GUID, pkey sa.PKey) (*query.Path, subnet.Answer) {
	const unknownGID sa.Status = 0x0500 // OpenSM says "no records" for that too
	q := pathQuestion{from, to, pkey}
	if path, asked := a.paths[q]; asked {
		return path, subnet.AnswerOf(path != nil)
	}
	if a.failure != nil || pkey != 0 && a.logged >= mostLogLines {
		return nil, subnet.Unknown
	}
	path, err := a.sa.PathBetween(a.ctx, a.endpoint(from), a.endpoint(to), pkey)
	if err != nil && !errors.Is(err, unknownGID) {
		a.failure = err
		return nil, subnet.Unknown
	}
	if a.paths[q] = path; path != nil {
		a.lids[from], a.lids[to] = path.FromLID, path.ToLID
	} else if pkey != 0 {
		a.logged++
	}
	return path, subnet.AnswerOf(path != nil)
}

func (a *asker) endpoint(guid sa.GUID) query.Endpoint {
	if p := a.fabric.Port(guid); p != nil {
		return query.Endpoint{GUID: guid, LID: p.LID}
	}
	return query.Endpoint{GUID: guid, LID: a.lids[guid]}
}

func (a *asker) joined(pkey sa.PKey, guid sa.GUID) subnet.Answer {
	var joined bool
	if a.failure == nil {
		joined, a.failure = a.sa.Joined(a.ctx, pkey, guid)
	}
	return a.answer(joined)
}

// askGroup leaves the answer open outside the asking port's partitions, where the SA always says no.
func (a *asker) askGroup(p *partition) {
	if a.failure != nil || !a.fabric.From.IsIn(p.pkey) {
		return
	}
	var record *sa.Member
	record, a.failure = a.sa.Group(a.ctx, p.pkey)
	if p.hasGroup = a.answer(record != nil); record != nil {
		p.group = subnet.Group{Rate: record.Rate, MTU: record.MTU}
	}
}
