package plan

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

// This file works out which ports can talk to each other. Two ports can talk if they share a partition in which at
// least one of them is a full member. Checking every pair of ports would be too slow, so ports with the same tenant and
// the same memberships are grouped into a class, and each partition's members are stored as a set of classes.

// These limits bound the memory for working out who can talk to whom: above either of them, plan fails with an error.
// limitSeats is the most that the number of port classes times the number of partitions with ALL may be. A fabric of
// 10,000 ports and 500 tenants has about a thousand classes of alike ports, and each class is in a few partitions.
const (
	limitSeats    = 20_000_000
	limitSetsSize = 500_000_000 // the most that the number of port classes times the number of partitions may be
)

// A talk holds the memberships of all host ports before and after an edit, in a form that makes it fast to find which
// ports can talk to each other.
type talk struct {
	classes []*class
	circles []*circle // one for each partition of the edited file
}

// A class is a group of ports that can be checked as one, because they have the same role (such as their tenant) and
// the same partition memberships, both before and after the edit.
type class struct {
	role
	ports []sa.GUID
	seats []seat
	// oneHost is true if all ports of the class are in one host. It then does not matter that they can talk to
	// each other.
	oneHost bool
}

// A role is what the checks of tenant isolation need to know about a port.
type role struct {
	tenant string
	exempt bool // every tenant is allowed to talk to the port
}

// A seat is a port's membership in one partition, before and after the edit.
type seat struct {
	circle        int32
	before, after partitions.Membership
	excused       bool // in this partition, the port is allowed to talk to a tenant's ports
	// onItsWord is true if the edit adds the port or makes it a full member, and the request chose the port only by its
	// node description, which the port's own host can forge.
	onItsWord bool
}

func (s seat) isRaised() bool { return s.after > s.before }

// A circle is the members of one partition before and after the edit, as sets of classes of alike ports.
type circle struct {
	pkey          sa.PKey
	before, after members
	excused       bitset
}

type members struct{ all, full bitset }

func (m members) add(class int, membership partitions.Membership) {
	if membership != partitions.NotMember {
		m.all.add(class)
	}
	if membership == partitions.Full {
		m.full.add(class)
	}
}

// peersOf returns the classes of ports that a port with this membership can talk to in the partition. It returns nil
// for NotMember.
func (m members) peersOf(membership partitions.Membership) bitset {
	switch membership {
	case partitions.Full:
		return m.all
	case partitions.Limited:
		return m.full
	default:
		return nil
	}
}

func (p *Plan) newTalk(ports []sa.GUID) (*talk, error) {
	usual, own := p.findSeats()
	t := &talk{classes: p.classify(ports, own)}
	circles := len(p.edit.After.Partitions)
	if len(t.classes)*len(usual) > limitSeats || len(t.classes)*circles > limitSetsSize {
		return nil, fmt.Errorf("with %s partitions and %s different P_Key tables, it would take too much memory "+
			"to work out who could talk", text.Thousands(circles), text.Thousands(len(t.classes)))
	}
	for _, part := range p.edit.After.Partitions {
		t.circles = append(t.circles, &circle{
			pkey:    part.PKey,
			before:  members{t.newSet(), t.newSet()},
			after:   members{t.newSet(), t.newSet()},
			excused: t.newSet(),
		})
	}
	for i, c := range t.classes {
		c.seats = withUsual(c.seats, usual)
		for _, s := range c.seats {
			circle := t.circles[s.circle]
			circle.before.add(i, s.before)
			circle.after.add(i, s.after)
			if s.excused {
				circle.excused.add(i)
			}
		}
	}
	return t, nil
}

func (t *talk) newSet() bitset { return newBitset(len(t.classes)) }

// findSeats returns the memberships before and after the edit, as one seat for each partition. usual has the
// memberships that ports get through ALL. own has, for each port, those that differ from the usual ones. Both are in
// the order of the partitions.
func (p *Plan) findSeats() (usual []seat, own map[sa.GUID][]seat) {
	e := p.edit
	own = map[sa.GUID][]seat{}
	for i, part := range e.After.Partitions {
		before, after := e.before.Roster(part.PKey), e.after.Roster(part.PKey)
		others := seat{circle: int32(i), before: before.Of(partitions.AnyOther), after: after.Of(partitions.AnyOther)}
		if others.before != partitions.NotMember || others.after != partitions.NotMember {
			usual = append(usual, others)
		}
		r := e.requestOf[part.PKey]
		excused := p.excusedIn(part.PKey)
		for _, guid := range p.listedIn(part.PKey) {
			s := seat{circle: int32(i), before: before.Of(guid), after: after.Of(guid), excused: excused[guid]}
			s.onItsWord = s.isRaised() && p.takesItsWord(r, guid)
			if s != others {
				own[guid] = append(own[guid], s)
			}
		}
	}
	return usual, own
}

