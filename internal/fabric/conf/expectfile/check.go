package expectfile

import (
	"iter"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

// This file finds the contradictions within an expect file, such as a host that is given to two tenants. These checks
// need no data from the fabric.

// A scope is a set of ports that the expect file names: all ports of one host, those of one of its adapters, one port
// of that adapter, or the port with a GUID. The zero scope stands for all ports of the fabric.
type scope struct {
	guid sa.GUID
	// host is the host's name in the form that hostlist.Key returns.
	host    string
	adapter string // the adapter's name, in lower case
	number  int
}

// scopes yields one scope for each host of a selector, or a single scope for a GUID or "*". With each scope comes its
// name for error messages, such as "gpu01:mlx5_0".
func (s Selector) scopes() iter.Seq2[scope, string] {
	return func(yield func(scope, string) bool) {
		switch {
		case s.Everyone:
			yield(scope{}, "every port")
		case s.GUID != 0:
			yield(scope{guid: s.GUID}, s.GUID.String())
		}
		adapter := strings.ToLower(s.Adapter)
		for _, host := range s.Hosts {
			if !yield(scope{host: hostlist.Key(host), adapter: adapter, number: s.Number}, s.Of(host)) {
				return
			}
		}
	}
}

// wholeHost returns the scope of all ports of the same host. The scope of a GUID stays as it is, since the file
// does not say which host has that GUID.
func (s scope) wholeHost() scope { return scope{guid: s.guid, host: s.host} }

// withWider returns a scope and the wider scopes that include it: for gpu01:mlx5_0/2, these are gpu01:mlx5_0 and
// gpu01.
func (s scope) withWider() [3]scope {
	return [3]scope{s, {guid: s.guid, host: s.host, adapter: s.adapter}, s.wholeHost()}
}

type scopeSet map[scope]bool

func (set scopeSet) add(s Selector) {
	for one := range s.scopes() {
		set[one] = true
	}
}

func (set scopeSet) covers(s scope) bool {
	wider := s.withWider()
	return set[wider[0]] || set[wider[1]] || set[wider[2]]
}

func checkPartition(entry *Partition, table *tomlfile.Table) {
	if !table.Has("pkey") {
		table.Problemf("", "has no pkey; write it as in pkey = 0x8010")
	}
	if !table.Has("ipoib") {
		table.Problemf("", `has no ipoib; write who must have joined the broadcast group: "hosts", "ports" or "none"`)
	}
	if entry.PKey == sa.DefaultPKey && entry.Tenant != "" {
		table.Problemf("tenant", "every port is in the default partition, so it cannot be a tenant's")
	}
	if entry.PKey != sa.DefaultPKey && entry.PKey != 0 && strings.EqualFold(entry.Name, "default") {
		table.Problemf("name", "that is the name of %v", sa.DefaultPKey)
	}
	if name := entry.fullAndLimited(); name != "" {
		table.Problemf("limited", "%s is both a full and a limited member", name)
	}
}

// fullAndLimited returns the name of the first host or port that the entry lists as both a full and a limited member,
// or "" if there is none. A port also counts as listed if its adapter or its host is, but not through "*".
func (p *Partition) fullAndLimited() string {
	sets := map[partitions.Membership]scopeSet{partitions.Full: {}, partitions.Limited: {}}
	for _, member := range p.Members {
		sets[member.Membership].add(member.Selector)
	}
	for _, member := range p.Members {
		other := sets[partitions.Full]
		if member.Membership == partitions.Full {
			other = sets[partitions.Limited]
		}
		for s, name := range member.scopes() {
			if other.covers(s) {
				return name
			}
		}
	}
	return ""
}

// scopes yields the sets of ports that the entry lists as members, host by host. For the default partition it also
// yields the scope of all ports.
func (p *Partition) scopes() iter.Seq2[scope, string] {
	return func(yield func(scope, string) bool) {
		for _, member := range p.Members {
			for s, name := range member.scopes() {
				if !yield(s, name) {
					return
				}
			}
		}
		if p.PKey == sa.DefaultPKey {
			yield(scope{}, "every port")
		}
	}
}

func (f *File) sharedScopes() scopeSet {
	shared := scopeSet{}
	for _, s := range f.Shared {
		shared.add(s)
	}
	return shared
}

// A claim records that the [[partition]] entry by demands something of the ports in a scope that no other entry may
// contradict. In checkTenants, it demands that they belong to its tenant. In checkSlots, it demands that they have its
// P_Key in slot 0.
type claim struct {
	scope
	name string
	by   *Partition
}

// checkTenants notes a problem for a host that the file gives to two tenants. Ports that are named in `shared` are
// exempt. It compares whole hosts and not single ports, since root on a host can use all of the host's adapters.
func (p *parser) checkTenants() {
	shared := p.sharedScopes()
	var claims []claim
	for _, entry := range p.Partitions {
		if entry.Tenant == "" {
			continue
		}
		for s, name := range entry.scopes() {
			if !shared.covers(s) {
				host, _, _ := strings.Cut(name, ":")
				claims = append(claims, claim{s.wholeHost(), host, entry})
			}
		}
	}
	otherTenant := func(c claim, other *Partition) bool { return c.by.Tenant != other.Tenant }
	for c, other := range conflicts(claims, otherTenant) {
		p.tables[c.by].Problemf("tenant", "%s belongs to %s here, and to %s in the entry at line %d; "+
			"if it serves both, name it in shared", c.name, c.by.Tenant, other.Tenant, other.Line)
	}
}

func (p *parser) checkSlots() {
	shared := p.sharedScopes()
	var claims []claim
	for _, entry := range p.Partitions {
		if !entry.Slot0 {
			continue
		}
		for s, name := range entry.scopes() {
			if entry.Tenant == "" || !shared.covers(s) {
				claims = append(claims, claim{s, name, entry})
			}
		}
	}
	otherPKey := func(c claim, other *Partition) bool {
		return c.by != other && (other.Tenant == "" || !shared.covers(c.scope))
	}
	for c, other := range conflicts(claims, otherPKey) {
		p.tables[c.by].Problemf("slot0", "%s would have both %v and %v in slot 0; see the entry at line %d",
			c.name, c.by.PKey, other.PKey, other.Line)
	}
}

// conflicts yields at most one conflict for each partition: one of its claims, and the other partition that claims the
// same ports or a wider scope that includes them. The function clashes decides whether such an overlap is a conflict. A
// claim is compared only with the first partition that claims each scope.
func conflicts(claims []claim, clashes func(c claim, other *Partition) bool) iter.Seq2[claim, *Partition] {
	return func(yield func(claim, *Partition) bool) {
		first := make(map[scope]*Partition, len(claims))
		for _, c := range claims {
			if first[c.scope] == nil {
				first[c.scope] = c.by
			}
		}
		reported := map[*Partition]bool{}
		for _, c := range claims {
			wider := c.withWider()
			for _, s := range append(wider[:], scope{}) {
				other := first[s]
				if other == nil || reported[c.by] || !clashes(c, other) {
					continue
				}
				reported[c.by] = true
				if !yield(c, other) {
					return
				}
			}
		}
	}
}
