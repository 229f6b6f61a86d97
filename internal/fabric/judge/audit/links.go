package audit

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
)

// A DegradedLink is a cable that runs below what both of its ends can do.
type DegradedLink struct {
	Ends         []End   `json:"ends"` // an adapter's first; without one that the port may not see
	Link         string  `json:"link"`
	Rate         float64 `json:"rate_gbps,omitzero"`
	Possible     string  `json:"possible_link"`
	PossibleRate float64 `json:"possible_rate_gbps,omitzero"`

	share float64 // of the possible rate
}

// degradedLinks returns those that have an end among the nodes asked for, worst first.
func (a *auditor) degradedLinks() (degraded []DegradedLink) {
	if !a.KnowsLinks() {
		return nil
	}
	byEnd := map[subnet.End]*subnet.Port{}
	cables := keep(a.Cables, func(c subnet.Cable) bool { return c.Link.Below(c.Possible) })
	for _, port := range a.Ports {
		if port.Link.Below(port.Possible) {
			if byEnd[port.Peer] == nil { // two adapters may be cabled to each other
				cables = append(cables, port.Cable())
			}
			byEnd[port.End] = port
		}
	}
	for _, c := range cables {
		if ends := a.ends(c, byEnd); slices.ContainsFunc(ends, func(e End) bool { return a.Nodes.Match(e.Node) }) {
			degraded = append(degraded, DegradedLink{
				Ends: ends, share: c.Link.PayloadGbps() / c.Possible.PayloadGbps(),
				Link: c.Link.Name, Rate: c.Link.Rate.Gbps(), Possible: c.Possible.Name, PossibleRate: c.Possible.Rate.Gbps(),
			})
		}
	}
	slices.SortFunc(degraded, func(a, b DegradedLink) int {
		return cmp.Or(cmp.Compare(a.share, b.share), cmp.Compare(a.Link, b.Link), cmp.Compare(a.Possible, b.Possible),
			cmp.Compare(a.Ends[0].Host, b.Ends[0].Host), cmp.Compare(a.Ends[0].label, b.Ends[0].label), a.Ends[0].Number-b.Ends[0].Number)
	})
	return ifKnown(degraded, !a.Lacks(subnet.HiddenSwitches, subnet.HiddenCables))
}

// ends returns the ends of a cable that may be seen. A link inside a switch has none.
func (a *auditor) ends(c subnet.Cable, ports map[subnet.End]*subnet.Port) (ends []End) {
	for _, end := range []subnet.End{c.A, c.B} {
		switch device := a.Device(end.NodeGUID); {
		case ports[end] != nil:
			ends = append(ends, a.portEnd(ports[end]))
		case device == nil:
		case device.Kind == subnet.AggregationNode:
			return nil
		default:
			ends = append(ends, End{Node: end.Node, GUID: device.GUID.String(), Number: end.Number, label: a.Label(end.Node, device.GUID)})
		}
	}
	return ends
}
