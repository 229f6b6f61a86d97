package changes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

const (
	// mostNamed is the largest number of partitions, switches or ports that one message lists by name.
	mostNamed = 8
	// If at most mostSingleHosts hosts have changed in the same way, each host is reported separately. If more have,
	// they probably have a common cause, such as a reboot, and are reported together as one change.
	mostSingleHosts = 3
)

// batches divides ports that had the same change into groups, each of which is reported as one Change. If at most
// mostSingleHosts hosts are affected, each host gets its own group. Otherwise all ports form one group.
func (c *comparison) batches(ports []*subnet.Port) [][]*subnet.Port {
	byHost := items.GroupBy(ports, c.machineOf)
	if len(byHost) > mostSingleHosts {
		return [][]*subnet.Port{ports}
	}
	return byHost
}

func (c *comparison) machineOf(port *subnet.Port) subnet.Machine {
	if c.after.Port(port.GUID) == nil {
		return c.before.MachineOf(port)
	}
	return c.after.MachineOf(port)
}

func (c *comparison) areOfOneHost(ports []*subnet.Port) bool {
	first := c.machineOf(ports[0])
	return !slices.ContainsFunc(ports, func(port *subnet.Port) bool { return c.machineOf(port) != first })
}

// subject returns the words with which a message about the ports in batch begins: the name of a single port, a phrase
// such as "2 ports of gpu01", or a list of hosts.
func (c *comparison) subject(batch []*subnet.Port) string {
	first := batch[0]
	switch {
	case len(batch) == 1:
		return c.name(first)
	case c.areOfOneHost(batch):
		return fmt.Sprintf("%d ports of %s", len(batch), cmp.Or(subnet.HostOf(first.Node), c.label(first.End)))
	}
	return c.describe(batch)
}

// agree returns singular if batch has exactly one port, and otherwise plural. They are the two forms of a verb or a
// pronoun, such as "is" and "are".
func agree(batch []*subnet.Port, singular, plural string) string {
	if len(batch) == 1 {
		return singular
	}
	return plural
}

// where returns the preposition followed by the switch ports to which the ports in batch are cabled. It returns "" if
// the ports belong to several hosts: their switch ports are then given only in the JSON.
func (c *comparison) where(preposition string, batch []*subnet.Port) string {
	cabled := items.Keep(batch, func(port *subnet.Port) bool { return port.Peer.NodeGUID != 0 })
	if len(cabled) == 0 || !c.areOfOneHost(batch) {
		return ""
	}
	return " " + preposition + " " + list(cabled, func(port *subnet.Port) string { return c.socket(port.Peer) })
}

// describe names the hosts of some ports as a compact host list. It adds the adapter's name where a host also has
// ports that are not among them: "cpu[1-9] and gpu[1-4] mlx5_3".
func (c *comparison) describe(ports []*subnet.Port) string {
	if len(ports) == 1 && subnet.HostOf(ports[0].Node) == "" {
		return c.name(ports[0])
	}
	type part struct{ host, adapters string }
	var parts []part
	for _, ofHost := range items.GroupBy(ports, func(port *subnet.Port) string { return subnet.HostOf(port.Node) }) {
		host := subnet.HostOf(ofHost[0].Node)
		switch {
		case host == "":
			// These ports name no host. Each gets an empty part, so that the message can say how many they are.
			parts = append(parts, make([]part, len(ofHost))...)
		case len(ofHost) >= c.portCount(host):
			parts = append(parts, part{host: host})
		default:
			parts = append(parts, part{host, c.adaptersOf(ofHost)})
		}
	}

	alike := items.GroupBy(parts, func(p part) string { return p.adapters })
	slices.SortFunc(alike, func(a, b []part) int { return cmp.Compare(a[0].adapters, b[0].adapters) })
	phrases := make([]string, len(alike))
	for i, same := range alike {
		hosts := make([]string, len(same))
		for n, p := range same {
			hosts[n] = p.host
		}
		phrases[i] = strings.TrimSpace(hostlist.Describe(hosts) + " " + same[0].adapters)
	}
	return strings.Join(phrases, " and ")
}

// portCount returns how many ports a host is known to have, on the fabric or lost.
func (c *comparison) portCount(host string) int {
	return max(len(c.before.PortsOf(host))+c.missed.ofHost[hostlist.Key(host)], len(c.after.PortsOf(host)))
}

// adaptersOf names some ports of one host by their adapters, to distinguish them from the host's other ports:
// "mlx5_0" or "(mlx5_0, mlx5_1 port 2)".
func (c *comparison) adaptersOf(ports []*subnet.Port) string {
	names := make([]string, len(ports))
	for i, port := range ports {
		adapter := port.Adapter()
		switch {
		case adapter == "":
			names[i] = port.GUID.String()
		case port.Number > 1 || c.hasSibling(port):
			names[i] = fmt.Sprintf("%s port %d", adapter, port.Number)
		default:
			names[i] = adapter
		}
	}
	if len(names) == 1 {
		return names[0]
	}
	slices.Sort(names)
	return "(" + text.List(names, mostNamed) + ")"
}

// hasSibling reports whether a port's adapter has another port in the later snapshot. It returns false without
// searching if more than maxPortsOfHost ports have the name of the port's host.
func (c *comparison) hasSibling(port *subnet.Port) bool {
	ofHost := c.after.PortsOf(subnet.HostOf(port.Node))
	if len(ofHost) > maxPortsOfHost {
		return false
	}
	return slices.ContainsFunc(ofHost, func(other *subnet.Port) bool {
		return other.NodeGUID == port.NodeGUID && other.Number != port.Number
	})
}

// maxPortsOfHost is the most ports that one real host is assumed to have. If more ports share a host name, they are in
// machines that were cloned from one system image, and searching all of them for each port would take too long.
const maxPortsOfHost = 64

// label returns a node's name for a message. It adds the node's GUID if, in either snapshot, another node has the same
// node description.
func (c *comparison) label(e subnet.End) string {
	if c.before.IsShared(e.Node) {
		return c.before.Label(e.Node, e.NodeGUID)
	}
	return c.after.Label(e.Node, e.NodeGUID)
}

// socket returns the node name and the port number of one end of a cable, such as "leaf3 port 7".
func (c *comparison) socket(e subnet.End) string {
	return fmt.Sprintf("%s port %d", c.label(e), e.Number)
}

// name returns a port's name for a message. It leaves out the port number if that is 1, since most adapters have only
// one port.
func (c *comparison) name(port *subnet.Port) string {
	if port.Number == 1 {
		return c.label(port.End)
	}
	return c.socket(port.End)
}

func groupsOf(pkeys []sa.PKey) string {
	if len(pkeys) == 1 {
		return "the group of " + pkeys[0].String()
	}
	return "the groups of " + list(pkeys, sa.PKey.String)
}

func list[T any](all []T, word func(T) string) string {
	words := make([]string, len(all))
	for i, item := range all {
		words[i] = word(item)
	}
	return text.List(words, mostNamed)
}

// differences collects a phrase for each value that has changed between the two snapshots.
type differences []string

func (d *differences) note(name string, before, after any) {
	if before != after {
		*d = append(*d, fmt.Sprintf("%s from %v to %v", name, before, after))
	}
}

func (d differences) String() string { return strings.Join(d, " and ") }
