package mcast

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// This file has the hints that change a partition.

const slowsEveryone = "which slows the whole partition's multicast"

// edit adds to a change the way to make it.
func (f *Facts) edit(change, flags string) string {
	if f.Port.OmniPath {
		return change + ". On Omni-Path, that is set in opafm.xml"
	}
	return finding.Edit(change, f.PKey, flags)
}

func rateFlag(r rate.Rate) string { return fmt.Sprintf("--rate %g", r.Gbps()) }

// FullMemberHint says how the port becomes a full member of the partition.
func (f *Facts) FullMemberHint() string {
	guid := f.Port.GID.GUID()
	return f.edit(fmt.Sprintf("make port %s a full member of partition %s", guid, f.PKey), fmt.Sprint("--add ", guid))
}

// groupRuleHint says how the subnet manager comes to create the group. It names
// only the values that somebody chose, so that what the rule already says stays.
func (s *situation) groupRuleHint(purpose string) string {
	group, written, flags := s.target(), s.written(), "--ipoib"
	if lost := cmp.Or(s.Past.Replaced.Group.Rate, s.Memory.Group.Rate); s.linkIsFaulty() && s.portBelow(lost) && group.Rate.Below(lost) {
		return fmt.Sprintf("the lost group ran at %s, which this link cannot do now: %s", lost, s.slowLinkHint())
	}
	if group.Rate.Known() && group.Rate != rate.Default && !s.saPicksRate() {
		flags += " " + rateFlag(group.Rate)
	}
	if group.MTU.Bytes() != 0 && (written.MTU || group.MTU != ipoib.DefaultMTU) {
		flags += fmt.Sprint(" --mtu ", group.MTU.Bytes())
	}
	if written.QKey || group.QKey != ipoib.DefaultQKey {
		flags += " --qkey " + ipoib.FormatQKey(group.QKey)
	}
	if written.SL || group.SL != 0 {
		flags += fmt.Sprint(" --sl ", group.SL)
	}
	change := "give the partition the ipoib flag"
	if s.Port.OmniPath {
		change = "give the virtual fabric a multicast group"
	}
	return s.unlessWrongPKey(purpose + s.edit(change, flags))
}

// unlessWrongPKey puts a question before a hint, if the port is a full member
// only of other partitions. The P_Key may be a mistake, and then the hint would
// build a partition that nobody wants.
func (s *situation) unlessWrongPKey(hint string) string {
	full := s.keysInTable(func(key sa.PKey) bool { return key == key.Full() })
	if s.fullMember() || len(full) == 0 {
		return hint
	}
	question := fmt.Sprintf("is %s the wrong P_Key? The port is a full member of %s", s.PKey, text.List(full, mostKeysNamed))
	if n := slices.IndexFunc(s.PKeys, func(key sa.PKey) bool { return sameDigits(key, s.PKey) || sameDigits(s.PKey, key) }); n >= 0 {
		question += fmt.Sprintf(", and %s differs only by reading a decimal number as hexadecimal", s.PKeys[n])
	}
	return fmt.Sprintf("%s. If %s is right, %s", question, s.PKey, hint)
}

// sameDigits reports whether a, in hexadecimal, is written as b is in decimal.
func sameDigits(a, b sa.PKey) bool {
	return a.Base() != b.Base() && strconv.FormatUint(uint64(a.Base()), 16) == strconv.FormatUint(uint64(b.Base()), 10)
}

// slowPortHint starts with whichever has changed: the group, or else the link.
func (s *situation) slowPortHint() string {
	if before := s.Memory.UsableRate; before.Known() && !s.linkIsFaulty() {
		return fmt.Sprintf("the group got faster: it ran at %s, which this port can do. If that change was not meant, %s", before, s.lowerRateTo(before))
	}
	return s.orIfAsFastAsItCanBe(s.lowerRateTo(s.Port.Rate()))
}

func (s *situation) lowerRateTo(lower rate.Rate) string {
	change := fmt.Sprintf("lower the partition's rate to %s, %s", lower, slowsEveryone)
	if s.TooSlow(lower) {
		change += fmt.Sprintf(", and set `min_group_rate = %g`", lower.Gbps())
	}
	return s.edit(change, rateFlag(lower))
}

func (s *situation) slowGroupHint() string {
	if s.portBelow(s.MinRate) {
		return fmt.Sprintf("a group of %s would lock out this port, which runs at %s: %s",
			s.MinRate, s.portRate(), s.orIfAsFastAsItCanBe("lower min_group_rate"))
	}
	return fmt.Sprintf("first see with `ipoib-agent fabric --pkey %s %s` that no port would be locked out. Then %s",
		s.PKey, rateFlag(s.MinRate), s.edit(fmt.Sprintf("raise the partition's rate to %s", s.MinRate), rateFlag(s.MinRate)))
}
