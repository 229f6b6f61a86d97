package audit

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A DegradedLink is a cable that runs below what both of its ends can do.
type DegradedLink struct {
	// Ends has the ends of the cable, with an adapter's end first. An end that the SA hides is left out.
	Ends         []End   `json:"ends"`
	Link         string  `json:"link"`
	Rate         float64 `json:"rate_gbps,omitzero"`
	Possible     string  `json:"possible_link,omitzero"`
	PossibleRate float64 `json:"possible_rate_gbps,omitzero"`

	// share is the link's rate as a fraction of the rate that both ends support.
	share float64
}

// degradedLinks returns the cables that run slower than both of their ends allow, the worst first. With --node, it
// returns only those that have an end at a selected node.
func (a *auditor) degradedLinks() []DegradedLink {
	if !a.Shows(subnet.Links) {
		return nil
	}
	byEnd := map[subnet.End]*subnet.Port{}
	cables := items.Keep(a.Cables, a.isDegraded)
	for _, port := range a.Ports {
		if a.isDegraded(port.Cable()) {
			// A cable that joins two adapters directly is met once from each end, and must be listed only once.
			if byEnd[port.Peer] == nil {
				cables = append(cables, port.Cable())
			}
			byEnd[port.End] = port
		}
	}
	var degraded []DegradedLink
	for _, c := range cables {
		ends := a.ends(c, byEnd)
		if !slices.ContainsFunc(ends, func(e End) bool { return a.isWanted(e.Node) }) {
			continue
		}
		degraded = append(degraded, DegradedLink{
			Ends:         ends,
			Link:         c.Link.Name,
			Rate:         c.Link.Rate.Gbps(),
			Possible:     c.Possible.Name,
			PossibleRate: c.Possible.Rate.Gbps(),
			share:        shareOf(c),
		})
	}
	slices.SortFunc(degraded, worstFirst)
	return ifKnown(degraded, a.Shows(subnet.AllCables) && a.IsFromSA())
}

// isDegraded reports whether a cable runs below what its ends can do. The output of ibnetdiscover does not say
// what the ends can do, so there a cable is judged by its number of lanes.
func (a *auditor) isDegraded(c subnet.Cable) bool {
	return c.Link.Below(c.Possible) || !a.IsFromSA() && a.LostLanes(c.Link)
}

// shareOf returns a link's rate as a fraction of the rate that both ends support. If that rate is not known, it returns
// the link's number of lanes as a fraction of four.
func shareOf(c subnet.Cable) float64 {
	if c.Possible.Width == 0 {
		return float64(c.Link.Width) / 4
	}
	return c.Link.PayloadGbps() / c.Possible.PayloadGbps()
}

func worstFirst(a, b DegradedLink) int {
	return cmp.Or(
		cmp.Compare(a.share, b.share),
		cmp.Compare(a.Link, b.Link),
		cmp.Compare(a.Possible, b.Possible),
		cmp.Compare(a.Ends[0].Host, b.Ends[0].Host),
		cmp.Compare(a.Ends[0].label, b.Ends[0].label),
		cmp.Compare(a.Ends[0].Number, b.Ends[0].Number),
	)
}

// ends returns those ends of a cable that the SA shows. It returns nil for the internal link between a switch and its
// aggregation node.
func (a *auditor) ends(c subnet.Cable, ports map[subnet.End]*subnet.Port) []End {
	var ends []End
	for _, end := range []subnet.End{c.A, c.B} {
		device := a.Device(end.NodeGUID)
		switch {
		case ports[end] != nil:
			ends = append(ends, a.portEnd(ports[end]))
		case device == nil:
		case device.Kind == subnet.AggregationNode:
			return nil
		default:
			ends = append(ends, a.deviceEnd(end, device.GUID))
		}
	}
	return ends
}

func (a *auditor) deviceEnd(end subnet.End, guid sa.GUID) End {
	return End{Node: end.Node, GUID: guid.String(), Number: end.Number, label: a.Label(end.Node, guid)}
}

// silentPorts returns the switch ports that are up although no node answers behind them. With --node it returns
// none, since it is not known to which hosts such ports lead.
func (a *auditor) silentPorts() []End {
	if len(a.Nodes) > 0 {
		return nil
	}
	var ends []End
	for _, end := range a.SilentPorts() {
		ends = append(ends, a.deviceEnd(end, end.NodeGUID))
	}
	return ends
}
