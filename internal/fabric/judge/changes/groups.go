package changes

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// compareGroups finds the broadcast groups that have changed, and the ports that have left or joined a group. If
// another change explains why a port left or joined, the port is reported as a part of that change.
func (c *comparison) compareGroups(shifts map[sa.PKey][]shift) {
	leftUnexplained := map[*subnet.Port][]sa.PKey{}
	joinedUnexplained := map[*subnet.Port][]sa.PKey{}
	for _, pkey := range c.pkeys {
		ofGroup := c.compareGroup(pkey)
		for _, s := range shifts[pkey] {
			port := s.port
			t := turnOf(s.was, s.is)
			switch {
			case t == added || t == removed:
				// The port has entered or left the partition. That is reported already, and explains why it has
				// joined or left the group.
			case becameNo(s.was.Joined, s.is.Joined):
				if cause := c.whyLeft(pkey, port, ofGroup); cause != nil {
					cause.left.add(pkey, port)
				} else {
					leftUnexplained[port] = append(leftUnexplained[port], pkey)
				}
			case becameYes(s.was.Joined, s.is.Joined):
				if cause := cmp.Or(c.ofPort[port.GUID], ofGroup); cause != nil {
					cause.joined.add(pkey, port)
				} else {
					joinedUnexplained[port] = append(joinedUnexplained[port], pkey)
				}
			}
		}
	}
	c.addByGroups(LeftGroup, "left", leftUnexplained)
	c.addByGroups(JoinedGroup, "joined", joinedUnexplained)
}

// whyLeft returns the change that explains why a port left a broadcast group, or nil. It may be a change of the port
// itself, the change of the group (ofGroup), or a restart or move of the SM. If both the group and the SM changed, the
// group's change is the cause only if the group is gone or now refuses the port.
func (c *comparison) whyLeft(pkey sa.PKey, port *subnet.Port, ofGroup *draft) *draft {
	group, _ := c.after.Group(pkey)
	switch {
	case c.ofPort[port.GUID] != nil:
		return c.ofPort[port.GUID]
	case ofGroup != nil && (c.ofMaster == nil || group == nil || group.Refuses(port) != ""):
		return ofGroup
	}
	return c.ofMaster
}

// addByGroups adds one change for all ports that left, or joined, the same set of groups. A port often leaves several
// groups at once, because an interface that goes down takes its child interfaces down too.
func (c *comparison) addByGroups(kind Kind, verb string, pkeys map[*subnet.Port][]sa.PKey) {
	changed := items.Keep(c.stayed, func(port *subnet.Port) bool { return pkeys[port] != nil })
	for _, ports := range items.GroupBy(changed, func(port *subnet.Port) string { return fmt.Sprint(pkeys[port]) }) {
		groups := pkeys[ports[0]]
		d := c.add(kind, kind == LeftGroup, ports, "%s %s %s", c.describe(ports), verb, groupsOf(groups))
		d.pkeys = groups
	}
}

// compareGroup adds and returns a change if a partition's broadcast group has appeared, is gone, or has another rate,
// MTU, Q_Key or SL. It returns nil otherwise, and also if a snapshot does not show whether there is a group, or if the
// Filter leaves the partition out. A different multicast LID does not count, since the SM assigns the LIDs anew each
// time it starts.
func (c *comparison) compareGroup(pkey sa.PKey) *draft {
	was, hadGroup := c.before.Group(pkey)
	is, hasGroup := c.after.Group(pkey)
	var d *draft
	switch {
	case hadGroup == subnet.Unknown || hasGroup == subnet.Unknown || !c.wantsPartition(pkey):
		return nil
	case was == nil && is == nil:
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
	if c.only.Nodes == nil {
		return true
	}
	return slices.ContainsFunc(c.stayed, func(port *subnet.Port) bool { return c.mayBeIn(pkey, port.GUID) })
}
