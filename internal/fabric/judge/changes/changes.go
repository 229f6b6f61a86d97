// Package changes says what has changed between two snapshots of a fabric. One
// cause is one change, and what only one of the two could see is no change.
package changes

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Kind says what has changed.
type Kind string

// The kinds of change.
const (
	SMChanged         Kind = "sm_changed"
	SwitchGone        Kind = "switch_gone"
	GroupChanged      Kind = "group_changed"
	MembershipChanged Kind = "membership_changed"
	PortGone          Kind = "port_gone"
	LinkChanged       Kind = "link_changed" // also a cable between switches that went or came
	PortMoved         Kind = "port_moved"
	LeftGroup         Kind = "left_group"
	PortNew           Kind = "port_new" // also a switch, with its hosts
	JoinedGroup       Kind = "joined_group"
)

// Kinds has every Kind, in the order in which changes are listed.
var Kinds = []Kind{SMChanged, SwitchGone, GroupChanged, MembershipChanged, PortGone, LinkChanged, PortMoved, LeftGroup, PortNew, JoinedGroup}

// A Change is one cause, with all that came of it.
type Change struct {
	Kind    Kind     `json:"kind"`
	Message string   `json:"message"`
	Hosts   []string `json:"hosts"`
	Worse   bool     `json:"worse"`
	PKeys   []string `json:"pkeys,omitempty"`
	Switch  string   `json:"switch,omitzero"` // the one that went or came
	Ports   []Port   `json:"ports,omitempty"` // of the hosts

	// Time is when a History saw the change.
	Time time.Time `json:"time,omitzero"`
	// NewMaster says that the master subnet manager has restarted or moved.
	NewMaster bool `json:"-"`
}

// A Port is a host's port, with the switch port where it was last seen.
type Port struct {
	GUID       string `json:"guid"`
	Node       string `json:"node"`
	Switch     string `json:"switch,omitzero"`
	SwitchPort int    `json:"switch_port,omitzero"`
}

// A Filter narrows a comparison. The zero Filter leaves out nothing.
type Filter struct {
	PKey  sa.PKey                       // only this partition, and its ports
	Nodes func(description string) bool // only these nodes
}

// ErrOtherFabric means that two snapshots have almost no node in common.
var ErrOtherFabric = errors.New("it shows another fabric: the two have no switch and few ports in common")

// A comparison gathers the changes between two snapshots.
type comparison struct {
	before, after *sight
	only          Filter
	pkeys         []sa.PKey      // the partitions to compare
	stayed        []*subnet.Port // the wanted ports that are in both, as they are now

	drafts []*draft
	// These drafts explain why a port has left or joined a group.
	ofPort   map[sa.GUID]*draft
	ofMaster *draft
}

// Between returns the changes from one snapshot to a later one, those for the
// worse first. The only error is ErrOtherFabric.
func Between(before, after *subnet.Model, only Filter) ([]Change, error) {
	c, err := compare(newSight(before), newSight(after), only)
	if err != nil {
		return nil, err
	}
	return c.changes(), nil
}

func compare(before, after *sight, only Filter) (*comparison, error) {
	if !SameFabric(before.Model, after.Model) {
		return nil, ErrOtherFabric
	}
	c := &comparison{before: before, after: after, only: only, ofPort: map[sa.GUID]*draft{}}
	c.pkeys = slices.DeleteFunc(pkeysOf(before, after), func(pkey sa.PKey) bool {
		return only.PKey != 0 && pkey != only.PKey.Full()
	})
	for _, port := range after.Ports {
		if before.Port(port.GUID) != nil && c.wants(port) {
			c.stayed = append(c.stayed, port)
		}
	}
	c.compareManagers()
	c.compareTopology()
	c.comparePartitions()
	return c, nil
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

// SameFabric reports whether two snapshots may be of one fabric. A few ports in
// common prove nothing, since a host can be moved, and so can the one that looks.
func SameFabric(a, b *subnet.Model) bool {
	if slices.ContainsFunc(a.Devices, func(d subnet.Device) bool { return b.Device(d.NodeGUID) != nil }) {
		return true
	}
	common := 0
	for _, port := range a.Ports {
		if port.GUID != a.From.GUID && b.Port(port.GUID) != nil {
			common++
		}
	}
	return 2*common >= min(len(a.Ports), len(b.Ports))-1
}

// pkeysOf returns the partitions of either snapshot, in order.
func pkeysOf(a, b *sight) []sa.PKey {
	pkeys := slices.AppendSeq(slices.Collect(maps.Keys(a.standings)), maps.Keys(b.standings))
	slices.Sort(pkeys)
	return slices.Compact(pkeys)
}

func (c *comparison) wantsNode(description string) bool {
	return c.only.Nodes == nil || c.only.Nodes(description)
}

func (c *comparison) wants(port *subnet.Port) bool {
	return c.wantsNode(port.Node) && (c.only.PKey == 0 || c.mayBeIn(c.only.PKey.Full(), port.GUID))
}

// mayBeIn reports whether a port may be a member of a partition, in a snapshot that has the port.
func (c *comparison) mayBeIn(pkey sa.PKey, guid sa.GUID) bool {
	return slices.ContainsFunc([]*sight{c.before, c.after}, func(s *sight) bool {
		return s.Port(guid) != nil && s.standing(pkey, guid).member != subnet.No
	})
}
