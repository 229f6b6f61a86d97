package subnet

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/sa"
)

// A Topic is one part of a fabric's state, such as the list of all ports, on which a snapshot may or may not have
// complete information. Topics are bit flags, and can be combined with |.
type Topic uint16

// These topics concern the whole fabric. Ask about them with Shows and Doubt.
const (
	// SomePorts means that the snapshot has at least the ports that the asking port can talk to.
	SomePorts Topic = 1 << iota
	// AllPorts means that a port which the snapshot lacks is not on this subnet.
	AllPorts
	// AllSwitches means that a switch or router which the snapshot lacks is not on this subnet.
	AllSwitches
	// Links means that the snapshot has the width, the speed and the far end of the cable of each port that it shows.
	Links
	// AllCables means that a cable between switches which the snapshot lacks is not there.
	AllCables
	// AllTables means that the snapshot has the P_Key tables of all ports, which show every partition and each port's
	// slot 0.
	AllTables
	// Managers means that the snapshot lists the subnet managers that the asking port can talk to.
	Managers
	// MulticastLIDs means that the snapshot shows how many multicast LIDs are in use, and how many the switches can
	// hold.
	MulticastLIDs
	// Steady means that a check at the end of the run found that the subnet manager had not restarted or moved.
	Steady
	// OneSubnet means that the asking host has no port on another subnet. If it had, a host that the snapshot lacks
	// might be on that subnet.
	OneSubnet
)

// These topics concern one partition. Ask about them with ShowsIn and DoubtIn.
const (
	// ItsGroup means that the snapshot has the partition's broadcast group, or shows that there is no such group.
	ItsGroup Topic = OneSubnet << (iota + 1)
	// SomeMembers means that the snapshot has a list of the partition's members, though the list may be incomplete.
	SomeMembers
	// AllMembers means that Standing.Member is known for every port.
	AllMembers
	// AllFullness means that Standing.Full is known for every port.
	AllFullness
	// AllJoins means that Standing.Joined is known for every port that may be a member.
	AllJoins
)

// WholeFabric combines all topics that are not about a single partition, except OneSubnet. They concern every report,
// whichever partitions it is about.
const WholeFabric = SomePorts | topology | AllTables | Managers | MulticastLIDs | Steady

const (
	topology   = AllPorts | AllSwitches | Links | AllCables
	standings  = AllMembers | AllFullness | AllJoins
	everyTopic = ^Topic(0) &^ OneSubnet
)

// Shows reports whether the snapshot has complete information on every one of the given topics.
func (m *Model) Shows(topics Topic) bool { return m.hidden&topics == 0 }

// Doubt returns nil if the snapshot shows all of the given topics. Otherwise it returns a finding whose Message says
// why a topic is hidden, and whose Hint says how the user could get to see it.
func (m *Model) Doubt(topics Topic) *finding.Finding {
	if m.Shows(topics) {
		return nil
	}
	return m.explain(0, topics)
}

// ShowsIn reports whether the snapshot has complete information on all of the given topics for the partition pkey.
func (m *Model) ShowsIn(pkey sa.PKey, topics Topic) bool {
	return m.partition(pkey).shown&topics == topics
}

// HiddenIn returns the subset of the given topics that the snapshot does not show for the partition pkey.
func (m *Model) HiddenIn(pkey sa.PKey, topics Topic) Topic { return topics &^ m.partition(pkey).shown }

// DoubtIn returns a finding that says why the snapshot does not show one of the given topics for the partition pkey, or
// nil if it shows them all. Use it to explain an Unknown field of a Standing.
func (m *Model) DoubtIn(pkey sa.PKey, topics Topic) *finding.Finding {
	if m.ShowsIn(pkey, topics) {
		return nil
	}
	return m.explain(pkey.Full(), m.HiddenIn(pkey, topics))
}

// explain returns a finding that describes the first gap which hides any of the given topics in the partition pkey, or
// in the whole fabric if pkey is 0. If there is no such gap, the finding says that the SA was not asked.
func (m *Model) explain(pkey sa.PKey, topics Topic) *finding.Finding {
	for _, gap := range slices.Concat(m.Gaps, m.gapsOf(pkey), m.impliedGaps()) {
		if gap.concerns(pkey) && gap.hides()&topics != 0 {
			return new(m.word(gap))
		}
	}
	return new(m.word(Gap{Kind: notAsked, PKey: pkey}))
}

// Caveats returns a finding for each recorded Gap that hides one of the given topics, or that hides no topic at all, as
// PortsCame does. If pkey is not 0, it leaves out the gaps of other partitions. It also leaves out gaps that are
// reported elsewhere, such as JoinsNotAsked. A finding names only the ports for whose node description wanted returns
// true, and is dropped if none of its ports is wanted.
func (m *Model) Caveats(topics Topic, pkey sa.PKey, wanted func(description string) bool) []finding.Finding {
	var caveats []finding.Finding
	for _, gap := range m.Gaps {
		otherPartition := pkey != 0 && !gap.concerns(pkey)
		harmless := gap.hides() != 0 && gap.hides()&topics == 0
		hasOwnFinding := gap.Kind == HiddenCables && (m.has(PortsCame) || m.SilentPorts() != nil)
		saidElsewhere := gap.Kind == JoinsNotAsked || hasOwnFinding
		if otherPartition || harmless || saidElsewhere {
			continue
		}
		if gap.Nodes != nil {
			gap.Nodes = slices.DeleteFunc(slices.Clone(gap.Nodes), func(node string) bool { return !wanted(node) })
			if len(gap.Nodes) == 0 {
				continue
			}
		}
		caveats = append(caveats, m.word(gap))
	}
	return caveats
}

