// Package expect judges a fabric against what it should be: an expect file, or its
// short form, a list of hosts. It also finds the ports that such a file names, and
// writes the file that a fabric meets.
package expect

import (
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// The codes of the faults that put a host on a drain list.
const (
	Absent         = "absent"
	PortMissing    = "port_missing"
	PortSlow       = "port_slow"
	NotInPartition = "not_in_partition"
	NotFull        = "not_full"
	Slot0Differs   = "slot0_differs"
	NoGroup        = "no_group"
	PortTooSlow    = "port_too_slow"
	MTUTooSmall    = "mtu_too_small"
	NotJoined      = "not_joined"
)

// The codes of the other faults. Package isolation gives the first two.
const (
	NotIsolated           = "not_isolated"
	IsolationUnprotected  = "isolation_unprotected"
	UnexpectedMember      = "unexpected_member"
	UnexpectedFull        = "unexpected_full"
	UnexpectedPartition   = "unexpected_partition"
	RailsCrossed          = "rails_crossed"
	GroupBelowMinimum     = "group_below_minimum"
	GroupMTUTooSmall      = "group_mtu_too_small"
	SwitchesMissing       = "switches_missing"
	SwitchLinksMissing    = "switch_links_missing"
	SubnetManagersMissing = "subnet_managers_missing"
)

// Why something cannot be judged.
const (
	MayBeHidden  = "may_be_hidden"  // the source does not show it
	MayBeUnnamed = "may_be_unnamed" // it is not known which ports a name stands for
	NoAnswer     = "no_answer"      // the SA's answer is missing or out of date
	Ambiguous    = "ambiguous"      // the file says two things of one port, by its GUID and by its name
)

// A Question says what a fabric should be. File, Hosts or both are set.
type Question struct {
	File *expectfile.File

	// Hosts is the short form of an expect file: a plain list of hosts. Each of them must have a port in the group
	// of PKey or, if PKey is 0, in any group. If PKey is not 0, it also limits the partitions of File that are
	// judged to that one.
	Hosts []string
	PKey  sa.PKey

	// Only limits the verdict to some hosts, as --node does. Nil means all.
	Only func(host string) bool

	// Earlier and Lost may be nil. They tell where a port was last seen, and whose
	// a port is that has lost its name. Lost has the ports that a watcher misses.
	Earlier *subnet.Model
	Lost    []Port
}

// A Verdict says how a fabric differs from what it should be.
type Verdict struct {
	Unmet    []Entry `json:"unmet"`
	Unjudged []Entry `json:"unjudged"`

	// Notes tells of things that the snapshot cannot show, and that the expect file does not demand explicitly.
	// Unlike the entries of Unjudged, they do not change the verdict.
	Notes []finding.Finding `json:"-"`

	// Outcomes has those of the Question's Hosts that are not known to have IPoIB.
	Outcomes []Outcome `json:"-"`
}

// An Entry is one cause. If it is unjudged, its Code is the fault that could not be
// ruled out, its Severity is Unknown, and its Hint says what would show it.
type Entry struct {
	finding.Finding
	Reason string   `json:"reason,omitempty"` // why it is unjudged, such as MayBeHidden
	Hosts  []string `json:"hosts"`            // single names; never nil
	PKey   string   `json:"pkey,omitempty"`   // such as "0x8010"
	Ports  []Port   `json:"ports"`            // never nil

	// Drain has those of Hosts that this entry puts on a drain list.
	Drain []string `json:"drain,omitempty"`

	// AtLeast is set, and Hosts is empty, if so many hosts have the fault, but it cannot
	// be told which. An unjudged entry with the same Code then names the candidates.
	AtLeast int `json:"at_least,omitzero"`
	// Also has the codes of the faults that follow from this cause, and so have no entry.
	Also []string `json:"also,omitempty"`
}

// HostCount returns how many hosts are known to be concerned.
func (e *Entry) HostCount() int { return max(len(e.Hosts), e.AtLeast) }

// A Port is a host's port in an Entry. For a port that is gone from the fabric, some fields may be empty, and the
// switch fields say where the port was last seen.
type Port struct {
	Host       string `json:"host,omitempty"`
	Adapter    string `json:"adapter,omitempty"`
	Number     int    `json:"port,omitzero"`
	GUID       string `json:"guid,omitempty"`
	Switch     string `json:"switch,omitempty"`
	SwitchGUID string `json:"switch_guid,omitempty"`
	SwitchPort int    `json:"switch_port,omitzero"`
}

// An Outcome says why an expected host has no IPoIB, or may have none.
type Outcome struct {
	Host      string // as it was expected
	Reason    string // the code of a fault or, if Uncertain, why it cannot be judged
	Uncertain bool
	LastSeen  []Port // of a host that is absent
}

// Severity returns the exit code of the verdict.
func (v *Verdict) Severity() finding.Severity {
	worst := finding.OK
	if len(v.Unjudged) > 0 {
		worst = finding.Unknown
	}
	for _, entry := range v.Unmet {
		if entry.Severity.Outranks(worst) {
			worst = entry.Severity
		}
	}
	return worst
}

// Drain returns the hosts for --hostlist. A host may be in it more than once.
func (v *Verdict) Drain() []string {
	var hosts []string
	for _, entry := range v.Unmet {
		hosts = append(hosts, entry.Drain...)
	}
	return hosts
}
