// Package plan works out from files alone which ports a broadcast group locks
// out, which rate admits them all, and how to change partitions.conf safely.
//
// An edit takes four steps. The options become one change for each partition
// (request*.go). Package partitions makes the edit. The P_Key tables before and
// after it show what it does (effect.go, talk.go). The guards then refuse an edit
// that would do harm (guard.go).
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Options holds what the user asks of the plan, such as a new rate or new members, and the facts that neither the
// topology nor partitions.conf gives. Every field is optional.
type Options struct {
	// Change has the rate, MTU and other values that a broadcast group should get. Its PKey also limits the plan to one
	// partition.
	partitions.Change

	// Add and Remove name the ports to add to, and to remove from, the partition that Change.PKey gives.
	Add    []expectfile.Member
	Remove []expectfile.Selector

	// Expect is the expect file, which assigns hosts to tenants. An edit is refused if it would let a tenant's host
	// talk to a host outside that tenant.
	Expect *expectfile.File
	// MeetExpect asks for the edit that makes partitions.conf agree with the [[partition]] entries of Expect.
	MeetExpect bool

	// SMPort is the GUID of the subnet manager's port, which partitions.conf calls SELF. The default is the port of the
	// snapshot's master SM. If it stays 0, the port on which ibnetdiscover ran is assumed when a partition's members
	// are counted, but not for an edit.
	SMPort sa.GUID
	// Watchers names the hosts that monitor the fabric, and that therefore must be able to reach every port.
	Watchers []string
}

// IsEmpty reports whether the options ask for no edit.
func (o Options) IsEmpty() bool { return !o.ConcernsGroup() && !o.concernsMembers() }

func (o Options) concernsMembers() bool { return o.MeetExpect || len(o.Add) > 0 || len(o.Remove) > 0 }

// A Plan holds the results of the command plan: which ports can join each partition's broadcast group and, if the user
// asked for a change, the edit of partitions.conf and its effects.
type Plan struct {
	opts       Options
	config     *partitions.Config // partitions.conf before the edit
	fromTables bool               // there is no file, and config was made from the ports' P_Key tables
	fabric     *Topology          // nil if it is not known
	partitions []*partition
	warnings   []source.Remark
	notes      []string

	edit       *edit // nil if none is asked for, or if the file cannot be edited
	cannotEdit error // why the file cannot be edited
}

// A partition is the plan's result for one P_Key. A rate field is 0 if that rate does not exist or is not known.
type partition struct {
	*partitions.Partition                       // the partition as it is after the edit
	before                *partitions.Partition // the partition before the edit; nil if the edit creates it

	members   subnet.PortSet
	partial   bool // there may be more members than the topology shows
	lockedOut []*subnet.Port

	absent []sa.GUID // the GUIDs that partitions.conf lists and the topology lacks
	notes  []string

	rate rate.Rate // the rate that the options ask for, or else the group's
	mtu  sa.MTU    // the MTU that the options ask for, or else the group's
	safe rate.Rate // the highest rate at which every member can join
	// highest is the rate that the links between switches should reach; slower links are reported. It is the rate that
	// the options ask for, or else the higher of the group's rate and the safe rate.
	highest rate.Rate
}

// New works out the plan for a partitions.conf on a fabric. fabric or config is nil if the user did not give it.
func New(fabric *Topology, config *partitions.Config, opts Options) (*Plan, error) {
	p := &Plan{opts: opts, config: config}
	if fabric != nil {
		if err := p.setFabric(fabric); err != nil {
			return nil, err
		}
	}
	if config == nil {
		if err := p.doWithoutFile(); err != nil {
			return nil, err
		}
	}
	p.warnings = append(p.warnings, p.config.Warnings...)
	p.notes = p.caveats()
	if opts.PKey != 0 && len(opts.Add) == 0 && !opts.MeetExpect && p.config.Find(opts.PKey) == nil {
		return nil, fmt.Errorf("%s. To make the partition, give its ports with --add", p.noRuleFor(opts.PKey))
	}
	if err := p.makeEdit(); err != nil {
		return nil, err
	}
	if err := p.judgePartitions(); err != nil {
		return nil, err
	}
	if p.edit != nil {
		p.guard()
	}
	return p, nil
}

