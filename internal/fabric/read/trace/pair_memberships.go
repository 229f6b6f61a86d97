package trace

import (
	"cmp"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askMemberships learns what some ports are in a partition, without their P_Key tables.
// A full member is a witness for the others, because it has a path to every member.
func (r *pairReader) askMemberships(p *pair.Partition, ports []*pair.Port) {
	var witness sa.GUID
	if r.Fabric.From.IsFull(p.PKey) {
		witness = r.Fabric.From.GUID
	}
	for _, port := range ports {
		r.askWitness(p, witness, port)
		if r.askFullness(port, p.PKey) == subnet.Yes {
			witness = cmp.Or(witness, port.GUID)
		}
	}
	for _, port := range ports {
		entry := r.entry(port, p.PKey)
		if entry.Member == subnet.Unknown && witness == 0 {
			witness = r.managerIfFull(p.PKey)
		}
		r.askWitness(p, witness, port)
		if entry.Member == subnet.Unknown && entry.Joined == subnet.Yes {
			entry.Member = subnet.Yes
		}
	}
}

// askFullness learns whether a port is a full member.
func (r *pairReader) askFullness(port *pair.Port, pkey sa.PKey) subnet.Answer {
	entry := r.entry(port, pkey)
	switch {
	case entry.Full != subnet.Unknown:
	case entry.Member == subnet.No:
		entry.Full = subnet.No
	case !port.Hidden:
		entry.Full = r.isFull(port.GUID, pkey)
	case r.Fabric.From.IsIn(pkey):
		// The SA hides this port from the asking port, which is in the partition. It would not hide a full member.
		entry.Full = subnet.No
	}
	if entry.Full == subnet.Yes {
		entry.Member = subnet.Yes
	}
	return entry.Full
}

// askWitness learns whether a port is a member, from the path to it from a full member.
func (r *pairReader) askWitness(p *pair.Partition, witness sa.GUID, port *pair.Port) {
	entry := r.entry(port, p.PKey)
	if entry.Member != subnet.Unknown || witness == 0 || port.Hidden {
		return
	}
	_, entry.Member = r.path(witness, port.GUID, p.PKey)
	if entry.Member != subnet.No || witness != r.Fabric.From.GUID {
		return
	}
	// The asking port sees only ports with which it shares a partition. So if it has
	// no path in any partition, what is missing is a route.
	if _, routed := r.path(witness, port.GUID, 0); routed != subnet.Yes {
		entry.Member = subnet.Unknown
		p.Unrouted = routed == subnet.No
	}
}

// managerIfFull returns the SM's port, which many rules make a full member, or 0.
func (r *pairReader) managerIfFull(pkey sa.PKey) sa.GUID {
	if sm := r.Manager(); sm != nil && r.isFull(sm.GUID, pkey) == subnet.Yes {
		return sm.GUID
	}
	return 0
}
