package plan

import (
	"cmp"
	"fmt"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// entries returns the [[partition]] entries of the expect file that the edit must satisfy: all of them, or only the one
// for the P_Key in the options, if that is set.
func (p *Plan) entries() []*expectfile.Partition {
	if p.opts.PKey == 0 {
		return p.opts.Expect.Partitions
	}
	if entry := p.opts.Expect.Partition(p.opts.PKey); entry != nil {
		return []*expectfile.Partition{entry}
	}
	return nil
}

// requestsOfFile returns one request for each [[partition]] entry of the expect file, or only for the entry of the
// P_Key in the options, if that is set.
func (p *Plan) requestsOfFile(e *edit) ([]*request, error) {
	file := p.opts.Expect
	switch {
	case len(file.Partitions) == 0:
		return nil, fmt.Errorf("%s has no [[partition]], so there is nothing to bring partitions.conf to", file.Path)
	case len(p.entries()) == 0:
		return nil, fmt.Errorf("%s has no [[partition]] for %v", file.Path, p.opts.PKey)
	}
	var requests []*request
	slotOf := map[sa.GUID]sa.PKey{}
	for _, entry := range p.entries() {
		r, err := p.requestOfEntry(entry, e)
		if err == nil {
			err = claimSlots(r, slotOf)
		}
		if err != nil {
			return nil, source.Remark{File: file.Path, Line: entry.Line, Message: err.Error()}
		}
		requests = append(requests, r)
	}
	return requests, nil
}

func (p *Plan) requestOfEntry(entry *expectfile.Partition, e *edit) (*request, error) {
	r := p.newRequest(partitions.Change{PKey: entry.PKey, Others: new(entry.Others())})
	for _, member := range entry.Members {
		if err := p.addMember(r, member); err != nil {
			return nil, err
		}
	}
	if entry.Slot0 {
		for i, port := range r.Ports {
			r.Ports[i].Slot0 = entry.Tenant == "" || e.owners.TenantOf[port.GUID] == entry.Tenant
		}
		r.OthersInSlot0 = entry.Tenant == "" && *r.Others != partitions.NotMember
	}
	isEmpty := len(entry.Members) == 0 && entry.PKey != sa.DefaultPKey
	p.addUnnamedPorts(r, e, isEmpty)
	if entry.IPoIB != expectfile.NoIPoIB && !isEmpty {
		p.askForGroup(r)
	}
	return r, nil
}

// claimSlots records the ports that are to have the request's P_Key in slot 0, and fails if a port is to have two
// P_Keys there. The expect file's own check misses that if two entries name one port in different ways, as by its
// name and by its GUID.
func claimSlots(r *request, slotOf map[sa.GUID]sa.PKey) error {
	for _, port := range r.Ports {
		if !port.Slot0 {
			continue
		}
		if other, taken := slotOf[port.GUID]; taken {
			return fmt.Errorf("%s would have both %v and %v in slot 0",
				cmp.Or(port.Comment, port.GUID.String()), other, r.PKey)
		}
		slotOf[port.GUID] = r.PKey
	}
	return nil
}

// askForGroup makes the request ask for a broadcast group. It raises the group's rate or MTU if that is below the
// minimum in the expect file, and never lowers either.
func (p *Plan) askForGroup(r *request) {
	if p.hidesGroup(r.PKey) {
		return
	}
	existing := p.config.Find(r.PKey)
	var stated partitions.Group
	switch {
	case existing == nil:
	case existing.Group != nil:
		stated = *existing.Group
	default:
		stated = existing.Stated()
		// partitions.conf defines no group. If a host has already created one, its values are used where the file
		// gives none.
		if live, _ := p.fabric.Group(r.PKey); live != nil {
			r.Rate = cmp.Or(stated.Rate, live.Rate)
			r.MTU = cmp.Or(stated.MTU, live.MTU)
			r.QKey = cmp.Or(stated.QKey, live.QKey)
			stated = partitions.Group{Rate: r.Rate, MTU: r.MTU}
		}
	}
	r.IPoIB = true
	if cmp.Or(stated.Rate, rate.Default).Below(r.entry.MinGroupRate) {
		r.Rate = r.entry.MinGroupRate
	}
	if cmp.Or(stated.MTU, ipoib.DefaultMTU).Below(r.entry.MinMTU) {
		r.MTU = r.entry.MinMTU
	}
}

// addUnnamedPorts completes a request that gives the membership r.Others to all ports that it does not name. It adds
// those of them that partitions.conf lists by GUID, so that they get r.Others too. But a member that cannot be
// identified may belong to a host that the request names and that was not found. So such a member keeps its membership,
// unless everyoneGoes is true.
func (p *Plan) addUnnamedPorts(r *request, e *edit, everyoneGoes bool) {
	now := e.before.Roster(r.PKey)
	othersChange := now.Of(partitions.AnyOther) != *r.Others
	if othersChange || r.OthersInSlot0 {
		p.keepAggregationNodes(r, now)
	}
	var candidates []sa.GUID
	if existing := p.config.Find(r.PKey); existing != nil {
		candidates = existing.GUIDs()
		if r.PKey == sa.DefaultPKey {
			// The edit keeps SELF in the default partition. So what the SM's port has only through SELF is not
			// counted as that port's own membership.
			now = existing.Roster(0)
		} else if p.opts.SMPort != 0 {
			candidates = append(candidates, p.opts.SMPort)
		}
	}
	listed := len(candidates)
	if *r.Others < now.Of(partitions.AnyOther) {
		for _, port := range p.fabric.Ports {
			candidates = append(candidates, port.GUID)
		}
	}

	doubted := doubtedPorts(r.skipped)
	for i, guid := range candidates {
		isMaster := guid == p.opts.SMPort && r.PKey == sa.DefaultPKey
		if r.has(guid) || p.fabric.Device(guid) != nil || isMaster && now.Of(guid) <= *r.Others {
			continue
		}
		if !everyoneGoes && now.Of(guid) != *r.Others && !p.isIdentified(guid, r, e, doubted) {
			p.keep(r, guid, now)
		} else if i < listed || isMaster {
			p.put(r, guid, *r.Others)
			r.Ports[len(r.Ports)-1].Slot0 = r.OthersInSlot0
		}
	}
}

func (p *Plan) keep(r *request, guid sa.GUID, now partitions.Roster) {
	if now.Of(guid) == partitions.NotMember {
		// The port is not a member, so it has no membership to keep. This happens only for the SM's port, which
		// addUnnamedPorts considers whether or not it is a member.
		return
	}
	p.put(r, guid, now.Of(guid))
	r.Ports[len(r.Ports)-1].Comment = partitions.Unidentified
	r.kept = append(r.kept, guid)
}

// keepAggregationNodes gives each SHARP aggregation node an entry of its own, so that it keeps its membership.
// OpenSM treats these nodes as adapters, so a change of ALL would change them too.
func (p *Plan) keepAggregationNodes(r *request, now partitions.Roster) {
	for _, device := range p.fabric.Devices {
		membership := cmp.Or(now.Of(device.GUID), *r.Others)
		if device.Kind == subnet.AggregationNode && !r.has(device.GUID) && membership != partitions.NotMember {
			p.put(r, device.GUID, membership)
			r.Ports[len(r.Ports)-1].Comment = "aggregation node"
		}
	}
}

// doubtedPorts returns the ports that name a host, but that may really belong to one of the skipped names, as when
// two names are spelled alike.
func doubtedPorts(skipped []skip) map[sa.GUID]bool {
	doubted := map[sa.GUID]bool{}
	for _, name := range skipped {
		if name.Doubt == nil {
			continue
		}
		for _, port := range name.Doubt.Ports {
			if subnet.HostOf(port.Node) == "" {
				// A Doubt that has one port without a host name lists all such ports of the fabric. They may be
				// thousands, and this function returns only ports that have a host name, so the rest of the list is
				// skipped.
				break
			}
			doubted[port.GUID] = true
		}
	}
	return doubted
}

// isIdentified reports whether a port is known well enough to be sure that it belongs to none of the hosts that the
// request names. That is so if the partition is one tenant's and the port another's, or if the port has a host name
// that is not in doubt.
func (p *Plan) isIdentified(guid sa.GUID, r *request, e *edit, doubted map[sa.GUID]bool) bool {
	if owner := e.owners.TenantOf[guid]; owner != "" && r.tenant() != "" && owner != r.tenant() {
		return true
	}
	return p.hostOf(guid) != "" && !doubted[guid]
}
