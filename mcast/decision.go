package mcast

import "ipoib-agent/internal/base/finding"

// An Action is what is to be done about a group.
type Action string

// The actions.
const (
	Skip   Action = "skip"
	Wait   Action = "wait"
	Refuse Action = "refuse"
	Create Action = "create"
	Join   Action = "join"
)

// A Reason says why an action was chosen.
type Reason string

// The reasons for a decision about a group, in the order in which judge tests for them.
const (
	NotInfiniBand     Reason = "not_infiniband"
	ManagementOnly    Reason = "management_only"
	NoInterface       Reason = "no_interface"
	InterfaceDown     Reason = "interface_down"
	Unreadable        Reason = "unreadable"
	NoGUID            Reason = "no_guid"
	LinkDown          Reason = "link_down"
	NoSM              Reason = "no_sm"
	PKeyMissing       Reason = "pkey_missing"
	NoUmad            Reason = "no_umad"
	SATimeout         Reason = "sa_timeout"
	SAError           Reason = "sa_error"
	Pending           Reason = "pending"
	GroupAbsent       Reason = "group_absent"
	PortBelowMinimum  Reason = "port_below_minimum"
	PortTooSlow       Reason = "port_too_slow"
	GroupBelowMinimum Reason = "group_below_minimum"
	MTUTooSmall       Reason = "mtu_too_small"
	SARejected        Reason = "sa_rejected"
	Bypassed          Reason = "bypassed"
	OK                Reason = "ok"
)

// The reasons that apply to a whole host, and explain why no decision is made about any group.
const (
	NoDevice      Reason = "no_device"
	TooManyGroups Reason = "too_many_groups"
)

// A WarningCode names something that deserves attention but changes no decision.
type WarningCode string

// The warnings about an interface and its addresses.
const (
	NoCarrier          WarningCode = "no_carrier"
	DownWithAddress    WarningCode = "down_with_address"
	SendQueueStuck     WarningCode = "send_queue_stuck"
	ParentDown         WarningCode = "parent_down"
	AddressLost        WarningCode = "address_lost"
	NoAddress          WarningCode = "no_address"
	NoIPoIB            WarningCode = "no_ipoib"
	SharedSubnet       WarningCode = "shared_subnet"
	NeighbourTableFull WarningCode = "neighbour_table_full"
	BondDegraded       WarningCode = "bond_degraded"
)

// The warnings about a port.
const (
	PKeyLimited  WarningCode = "pkey_limited"
	LinkDegraded WarningCode = "link_degraded"
	Flapping     WarningCode = "flapping"
	PCIeDegraded WarningCode = "pcie_degraded"
	UnusedPort   WarningCode = "unused_port"
	UnknownRate  WarningCode = "unknown_rate"
)

// The warnings about a group.
const (
	SlowGroup      WarningCode = "slow_group"
	RateChosenBySA WarningCode = "rate_chosen_by_sa"
	GroupRecreated WarningCode = "group_recreated"
	GroupChanged   WarningCode = "group_changed"
	GroupDiffers   WarningCode = "group_differs"
)

// The warnings about the configuration, and about taking interfaces down under the setting enforce.
const (
	InvalidMinGroupRate WarningCode = "invalid_min_group_rate"
	UnmatchedGroup      WarningCode = "unmatched_group"
	UnmatchedDevice     WarningCode = "unmatched_device"
	EnforceContested    WarningCode = "enforce_contested"
	EnforceFailed       WarningCode = "enforce_failed"
)

// A Decision says what to do about a group, and why. It has codes for programs to read, and sentences for people.
type Decision struct {
	Action   Action            `json:"decision"`
	Reason   Reason            `json:"reason"`
	Member   *bool             `json:"member,omitempty"` // whether the port is in the group; nil if not known
	Message  string            `json:"message"`
	Hint     string            `json:"hint,omitempty"`
	Warnings []finding.Finding `json:"warnings,omitempty"`
	Notes    []string          `json:"notes,omitempty"` // remarks for the user that report no fault
}

// In reports whether the port is known to be in the group.
func (d *Decision) In() bool { return d.Member != nil && *d.Member }

// Out reports whether the port is known to be out of the group.
func (d *Decision) Out() bool { return d.Member != nil && !*d.Member }
