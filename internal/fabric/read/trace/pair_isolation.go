package trace

import (
	"cmp"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// askIsolation collects the facts that show whether a port is kept apart from other hosts on purpose, so that no hint
// offers an edit that ends its isolation. If the port is a limited member of the default partition, it reads the
// partitions of the host's ports, until paths show one other than the default partition and inQuestion.
func (r *pairReader) askIsolation(port *pair.Port, inQuestion sa.PKey) {
	if r.askFullness(port, sa.DefaultPKey) != subnet.No {
		return
	}
	for _, sibling := range r.EndOf(port).AllPorts() {
		r.readTable(sibling)
		if sibling.PKeys == nil && !r.Asks(sibling) && !sibling.Hidden && !sibling.Surveyed {
			r.survey(sibling)
		}
		if r.hasOwnPartition(sibling, inQuestion) {
			return
		}
	}
}

func (r *pairReader) hasOwnPartition(port *pair.Port, except sa.PKey) bool {
	for pkey, entries := range r.answers {
		entry := entries[port.GUID]
		if pkey != sa.DefaultPKey && pkey != except && entry != nil && entry.Member == subnet.Yes {
			return true
		}
	}
	return false
}

// survey asks the SA which partitions a port is in, for use when its P_Key table cannot be read. It records the
// partitions whose broadcast group the port has joined, and those in which the port has a path to any port.
func (r *pairReader) survey(port *pair.Port) {
	joined, _ := r.groupsOf(port.GUID)
	for _, pkey := range joined {
		entry := r.entry(port, pkey)
		entry.Joined = cmp.Or(entry.Joined, subnet.Yes)
	}
	// The query for all paths from a port includes the path to the port itself. If the port is not a full member of
	// any partition, that path does not exist, and OpenSM logs a line for each pair of the port's LIDs.
	infos, err := query.Read(r.ctx, r.sa, record.Ports.At(port.LID))
	if err != nil || len(infos) == 0 {
		return
	}
	lines := 1 << (2 * infos[0].Info.LMC)
	if r.logged+lines > MostLogLines {
		return
	}
	paths, err := query.Read(r.ctx, r.sa, record.Paths(record.Path{From: r.sa.GID(port.GUID)}))
	for _, path := range paths {
		r.entry(port, path.PKey.Full()).Member = subnet.Yes
		if path.To.GUID() == port.GUID {
			lines = 0
		}
	}
	r.logged += lines
	port.Surveyed = err == nil
}