// Spared returns findings that say in which of the given partitions the SA was not asked who has joined (to limit the
// subnet manager's load), or was not asked who is a member (to keep OpenSM's log small). There is at most one finding
// for each of the two cases.
func (m *Model) Spared(pkeys []sa.PKey) []finding.Finding {
	const mostNamed = 8
	names := map[GapKind][]string{}
	for _, pkey := range pkeys {
		gaps := slices.Concat(m.Gaps, m.gapsOf(pkey))
		for _, kind := range []GapKind{JoinsNotAsked, OnlyJoined} {
			if slices.ContainsFunc(gaps, func(g Gap) bool { return g.Kind == kind && g.PKey == pkey }) {
				names[kind] = append(names[kind], pkey.String())
				break
			}
		}
	}
	var caveats []finding.Finding
	for _, kind := range []GapKind{JoinsNotAsked, OnlyJoined} {
		if names[kind] != nil {
			caveats = append(caveats, m.wordFor(Gap{Kind: kind}, text.List(names[kind], mostNamed)))
		}
	}
	return caveats
}

// ViewOf returns a finding that says what the SA hides of a partition because the asking port is not a full member of
// it, and from which port that could be seen. It returns nil if nothing is hidden for that reason.
func (m *Model) ViewOf(pkey sa.PKey) *finding.Finding {
	// The gap OnlyJoined is not caused by the asking port's membership: the SA tells even a limited member who has
	// joined.
	gaps := m.gapsOf(pkey)
	if len(gaps) == 0 || gaps[0].Kind == OnlyJoined {
		return nil
	}
	return new(m.word(gaps[len(gaps)-1]))
}

// WouldShowPort reports whether a port from an earlier snapshot would appear in this snapshot if it were still on the
// subnet. If it returns false, the port's absence does not prove that the port has gone.
func (m *Model) WouldShowPort(port *Port) bool {
	return m.Port(port.GUID) != nil || m.Shows(AllPorts) && !m.cameLate[port.Socket()]
}

// WouldShowManager reports whether the snapshot would list a subnet manager on the port guid, if one were running
// there.
func (m *Model) WouldShowManager(guid sa.GUID) bool {
	return m.Master() != nil && (m.Shows(AllPorts) || m.Port(guid) != nil)
}

// Latecomers returns the node descriptions of the ports that came up while the snapshot was being read, and so are not
// in it. A description may be missing, because the SM may not have read it from the node yet.
func (m *Model) Latecomers() []string {
	var descriptions []string
	for _, gap := range m.Gaps {
		if gap.Kind == PortsCame {
			descriptions = append(descriptions, gap.Nodes...)
		}
	}
	return descriptions
}

// WouldShowCable reports whether the snapshot would have a cable between two switches if the cable were there. It is
// false if the snapshot lacks switches or links, or does not know at which ports the SA hides cables. Otherwise it is
// false only if the switch ports at both ends are up and have no visible cable, as a hidden cable would leave them.
func (m *Model) WouldShowCable(c Cable) bool {
	if !m.Shows(AllSwitches|Links) || m.hidesUnknownCables {
		return false
	}
	return !m.uncabled[c.A.Socket()] || !m.uncabled[c.B.Socket()]
}

// SilentPorts returns the switch ports that are up although no node answers behind them, as when an adapter hangs.
// It returns nil if there may be another explanation: the SA may hide some ports, or it shows a port without that
// port's cable.
func (m *Model) SilentPorts() []End {
	if !m.Shows(AllPorts|AllSwitches|Links) || m.has(PortsCame, SharedLID) {
		return nil
	}
	if slices.ContainsFunc(m.Ports, func(port *Port) bool { return port.Peer == End{} }) {
		return nil
	}
	for _, gap := range m.Gaps {
		if gap.Kind == HiddenCables {
			return gap.At
		}
	}
	return nil
}

// IsWhole reports whether the snapshot has all ports and links, and no failed answer about a group or its members.
// A later snapshot can then be compared with it in full.
func (m *Model) IsWhole() bool {
	return m.Shows(AllPorts|Links) && !m.has(NoGroupAnswer, NoMemberTable, NoJoinAnswers, GroupChanged)
}

// Supersedes reports whether this snapshot should replace an earlier one, which may be nil, as the base of later
// comparisons. A snapshot for which IsWhole is true always does. An incomplete one does only if it shows some ports and
// the earlier one is nil or incomplete too. If it replaced a whole one, changes in the part that it did not see would
// never be reported.
func (m *Model) Supersedes(earlier *Snapshot) bool {
	return m.IsWhole() || m.Shows(SomePorts) && (earlier == nil || !NewModel(earlier).IsWhole())
}
