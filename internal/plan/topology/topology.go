// Package topology describes the ports and cables of a fabric, and reads them
// from the output of ibnetdiscover.
package topology

import (
	"fmt"
	"strings"

	"ipoib-agent/internal/source"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Fabric is the ports and cables of one subnet.
type Fabric struct {
	Ports       []*Port // of the hosts' adapters
	SwitchLinks []SwitchLink

	// Infrastructure holds the port GUIDs of the switches, routers and
	// aggregation nodes: a partition may list them, but they are no hosts.
	Infrastructure map[sa.GUID]bool

	Switches, Routers, AggregationNodes int

	// Origin is the port that ibnetdiscover ran on, or 0 if the file does not say.
	Origin sa.GUID

	// Incomplete is set if the file shows that it lacks a part of the fabric.
	Incomplete bool

	Warnings []source.Remark
}

// IsAggregationNode reports whether a node that looks like an adapter is the
// aggregation node inside a switch that does SHARP. Such a node is no host.
func IsAggregationNode(deviceID uint16, description string) bool {
	return deviceID == 0xcf09 || strings.EqualFold(description, "Mellanox Technologies Aggregation Node")
}

// An End is one end of a cable.
type End struct {
	Node     string // the node description, safe to print
	NodeGUID sa.GUID
	Number   int
}

// A Port is a cabled port of a host's adapter.
type Port struct {
	End
	GUID sa.GUID // 0 in the output of the oldest ibnetdiscover
	Link *Link   // as the port itself reports it, which is what the SA checks
	MTU  sa.MTU  // the largest that the port can carry; 0 if not known
	Peer End
}

// A SwitchLink is a cable between two switches. If its ends report different
// rates, Link is the slower.
type SwitchLink struct {
	A, B End
	Link *Link
}

// A Link is the width and speed of a cable.
type Link struct {
	rate.Link
	Name string    // such as "4xQDR"; empty if the file gives none
	Rate rate.Rate // 0 if Name is empty or stands for no known rate
}

// NewLink returns the Link of a width and speed, either of which may be unknown.
func NewLink(l rate.Link) *Link {
	if l.Width == 0 || l.Speed == 0 {
		return &Link{}
	}
	return &Link{Link: l, Name: fmt.Sprintf("%dx%v", l.Width, l.Speed), Rate: l.Rate()}
}

// IsPlane reports whether the link is only a part of a multi-plane link, whose
// width and rate are not known.
func (l *Link) IsPlane() bool { return l.Width == 0 && l.Speed != 0 }

func (l *Link) String() string {
	if l.Name == "" {
		return "no rate"
	}
	return l.Name
}
