package agent

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"ipoib-agent/internal/host/memory"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A view holds a worker's latest reading of its port, and the state of each broadcast group that the port needs.
type view struct {
	host   Host
	memory *memory.Store
	id     mcast.PortID

	scan        *scan
	port        mcast.Port
	detail      Detail
	siblingKeys []sa.PKey // the P_Keys of the host's other ports; read only if a hint depends on them
	fastest     rate.Link // the fastest link that the port has had since the last reload
	groups      []*group  // sorted by P_Key, but with the default partition first
	lastPass    time.Time

	keyMissingSince map[sa.PKey]time.Time // since when the table has lacked the P_Key of each remembered group
}

// changes is the result of view.update: what differs in the port, its groups and the configuration since the previous
// update.
type changes struct {
	port, config bool
	facts        bool      // the groups, interfaces or P_Key table changed, so running requests may send no Set
	doubted      []sa.PKey // the groups whose membership may have changed
	dropped      []sa.PKey // the groups that no interface and no [[group]] table needs any more
}

// update stores the latest scan of the host, and returns what has changed. It reads the port's state and its P_Key
// table again if they are due or may have changed.
func (v *view) update(s *scan, due work) (c changes) {
	old := v.scan
	v.scan = s
	c.config = old == nil || old.inForce != s.inForce
	if due.readPort || s != old {
		port := v.host.Port(v.id)
		c.port = port != v.port
		v.port = port
	}
	if s != old || c.port {
		v.regroup(&c)
	}
	for _, g := range v.groups {
		if c.port {
			g.forget()
		}
		if c.config {
			g.reloaded()
		}
	}
	if c.config {
		v.fastest = rate.Link{}
	}
	if v.port.State >= mcast.Active && v.port.Link.PayloadGbps() > v.fastest.PayloadGbps() {
		v.fastest = v.port.Link
	}
	if due.readTable || c.port || c.config || c.facts {
		c.facts = v.inspect() || c.facts
	}
	return c
}

// regroup works out which groups the port needs now, and keeps the state of those that it had.
func (v *view) regroup(c *changes) {
	wanted := v.wanted()
	before := v.groups
	v.groups = nil
	kept := make(map[sa.PKey]*group, len(before))
	for _, g := range before {
		if _, stays := wanted[g.pkey]; stays {
			kept[g.pkey] = g
		} else {
			g.forget()
			c.facts = true
			c.dropped = append(c.dropped, g.pkey)
		}
	}
	for _, pkey := range slices.SortedFunc(maps.Keys(wanted), defaultFirst) {
		g := kept[pkey]
		if g == nil {
			g = &group{pkey: pkey}
			c.facts = true
		}
		g.policy = v.scan.config.PolicyOf(v.id, pkey)
		changed, doubted := g.setInterfaces(wanted[pkey], v.scan.named)
		c.facts = c.facts || changed
		if doubted {
			c.doubted = append(c.doubted, pkey)
		}
		v.groups = append(v.groups, g)
	}
}

// wanted returns the P_Keys of the groups that the port needs, for a [[group]] table or for an interface, each with the
// interfaces that use it. If the port needs no group, it returns only the placeholder P_Key 0.
func (v *view) wanted() map[sa.PKey][]Interface {
	wanted := make(map[sa.PKey][]Interface)
	if port := &v.port; !port.ManagementOnly && (port.LinkLayer == mcast.InfiniBand || port.LinkLayer == "") {
		for n := range v.scan.config.Groups {
			if g := &v.scan.config.Groups[n]; !g.Optional && g.Claims(v.id) {
				wanted[g.PKey] = nil
			}
		}
		for n := range v.scan.Interfaces {
			if i := &v.scan.Interfaces[n]; i.On(port) {
				wanted[i.PKey] = append(wanted[i.PKey], *i)
			}
		}
	}
	if len(wanted) == 0 {
		wanted[0] = nil
	}
	return wanted
}

// defaultFirst compares P_Keys so that the default partition's, 0xffff, sorts first and the others follow in numeric
// order. Adding one makes 0xffff wrap around to 0.
func defaultFirst(a, b sa.PKey) int { return cmp.Compare(a+1, b+1) }

func (v *view) group(pkey sa.PKey) *group {
	n, _ := slices.BinarySearchFunc(v.groups, pkey, func(g *group, pkey sa.PKey) int {
		return defaultFirst(g.pkey, pkey)
	})
	return v.groups[n]
}

// inspect reads the port's Detail, with its P_Key table as far as the wanted and the remembered groups need it. It
// reports whether the P_Key table has changed.
func (v *view) inspect() bool {
	var wanted []sa.PKey
	for _, g := range v.groups {
		if i := g.lead(); v.port.State >= mcast.Active && g.pkey != 0 && (i.Name == "" || i.Up || i.Held) {
			wanted = append(wanted, g.pkey)
		}
	}
	var remembered []sa.PKey
	if v.port.State >= mcast.Active {
		remembered = v.memory.Partitions(v.port.GID.GUID(), time.Now())
	}
	wanted = append(wanted, remembered...)
	if wanted != nil {
		wanted = append(wanted, sa.DefaultPKey) // requests to the SA travel in the default partition
	}
	old := v.detail
	v.detail = Detail{}
	if v.port.State > mcast.Down && !v.port.ManagementOnly {
		v.detail = v.host.Inspect(v.id, wanted)
	}
	v.siblingKeys = v.readSiblingKeys()
	v.forgetRetired(remembered, time.Now())
	return !slices.Equal(old.PKeys, v.detail.PKeys)
}

// facts gathers all that a decision about a group rests on.
func (v *view) facts(g *group, now time.Time) mcast.Facts {
	i := g.lead()
	f := mcast.Facts{
		Port:            v.port,
		PKey:            g.pkey,
		MGID:            i.MGID,
		Interface:       i.Interface,
		PKeys:           v.detail.PKeys,
		PKeysUnreadable: v.detail.Unreadable,
		SiblingKeys:     v.siblingKeys,
		Answer:          g.answer,
		Overdue:         g.overdue,
		Memory:          v.memory.Recall(v.memoryKey(g), now),
		Past:            g.history.at(now),
	}
	f.Past.FastestLink = v.fastest
	if i.GUID != v.port.GID.GUID() {
		f.Alias = i.GUID
	}
	// The MGID is taken from the interface's broadcast address, since its scope need not be link-local. But the P_Key
	// within the MGID is set to the group's, which is the one that was looked up in the port's P_Key table.
	standard := mcast.BroadcastMGID(g.pkey)
	f.MGID = cmp.Or(f.MGID, standard)
	copy(f.MGID[4:6], standard[4:6])
	return f
}

// hear stores the SA's answer about one group, and updates the group's history and remembered values. askedAt is when
// the SA was queried.
func (v *view) hear(q *question, askedAt, now time.Time) {
	g := q.group
	answer := q.Answer
	g.answer = answer
	g.askedAt = askedAt
	g.putOff = q.putOff
	g.overdue = q.Overdue
	if !answer.Absent {
		g.createAt = time.Time{} // if the group is later found absent, the wait before a create starts again
	}
	seen, past := mcast.Remember(v.facts(g, now), g.policy)
	if answer.Group != nil {
		v.memory.Keep(v.memoryKey(g), seen, now)
	}
	g.history.heard(answer, past, now)
}

// nextExpiry returns the next time at which a warning about one of the port's groups may begin or end only because time
// has passed. It returns zero if there is no such time.
func (v *view) nextExpiry(now time.Time) (next time.Time) {
	for _, g := range v.groups {
		next = earliest(next, g.history.nextExpiry(now))
	}
	return next
}
