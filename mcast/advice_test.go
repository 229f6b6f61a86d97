package mcast

import (
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func hints(s *situation) string {
	d := Decide(s.Facts, s.Policy)
	all := d.Hint
	for _, w := range d.Warnings {
		all += "\n" + w.Hint
	}
	return all
}

var planCommand = regexp.MustCompile("`ipoib-agent plan --partitions /etc/opensm/partitions.conf --pkey 0x8001 ([^`]*) --diff`")

func TestHintNamesOneChange(t *testing.T) {
	own := func(s *situation) { s.MinRate, s.QKey, s.SL = gbps25, 0x1234, 3 }
	for _, c := range []struct {
		flags, says string
		s           *situation
	}{
		{"--add 0x0000000000a1b2c3", "UFM", after(changes{func(s *situation) { s.PKeys = s.PKeys[:1] }})},
		{"--add 0x0000000000a1b2c3", "ignore_warnings", after(changes{func(s *situation) { s.PKeys = []sa.PKey{0xffff, 1} }})},
		{"--add 0x0000000000a1b2c3", "server may have lost its full membership: `ipoib-agent reach PEER`", after(changes{func(s *situation) { s.PKeys = []sa.PKey{0xffff, 1} }})},
		{"--ipoib", "ipoib flag", after(changes{absent})}, // so what the rule says of rate and SL stays
		{"--ipoib --rate 25 --qkey 0x1234 --sl 3", "", after(changes{absent, own})},
		{"--ipoib --rate 40 --mtu 1024 --qkey 0x1234 --sl 1", "", lost(seen)},
		{"--rate 20", "If the link cannot be faster, lower the partition's rate to 20 Gb/s, which slows the whole partition's multicast",
			after(changes{out, link(4, rate.DDR)})},
		{"--rate 40", "`ipoib-agent fabric --pkey 0x8001 --rate 40`", after(changes{group(gbps10), minimum(gbps40)})},
		{"--mtu 1024", "every host in the partition", after(changes{out, func(s *situation) { s.Answer.PortMTU = 3 }})},
		{"", "would lock out this port", after(changes{minimum(gbps100)})},
	} {
		hint, flags := hints(c.s), ""
		for _, match := range planCommand.FindAllStringSubmatch(hint, -1) {
			flags += match[1]
		}
		if flags != c.flags || !strings.Contains(hint, c.says) || strings.Contains(hint, "=full") {
			t.Errorf("want %q and %q in: %s", c.flags, c.says, hint)
		}
		if c.s.Port.OmniPath = true; strings.Contains(hints(c.s), "partitions.conf") {
			t.Errorf("on Omni-Path: %s", hints(c.s))
		}
	}
}

func TestOneBadCableSlowsNobodyElse(t *testing.T) {
	ranAsQDR := func(s *situation) { s.Past.FastestLink = rate.Link{Width: 4, Speed: rate.QDR} }
	keptUpWith := func(r rate.Rate) func(*situation) { return func(s *situation) { s.Memory.UsableRate = r } }
	overdue := func(s *situation) { s.Overdue = true }
	for name, s := range map[string]*situation{
		"lost lanes":                after(changes{out, oneLane}),
		"lost speed":                after(changes{out, link(4, rate.DDR), ranAsQDR}),
		"lost speed, as check sees": after(changes{out, link(4, rate.DDR), keptUpWith(gbps40)}),
		"and the group got faster":  after(changes{out, oneLane, keptUpWith(gbps10)}),
		"no group":                  after(changes{absent, oneLane, minimum(gbps40)}),
		"a slow group":              after(changes{oneLane, group(gbps10), minimum(gbps40)}),
		"a lost group":              lost(seen).with(changes{oneLane}),
		"about to replace it":       lost(seen).with(changes{oneLane, overdue}),
		"has replaced it":           create(lost(seen).with(changes{oneLane, overdue})),
	} {
		if all := hints(s); regexp.MustCompile("--diff|min_group_rate|cannot be faster").MatchString(all) || !strings.Contains(all, "plug the cable in again") {
			t.Errorf("%s: %s", name, all)
		}
	}
}

func TestWrongPKeyIsSuspectedFirst(t *testing.T) {
	for want, c := range map[string]struct {
		pkey  sa.PKey
		table []sa.PKey
	}{
		"is 0x800a the wrong P_Key? The port is a full member of 0x8010, and 0x8010 differs only by": {0x800a, []sa.PKey{0x7fff, 0x8010}},
		"is 0xffff the wrong P_Key? The port is a full member of 0x8001. If 0xffff is right":         {0xffff, []sa.PKey{0x8001, 0x7fff}},
	} {
		s := after(changes{absent, func(s *situation) { s.PKey, s.PKeys = c.pkey, c.table }})
		for hint := range strings.SplitSeq(hints(s), "\n") {
			if !strings.HasPrefix(hint, want) {
				t.Errorf("got %q, want %q", hint, want)
			}
		}
	}
}

// A host cannot know who the tenants are. So an edit is offered only to a port that is in no
// partition of its own, or that can talk to every port already.
func TestNoHintEndsTheIsolationOfATenant(t *testing.T) {
	const limitedDefault, own, other sa.PKey = 0x7fff, 0x8021, 0x8022
	for _, c := range []struct {
		wanted  sa.PKey
		table   []sa.PKey
		offered bool
	}{
		{sa.DefaultPKey, []sa.PKey{limitedDefault, own}, false},
		{sa.DefaultPKey, []sa.PKey{limitedDefault, own.Base()}, false},
		{sa.DefaultPKey, []sa.PKey{own}, false},
		{other, []sa.PKey{limitedDefault, own}, false},
		{other, []sa.PKey{limitedDefault, own.Base()}, false},
		{other, []sa.PKey{limitedDefault, own, other.Base()}, false},

		{sa.DefaultPKey, []sa.PKey{limitedDefault, 0, 0x8000}, true},
		{other, []sa.PKey{limitedDefault}, true},
		{other, []sa.PKey{sa.DefaultPKey, own}, true},
		{other, []sa.PKey{sa.DefaultPKey, own, other.Base()}, true},
	} {
		s := after(changes{func(s *situation) { s.PKey, s.PKeys = c.wanted, c.table }})
		for _, hint := range []string{hints(s), s.FullMemberHint()} {
			if hint == "" || strings.Contains(hint, "--add") != c.offered {
				t.Errorf("%s with the table %s: %s", c.wanted, c.table, hint)
			}
		}
	}
	// The other clients of a storage server may belong to other tenants.
	if hint := hints(after(changes{func(s *situation) { s.PKeys[1] = 1 }})); strings.Contains(hint, "--add") {
		t.Error(hint)
	}
}
