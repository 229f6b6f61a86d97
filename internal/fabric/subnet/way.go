package subnet

// Exits holds the switches' forwarding entries for one destination. It maps each switch's LID to the number of the port
// through which that switch forwards the destination's packets.
type Exits map[uint16]int

// A Hop is one switch on the route between two ports. Its Cable is the one by which a packet leaves the switch, and
// Cable.A is the switch's own end.
type Hop struct {
	Cable
	In int // the number of the port through which the packet enters the switch
}

// WayEnd returns the switch port to which the destination of exits is cabled, so it finds a host's cable even if the SA
// hides it. That is the one forwarding entry in exits that does not lead to a known cable between switches. It returns
// the zero End if there is no such entry, or more than one.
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

// Way returns the switches on the route from one port to another, by following the forwarding entries in exits. It
// returns nil if a part of the route cannot be seen, and an empty list for two ports that are cabled to each other.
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
