package live

import (
	"context"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// A node is a switch, or one port of an adapter or a router.
type node struct {
	record.Node
	device subnet.DeviceKind // empty for a host's adapter
}

func (r *reader) nodeTable(ctx context.Context) ([]node, error) {
	records, err := query.Read(ctx, r.sa, record.Nodes)
	// The table must at least have the asking port, so an empty table is an error.
	if err == nil && len(records) == 0 {
		err = sa.StatusNoRecords
	}
	return classify(records), err
}

func classify(records []record.Node) []node {
	switchSystems := map[sa.GUID]bool{}
	for _, n := range records {
		if n.Type == record.TypeSwitch && n.SystemGUID != 0 {
			switchSystems[n.SystemGUID] = true
		}
	}
	nodes := make([]node, len(records))
	for i, n := range records {
		nodes[i].Node = n
		switch {
		case n.Type == record.TypeSwitch:
			nodes[i].device = subnet.Switch
		case n.Type != record.TypeAdapter:
			nodes[i].device = subnet.Router
		case subnet.IsAggregationNode(n.DeviceID, n.Description, switchSystems[n.SystemGUID]):
			nodes[i].device = subnet.AggregationNode
		}
	}
	return nodes
}

func (n *node) isHost() bool   { return n.device == "" }
func (n *node) isSwitch() bool { return n.device == subnet.Switch }

// end returns the End for one port of the node. n is nil for a node that the SA does not show, and the result is then
// the zero End.
func (n *node) end(number uint8) subnet.End {
	if n == nil {
		return subnet.End{}
	}
	return subnet.End{Node: n.Description, NodeGUID: n.GUID, Number: int(number)}
}

func socketOf(port *subnet.Port) record.Socket {
	return record.Socket{LID: port.LID, Number: uint8(port.Number)}
}
