package plan

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

// refuseBreaches refuses an edit that lets a tenant's port talk for the first time to an outsider, which is a port that
// is neither that tenant's nor shared. It also refuses to add an outsider to a tenant's partition, or to make it a full
// member there.
func (p *Plan) refuseBreaches() {
	t := p.edit.talk
	rules := newSeparation(t)
	breaches := t.newContacts()
	for path := range t.gainedPaths {
		breaches.add(path.class, path.seat, rules.forbidden(path.class, path.seat, path.peers))
	}
	// Adding an outsider to a tenant's partition is refused even if the two can already talk, as they can when all
	// ports are full members of the default partition.
	intruders := map[sa.PKey]bitset{}
	for i, c := range t.classes {
		for _, s := range c.seats {
			circle := t.circles[s.circle]
			tenant := p.tenantOf(circle.pkey)
			if !s.isRaised() || tenant == "" || tenant == c.tenant || c.exempt || s.excused {
				continue
			}
			breaches.add(i, s, rules.forbidden(i, s, circle.after.peersOf(s.after)))
			if intruders[circle.pkey] == nil {
				intruders[circle.pkey] = t.newSet()
			}
			intruders[circle.pkey].add(i)
		}
	}
	hint := "only a tenant's own hosts and those under `shared` may talk to it: if this is meant, correct " +
		p.opts.Expect.Path + " first"
	for _, c := range breaches.list() {
		tenants := slices.Clone(c.who)
		tenants.addAll(c.whom)
		p.refuse(codeJoinsTenants,
			fmt.Sprintf("the edit would let %s talk to %s in %s, and so end the isolation of %s",
				p.describe(t.portsOf(c.who)), p.describePeers(c), p.edit.title(c.pkey), t.tenantsOf(tenants)),
			hint)
		delete(intruders, c.pkey)
	}
	// The ports that remain in intruders would be added to the partition of a tenant to which they do not belong. They
	// could reach none of the tenant's ports now, but they could once the tenant's hosts are up.
	for _, pkey := range slices.Sorted(maps.Keys(intruders)) {
		p.refuse(codeJoinsTenants,
			fmt.Sprintf("the edit would put %s into %s, which is the partition of the tenant %s",
				p.describe(t.portsOf(intruders[pkey])), p.edit.title(pkey), p.tenantOf(pkey)),
			hint)
	}
}

// refuseUntrustedNames refuses an edit that gives a port a new or higher membership in a tenant's partition, or lets it
// talk to a tenant's port for the first time, if the port was chosen only by its node description. Root on any host can
// forge that description.
func (p *Plan) refuseUntrustedNames() {
	t := p.edit.talk
	tenants := t.classesWith(func(c *class) bool { return c.tenant != "" })
	untrusted := t.newSet()
	for i, c := range t.classes {
		for _, s := range c.seats {
			if s.onItsWord && p.tenantOf(t.circles[s.circle].pkey) != "" {
				untrusted.add(i)
			}
		}
	}
	for path := range t.gainedPaths {
		if path.seat.onItsWord && !path.peers.within(tenants).isEmpty() {
			untrusted.add(path.class)
		}
	}
	if untrusted.isEmpty() {
		return
	}
	p.refuse(codeUntrustedName,
		fmt.Sprintf("the edit would give %s access to a tenant by a name that comes only from a node description, "+
			"and root on any host can write that", p.describe(t.portsOf(untrusted))),
		"check the GUIDs and put them in a node name map: `ipoib-agent fabric --names` prints one, "+
			"and --node-name-map reads it. Or give the ports by GUID")
}

// tenantOf returns the tenant that owns a partition according to the expect file. It returns "" if the partition has no
// tenant, or if the edit was not asked to change the partition.
func (p *Plan) tenantOf(pkey sa.PKey) string {
	if r := p.edit.requestOf[pkey]; r != nil {
		return r.tenant()
	}
	return ""
}

