package trace

import (
	"cmp"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// askMemberships finds out whether some ports are members of a partition, and full members, when their P_Key tables
// cannot be read. Once one full member is known, the other ports are tested by asking for a path from it, because a
// full member has a path to every member.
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

// askFullness returns whether a port is a full member of the partition, and records the answer. It asks the SA only if
// the answer does not follow from what is already known.
func (r *pairReader) askFullness(port *pair.Port, pkey sa.PKey) subnet.Answer {
	entry := r.entry(port, pkey)
	switch {
	case entry.Full != subnet.Unknown:
	case entry.Member == subnet.No:
		entry.Full = subnet.No
	case !port.Hidden:
		entry.Full = r.isFull(port.GUID, pkey)
	case r.Fabric.From.IsIn(pkey):
		// The asking port is in this partition, so the SA would show it every full member. This port is hidden from
		// it, and therefore is not a full member.
		entry.Full = subnet.No
	}
	if entry.Full == subnet.Yes {
		entry.Member = subnet.Yes
	}
	return entry.Full
}

// askWitness finds out whether a port is a member of the partition, by asking the SA for a path to it from witness,
// which is the GUID of a known full member.
func (r *pairReader) askWitness(p *pair.Partition, witness sa.GUID, port *pair.Port) {
	entry := r.entry(port, p.PKey)
	if entry.Member != subnet.Unknown || witness == 0 || port.Hidden {
		return
	}
	_, entry.Member = r.path(witness, port.GUID, p.PKey)
	if entry.Member != subnet.No || witness != r.Fabric.From.GUID {
		return
	}
	// The SA lists for the asking port only the ports with which it shares some partition, so there should be a path to
	// this port in one of them. If there is none at all, a route is missing, and the port's membership stays unknown.
	if _, routed := r.path(witness, port.GUID, 0); routed != subnet.Yes {
		entry.Member = subnet.Unknown
		p.Unrouted = routed == subnet.No
	}
}

// managerIfFull returns the GUID of the subnet manager's port if that port is a full member of the partition, and
// otherwise 0. It often is, since many rules in partitions.conf have SELF=full.
func (r *pairReader) managerIfFull(pkey sa.PKey) sa.GUID {
	if sm := r.Manager(); sm != nil && r.isFull(sm.GUID, pkey) == subnet.Yes {
		return sm.GUID
	}
	return 0
}
