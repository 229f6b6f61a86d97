// Package expect compares a fabric with what the user expects: an expect file, or a plain list of hosts (the "short
// form"). It also finds the ports that such a file names, and can write an expect file that describes a fabric as it
// is.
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

// These are the codes of the faults that put no host on a drain list. Package isolation reports the first two.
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

// These codes say why a fault can be neither confirmed nor ruled out. They are the values of Doubt.Reason.
const (
	MayBeHidden  = "may_be_hidden"  // the snapshot does not show what is needed
	MayBeUnnamed = "may_be_unnamed" // it is not known which ports a name stands for
	NoAnswer     = "no_answer"      // the SA's answer is missing or out of date
	Ambiguous    = "ambiguous"      // a port is listed as full by GUID and limited by name, or the reverse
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

	// Earlier is an earlier snapshot, and Lost has the ports that a watcher of the fabric has seen disappear. Both
	// may be nil. They tell where a missing port was last seen, and to which host a port belongs whose description
	// has lost the host's name.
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

	// Outcomes has one element for each host of Question.Hosts that has no IPoIB, or may have none, with the reason.
	Outcomes []Outcome `json:"-"`
}

// An Entry is one fault, with all hosts and ports that have it. In Verdict.Unjudged, its Code is the fault that could
// not be ruled out, its Severity is Unknown, and its Hint says how to get a definite answer.
type Entry struct {
	finding.Finding
	Reason string   `json:"reason,omitempty"` // why it is unjudged, such as MayBeHidden
	Hosts  []string `json:"hosts"`            // one host name per element, with no ranges; never nil
	PKey   string   `json:"pkey,omitempty"`   // such as "0x8010"
	Ports  []Port   `json:"ports"`            // never nil

	// Drain has those of Hosts that this entry puts on a drain list.
	Drain []string `json:"drain,omitempty"`

	// AtLeast is the least number of hosts that have the fault, if it cannot be told which hosts they are. Hosts is
	// then empty, and an unjudged entry with the same Code names the candidates.
	AtLeast int `json:"at_least,omitzero"`
	// Also has the codes of other faults that this entry's fault has caused, and that therefore get no entry of their
	// own.
	Also []string `json:"also,omitempty"`
}

// HostCount returns how many hosts have the entry's fault: the number of listed hosts, or AtLeast if that is larger.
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
	Host      string // the host's name as the user wrote it
	Reason    string // the code of a fault or, if Uncertain, why it cannot be judged
	Uncertain bool
	LastSeen  []Port // the ports of an absent host whose last switch port is known
}

// Severity returns the worst severity among the verdict's entries, which becomes the command's exit code.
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

// Drain returns the hosts that the job scheduler should drain, which the flag --hostlist prints. A host may appear more
// than once.
func (v *Verdict) Drain() []string {
	var hosts []string
	for _, entry := range v.Unmet {
		hosts = append(hosts, entry.Drain...)
	}
	return hosts
}
