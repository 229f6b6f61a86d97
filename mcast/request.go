package mcast

import "ipoib-agent/sa"

const (
	// joinMask has too few components for the SA to create a group from. So a join that arrives just after the group
	// has gone fails, rather than create the group again at a rate that no policy chose.
	joinMask = sa.MaskMGID | sa.MaskPortGID | sa.MaskPKey | sa.MaskJoinState

	createMask = joinMask | sa.MaskQKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel |
		sa.MaskHopLimit | sa.MaskScope | sa.MaskMTUSelector | sa.MaskMTU

	rateMask = sa.MaskRateSelector | sa.MaskRate
	lifeMask = sa.MaskLifeSelector | sa.MaskLife
)

// A Request holds the record and the component mask of a Set that asks the SA to join or create a group.
type Request struct {
	Record sa.Member
	Mask   sa.Mask
}

// NextRequest returns the Set to send to the SA to carry out the decision on these facts. It returns false unless the
// decision is to join or create the group, and the port is not yet a member.
func NextRequest(f Facts, p Policy) (Request, bool) {
	s := &situation{f, p}
	action := s.action()
	if f.Answer.Member || action != Join && action != Create {
		return Request{}, false
	}
	target := s.target()
	mask := joinMask
	r := sa.Member{MGID: f.MGID, PortGID: f.MemberGID(), PKey: f.PKey, JoinState: sa.FullMember}
	if target.Rate != 0 {
		mask |= rateMask
		r.RateSelector = sa.Exactly
		r.Rate = target.Rate
	}
	if f.Answer.Group != nil {
		return Request{r, mask}, true
	}

	mask |= createMask
	r.QKey = target.QKey
	r.SL = target.SL
	r.Scope = f.MGID[1] & 0xf
	r.TClass = target.TClass
	r.FlowLabel = target.FlowLabel
	r.HopLimit = target.HopLimit
	r.MTUSelector = sa.Exactly
	r.MTU = target.MTU
	if target.Life != 0 {
		mask |= lifeMask
		r.LifeSelector = sa.Exactly
		r.Life = target.Life
	}
	return Request{r, mask}, true
}
