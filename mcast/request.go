package mcast

import "ipoib-agent/sa"

const (
	// With these components alone the SA cannot create a group. So a join that
	// arrives just after the group has gone fails, rather than bring it back at
	// a rate that no policy chose.
	joinMask = sa.MaskMGID | sa.MaskPortGID | sa.MaskPKey | sa.MaskJoinState

	createMask = joinMask | sa.MaskQKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel |
		sa.MaskHopLimit | sa.MaskScope | sa.MaskMTUSelector | sa.MaskMTU

	rateMask = sa.MaskRateSelector | sa.MaskRate
	lifeMask = sa.MaskLifeSelector | sa.MaskLife
)

// A Request is a Set for the SA.
type Request struct {
	Record sa.Member
	Mask   sa.Mask
}

// NextRequest returns the Set that carries out the decision on these facts.
// There is none unless the decision is to join or create and the port is out.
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
