package trace

import (
	"context"
	"errors"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// MostLogLines is the most lines that one run may cause in OpenSM's log. OpenSM logs a line for each path that it does
// not find in a partition. Queries that could exceed the limit are not sent, and their answers stay unknown.
const MostLogLines = 24

// An asker sends the SA requests about one port or path at a time. After a request fails it sends no more, so that an
// SA that does not answer costs only one timeout.
type asker struct {
	ctx     context.Context
	sa      *query.Conn
	failure error

	logged int // about how many lines OpenSM has logged because of these requests
	paths  map[pathQuestion]*record.Path
	lids   map[sa.GUID]uint16 // the LID of each port that the SA's tables or paths have shown
}

type pathQuestion struct {
	from, to sa.GUID
	pkey     sa.PKey // 0 for any partition
}

func newAsker(ctx context.Context, conn *query.Conn) *asker {
	return &asker{ctx: ctx, sa: conn, paths: map[pathQuestion]*record.Path{}, lids: map[sa.GUID]uint16{}}
}

// learnLIDs records each port's LID, so that a path query can name one pair of LIDs. A port may have several LIDs,
// and a failed query by GUID would make OpenSM log a line for each pair of them.
func (a *asker) learnLIDs(m *subnet.Model) {
	for _, port := range m.Ports {
		a.lids[port.GUID] = port.LID
	}
}

// answer converts yes to an Answer. It returns Unknown if a request to the SA has failed.
func (a *asker) answer(yes bool) subnet.Answer {
	if a.failure != nil {
		return subnet.Unknown
	}
	return subnet.AnswerOf(yes)
}

// path asks the SA for the path between two ports. If there is none, OpenSM logs a line, but only if the query names
// a P_Key or is for the path from a port to itself.
func (a *asker) path(from, to sa.GUID, pkey sa.PKey) (*record.Path, subnet.Answer) {
	const unknownGID sa.Status = 0x0500 // the status for an unknown GID; OpenSM answers "no records" instead
	q := pathQuestion{from, to, pkey}
	if path, asked := a.paths[q]; asked {
		return path, subnet.AnswerOf(path != nil)
	}
	logsAMiss := pkey != 0 || from == to
	if a.failure != nil || logsAMiss && a.logged >= MostLogLines {
		return nil, subnet.Unknown
	}
	source := query.Endpoint{GUID: from, LID: a.lids[from]}
	destination := query.Endpoint{GUID: to, LID: a.lids[to]}
	path, err := a.sa.FindPath(a.ctx, source, destination, pkey)
	if err != nil && !errors.Is(err, unknownGID) {
		a.failure = err
		return nil, subnet.Unknown
	}
	a.paths[q] = path
	if path == nil {
		if logsAMiss {
			a.logged++
		}
		return nil, subnet.No
	}
	a.lids[from] = path.FromLID
	a.lids[to] = path.ToLID
	return path, subnet.Yes
}

// isFull asks whether a port is a full member. Only such a port has a path to itself.
func (a *asker) isFull(port sa.GUID, pkey sa.PKey) subnet.Answer {
	_, found := a.path(port, port, pkey)
	return found
}

func (a *asker) joined(pkey sa.PKey, port sa.GUID) subnet.Answer {
	var joined bool
	if a.failure == nil {
		joined, a.failure = a.sa.Joined(a.ctx, pkey, port)
	}
	return a.answer(joined)
}

// groupsOf asks the SA, in one request, which broadcast groups a port has joined, and returns their P_Keys. The SA
// shows only the partitions that the asking port is in. answered is false if the request fails; not every SA supports
// it.
func (a *asker) groupsOf(port sa.GUID) (pkeys []sa.PKey, answered bool) {
	if a.failure != nil {
		return nil, false
	}
	groups, err := query.Read(a.ctx, a.sa, record.GroupsOf(a.sa.GID(port)))
	for _, group := range groups {
		if record.IsBroadcast(group) {
			pkeys = append(pkeys, group.PKey.Full())
		}
	}
	return pkeys, err == nil
}
