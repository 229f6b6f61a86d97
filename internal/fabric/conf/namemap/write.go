package namemap

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A node is one line of a map that is being written.
type node struct {
	guid   sa.GUID
	name   string
	isHost bool
	// place names the switch port to which the node is cabled, if the node is a host's adapter.
	place string
}

// Write prints a node name map for a fabric. It keeps the entries of an earlier map, which may be nil, and names the
// other nodes by their node descriptions. If a description cannot serve as a name, or several nodes have it, the node's
// line is commented out, for a person to complete.
func Write(w io.Writer, s *subnet.Snapshot, earlier Map) error {
	m := subnet.NewModel(s.WithNames(earlier))
	if !m.Shows(subnet.SomePorts) {
		return fmt.Errorf("no names can be given: %s", m.Doubt(subnet.SomePorts).Sentences())
	}
	nodes := nodesOf(m)
	uses := countUses(nodes, earlier)

	var kept, hosts, switches, twice, unnamed []node
	for guid, name := range earlier {
		kept = append(kept, node{guid: guid, name: name})
	}
	for guid, n := range nodes {
		switch {
		case earlier[guid] != "":
		case n.name == "" || strings.ContainsAny(n.name, `"#`) || n.isHost && subnet.HostOf(n.name) == "":
			unnamed = append(unnamed, n)
		case uses[strings.ToLower(n.name)] > 1:
			twice = append(twice, n)
		case n.isHost:
			hosts = append(hosts, n)
		default:
			switches = append(switches, n)
		}
	}

	p := page.New(w)
	writeComment(p, "A node name map, for ipoib-agent and infiniband-diags. It copies what the hosts say of "+
		"themselves, and root on a host can say anything. Compare it with your own records before you rely on it.")
	if doubt := m.Doubt(subnet.AllPorts | subnet.AllSwitches); doubt != nil {
		writeComment(p, "Some nodes may be missing: "+doubt.Sentences()+".")
	}
	writeEntries(p, "These are from the map that was given.", kept)
	writeEntries(p, "Hosts, as they describe themselves.", hosts)
	writeEntries(p, "Switches and routers, as they describe themselves.", switches)
	writeDrafts(p, "These names occur more than once. Give each node its own, and remove the first #.", twice)
	writeDrafts(p, "These nodes give no name that a map can use. Write one, and remove the first #.", unnamed)
	return p.Close()
}

func nodesOf(m *subnet.Model) map[sa.GUID]node {
	nodes := make(map[sa.GUID]node, len(m.Ports)+len(m.Devices))
	// The ports are visited backwards, so that an adapter with two ports ends up with the switch port of its first
	// port.
	for _, port := range slices.Backward(m.Ports) {
		n := node{guid: port.NodeGUID, name: tidy(port.Node), isHost: true}
		if peer := port.Peer; peer != (subnet.End{}) {
			n.place = fmt.Sprintf("%s port %d", m.Label(peer.Node, peer.NodeGUID), peer.Number)
		}
		nodes[n.guid] = n
	}
	for _, d := range m.Devices {
		if d.Kind != subnet.AggregationNode {
			nodes[d.NodeGUID] = node{guid: d.NodeGUID, name: tidy(d.Node)}
		}
	}
	delete(nodes, 0) // the oldest ibnetdiscover gives no GUIDs, so its nodes cannot be in a map
	return nodes
}

func tidy(description string) string { return strings.Join(strings.Fields(description), " ") }

// countUses counts how many nodes have each name, in lower case. Nodes that are only in the earlier map, and not on
// the fabric, count too.
func countUses(nodes map[sa.GUID]node, earlier Map) map[string]int {
	names := Map{}
	maps.Copy(names, earlier)
	for guid, n := range nodes {
		names[guid] = n.name
	}
	uses := map[string]int{}
	for _, name := range names {
		uses[strings.ToLower(name)]++
	}
	return uses
}

func writeComment(p *page.Page, words string) {
	p.Linef("%s", strings.TrimSuffix(text.Wrap(words, "# ", "# ", page.Columns), "\n"))
}

func writeEntries(p *page.Page, heading string, nodes []node) {
	for _, n := range beginSection(p, heading, nodes) {
		p.Linef(`%v "%s"`, n.guid, n.name)
	}
}

func writeDrafts(p *page.Page, heading string, nodes []node) {
	for _, n := range beginSection(p, heading, nodes) {
		place := ""
		if n.place != "" {
			place = " # at " + n.place
		}
		p.Linef(`# %v "%s"%s`, n.guid, n.name, place)
	}
}

// beginSection writes the heading of a section of the map, unless the section has no nodes. It returns the nodes
// sorted by name.
func beginSection(p *page.Page, heading string, nodes []node) []node {
	if len(nodes) > 0 {
		p.Linef("")
		writeComment(p, heading)
	}
	slices.SortFunc(nodes, func(a, b node) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.guid, b.guid))
	})
	return nodes
}
