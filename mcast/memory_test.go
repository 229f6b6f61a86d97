package mcast

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// seen is a group that no default would make.
var seen = sa.Member{Rate: gbps40, MTU: 3, QKey: 0x1234, SL: 1, TClass: 8, Life: 18, FlowLabel: 5, HopLimit: 2}

// lost returns a port that saw a group under some settings, and now finds it gone.
func lost(group sa.Member, then ...func(*situation)) *situation {
	s := after(then)
	s.Answer.Group = &group
	s.Memory, s.Past = Remember(s.Facts, s.Policy)
	s.Policy, s.Answer = DefaultPolicy(), Answer{Absent: true}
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

func TestWhichWordWins(t *testing.T) {
	type edit = func(*situation)
	none := func(*situation) {}
	write10 := func(s *situation) { s.Written.MinRate = true }
	mtu := func(m sa.MTU) edit { return func(s *situation) { s.MTU, s.Written.MTU = m, true } }
	slow := seen
	slow.Rate = 2
	for name, c := range map[string]struct {
		group     sa.Member
		then, now edit
		want      string
	}{
		"nothing changed":            {seen, none, none, "40 1024 0x1234 1"},
		"an unchanged minimum":       {seen, minimum(gbps25), minimum(gbps25), "40 1024 0x1234 1"},
		"a minimum raised, as floor": {seen, write10, minimum(gbps25), "40 1024 0x1234 1"},
		"a minimum lowered":          {seen, minimum(gbps40), minimum(gbps25), "25 1024 0x1234 1"},
		"a minimum removed":          {seen, minimum(gbps25), none, "10 1024 0x1234 1"},
		"a minimum newly written":    {seen, none, write10, "10 1024 0x1234 1"},
		"a minimum that refuses it":  {slow, minimum(gbps25), minimum(gbps25), "25 1024 0x1234 1"},
		"a default that refuses it":  {slow, none, none, "2.5 1024 0x1234 1"},
		"a minimum that is mistyped": {seen, minimum(gbps25), func(s *situation) { s.InvalidMin = "7" }, "40 1024 0x1234 1"},
		"a slow group is accepted": {slow, minimum(gbps25), func(s *situation) { s.MinRate, s.JoinSlowGroup = gbps25, true },
			"2.5 1024 0x1234 1"},
		"under the bypass":      {seen, bypass, bypass, "40 1024 0x1234 1"},
		"the bypass turned on":  {seen, minimum(gbps25), bypass, "40 1024 0x1234 1"},
		"the bypass turned off": {seen, bypass, none, "10 1024 0x1234 1"},
		"an unchanged mtu":      {seen, mtu(5), mtu(5), "40 1024 0x1234 1"},
		"mtu set":               {seen, none, mtu(4), "40 2048 0x1234 1"},
		"mtu changed":           {seen, mtu(3), mtu(2), "40 512 0x1234 1"},
		"mtu removed":           {seen, mtu(3), none, "40 2048 0x1234 1"},
		"qkey and sl set":       {seen, none, func(s *situation) { s.QKey, s.Written.SL = 7, true }, "40 1024 0x7 0"},
	} {
		s := lost(c.group, c.then)
		c.now(s)
		r, _ := NextRequest(s.Facts, s.Policy)
		if got := fmt.Sprintf("%g %d %#x %d", r.Record.Rate.Gbps(), r.Record.MTU.Bytes(), r.Record.QKey, r.Record.SL); got != c.want {
			t.Errorf("%s: creates %s, want %s", name, got, c.want)
		}
	}
}

// Otherwise a reload before the loss would make the new settings look old.
func TestSettingsAreThoseOfTheFirstSight(t *testing.T) {
	s := lost(seen, minimum(gbps40))
	s.MinRate, s.Answer = gbps25, Answer{Group: &seen, Member: true}
	s.Memory, _ = Remember(s.Facts, s.Policy)
	s.Answer = Answer{Absent: true}
	if r, _ := NextRequest(s.Facts, s.Policy); r.Record.Rate != gbps25 {
		t.Errorf("creates at %v", r.Record.Rate)
	}
}

func TestPortThatCannotCarryTheGroupCreatesNothing(t *testing.T) {
	for want, change := range map[Reason]changes{
		PortTooSlow: {link(4, rate.DDR), bypass},
		MTUTooSmall: {func(s *situation) { s.Answer.PortMTU = 2 }},
	} {
		s := lost(seen)
		for _, c := range change {
			c(s)
		}
		d := Decide(s.Facts, s.Policy)
		if _, sends := NextRequest(s.Facts, s.Policy); sends || d.Reason != want || !strings.Contains(d.Message, "cannot bring it back") {
			t.Errorf("sends a Set: %t; %s: %s", sends, d.Reason, d.Message)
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
	s := lost(sa.Member{Rate: gbps40, MTU: ipoib.DefaultMTU, QKey: ipoib.DefaultQKey}, bypass) // the port's own rate
	bypass(s)
	if all := hints(create(s)); !strings.Contains(all, "--rate 40") || strings.Contains(all, "turn the bypass off") {
		t.Errorf("a remembered group: %s", all)
	}
}

func TestSlowPortIsToldAWayToASlowerGroupThatWorks(t *testing.T) {
	write := func(r rate.Rate) func(*situation) {
		return func(s *situation) { s.MinRate, s.Written.MinRate = r, true }
	}
	for says, c := range map[string]struct{ settings, follow func(*situation) }{
		"write min_group_rate":                           {func(*situation) {}, write(gbps10)},
		"set min_group_rate below 10 Gb/s, or remove it": {write(gbps10), func(s *situation) { s.Written.MinRate = false }},
		"turn the bypass off":                            {bypass, func(s *situation) { s.Bypass = false }},
	} {
		s := lost(seen, c.settings)
		c.settings(s)
		link(4, rate.DDR)(s)
		hint := hints(s)
		c.follow(s)
		if _, creates := NextRequest(s.Facts, s.Policy); !creates || !strings.Contains(hint, "instead, "+says) {
			t.Errorf("want %q; creates: %t; the hint is: %s", says, creates, hint)
		}
	}
}
