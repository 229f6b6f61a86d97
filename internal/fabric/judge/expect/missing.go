package expect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// This file finds out which ports a host lacks, and why. A [[hosts]] entry gives only the number of ports. So the
// names of the missing adapters come from the [[partition]] entries, from an earlier snapshot, and from the other
// hosts on the same leaf switches.

// is reports whether two connectors may name the same port of a host. A port number of 0 matches any number.
func (c connector) is(other connector) bool {
	sameNumber := c.number == other.number || c.number == 0 || other.number == 0
	return sameNumber && strings.EqualFold(c.adapter, other.adapter)
}

func (c connector) String() string {
	if c.number > 1 {
		return fmt.Sprintf("%s/%d", c.adapter, c.number)
	}
	return c.adapter
}

func compareConnectors(a, b connector) int {
	return cmp.Or(compareNames(a.adapter, b.adapter), a.number-b.number)
}

func (n *Names) connectorOf(port *subnet.Port) connector {
	return connector{n.AdapterOf(port), port.Number}
}

func (n *Names) connectorsOf(ports []*subnet.Port) []connector {
	connectors := make([]connector, len(ports))
	for i, port := range ports {
		connectors[i] = n.connectorOf(port)
	}
	return connectors
}

func (p Port) connector() connector { return connector{p.Adapter, p.Number} }

func (j *judge) judgeMissingPorts(h *host, racks *racks) {
	shortfall := h.shortfall()
	if shortfall > 0 {
		if doubt := cmp.Or(j.names.doubtOfMore(h.Host), j.unsteady); doubt != nil {
			j.addHost(j.unjudged(PortMissing, 0, doubt), h, true)
			return
		}
	}
	var named []connector
	for _, lack := range h.lacks {
		if doubt := cmp.Or(lack.doubt, j.unsteady); doubt != nil {
			j.addHost(j.unjudged(PortMissing, 0, doubt), h, true)
		} else {
			named = append(named, lack.connector)
		}
	}
	if shortfall == 0 && named == nil {
		return
	}

	rack := racks.of(h)
	missing := j.findMissing(h, named, rack, racks.usualConnectors(h))
	byDraft := map[*draft][]Port{}
	var withRack, alone []Port
	for _, port := range missing {
		switch {
		case j.deadLeafOf([]Port{port}) != nil:
			d := j.behindDeadLeaf(PortMissing, port)
			byDraft[d] = append(byDraft[d], port)
		case shortfall > 0 && port.SwitchGUID == "" && rack.allLack(port.connector()) && j.mayLackLeaf(h, racks):
			withRack = append(withRack, port)
		default:
			alone = append(alone, port)
		}
	}
	if withRack != nil {
		byDraft[j.behindUnknownLeaf(h, rack, len(withRack))] = withRack
	}
	if alone != nil {
		byDraft[j.lackOfCable(h, rack, alone)] = alone
	}
	for d, ports := range byDraft {
		j.addHost(d, h, true, ports...)
	}
}

// findMissing returns one Port for each port that a host lacks. It starts with named, the missing ports that
// [[partition]] entries name. If the host has too few ports, it adds those that the host had earlier, and then guesses
// the rest from the ports of similar hosts (rack, then usual). A Port is empty if nothing is known about it.
func (j *judge) findMissing(h *host, named []connector, rack *rack, usual []connector) []Port {
	lost := j.lostPorts(h)
	var missing []Port
	known := j.names.connectorsOf(h.Ports)
	add := func(c connector) {
		port := Port{Adapter: c.adapter, Number: c.number}
		if n := slices.IndexFunc(lost, func(was Port) bool { return was.connector().is(c) }); n >= 0 {
			port = lost[n]
		}
		missing = append(missing, port)
		known = append(known, c)
	}
	for _, c := range named {
		add(c)
	}
	for _, was := range lost {
		// A lost port whose adapter is not known may be the same as a missing port that a partition names. So it
		// is added only while the list is shorter than the number of ports that the host lacks.
		isCounted := slices.Contains(missing, was) || was.Adapter == "" && len(missing) >= h.shortfall()
		if h.shortfall() > 0 && !isCounted {
			missing = append(missing, was)
			known = append(known, was.connector())
		}
	}
	for _, c := range slices.Concat(rack.connectors(), usual) {
		if len(missing) < h.shortfall() && !slices.ContainsFunc(known, c.is) {
			add(c)
		}
	}
	for len(missing) < h.shortfall() {
		missing = append(missing, Port{})
	}
	return missing
}

