package subnet

import (
	"cmp"
	"fmt"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/sa"
)

// A Gap records something that a Snapshot lacks, such as a table that the SA did not send. The code that reads a
// fabric adds the gaps, and only the Model interprets them. So a new GapKind needs only an entry in the meanings
// table of this file, and the code that adds the gap.
type Gap struct {
	Kind  GapKind  `json:"kind"`
	PKey  sa.PKey  `json:"pkey,omitzero"`   // set if the gap concerns only one partition
	Cause string   `json:"cause,omitzero"`  // the text of the error that caused the gap, safe to print
	Count int      `json:"count,omitzero"`  // how many ports the gap affects; may be 0 if Nodes lists them
	Nodes []string `json:"nodes,omitempty"` // the node descriptions of the affected ports of hosts
	At    []End    `json:"at,omitempty"`    // the affected ports, if it is known which they are
}

// A GapKind says what a snapshot lacks. Its string is also the code of the caveat that tells the user of the gap.
type GapKind string

// These kinds of gap mean that the SA did not answer some request.
const (
	NoAnswer GapKind = "no_answer" // the SA answered no request at all
	// KeyIgnored means that the SA did not accept the key, so the fabric was read without it. Gap.Cause names the
	// file that holds the key.
	KeyIgnored        GapKind = "key_ignored"
	NoGroupTable      GapKind = "no_group_table"
	NoGroupAnswer     GapKind = "no_group_answer"
	NoNodeTable       GapKind = "no_node_table"
	NoMemberTable     GapKind = "no_member_table"
	NoPortTable       GapKind = "no_port_table"
	NoLinkTable       GapKind = "no_link_table"
	NoSwitchTable     GapKind = "no_switch_table"
	NoManagerTable    GapKind = "no_manager_table"
	NoJoinAnswers     GapKind = "no_join_answers"
	NoFullnessAnswers GapKind = "no_fullness_answers"
	NoMemberAnswers   GapKind = "no_member_answers"
	NoSecondLook      GapKind = "no_second_look"
)

// These kinds of gap mean that the fabric changed while it was being read, so some answers cannot be trusted.
const (
	ManagerRestarted GapKind = "sm_restarted"
	GroupChanged     GapKind = "group_changed"
	PortsLeft        GapKind = "ports_left"
	PortsCame        GapKind = "ports_came"
	// PortsStarting means that the SM has not yet made some ports Active, and may not have set their P_Keys.
	PortsStarting GapKind = "ports_starting"
	// SharedLID means that two ports had the same LID. The SA's tables are indexed by LID, so they mix those ports
	// up.
	SharedLID       GapKind = "shared_lid"
	SharedSwitchLID GapKind = "shared_switch_lid"
)

// These kinds of gap mean that the SA or ibnetdiscover does not show something, or was not asked for it.
const (
	HiddenSwitches  GapKind = "hidden_switches"
	HiddenCables    GapKind = "hidden_cables"     // the SA shows no cable at the switch ports in Gap.At, which are up
	JoinsNotAsked   GapKind = "joins_not_asked"   // the SA was not asked who has joined a group, to limit the SM's load
	LogSpared       GapKind = "log_spared"        // some ports' memberships were not queried, to keep OpenSM's log small
	MembersNotAsked GapKind = "members_not_asked" // some ports' memberships were not queried, to limit the SM's load
	Incomplete      GapKind = "incomplete"        // ibnetdiscover's output shows that it lacks a part of the fabric
)

// These kinds of gap are not recorded while a fabric is read. The Model derives them from the rest of the snapshot.
const (
	OnlyJoined   GapKind = "only_joined"
	LimitedView  GapKind = "limited_view" // the asking port is a limited member of the partition
	OtherSubnet  GapKind = "other_subnet"
	onlyExpected GapKind = "only_expected"
	fewPorts     GapKind = "limited_in_default"
	NotAMember   GapKind = "not_a_member" // the asking port is not in the partition
	noKey        GapKind = "no_key"
	TopologyOnly GapKind = "topology_only"
	notAsked     GapKind = "not_asked"
)

// A meaning describes one GapKind: the Topics (parts of the fabric's state) that such a gap leaves unknown, and the
// severity, message and hint of the finding that tells the user. In those texts, placeholders such as {pkey} and
// {cause} are filled in by wordFor.
type meaning struct {
	hides    Topic
	severity finding.Severity
	message  string
	hint     string
}

const (
	tryAgain     = "try again"
	fromFullHost = "run this on a full member of 0xffff, such as the subnet manager's host"
	giveTheKey   = "give the SA's key in `sa.key_file`"
)

