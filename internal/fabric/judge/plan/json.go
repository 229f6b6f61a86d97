package plan

import (
	"encoding/json"
	"fmt"
	"io"

	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// The JSON may list very many ports, since every port may be locked out of every partition, and the encoder keeps all
// of its output in memory. Above limitJSONPorts, WriteJSON writes nothing and fails.
const (
	limitJSONPorts     = 6_500_000 // above the 49,151 LIDs of a subnet, each in 128 partitions
	limitIndentedPorts = 100_000   // longer JSON is not indented, as indenting takes three times the memory
)

// In the JSON types below, a slice with the tag omitzero is left out of the output only if it is nil, which means that
// its contents are not known. An empty slice is written as [].

type jsonPlan struct {
	Partitions      []jsonPartition  `json:"partitions"`
	SlowSwitchLinks []jsonSwitchLink `json:"slow_switch_links,omitzero"`
	Warnings        []source.Remark  `json:"warnings"`
	Notes           []string         `json:"notes"`
	Edit            *jsonEdit        `json:"edit,omitzero"`
}

type jsonPartition struct {
	Name           string      `json:"name"`
	PKey           string      `json:"pkey"`
	Members        *int        `json:"members,omitzero"`
	Rate           float64     `json:"rate_gbps,omitzero"`
	ConfiguredRate float64     `json:"configured_rate_gbps,omitzero"`
	SafeRate       float64     `json:"safe_rate_gbps,omitzero"`
	MTU            int         `json:"mtu,omitzero"`
	SafeMTU        int         `json:"safe_mtu,omitzero"`
	Histogram      []jsonBar   `json:"histogram,omitempty"`
	Gains          []jsonGain  `json:"gains,omitempty"`
	AbsentGUIDs    []string    `json:"absent_guids,omitempty"`
	Notes          []string    `json:"notes,omitempty"`
	LockedOut      []*jsonPort `json:"locked_out,omitzero"`
	UnknownRate    []*jsonPort `json:"unknown_rate,omitempty"`
}

type jsonBar struct {
	Rate  float64 `json:"rate_gbps"`
	Ports int     `json:"ports"`
}

type jsonGain struct {
	Without  int     `json:"without_ports"`
	SafeRate float64 `json:"safe_rate_gbps"`
}

type jsonPort struct {
	jsonEnd
	jsonLink
	MTU      int     `json:"mtu,omitzero"`
	Peer     *string `json:"peer,omitzero"` // nil if the SA hid the cable
	PeerPort int     `json:"peer_port,omitzero"`
}

type jsonSwitchLink struct {
	Ends [2]jsonEnd `json:"ends"`
	jsonLink
}

type jsonEnd struct {
	Node string `json:"node"`
	GUID string `json:"guid,omitzero"`
	Port int    `json:"port"`
}

type jsonLink struct {
	Rate      float64 `json:"rate_gbps,omitzero"`
	Link      string  `json:"link,omitzero"`
	Possible  string  `json:"possible_link,omitzero"`
	LostLanes bool    `json:"lost_lanes,omitzero"`
}

// WriteJSON writes the plan as one JSON object.
func (p *Plan) WriteJSON(w io.Writer) error {
	listed := 0
	for _, part := range p.partitions {
		listed += len(part.lockedOut) + len(part.members.Unrated())
	}
	if listed > limitJSONPorts {
		return fmt.Errorf("the JSON would list %s ports, more than the limit of %s: choose a partition with --pkey",
			text.Thousands(listed), text.Thousands(limitJSONPorts))
	}

	j := jsonPlan{Partitions: []jsonPartition{}, Warnings: orEmpty(p.warnings), Notes: orEmpty(p.notes), Edit: p.jsonEdit()}
	ports := map[*subnet.Port]*jsonPort{}
	for _, part := range p.partitions {
		j.Partitions = append(j.Partitions, p.jsonPartition(part, ports))
	}
	if p.fabric != nil && !p.fabric.hasPlanes && !p.fabric.hidesSwitchLinks() {
		j.SlowSwitchLinks = []jsonSwitchLink{}
	}
	end := func(e subnet.End) jsonEnd { return jsonEnd{e.Node, e.NodeGUID.String(), e.Number} }
	_, links := p.slowSwitchLinks()
	for _, l := range links {
		ends := [2]jsonEnd{end(l.A), end(l.B)}
		j.SlowSwitchLinks = append(j.SlowSwitchLinks, jsonSwitchLink{ends, p.jsonLink(l.Link, l.Possible)})
	}
	if listed > limitIndentedPorts {
		return json.NewEncoder(w).Encode(j)
	}
	return page.WriteJSON(w, j)
}

// orEmpty makes a nil list come out as [], not as null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func (p *Plan) jsonPartition(part *partition, converted map[*subnet.Port]*jsonPort) jsonPartition {
	j := jsonPartition{
		Name:           part.Name,
		PKey:           part.PKey.String(),
		Rate:           part.rate.Gbps(),
		ConfiguredRate: groupRate(part.before).Gbps(),
		SafeRate:       part.safe.Gbps(),
		MTU:            part.mtu.Bytes(),
		SafeMTU:        part.safeMTU().Bytes(),
		Notes:          part.notes,
	}
	if p.fabric == nil {
		return j
	}
	j.Members = new(part.size())
	j.LockedOut = p.jsonPorts(part.lockedOut, converted)
	j.UnknownRate = p.jsonPorts(part.members.Unrated(), converted)
	if len(j.LockedOut) == 0 && part.isUncertain() {
		j.LockedOut = nil
	}
	for _, b := range part.histogram() {
		j.Histogram = append(j.Histogram, jsonBar{b.rate.Gbps(), b.ports})
	}
	for _, g := range part.gains() {
		j.Gains = append(j.Gains, jsonGain{g.slowest, g.rate.Gbps()})
	}
	j.AbsentGUIDs = part.absentGUIDs()
	return j
}

// jsonPorts converts ports to their JSON form. It caches the results in converted, so that a port is converted only
// once, however many partitions list it.
func (p *Plan) jsonPorts(ports []*subnet.Port, converted map[*subnet.Port]*jsonPort) []*jsonPort {
	list := make([]*jsonPort, len(ports))
	for i, port := range ports {
		if converted[port] == nil {
			converted[port] = p.jsonPort(port)
		}
		list[i] = converted[port]
	}
	return list
}

func (p *Plan) jsonPort(port *subnet.Port) *jsonPort {
	j := &jsonPort{
		jsonEnd:  jsonEnd{Node: port.Node, Port: port.Number},
		jsonLink: p.jsonLink(port.Link, port.Possible),
		MTU:      port.MTU.Bytes(),
		PeerPort: port.Peer.Number,
	}
	if port.GUID != 0 {
		j.GUID = port.GUID.String()
	}
	if port.Peer != (subnet.End{}) {
		j.Peer = &port.Peer.Node
	}
	return j
}

func (p *Plan) jsonLink(link, possible subnet.Link) jsonLink {
	return jsonLink{link.Rate.Gbps(), link.Name, possible.Name, p.fabric.lostLanes(link, possible)}
}
