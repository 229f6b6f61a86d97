package ibnetdiscover

import "strings"

// A row is a line of "ibnetdiscover --ports": the kind, LID, port number, port
// GUID and link of one port, and then the other end of its cable, if it has one.
//
//	CA    36  1 0x24be05ffff98cb31 4x QDR - SW   128  1 0xf4521403001165a0 ( 'node1 mlx4_0' - 'leaf1' )
//	SW   128  2 0xf4521403001165a0 4x SDR                                    'leaf1'
//
// It has no node GUIDs, so each port of an adapter counts as a node.
type row struct {
	nodeLine
	portLine
	cabled bool
}

func parseRow(line string) (r row, ok bool) {
	c := cursor{rest: line}
	r.id, r.number = c.rowPort()
	if c.failed {
		return row{}, false
	}
	if r.id.kind != kindSwitch { // all ports of a switch share its GUID
		r.guid = r.id.guid
	}
	r.link = c.word() + c.word()
	r.cabled = c.take("-")
	if !r.cabled {
		return r, c.take("'") && strings.HasSuffix(c.rest, "'")
	}
	r.peer, r.peerNumber = c.rowPort()
	c.expect("(")
	c.expect("'")
	names, closed := strings.CutSuffix(c.rest, ")")
	names, quoted := strings.CutSuffix(strings.TrimSpace(names), "'")
	r.description, r.peerDescription, ok = strings.Cut(names, "' - '")
	return r, ok && closed && quoted && !c.failed
}

// rowPort parses the kind, LID, port number and GUID of one port in a line of "ibnetdiscover --ports", such as "CA 36 1
// 0x24be05ffff98cb31".
func (c *cursor) rowPort() (id nodeID, number uint8) {
	switch {
	case c.take("SW"):
		id.kind = kindSwitch
	case c.take("CA"):
		id.kind = kindAdapter
	case c.take("RT"):
		id.kind = kindRouter
	default:
		c.failed = true
		return id, 0
	}
	c.number(10, 16)
	number = uint8(c.number(10, 8))
	id.guid = c.guid()
	return id, number
}

// word consumes the text up to the next space or tab.
func (c *cursor) word() string {
	s := strings.TrimSpace(c.rest)
	end := strings.IndexAny(s, " \t")
	if end < 0 {
		end = len(s)
	}
	c.rest = s[end:]
	return s[:end]
}

func (p *parser) row(r row) error {
	if !r.cabled {
		return nil
	}
	if p.nodes[r.id] == nil {
		if err := p.open(r.nodeLine); err != nil {
			return err
		}
	}
	return p.addPort(p.nodes[r.id], r.portLine)
}
