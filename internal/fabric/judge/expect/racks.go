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

// racks compares a host that misses a port with the other hosts of its entry. It works
// out only what it is asked, so a healthy fabric costs nothing.
type racks struct {
	*layout
	entries map[*expectfile.Hosts]*entryIndex
}

type entryIndex struct {
	byLeaf map[sa.GUID][]*host
	racks  map[string]*rack // by the leaves of a host, and the scheme of its adapters
	// usual has, for each way of naming adapters (see schemeOf), the commonest set of ports among the hosts that
	// lack no port.
	usual map[string][]connector
}

// A rack is the hosts of one entry that share most of their leaves.
type rack struct {
	*layout
	name   string // that of its first host
	hosts  []*host
	leaves map[connector]votes
}

func (r *racks) index(entry *expectfile.Hosts) *entryIndex {
	if known := r.entries[entry]; known != nil {
		return known
	}
	index := &entryIndex{byLeaf: map[sa.GUID][]*host{}, racks: map[string]*rack{}, usual: map[string][]connector{}}
	r.entries[entry] = index
	counts := map[string]int{} // how many hosts have each set of ports
	most := map[string]int{}   // the highest of those counts in each scheme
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

// usualConnectors returns the ports that a host would have if it were like most others. It
// returns none if the host has a port that those lack, and so is of another kind.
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

// of returns the rack of a host that is on. It is empty for a host that has no entry.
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

// connectors returns the ports that the rack's hosts have, the commonest first.
func (r *rack) connectors() []connector {
	return slices.SortedFunc(maps.Keys(r.leaves), func(a, b connector) int {
		return cmp.Or(r.leaves[b].total()-r.leaves[a].total(), compareConnectors(a, b))
	})
}

// allLack reports whether the rack has several hosts, and all of them miss a port.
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

// wordPlace says where the neighbours suggest that a missing port should be plugged in.
func (r *rack) wordPlace(h *host, c connector) string {
	guid := r.votesFor(c).winner()
	leaf := r.model.Device(guid)
	if guid == 0 || leaf == nil {
		return ""
	}
	words := ", which its neighbours have on " + r.model.Label(leaf.Node, guid)
	// Many sites give a host the same port number on each of its leaves.
	usual := subnet.Socket{Node: guid, Number: h.Ports[0].Peer.Number}
	isIrregular := func(port *subnet.Port) bool { return port.Peer.Number != usual.Number }
	isThere := func(port *subnet.Port) bool { return port.Peer.Socket() == usual }
	if len(h.Ports) < 2 || slices.ContainsFunc(h.Ports, isIrregular) || slices.ContainsFunc(r.model.Ports, isThere) {
		return words
	}
	return fmt.Sprintf("%s (probably port %d)", words, usual.Number)
}

// leavesOf returns the switches of some ports, in order and each once. It leaves out hidden ones.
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

// votes counts, for each leaf, the hosts that have one adapter on it.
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
