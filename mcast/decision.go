package mcast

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

// The reasons, in the order in which they are tried.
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

// NoDevice is the reason why a whole host has nothing to decide about.
const NoDevice Reason = "no_device"

// A WarningCode names something that deserves attention but changes no decision.
type WarningCode string

// The warnings.
const (
	SlowGroup           WarningCode = "slow_group"
	RateChosenBySA      WarningCode = "rate_chosen_by_sa"
	PKeyLimited         WarningCode = "pkey_limited"
	UnknownRate         WarningCode = "unknown_rate"
	NoCarrier           WarningCode = "no_carrier"
	InvalidMinGroupRate WarningCode = "invalid_min_group_rate"
	NoIPoIB             WarningCode = "no_ipoib"
	PCIeDegraded        WarningCode = "pcie_degraded"
	EnforceContested    WarningCode = "enforce_contested"
	EnforceFailed       WarningCode = "enforce_failed"
	GroupRecreated      WarningCode = "group_recreated"
	GroupChanged        WarningCode = "group_changed"
	GroupDiffers        WarningCode = "group_differs"
	LinkDegraded        WarningCode = "link_degraded"
	SharedSubnet        WarningCode = "shared_subnet"
	UnmatchedGroup      WarningCode = "unmatched_group"
	UnmatchedDevice     WarningCode = "unmatched_device"
	NoAddress           WarningCode = "no_address"
	BondDegraded        WarningCode = "bond_degraded"
	UnusedPort          WarningCode = "unused_port"
	Flapping            WarningCode = "flapping"
	NeighbourTableFull  WarningCode = "neighbour_table_full"
)

// A Warning rides beside a decision.
type Warning struct {
	Code    WarningCode `json:"code"`
	Message string      `json:"message"`
	Hint    string      `json:"hint,omitempty"`
}

// A Decision is what to do about a group, and why, for programs and for people.
type Decision struct {
	Action   Action    `json:"decision"`
	Reason   Reason    `json:"reason"`
	Member   *bool     `json:"member,omitempty"` // nil while it is not known
	Message  string    `json:"message"`
	Hint     string    `json:"hint,omitempty"`
	Warnings []Warning `json:"warnings,omitempty"`
	Notes    []string  `json:"notes,omitempty"` // worth knowing, but no fault
}

// In reports whether the port is known to be in the group.
func (d *Decision) In() bool { return d.Member != nil && *d.Member }

// Out reports whether the port is known to be out of the group.
func (d *Decision) Out() bool { return d.Member != nil && !*d.Member }
