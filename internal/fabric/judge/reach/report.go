package reach

import (
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// These are the reasons that only the reach command gives. It also uses some reasons of the commands check and
// fabric.
const (
	NoSharedPartition mcast.Reason = "no_shared_partition"
	BothLimited       mcast.Reason = "both_limited"
	Slot0Differs      mcast.Reason = "slot0_differs"
	NoPath            mcast.Reason = "no_path"
	NoRoute           mcast.Reason = "no_route"
	NoNeighbour       mcast.Reason = "no_neighbour"
	WrongNeighbour    mcast.Reason = "wrong_neighbour"
	NoReply           mcast.Reason = "no_reply"
	LargePacketsLost  mcast.Reason = "large_packets_lost"
	Unknown           mcast.Reason = "unknown"
)

// These are the codes of the report's findings. If the SA's records show a fault but pings work anyway, that fault's
// Reason is also used as a code.
const (
	linkDegraded   = string(mcast.LinkDegraded)
	partitionFails = "partition_fails"
	portFails      = "port_fails"
	narrowPath     = "path_mtu_too_small"
	peerMTU        = "peer_mtu_smaller"
	secondClaim    = "address_claimed_twice"
)

// A Report says whether one host can reach another, and why. Scripts read it as JSON, in which the fields whose values
// are not known are left out.
type Report struct {
	Reachable *bool            `json:"reachable,omitempty"`
	Reason    mcast.Reason     `json:"reason"`
	Severity  finding.Severity `json:"severity"`
	PKey      string           `json:"pkey,omitempty"` // the partition to which Steps refer
	Summary   string           `json:"summary"`
	Hint      string           `json:"hint,omitempty"`
	Pinged    bool             `json:"pinged"`
	RDMA      bool             `json:"rdma,omitempty"` // the question was about RDMA, and not about IPoIB

	From       End               `json:"from"`
	To         End               `json:"to"`
	Steps      []Step            `json:"steps"`
	Path       *Path             `json:"path,omitempty"`
	Hops       []Hop             `json:"hops,omitzero"`
	HopsBack   []Hop             `json:"hops_back,omitzero"`
	Partitions []Partition       `json:"partitions,omitzero"`
	Findings   []finding.Finding `json:"findings"`
	Notes      []string          `json:"notes"`
}

// An End is one of the two hosts, with the port that was judged.
type End struct {
	Name    string `json:"name"`
	Address string `json:"address,omitempty"`
	GUID    string `json:"guid,omitempty"`
	Node    string `json:"node,omitempty"`
	Port    int    `json:"port,omitempty"`
	Link    string `json:"link,omitempty"`
}

func (e *End) describe(port *subnet.Port) {
	e.GUID = port.GUID.String()
	e.Node = port.Node
	e.Port = port.Number
	e.Link = port.Link.Name
}

// A Path is the rate and the MTU of the SA's PathRecord between the two ports.
type Path struct {
	RateGbps float64 `json:"rate_gbps,omitempty"`
	MTU      int     `json:"mtu"`
}

// A Hop is one switch on the route between the two hosts. It has the ports by which packets enter and leave the switch,
// and the link of the outgoing port.
type Hop struct {
	Node     string `json:"node"`
	GUID     string `json:"guid"`
	InPort   int    `json:"in_port"`
	Port     int    `json:"port"`
	Link     string `json:"link,omitempty"`
	Degraded bool   `json:"degraded,omitempty"`

	label string // the switch's name as the text report prints it
}

// A Partition says whether the two hosts can talk in one partition, according to the SA's records.
type Partition struct {
	PKey      string       `json:"pkey"`
	Reachable *bool        `json:"reachable,omitempty"`
	Reason    mcast.Reason `json:"reason"`
	Message   string       `json:"message"`

	idle bool // the two hosts do not use this partition with each other, or are not meant to
}

// reachable returns the JSON field "reachable" for a reason: true for OK, nil for Unknown, and otherwise false.
func reachable(reason mcast.Reason) *bool {
	if reason == Unknown {
		return nil
	}
	return new(reason == mcast.OK)
}
