// Package ibnetdiscover fills a snapshot from the output of that program, or from
// the file in the same form that ibdiagnet writes.
package ibnetdiscover

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// These limits bound the size of the input that is accepted. A real subnet has LIDs for fewer than 50,000 nodes.
const (
	limitMiB   = 256
	limitNodes = 500_000
	limitPorts = 2_000_000 // counts the cabled ports of all nodes
)

// Parse reads the output of ibnetdiscover. The argument name is the file's name in errors and warnings.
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
		return nil, nil, cmp.Or(p.stray, err)
	}
	return p.fabric, p.in.Warnings(), nil
}

type parser struct {
	in     *source.Scanner
	fabric *subnet.Snapshot

	started bool // the first line of ibnetdiscover's own output has been read
	listing bool // the output is that of "ibnetdiscover --ports"
	chassis bool // the output is that of --grouping, and a "Chassis" heading has been read

	// stray is the error for the first line, after the output has started, that ibnetdiscover cannot have written.
	// The error is returned only if more lines about the fabric follow, or if a part of the fabric is missing.
	stray error

	// The fields below come from the key=value lines that precede a node's record.
	deviceID   uint16
	switchPort sa.GUID

	node  *node // the record being read
	ports int   // how many cabled ports have been read

	nodes  map[nodeID]*node
	byGUID map[sa.GUID]*guidOwner
	links  map[string]*subnet.Link
	loose  map[socket]plug // the cable ends that have been read, and whose other end has not been read yet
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

// add puts a port number into the set, and reports whether it was not in the set before.
func (s *portSet) add(number uint8) bool {
	word := &s[number/64]
	bit := uint64(1) << (number % 64)
	isNew := *word&bit == 0
	*word |= bit
	return isNew
}

func (p *parser) line(line string) error {
	line = strings.TrimSpace(line)
	switch {
	case line == "":
		return nil
	case line[0] == '#':
		if guid, ok := parseOrigin(line); ok {
			p.fabric.From.GUID = guid
			p.started = true
		}
		return nil
	}
	known, err := p.fabricLine(line)
	if known {
		return cmp.Or(p.stray, err)
	}
	return p.other(line)
}

// fabricLine parses a line if it describes a part of the fabric, such as a node or a port. It returns false for any
// other line.
func (p *parser) fabricLine(line string) (bool, error) {
	if r, ok := parseRow(line); ok && (p.listing || len(p.nodes) == 0) {
		p.started = true
		p.listing = true
		return true, p.row(r)
	}
	if p.listing {
		return false, nil
	}
	if line[0] == '[' && p.started {
		return p.port(line)
	}
	if n, ok := parseNodeLine(line); ok {
		p.started = true
		return true, p.open(n)
	}
	if p.attribute(line) {
		p.started = true
		p.node = nil
		return true, nil
	}
	return p.heading(line), nil
}

// other handles a line that describes no part of the fabric. Such lines, like a shell prompt, are allowed before and
// after the output of ibnetdiscover. But a damaged line about a port is an error once the output has started, and an
// error message from ibnetdiscover gives a warning.
func (p *parser) other(line string) error {
	switch {
	case isComplaint(line):
		p.in.Warnf(p.in.Line(), "ibnetdiscover reported an error, so it may have missed part of the fabric")
	case !p.started:
	case brokenLine.MatchString(line):
		return cmp.Or(p.stray, fmt.Errorf("cannot read the port line %s", secret.Quote(line)))
	case p.stray == nil:
		p.stray = p.in.Errorf(p.in.Line(), "not a line that ibnetdiscover writes: %s", secret.Quote(line))
	}
	return nil
}

// brokenLine matches the start of a line about a port. It tells a damaged line of the output from harmless text
// around the output, such as a shell prompt.
var brokenLine = regexp.MustCompile(`(?i)^(\[\d+\]\s*([("\[]|$)|(SW|CA|RT)\s+\d)`)

// attribute parses a key=value line, such as "devid=0xc738", of the kind that precedes a node's record. It returns
// false if the line is not of that kind.
func (p *parser) attribute(line string) bool {
	key, value, ok := strings.Cut(strings.ToLower(line), "=")
	switch strings.TrimSpace(key) {
	case "devid":
		c := cursor{rest: value}
		c.take("0x")
		p.deviceID = uint16(c.number(16, 16))
	case "switchguid":
		// The value has the form "0xNODEGUID(PORTGUID)", since a switch's port 0 may have a GUID of its own.
		c := cursor{rest: value}
		c.guid()
		if c.take("(") {
			p.switchPort = c.guid()
		}
	case "vendid", "sysimgguid", "caguid", "rtguid", "hcaguids", "switchguids":
	default:
		return false
	}
	return ok
}

// heading reports whether a line is one of the headings that "ibnetdiscover --grouping" adds, such as "Chassis 1". It
// records in p.chassis that a chassis was seen.
func (p *parser) heading(line string) bool {
	c := cursor{rest: line}
	if c.take("Chassis ") {
		p.chassis = true
		return true
	}
	return c.take("Non-Chassis Nodes") || c.take("Hostname:")
}

// isComplaint reports whether a line is a warning that ibnetdiscover wrote to standard error. Such lines are in the
// file if the output was saved with "2>&1".
func isComplaint(line string) bool {
	return strings.HasPrefix(line, "ibwarn:") || strings.Contains(line, "query_smp.c:") ||
		strings.Contains(line, "ibnetdisc.c:")
}

func (p *parser) open(l nodeLine) error {
	if first := p.nodes[l.id]; first != nil {
		return fmt.Errorf("this node is also described on line %d: does the file hold two runs of ibnetdiscover?",
			first.line)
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
	case subnet.IsAggregationNode(p.deviceID, l.description, p.deviceID == 0): // some forms of the output give no device ID
		n.device = subnet.AggregationNode
	}
	p.nodes[l.id] = n
	p.node = n
	p.deviceID = 0
	p.switchPort = 0
	return nil
}

func (p *parser) addDevice(at plug, guid sa.GUID) {
	p.fabric.Devices = append(p.fabric.Devices, subnet.Device{End: at.end(), Kind: at.node.device, GUID: guid})
}

func (p *parser) port(line string) (bool, error) {
	l, ok := parsePortLine(line, p.node != nil && p.node.id.kind == kindSwitch)
	switch {
	case !ok:
		return false, nil
	case p.node == nil:
		return true, errors.New("a port line with no Switch, Ca or Rt line above it")
	}
	return true, p.addPort(p.node, l)
}

func (p *parser) addPort(n *node, l portLine) error {
	if !n.cabled.add(l.number) {
		return fmt.Errorf("port %d of %q is listed twice", l.number, n.description)
	}
	p.ports++
	if p.ports > limitPorts {
		return source.TooMany("ports", limitPorts)
	}
	end := plug{node: n, number: l.number, link: p.link(l.link), line: int32(p.in.Line())}
	first := p.byGUID[l.guid]
	switch {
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
		return fmt.Errorf("the port on line %d has the same GUID", first.line)
	}
	return p.connect(end, socket{l.peer.guid, l.peer.kind, l.peerNumber})
}

// link parses a link's width and speed, such as "4xQDR". The results are cached, since a fabric has only a few
// different kinds of link.
func (p *parser) link(word string) *subnet.Link {
	l := p.links[word]
	if l == nil {
		l = new(subnet.ParseLink(word))
		p.links[strings.Clone(word)] = l
	}
	return l
}
