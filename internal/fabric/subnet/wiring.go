package subnet

import "ipoib-agent/sa"

// A Socket identifies a port by its node's GUID and its port number. Unlike an End, it has no node description, which
// may change.
type Socket struct {
	Node   sa.GUID
	Number int
}

// Socket returns the node GUID and the port number of this end of a cable.
func (e End) Socket() Socket { return Socket{e.NodeGUID, e.Number} }

// Wiring finds a cable by the Socket at either of its ends. In the Cable that is found, A is the end that was
// looked up.
type Wiring map[Socket]Cable

// WiringOf indexes cables by their ends. It leaves out a cable with an end that cannot be seen.
func WiringOf(cables []Cable) Wiring {
	w := make(Wiring, 2*len(cables))
	for _, c := range cables {
		if c.B != (End{}) {
			w[c.A.Socket()] = c
			w[c.B.Socket()] = Cable{A: c.B, B: c.A, Link: c.Link, Possible: c.Possible}
		}
	}
	return w
}

// Find looks in w for a cable that connects the same two ports as the given cable.
func (w Wiring) Find(cable Cable) (same Cable, found bool) {
	same, found = w[cable.A.Socket()]
	return same, found && same.B.Socket() == cable.B.Socket()
}

// Cable returns the port's own cable, with the port as its end A.
func (p *Port) Cable() Cable { return Cable{A: p.End, B: p.Peer, Link: p.Link, Possible: p.Possible} }
