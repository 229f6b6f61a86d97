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

// This file builds the hints that advise the user to change a partition's rule at the subnet manager.

const slowsEveryone = "which slows the whole partition's multicast"

// edit takes a change to a partition, in words, and appends how to make it: with `ipoib-agent plan` and the given
// flags or, on Omni-Path, in opafm.xml.
func (f *Facts) edit(change, flags string) string {
	if f.Port.OmniPath {
		return change + ". On Omni-Path, that is set in opafm.xml"
	}
	return finding.Edit(change, f.PKey, flags)
}

func rateFlag(r rate.Rate) string { return fmt.Sprintf("--rate %g", r.Gbps()) }

// FullMemberHint returns a hint on how to make the port a full member of the partition. If that could end the isolation
// of a tenant, the hint warns of it instead, and suggests no change to the partition.
func (f *Facts) FullMemberHint() string {
	guid := f.Port.GID.GUID()
	own := f.ownPartitions()
	if len(own) == 0 {
		change := fmt.Sprintf("make port %s a full member of partition %s", guid, f.PKey)
		return f.edit(change, fmt.Sprint("--add ", guid))
	}
	keptApart := fmt.Sprintf("this host is in %s, and port %s is no full member of the default partition, "+
		"so it may be kept apart on purpose", text.List(own, mostKeysNamed), guid)
	if f.PKey == sa.DefaultPKey {
		return keptApart + ". As a full member of the default partition it would reach every host, " +
			"so use the host's own partition instead"
	}
	rules := "the subnet manager's rules"
	if f.Port.OmniPath {
		rules = "opafm.xml"
	}
	return fmt.Sprintf("%s. Adding it to %s could let two tenants talk, so ask whoever keeps %s",
		keptApart, f.PKey, rules)
}

// reachesEveryPort reports whether the port is a full member of the default partition. That
// partition holds every port, so no further membership can give this port a new peer.
func (f *Facts) reachesEveryPort() bool { return slices.Contains(f.PKeys, sa.DefaultPKey) }

// ownPartitions returns the P_Keys of the host's partitions that may belong to a tenant. If there are any, adding the
// port to the partition f.PKey could let that tenant's host talk to more hosts. A host cannot know who the tenants are,
// so every partition but the default one may be a tenant's. It returns none if the port is a full member of the default
// partition, since such a port reaches every other port already.
func (f *Facts) ownPartitions() (own []string) {
	if f.reachesEveryPort() {
		return nil
	}
	keys := slices.DeleteFunc(slices.Clone(f.PKeys), func(key sa.PKey) bool { return key.Full() == f.PKey })
	// The partitions of the host's other ports count too, unless one of those ports is already a full member of the
	// wanted partition (other than the default one): adding this port then gives the host no new peer.
	if f.PKey == sa.DefaultPKey || !slices.Contains(f.SiblingKeys, f.PKey) {
		keys = append(keys, f.SiblingKeys...)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if key.Base() != 0 && key.Full() != sa.DefaultPKey {
			own = append(own, key.String())
		}
	}
	return own
}

// missingKeyHint returns the hint for a port whose P_Key table lacks the group's partition altogether.
func (s *situation) missingKeyHint() string {
	if len(s.ownPartitions()) == 0 {
		return s.unlessWrongPKey(s.FullMemberHint())
	}
	if question := s.wrongPKeyQuestion(); question != "" {
		return fmt.Sprintf("%s. If %s is right, note that %s", question, s.PKey, s.FullMemberHint())
	}
	return s.FullMemberHint()
}

// limitedHint returns the hint for a port that is a limited member of its partition, when none of its IP neighbours is
// known to answer.
func (s *situation) limitedHint() string {
	hint := "for a client that talks only to servers this is meant: set `ignore_warnings = [\"pkey_limited\"]`. " +
		"If it cannot reach one, that server may have lost its full membership: `ipoib-agent reach PEER` shows both ends"
	// The hint suggests full membership only where that cannot connect tenants that are kept apart. In a partition such
	// as a storage server's, the other limited members may belong to other tenants.
	inDefaultAlone := s.PKey == sa.DefaultPKey && len(s.ownPartitions()) == 0
	if inDefaultAlone || s.reachesEveryPort() {
		hint += ". Only if every host of the partition may reach this one, " + s.FullMemberHint()
	}
	return s.unlessWrongPKey(hint)
}

// groupRuleHint returns a hint on how to make the subnet manager create the group; purpose is the text that leads into
// that advice. The suggested `plan` flags name only the values that are configured or are not the default, so that the
// other values in the partition's rule in partitions.conf stay as they are. If the advice would make the group slower
// than it was before, and this port's faulty link cannot do the old rate, the hint is to repair the link instead.
func (s *situation) groupRuleHint(purpose string) string {
	group := s.target()
	lost := cmp.Or(s.Past.Replaced.Group.Rate, s.Memory.Group.Rate)
	if s.linkIsFaulty() && s.portBelow(lost) && group.Rate.Below(lost) {
		return fmt.Sprintf("the lost group ran at %s, which this link cannot do now: %s", lost, s.slowLinkHint())
	}
	written := s.written()
	flags := "--ipoib"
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

// unlessWrongPKey returns the hint. If the port is a full member of some partition, but not of the group's, it first
// asks the user whether the P_Key is mistyped: following the hint with a wrong P_Key would build a partition that
// nobody wants.
func (s *situation) unlessWrongPKey(hint string) string {
	question := s.wrongPKeyQuestion()
	if question == "" {
		return hint
	}
	return fmt.Sprintf("%s. If %s is right, %s", question, s.PKey, hint)
}

// wrongPKeyQuestion asks the user whether the group's P_Key is a mistake, if the port is a full member of other
// partitions but not of this one. Otherwise it returns "".
func (s *situation) wrongPKeyQuestion() string {
	full := s.keysInTable(func(key sa.PKey) bool { return key == key.Full() })
	if s.fullMember() || len(full) == 0 {
		return ""
	}
	question := fmt.Sprintf("is %s the wrong P_Key? The port is a full member of %s",
		s.PKey, text.List(full, mostKeysNamed))
	for _, key := range s.PKeys {
		if sameDigits(key, s.PKey) || sameDigits(s.PKey, key) {
			return fmt.Sprintf("%s, and %s differs only by reading a decimal number as hexadecimal", question, key)
		}
	}
	return question
}

// sameDigits reports whether a and b are different P_Keys, but a in hexadecimal has the same digits as b in decimal, as
// 0x10 and 10 do. The membership bit is ignored.
func sameDigits(a, b sa.PKey) bool {
	hexadecimal := strconv.FormatUint(uint64(a.Base()), 16)
	decimal := strconv.FormatUint(uint64(b.Base()), 10)
	return a.Base() != b.Base() && hexadecimal == decimal
}

// slowPortHint returns the hint for a port that is too slow for its group. If the group has become faster and the link
// is sound, the hint suggests going back to the group's old rate. Otherwise it suggests checking the link and, unless
// the link is known to be faulty, lowering the partition's rate to the port's as a last resort.
func (s *situation) slowPortHint() string {
	if before := s.Memory.UsableRate; before.Known() && !s.linkIsFaulty() {
		return fmt.Sprintf("the group got faster: it ran at %s, which this port can do. If that change was not meant, %s",
			before, s.lowerRateTo(before))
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
	raise := s.edit(fmt.Sprintf("raise the partition's rate to %s", s.MinRate), rateFlag(s.MinRate))
	return fmt.Sprintf("first see with `ipoib-agent fabric --pkey %s %s` that no port would be locked out. Then %s",
		s.PKey, rateFlag(s.MinRate), raise)
}
