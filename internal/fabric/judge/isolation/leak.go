package isolation

import (
	"slices"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A member is a port in one partition. The ports that the expect file lists as shared are never counted as
// members.
type member struct {
	port   *subnet.Port
	tenant string // empty for a port that belongs to no tenant
	full   bool
}

// leaking returns the members that can talk to a member with another owner. Each tenant is one owner, and all
// ports that belong to no tenant count as one more owner.
func leaking(members []member) []member {
	all, full := map[string]int{}, map[string]int{}
	fullInAll := 0
	for _, m := range members {
		all[m.tenant]++
		if m.full {
			full[m.tenant]++
			fullInAll++
		}
	}
	return slices.DeleteFunc(slices.Clone(members), func(m member) bool {
		if m.full {
			return all[m.tenant] == len(members)
		}
		return full[m.tenant] == fullInAll
	})
}

// A leak describes one partition through which a tenant's ports can talk to ports that are not that tenant's.
type leak struct {
	pkey     sa.PKey
	entry    *expectfile.Partition // the expect file's entry for the partition, or nil
	involved []member

	culprits []member // the members whose membership must change to end the leak
	cause    cause
}

// A cause says where a leak must be mended.
type cause int

const (
	exceedsEntry cause = iota // some ports have more membership than the expect file gives them
	entryAllows               // the memberships in the expect file themselves allow the leak
	noEntry                   // the expect file has no entry for the partition
)

func (p *prover) judgePartition(pkey sa.PKey) {
	members := p.membersOf(pkey)
	p.findTalkingSuspects(members)
	l := &leak{pkey: pkey, entry: p.File.Partition(pkey), involved: leaking(members)}
	isWanted := func(m member) bool { return p.Only == nil || p.Only(p.tenancy.names.HostOf(m.port)) }
	if !slices.ContainsFunc(l.involved, isWanted) {
		return
	}
	p.blame(l)
	p.Unmet = append(p.Unmet, p.word(l))
}

// findTalkingSuspects records the members of a partition that may belong to a tenant's host which was not found by its
// name. It does so only if the partition has several members and one of them is full, so that they can talk.
func (p *prover) findTalkingSuspects(members []member) {
	anyFull := slices.ContainsFunc(members, func(m member) bool { return m.full })
	for _, m := range members {
		if p.tenancy.suspects[m.port] != nil && anyFull && len(members) > 1 {
			p.talkingSuspects = append(p.talkingSuspects, m.port)
		}
	}
}

// membersOf returns the ports that are known to be full or limited members of a partition, each with its tenant. It
// leaves out the ports that every tenant may talk to: the shared ones and, in the default partition, the master subnet
// manager's port if that belongs to no tenant.
func (p *prover) membersOf(pkey sa.PKey) []member {
	ports := p.model.Members(pkey).Ports
	// Several machines may claim the name of one of a tenant's hosts. Such a port is taken to be the tenant's only if
	// no other adapter in this partition has the same node description. Of two such adapters, one is an impostor.
	claims := map[string]map[sa.GUID]bool{}
	for _, port := range ports {
		if p.tenancy.claimants[port] == "" {
			continue
		}
		if claims[port.Node] == nil {
			claims[port.Node] = map[sa.GUID]bool{}
		}
		claims[port.Node][port.NodeGUID] = true
	}
	var members []member
	for _, port := range ports {
		standing := p.model.Standing(port.GUID, pkey)
		tenant := p.tenancy.tenantOf[port]
		if tenant == "" && len(claims[port.Node]) == 1 {
			tenant = p.tenancy.claimants[port]
		}
		// The master subnet manager's port must reach every port through the default partition, so its membership there
		// is not a leak, unless the port belongs to a tenant.
		isExempt := pkey == sa.DefaultPKey && tenant == "" && port.GUID == p.model.MasterGUID()
		if standing.Member == subnet.Yes && standing.Full != subnet.Unknown && !isExempt && !p.tenancy.shared[port] {
			members = append(members, member{port, tenant, standing.Full == subnet.Yes})
		}
	}
	return members
}

// blame works out why a partition leaks between tenants (l.cause), and which members must lose or lower their
// membership to end the leak (l.culprits).
func (p *prover) blame(l *leak) {
	if l.entry == nil {
		l.cause = noEntry
		l.culprits = slices.DeleteFunc(slices.Clone(l.involved), func(m member) bool {
			// No port can be taken out of the default partition, so there the full members are to blame.
			if l.pkey == sa.DefaultPKey {
				return !m.full
			}
			return m.tenant == ""
		})
		return
	}
	wanted := p.wantedIn(l.entry)
	var asWanted []member
	for _, m := range l.involved {
		membership := wanted(m.port)
		if membership == partitions.NotMember || m.full && membership == partitions.Limited {
			l.culprits = append(l.culprits, m)
		}
		if membership != partitions.NotMember {
			asWanted = append(asWanted, member{m.port, m.tenant, m.full && membership == partitions.Full})
		}
	}
	if allowed := leaking(asWanted); len(allowed) > 0 {
		l.cause = entryAllows
		l.culprits = slices.DeleteFunc(slices.Clone(allowed), func(m member) bool {
			if l.entry.Tenant != "" {
				return m.tenant == l.entry.Tenant
			}
			return !m.full
		})
	}
}

// wantedIn returns a function that gives the membership which an entry of the expect file assigns to a port.
func (p *prover) wantedIn(entry *expectfile.Partition) func(*subnet.Port) partitions.Membership {
	named := map[*subnet.Port]partitions.Membership{}
	for _, m := range entry.Members {
		if m.Everyone {
			continue
		}
		for _, match := range p.tenancy.names.Resolve(m.Selector) {
			for _, port := range match.Ports {
				named[port] = m.Membership
			}
		}
	}
	others := entry.Others()
	return func(port *subnet.Port) partitions.Membership {
		if membership, found := named[port]; found {
			return membership
		}
		return others
	}
}
