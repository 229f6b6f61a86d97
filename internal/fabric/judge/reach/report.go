package reach

import (
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// The reasons of reach, beside those that it shares with check and fabric.
const (
	NoSharedPartition mcast.Reason = "no_shared_partition"
	BothLimited       mcast.Reason = "both_limited"
	NoPath            mcast.Reason = "no_path"
	NoRoute           mcast.Reason = "no_route"
	NoNeighbour       mcast.Reason = "no_neighbour"
	WrongNeighbour    mcast.Reason = "wrong_neighbour"
	NoReply           mcast.Reason = "no_reply"
	LargePacketsLost  mcast.Reason = "large_packets_lost"
	Unknown           mcast.Reason = "unknown"
)

// The codes of findings. A layer that fails although pings work is one too, by its reason.
const (
	linkDegraded   = string(mcast.LinkDegraded)
	partitionFails = "partition_fails"
	narrowPath     = "path_mtu_too_small"
	peerMTU        = "peer_mtu_smaller"
	secondClaim    = "address_claimed_twice"
)

// A Report is the verdict. Scripts read its JSON, which leaves out what is not known.
type Report struct {
	Reachable *bool            `json:"reachable,omitempty"`
	Reason    mcast.Reason     `json:"reason"`
	Severity  finding.Severity `json:"severity"`
	PKey      string           `json:"pkey,omitempty"` // of the steps
	Summary   string           `json:"summary"`
	Hint      string           `json:"hint,omitempty"`
	Pinged    bool             `json:"pinged"`

	From       End         `json:"from"`
	To         End         `json:"to"`
	Steps      []Step      `json:"steps"`
	Path       *Path       `json:"path,omitempty"`
	Hops       []Hop       `json:"hops,omitzero"`
	HopsBack   []Hop       `json:"hops_back,omitzero"`
	Partitions []Partition `json:"partitions,omitzero"`
	Findings   []Finding   `json:"findings"`
	Notes      []string    `json:"notes"`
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

// A Layer is one thing that must work.
type Layer string

// The layers, in their order.
const (
	LayerRoute     Layer = "route"
	LayerNeighbour Layer = "neighbour"
	LayerPorts     Layer = "ports"
	LayerPartition Layer = "partition"
	LayerGroup     Layer = "group"
	LayerPath      Layer = "path"
	LayerPing      Layer = "ping"
	LayerLargePing Layer = "large_ping"
)

// A Step is what was found in one layer.
type Step struct {
	Layer   Layer        `json:"layer"`
	Reason  mcast.Reason `json:"reason"` // ok, unknown, or why it fails
	Message string       `json:"message"`
	hint    string
}

func (s Step) failed() bool { return s.Reason != mcast.OK && s.Reason != Unknown }

// A Path is what the SA says of the way.
type Path struct {
	RateGbps float64 `json:"rate_gbps,omitempty"`
	MTU      int     `json:"mtu"`
}

// A Hop is a switch, with the port by which packets leave it and that port's link.
type Hop struct {
	Node     string `json:"node"`
	GUID     string `json:"guid"`
	InPort   int    `json:"in_port"`
	Port     int    `json:"port"`
	Link     string `json:"link,omitempty"`
	Degraded bool   `json:"degraded,omitempty"`

	label string
}

// A Partition is the verdict in one P_Key, by the SA's records.
type Partition struct {
	PKey      string       `json:"pkey"`
	Reachable *bool        `json:"reachable,omitempty"`
	Reason    mcast.Reason `json:"reason"`
	Message   string       `json:"message"`

	idle bool // no IP is meant to go between the two in it
}

// A Finding is a fault that does not keep the two apart.
type Finding struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// reachable returns nil for a reason that does not tell.
func reachable(reason mcast.Reason) *bool {
	if reason == Unknown {
		return nil
	}
	return new(reason == mcast.OK)
}

func (j *judge) hops(way []subnet.Hop) []Hop {
	if way == nil {
		return nil
	}
	hops := []Hop{}
	for _, h := range way {
		hops = append(hops, Hop{
			Node: h.A.Node, GUID: h.A.NodeGUID.String(), InPort: h.In, Port: h.A.Number, Link: h.Link.Name,
			Degraded: j.fabric.Degraded(h.Link, h.Possible), label: j.fabric.Label(h.A.Node, h.A.NodeGUID),
		})
	}
	return hops
}