// lostPorts returns the ports that a host had earlier and that are now gone. It leaves out a port if the host now has
// another one with the same adapter name or on the same switch port, as after an adapter was replaced.
func (j *judge) lostPorts(h *host) []Port {
	var lost []Port
	for _, was := range j.names.LastSeen(h.Host) {
		replaces := func(port *subnet.Port) bool {
			now := j.describe(port)
			sameName := was.Adapter != "" && was.connector().is(now.connector())
			sameCable := was.Switch != "" && was.place() == now.place()
			return sameName || sameCable
		}
		if !slices.ContainsFunc(h.Ports, replaces) {
			lost = append(lost, was)
		}
	}
	return lost
}

// mayLackLeaf reports whether a dead leaf switch can explain why all hosts of a rack lack a port. If the expect file
// gives the number of switches, a switch must be missing. Otherwise some host of the [[hosts]] entry must have all of
// its ports; if none has, the file probably demands too many ports.
func (j *judge) mayLackLeaf(h *host, racks *racks) bool {
	if j.File.Switches > 0 {
		return j.shortage.switches > 0
	}
	return racks.hasWholeHost(h.entry)
}

// behindUnknownLeaf returns the draft entry for a rack whose hosts all lack the same ports. The entry blames a leaf
// switch, although it cannot name the switch.
func (j *judge) behindUnknownLeaf(h *host, rack *rack, ports int) *draft {
	d := j.unmet(cause{code: PortMissing, detail: "rack " + rack.name}, func(d *draft) (string, string) {
		const why = ", as every host on the same leaves does, so the leaf switch for that is probably down"
		loss := hostSubject(d, "lacks", "lack") + " " + wordAdapters(d.missing)
		return loss + why + j.wordAbsorbed(d), lookAtTheSwitch
	})
	portsPerLeaf := max(len(h.Ports)/len(leavesOf(h.Ports)), 1)
	j.shortage.blame(rack.name, (ports+portsPerLeaf-1)/portsPerLeaf, d)
	return d
}

// lackOfCable returns the draft for the hosts that lack the same ports, where no dead switch explains that. Each
// host then has a fault of its own, such as a loose cable.
func (j *judge) lackOfCable(h *host, rack *rack, missing []Port) *draft {
	adapters := wordAdapters(missing)
	return j.unmet(cause{code: PortMissing, detail: adapters}, func(d *draft) (string, string) {
		message := hostSubject(d, "lacks", "lack") + " " + adapters + wordLastSeen(d.missing)
		_, isOfHost := d.hosts[h.Host]
		if len(d.hosts) == 1 && isOfHost {
			message += j.wordWhere(h, rack, missing)
		}
		return message, finding.LookAtPort
	})
}

// wordWhere returns the end of a message about one host's missing ports. If just one port is missing and it is not
// known where that was cabled, it names the switch that the host's neighbours use for that port. If the host has fewer
// ports than its [[hosts]] entry demands, it says how many the host still has.
func (j *judge) wordWhere(h *host, rack *rack, missing []Port) string {
	words := ""
	if len(missing) == 1 && missing[0].SwitchGUID == "" {
		words = rack.wordPlace(h, missing[0].connector())
	}
	if h.shortfall() > 0 {
		words += fmt.Sprintf(", and has only %d of its %d ports", len(h.Ports), h.entry.Ports)
	}
	return words
}

// wordAdapters lists the adapter names of some missing ports. Ports whose adapter is not known are counted instead,
// for the host that lacks the most, as in "mlx5_0 and 2 more ports".
func wordAdapters(missing []Port) string {
	var names []string
	nameless := map[string]int{} // for each host, how many of its missing ports have no known adapter
	most := 0
	for _, port := range missing {
		if port.Adapter != "" {
			names = append(names, port.connector().String())
			continue
		}
		nameless[port.Host]++
		most = max(most, nameless[port.Host])
	}
	names = sortNames(names)
	switch {
	case most == 0:
	case names == nil:
		names = append(names, text.Count(most, "port", "ports"))
	default:
		names = append(names, text.Count(most, "more port", "more ports"))
	}
	return and(names)
}
