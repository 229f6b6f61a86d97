package changes

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A comparison gathers the changes between two snapshots.
type comparison struct {
	before, after *subnet.Model
	only          Filter
	pkeys         []sa.PKey // the partitions to compare
	// missed has the ports and switches that were already lost before the earlier snapshot, as recorded by a History.
	missed lossIndex

	// In the lists below, a port of the later snapshot whose description names no host is given its former
	// description.
	stayed   []*subnet.Port           // the ports in both snapshots that the filter selects
	position map[sa.GUID]int          // each port's index in stayed
	left     []*subnet.Port           // the ports that are gone, even those that the filter leaves out
	came     []*subnet.Port           // the ports that are new or back, even those that the filter leaves out
	replaced map[sa.GUID]*predecessor // the port that each new port has replaced, by the new port's GUID

	drafts []*draft
	// ofPort and ofMaster have the changes that can explain why a port has left or joined a group: a change of
	// that port itself, and a restart or move of the master subnet manager.
	ofPort   map[sa.GUID]*draft
	ofMaster *draft
	// ofSwitch has the change that reports each lost switch, by the switch's GUID. The value is nil if the filter
	// leaves the switch out.
	ofSwitch map[sa.GUID]*draft
}

func compare(before, after *subnet.Model, only Filter, missed []Loss) *comparison {
	c := &comparison{
		before: before,
		after:  after,
		only:   only,
		pkeys:  subnet.PKeysOfEither(before, after),
		missed: indexLosses(missed),
		ofPort: map[sa.GUID]*draft{},
	}
	if only.PKey != 0 {
		c.pkeys = slices.DeleteFunc(c.pkeys, func(pkey sa.PKey) bool { return pkey != only.PKey.Full() })
	}
	c.matchPorts()
	c.findPredecessors()

	c.compareManagers()
	c.comparePresence()
	c.addReplacements()
	c.compareNames()
	c.comparePortLinks()
	c.compareCables()
	shifts := c.findShifts()
	c.compareMemberships(shifts)
	c.compareGroups(shifts)
	return c
}

// matchPorts sorts the ports into three lists: those in both snapshots (stayed), those that are gone (left), and those
// that are new (came). A port is in no list if the other snapshot lacks it but could not have shown it. Nor is a new
// port that the SM was still setting up, since its cable and its partitions are not known yet.
func (c *comparison) matchPorts() {
	c.position = make(map[sa.GUID]int, len(c.after.Ports))
	for _, port := range c.after.Ports {
		port = c.withFormerName(port)
		switch {
		case isMissing(port, c.before):
			if c.after.IsSettled(port.GUID) {
				c.came = append(c.came, port)
			}
		case port.GUID != 0 && c.before.Port(port.GUID) != nil && c.wants(port):
			c.position[port.GUID] = len(c.stayed)
			c.stayed = append(c.stayed, port)
		}
	}
	for _, port := range c.before.Ports {
		if isMissing(port, c.after) {
			c.left = append(c.left, port)
		}
	}
}

// isMissing reports whether a port is known not to be on the fabric of a model. That
// cannot be told from the output of the oldest ibnetdiscover, which has no port GUIDs.
func isMissing(port *subnet.Port, from *subnet.Model) bool {
	hasGUIDs := port.GUID != 0 && from.Port(0) == nil
	return hasGUIDs && from.Port(port.GUID) == nil && from.WouldShowPort(port)
}

// withFormerName returns a port of the later snapshot with its former node description, if its present one names no
// host. That happens while the host boots, when the port has its factory description.
func (c *comparison) withFormerName(port *subnet.Port) *subnet.Port {
	if subnet.HostOf(port.Node) != "" {
		return port
	}
	former := c.formerName(port.GUID)
	if former == "" {
		return port
	}
	named := *port
	named.Node = former
	return &named
}

// formerName returns the description that a port had before, or "" if that named no host.
func (c *comparison) formerName(guid sa.GUID) string {
	description := ""
	if was := c.before.Port(guid); was != nil {
		description = was.Node
	} else if loss := c.missed.of(guid); loss != nil {
		description = loss.Node
	}
	if subnet.HostOf(description) == "" {
		return ""
	}
	return description
}

func (c *comparison) wantsNode(description string) bool {
	return c.only.Nodes == nil || c.only.Nodes(description)
}

// wants reports whether a port passes the comparison's Filter. Its present or its former node description may match.
func (c *comparison) wants(port *subnet.Port) bool {
	if c.only.PKey != 0 && !c.mayBeIn(c.only.PKey, port.GUID) {
		return false
	}
	if c.wantsNode(port.Node) {
		return true
	}
	former := c.formerName(port.GUID)
	return former != "" && c.wantsNode(former)
}

// mayBeIn reports whether a port is, or may be, a member of a partition in either snapshot. A snapshot that does not
// have the port is ignored.
func (c *comparison) mayBeIn(pkey sa.PKey, guid sa.GUID) bool {
	return slices.ContainsFunc([]*subnet.Model{c.before, c.after}, func(m *subnet.Model) bool {
		return m.Port(guid) != nil && m.Standing(guid, pkey).Member != subnet.No
	})
}

// A shift is a port that differs between the two snapshots in whether it is a member of a partition, is a full member,
// or has joined the broadcast group. The difference may only be that one snapshot knows more than the other.
type shift struct {
	port    *subnet.Port
	was, is subnet.Standing
}

func (c *comparison) findShifts() map[sa.PKey][]shift {
	shifts := map[sa.PKey][]shift{}
	for _, pkey := range c.pkeys {
		for _, port := range c.stayedIn(pkey) {
			was, is := c.before.Standing(port.GUID, pkey), c.after.Standing(port.GUID, pkey)
			if was != is {
				shifts[pkey] = append(shifts[pkey], shift{port, was, is})
			}
		}
	}
	return shifts
}

// stayedIn returns the ports that are in both snapshots, and that at least one snapshot shows in the given partition or
// in its broadcast group. Only these ports need to be compared for that partition, which keeps the work small.
func (c *comparison) stayedIn(pkey sa.PKey) []*subnet.Port {
	var positions []int
	for _, m := range []*subnet.Model{c.before, c.after} {
		for _, port := range m.Members(pkey).Ports {
			if n, stayed := c.position[port.GUID]; stayed {
				positions = append(positions, n)
			}
		}
	}
	slices.Sort(positions)
	positions = slices.Compact(positions)
	ports := make([]*subnet.Port, len(positions))
	for i, n := range positions {
		ports[i] = c.stayed[n]
	}
	return ports
}

func (c *comparison) changes() []Change {
	changes := make([]Change, len(c.drafts))
	for i, d := range c.drafts {
		changes[i] = c.finish(d)
	}
	slices.SortFunc(changes, inOrder)
	return changes
}

func inOrder(a, b Change) int {
	switch {
	case a.Worse == b.Worse:
		return cmp.Or(slices.Index(Kinds, a.Kind)-slices.Index(Kinds, b.Kind), cmp.Compare(a.Message, b.Message))
	case a.Worse:
		return -1
	}
	return 1
}
