package audit

import (
	"io"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Report is the fabric as one port sees it. What is not known is left out of
// the JSON, so an empty list always means "none".
type Report struct {
	Summary  string            `json:"summary"`
	Severity finding.Severity  `json:"severity"`
	Findings []finding.Finding `json:"findings"` // the findings that Summary joins into one line
	Device   string            `json:"device"`
	Port     int               `json:"port"`

	Unmet []expect.Entry `json:"unmet,omitzero"` // how the fabric differs from what is expected
	// Unjudged has the expectations of which it cannot be told whether the fabric meets them.
	Unjudged []expect.Entry `json:"unjudged,omitzero"`
	// Missing has the hosts of Options.ExpectHosts that have no IPoIB.
	Missing []MissingHost `json:"missing,omitzero"`
	// Uncertain has the hosts of Options.ExpectHosts of which it cannot be told whether they have IPoIB.
	Uncertain []MissingHost    `json:"uncertain,omitempty"`
	Changes   []changes.Change `json:"changes,omitzero"`

	Partitions    []*Partition   `json:"partitions,omitzero"`
	DegradedLinks []DegradedLink `json:"degraded_links,omitzero"`
	// SilentPorts has the switch ports whose link is up, although no node answers at the other end.
	SilentPorts []End        `json:"silent_ports,omitempty"`
	Multicast   *Multicast   `json:"multicast,omitempty"`
	Managers    []Manager    `json:"subnet_managers,omitempty"`
	Differences []Difference `json:"differences,omitzero"`
	NotCompared []Difference `json:"not_compared,omitempty"`

	Notes   []string          `json:"notes"`
	Caveats []finding.Finding `json:"caveats,omitempty"` // the same remarks as in Notes, each with its code

	options            Options
	adapters, switches int
	hasStandby         bool // the fabric has a standby subnet manager that could take over
	// showsAll is true if the snapshot also shows the partitions that the asking port is not in.
	showsAll  bool
	isBlind   bool // the SA showed no port, so no expectation could be judged; the Notes say why
	verdict   *expect.Verdict
	isolation string // the result of the check of the tenants' isolation, if it found no fault
	hosts     candidates
}

// A Partition is the report's entry for one partition: its broadcast group, and the adapter ports that should be in
// that group. If Group is set, each port counted in Members is either counted in In, or listed in Out or Unknown.
type Partition struct {
	PKey     string  `json:"pkey"`
	Limited  bool    `json:"limited,omitzero"` // the asking port is a limited member, so it saw only the full members
	Members  *int    `json:"members,omitempty"`
	In       *int    `json:"in,omitempty"`
	SafeRate float64 `json:"safe_rate_gbps,omitzero"`
	SafeMTU  int     `json:"safe_mtu,omitzero"`
	Group    *Group  `json:"group,omitempty"`
	// NoGroup is true only if the SA has answered that the partition has no broadcast group.
	NoGroup bool    `json:"no_group,omitzero"`
	Out     []*Port `json:"out,omitzero"`
	Unknown []*Port `json:"unknown,omitempty"`
	// AtRisk has the ports that are in the group now, but would be refused if they had to join again.
	AtRisk    []*Port `json:"at_risk,omitempty"`
	LockedOut []*Port `json:"locked_out,omitzero"`
	Ports     []*Port `json:"ports,omitempty"` // every member that --node selects, healthy or not

	// AllOut says that the list Out is complete: no other member can be outside the broadcast group.
	AllOut bool `json:"-"`

	pkey         sa.PKey
	safe         subnet.Group
	repairedRate rate.Rate // what the safe rate would be if no link were degraded
	// othersLockedOut counts the ports that --rate or --mtu would keep out of the group, but that are not in LockedOut
	// because --node does not select them.
	othersLockedOut int
}

// A Group is a broadcast group as the SA has it.
type Group struct {
	Rate float64 `json:"rate_gbps,omitzero"`
	MTU  int     `json:"mtu"`
	QKey string  `json:"qkey"`
	SL   uint8   `json:"sl"`
	MLID string  `json:"mlid"`

	rate rate.Rate
}

// An End is the report's entry for one end of a cable: a port of a switch or of an adapter.
type End struct {
	Node   string `json:"node"` // the node description
	Host   string `json:"host,omitzero"`
	GUID   string `json:"guid"`
	Number int    `json:"port"`

	label string
}

// A Port is the report's entry for one adapter port.
type Port struct {
	End
	Reason mcast.Reason `json:"reason,omitzero"`
	// HostIsIn says that this port is out of the group but another port of its host is in, so the host still has
	// IPoIB.
	HostIsIn bool    `json:"host_is_in,omitzero"`
	Rate     float64 `json:"rate_gbps,omitzero"`
	Link     string  `json:"link,omitzero"`
	MTU      int     `json:"mtu,omitzero"`
	Peer     string  `json:"peer,omitzero"`
	PeerGUID string  `json:"peer_guid,omitzero"`
	PeerPort int     `json:"peer_port,omitzero"`

	// In and Membership are set only for the ports in Partition.Ports. In says whether the port has joined the group.
	In         *bool  `json:"in,omitempty"`
	Membership string `json:"membership,omitzero"`

	peerLabel string
	degraded  bool
	booting   bool // the port still has its factory description, as while its host boots
	// nameIsIn says that a port with the same host name is in the group. That port may belong to another host, since
	// cloned hosts can share a name.
	nameIsIn bool
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error { return page.WriteJSON(w, r) }