// withUsual merges a port's own memberships with those that all ports get through ALL, sorted by partition. Where
// both lists have a partition, the port's own membership wins.
func withUsual(own, usual []seat) []seat {
	seats := slices.Concat(own, usual)
	slices.SortStableFunc(seats, func(a, b seat) int { return int(a.circle - b.circle) })
	return slices.CompactFunc(seats, func(a, b seat) bool { return a.circle == b.circle })
}

// classify groups ports into classes with the same role and the same memberships. It leaves out switches, routers and
// aggregation nodes, which are not hosts.
func (p *Plan) classify(ports []sa.GUID, own map[sa.GUID][]seat) []*class {
	type likeness struct {
		role
		seats string
	}
	var classes []*class
	byLikeness := map[likeness]*class{}
	for _, guid := range ports {
		if p.isDevice(guid) || guid == unknownSM && p.fabric != nil {
			continue
		}
		key := likeness{p.roleOf(guid), fmt.Sprint(own[guid])}
		c := byLikeness[key]
		if c == nil {
			c = &class{role: key.role, seats: own[guid]}
			byLikeness[key] = c
			classes = append(classes, c)
		}
		c.ports = append(c.ports, guid)
	}
	for _, c := range classes {
		c.oneHost = p.isOneHost(c.ports)
	}
	return classes
}

func (p *Plan) isOneHost(guids []sa.GUID) bool {
	first := p.hostOf(guids[0])
	if first == "" {
		return len(guids) == 1 && guids[0] != partitions.AnyOther
	}
	return !slices.ContainsFunc(guids, func(guid sa.GUID) bool { return p.hostOf(guid) != first })
}

// A gainedPath says that one class can talk to the classes in peers for the first time, because the edit gives it
// a higher membership in the partition of seat.
type gainedPath struct {
	class int
	seat  seat
	peers bitset
}

// gainedPaths yields who can talk to whom for the first time after the edit. It looks only at classes of ports whose
// membership rises, which is enough: in every new pair, at least one port has gained membership in the partition that
// they share.
func (t *talk) gainedPaths(yield func(gainedPath) bool) {
	for i, c := range t.classes {
		if !slices.ContainsFunc(c.seats, seat.isRaised) {
			continue
		}
		known := t.newSet()
		for _, s := range c.seats {
			known.addAll(t.circles[s.circle].before.peersOf(s.before))
		}
		if c.oneHost {
			known.add(i)
		}
		for _, s := range c.seats {
			if !s.isRaised() {
				continue
			}
			peers := t.circles[s.circle].after.peersOf(s.after).without(known)
			if !peers.isEmpty() && !yield(gainedPath{i, s, peers}) {
				return
			}
		}
	}
}

// A contact records that the ports in who can talk to the ports in whom through one partition. Both are sets of indexes
// into talk.classes.
type contact struct {
	pkey      sa.PKey
	who, whom bitset
}

// contacts groups by partition the pairs of port classes that can talk, so that the report needs only a few
// sentences.
type contacts struct {
	talk *talk
	// byKey has at most two contacts for each partition, one for its full members and one for its limited members. The
	// keys sort by partition, and then put the full members first.
	byKey map[int]*contact
}

func (t *talk) newContacts() contacts { return contacts{t, map[int]*contact{}} }

// add records that a class of ports can talk to peers in the partition of s. Each partition gets one contact for its
// full members and one for its limited members.
func (c contacts) add(class int, s seat, peers bitset) {
	if peers.isEmpty() {
		return
	}
	key := 2*int(s.circle) + int(partitions.Full-s.after)
	if c.byKey[key] == nil {
		c.byKey[key] = &contact{c.talk.circles[s.circle].pkey, c.talk.newSet(), c.talk.newSet()}
	}
	c.byKey[key].who.add(class)
	c.byKey[key].whom.addAll(peers)
}

func (c contacts) list() []*contact {
	var list []*contact
	for _, key := range slices.Sorted(maps.Keys(c.byKey)) {
		list = append(list, c.byKey[key])
	}
	return list
}

// newPaths returns the sets of ports that can talk to each other after the edit, but could not before it.
func (t *talk) newPaths() []*contact {
	found := t.newContacts()
	for path := range t.gainedPaths {
		peers := path.peers
		if path.seat.after == partitions.Limited {
			// If a limited member can newly talk to a port that the edit makes a full member, that pair is reported
			// under the new full member. To avoid reporting it twice, only peers that were already full members are
			// kept here.
			circle := t.circles[path.seat.circle]
			peers = peers.within(circle.before.full)
		}
		found.add(path.class, path.seat, peers)
	}
	return found.list()
}

// portsOf returns the ports of some classes.
func (t *talk) portsOf(classes bitset) []sa.GUID {
	var guids []sa.GUID
	for i := range classes.all() {
		guids = append(guids, t.classes[i].ports...)
	}
	return guids
}

// classesWith returns the classes that pass a test.
func (t *talk) classesWith(test func(*class) bool) bitset {
	set := t.newSet()
	for i, c := range t.classes {
		if test(c) {
			set.add(i)
		}
	}
	return set
}
