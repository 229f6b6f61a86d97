package ibnetdiscover

import (
	"strconv"
	"strings"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A nodeID identifies a node by its kind and its GUID. ibnetdiscover writes it in the form "H-0002c90300337140".
type nodeID struct {
	kind byte
	guid sa.GUID
}

const (
	kindSwitch  = 'S'
	kindAdapter = 'H'
	kindRouter  = 'R'
)

// A nodeLine opens the record of a node:
//
//	Switch  36 "S-f4521403001165a0"  # "leaf1" enhanced port 0 lid 128 lmc 0
//	Ca      2 "H-24be05ffff98cb30"   # "node1 mlx4_0"
type nodeLine struct {
	id          nodeID
	description string
}

func parseNodeLine(line string) (nodeLine, bool) {
	head, comment, _ := strings.Cut(line, "#")
	c := cursor{rest: head}
	if !c.take("Switch") && !c.take("Ca") && !c.take("Hca") && !c.take("Rt") {
		return nodeLine{}, false
	}
	c.number(10, 8)
	return nodeLine{c.nodeID(), description(comment)}, c.done()
}

// description returns the text between the outermost quotes, because ibnetdiscover
// escapes nothing. Its oldest versions wrote no quotes.
func description(comment string) string {
	first, last := strings.IndexByte(comment, '"'), strings.LastIndexByte(comment, '"')
	if first < last {
		return comment[first+1 : last]
	}
	for _, suffix := range []string{" base port 0", " enhanced port 0", " port 0"} {
		comment, _, _ = strings.Cut(comment, suffix)
	}
	return strings.TrimSpace(comment)
}

// A portLine is one end of a cable, in the record of a switch or an adapter:
//
//	[1][ext 6]  "H-24be05ffff98cb30"[1](24be05ffff98cb31)  # "node1 mlx4_0" lid 36 4xQDR
//	[1](24be05ffff98cb31)  "S-f4521403001165a0"[1][ext 6]  # lid 36 lmc 0 "leaf1" lid 128 4xQDR
type portLine struct {
	number, peerNumber uint8
	guid               sa.GUID
	peer               nodeID
	peerDescription    string // the far node's description; set only from "ibnetdiscover --ports"
	link               string
}

// peerEnd returns the other end of the cable, as far as this line tells.
func (l portLine) peerEnd() subnet.End {
	return subnet.End{Node: source.Name(l.peerDescription), NodeGUID: l.peer.guid, Number: int(l.peerNumber)}
}

func parsePortLine(line string, ofSwitch bool) (portLine, bool) {
	head, comment, _ := strings.Cut(line, "#")
	c := cursor{rest: head}
	p := portLine{link: linkWord(comment)}
	p.number, p.guid = c.port(ofSwitch)
	p.peer = c.nodeID()
	p.peerNumber, _ = c.port(p.peer.kind == kindSwitch)
	return p, c.done()
}

// linkWord returns the word for the link's width and speed, such as "4xQDR", from the comment of a port line, or "". It
// searches only after the quoted description of the peer, which could contain a similar word. It does not simply take
// the last word, because "ibnetdiscover --full" appends more words.
func linkWord(comment string) string {
	tail := comment[strings.LastIndexByte(comment, '"')+1:]
	for word := range strings.FieldsSeq(tail) {
		speed := strings.TrimLeft(word, "0123456789")
		if word[0] == '?' || speed != word && speed != "" && (speed[0] == 'x' || speed[0] == 'X') {
			return word
		}
	}
	return ""
}

// parseOrigin returns the GUID of the port on which ibnetdiscover was run, from a line such as "# Initiated from node
// 0002c9030004e938 port 0002c9030004e939".
func parseOrigin(line string) (sa.GUID, bool) {
	c := cursor{rest: line}
	c.expect("#")
	c.expect("Initiated from node")
	c.guid()
	c.expect("port")
	return c.guid(), c.done()
}

// A cursor consumes a line from the left, whatever its spacing and letter case.
// It remembers a failure, so that a caller needs to check only once, with done.
type cursor struct {
	rest   string
	failed bool
}

func (c *cursor) done() bool { return !c.failed && strings.TrimSpace(c.rest) == "" }

func (c *cursor) take(word string) bool {
	c.rest = strings.TrimSpace(c.rest)
	if len(c.rest) < len(word) || !strings.EqualFold(c.rest[:len(word)], word) {
		return false
	}
	c.rest = c.rest[len(word):]
	return true
}

func (c *cursor) expect(word string) {
	if !c.take(word) {
		c.failed = true
	}
}

func (c *cursor) number(base, bits int) uint64 {
	s := strings.TrimSpace(c.rest)
	c.rest = strings.TrimLeftFunc(s, isHexDigit)
	n, err := strconv.ParseUint(s[:len(s)-len(c.rest)], base, bits)
	if err != nil {
		c.failed = true
	}
	return n
}

func isHexDigit(r rune) bool {
	return '0' <= r && r <= '9' || 'a' <= r && r <= 'f' || 'A' <= r && r <= 'F'
}

func (c *cursor) guid() sa.GUID {
	c.take("0x")
	return sa.GUID(c.number(16, 64))
}

func (c *cursor) nodeID() nodeID {
	var id nodeID
	switch {
	case c.take(`"S-`):
		id.kind = kindSwitch
	case c.take(`"H-`):
		id.kind = kindAdapter
	case c.take(`"R-`):
		id.kind = kindRouter
	default:
		c.failed = true
	}
	id.guid = c.guid()
	c.expect(`"`)
	return id
}

// port parses a port number such as "[1]". An external port label such as "[ext 6]" may follow, and is skipped. Then
// the port's GUID may follow in parentheses. For a switch's port the parentheses are skipped, because such a port has
// no GUID, and ibdiagnet writes a label there.
func (c *cursor) port(ofSwitch bool) (number uint8, guid sa.GUID) {
	c.expect("[")
	number = uint8(c.number(10, 8))
	c.expect("]")
	if c.take("[ext") {
		_, c.rest, _ = strings.Cut(c.rest, "]")
	}
	if !c.take("(") {
		return number, 0
	}
	if ofSwitch {
		_, c.rest, _ = strings.Cut(c.rest, ")")
		return number, 0
	}
	guid = c.guid()
	c.expect(")")
	return number, guid
}
