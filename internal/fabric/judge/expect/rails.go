package expect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Crossing describes a port that seems to be miscabled: similar hosts have the port of the same name, such as mlx5_0,
// cabled to a different leaf switch.
type Crossing struct {
	Port *subnet.Port
	// Usual is the switch to which most neighbours have that port cabled. It is nil if there
	// is no majority: the hosts are then cabled differently, but any of them may be right.
	Usual *subnet.Device
}

// A cabling is a group of hosts that have the same adapter names and are cabled to the same set of leaf switches.
type cabling struct {
	connectors string
	leaves     []sa.GUID
	hosts      [][]*subnet.Port
}

// CrossedRails finds the miscabled ports among hosts that are on the same leaf switches and have the same adapter
// names. Each host is given as its ports, sorted by adapter as in Match.Ports. A host is skipped if DoubtOfRails says
// that its cabling cannot be compared.
func (n *Names) CrossedRails(hosts [][]*subnet.Port) []Crossing {
	var cablings []*cabling
	byKey := map[string]*cabling{}
	for _, ports := range hosts {
		if len(ports) < 2 || n.DoubtOfRails(ports) != nil {
			continue
		}
		c := &cabling{connectors: strings.ToLower(fmt.Sprint(n.connectorsOf(ports))), leaves: leavesOf(ports)}
		key := fmt.Sprint(c.connectors, c.leaves)
		if byKey[key] == nil {
			byKey[key] = c
			cablings = append(cablings, c)
		}
		byKey[key].hosts = append(byKey[key].hosts, ports)
	}
	var crossings []Crossing
	for _, c := range adoptStrays(cablings) {
		crossings = append(crossings, n.crossingsIn(c)...)
	}
	return crossings
}

// adoptStrays finds each host that is alone in its group of similarly cabled hosts. It moves the host into a larger
// group that has the same adapter names, and whose leaf switches include all of the host's own. This detects a cable
// that is plugged into the wrong leaf switch of the right rack. It returns only the groups of several hosts, so a host
// for which there is no such group is not compared at all.
func adoptStrays(cablings []*cabling) []*cabling {
	type onLeaf struct {
		connectors string
		leaf       sa.GUID
	}
	var kept, strays []*cabling
	homes := map[onLeaf][]*cabling{}
	for _, c := range cablings {
		if len(c.hosts) == 1 {
			strays = append(strays, c)
			continue
		}
		kept = append(kept, c)
		for _, leaf := range c.leaves {
			key := onLeaf{c.connectors, leaf}
			homes[key] = append(homes[key], c)
		}
	}
	for _, stray := range strays {
		for _, home := range homes[onLeaf{stray.connectors, stray.leaves[0]}] {
			isForeign := func(leaf sa.GUID) bool { return !slices.Contains(home.leaves, leaf) }
			if !slices.ContainsFunc(stray.leaves, isForeign) {
				home.hosts = append(home.hosts, stray.hosts...)
				break
			}
		}
	}
	return kept
}

func (n *Names) crossingsIn(c *cabling) []Crossing {
	var crossings []Crossing
	for rail := range c.hosts[0] {
		leaves := votes{}
		for _, ports := range c.hosts {
			leaves[ports[rail].Peer.NodeGUID]++
		}
		usual := leaves.winner()
		for _, ports := range c.hosts {
			switch {
			case usual == 0:
				crossings = append(crossings, Crossing{Port: ports[rail]})
			case ports[rail].Peer.NodeGUID != usual:
				crossings = append(crossings, Crossing{Port: ports[rail], Usual: n.model.Device(usual)})
			}
		}
	}
	return crossings
}

var (
	namelessAdapters = &Doubt{Reason: MayBeUnnamed, Message: "their adapters have no names of their own", Hint: nameThem}
	hiddenPeers      = &Doubt{
		Reason:  MayBeHidden,
		Message: "the source does not show where their cables go",
		Hint:    "`ibnetdiscover` shows more: give its output to --load",
	}
)

// DoubtOfRails returns why the cabling of a host with these ports cannot be compared with that of other hosts: a port's
// switch is not known, or its adapter has no distinct name. It returns nil if the cabling can be compared.
func (n *Names) DoubtOfRails(ports []*subnet.Port) *Doubt {
	for i, port := range ports {
		switch {
		case port.Peer.NodeGUID == 0:
			return cmp.Or(doubtOf(n.model.Doubt(subnet.Links|subnet.AllSwitches)), hiddenPeers)
		case n.AdapterOf(port) == "" || i > 0 && n.connectorOf(port) == n.connectorOf(ports[i-1]):
			return namelessAdapters
		}
	}
	return nil
}

func (j *judge) judgeRails() {
	var hosts [][]*subnet.Port
	for _, h := range j.hosts {
		if h.entry == nil || !h.entry.Rails || len(h.Ports) < 2 {
			continue
		}
		if doubt := cmp.Or(doubtOf(j.model.Doubt(subnet.Links)), j.names.DoubtOfRails(h.Ports)); doubt != nil {
			j.addHost(j.unjudged(RailsCrossed, 0, doubt), h, false)
		} else {
			hosts = append(hosts, h.Ports)
		}
	}
	byHost := map[*host][]Crossing{}
	for _, crossing := range j.names.CrossedRails(hosts) {
		h := j.hostOf(crossing.Port)
		byHost[h] = append(byHost[h], crossing)
	}
	for _, h := range j.hosts {
		if crossings := byHost[h]; crossings != nil {
			d := j.draftOfCrossings(h, crossings)
			for _, crossing := range crossings {
				j.addPort(d, crossing.Port)
			}
		}
	}
}

// draftOfCrossings returns the draft entry under which to report a host with miscabled ports. Hosts that need the same
// cables moved to the same leaf switches share one entry.
func (j *judge) draftOfCrossings(h *host, crossings []Crossing) *draft {
	if slices.ContainsFunc(crossings, func(c Crossing) bool { return c.Usual == nil }) {
		return j.unmet(cause{code: RailsCrossed, detail: fmt.Sprint(leavesOf(h.Ports))}, j.wordTiedRails)
	}
	var adapters, moves []string
	for _, c := range crossings {
		adapter := j.names.connectorOf(c.Port).String()
		adapters = append(adapters, adapter)
		moves = append(moves, fmt.Sprintf("%s on %s", adapter, j.model.Label(c.Usual.Node, c.Usual.NodeGUID)))
	}
	return j.unmet(cause{code: RailsCrossed, detail: strings.Join(moves, " ")}, func(d *draft) (string, string) {
		hint := "move each cable to the leaf that the neighbours use"
		if len(crossings) == 2 && crossings[0].Usual.NodeGUID == crossings[1].Port.Peer.NodeGUID &&
			crossings[1].Usual.NodeGUID == crossings[0].Port.Peer.NodeGUID {
			hint = "swap the cables of " + and(adapters) + " at the host"
		}
		return fmt.Sprintf("%s cabled unlike the hosts on the same leaves, which have %s",
			j.subject(d, "is", "are"), and(moves)), hint
	})
}

func (j *judge) wordTiedRails(d *draft) (message, hint string) {
	return j.subject(d, "is", "are") + " not cabled alike, though their hosts are on the same leaves",
		"neither way is the commoner one, so compare the cables with your plan"
}
