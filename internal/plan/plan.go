// Package plan works out, for a whole fabric and with no access to it, which
// ports the rate of a broadcast group locks out, and which rate admits them all.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"ipoib-agent/internal/plan/partitions"
	"ipoib-agent/internal/plan/source"
	"ipoib-agent/internal/plan/topology"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Options are what the two files do not say. Each may be left zero.
type Options struct {
	Rate   rate.Rate // to try in every partition, in place of its own
	SMPort sa.GUID   // what SELF means; by default, the port that ibnetdiscover ran on
}

// A Plan is the outcome for every partition of a fabric.
type Plan struct {
	fabric     *topology.Fabric
	configName string
	partitions []*partition
	warnings   []source.Remark
	notes      []string

	ports       []member              // slowest first
	switchLinks []topology.SwitchLink // slowest first
	portsByLink map[rate.Link]int
}

// A member is a port, and its place in Plan.ports.
type member struct {
	*topology.Port
	index int
}

// A partition is the outcome for one P_Key. Its rates are 0 where there is none.
type partition struct {
	*partitions.Partition

	// Members, slowest first. These are views of one list, which the partitions
	// that hold every port share, so that they cost next to nothing.
	unrated, rated, lockedOut []member

	absent []sa.GUID // listed, but not in the topology
	notes  []string

	rate      rate.Rate // Options.Rate, or else the group's
	safe      rate.Rate // the highest that every member can join
	suggested rate.Rate
}

// New plans the partitions of config on fabric.
func New(fabric *topology.Fabric, config *partitions.Config, opts Options) (*Plan, error) {
	p := &Plan{
		fabric:      fabric,
		configName:  config.Name,
		warnings:    slices.Concat(fabric.Warnings, config.Warnings),
		switchLinks: slices.Clone(fabric.SwitchLinks),
		portsByLink: map[rate.Link]int{},
	}
	slices.SortStableFunc(p.switchLinks, func(a, b topology.SwitchLink) int {
		return a.Link.Rate.Rank() - b.Link.Rate.Rank()
	})
	for i, port := range slices.SortedFunc(slices.Values(fabric.Ports), comparePorts) {
		p.ports = append(p.ports, member{port, i})
		p.portsByLink[port.Link.Link]++
	}
	p.notes = p.caveats()

	roll := newRoll(fabric, p.ports)
	if opts.SMPort != 0 && !roll.has(opts.SMPort) {
		return nil, fmt.Errorf("the SM's port, %v, is not in the topology", opts.SMPort)
	}
	for _, configured := range config.Partitions {
		part := &partition{Partition: configured}
		members, err := roll.members(part, opts.SMPort)
		if err != nil {
			return nil, err
		}
		part.judge(members, opts.Rate)
		p.partitions = append(p.partitions, part)
	}
	return p, nil
}

func comparePorts(a, b *topology.Port) int {
	if d := a.Link.Rate.Rank() - b.Link.Rate.Rank(); d != 0 {
		return d
	}
	return cmp.Or(strings.Compare(a.Node, b.Node), cmp.Compare(a.NodeGUID, b.NodeGUID), a.Number-b.Number)
}

// LockedOut reports whether any port is too slow for one of its partitions.
func (p *Plan) LockedOut() bool {
	return slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(part.lockedOut) > 0 })
}

// Uncertain reports whether the rate of any port is unknown.
func (p *Plan) Uncertain() bool { return len(p.ports) > 0 && !p.ports[0].Link.Rate.Known() }

// judge sets the rates, and who is locked out, from members: slowest first.
func (part *partition) judge(members []member, try rate.Rate) {
	n := sort.Search(len(members), func(i int) bool { return members[i].Link.Rate.Known() })
	part.unrated, part.rated = members[:n], members[n:]

	part.rate = cmp.Or(try, part.configured())
	n = sort.Search(len(part.rated), func(i int) bool { return !part.rated[i].Link.Rate.Below(part.rate) })
	part.lockedOut = part.rated[:n]

	if len(part.unrated) == 0 && len(part.rated) > 0 {
		part.safe = part.rated[0].Link.Rate
		part.suggested = part.safe
		if try != 0 && len(part.lockedOut) == 0 {
			part.suggested = try
		}
	}
	part.notes = append(part.notes, part.caveats()...)
}

func (part *partition) configured() rate.Rate {
	if part.Group == nil {
		return 0
	}
	return part.Group.Rate
}

func (part *partition) size() int { return len(part.unrated) + len(part.rated) }

// switchLinksBelow returns the links between switches that are slower than r,
// after those whose rate is unknown.
func (p *Plan) switchLinksBelow(r rate.Rate) []topology.SwitchLink {
	return p.switchLinks[:sort.Search(len(p.switchLinks), func(i int) bool {
		link := p.switchLinks[i].Link.Rate
		return link.Known() && !link.Below(r)
	})]
}

// fastest returns the highest rate that any group has or is advised to have.
func (p *Plan) fastest() rate.Rate {
	var top rate.Rate
	for _, part := range p.partitions {
		for _, r := range []rate.Rate{part.rate, part.suggested} {
			if r.Rank() > top.Rank() {
				top = r
			}
		}
	}
	return top
}
