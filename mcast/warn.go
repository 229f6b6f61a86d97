package mcast

import (
	"fmt"
	"strings"

	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// warnings gathers every warning about a group and its port, less those that
// the policy ignores. A rule returns no message if all is well.
func (s *situation) warnings(action Action, reason Reason) (all []Warning) {
	if reason == ManagementOnly {
		return nil
	}
	add := func(w Warning) {
		if w.Code != "" && !s.Ignored.Has(w.Code) {
			all = append(all, w)
		}
	}
	for _, row := range warnings {
		// A link without IPoIB still carries RDMA.
		if row.rule != nil && (action != Skip || row.code == LinkDegraded && !s.Port.Virtual) {
			if message, hint := row.rule(s); message != "" {
				add(Warning{row.code, message, hint})
			}
		}
	}
	for _, w := range s.Noticed {
		add(w)
	}
	return all
}

func (s *situation) invalidMinimum() (message, hint string) {
	if s.InvalidMin == "" {
		return "", ""
	}
	return fmt.Sprintf("min_group_rate is taken as %s, because %s", s.MinRate, s.InvalidMin),
		"write a rate in Gb/s; `ipoib-agent rates` lists them"
}

func (s *situation) joinedSlowGroup() (message, hint string) {
	if s.action() != Join || s.Bypass || !s.Answer.Group.Rate.Below(s.MinRate) {
		return "", ""
	}
	return s.slowGroup(), s.slowGroupHint()
}

func (s *situation) rateLeftToSA() (message, hint string) {
	if s.action() != Create || !s.saPicksRate() {
		return "", ""
	}
	return fmt.Sprintf("under bypass_check_bcast_rate the SA picks the group's rate; OpenSM takes this port's %s, which locks slower hosts out", s.portRate()),
		"turn the bypass off, and set min_group_rate to the rate of the partition's slowest port"
}

func (s *situation) onlyLimited() (message, hint string) {
	if s.Membership() != Limited {
		return "", ""
	}
	return fmt.Sprintf("the port's table has %s, not %s: a limited member cannot talk to other limited members", s.PKey.Base(), s.PKey),
		s.unlessWrongPKey("for a client that talks only to servers this is meant: set `ignore_warnings = [\"pkey_limited\"]`. " +
			"If it cannot reach one, that server may have lost its full membership: `ipoib-agent reach PEER` shows both ends. " +
			"Only if every host of the partition may reach this one, " + s.FullMemberHint())
}

func (s *situation) unknownRate() (message, hint string) {
	hint = "the SA judges the join; a newer ipoib-agent may know this rate"
	switch port, group := &s.Port, s.Answer.Group; {
	case group != nil && !group.Rate.Known():
		return fmt.Sprintf("the group has %s, which cannot be compared with min_group_rate", group.Rate), hint
	case port.State >= Active && port.RateUnreadable == "" && port.Unreadable == "" && !port.Rate().Known():
		return fmt.Sprintf("the port runs at %s, for which no rate code is known", s.portRate()), hint
	default:
		return "", ""
	}
}

func (s *situation) noCarrier() (message, hint string) {
	if s.action() == Wait || !s.Answer.Member || !s.Interface.Up || !s.Interface.NoCarrier || s.KernelMayRetry {
		return "", ""
	}
	return fmt.Sprintf("the SA has the port in the group, yet %s has no carrier", s.Interface.Name),
		"after a new group the kernel may take 16 s. If it takes longer, the fault is in the driver: look in `dmesg`, then reload ib_ipoib"
}

func (s *situation) groupRecreated() (message, hint string) {
	if !s.Past.Recreated || s.Answer.Group == nil {
		return "", ""
	}
	return fmt.Sprintf("the subnet manager no longer creates the group, so this host brought it back as it was (%s)", values(s.Answer.Group)),
		"the manager may have lost a rule, or a standby with other rules has taken over. " +
			s.groupRuleHint("To restore the rule, ") + ". Then reload this agent, to end the warning"
}

func (s *situation) groupChanged() (message, hint string) {
	old, now := &s.Past.Replaced, &s.Memory
	changes := differences(&old.Group, &now.Group, everyValue, "%s from %s to %s")
	if !old.Known() || changes == "" {
		return "", ""
	}
	manager := fmt.Sprintf("the subnet manager is still at LID %d", now.SMLID)
	if old.SMLID != now.SMLID {
		manager = fmt.Sprintf("the subnet manager moved from LID %d to LID %d", old.SMLID, now.SMLID)
	}
	return fmt.Sprintf("the group has changed: %s; %s", changes, manager),
		"if nobody meant that, compare the partition's rule on the master and the standby subnet managers. This warning ends after an hour, or at a reload"
}

func (s *situation) groupDiffers() (message, hint string) {
	if s.Answer.Group == nil {
		return "", ""
	}
	written := s.written()
	written.MinRate = false // a faster group is no fault
	found := differences(s.Answer.Group, new(s.configured()), written, "%s is %s, not %s")
	if found == "" {
		return "", ""
	}
	return "the group differs from the configuration: " + found,
		"the group's values are the ones in use. Correct whichever is wrong: the setting here, or the partition's rule at the subnet manager"
}

// differences lists those of the chosen values in which two groups differ. The
// format takes the value's name, then a's, then b's.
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

func (s *situation) linkDegraded() (message, hint string) {
	switch port, fastest := &s.Port, s.Past.FastestLink; {
	case port.LinkLayer != InfiniBand || port.State < Active || port.Link.Width == 0 || s.rateInDoubt():
		return "", ""
	case s.lostLanes():
		return fmt.Sprintf("the link has lost lanes, and runs at %s", s.portRate()), s.slowLinkHint()
	case port.Link.Degraded(fastest):
		return fmt.Sprintf("the link runs at %s, but it ran as %s before", s.portRate(), fastest),
			"plug the cable in again, or replace it. If the slower link is meant, reload the agent"
	default:
		return "", ""
	}
}
