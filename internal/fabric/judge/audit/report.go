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
	SilentPorts   []End          `json:"silent_ports,omitempty"` // switch ports that are up with nobody behind them
	Multicast     *Multicast     `json:"multicast,omitempty"`
	Managers      []Manager      `json:"subnet_managers,omitempty"`
	Differences   []Difference   `json:"differences,omitzero"`
	NotCompared   []Difference   `json:"not_compared,omitempty"`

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

// A Partition is one broadcast group, and the adapter ports that belong in it.
// With a Group, each of the Members is counted in In, or is in Out or in Unknown.
type Partition struct {
	PKey     string  `json:"pkey"`
	Limited  bool    `json:"limited,omitzero"` // the asking port is a limited member, so it saw only the full members
	Members  *int    `json:"members,omitempty"`
	In       *int    `json:"in,omitempty"`
	SafeRate float64 `json:"safe_rate_gbps,omitzero"`
	SafeMTU  int     `json:"safe_mtu,omitzero"`
	Group    *Group  `json:"group,omitempty"`
	// NoGroup is true only if the SA has answered that the partition has no broadcast group.
	NoGroup   bool    `json:"no_group,omitzero"`
	Out       []*Port `json:"out,omitzero"`
	Unknown   []*Port `json:"unknown,omitempty"`
	AtRisk    []*Port `json:"at_risk,omitempty"` // in the group, but would not be admitted again
	LockedOut []*Port `json:"locked_out,omitzero"`
	Ports     []*Port `json:"ports,omitempty"` // every member that --node selects, healthy or not

	// AllOut says that the list Out is complete: no other member can be outside the broadcast group.
	AllOut bool `json:"-"`

	pkey            sa.PKey
	safe            subnet.Group
	repairedRate    rate.Rate // what the safe rate would be if no link were degraded
	othersLockedOut int       // how many ports outside --node would be locked out too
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

// An End is where a cable ends.
type End struct {
	Node   string `json:"node"` // the node description
	Host   string `json:"host,omitzero"`
	GUID   string `json:"guid"`
	Number int    `json:"port"`

	label string
}

// A Port is an adapter port.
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
	nameIsIn  bool // a port with the same host name is in the group, though it may be in a cloned host
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error { return page.WriteJSON(w, r) }
