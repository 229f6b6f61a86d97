// Package changes says what has changed between two snapshots of a fabric. All effects of one cause are reported
// as one change. Something that only one of the two snapshots was able to show is not reported as a change.
package changes

import (
	"errors"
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
	PartitionGone     Kind = "partition_gone"
	GroupChanged      Kind = "group_changed"
	MembershipChanged Kind = "membership_changed"
	PortGone          Kind = "port_gone"
	PortReplaced      Kind = "port_replaced" // another GUID is on the same switch port
	LinkChanged       Kind = "link_changed"  // also used when a cable between switches disappears or appears
	PortMoved         Kind = "port_moved"
	LeftGroup         Kind = "left_group"
	PartitionNew      Kind = "partition_new"
	PortNew           Kind = "port_new" // also used for a new switch, together with its hosts' ports
	PortRenamed       Kind = "port_renamed"
	JoinedGroup       Kind = "joined_group"
)

// Kinds has every Kind, in the order in which changes are listed.
var Kinds = []Kind{
	SMChanged, SwitchGone, PartitionGone, GroupChanged, MembershipChanged, PortGone, PortReplaced,
	LinkChanged, PortMoved, LeftGroup, PartitionNew, PortNew, PortRenamed, JoinedGroup,
}

// A Change is one event on the fabric with all of its effects, such as a switch that failed and the ports that went
// with it. A watcher stores its JSON on disk.
type Change struct {
	Kind    Kind     `json:"kind"`
	Message string   `json:"message"`
	Hosts   []string `json:"hosts"`
	Worse   bool     `json:"worse"`
	PKeys   []string `json:"pkeys,omitempty"`
	Switch  string   `json:"switch,omitzero"` // the switch that went or came
	Ports   []Port   `json:"ports,omitempty"` // the host ports that the change affects

	// Time is when a History saw the change.
	Time time.Time `json:"time,omitzero"`
	// NewMaster says that the master subnet manager has restarted or moved.
	NewMaster bool `json:"-"`
	// NeedsKey says that the change can be seen only with the SA's key, so it must be kept from untrusted readers.
	NeedsKey bool `json:"-"`
}

// A Port is a host's port, with the switch port where it was last seen.
type Port struct {
	GUID       string `json:"guid"`
	Node       string `json:"node"`
	Switch     string `json:"switch,omitzero"`
	SwitchPort int    `json:"switch_port,omitzero"`
	// Replaces is the GUID of the adapter port that was cabled to the same switch port before this one.
	Replaces string `json:"replaces,omitzero"`
}

// A Filter narrows a comparison. The zero Filter leaves out nothing.
type Filter struct {
	PKey  sa.PKey                       // limits the comparison to this partition and its ports
	Nodes func(description string) bool // limits the comparison to the nodes for which it returns true
}

// ErrOtherFabric means that two snapshots have almost no node in common.
var ErrOtherFabric = errors.New("it shows another fabric: the two have no switch and few ports in common")

// Between returns the changes from one snapshot to a later one, those for the
// worse first. The only error is ErrOtherFabric.
func Between(before, after *subnet.Model, only Filter) ([]Change, error) {
	if !SameFabric(before, after) {
		return nil, ErrOtherFabric
	}
	return compare(before, after, only, nil).changes(), nil
}

// SameFabric reports whether two snapshots may show the same fabric: they share a switch or other Device, or about half
// of the ports of the smaller one. A few shared ports prove nothing, since any host can be moved to another fabric,
// even the host that takes the snapshots.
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
