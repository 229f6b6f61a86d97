package mcast

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// findings gathers every finding about a group and its port, less those that the policy
// ignores. Each rule in this file returns the zero Finding if all is well.
func (s *situation) findings(action Action) []finding.Finding {
	var all []finding.Finding
	for _, row := range warnings {
		// For a skipped group only the rule for a degraded link runs, since a link without IPoIB may still carry RDMA.
		// On a virtual function, that rule does not run either.
		applies := action != Skip || row.code == LinkDegraded && !s.Port.Virtual
		if row.rule != nil && applies {
			all = append(all, row.rule(s))
		}
	}
	all = append(all, s.Noticed...)
	return slices.DeleteFunc(all, func(f finding.Finding) bool { return f.Code == "" || s.Ignored.Has(CodeOf(f)) })
}

func (s *situation) invalidMinimum() finding.Finding {
	if s.InvalidMin == "" {
		return finding.Finding{}
	}
	return InvalidMinGroupRate.Warning(
		fmt.Sprintf("min_group_rate is taken as %s, because %s", s.MinRate, s.InvalidMin),
		"write a rate in Gb/s; `ipoib-agent rates` lists them")
}

func (s *situation) joinedSlowGroup() finding.Finding {
	if s.action() != Join || s.Bypass || !s.belowMinimum(s.Answer.Group.Rate) {
		return finding.Finding{}
	}
	return SlowGroup.Warning(s.slowGroup(), s.slowGroupHint())
}

func (s *situation) rateLeftToSA() finding.Finding {
	if s.action() != Create || !s.saPicksRate() {
		return finding.Finding{}
	}
	return RateChosenBySA.Warning(
		fmt.Sprintf("under bypass_check_bcast_rate the SA picks the group's rate; "+
			"OpenSM takes this port's %s, which locks slower hosts out", s.portRate()),
		"turn the bypass off, and set min_group_rate to the rate of the partition's slowest port")
}

// onlyLimited returns a finding if the port is only a limited member of the partition. The finding is just a note,
// since clients that talk only to their servers are a normal design. It is a warning if the host has tried to reach IP
// neighbours and none answers, or if the neighbour table cannot be read.
func (s *situation) onlyLimited() finding.Finding {
	if s.Membership() != Limited {
		return finding.Finding{}
	}
	limited := fmt.Sprintf("the port's table has %s, not %s: a limited member cannot talk to other limited members",
		s.PKey.Base(), s.PKey)
	switch {
	case s.Peers == nil:
		return PKeyLimited.Warning(limited+", and whether any neighbour answers cannot be read here", s.limitedHint())
	case s.Unanswered():
		return PKeyLimited.Warning(limited+", and no neighbour that it has tried answers", s.limitedHint())
	default:
		return PKeyLimited.note(fmt.Sprintf("a limited member of %s, so it can talk only to the full members", s.PKey))
	}
}

func (s *situation) unknownRate() finding.Finding {
	const hint = "the SA judges the join; a newer ipoib-agent may know this rate"
	if group := s.Answer.Group; group != nil && !group.Rate.Known() {
		message := fmt.Sprintf("the group has %s, which cannot be compared with min_group_rate", group.Rate)
		return UnknownRate.Warning(message, hint)
	}
	rateWasRead := s.Port.State >= Active && s.Port.RateUnreadable == "" && s.Port.Unreadable == ""
	if rateWasRead && !s.Port.Rate().Known() {
		message := fmt.Sprintf("the port runs at %s, for which no rate code is known", s.portRate())
		return UnknownRate.Warning(message, hint)
	}
	return finding.Finding{}
}

