// Package plan works out from files alone which ports a broadcast group locks
// out, which rate admits them all, and how to change partitions.conf safely.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Options are what the two files do not say. Each may be left zero.
type Options struct {
	// Change is what to try. Its PKey also limits the report to one partition.
	partitions.Change
	// SMPort is what SELF means; by default, the snapshot's master SM, or the
	// port that ibnetdiscover ran on.
	SMPort sa.GUID
}

// A Plan is the outcome for every partition of a fabric.
type Plan struct {
	opts       Options
	config     *partitions.Config // as it is now
	fabric     *Topology          // nil if it is not known
	partitions []*partition
	warnings   []source.Remark
	notes      []string

	edit   *partitions.Edit // nil if no change is asked for, or if it is refused
	noEdit error            // why it is refused
}

// A partition is the outcome for one P_Key. Its rates are 0 where there is none.
type partition struct {
	*partitions.Partition                       // after the change
	before                *partitions.Partition // nil if the change makes the partition

	members   subnet.PortSet
	partial   bool // there may be more members than the topology shows
	lockedOut []*subnet.Port

	absent []sa.GUID // listed, but not in the topology
	notes  []string

	rate    rate.Rate // the rate to try, or else the group's
	mtu     sa.MTU    // likewise
	safe    rate.Rate // the highest that every member can join
	highest rate.Rate // rate, or safe if that is higher and no rate is tried; links between switches are held to it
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
		part.judge(opts.Change)
		p.partitions = append(p.partitions, part)
	}
	p.refuseLockOut()
	return p, nil
}

func (p *Plan) setFabric(fabric *Topology) error {
	p.fabric, p.warnings = fabric, slices.Concat(fabric.warnings, p.warnings)
	switch sm, master := p.opts.SMPort, fabric.Master(); {
	case sm == 0 && master != nil:
		p.opts.SMPort = master.GUID
	case sm != 0 && fabric.Port(sm) == nil && fabric.Device(sm) == nil:
		return fmt.Errorf("the SM's port, %v, is not in the topology", sm)
	}
	return nil
}

// LockedOut reports whether any port cannot join the group of one of its partitions.
func (p *Plan) LockedOut() bool {
	return slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(part.lockedOut) > 0 })
}

// Uncertain reports whether a port could be locked out although the plan shows
// none: its rate is unknown, or the topology may lack it.
func (p *Plan) Uncertain() bool { return slices.ContainsFunc(p.partitions, (*partition).isUncertain) }

func (part *partition) isUncertain() bool { return part.partial || len(part.members.Unrated()) > 0 }

// judge sets the rates, and who is locked out.
func (part *partition) judge(try partitions.Change) {
	part.rate, part.mtu = cmp.Or(try.Rate, groupRate(part.Partition)), cmp.Or(try.MTU, groupMTU(part.Partition))
	part.lockedOut = part.members.LockedOut(subnet.Group{Rate: part.rate, MTU: part.mtu})
	if !part.partial {
		part.safe = part.members.SafeRate()
	}
	part.highest = part.rate
	if try.Rate == 0 && part.rate.Rank() < part.safe.Rank() {
		part.highest = part.safe
	}
	part.notes = append(part.notes, part.caveats()...)
}

// safeMTU returns the largest MTU at which every member can join, or 0 if that is not known.
func (part *partition) safeMTU() sa.MTU {
	if part.partial {
		return 0
	}
	return part.members.SafeMTU()
}

// mayLackMTU reports whether the group may refuse a port whose MTU is not known.
func (part *partition) mayLackMTU() bool {
	return part.mtu > ipoib.DefaultMTU && part.members.SafeMTU() == 0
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

func groupMTU(p *partitions.Partition) sa.MTU {
	if p == nil || p.Group == nil {
		return 0
	}
	return p.Group.MTU
}

func (part *partition) size() int { return len(part.members.Ports) }

func (part *partition) title() string { return fmt.Sprintf("%s (P_Key %v)", part.Name, part.PKey) }

// slowSwitchLinks returns the highest rate of any partition, and the links between
// switches that are slower. Those whose rate is unknown come first.
func (p *Plan) slowSwitchLinks() (top rate.Rate, links []*subnet.Cable) {
	if p.fabric == nil {
		return 0, nil
	}
	for _, part := range p.partitions {
		if part.highest.Rank() > top.Rank() {
			top = part.highest
		}
	}
	links = p.fabric.switchLinks
	return top, links[:sort.Search(len(links), func(i int) bool { return links[i].Link.Rate.Known() && !links[i].Link.Rate.Below(top) })]
}
