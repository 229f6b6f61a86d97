package ibnetdiscover

import (
	"fmt"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// ibnetdiscover writes every cable twice, once from each end. This file matches the two lines of each cable. A line
// without its counterpart shows that a part of the output is missing.

// A socket identifies one end of a cable by the GUID and kind of its node, and by its port number.
type socket struct {
	guid   sa.GUID // the node GUID
	kind   byte
	number uint8
}

// A plug is one end of a cable, as described in the record of the node at that end.
type plug struct {
	node   *node
	number uint8
	line   int32
	link   *subnet.Link
	port   *subnet.Port // nil unless the node is a host
	peer   socket
}

func (p plug) socket() socket { return socket{p.node.id.guid, p.node.id.kind, p.number} }

func (p plug) end() subnet.End {
	return subnet.End{Node: p.node.description, NodeGUID: p.node.id.guid, Number: int(p.number)}
}

// connect matches the cable end b with peer, the other end of its cable, and records the cable in the snapshot. If peer
// has not been read yet, it keeps b until then. It returns an error if peer's own line says that it leads elsewhere.
func (p *parser) connect(b plug, peer socket) error {
	a, ok := p.loose[peer]
	if !ok {
		b.peer = peer
		p.loose[b.socket()] = b
		return nil
	}
	if a.peer != b.socket() {
		return fmt.Errorf("this cable leads to the port on line %d, whose cable leads elsewhere", a.line)
	}
	delete(p.loose, peer)

	if a.link.Name != b.link.Name {
		p.in.Warnf(int(b.line), "%q port %d reports %v, but the other end of its cable (line %d) reports %v",
			b.node.description, b.number, b.link, a.line, a.link)
	}
	if a.port != nil {
		a.port.Peer = b.end()
	}
	if b.port != nil {
		b.port.Peer = a.end()
	}
	if a.node.device != "" && b.node.device != "" {
		slower := a.link
		if b.link.Rate.Rank() < slower.Rate.Rank() {
			slower = b.link
		}
		p.fabric.Cables = append(p.fabric.Cables, subnet.Cable{A: a.end(), B: b.end(), Link: *slower})
	}
	return nil
}

// checkComplete returns an error if the output seems cut short: if a cable is described from only one of its ends, or
// if a node has no cable.
func (p *parser) checkComplete() error {
	const cause = "is the file cut short or edited?"

	var loose, toSwitch plug
	for _, end := range p.loose {
		first := &loose
		switch {
		case p.chassis && end.peer.kind == kindRouter:
			continue // --grouping leaves out the record of a router that is in a chassis
		case p.listing && end.peer.kind == kindSwitch:
			// In the output of "ibnetdiscover --ports", a cable whose line from the switch's end is missing gives
			// only a warning, because people often filter that output, as with "grep ^CA".
			first = &toSwitch
		}
		if first.line == 0 || end.line < first.line {
			*first = end
		}
	}
	const unpaired = "this cable leads to port %d of a node that has no line for that port: %s"
	if loose.line != 0 {
		return p.in.Errorf(int(loose.line), unpaired, loose.peer.number, cause)
	}
	if toSwitch.line != 0 {
		p.in.Warnf(int(toSwitch.line), unpaired+" Hosts may be missing too", toSwitch.peer.number, cause)
		p.fabric.Gaps = []subnet.Gap{{Kind: subnet.Incomplete}}
	}

	var bare *node
	for _, n := range p.nodes {
		if n.cabled == (portSet{}) && (bare == nil || n.line < bare.line) {
			bare = n
		}
	}
	if bare != nil {
		return p.in.Errorf(bare.line, "%q has no cable: was its link down, or %s", bare.description, cause)
	}
	return nil
}
