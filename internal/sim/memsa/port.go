package memsa

import (
	"slices"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const firstLID = 16 // the LID of the first host port; lower LIDs are for subnet managers

// A Port is the one port of an adapter.
type Port struct {
	host  *Host
	id    mcast.PortID
	lid   uint16
	link  rate.Link // zero without a cable
	mtu   sa.MTU
	pkeys []sa.PKey
	smLID uint16 // the LID of the SM that made the port Active, or 0 if it is not Active
}

// GUID returns the port's GUID.
func (p *Port) GUID() sa.GUID { return firstGUID + sa.GUID(p.lid) }

// Train takes the port's link down, which removes the port from all groups, and brings it up again with the width and
// speed of link. The port becomes Active only if an SM runs. The zero Link leaves it down, as if the cable were pulled.
func (p *Port) Train(link rate.Link) {
	defer p.host.change()()
	p.link, p.smLID = link, 0
	p.host.fabric.expel(p, func(sa.PKey) bool { return true })
	p.sweep()
}

// SetPKeys replaces the port's P_Key table, and removes the port from the groups of the partitions that it is no longer
// in. As in Linux, that causes no link event, so Watch does not report it.
func (p *Port) SetPKeys(table ...sa.PKey) {
	defer p.host.lock()()
	p.pkeys = slices.Clone(table)
	p.host.fabric.expel(p, func(pkey sa.PKey) bool { return !p.inPartition(pkey) })
}

// SetMTU changes the largest packet that the port's link carries.
func (p *Port) SetMTU(mtu sa.MTU) {
	defer p.host.lock()()
	p.mtu = mtu
}

// Join adds the port to a partition's broadcast group, in place of a join by the Linux kernel. It checks neither the
// port's P_Keys nor its rate or MTU. The group must exist.
func (p *Port) Join(pkey sa.PKey) {
	defer p.host.lock()()
	p.host.fabric.groups[mcast.BroadcastMGID(pkey)].members[p] = true
}

// In reports whether the SA has the port in a partition's broadcast group.
func (p *Port) In(pkey sa.PKey) bool {
	defer p.host.lock()()
	g := p.host.fabric.groups[mcast.BroadcastMGID(pkey)]
	return g != nil && g.members[p]
}

func (p *Port) sweep() {
	if smLID := p.host.fabric.smLID; p.link.Width != 0 && smLID != 0 {
		p.smLID = smLID
	}
}

func (p *Port) active() bool { return p.smLID != 0 }

func (p *Port) inPartition(pkey sa.PKey) bool {
	return slices.Contains(p.pkeys, pkey.Full()) || slices.Contains(p.pkeys, pkey.Base())
}

func (p *Port) facts() mcast.Port {
	facts := mcast.Port{PortID: p.id, LinkLayer: mcast.InfiniBand, GID: sa.NewGID(subnetPrefix, p.GUID())}
	switch {
	case p.link.Width == 0:
		facts.State, facts.PhysState = mcast.Down, "Polling"
	case !p.active():
		facts.State = mcast.Init
	default:
		facts.State, facts.LID, facts.SMLID = mcast.Active, p.lid, p.smLID
	}
	facts.Link, facts.Gbps = p.link, p.link.Rate().Gbps()
	return facts
}