// takesItsWord reports whether a request includes a port only because of the port's node description. The host
// writes that description itself, so unlike a GUID or a node name map it cannot be trusted.
func (p *Plan) takesItsWord(r *request, guid sa.GUID) bool {
	if r == nil || p.fabric == nil || !r.named[guid] || r.byGUID[guid] {
		return false
	}
	return !p.fabric.Port(guid).Mapped
}

// roleOf returns the tenant of a port or, if it has none, whether every tenant may talk to the port. Every tenant may
// talk to a shared port, and to a GUID that is not on the fabric and that no request gives. Such a GUID is most likely
// a host that is off, and the summary lists it as a member that was kept.
func (p *Plan) roleOf(guid sa.GUID) role {
	e := p.edit
	if tenant := e.owners.TenantOf[guid]; tenant != "" {
		return role{tenant: tenant}
	}
	return role{exempt: e.owners.Shared[guid] || p.isAbsent(guid) && !e.givenByGUID[guid]}
}

// excusedIn returns the ports of no tenant that a tenant may talk to in one partition. In the default partition,
// that is the port of the master SM. In a tenant's own partition, it is the unidentified members, since they may
// be that tenant's hosts.
func (p *Plan) excusedIn(pkey sa.PKey) map[sa.GUID]bool {
	var guids []sa.GUID
	if pkey == sa.DefaultPKey {
		guids = []sa.GUID{p.opts.SMPort}
	} else if p.tenantOf(pkey) != "" {
		guids = p.edit.requestOf[pkey].kept
	}
	excused := map[sa.GUID]bool{}
	for _, guid := range guids {
		excused[guid] = p.edit.owners.TenantOf[guid] == ""
	}
	return excused
}

// A separation says which classes of ports (see class) must not be able to talk, to keep the tenants isolated.
type separation struct {
	*talk
	exempt   bitset
	tenants  bitset
	byTenant map[string]bitset
}

func newSeparation(t *talk) separation {
	rules := separation{
		talk:     t,
		exempt:   t.classesWith(func(c *class) bool { return c.exempt }),
		tenants:  t.classesWith(func(c *class) bool { return c.tenant != "" }),
		byTenant: map[string]bitset{},
	}
	for i := range rules.tenants.all() {
		tenant := t.classes[i].tenant
		if rules.byTenant[tenant] == nil {
			rules.byTenant[tenant] = t.newSet()
		}
		rules.byTenant[tenant].add(i)
	}
	return rules
}

// forbidden returns those classes of ports among peers that the given class must not talk to in one partition. s is
// the given class's membership in that partition.
func (rules separation) forbidden(class int, s seat, peers bitset) bitset {
	c := rules.classes[class]
	switch {
	case c.exempt || s.excused:
		return nil
	case c.tenant == "":
		return peers.within(rules.tenants)
	default:
		return peers.without(rules.byTenant[c.tenant]).without(rules.exempt).without(rules.circles[s.circle].excused)
	}
}

// leaks returns, for each partition, the tenants' ports that can talk to outsiders after the edit.
func (rules separation) leaks() []*contact {
	leaks := rules.newContacts()
	for i := range rules.tenants.all() {
		for _, s := range rules.classes[i].seats {
			if peers := rules.circles[s.circle].after.peersOf(s.after); peers != nil {
				leaks.add(i, seat{circle: s.circle, after: partitions.Full}, rules.forbidden(i, s, peers))
			}
		}
	}
	return leaks.list()
}

// tenantsOf lists, for a message, the tenants that own the ports in the given classes. A class is a group of
// ports that have the same role and the same memberships.
func (t *talk) tenantsOf(classes bitset) string {
	var tenants []string
	for i := range classes.all() {
		if tenant := t.classes[i].tenant; tenant != "" {
			tenants = append(tenants, tenant)
		}
	}
	slices.Sort(tenants)
	return text.List(slices.Compact(tenants), maxNames)
}
