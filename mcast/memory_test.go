package mcast

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// seen is a group that no default would make.
var seen = sa.Member{Rate: gbps40, MTU: 3, QKey: 0x1234, SL: 1, TClass: 8, Life: 18, FlowLabel: 5, HopLimit: 2}

// lost returns a port that saw a group, and now finds it gone.
func lost(group sa.Member) *situation {
	s := healthy()
	s.Answer.Group = &group
	s.Memory, s.Past = Remember(s.Facts, s.Policy)
	s.Answer = Answer{Absent: true}
	return s
}

func TestLostGroupComesBackWhole(t *testing.T) {
	s := lost(seen)
	r, _ := NextRequest(s.Facts, s.Policy)
	want := seen
	want.MGID, want.PortGID, want.PKey, want.Scope, want.JoinState = s.MGID, s.Port.GID, s.PKey, 2, sa.FullMember
	want.RateSelector, want.MTUSelector, want.LifeSelector = sa.Exactly, sa.Exactly, sa.Exactly
	if r.Record != want || r.Mask != createMask|rateMask|lifeMask {
		t.Errorf("got %+v, want %+v", r, want)
	}
}

// creates returns the group that the next request would create, or the reason why there is none.
func creates(s *situation) string {
	r, sends := NextRequest(s.Facts, s.Policy)
	if !sends {
		return string(Decide(s.Facts, s.Policy).Reason)
	}
	return fmt.Sprintf("%g %d %#x %d", r.Record.Rate.Gbps(), r.Record.MTU.Bytes(), r.Record.QKey, r.Record.SL)
}

func (s *situation) with(all changes) *situation {
	for _, change := range all {
		change(s)
	}
	return s
}

func TestConfigurationDecidesAndMemoryFillsIn(t *testing.T) {
	write10 := func(s *situation) { s.Written.MinRate = true }
	joinSlow := func(s *situation) { s.JoinSlowGroup = true }
	enforce := func(s *situation) { s.Enforce = true }
	slow := func(s *situation) { s.Memory.Group.Rate = 2 }
	for name, c := range map[string]struct {
		changes changes
		want    string
	}{
		"nothing is written":         {nil, "40 1024 0x1234 1"},
		"a lower minimum":            {changes{minimum(gbps25)}, "25 1024 0x1234 1"},
		"the default, written":       {changes{write10}, "10 1024 0x1234 1"},
		"a higher minimum":           {changes{slow, minimum(gbps25)}, "25 1024 0x1234 1"},
		"a default that is higher":   {changes{slow}, "2.5 1024 0x1234 1"},
		"a minimum that is mistyped": {changes{func(s *situation) { s.InvalidMin = "7" }}, "40 1024 0x1234 1"},
		"a slow group is accepted":   {changes{slow, minimum(gbps25), joinSlow}, "2.5 1024 0x1234 1"},
		"but a faster one is not":    {changes{minimum(gbps25), joinSlow}, "25 1024 0x1234 1"},
		"under the bypass":           {changes{minimum(gbps25), bypass}, "40 1024 0x1234 1"},
		"enforce without a minimum":  {changes{slow, enforce}, "2.5 1024 0x1234 1"},
		"enforce with one":           {changes{slow, enforce, write10}, "10 1024 0x1234 1"},
		"mtu":                        {changes{func(s *situation) { s.Written.MTU = true }}, "40 2048 0x1234 1"},
		"qkey and sl":                {changes{func(s *situation) { s.QKey, s.Written.SL = 7, true }}, "40 1024 0x7 0"},
	} {
		s := lost(seen).with(c.changes)
		if got := creates(s); got != c.want {
			t.Errorf("%s: creates %s, want %s", name, got, c.want)
		}
		// While the group is still there, a note tells of any difference.
		r, _ := NextRequest(s.Facts, s.Policy)
		s.Answer = Answer{Group: &s.Memory.Group, Member: true}
		notes := strings.Join(Decide(s.Facts, s.Policy).Notes, "\n")
		if strings.Contains(notes, "if the group is lost") == s.Memory.Is(&r.Record) {
			t.Errorf("%s: the notes are %q", name, notes)
		}
	}
}

