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
)

// A Request is a Set for the SA.
type Request struct {
	Record sa.Member
	Mask   sa.Mask
}

// NextRequest returns the Set that carries out the decision on these facts.
// There is none unless the decision is to join or create and the port is out.
func NextRequest(f Facts, p Policy) (Request, bool) {
	action, _ := (&situation{f, p}).judge()
	if action != Join && action != Create || f.Answer.Member {
		return Request{}, false
	}
	r := sa.Member{MGID: f.MGID, PortGID: f.Port.GID, PKey: f.PKey, JoinState: sa.FullMember}
	if group := f.Answer.Group; group != nil {
		r.RateSelector, r.Rate = sa.Exactly, group.Rate
		return Request{r, joinMask | rateMask}, true
	}
	r.QKey, r.SL, r.Scope = p.QKey, p.SL, f.MGID[1]&0xf
	r.MTUSelector, r.MTU = sa.Exactly, p.MTU
	if p.Bypass {
		return Request{r, createMask}, true
	}
	r.RateSelector, r.Rate = sa.Exactly, p.MinRate
	return Request{r, createMask | rateMask}, true
}
