// Package plan works out from files alone which ports a broadcast group locks
// out, which rate admits them all, and how to change partitions.conf safely.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/source"
	"ipoib-agent/internal/subnet"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Options are what the two files do not say. Each may be left zero.
type Options struct {
	// Change is what to try. Its PKey also limits the report to one partition.
	partitions.Change
	// SMPort is what SELF means; by default, the port that ibnetdiscover ran on.
	SMPort sa.GUID
}

// A Topology is a fabric, and the warnings about the file that it came from.
type Topology struct {
	Snapshot *subnet.Snapshot
	Warnings []source.Remark
}

// A Plan is the outcome for every partition of a fabric.
type Plan struct {
	opts       Options
	config     *partitions.Config // as it is now
	partitions []*partition
	warnings   []source.Remark
	notes      []string

	edit   *partitions.Edit // nil if no change is asked for, or if it is refused
	noEdit error            // why it is refused

	// Without a topology, these are not set.
	fabric      *subnet.Index
	byNodeGUID  map[sa.GUID]*subnet.Port
	switchLinks []*subnet.Cable // slowest first
	hasPlanes   bool            // some links between switches are single planes, and not in switchLinks
}

// A partition is the outcome for one P_Key. Its rates are 0 where there is none.
type partition struct {
	*partitions.Partition                       // after the change
	before                *partitions.Partition // nil if the change makes the partition

	members   subnet.PortSet
	lockedOut []*subnet.Port

	absent []sa.GUID // listed, but not in the topology
	notes  []string

	rate      rate.Rate // the rate to try, or else the group's
	safe      rate.Rate // the highest that every member can join
	suggested rate.Rate
}

// New plans the partitions of config on fabric, which is nil if it is not known.
func New(fabric *Topology, config *partitions.Config, opts Options) (*Plan, error) {
	p := &Plan{opts: opts, config: config, warnings: config.Warnings}
	if fabric != nil {
		if err := p.setFabric(fabric); err != nil {
			return nil, err
		}
	}
	p.notes = p.caveats()
	if opts.PKey != 0 && len(opts.Add) == 0 && config.Find(opts.PKey) == nil {
		return nil, fmt.Errorf("%s. To make the partition, give its ports with --add", p.noRuleFor(opts.PKey))
	}
	after, err := p.tryChange()
	if err != nil {
		return nil, err
	}

	before := map[sa.PKey]*partitions.Partition{}
	for _, configured := range config.Partitions {
		before[configured.PKey] = configured
	}
	for _, configured := range after.Partitions {
		if opts.PKey != 0 && configured.PKey != opts.PKey {
			continue
		}
		part := &partition{Partition: configured, before: before[configured.PKey]}
		if fabric != nil {
			if err := p.findMembers(part); err != nil {
				return nil, err
			}
		}
		part.judge(opts.Rate)
		p.partitions = append(p.partitions, part)
	}
	p.refuseLockOut()
	return p, nil
}

func (p *Plan) setFabric(topology *Topology) error {
	fabric := subnet.NewIndex(topology.Snapshot)
	p.fabric, p.warnings = fabric, slices.Concat(topology.Warnings, p.warnings)
	isSwitch := func(end subnet.End) bool {
		device := fabric.Device(end.NodeGUID)
		return device != nil && device.Kind == subnet.Switch
	}
	for i, cable := range fabric.Cables {
		switch {
		case !isSwitch(cable.A) || !isSwitch(cable.B):
		case cable.Link.IsPlane():
			p.hasPlanes = true
		default:
			p.switchLinks = append(p.switchLinks, &fabric.Cables[i])
		}
	}
	slices.SortStableFunc(p.switchLinks, func(a, b *subnet.Cable) int { return a.Link.Rate.Rank() - b.Link.Rate.Rank() })
	p.byNodeGUID = make(map[sa.GUID]*subnet.Port, len(fabric.Ports))
	for _, port := range fabric.Ports {
		p.byNodeGUID[port.NodeGUID] = port
	}
	if sm := p.opts.SMPort; sm != 0 && fabric.Port(sm) == nil && fabric.Device(sm) == nil {
		return fmt.Errorf("the SM's port, %v, is not in the topology", sm)
	}
	return nil
}

// LockedOut reports whether any port is too slow for one of its partitions.
func (p *Plan) LockedOut() bool {
	return slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(part.lockedOut) > 0 })
}

// Uncertain reports whether a port could be locked out although the plan shows
// none: its rate is unknown, or the topology is incomplete.
func (p *Plan) Uncertain() bool {
	switch {
	case p.fabric == nil:
		return false
	case p.opts.PKey != 0:
		return p.fabric.Lacks(subnet.Incomplete) || len(p.partitions[0].members.Unrated()) > 0
	}
	return p.fabric.Lacks(subnet.Incomplete) || len(p.fabric.All().Unrated()) > 0
}

// judge sets the rates, and who is locked out.
func (part *partition) judge(try rate.Rate) {
	part.rate = cmp.Or(try, groupRate(part.Partition))
	part.lockedOut = part.members.LockedOut(subnet.Group{Rate: part.rate})

	if part.safe = part.members.SafeRate(); part.safe != 0 {
		part.suggested = part.safe
		if try != 0 && len(part.lockedOut) == 0 {
			part.suggested = try
		}
	}
	part.notes = append(part.notes, part.caveats()...)
}

// configuredGroup returns the group that the file gives now, or nil.
func (part *partition) configuredGroup() *partitions.Group {
	if part.before == nil {
		return nil
	}
	return part.before.Group
}

func groupRate(p *partitions.Partition) rate.Rate {
	if p == nil || p.Group == nil {
		return 0
	}
	return p.Group.Rate
}

func (part *partition) size() int { return len(part.members.Ports) }

func (part *partition) title() string { return fmt.Sprintf("%s (P_Key %v)", part.Name, part.PKey) }

// switchLinksBelow returns the links between switches that are slower than r,
// after those whose rate is unknown.
func (p *Plan) switchLinksBelow(r rate.Rate) []*subnet.Cable {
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
