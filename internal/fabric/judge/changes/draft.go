package changes

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// How many partitions, switches or ports a message names.
const mostNamed = 8

// A draft is a Change whose effects are still being gathered.
type draft struct {
	Change
	ports        []*subnet.Port // those that the message is about
	switches     []subnet.End   // the one that went or came, and then those behind it
	pkeys        []sa.PKey
	left, joined effect
}

// An effect is some ports that have left, or joined, the groups of some partitions.
type effect struct {
	ports []*subnet.Port
	pkeys []sa.PKey
}

// add expects the partitions in order. A port may come once for each.
func (e *effect) add(pkey sa.PKey, port *subnet.Port) {
	if e.ports = append(e.ports, port); len(e.pkeys) == 0 || e.pkeys[len(e.pkeys)-1] != pkey {
		e.pkeys = append(e.pkeys, pkey)
	}
}

func (c *comparison) add(kind Kind, worse bool, ports []*subnet.Port, format string, args ...any) *draft {
	d := &draft{Change: Change{Kind: kind, Worse: worse, Message: fmt.Sprintf(format, args...)}, ports: ports}
	c.drafts = append(c.drafts, d)
	return d
}

func (c *comparison) finish(d *draft) Change {
	change := d.Change
	tell := func(e effect, verb string) {
		if len(e.ports) > 0 {
			change.Message += fmt.Sprintf("; %s %s %s", c.hostsOf(distinct(e.ports)), verb, groupsOf(e.pkeys))
		}
	}
	tell(d.left, "left")
	tell(d.joined, "joined")
	change.Worse = d.Worse || len(d.left.ports) > 0
	for _, pkey := range distinct(slices.Concat(d.pkeys, d.left.pkeys, d.joined.pkeys)) {
		change.PKeys = append(change.PKeys, pkey.String())
	}
	change.Hosts = []string{}
	for _, port := range distinct(slices.Concat(d.ports, d.left.ports, d.joined.ports)) {
		if host := c.hostOf(port); host != "" {
			change.Hosts = append(change.Hosts, host)
		}
		entry := Port{GUID: port.GUID.String(), Node: port.Node}
		if port.Peer.NodeGUID != 0 {
			entry.Switch, entry.SwitchPort = c.label(port.Peer), port.Peer.Number
		}
		change.Ports = append(change.Ports, entry)
	}
	slices.Sort(change.Hosts)
	change.Hosts = slices.Compact(change.Hosts)
	return change
}

// distinct drops repeats, and keeps the order.
func distinct[T comparable](all []T) (kept []T) {
	seen := make(map[T]bool, len(all))
	for _, item := range all {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
		}
	}
	return kept
}

// hostOf falls back on the earlier description, since a host that boots has none yet.
func (c *comparison) hostOf(port *subnet.Port) string {
	host := subnet.HostOf(port.Node)
	if earlier := c.before.Port(port.GUID); host == "" && earlier != nil {
		return subnet.HostOf(earlier.Node)
	}
	return host
}

func (c *comparison) hostsOf(ports []*subnet.Port) string {
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = c.hostOf(port)
	}
	return hostlist.Describe(names)
}

// label names a node as a snapshot that has it would.
func (c *comparison) label(e subnet.End) string {
	if c.before.IsShared(e.Node) {
		return c.before.Label(e.Node, e.NodeGUID)
	}
	return c.after.Label(e.Node, e.NodeGUID)
}

// socket names one end of a cable.
func (c *comparison) socket(e subnet.End) string {
	return fmt.Sprintf("%s port %d", c.label(e), e.Number)
}

func (c *comparison) name(port *subnet.Port) string { return portName(c.label(port.End), port) }

// portName leaves out the number 1, since most adapters have only that port.
func portName(node string, port *subnet.Port) string {
	if port.Number == 1 {
		return node
	}
	return fmt.Sprintf("%s port %d", node, port.Number)
}

func groupsOf(pkeys []sa.PKey) string {
	if len(pkeys) == 1 {
		return "the group of " + pkeys[0].String()
	}
	return "the groups of " + list(pkeys, sa.PKey.String)
}

func list[T any](items []T, word func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return text.List(words, mostNamed)
}

// differences words the values that are not as they were.
type differences []string

func (d *differences) note(name string, before, after any) {
	if before != after {
		*d = append(*d, fmt.Sprintf("%s from %v to %v", name, before, after))
	}
}

func (d differences) String() string { return strings.Join(d, " and ") }
