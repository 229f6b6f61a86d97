package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// showWay adds the way between two ports that can talk, and what is wrong on it.
func (j *judge) showWay(p *partition) {
	from, to := p.pair()
	j.r.Path = &Path{p.path.Rate.Gbps(), p.path.MTU.Bytes()}
	j.r.Hops, j.r.HopsBack = j.hops(p.way), j.hops(p.wayBack)
	switch {
	case p.way != nil && p.wayBack != nil:
	case j.fabric.KnowsPorts() && !j.fabric.From.IsFull(sa.DefaultPKey):
		j.notef("the links on the way were not checked: the SA hides the switches from a limited member of the default partition")
	default:
		j.notef("the links on the way were not checked: the SA does not show all of the way")
	}

	cables := []subnet.Cable{from.Cable(), to.Cable()}
	for _, hop := range slices.Concat(p.way, p.wayBack) {
		if !slices.ContainsFunc(cables, func(c subnet.Cable) bool { return c.A == hop.A || c.B == hop.A }) {
			cables = append(cables, hop.Cable)
		}
	}
	for n, c := range cables {
		if backToBack := n == 1 && c.B == cables[0].A; j.fabric.Degraded(c.Link, c.Possible) && !backToBack {
			j.find(linkDegraded, j.degraded(c), "plug that cable in again, or replace it")
		}
	}
	if p.path.MTU.Below(p.group.MTU) {
		j.find(narrowPath, fmt.Sprintf("the path carries %v, less than the group's %v, so large packets may be lost", p.path.MTU, p.group.MTU),
			"raise the MTU where it is limited: on a link between two switches, or in the subnet manager's QoS policy")
	}
}

// degraded describes a cable that runs below what it can.
func (j *judge) degraded(c subnet.Cable) string {
	words := "this host's cable" // only the asking port's link is known without tables
	if c.A.NodeGUID != 0 {
		words = "the cable from " + place(j.fabric, c.A)
	}
	if c.B != (subnet.End{}) {
		words += " to " + place(j.fabric, c.B)
	}
	if c.Possible.Width == 0 {
		return fmt.Sprintf("%s runs at %v, so it has lost lanes", words, c.Link)
	}
	return fmt.Sprintf("%s runs at %v, though both ends can do %v", words, c.Link, c.Possible)
}
