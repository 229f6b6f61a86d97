// Package ibnetdiscover fills a snapshot from the output of that program.
package ibnetdiscover

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// The limits of this reader. A subnet has addresses for fewer than 50,000 nodes.
const (
	limitMiB   = 256
	limitNodes = 500_000
	limitPorts = 2_000_000 // cabled ones, of switches too
)

// Parse reads the output of ibnetdiscover. Errors and warnings call it name.
func Parse(name string, r io.Reader) (*subnet.Snapshot, []source.Remark, error) {
	r = source.Text(r, limitMiB)
	p := parser{
		in:     source.NewScanner(name, r),
		fabric: new(subnet.Snapshot),
		nodes:  map[nodeID]*node{},
		byGUID: map[sa.GUID]*guidOwner{},
		links:  map[string]*subnet.Link{},
		loose:  map[socket]plug{},
	}
	if err := p.in.Each(p.line); err != nil {
		return nil, nil, err
	}
	if len(p.nodes) == 0 {
		return nil, nil, p.in.Errorf(0, "no Switch or Ca record, and no line of --ports: "+
			"give the output of ibnetdiscover, run without --list or --diff")
	}
	if err := p.checkComplete(); err != nil {
		return nil, nil, err
	}
	return p.fabric, p.in.Warnings(), nil
}

type parser struct {
	in     *source.Scanner
	fabric *subnet.Snapshot

	started bool // past whatever stands above ibnetdiscover's own output
	listing bool // the output is that of --ports
	chassis bool // the output is grouped, and has a chassis

	// These come from the lines above a record.
	deviceID   uint16
	switchPort sa.GUID

	node  *node // the record being read
	ports int   // cabled ones so far

	nodes  map[nodeID]*node
	byGUID map[sa.GUID]*guidOwner
	links  map[string]*subnet.Link
	loose  map[socket]plug // cables of which one end has been read
}

type node struct {
	id          nodeID
	description string
	line        int
	device      subnet.DeviceKind // empty for the adapter of a host
	cabled      portSet
}

// A portSet has a bit for each port number.
type portSet [4]uint64

// add reports whether the port was not yet in the set.
func (s *portSet) add(number uint8) bool {
	word, bit := &s[number/64], uint64(1)<<(number%64)
	isNew := *word&bit == 0
	*word |= bit
	return isNew
}

func (p *parser) line(line string) error {
	line = strings.TrimSpace(line)
	if line == "" {
		return nil
	}
	if line[0] == '#' {
		if guid, ok := parseOrigin(line); ok {
			p.fabric.From.GUID, p.started = guid, true
		}
		return nil
	}
	if r, ok := parseRow(line); ok && (p.listing || len(p.nodes) == 0) {
		p.started, p.listing = true, true
		return p.row(r)
	}
	if p.listing {
		return p.other(line)
	}
	if line[0] == '[' && p.started {
		return p.port(line)
	}
	if n, ok := parseNodeLine(line); ok {
		p.started = true
		return p.open(n)
	}
	if p.attribute(line) {
		p.started, p.node = true, nil
		return nil
	}
	if p.heading(line) {
		return nil
	}
	return p.other(line)
}

// other takes a line that describes no part of the fabric.
func (p *parser) other(line string) error {
	switch {
	case isComplaint(line):
		p.in.Warnf(p.in.Line(), "ibnetdiscover reported an error, so it may have missed part of the fabric")
	case p.started:
		return fmt.Errorf("not a line that ibnetdiscover writes: %.40q", line)
	}
	return nil
}

// attribute reads one of the key=value lines that come before a record.
func (p *parser) attribute(line string) bool {
	key, value, ok := strings.Cut(strings.ToLower(line), "=")
	switch strings.TrimSpace(key) {
	case "devid":
		c := cursor{rest: value}
		c.take("0x")
		p.deviceID = uint16(c.number(16, 16))
	case "switchguid":
		// "0xNODE(PORT)": port 0 may have a GUID of its own.
		c := cursor{rest: value}
		if c.guid(); c.take("(") {
			p.switchPort = c.guid()
		}
	case "vendid", "sysimgguid", "caguid", "rtguid", "hcaguids", "switchguids":
	default:
		return false
	}
	return ok
}

// heading reads one of the lines that --grouping adds.
func (p *parser) heading(line string) bool {
	c := cursor{rest: line}
	if c.take("Chassis ") {
		p.chassis = true
		return true
	}
	return c.take("Non-Chassis Nodes") || c.take("Hostname:")
}

// isComplaint recognises ibnetdiscover's standard error, which "2>&1" mixes in.
func isComplaint(line string) bool {
	return strings.HasPrefix(line, "ibwarn:") || strings.Contains(line, "query_smp.c:") ||
		strings.Contains(line, "ibnetdisc.c:")
}

func (p *parser) open(l nodeLine) error {
	if first := p.nodes[l.id]; first != nil {
		return fmt.Errorf("node %v is also described on line %d: does the file hold two runs of ibnetdiscover?",
			l.id.guid, first.line)
	}
	if len(p.nodes) == limitNodes {
		return source.TooMany("nodes", limitNodes)
	}
	n := &node{id: l.id, description: source.Name(l.description), line: p.in.Line()}
	switch {
	case l.id.kind == kindSwitch:
		n.device = subnet.Switch
		p.addDevice(plug{node: n}, cmp.Or(p.switchPort, l.id.guid))
	case l.id.kind == kindRouter:
		n.device = subnet.Router
	case subnet.IsAggregationNode(p.deviceID, l.description, p.deviceID == 0): // some forms give only the description
		n.device = subnet.AggregationNode
	}
	p.nodes[l.id] = n
	p.node, p.deviceID, p.switchPort = n, 0, 0
	return nil
}

func (p *parser) addDevice(at plug, guid sa.GUID) {
	p.fabric.Devices = append(p.fabric.Devices, subnet.Device{End: at.end(), Kind: at.node.device, GUID: guid})
}

func (p *parser) port(line string) error {
	l, ok := parsePortLine(line)
	switch {
	case !ok:
		return fmt.Errorf("cannot read the port line %.60q", line)
	case p.node == nil:
		return errors.New("a port line with no Switch, Ca or Rt line above it")
	}
	return p.addPort(p.node, l)
}

func (p *parser) addPort(n *node, l portLine) error {
	if !n.cabled.add(l.number) {
		return fmt.Errorf("port %d of %q is listed twice", l.number, n.description)
	}
	if p.ports++; p.ports > limitPorts {
		return source.TooMany("ports", limitPorts)
	}
	end := plug{node: n, number: l.number, link: p.link(l.link), line: int32(p.in.Line())}
	switch first := p.byGUID[l.guid]; {
	case first == nil:
		if n.device == "" {
			end.port = &subnet.Port{End: end.end(), GUID: l.guid, Link: *end.link, Peer: l.peerEnd()}
			p.fabric.Ports = append(p.fabric.Ports, end.port)
		} else if n.device != subnet.Switch {
			p.addDevice(end, l.guid)
		}
		if l.guid != 0 {
			p.byGUID[l.guid] = &guidOwner{plug: end, planes: 1}
		}
	case !first.addPlane(end):
		return fmt.Errorf("the port on line %d has the GUID %v too", first.line, l.guid)
	}
	return p.connect(end, socket{l.peer.guid, l.peer.kind, l.peerNumber})
}

// link reads a word such as "4xQDR". A fabric has only a few, so each is read once.
func (p *parser) link(word string) *subnet.Link {
	l := p.links[word]
	if l == nil {
		l = new(subnet.ParseLink(word))
		p.links[strings.Clone(word)] = l
	}
	return l
}
