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
	if action := s.action(); action != Join && action != Create || f.Answer.Member {
		return Request{}, false
	}
	target := s.target()
	r, mask := sa.Member{MGID: f.MGID, PortGID: f.MemberGID(), PKey: f.PKey, JoinState: sa.FullMember}, joinMask
	if target.Rate != 0 {
		r.RateSelector, r.Rate, mask = sa.Exactly, target.Rate, mask|rateMask
	}
	if f.Answer.Group != nil {
		return Request{r, mask}, true
	}
	r.QKey, r.SL, r.Scope = target.QKey, target.SL, f.MGID[1]&0xf
	r.TClass, r.FlowLabel, r.HopLimit = target.TClass, target.FlowLabel, target.HopLimit
	r.MTUSelector, r.MTU = sa.Exactly, target.MTU
	if target.Life != 0 {
		r.LifeSelector, r.Life, mask = sa.Exactly, target.Life, mask|lifeMask
	}
	return Request{r, mask | createMask}, true
}