var meanings = map[GapKind]meaning{
	NoAnswer: {everyTopic, finding.Unknown, "nothing is known, because {cause}",
		"the subnet manager, at LID {sm}, may be in a long sweep, or may have stopped: try again, " +
			"and look at it with `sminfo`"},
	KeyIgnored: {AllTables, finding.Unknown, "the SA answers, but not with the key in {cause}, so this was read without it",
		"compare that file with sa_key in the settings of the master subnet manager"},
	NoGroupTable: {MulticastLIDs, finding.Unknown,
		"the SA gave no list of multicast groups ({cause}), so they are not counted", ""},
	NoGroupAnswer: {ItsGroup | AllJoins, finding.Unknown, "it is not known whether {pkey} has a group: {cause}", ""},
	NoNodeTable: {SomePorts | topology | AllTables | SomeMembers | standings, finding.Unknown,
		"the SA gave no list of nodes ({cause}), so it is not known who is out",
		"an SA can be set to keep its tables from hosts, as NVIDIA's is with enhanced trust. " +
			"Then give its key in `sa.key_file`, or run `ipoib-agent check` on each host"},
	NoMemberTable: {AllTables | SomeMembers | standings, finding.Unknown,
		"the SA gave no list of the ports in {pkey} ({cause}), so it is not known who is out there", ""},
	NoPortTable: {Links | AllCables, finding.Unknown,
		"the SA gave no list of ports ({cause}), so their rates and MTUs are not known", ""},
	NoLinkTable: {Links | AllCables, finding.Unknown, "the SA gave no list of links ({cause}), so they are not checked", ""},
	NoSwitchTable: {MulticastLIDs, finding.Unknown,
		"the SA gave no list of switches ({cause}), so it is not known how many multicast groups they can hold", ""},
	NoManagerTable: {Managers, finding.OK, "the SA gave no list of subnet managers ({cause}), so they are not shown", ""},
	NoJoinAnswers:  {AllJoins, finding.Unknown, "for {ports} the SA did not say who has joined: {cause}", tryAgain},
	NoFullnessAnswers: {AllFullness, finding.Unknown,
		"for {ports} it is not known whether they are full or limited members: {cause}", tryAgain},
	NoMemberAnswers: {AllMembers, finding.Unknown,
		"for {ports} the SA did not say in which partitions they are: {cause}", tryAgain},
	NoSecondLook: {Steady, finding.Unknown,
		"it is not known whether hosts or groups came or went during the run: {cause}", ""},

	ManagerRestarted: {Steady | AllPorts | AllSwitches | AllCables | AllTables | ItsGroup | standings, finding.Unknown,
		"the subnet manager restarted or moved during the run, and every host has to join again", "try again in a minute"},
	GroupChanged: {ItsGroup | AllJoins, finding.Unknown,
		"the group of {pkey} was made, changed or removed during the run", tryAgain},
	PortsLeft: {standings, finding.Warning,
		"{ports} left the fabric during the run, so neither in a group nor out: {hosts}", tryAgain},
	PortsCame: {0, finding.Warning, "{ports} came up during the run, too late to be counted: {hosts}", tryAgain},
	PortsStarting: {AllTables | AllMembers | AllFullness, finding.Warning,
		"the subnet manager has not finished setting up {ports}, whose partitions are not known yet: {hosts}", tryAgain},
	SharedLID: {AllTables | AllMembers | AllFullness, finding.Warning,
		"the subnet manager is in a sweep, and the SA's tables mix up {ports} with one LID: {hosts}", tryAgain},
	SharedSwitchLID: {Links | AllCables, finding.Warning,
		"the subnet manager is in a sweep, and the SA's tables mix up a switch and another node with one LID", tryAgain},

	HiddenSwitches: {AllSwitches | AllCables | MulticastLIDs, finding.OK,
		"the SA does not show this port the switches, so their names, " +
			"the links between them and their room for multicast groups are left out",
		"to see them, run this on a full member of 0xffff"},
	HiddenCables: {AllCables, finding.OK, "the SA does not show the cable at {switch ports}, so those links are not checked",
		"it hides the cable of a port that is a full member of no partition, or that does not answer; " +
			"`ibnetdiscover` shows more"},
	JoinsNotAsked: {SomeMembers | AllJoins, finding.Warning,
		"to spare the subnet manager, it was not asked who is in the group of {pkey}",
		"give `sa.key_file`, with which that takes one request, or a longer `fabric.interval`"},
	LogSpared: {AllMembers | AllFullness, finding.Warning,
		"for {ports} it was not asked whether they are members, or full ones, because OpenSM logs a line for each \"no\"",
		"with `sa.key_file` it logs nothing"},
	MembersNotAsked: {AllMembers | AllFullness, finding.Warning,
		"to spare the subnet manager, for {ports} it was not asked whether they are members, or full ones",
		"give `sa.key_file`, with which that takes one request, or a longer `fabric.interval`"},
	Incomplete: {AllPorts | AllSwitches | AllCables, finding.Warning,
		"the topology has cables to nodes that it does not list",
		"save the whole output of `ibnetdiscover`"},

	OnlyJoined: {AllMembers | AllFullness, finding.Warning,
		"in {pkey} it was asked who has joined, but not who is a member, " +
			"because OpenSM logs a line for each port outside a partition",
		"with `sa.key_file` it logs nothing"},
	onlyExpected: {AllMembers | AllFullness, finding.Warning,
		"in {pkey} only the expected members were asked about, because OpenSM logs a line for each port outside a partition",
		"with `sa.key_file` it logs nothing"},
	LimitedView: {standings, finding.Warning,
		"this port is a limited member of {pkey}, so the SA hides the other limited members",
		"to see them all, run this on {full member}"},
	OtherSubnet: {OneSubnet, finding.Warning,
		"this host has ports that are not in this view, perhaps on another subnet: {cause}",
		"to look from one of them, give --device and --port"},
	fewPorts: {AllPorts | AllSwitches | AllCables | AllTables | standings, finding.Warning,
		"this port is a limited member of 0xffff, so the SA shows it only the ports that it can talk to", fromFullHost},
	NotAMember: {ItsGroup | AllJoins, finding.Warning,
		"this port is not in {pkey}, and the SA shows a group only to the members of its partition",
		"run this on {full member}"},
	noKey: {AllTables | SomeMembers | AllMembers | AllFullness, finding.Warning,
		"without its key, the SA does not show the P_Key tables of other ports", giveTheKey},
	TopologyOnly: {AllTables | Managers | MulticastLIDs | ItsGroup | SomeMembers | standings, finding.Warning,
		"the output of ibnetdiscover shows no partitions, groups or subnet managers",
		"run this on the fabric, or load a file of `ipoib-agent fabric --save`"},
	notAsked: {0, finding.Warning, "the SA was not asked all about {pkey}", giveTheKey},
}

