package memsa

import (
	"encoding/binary"

	"ipoib-agent/sa"
)

const (
	joinMask   = sa.MaskMGID | sa.MaskPortGID | sa.MaskJoinState
	createMask = joinMask | sa.MaskQKey | sa.MaskPKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel
)

// serve answers one request. The caller holds mu.
func (f *Fabric) serve(asker *Port, request sa.Message) sa.Message {
	answer := sa.Message{Method: sa.MethodResponse, TID: request.TID, Attribute: request.Attribute, Mask: request.Mask}
	var record sa.Member
	get := request.Method == sa.MethodGet
	switch {
	case get && request.Attribute == sa.AttrPortInfo:
		answer.Data, answer.Status = f.portInfo(binary.BigEndian.Uint16(request.Data[:]))
		return answer
	case get && request.Attribute == attrPath:
		answer.Data, answer.Status = f.path(asker, request)
		return answer
	case get && request.Attribute == sa.AttrMember:
		record, answer.Status = f.get(request.Data.Member(), request.Mask)
	case request.Method == sa.MethodSet && request.Attribute == sa.AttrMember:
		record, answer.Status = f.set(request.Data.Member(), request.Mask)
	default:
		answer.Status = sa.StatusUnsupported
	}
	answer.Data = record.Encode()
	return answer
}

func (f *Fabric) get(r sa.Member, mask sa.Mask) (sa.Member, sa.Status) {
	g := f.groups[r.MGID]
	if g == nil || mask&sa.MaskPortGID != 0 && !g.members[f.portOf(r.PortGID)] {
		return sa.Member{}, sa.StatusNoRecords
	}
	return g.record, 0
}

func (f *Fabric) set(r sa.Member, mask sa.Mask) (sa.Member, sa.Status) {
	p, g := f.portOf(r.PortGID), f.groups[r.MGID]
	switch {
	case p == nil || mask&joinMask != joinMask:
		return sa.Member{}, sa.StatusInvalid
	case g == nil && mask&createMask != createMask:
		return sa.Member{}, sa.StatusInsufficient
	case g == nil:
		if mask&sa.MaskRate == 0 {
			r.Rate = p.link.Rate()
		}
		if mask&sa.MaskMTU == 0 {
			r.MTU = p.mtu
		}
		if !r.Rate.Known() || !p.fits(&r) {
			return sa.Member{}, sa.StatusInvalid
		}
		g = f.create(r)
	case !p.fits(&g.record) || !agrees(&r, mask, &g.record):
		return sa.Member{}, sa.StatusInvalid
	}
	g.members[p] = true
	f.activity++
	record := g.record
	record.PortGID, record.JoinState = r.PortGID, r.JoinState
	return record, 0
}

func (p *Port) fits(group *sa.Member) bool {
	return p.inPartition(group.PKey) && !p.link.Rate().Below(group.Rate) && p.mtu >= group.MTU
}

// agrees reports whether the rate and MTU of a join request, where it gives them, equal those of the group. It treats
// every selector as Exactly, since the agent sends no other.
func agrees(r *sa.Member, mask sa.Mask, group *sa.Member) bool {
	return (mask&sa.MaskRate == 0 || r.Rate == group.Rate) && (mask&sa.MaskMTU == 0 || r.MTU == group.MTU)
}

func (f *Fabric) portInfo(lid uint16) (d sa.Data, status sa.Status) {
	p := f.portOf(sa.NewGID(subnetPrefix, firstGUID+sa.GUID(lid)))
	if p == nil {
		return d, sa.StatusNoRecords
	}
	const neighborMTU = 40
	d[neighborMTU] = byte(p.mtu) << 4
	return d, 0
}

// portOf returns the Active port that has a GID, if any.
func (f *Fabric) portOf(gid sa.GID) *Port {
	if n := uint64(gid.GUID() - firstGUID - firstLID); n < uint64(len(f.ports)) && f.ports[n].active() {
		return f.ports[n]
	}
	return nil
}
