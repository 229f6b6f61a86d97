// Package mcast decides what a port should do about an IPoIB broadcast group.
// Decide is a pure function: it is given facts, and does no I/O.
package mcast

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// BroadcastMGID returns a partition's IPv4 broadcast group, of link-local
// scope (RFC 4391, section 4).
func BroadcastMGID(pkey sa.PKey) sa.GID {
	return sa.GID{0xff, 0x12, 0x40, 0x1b, byte(pkey.Full() >> 8), byte(pkey), 12: 0xff, 0xff, 0xff, 0xff}
}

// A PortID names a port on its host.
type PortID struct {
	Device string
	Number int
}

func (id PortID) String() string { return fmt.Sprintf("%s/%d", id.Device, id.Number) }

// Compare orders ports by the length of the device's name, then by that name, then by port number. So mlx5_2 comes
// before mlx5_10.
func (id PortID) Compare(other PortID) int {
	return cmp.Or(
		cmp.Compare(len(id.Device), len(other.Device)),
		cmp.Compare(id.Device, other.Device),
		cmp.Compare(id.Number, other.Number))
}

// InfiniBand is the value of Port.LinkLayer for the only ports that have an SA. Omni-Path ports have this value too.
const InfiniBand = "InfiniBand"

// A State is a port's logical state.
type State uint8

// A link that is up waits in Init and Armed for an SM to make it Active.
const (
	Down State = iota + 1
	Init
	Armed
	Active
)

// A Port is what a host knows of one of its ports without asking the SA.
type Port struct {
	PortID
	LinkLayer  string
	State      State
	PhysState  string // such as "Polling" or "LinkUp"
	GID        sa.GID
	LID, SMLID uint16
	SMSL       uint8
	Gbps       float64   // the speed that the port reports, even if no Rate has that speed
	Link       rate.Link // zero if not known
	Virtual    bool      // an SR-IOV virtual function
	OmniPath   bool

	// ManagementOnly marks a port that carries subnet management and nothing else, as the planes of a ConnectX-8 do.
	// Such a port cannot carry IPoIB, so the agent skips it.
	ManagementOnly bool
	// NVSwitchBridge marks a port through which an HGX B200 or B300 manages its own
	// NVSwitches. Such a port is ManagementOnly too.
	NVSwitchBridge bool
	// RateDoubt says why the link may be faster than Gbps and Link tell. If it is set, the agent does not take the port
	// to be too slow for a group, and leaves it to the SA to refuse the join.
	RateDoubt string

	// Unreadable is the text of the error, if reading the port failed and left the fields above incomplete.
	Unreadable string
	// RateUnreadable is the text of the error, if reading the port's rate failed and left Gbps and Link zero. It is
	// separate from Unreadable because some decisions do not need the rate.
	RateUnreadable string
	// UnreadableHint tells the user how to fix a failed read of the port. It is set only if the cause is known to be
	// something other than the adapter; otherwise a general hint is shown.
	UnreadableHint string
}

// Rate returns the port's rate, or 0 if it is not one that we know.
func (p *Port) Rate() rate.Rate {
	r, _ := rate.FromGbps(p.Gbps)
	return r
}

// An Interface is the IPoIB interface that uses a group.
type Interface struct {
	Name       string // empty if no interface uses the group
	Up         bool
	NoCarrier  bool
	Held       bool   // down because the agent took it down
	MTU        int    // in bytes; 0 if not known
	Mode       string // "datagram" or "connected"; empty if not known
	Unreadable string

	// UnreadableHint tells the user how to fix a failed read of the interface. It is set only if the cause is known to
	// be something other than the adapter; otherwise a general hint is shown.
	UnreadableHint string
}

// An Answer holds the outcome of the requests to the SA about one group. The zero Answer means that the SA has not been
// asked yet.
type Answer struct {
	Err     error      // the error, if the query to the SA failed
	Absent  bool       // the SA said that there is no such group
	Group   *sa.Member // the group, if the SA returned it
	Member  bool
	PortMTU sa.MTU // the port's MTU, which is queried only to explain or predict a refused Set; otherwise zero

	// These tell the result of a Set, if one was sent: the port joined the group, it also created the group, or
	// the SA refused.
	Joined, Created bool
	Rejected        error
}

// Peers counts an interface's entries in the kernel's IP neighbour table: those that have answered, and those whose
// address resolution is incomplete or has failed.
type Peers struct {
	Answering int `json:"answering,omitempty"`
	Silent    int `json:"silent,omitempty"`
}

// Facts holds everything that has been observed about one group and its port, as the input of Decide.
type Facts struct {
	Port            Port
	PKey            sa.PKey // the group's P_Key, with the membership bit; 0 if the port has no group to join
	MGID            sa.GID
	Interface       Interface
	PKeys           []sa.PKey // the port's P_Key table
	PKeysUnreadable string
	Answer          Answer
	KernelMayRetry  bool // the join was so recent that the interface may not have carrier yet
	Overdue         bool // the group has vanished, and the wait for another host to create it again is over
	Needed          bool // the port is the host's only one, or the interface has an address or is in a bond
	CarriesAddress  bool // an IP address depends on an interface of the group that has no carrier

	SiblingKeys []sa.PKey         // the P_Keys of the host's other ports; they affect hints, not decisions
	Alias       sa.GUID           // the interface's GUID, if it is not the port's own
	Peers       *Peers            // the neighbours of the group's interfaces; nil if they are not known
	Memory      Memory            // the group as it was last seen
	Past        Past              // earlier events that the running daemon has seen but does not save
	Noticed     []finding.Finding // findings made outside this package about the port or the interface
}

// MemberGID returns the PortGID of the interface's membership of its group: the port's GID, or that of the
// interface's alias GUID.
func (f *Facts) MemberGID() sa.GID {
	return sa.NewGID(f.Port.GID.Prefix(), cmp.Or(f.Alias, f.Port.GID.GUID()))
}

// The two kinds of member of a partition. Two limited members cannot talk to each other.
const (
	Full    = "full"
	Limited = "limited"
)

// Membership returns Full or Limited, as the port's P_Key table gives it for the group's partition. It returns "" if
// the port is not Active, is not in the partition, or has only the limited key in a table that was not read whole.
func (f *Facts) Membership() string {
	switch {
	case f.Port.State < Active:
		return ""
	case f.fullMember():
		return Full
	case f.limitedMember() && f.PKeysUnreadable == "": // if a part of the table was not read, the full key may be there
		return Limited
	default:
		return ""
	}
}

// Unanswered reports whether the port is a limited member that has tried to reach IP neighbours, and none of them
// answers.
func (f *Facts) Unanswered() bool {
	return f.Membership() == Limited && f.Peers != nil && f.Peers.Silent > 0 && f.Peers.Answering == 0
}

// fullMember reports whether the port's P_Key table has the group's P_Key with full membership. Unused slots of the
// table read 0x0000 or 0x8000, so a P_Key whose low 15 bits are 0 never counts.
func (f *Facts) fullMember() bool {
	return f.PKey.Base() != 0 && slices.Contains(f.PKeys, f.PKey.Full())
}

func (f *Facts) limitedMember() bool {
	return f.PKey.Base() != 0 && slices.Contains(f.PKeys, f.PKey.Base())
}

// A Problem is an error that carries a reason code, and a hint on how the user can fix it.
type Problem struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

func (p *Problem) Error() string { return p.Message }