func (s *situation) noCarrier() finding.Finding {
	if s.action() == Wait || !s.Answer.Member || !s.Interface.Up || !s.Interface.NoCarrier || s.KernelMayRetry {
		return finding.Finding{}
	}
	message := fmt.Sprintf("the SA has the port in the group, yet %s has no carrier", s.Interface.Name)
	hint := "after a new group the kernel may take 16 s. " +
		"If it takes longer, the fault is in the driver: look in `dmesg`, then reload ib_ipoib"
	if _, reason := s.judge(); reason == PortTooSlow || reason == MTUTooSmall {
		hint = fmt.Sprintf("the SA refuses the kernel's own join, so mend %s first", reason)
	}
	if s.CarriesAddress {
		return NoCarrier.Critical(message, hint)
	}
	return NoCarrier.Warning(message, hint)
}

func (s *situation) groupRecreated() finding.Finding {
	if !s.Past.Recreated || s.Answer.Group == nil {
		return finding.Finding{}
	}
	return GroupRecreated.Warning(
		fmt.Sprintf("the subnet manager no longer creates the group, so this host brought it back as it was (%s)",
			values(s.Answer.Group)),
		"the manager may have lost a rule, or a standby with other rules has taken over. "+
			s.groupRuleHint("To restore the rule, ")+". Then reload this agent, to end the warning")
}

func (s *situation) groupChanged() finding.Finding {
	old := &s.Past.Replaced
	if !old.Known() || old.Is(&s.Memory.Group) {
		return finding.Finding{}
	}
	changes := differences(&old.Group, &s.Memory.Group, everyValue, "%s from %s to %s")
	manager := fmt.Sprintf("the subnet manager is still at LID %d", s.Memory.SMLID)
	if old.SMLID != s.Memory.SMLID {
		manager = fmt.Sprintf("the subnet manager moved from LID %d to LID %d", old.SMLID, s.Memory.SMLID)
	}
	return GroupChanged.Warning(
		fmt.Sprintf("the group has changed: %s; %s", changes, manager),
		"if nobody meant that, compare the partition's rule on the master and the standby subnet managers. "+
			"This warning ends after an hour, or at a reload")
}

func (s *situation) groupDiffers() finding.Finding {
	if s.Answer.Group == nil {
		return finding.Finding{}
	}
	written := s.written()
	written.MinRate = false // min_group_rate is only a minimum, so the rates need not be equal
	found := differences(s.Answer.Group, new(s.configured()), written, "%s is %s, not %s")
	if found == "" {
		return finding.Finding{}
	}
	return GroupDiffers.Warning(
		"the group differs from the configuration: "+found,
		"the group's values are the ones in use. "+
			"Correct whichever is wrong: the setting here, or the partition's rule at the subnet manager")
}

// differences describes how two groups differ in rate, MTU, Q_Key and SL, or returns "" if they do not. It compares
// only the values that are true in chosen, where MinRate stands for the rate. The format gets the value's name, then
// its value in a, then its value in b.
func differences(a, b *sa.Member, chosen Written, format string) string {
	var all []string
	compare := func(wanted bool, name, a, b string) {
		if wanted && a != b {
			all = append(all, fmt.Sprintf(format, name, a, b))
		}
	}
	compare(chosen.MinRate, "rate", a.Rate.String(), b.Rate.String())
	compare(chosen.MTU, "MTU", a.MTU.String(), b.MTU.String())
	compare(chosen.QKey, "Q_Key", ipoib.FormatQKey(a.QKey), ipoib.FormatQKey(b.QKey))
	compare(chosen.SL, "SL", fmt.Sprint(a.SL), fmt.Sprint(b.SL))
	return strings.Join(all, ", ")
}

func (s *situation) linkDegraded() finding.Finding {
	port := &s.Port
	switch {
	case port.LinkLayer != InfiniBand || port.State < Active || port.Link.Width == 0 || s.rateInDoubt():
		return finding.Finding{}
	case s.lostLanes():
		return LinkDegraded.Warning("the link has lost lanes, and runs at "+s.portRate(), s.slowLinkHint())
	case port.Link.Degraded(s.Past.FastestLink):
		return LinkDegraded.Warning(
			fmt.Sprintf("the link runs at %s, but it ran as %s before", s.portRate(), s.Past.FastestLink),
			finding.Replug+". If the slower link is meant, reload the agent")
	default:
		return finding.Finding{}
	}
}
