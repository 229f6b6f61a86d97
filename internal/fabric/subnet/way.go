package subnet

// Exits says, for the LID of each switch, by which port it sends towards one destination.
type Exits map[uint16]int

// A Hop is one switch on a way. Its Cable is the one by which a packet leaves: A is
// the switch's own end.
type Hop struct {
	Cable
	In int // the port by which the packet came
}

// WayEnd returns the switch port at which all ways to a destination end, or the zero
// End. That is the only switch that forwards to no other switch, so this finds a
// host's cable that the SA hides.
func (m *Model) WayEnd(exits Exits) End {
	var end End
	cables := WiringOf(m.Cables)
	for _, d := range m.Devices {
		out, routed := exits[d.LID]
		_, toDevice := cables[Socket{d.NodeGUID, out}]
		if !routed || toDevice {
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
func (m *Model) Way(from, to *Port, exits Exits) []Hop {
	cables := WiringOf(m.Cables)
	hops := []Hop{}
	for at := from.Peer; at.Socket() != to.Socket(); {
		d := m.Device(at.NodeGUID)
		if d == nil || len(hops) > len(m.Devices) { // tables that are being rewritten may form a loop
			return nil
		}
		out := Socket{d.NodeGUID, exits[d.LID]}
		cable := cables[out]
		if out == to.Peer.Socket() {
			cable = Cable{A: to.Peer, B: to.End, Link: to.Link, Possible: to.Possible}
		}
		hops = append(hops, Hop{cable, at.Number})
		at = cable.B
	}
	return hops
}