func (p *Plan) setFabric(fabric *Topology) error {
	if doubt := fabric.Doubt(subnet.SomePorts); doubt != nil {
		return fmt.Errorf("the topology has no ports, so give the output of ibnetdiscover: %s", doubt.Message)
	}
	p.fabric = fabric
	p.warnings = slices.Clone(fabric.warnings)
	sm, master := p.opts.SMPort, fabric.Master()
	switch {
	case sm == 0 && master != nil:
		p.opts.SMPort = master.GUID
	case sm != 0 && fabric.Port(sm) == nil && fabric.Device(sm) == nil:
		return fmt.Errorf("the SM's port, %v, is not in the topology", sm)
	}
	return nil
}

// judgePartitions judges the partitions that the options are about, as they are after the edit.
func (p *Plan) judgePartitions() error {
	after := p.config
	if p.edit != nil {
		after = p.edit.After
	}
	for _, configured := range after.Partitions {
		if p.opts.PKey != 0 && configured.PKey != p.opts.PKey {
			continue
		}
		if p.opts.MeetExpect && p.edit.requestOf[configured.PKey] == nil {
			continue
		}
		part := &partition{Partition: configured, before: p.config.Find(configured.PKey)}
		if p.fabric != nil {
			if err := p.findMembers(part); err != nil {
				return err
			}
		}
		part.judge(p.opts.Change)
		p.partitions = append(p.partitions, part)
	}
	return nil
}

// Severity returns how serious the plan's findings are. It is the command's exit code when the full report is printed.
func (p *Plan) Severity() finding.Severity {
	isLint := p.fabric == nil && p.opts.IsEmpty()
	switch {
	case p.lockedOut():
		return finding.Critical
	case isLint && len(p.warnings) > 0:
		return finding.Warning
	default:
		return p.DiffSeverity()
	}
}

// DiffSeverity returns the command's exit code for when only the diff of partitions.conf is printed. Unlike Severity,
// it ignores the ports that cannot join their broadcast group whether or not the edit is made.
func (p *Plan) DiffSeverity() finding.Severity {
	switch {
	case p.edit != nil && len(p.edit.refusals) > 0:
		return finding.Critical
	case p.uncertain(), p.edit != nil && p.exposesTenant():
		return finding.Warning
	default:
		return finding.OK
	}
}

// lockedOut reports whether any port cannot join the group of one of its partitions.
func (p *Plan) lockedOut() bool {
	return slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(part.lockedOut) > 0 })
}

// uncertain reports whether the plan may overlook a port that cannot join its broadcast group: the rate of a member is
// unknown, or the topology may lack members.
func (p *Plan) uncertain() bool { return slices.ContainsFunc(p.partitions, (*partition).isUncertain) }

func (part *partition) isUncertain() bool { return part.partial || len(part.members.Unrated()) > 0 }

// judge fills in the partition's rates and MTU, and the members that its group would lock out. A rate or an MTU in try
// takes the place of the group's own.
func (part *partition) judge(try partitions.Change) {
	part.rate = cmp.Or(try.Rate, groupRate(part.Partition))
	part.mtu = cmp.Or(try.MTU, groupMTU(part.Partition))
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

// mayLackMTU reports whether the group's MTU is above IPoIB's default, while it is not known which MTU all members
// support. The group may then lock out a port without the plan showing it.
func (part *partition) mayLackMTU() bool {
	return part.mtu > ipoib.DefaultMTU && part.members.SafeMTU() == 0
}

// configuredGroup returns the broadcast group that partitions.conf defines for the partition before the edit, or nil.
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

func (part *partition) title() string { return title(part.Partition) }

// slowSwitchLinks returns top, the highest rate that any partition's broadcast group needs of the links between
// switches, and the links that are slower than top. Links of unknown rate are included, and come first.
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
	isFastEnough := func(i int) bool { return links[i].Link.Rate.Known() && !links[i].Link.Rate.Below(top) }
	return top, links[:sort.Search(len(links), isFastEnough)]
}
