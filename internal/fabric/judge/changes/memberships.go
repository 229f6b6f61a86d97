package changes

import (
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A turn is how a port's membership of a partition has changed. The zero turn is no change.
type turn struct {
	words string
	worse bool
}

var (
	added   = turn{"gained membership of", false}
	removed = turn{"lost membership of", true}
	demoted = turn{"lost full membership of", true}
	// A promotion counts as a change for the worse, because a limited member that becomes full can talk to all the
	// limited members from which it was kept apart.
	promoted = turn{"gained full membership of", true}
	// addedOrPromoted is the turn of a port that has become a full member, when it is not known whether the port was a
	// limited member before or was not in the partition at all.
	addedOrPromoted = turn{"gained full membership of", false}
)

func turnOf(was, is subnet.Standing) turn {
	switch {
	case becameYes(was.Member, is.Member):
		return added
	case becameNo(was.Member, is.Member):
		return removed
	case becameYes(was.Full, is.Full) && was.Member == subnet.Yes:
		return promoted
	case becameYes(was.Full, is.Full):
		return addedOrPromoted
	case becameNo(was.Full, is.Full):
		return demoted
	}
	return turn{}
}

func becameYes(was, is subnet.Answer) bool { return was == subnet.No && is == subnet.Yes }
func becameNo(was, is subnet.Answer) bool  { return was == subnet.Yes && is == subnet.No }

// A membershipChange says how one port's membership of one partition has changed.
type membershipChange struct {
	turn
	pkey sa.PKey
}

// Memberships are the partitions that a port was in when it was last seen.
type Memberships struct {
	// PKeys has the membership bit set where the port was known to be a full member.
	PKeys subnet.PKeyTable `json:"pkeys,omitempty"`
	// IsWholeTable says that PKeys is the port's complete P_Key table. The port was then in no other partition, and was
	// a limited member wherever the membership bit is not set.
	IsWholeTable bool `json:"whole_table,omitzero"`
}

func membershipsOf(m *subnet.Model, guid sa.GUID) Memberships {
	if table := m.Table(guid); table != nil {
		return Memberships{PKeys: table, IsWholeTable: true}
	}
	var known Memberships
	for _, p := range slices.Concat(m.Partitions, m.Foreign) {
		s := m.Standing(guid, p.PKey)
		switch {
		case s.Full == subnet.Yes:
			known.PKeys = append(known.PKeys, p.PKey.Full())
		case s.Belongs():
			known.PKeys = append(known.PKeys, p.PKey.Base())
		}
	}
	return known
}

func (m Memberships) standing(pkey sa.PKey) subnet.Standing {
	var s subnet.Standing
	if isIn := m.PKeys.IsIn(pkey); isIn || m.IsWholeTable {
		s.Member = subnet.AnswerOf(isIn)
	}
	if isFull := m.PKeys.IsFull(pkey); isFull || m.IsWholeTable {
		s.Full = subnet.AnswerOf(isFull)
	}
	return s
}

// changesSince returns how the memberships of a port in the later snapshot differ from had, the earlier memberships
// of that port or of the port that it replaced.
func (c *comparison) changesSince(had Memberships, port *subnet.Port) []membershipChange {
	var pkeys []sa.PKey
	for _, key := range slices.Concat(had.PKeys, membershipsOf(c.after, port.GUID).PKeys) {
		if key.Base() != 0 && (c.only.PKey == 0 || key.Base() == c.only.PKey.Base()) {
			pkeys = append(pkeys, key.Full())
		}
	}
	slices.Sort(pkeys)
	var found []membershipChange
	for _, pkey := range slices.Compact(pkeys) {
		if t := turnOf(had.standing(pkey), c.after.Standing(port.GUID, pkey)); t != (turn{}) {
			found = append(found, membershipChange{t, pkey})
		}
	}
	return found
}

// compareMemberships adds the changes of partition membership and of the P_Key in slot 0. It compares the memberships
// of the ports in both snapshots, and of the ports that were lost earlier and have now come back.
func (c *comparison) compareMemberships(shifts map[sa.PKey][]shift) {
	ports := map[membershipChange][]*subnet.Port{}
	for _, pkey := range c.pkeys {
		for _, s := range shifts[pkey] {
			if t := turnOf(s.was, s.is); t != (turn{}) {
				change := membershipChange{t, pkey}
				ports[change] = append(ports[change], s.port)
			}
		}
	}
	for _, port := range c.came {
		if loss := c.missed.of(port.GUID); loss != nil {
			for _, change := range c.changesSince(loss.Memberships, port) {
				ports[change] = append(ports[change], port)
			}
		}
	}
	for change, ports := range ports {
		c.addMembershipChange(change, ports)
	}
	c.compareSlots()
}

// addMembershipChange adds a change for ports whose membership of a partition has changed in the same way. It reports
// the partition as new if they have entered it and it had no member before, not even among the ports that were lost
// earlier. It reports the partition as gone if they have left it and it now has no member. So a partition whose hosts
// are all switched off is not gone, and is not new when they return.
func (c *comparison) addMembershipChange(change membershipChange, ports []*subnet.Port) {
	pkey := change.pkey
	stayed := func(port *subnet.Port) bool { return c.before.Port(port.GUID) != nil }
	var d *draft
	switch {
	case change.turn == added && isEmpty(c.before, pkey) && !c.missed.pkeys[pkey]:
		d = c.add(PartitionNew, false, ports, "the partition %v is new, with %s", pkey, c.describe(ports))
	case change.turn == removed && isEmpty(c.after, pkey) && slices.ContainsFunc(ports, stayed):
		d = c.add(PartitionGone, true, ports, "the partition %v is gone, with %s", pkey, c.describe(ports))
	default:
		d = c.add(MembershipChanged, change.worse, ports, "%s %s %v", c.describe(ports), change.words, pkey)
		if change.turn == removed && c.wentOutOfView(pkey) && !c.after.ShowsIn(pkey, subnet.AllMembers) {
			d.Message += ", so that partition can no longer be seen from there, and may be gone"
		}
	}
	d.pkeys = []sa.PKey{pkey}
}

// isEmpty reports whether a partition is known to have no port on the fabric.
func isEmpty(m *subnet.Model, pkey sa.PKey) bool {
	return len(m.Members(pkey).Ports) == 0 && m.ShowsIn(pkey, subnet.AllMembers)
}

// wentOutOfView reports whether the asking port has left a partition between the two snapshots.
func (c *comparison) wentOutOfView(pkey sa.PKey) bool {
	return c.before.From.IsIn(pkey) && !c.after.From.IsIn(pkey)
}

// compareSlots adds a change for the ports that now have a different partition in slot 0 of their P_Key tables. That
// moves ib0, and the traffic of most RDMA libraries, to that partition. It covers only ports that are members of both
// partitions in both snapshots, since a gained or lost membership is reported as a change of its own.
func (c *comparison) compareSlots() {
	type move struct{ from, to sa.PKey }
	moveOf := func(port *subnet.Port) move {
		return move{c.before.Slot0(port.GUID).Full(), c.after.Slot0(port.GUID).Full()}
	}
	moved := items.Keep(c.stayed, func(port *subnet.Port) bool {
		m := moveOf(port)
		if m.from == m.to || m.from.Base() == 0 || m.to.Base() == 0 {
			return false
		}
		wanted := c.only.PKey == 0 || c.only.PKey.Full() == m.from || c.only.PKey.Full() == m.to
		return wanted && c.before.Table(port.GUID).IsIn(m.to) && c.after.Table(port.GUID).IsIn(m.from)
	})
	for _, ports := range items.GroupBy(moved, moveOf) {
		m := moveOf(ports[0])
		d := c.add(MembershipChanged, true, ports, "slot 0 of %s changed from %v to %v", c.describe(ports), m.from, m.to)
		d.pkeys = []sa.PKey{m.from, m.to}
		d.NeedsKey = true
	}
}