// Passes reports whether the whole hint for this kind of gap is "try again", which marks a gap that a later run will
// probably not have. It is false for NoAnswer and ManagerRestarted, whose hints say more.
func (k GapKind) Passes() bool { return meanings[k].hint == tryAgain }

// meaning returns the entry of the meanings table for the gap's kind. A kind that this release does not know, as in a
// file from a later release, is assumed to leave everything about the fabric unknown.
func (g Gap) meaning() meaning {
	if known, found := meanings[g.Kind]; found {
		return known
	}
	return meaning{everyTopic, finding.Unknown, fmt.Sprintf("a part of the fabric is missing (%s)", g.Kind), ""}
}

func (g Gap) hides() Topic { return g.meaning().hides }

// concerns reports whether the gap affects the partition pkey. A gap that has no P_Key affects every partition.
func (g Gap) concerns(pkey sa.PKey) bool { return g.PKey == 0 || g.PKey == pkey }

// word turns a gap into a finding for the user, with a message and a hint.
func (m *Model) word(g Gap) finding.Finding {
	if g.PKey == 0 {
		return m.wordFor(g, "each partition")
	}
	return m.wordFor(g, g.PKey.String())
}

// wordFor is like word, but puts the given text where the message would have the gap's P_Key. The text may list
// several partitions.
func (m *Model) wordFor(g Gap, pkey string) finding.Finding {
	hosts := make([]string, len(g.Nodes))
	for i, node := range g.Nodes {
		hosts[i] = HostOf(node)
	}
	ports := "some ports"
	if count := cmp.Or(len(g.Nodes), g.Count); count > 0 {
		ports = text.Count(count, "port", "ports")
	}
	fullMember := ""
	if g.Kind == LimitedView || g.Kind == NotAMember {
		fullMember = m.fullMemberOf(g.PKey)
	}
	fill := strings.NewReplacer(
		"{pkey}", pkey,
		"{cause}", g.Cause,
		"{ports}", ports,
		"{switch ports}", text.Count(g.Count, "switch port", "switch ports"),
		"{hosts}", hostlist.Describe(hosts),
		"{sm}", fmt.Sprint(m.From.SMLID),
		"{full member}", fullMember,
	)
	meaning := g.meaning()
	return finding.Finding{
		Code:     string(g.Kind),
		Severity: meaning.severity,
		Message:  fill.Replace(meaning.message),
		Hint:     fill.Replace(meaning.hint),
	}
}

// fullMemberOf returns a phrase for a hint that says on which host all of a partition can be seen: "a full member,
// such as gpu01".
func (m *Model) fullMemberOf(pkey sa.PKey) string {
	if pkey == sa.DefaultPKey {
		return "a full member, such as the subnet manager's host"
	}
	for _, port := range m.Members(pkey).Ports {
		if host := HostOf(port.Node); host != "" && m.Standing(port.GUID, pkey).Full == Yes {
			return "a full member, such as " + host
		}
	}
	return "a full member"
}
