package plan

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// These codes identify the reasons for which plan refuses an edit of partitions.conf.
const (
	codeLocksOut      = "locks_out"
	codeHostIsOff     = "host_is_off"
	codeLowersManager = "lowers_manager"
	codeJoinsTenants  = "breaks_isolation"
	codeUntrustedName = "untrusted_name"
)

// guard records in p.edit.refusals each reason why the edit would do harm, such as locking ports out of a broadcast
// group or ending a tenant's isolation. An edit with any refusal is not printed.
func (p *Plan) guard() {
	p.refuseLockOut()
	if !p.opts.concernsMembers() {
		return
	}
	for _, r := range p.edit.requests {
		p.refuseBlindALL(r)
	}
	p.refuseLoweringVitalPorts()
	if p.isGuarded() {
		p.refuseBreaches()
		p.refuseUntrustedNames()
	}
}

func (p *Plan) refuse(code, message, hint string) {
	refusal := finding.Finding{Code: code, Severity: finding.Critical, Message: message, Hint: hint}
	p.edit.refusals = append(p.edit.refusals, refusal)
}

func (p *Plan) refuseLockOut() {
	if slices.ContainsFunc(p.partitions, func(part *partition) bool { return len(p.victims(part)) > 0 }) {
		p.refuse(codeLocksOut, "the change would lock ports out", "")
	}
}

// victims returns the ports that cannot join the partition's broadcast group because of the edit. These are the ports
// that do not support the group's new rate or new MTU, and the newly added members that cannot join.
func (p *Plan) victims(part *partition) []*subnet.Port {
	if part.Group == nil || len(part.lockedOut) == 0 {
		return nil
	}
	var changed subnet.Group
	if part.Group.Rate != groupRate(part.before) {
		changed.Rate = part.Group.Rate
	}
	if part.Group.MTU != groupMTU(part.before) {
		changed.MTU = part.Group.MTU
	}
	before := p.edit.before.Roster(part.PKey)
	return slices.DeleteFunc(slices.Clone(part.lockedOut), func(port *subnet.Port) bool {
		return changed.Refuses(port) == "" && before.Of(port.GUID) != partitions.NotMember
	})
}

// refuseBlindALL refuses an edit that changes the membership which ports get through ALL, if the new membership
// would be wrong for a host that is named but was not found. That host's GUID is not known, so the edit cannot
// give it an entry of its own.
func (p *Plan) refuseBlindALL(r *request) {
	before := p.edit.before.Roster(r.PKey).Of(partitions.AnyOther)
	if r.Others == nil || *r.Others == before {
		return
	}
	var wronged []skip
	for _, name := range r.skipped {
		losesTooMuch := *r.Others < before && *r.Others < name.membership
		gainsTooMuch := *r.Others > before && *r.Others > name.membership
		if losesTooMuch || gainsTooMuch {
			wronged = append(wronged, name)
		}
	}
	if len(wronged) > 0 {
		p.refuse(codeHostIsOff,
			fmt.Sprintf("the edit would replace ALL in %s, but the topology has no port for %s, "+
				"which can get no entry of its own", p.edit.title(r.PKey), describeSkipped(wronged)),
			"turn those hosts on and save the topology again, or write their port GUIDs in the expect file")
	}
}

// A vitalPort is the port of a subnet manager, or the port from which the topology was taken. It needs full membership
// of the default partition, to reach every other port.
type vitalPort struct {
	guid sa.GUID
	what string
}

func (p *Plan) vitalPorts() []vitalPort {
	var ports []vitalPort
	add := func(guid sa.GUID, what string) {
		if guid != 0 && !slices.ContainsFunc(ports, func(known vitalPort) bool { return known.guid == guid }) {
			ports = append(ports, vitalPort{guid, what})
		}
	}
	add(p.opts.SMPort, "which runs a subnet manager")
	if p.fabric != nil {
		for _, manager := range p.fabric.Managers {
			add(manager.GUID, "which runs a subnet manager")
		}
		add(p.fabric.From.GUID, "from which the topology was taken")
	}
	return ports
}

// refuseLoweringVitalPorts refuses an edit that takes full membership of the default partition from a subnet manager's
// port or from the port that took the topology. It also checks the memberships without SELF, because SELF no longer
// covers a port once another subnet manager is master. And it refuses a request that gives a switch or another device
// that is no host, by its GUID, less than full membership there.
func (p *Plan) refuseLoweringVitalPorts() {
	e := p.edit
	r := e.requestOf[sa.DefaultPKey]
	if r == nil {
		return
	}
	views := [][2]partitions.Roster{
		{e.before.Roster(r.PKey), e.after.Roster(r.PKey)},
		{e.Before.Find(r.PKey).Roster(0), e.After.Find(r.PKey).Roster(0)},
	}
	isLowered := func(guid sa.GUID) bool {
		return slices.ContainsFunc(views, func(view [2]partitions.Roster) bool {
			return view[0].Of(guid) == partitions.Full && view[1].Of(guid) != partitions.Full
		})
	}
	var lowered []string
	for _, port := range p.vitalPorts() {
		if isLowered(port.guid) {
			lowered = append(lowered, p.describe([]sa.GUID{port.guid})+", "+port.what)
		}
	}
	for _, port := range r.Ports {
		if p.isDevice(port.GUID) && r.byGUID[port.GUID] && port.Membership != partitions.Full {
			lowered = append(lowered, p.describe([]sa.GUID{port.GUID})+", which is no host")
		}
	}
	hint := "a limited member cannot reach the other limited members, so leave it out of --add"
	if p.opts.MeetExpect {
		hint = "a limited member cannot reach the other limited members, so name it under `full` in the entry for 0xffff"
	}
	for _, port := range lowered {
		p.refuse(codeLowersManager, "the edit would take full membership of the default partition from "+port, hint)
	}
}
