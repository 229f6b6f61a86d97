package subnet

import "ipoib-agent/sa"

// Exits says, for the LID of each switch, by which port it sends towards one destination.
type Exits map[uint16]int

// A Hop is one switch on a way. Its Cable is the one by which a packet leaves: A is
// the switch's own end.
type Hop struct {
	Cable
	In int // the port by which the packet came
}

// A jack is a port of a node.
type jack struct {
	node   sa.GUID
	number int
}

func (e End) jack() jack { return jack{e.NodeGUID, e.Number} }

// cablesFrom has each cable between two Devices, from both of its ends.
func (x *Index) cablesFrom() map[jack]Cable {
	cables := make(map[jack]Cable, 2*len(x.Cables))
	for _, c := range x.Cables {
		if c.B != (End{}) {
			cables[c.A.jack()], cables[c.B.jack()] = c, Cable{A: c.B, B: c.A, Link: c.Link, Possible: c.Possible}
		}
	}
	return cables
}

// WayEnd returns the switch port at which all ways to a destination end, or the zero
// End. That is the only switch that forwards to no other switch, so this finds a
// host's cable that the SA hides.
func (x *Index) WayEnd(exits Exits) (end End) {
	cables := x.cablesFrom()
	for _, d := range x.Devices {
		out, routed := exits[d.LID]
		if _, toDevice := cables[jack{d.NodeGUID, out}]; !routed || toDevice {
			continue
		}
		if end != (End{}) {
			return End{}
		}
		end = End{d.Node, d.NodeGUID, out}
	}
	return end
}

// Way follows the exits from one port to another. It returns nil if a part of the
// way cannot be seen, and no hops for two ports on one cable.
func (x *Index) Way(from, to *Port, exits Exits) []Hop {
	cables, hops := x.cablesFrom(), []Hop{}
	for at := from.Peer; at.jack() != to.jack(); {
		d := x.Device(at.NodeGUID)
		if d == nil || len(hops) > len(x.Devices) { // tables that are being rewritten may form a loop
			return nil
		}
		out := jack{d.NodeGUID, exits[d.LID]}
		cable := cables[out]
		if out == to.Peer.jack() {
			cable = Cable{A: to.Peer, B: to.End, Link: to.Link, Possible: to.Possible}
		}
		hops, at = append(hops, Hop{cable, at.Number}), cable.B
	}
	return hops
}
