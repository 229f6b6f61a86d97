package sa

import (
	"encoding/binary"

	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/rate"
)

// These are the least numbers of bytes that an answer must have of an MCMemberRecord, a PortInfoRecord and the
// ClassPortInfo of a redirect. Decode refuses a shorter answer.
const (
	memberSize   = 49
	portInfoSize = 41
	redirectSize = 40
)

// A Mask is a request's component mask: it says which fields of the request's record the SA is to use.
type Mask uint64

// The bits of the component mask for an MCMemberRecord, one for each field of a Member.
const (
	MaskMGID Mask = 1 << iota
	MaskPortGID
	MaskQKey
	MaskMLID
	MaskMTUSelector
	MaskMTU
	MaskTClass
	MaskPKey
	MaskRateSelector
	MaskRate
	MaskLifeSelector
	MaskLife
	MaskSL
	MaskFlowLabel
	MaskHopLimit
	MaskScope
	MaskJoinState
)

// A Selector says how the SA is to compare a group's MTU, rate or packet lifetime with the value in a request.
type Selector uint8

// With any selector but Exactly, the SA chooses the value.
const (
	GreaterThan Selector = iota
	LessThan
	Exactly
	Best
)

// FullMember is the JoinState of a port that both sends and receives.
const FullMember = 1

// A Member is an MCMemberRecord (IBA volume 1, 15.2.5.17): a multicast group,
// and one port's part in it.
type Member struct {
	MGID         GID
	PortGID      GID
	QKey         uint32
	MLID         uint16
	MTUSelector  Selector
	MTU          MTU
	TClass       uint8
	PKey         PKey
	RateSelector Selector
	Rate         rate.Rate
	LifeSelector Selector
	Life         uint8
	SL           uint8
	FlowLabel    uint32
	HopLimit     uint8
	Scope        uint8
	JoinState    uint8
}

// Encode returns the record in its wire format.
func (r *Member) Encode() Data {
	var d Data
	copy(d[0:], r.MGID[:])
	copy(d[16:], r.PortGID[:])
	binary.BigEndian.PutUint32(d[32:], r.QKey)
	binary.BigEndian.PutUint16(d[36:], r.MLID)
	d[38] = selected(r.MTUSelector, uint8(r.MTU))
	d[39] = r.TClass
	binary.BigEndian.PutUint16(d[40:], uint16(r.PKey))
	d[42] = selected(r.RateSelector, uint8(r.Rate))
	d[43] = selected(r.LifeSelector, r.Life)
	binary.BigEndian.PutUint32(d[44:], uint32(r.SL)<<28|r.FlowLabel&0xfffff<<8|uint32(r.HopLimit))
	d[48] = r.Scope<<4 | r.JoinState&0xf
	return d
}

func selected(s Selector, value uint8) byte { return byte(s)<<6 | value&0x3f }

// Member reads d as an MCMemberRecord.
func (d *Data) Member() Member { return DecodeMember(d[:]) }

// DecodeMember reads an MCMemberRecord from the first 49 bytes of d.
func DecodeMember(d []byte) Member {
	route := binary.BigEndian.Uint32(d[44:])
	return Member{
		MGID:         GID(d[0:16]),
		PortGID:      GID(d[16:32]),
		QKey:         binary.BigEndian.Uint32(d[32:]),
		MLID:         binary.BigEndian.Uint16(d[36:]),
		MTUSelector:  Selector(d[38] >> 6),
		MTU:          MTU(d[38] & 0x3f),
		TClass:       d[39],
		PKey:         PKey(binary.BigEndian.Uint16(d[40:])),
		RateSelector: Selector(d[42] >> 6),
		Rate:         rate.Rate(d[42] & 0x3f),
		LifeSelector: Selector(d[43] >> 6),
		Life:         d[43] & 0x3f,
		SL:           uint8(route >> 28),
		FlowLabel:    route >> 8 & 0xfffff,
		HopLimit:     uint8(route),
		Scope:        d[48] >> 4,
		JoinState:    d[48] & 0xf,
	}
}

// portInfoRequest asks for the PortInfoRecord (15.2.5.3) of the port at a LID.
func portInfoRequest(lid uint16) Message {
	m := Message{Method: MethodGet, Attribute: AttrPortInfo, Mask: 1} // only the LID must match
	binary.BigEndian.PutUint16(m.Data[:], lid)
	return m
}

// neighborMTU reads the field of a PortInfoRecord that OpenSM compares with a group's MTU at a join.
func (d *Data) neighborMTU() MTU { return MTU(portinfo.Decode(d[4:]).MTU) }

// redirect decodes d as the ClassPortInfo (13.4.8.1) of a redirect, and returns the address to send the request to
// instead. ok is false unless the redirect names a QP and a unicast LID in this subnet.
func (d *Data) redirect(from Address) (to Address, ok bool) {
	to = from
	to.SL = d[25] >> 4
	to.LID = binary.BigEndian.Uint16(d[28:])
	to.QP = binary.BigEndian.Uint32(d[32:]) & 0xffffff
	to.QKey = binary.BigEndian.Uint32(d[36:])
	return to, to.LID != 0 && to.LID < 0xc000 && to.QP != 0
}
