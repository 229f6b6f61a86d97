package mcast

import (
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Policy is the configuration of one group.
type Policy struct {
	MinRate       rate.Rate
	InvalidMin    string // why min_group_rate is not a valid rate, if so; MinRate is then the default
	Bypass        bool
	Create        bool
	JoinSlowGroup bool
	Enforce       bool

	// These values are only for a group that the agent creates.
	MTU  sa.MTU
	QKey uint32
	SL   uint8

	Written Written
	Ignored WarningSet
}

// DefaultPolicy returns the policy of an empty configuration file.
func DefaultPolicy() Policy {
	return Policy{MinRate: rate.Default, Create: true, MTU: ipoib.DefaultMTU, QKey: ipoib.DefaultQKey}
}

// Written tells which values the configuration sets explicitly. A value that differs from the default counts as set,
// even if its field here is false.
type Written struct{ MinRate, MTU, QKey, SL bool }

var everyValue = Written{true, true, true, true}

func (p *Policy) written() Written {
	w := p.Written
	return Written{
		MinRate: w.MinRate || p.MinRate != rate.Default,
		MTU:     w.MTU || p.MTU != ipoib.DefaultMTU,
		QKey:    w.QKey || p.QKey != ipoib.DefaultQKey,
		SL:      w.SL || p.SL != 0,
	}
}

// HasMinimum reports whether the configuration sets min_group_rate, even to an invalid value. If it does not, MinRate
// is only the rate at which a new group is created, and no existing group is refused as too slow.
func (p *Policy) HasMinimum() bool { return p.written().MinRate || p.InvalidMin != "" }

// EnforceNote says why enforce has no effect although it is on. It is empty in any other case.
func (p *Policy) EnforceNote() string {
	if !p.Enforce || p.HasMinimum() {
		return ""
	}
	return "enforce holds nothing, because no min_group_rate is written"
}

func (p *Policy) belowMinimum(group rate.Rate) bool { return p.HasMinimum() && group.Below(p.MinRate) }

// TooSlow reports whether the policy forbids joining a group of that rate, because it is below min_group_rate. It is
// always false if min_group_rate is not set, or if join_slow_group or bypass_check_bcast_rate is.
func (p *Policy) TooSlow(group rate.Rate) bool {
	return !p.Bypass && !p.JoinSlowGroup && p.belowMinimum(group)
}

// configured returns the group that the policy alone would create. With bypass_check_bcast_rate the group has no
// rate, so that the SA chooses one.
func (p *Policy) configured() sa.Member {
	group := sa.Member{Rate: p.MinRate, MTU: p.MTU, QKey: p.QKey, SL: p.SL}
	if p.Bypass {
		group.Rate = 0
	}
	return group
}