func TestPortThatCannotCarryTheGroupWaitsUntilItIsOverdue(t *testing.T) {
	portMTU := func(m sa.MTU) func(*situation) { return func(s *situation) { s.Answer.PortMTU = m } }
	refused := func(status sa.Status) func(*situation) { return func(s *situation) { s.Answer.Rejected = status } }
	large := seen
	large.MTU = 5
	const asItWas = "40 4096 0x1234 1"
	for name, c := range map[string]struct {
		changes     changes
		first, then string
	}{
		"it can":                {nil, asItWas, asItWas},
		"too slow":              {changes{link(4, rate.DDR)}, "port_too_slow", "10 4096 0x1234 1"},
		"under the bypass":      {changes{link(4, rate.DDR), bypass}, "port_too_slow", "0 4096 0x1234 1"},
		"too slow for any":      {changes{link(1, rate.DDR)}, "port_too_slow", "port_below_minimum"},
		"a small MTU":           {changes{portMTU(4), refused(sa.StatusInvalid)}, "mtu_too_small", "40 2048 0x1234 1"},
		"too small for any":     {changes{portMTU(3)}, "mtu_too_small", "mtu_too_small"},
		"refused":               {changes{refused(sa.StatusInvalid)}, asItWas, "10 2048 0x1234 1"},
		"no multicast LID left": {changes{refused(sa.StatusNoResources)}, asItWas, asItWas},
	} {
		s := lost(large).with(c.changes)
		first, hint := creates(s), hints(s)
		s.Overdue = true
		if then := creates(s); first != c.first || then != c.then || first != then && !strings.Contains(hint, "one interval") {
			t.Errorf("%s: first %s, then %s; the hint is: %s", name, first, then, hint)
		}
	}
}

func TestSlowPortHintStartsWithWhatChanged(t *testing.T) {
	see := func(s *situation, r rate.Rate) string {
		s.Answer = Answer{Group: &sa.Member{Rate: r, MTU: 4}}
		s.Memory, s.Past = Remember(s.Facts, s.Policy)
		return Decide(s.Facts, s.Policy).Hint
	}
	s := healthy()
	see(s, gbps25)
	for range 2 {
		if hint := see(s, gbps100); !strings.HasPrefix(hint, "the group got faster: it ran at 25 Gb/s") || !strings.Contains(hint, "--rate 25 ") {
			t.Error(hint)
		}
	}
	// Once the port has kept up with the faster group, it is the link that has changed.
	link(4, rate.EDR)(s)
	see(s, gbps100)
	link(1, rate.EDR)(s)
	if hint := see(s, gbps100); !strings.HasPrefix(hint, "the link came up as 1X") {
		t.Error(hint)
	}
}

// create returns the situation after the SA has made the group that was asked
// for. Where no rate was, OpenSM takes the port's.
func create(s *situation) *situation {
	r, _ := NextRequest(s.Facts, s.Policy)
	r.Record.Rate = cmp.Or(r.Record.Rate, s.Port.Rate())
	s.Answer = Answer{Group: &r.Record, Member: true, Joined: true, Created: true}
	s.Memory, s.Past = Remember(s.Facts, s.Policy)
	return s
}

func TestRateThatNobodyChoseIsNotAdvised(t *testing.T) {
	if all := hints(create(after(changes{absent, bypass}))); strings.Contains(all, "--rate") || !strings.Contains(all, "turn the bypass off") {
		t.Errorf("a new group: %s", all)
	}
	s := lost(sa.Member{Rate: gbps40, MTU: ipoib.DefaultMTU, QKey: ipoib.DefaultQKey}) // the port's own rate
	bypass(s)
	if all := hints(create(s)); !strings.Contains(all, "--rate 40") || strings.Contains(all, "turn the bypass off") {
		t.Errorf("a remembered group: %s", all)
	}
}
