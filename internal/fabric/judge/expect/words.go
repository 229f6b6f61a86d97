package expect

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A message names up to fewPorts ports one by one, and folds a longer list into ranges such as gpu[01-16]. The JSON
// output always lists every port.
const (
	fewPorts    = 3
	mostEntries = 10 // the most entries, such as gpu[01-16], that a message shows of a list
)

// number returns the singular form one if count is 1, and otherwise the plural form many.
func number(count int, one, many string) string {
	if count == 1 {
		return one
	}
	return many
}

// and joins words as in "a, b and c". Of more than mostEntries words, it shows only the first ones and counts the rest.
func and(words []string) string {
	last := len(words) - 1
	if last < 1 || last >= mostEntries {
		return text.List(words, mostEntries)
	}
	return strings.Join(words[:last], ", ") + " and " + words[last]
}

func foldHosts(names []string) string { return joinEntries(foldedEntries(names)) }

func foldedEntries(names []string) []string {
	return slices.Collect(hostlist.Entries(hostlist.Describe(names)))
}

func joinEntries(entries []string) string {
	if len(entries) > mostEntries {
		return text.List(entries, mostEntries)
	}
	return strings.Join(entries, ",")
}

// wordPorts names some ports for a message. Up to fewPorts ports are each named with their adapter and switch port.
// More are counted and folded into ranges, as in "32 ports of gpu[01-16]".
func (l *layout) wordPorts(ports []*subnet.Port) string {
	if len(ports) > fewPorts {
		return fmt.Sprintf("%s ports of %s", text.Thousands(len(ports)), l.foldPorts(ports))
	}
	described := make([]Port, len(ports))
	for i, port := range ports {
		described[i] = l.describe(port)
	}
	slices.SortFunc(described, comparePorts)
	words := make([]string, len(ports))
	for i, port := range described {
		words[i] = port.String()
	}
	return and(words)
}

func (l *layout) foldPorts(ports []*subnet.Port) string {
	named := items.Keep(ports, func(port *subnet.Port) bool { return l.nameOf(port) != "" })
	folded := joinEntries(l.names.selectors(named, l.nameOf))
	switch {
	case len(named) == 0:
		return "hosts with no name"
	case len(named) < len(ports):
		return folded + " and of hosts with no name"
	}
	return folded
}

// subject returns the start of a message: the names of a draft's ports, followed by the verb one if there is a single
// port, or else by the verb many.
func (l *layout) subject(d *draft, one, many string) string {
	return l.wordPorts(d.present) + " " + number(len(d.present), one, many)
}

// hostSubject returns the start of a message: the names of a draft's hosts, followed by the singular or plural verb,
// as in "gpu[01-04] are".
func hostSubject(d *draft, one, many string) string {
	return foldHosts(d.hostNames()) + " " + number(len(d.hosts), one, many)
}

// partitionName returns the words for a partition in a message: its P_Key, and its name if the expect file gives one.
func (l *layout) partitionName(pkey sa.PKey) string {
	if entry := l.File.Partition(pkey); entry != nil {
		return entry.String()
	}
	return pkey.String()
}

// groupName returns the words for a partition's broadcast group in a message. If pkey is 0, it returns "a broadcast
// group".
func (l *layout) groupName(pkey sa.PKey) string {
	if pkey == 0 {
		return "a broadcast group"
	}
	return "the group of " + l.partitionName(pkey)
}

// openQuestions has, for each fault code, the text that follows "it cannot be told" in the message of an unjudged
// entry.
var openQuestions = map[string]string{
	Absent:                "whether {hosts} {is} on the fabric",
	PortMissing:           "whether {hosts} {lacks} a port",
	PortSlow:              "how fast the ports of {hosts} are",
	NotInPartition:        "whether the right ports of {hosts} are in {partition}",
	NotFull:               "whether {hosts} {has} full membership of {partition}",
	UnexpectedFull:        "whether {hosts} {has} only limited membership of {partition}",
	UnexpectedMember:      "whether other ports are in {partition}",
	Slot0Differs:          "whether {hosts} {has} {partition} in slot 0",
	NoGroup:               "whether {partition} has a broadcast group",
	NotJoined:             "whether {hosts} {has} joined {group}",
	GroupBelowMinimum:     "whether {group} is fast enough",
	GroupMTUTooSmall:      "whether {group} has a large enough MTU",
	RailsCrossed:          "whether the rails of {hosts} are crossed",
	SwitchesMissing:       "whether all switches are there",
	SwitchLinksMissing:    "whether all links between switches are there",
	SubnetManagersMissing: "whether all subnet managers are there",
}

func (l *layout) wordDoubt(d *draft) string {
	hosts := foldHosts(d.hostNames())
	if hosts == "" {
		hosts = "a host with no name"
	}
	count := max(len(d.hosts), 1)
	fill := strings.NewReplacer(
		"{hosts}", hosts,
		"{is}", number(count, "is", "are"),
		"{has}", number(count, "has", "have"),
		"{lacks}", number(count, "lacks", "lack"),
		"{partition}", l.partitionName(d.pkey),
		"{group}", l.groupName(d.pkey),
	)
	message := "it cannot be told " + fill.Replace(openQuestions[d.code]) + ": " + d.doubt.Message
	if len(d.suspects) == 0 {
		return message
	}
	return message + ", namely " + and(l.names.wordEach(slices.Collect(maps.Keys(d.suspects))))
}

// wordEach sorts the ports by GUID, and returns a phrase for each of the first few, with its GUID, node description and
// switch port. A last phrase counts the rest. It is for ports whose host name is missing or cannot be trusted.
func (n *Names) wordEach(ports []*subnet.Port) []string {
	slices.SortFunc(ports, byGUID)
	var words []string
	for _, port := range ports[:min(len(ports), fewPorts)] {
		word := fmt.Sprintf(`%v "%s"`, port.GUID, strings.Join(strings.Fields(port.Node), " "))
		if described := NewPort(n.model, port); described.Switch != "" {
			word += " at " + described.switchPort()
		}
		words = append(words, word)
	}
	if rest := len(ports) - len(words); rest > 0 {
		words = append(words, text.Thousands(rest)+" more")
	}
	return words
}
