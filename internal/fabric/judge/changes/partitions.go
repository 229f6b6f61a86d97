package changes

import (
	"fmt"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func (c *comparison) comparePartitions() {
	c.inferRestart()
	left, joined := map[*subnet.Port][]sa.PKey{}, map[*subnet.Port][]sa.PKey{} // for no known cause
	for _, pkey := range c.pkeys {
		ofGroup, byTurn := c.compareGroup(pkey), map[turn][]*subnet.Port{}
		for _, port := range c.stayed {
			was, is := c.before.standing(pkey, port.GUID), c.after.standing(pkey, port.GUID)
			t := turnOf(was, is)
			if t != (turn{}) {
				byTurn[t] = append(byTurn[t], port)
			}
			switch {
			case t == added || t == removed: // which explains the rest
			case went(was.joined, is.joined, subnet.No):
				if cause := c.whyLeft(pkey, port, ofGroup); cause != nil {
					cause.left.add(pkey, port)
				} else {
					left[port] = append(left[port], pkey)
				}
			case went(was.joined, is.joined, subnet.Yes):
				if cause := c.whyJoined(port, ofGroup); cause != nil {
					cause.joined.add(pkey, port)
				} else {
					joined[port] = append(joined[port], pkey)
				}
			}
		}
		for t, ports := range byTurn {
			d := c.add(MembershipChanged, t.worse, ports, "%s %s %v", c.hostsOf(ports), t.words, pkey)
			if d.pkeys = []sa.PKey{pkey}; t == removed && !c.after.From.IsIn(pkey) {
				d.Message += ", so that partition can no longer be seen from there, and may be gone"
			}
		}
	}
	c.addByGroups(LeftGroup, "left", left)
	c.addByGroups(JoinedGroup, "joined", joined)
}

// A turn is a change of a port's membership in a partition. The zero turn is none.
type turn struct {
	words string
	worse bool
}

var (
	added    = turn{"gained membership of", false}
	removed  = turn{"lost membership of", true}
	promoted = turn{"gained full membership of", false}
	demoted  = turn{"lost full membership of", true}
)

func turnOf(was, is standing) turn {
	switch {
	case went(was.member, is.member, subnet.Yes):
		return added
	case went(was.member, is.member, subnet.No):
		return removed
	case went(was.full, is.full, subnet.Yes):
		return promoted
	case went(was.full, is.full, subnet.No):
		return demoted
	}
	return turn{}
}

// whyLeft returns the change that made a port leave a group, or nil. If the SM
// restarted and the new group would admit the port, that is the restart, not the group.
func (c *comparison) whyLeft(pkey sa.PKey, port *subnet.Port, ofGroup *draft) *draft {
	group := c.after.groups[pkey]
	switch {
	case c.ofPort[port.GUID] != nil:
		return c.ofPort[port.GUID]
	case ofGroup != nil && (c.ofMaster == nil || group == nil || group.Refuses(port) != ""):
		return ofGroup
	}
	return c.ofMaster
}

func (c *comparison) whyJoined(port *subnet.Port, ofGroup *draft) *draft {
	if ofPort := c.ofPort[port.GUID]; ofPort != nil {
		return ofPort
	}
	return ofGroup
}

// addByGroups adds one change for all ports that left, or joined, the same
// groups. An interface that goes down takes its children along.
func (c *comparison) addByGroups(kind Kind, verb string, pkeys map[*subnet.Port][]sa.PKey) {
	alike := map[string][]*subnet.Port{}
	for _, port := range c.stayed {
		if pkeys[port] != nil {
			key := fmt.Sprint(pkeys[port])
			alike[key] = append(alike[key], port)
		}
	}
	for _, ports := range alike {
		groups := pkeys[ports[0]]
		c.add(kind, kind == LeftGroup, ports, "%s %s %s", c.hostsOf(ports), verb, groupsOf(groups)).pkeys = groups
	}
}

// compareGroup returns nil if the group is as it was. Another multicast LID is
// no change: the SM hands them out anew at each start.
func (c *comparison) compareGroup(pkey sa.PKey) (d *draft) {
	was, wasKnown := c.before.groups[pkey]
	is, isKnown := c.after.groups[pkey]
	switch {
	case !wasKnown || !isKnown || was == nil && is == nil || !c.wantsPartition(pkey):
		return nil
	case is == nil:
		d = c.add(GroupChanged, true, nil, "the group of %v is gone", pkey)
	case was == nil:
		d = c.add(GroupChanged, false, nil, "%v now has a group, at %v with MTU %v", pkey, is.Rate, is.MTU)
	default:
		var diff differences
		diff.note("rate", was.Rate, is.Rate)
		diff.note("MTU", was.MTU, is.MTU)
		diff.note("Q_Key", fmt.Sprintf("%#04x", was.QKey), fmt.Sprintf("%#04x", is.QKey))
		diff.note("SL", was.SL, is.SL)
		if diff == nil {
			return nil
		}
		worse := is.Rate.Below(was.Rate) || is.MTU.Below(was.MTU) || is.QKey != was.QKey
		d = c.add(GroupChanged, worse, nil, "the group of %v changed its %v", pkey, diff)
	}
	d.pkeys = []sa.PKey{pkey}
	return d
}

func (c *comparison) wantsPartition(pkey sa.PKey) bool {
	for _, port := range c.stayed {
		if c.mayBeIn(pkey, port.GUID) {
			return true
		}
	}
	return c.only.Nodes == nil
}
