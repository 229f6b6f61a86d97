package subnet

import (
	"slices"

	"ipoib-agent/sa"
)

// A Gap is something that a Snapshot lacks.
type Gap struct {
	Kind  GapKind  `json:"kind"`
	PKey  sa.PKey  `json:"pkey,omitzero"`   // if it concerns one partition
	Cause string   `json:"cause,omitzero"`  // the error, safe to print
	Count int      `json:"count,omitzero"`  // of HiddenCables
	Nodes []string `json:"nodes,omitempty"` // the descriptions of PortsLeft and PortsCame
}

// A GapKind says what is lacking.
type GapKind string

// The SA did not answer.
const (
	NoAnswer          GapKind = "no_answer"   // to anything
	KeyIgnored        GapKind = "key_ignored" // Cause names the key's file; the rest was read without it
	NoGroupTable      GapKind = "no_group_table"
	NoGroupAnswer     GapKind = "no_group_answer"
	NoNodeTable       GapKind = "no_node_table" // so there are no ports and no members
	NoMemberTable     GapKind = "no_member_table"
	NoPortTable       GapKind = "no_port_table"
	NoLinkTable       GapKind = "no_link_table"
	NoSwitchTable     GapKind = "no_switch_table"
	NoManagerTable    GapKind = "no_manager_table"
	NoJoinAnswers     GapKind = "no_join_answers"     // some of Member.Joined are not known
	NoFullnessAnswers GapKind = "no_fullness_answers" // some of Member.Full are not known
	NoSecondLook      GapKind = "no_second_look"      // so a change during the run would not be noticed
)

// The fabric changed while it was being read. The answers that this spoils are left out.
const (
	ManagerRestarted GapKind = "sm_restarted"
	GroupChanged     GapKind = "group_changed"
	PortsLeft        GapKind = "ports_left"
	PortsCame        GapKind = "ports_came"
)

// The source does not show it, or was not asked.
const (
	HiddenSwitches GapKind = "hidden_switches"
	HiddenCables   GapKind = "hidden_cables"
	JoinsNotAsked  GapKind = "joins_not_asked" // to spare the SM
	Incomplete     GapKind = "incomplete"      // ibnetdiscover's output shows that it lacks a part of the fabric
)

// Lacks reports whether the snapshot has a gap of one of these kinds.
func (s *Snapshot) Lacks(kinds ...GapKind) bool {
	return slices.ContainsFunc(s.Gaps, func(g Gap) bool { return slices.Contains(kinds, g.Kind) })
}

// KnowsPorts reports whether Ports has the ports that the viewpoint can talk to.
func (s *Snapshot) KnowsPorts() bool { return !s.Lacks(NoAnswer, NoNodeTable) }

// KnowsLinks reports whether the links and cables of those ports are known too.
func (s *Snapshot) KnowsLinks() bool { return s.KnowsPorts() && !s.Lacks(NoPortTable, NoLinkTable) }

// ShowsAllPorts reports whether a port that is not in Ports is not on the fabric.
// The SA shows a port only those that it can talk to, and every port is in the
// default partition.
func (s *Snapshot) ShowsAllPorts() bool {
	fromSA := s.From.Device != ""
	return s.KnowsPorts() && !s.Lacks(Incomplete, ManagerRestarted) && (!fromSA || s.From.IsFull(sa.DefaultPKey))
}

// IsWhole reports whether a later snapshot can be compared with this one in all
// that a port may see.
func (s *Snapshot) IsWhole() bool {
	return s.ShowsAllPorts() && s.KnowsLinks() && !s.Lacks(NoGroupAnswer, NoMemberTable, NoJoinAnswers, GroupChanged)
}

// Supersedes reports whether s should replace earlier, which may be nil, as the
// snapshot to compare with. One that saw less would lose what changed meanwhile.
func (s *Snapshot) Supersedes(earlier *Snapshot) bool {
	return s.IsWhole() || s.KnowsPorts() && (earlier == nil || !earlier.IsWhole())
}
