package expect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// racks guesses which port a host lacks, and where it should be cabled, by comparing the host with the other hosts of
// its [[hosts]] entry. The indexes for that are built on first use, so they cost nothing on a healthy fabric.
type racks struct {
	*layout
	entries map[*expectfile.Hosts]*entryIndex
}

type entryIndex struct {
	byLeaf map[sa.GUID][]*host
	// racks is keyed by a host's leaf switches and by the way in which it names its adapters (see schemeOf).
	racks map[string]*rack
	// usual has, for each way of naming adapters (see schemeOf), the commonest set of adapter names and port numbers
	// among the hosts that lack no port.
	usual map[string][]connector
}

// A rack is the hosts of one [[hosts]] entry that are cabled to mostly the same leaf switches.
type rack struct {
	*layout
	name   string // the name of the rack's first host in sorted order
	hosts  []*host
	leaves map[connector]votes
}

func (r *racks) index(entry *expectfile.Hosts) *entryIndex {
	if known := r.entries[entry]; known != nil {
		return known
	}
	index := &entryIndex{byLeaf: map[sa.GUID][]*host{}, racks: map[string]*rack{}, usual: map[string][]connector{}}
	r.entries[entry] = index
	// This counts the complete hosts that have each set of adapter names and port numbers, such as mlx5_0/1 and mlx5_1/1.
	counts := map[string]int{}
	most := map[string]int{} // the highest of those counts for each way of naming adapters
	for _, name := range entry.Names {
		h := r.host(name)
		for _, leaf := range leavesOf(h.Ports) {
			index.byLeaf[leaf] = append(index.byLeaf[leaf], h)
		}
		if h.State != Found || h.shortfall() > 0 {
			continue
		}
		connectors := r.names.connectorsOf(h.Ports)
		set, scheme := fmt.Sprint(connectors), r.schemeOf(h)
		counts[set]++
		if counts[set] > most[scheme] {
			most[scheme] = counts[set]
			index.usual[scheme] = connectors
		}
	}
	return index
}

func (r *racks) schemeOf(h *host) string { return schemeOf(r.names.AdapterOf(h.Ports[0])) }

func (r *racks) hasWholeHost(entry *expectfile.Hosts) bool { return len(r.index(entry).usual) > 0 }

// usualConnectors returns the commonest set of adapter ports among the complete hosts of h's [[hosts]] entry. It
// returns nil if h has a port outside that set, since h is then a different kind of machine.
func (r *racks) usualConnectors(h *host) []connector {
	if h.entry == nil {
		return nil
	}
	usual := r.index(h.entry).usual[r.schemeOf(h)]
	for _, own := range r.names.connectorsOf(h.Ports) {
		if !slices.Contains(usual, own) {
			return nil
		}
	}
	return usual
}

// of returns the rack of h, which must be on the fabric: the hosts of h's [[hosts]] entry that are cabled to more than
// half of h's leaf switches, h included. The rack is empty if h has no [[hosts]] entry.
func (r *racks) of(h *host) *rack {
	if h.entry == nil {
		return &rack{layout: r.layout}
	}
	index := r.index(h.entry)
	leaves := leavesOf(h.Ports)
	key := fmt.Sprint(leaves, r.schemeOf(h))
	if known := index.racks[key]; known != nil {
		return known
	}
	found := &rack{layout: r.layout, leaves: map[connector]votes{}}
	index.racks[key] = found
	inCommon := map[*host]int{}
	for _, leaf := range leaves {
		for _, other := range index.byLeaf[leaf] {
			inCommon[other]++
			if inCommon[other] == len(leaves)/2+1 {
				found.add(other, r.schemeOf(other) == r.schemeOf(h))
			}
		}
	}
	return found
}

// add adds a host to the rack. It records to which leaves the host's ports go only if sameScheme is true, which
// means that the host names its adapters in the same way as the rack (see schemeOf).
func (r *rack) add(h *host, sameScheme bool) {
	r.hosts = append(r.hosts, h)
	if r.name == "" || h.Host < r.name {
		r.name = h.Host
	}
	for _, port := range h.Ports {
		c := r.names.connectorOf(port)
		if !sameScheme || c.adapter == "" {
			continue
		}
		if r.leaves[c] == nil {
			r.leaves[c] = votes{}
		}
		r.leaves[c][port.Peer.NodeGUID]++
	}
}

// connectors returns the adapter names and port numbers that occur among the rack's hosts, the commonest first.
func (r *rack) connectors() []connector {
	return slices.SortedFunc(maps.Keys(r.leaves), func(a, b connector) int {
		return cmp.Or(r.leaves[b].total()-r.leaves[a].total(), compareConnectors(a, b))
	})
}

// allLack reports whether the rack has several hosts, all of them have too few ports, and none of them has the port
// c.
func (r *rack) allLack(c connector) bool {
	isWhole := func(h *host) bool { return h.shortfall() == 0 }
	return len(r.hosts) > 1 && !slices.ContainsFunc(r.hosts, isWhole) && r.votesFor(c) == nil
}

func (r *rack) votesFor(c connector) votes {
	for _, other := range r.connectors() {
		if other.is(c) {
			return r.leaves[other]
		}
	}
	return nil
}

// wordPlace returns a suffix for a message that says where h's missing port c should be plugged in: the leaf switch to
// which most other hosts of the rack have that port cabled. It returns "" if there is no such switch.
func (r *rack) wordPlace(h *host, c connector) string {
	guid := r.votesFor(c).winner()
	leaf := r.model.Device(guid)
	if guid == 0 || leaf == nil {
		return ""
	}
	words := ", which its neighbours have on " + r.model.Label(leaf.Node, guid)
	// Many sites cable a host to the same port number on each of its leaves. That number is suggested if the host has
	// at least two other ports, all of them follow the pattern, and no host is cabled to that port of the leaf.
	usual := subnet.Socket{Node: guid, Number: h.Ports[0].Peer.Number}
	isIrregular := func(port *subnet.Port) bool { return port.Peer.Number != usual.Number }
	isThere := func(port *subnet.Port) bool { return port.Peer.Socket() == usual }
	if len(h.Ports) < 2 || slices.ContainsFunc(h.Ports, isIrregular) || slices.ContainsFunc(r.model.Ports, isThere) {
		return words
	}
	return fmt.Sprintf("%s (probably port %d)", words, usual.Number)
}

// leavesOf returns the GUIDs of the switches to which some ports are cabled, sorted and without repeats. It skips a
// port whose switch the snapshot does not show.
func leavesOf(ports []*subnet.Port) []sa.GUID {
	var leaves []sa.GUID
	for _, port := range ports {
		if port.Peer.NodeGUID != 0 {
			leaves = append(leaves, port.Peer.NodeGUID)
		}
	}
	slices.Sort(leaves)
	return slices.Compact(leaves)
}

// votes counts, for one adapter port such as mlx5_0/1, how many hosts have that port cabled to each leaf switch.
type votes map[sa.GUID]int

// winner returns the leaf with the most votes, or 0 if there is a tie.
func (v votes) winner() sa.GUID {
	var best sa.GUID
	most := 0
	for leaf, count := range v {
		switch {
		case count > most:
			best, most = leaf, count
		case count == most:
			best = 0
		}
	}
	return best
}

func (v votes) total() int {
	total := 0
	for _, count := range v {
		total += count
	}
	return total
}
