package subnet

import "ipoib-agent/sa"

// A Need is what a judge must know about one partition. With the SA's key, a few tables
// answer every Need. Without it each answer costs a request, and OpenSM logs a line for
// each port that turns out to be no member, or no full member. The reader then keeps
// to its limits, and what it leaves out is Unknown in the Model.
type Need struct {
	PKey sa.PKey
	// Roster asks for all members, also those that nobody expects. In a partition that
	// the viewpoint is not in, that takes a full member among the Ports of some Need.
	Roster bool

	// Ports are the ones to ask about. Nil stands for all that may be members.
	Ports []*Port
	// Only limits the questions to the ports with these GUIDs, if Ports is nil. A nil map sets no limit.
	Only map[sa.GUID]bool
	// These say which parts of their Standing to ask for.
	Member, Full, Joined bool
	// Expected says that on a healthy fabric the answers to Member and Full are yes, so that OpenSM logs nothing
	// for them. A watcher asks about Member and Full only if Expected is set.
	Expected bool
}

// Needs says what to ask, given a model that has only the topology and the groups.
type Needs func(*Model) []Need

// Joins needs the members of each partition of the viewpoint, and who of them has joined.
func Joins(m *Model) []Need {
	var needs []Need
	for _, pkey := range m.OwnPKeys() {
		needs = append(needs, Need{PKey: pkey, Roster: true, Joined: true})
	}
	return needs
}

// Everything needs all that a later question about a saved snapshot may need.
func Everything(m *Model) []Need {
	needs := Joins(m)
	for i := range needs {
		needs[i].Full = true
	}
	// A limited member is not shown the other limited ones, but may ask whether a port has joined.
	for _, pkey := range m.OwnPKeys() {
		if !m.From.IsFull(pkey) {
			needs = append(needs, Need{PKey: pkey, Ports: m.Ports, Joined: true})
		}
	}
	return needs
}
