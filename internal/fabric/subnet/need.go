package subnet

import "ipoib-agent/sa"

// A Need says what must be asked of the SA about one partition. With the SA's key, a few tables answer every Need.
// Without the key, each answer costs a request, and OpenSM logs a line for each port that turns out not to be a
// member, or not a full member. The number of requests and of log lines is then limited, and whatever was not asked
// is Unknown in the Model.
type Need struct {
	PKey sa.PKey
	// Roster asks for the list of all members of the partition, even unexpected ones. If the asking port is not in
	// the partition, the list can be read only if the Ports of some Need include a full member.
	Roster bool

	// Ports lists the ports about which the SA is to be asked. Nil means every port that may be a member of the
	// partition.
	Ports []*Port
	// Only limits the questions to the ports with these GUIDs, if Ports is nil. A nil map sets no limit.
	Only map[sa.GUID]bool
	// Member, Full and Joined say which fields of each port's Standing to ask for.
	Member, Full, Joined bool
	// Expected says that on a healthy fabric the answers to Member and Full are yes, so that OpenSM logs nothing
	// for them. A watcher asks about Member and Full only if Expected is set.
	Expected bool
}

// A Needs function tells the reader of a fabric what to ask the SA about each partition. It is called with a
// preliminary model that has only the topology and the multicast groups.
type Needs func(*Model) []Need

// Joins is a Needs function. It asks for the members of each partition that the asking port is in, and for which of
// those members have joined the broadcast group.
func Joins(m *Model) []Need {
	var needs []Need
	for _, pkey := range m.OwnPKeys() {
		needs = append(needs, Need{PKey: pkey, Roster: true, Joined: true})
	}
	return needs
}

// Everything is a Needs function for a snapshot that is to be saved. For each partition that the asking port is in, it
// asks who is a member, who is a full member, and who has joined the broadcast group.
func Everything(m *Model) []Need {
	needs := Joins(m)
	for i := range needs {
		needs[i].Full = true
	}
	// The SA does not show a limited member the other limited members, but it does tell it whether any given port has
	// joined the group.
	for _, pkey := range m.OwnPKeys() {
		if !m.From.IsFull(pkey) {
			needs = append(needs, Need{PKey: pkey, Ports: m.Ports, Joined: true})
		}
	}
	return needs
}
