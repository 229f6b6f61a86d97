package expect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/rate"
)

// A build is the properties of a host that a [[hosts]] entry can demand: its number of ports, the rate of its slowest
// port, and whether it is cabled like its neighbours.
type build struct {
	ports   int
	slowest rate.Rate // 0 if a rate is not known
	rails   railState
}

type railState int

const (
	railsUnjudged railState = iota // the host has one port, or its cables cannot be compared
	railsAlike
	railsCrossed
)

// A kind is the key by which Learn groups hosts into [[hosts]] entries. It has the hosts' own build (port count, rate
// and cabling), and in usual the commonest build among hosts with similar names. If the two differ, the entry gets a
// comment that starts with "ODD".
type kind struct {
	build
	usual build
}

func (k kind) isOdd() bool { return k.build != k.usual }

// A learnt is a named host that was found on the fabric, and that Learn will write into the expect file.
type learnt struct {
	name  string
	ports []*subnet.Port
	build
	crossings []Crossing
}

func (l *learner) writeHosts() {
	var hosts []*learnt
	var nameless []*subnet.Port
	for _, ports := range l.names.byMachine(l.model.Ports) {
		if name := l.names.shortName(ports[0]); name != "" {
			hosts = append(hosts, l.newLearnt(name))
		} else {
			nameless = append(nameless, ports...)
		}
	}
	slices.SortFunc(hosts, func(a, b *learnt) int { return strings.Compare(a.name, b.name) })
	l.findCrossed(hosts)

	usual := usualBuilds(hosts)
	byKind := map[kind][]*learnt{}
	for _, h := range hosts {
		k := kind{h.build, cmp.Or(usual[hostlist.Family(h.name)], h.build)}
		byKind[k] = append(byKind[k], h)
	}
	kinds := slices.SortedFunc(maps.Keys(byKind), func(a, b kind) int {
		return strings.Compare(byKind[a][0].name, byKind[b][0].name)
	})
	for _, odd := range []bool{false, true} {
		for _, k := range kinds {
			if k.isOdd() == odd {
				l.writeKind(k, byKind[k])
			}
		}
	}
	l.writeNameless(nameless)
}

func (l *learner) newLearnt(name string) *learnt {
	ports := l.names.Host(name).Ports
	slowest := slices.MinFunc(ports, func(a, b *subnet.Port) int { return a.Link.Rate.Rank() - b.Link.Rate.Rank() })
	h := &learnt{name: name, ports: ports, build: build{ports: len(ports), slowest: slowest.Link.Rate}}
	if len(ports) > 1 && l.names.DoubtOfRails(ports) == nil {
		h.rails = railsAlike
	}
	return h
}

// findCrossed marks the hosts that are miscabled: a port of theirs goes to another leaf switch than the same port of
// similar hosts. It repeats the comparison without the marked hosts until it finds no more. That is needed because the
// marked hosts get a separate [[hosts]] entry, so Judge will later compare the other hosts without them.
func (l *learner) findCrossed(hosts []*learnt) {
	for {
		var alike [][]*subnet.Port
		owners := map[*subnet.Port]*learnt{}
		for _, h := range hosts {
			if h.rails != railsAlike {
				continue
			}
			alike = append(alike, h.ports)
			for _, port := range h.ports {
				owners[port] = h
			}
		}
		crossings := l.names.CrossedRails(alike)
		if crossings == nil {
			return
		}
		for _, crossing := range crossings {
			h := owners[crossing.Port]
			h.rails = railsCrossed
			h.crossings = append(h.crossings, crossing)
		}
	}
}

// usualBuilds returns the commonest build (port count, rate and cabling) for each family of similar host names; see
// hostlist.Family. In a tie, the build with more ports wins, and then the faster one.
func usualBuilds(hosts []*learnt) map[string]build {
	counts := map[string]map[build]int{}
	for _, h := range hosts {
		family := hostlist.Family(h.name)
		if counts[family] == nil {
			counts[family] = map[build]int{}
		}
		counts[family][h.build]++
	}
	usual := map[string]build{}
	for family, count := range counts {
		usual[family] = slices.MaxFunc(slices.Collect(maps.Keys(count)), func(a, b build) int {
			return cmp.Or(count[a]-count[b], a.ports-b.ports, a.slowest.Rank()-b.slowest.Rank(), int(b.rails-a.rails))
		})
	}
	return usual
}

func (l *learner) writeKind(k kind, hosts []*learnt) {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.name
	}
	l.out.blank()
	if k.isOdd() {
		l.out.comment("ODD: " + strings.Join(k.oddities(), "; ") + ".")
	}
	l.writeEvidence(k, hosts)
	l.out.line("[[hosts]]  # " + text.Count(len(hosts), "host", "hosts"))
	l.out.list("names", foldedEntries(names))
	if k.ports > 1 {
		l.out.set("ports", k.ports)
	}
	if k.slowest != 0 {
		l.out.set("min_port_rate", k.slowest.Gbps())
	}
	if k.rails != railsUnjudged {
		l.out.set("rails", k.rails == railsAlike)
	}
}

// oddities describes how the hosts of this kind differ from most hosts with similar names, in port count, rate or
// cabling.
func (k kind) oddities() []string {
	var words []string
	if k.ports != k.usual.ports {
		words = append(words, fmt.Sprintf("%s, where most hosts with such names have %d",
			text.Count(k.ports, "port", "ports"), k.usual.ports))
	}
	switch {
	case k.slowest == k.usual.slowest:
	case k.slowest == 0:
		words = append(words, "a port whose rate is not known")
	case k.usual.slowest == 0:
		words = append(words, "only ports whose rates are known")
	default:
		words = append(words, fmt.Sprintf("a port of %v, where the slowest of most hosts with such names has %v",
			k.slowest, k.usual.slowest))
	}
	switch {
	case k.rails == railsCrossed:
		words = append(words, "crossed rails")
	case words == nil:
		words = append(words, "rails that cannot be compared with those of most hosts with such names")
	}
	return words
}

// writeEvidence writes comment lines that name the first few ports of these hosts that are miscabled, or slower than
// those of similar hosts.
func (l *learner) writeEvidence(k kind, hosts []*learnt) {
	const most = 4
	var lines []string
	for _, h := range hosts {
		for _, crossing := range h.crossings {
			fault := " is cabled unlike its neighbours"
			if usual := crossing.Usual; usual != nil {
				fault = " belongs on " + l.model.Label(usual.Node, usual.NodeGUID)
			}
			lines = append(lines, NewPort(l.model, crossing.Port).String()+fault)
		}
		for _, port := range h.ports {
			if port.Link.Rate.Below(k.usual.slowest) {
				lines = append(lines, fmt.Sprintf("%v runs at %v", NewPort(l.model, port), port.Link))
			}
		}
	}
	for _, line := range lines[:min(len(lines), most)] {
		l.out.line("#   " + line)
	}
	if len(lines) > most {
		l.out.line(fmt.Sprintf("#   and %s more", text.Thousands(len(lines)-most)))
	}
}
