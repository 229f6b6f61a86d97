package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// showWay adds to the report the path and the switches between two ports that can talk. It adds a finding for each
// degraded cable on that route or at a port of the two hosts that uses the partition, and one if the path's MTU is
// below that of the broadcast group.
func (j *judge) showWay(p *pair.Partition) {
	path := p.Best().Path
	j.report.Path = &Path{RateGbps: path.Rate.Gbps(), MTU: path.MTU.Bytes()}
	j.report.Hops = j.hops(p.Way)
	j.report.HopsBack = j.hops(p.WayBack)
	switch {
	case p.Way != nil && p.WayBack != nil:
	case j.Fabric.Shows(subnet.SomePorts) && !j.Fabric.From.IsFull(sa.DefaultPKey):
		j.notef("the links on the way were not checked: " +
			"the SA hides the switches from a limited member of the default partition")
	default:
		j.notef("the links on the way were not checked: the SA does not show all of the way")
	}

	for _, cable := range j.cablesInUse(p) {
		if j.Fabric.Degraded(cable.Link, cable.Possible) {
			j.find(linkDegraded, j.degraded(cable), finding.Replug)
		}
	}
	if group, _ := j.Fabric.Group(p.PKey); group != nil && path.MTU.Below(group.MTU) {
		j.find(narrowPath,
			fmt.Sprintf("the path carries %v, less than the group's %v, so large packets may be lost",
				path.MTU, group.MTU),
			"raise the MTU where it is limited: on a link between two switches, or in the subnet manager's QoS policy")
	}
}

// cablesInUse returns the cables of the two hosts' ports that use the partition, and the cables on the routes between
// the two ports of p.Best(). No cable is returned twice.
func (j *judge) cablesInUse(p *pair.Partition) []subnet.Cable {
	var cables []subnet.Cable
	add := func(cable subnet.Cable) {
		isSame := func(known subnet.Cable) bool { return known.A == cable.A || known.B == cable.A }
		if cable.A.NodeGUID == 0 || !slices.ContainsFunc(cables, isSame) {
			cables = append(cables, cable)
		}
	}
	for _, ports := range p.Pairs {
		for _, port := range ports.Ports() {
			if j.Uses(port, p.PKey) {
				add(port.Cable())
			}
		}
	}
	for _, hop := range slices.Concat(p.Way, p.WayBack) {
		add(hop.Cable)
	}
	return cables
}

// degraded returns a sentence about a cable whose link is slower or narrower than its ends support.
func (j *judge) degraded(c subnet.Cable) string {
	words := "this host's cable" // if the SA lists no nodes, only the querying port's own link is known
	if c.A.NodeGUID != 0 {
		words = "the cable from " + place(j.Fabric, c.A)
	}
	if c.B != (subnet.End{}) {
		words += " to " + place(j.Fabric, c.B)
	}
	if c.Possible.Width == 0 {
		return fmt.Sprintf("%s runs at %v, so it has lost lanes", words, c.Link)
	}
	return fmt.Sprintf("%s runs at %v, though both ends can do %v", words, c.Link, c.Possible)
}

func (j *judge) hops(way []subnet.Hop) []Hop {
	if way == nil {
		return nil
	}
	hops := []Hop{}
	for _, h := range way {
		hops = append(hops, Hop{
			Node:     h.A.Node,
			GUID:     h.A.NodeGUID.String(),
			InPort:   h.In,
			Port:     h.A.Number,
			Link:     h.Link.Name,
			Degraded: j.Fabric.Degraded(h.Link, h.Possible),
			label:    j.Fabric.Label(h.A.Node, h.A.NodeGUID),
		})
	}
	return hops
}
