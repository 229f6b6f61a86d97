package mcast

import (
	"cmp"
	"errors"
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// explain returns the text of a decision. The message is one sentence that compares what was observed with what was
// expected, and the hint says what to do about it. Commands and settings for the user to paste are in backquotes.
func (s *situation) explain(action Action, reason Reason) (message, hint string) {
	port := &s.Port
	switch reason {
	case NotInfiniBand:
		return fmt.Sprintf("the link layer is %s, not InfiniBand, so there is no IPoIB here", port.LinkLayer), ""
	case ManagementOnly:
		if port.NVSwitchBridge {
			return "the port is the bridge to this host's NVSwitches, and no port of the fabric", ""
		}
		return "the port is one plane of an adapter, and carries only subnet management", ""
	case NoInterface:
		return "no IPoIB interface or [[group]] asks for a group on this port", ""
	case InterfaceDown:
		return s.Interface.Name + " is administratively down", "to use it, " + finding.Raise(s.Interface.Name)

	case Unreadable:
		return s.unreadable(), cmp.Or(s.Interface.UnreadableHint, port.UnreadableHint,
			"look for the adapter's errors in `dmesg`; its driver or firmware may need a reset")
	case NoGUID:
		return "the port's GUID is zero, and the subnet manager admits no port without one", virtualHint
	case LinkDown:
		if port.PhysState == linkUp {
			return "the link is up, but the port is Down: the subnet manager has not enabled it", notEnabledHint
		}
		return fmt.Sprintf("the port is Down (%s), not Active", cmp.Or(port.PhysState, "no link")), s.linkDownHint()
	case NoSM:
		state := map[State]string{Init: "Init", Armed: "Armed"}[port.State]
		return fmt.Sprintf("the link is up, but no subnet manager has made the port Active (state %s, SM LID %d)",
			state, port.SMLID), s.noManagerHint()
	case PKeyMissing:
		if s.PKey.Base() == 0 {
			return "the interface has no P_Key, because slot 0 of the port's table is empty",
				fmt.Sprintf("put port %s in a partition; on an mlx4 virtual function, map pkey_idx/0 on the hypervisor",
					port.GID.GUID())
		}
		return fmt.Sprintf("P_Key %s is not in the port's table, which has %s", s.PKey, s.tableInWords()),
			s.missingKeyHint()
	case NoUmad:
		if p, ok := errors.AsType[*Problem](s.Answer.Err); ok {
			return p.Message, p.Hint + s.belowMinimumToo()
		}
		return s.Answer.Err.Error(), "the adapter's driver may be restarting: look in `dmesg`" + s.belowMinimumToo()
	case SATimeout:
		return fmt.Sprintf("the SA at LID %d did not answer, so the group's state is not known", port.SMLID),
			"see with `sminfo` whether the subnet manager runs; " +
				"a large one can be silent for half a minute while it sweeps"
	case SAError:
		return fmt.Sprintf("the SA at LID %d answered with %v, so the group's state is not known",
			port.SMLID, s.Answer.Err), "if this lasts, look in the subnet manager's log"
	case Pending:
		return "the SA is about to be asked", ""
	case GroupAbsent:
		return "the partition has no broadcast group, and create = false", s.groupRuleHint("set `create = true`, or ")

	case PortBelowMinimum:
		message = fmt.Sprintf("there is no group, and the port runs at %s, below min_group_rate of %s",
			s.portRate(), s.MinRate)
		lower := fmt.Sprintf("set `min_group_rate = %g` on all hosts, %s", port.Gbps, slowsEveryone)
		return message, s.orIfAsFastAsItCanBe(lower)
	case PortTooSlow:
		return s.explainSlowPort()
	case GroupBelowMinimum:
		message = s.slowGroup()
		if s.Interface.Held {
			message += ", so " + s.Interface.Name + " is held down"
		} else if s.Answer.Member {
			message += "; the port is in it all the same"
		}
		return message, s.slowGroupHint() + ". To accept the slow group instead, set `join_slow_group = true`"
	case MTUTooSmall:
		return s.explainSmallMTU()

	case SARejected:
		if action == Create && errors.Is(s.Answer.Rejected, sa.StatusNoResources) {
			return "the group cannot be created, because the fabric has no multicast LID left",
				"other groups have used them all: `ipoib-agent fabric` counts them by kind. " +
					"OpenSM logs ERR 1B19, without this port's GUID"
		}
		message = fmt.Sprintf("the SA refused to let the port %s the group: %v", action, s.Answer.Rejected)
		return message, s.rejectedHint()
	default:
		return s.explainSuccess(action)
	}
}

const leftToOthers = "The daemon gives other hosts one interval to bring the group back. " +
	"If none does, it creates one with the configured rate or MTU"

func (s *situation) explainSlowPort() (message, hint string) {
	needed := s.target().Rate
	if s.Answer.Group == nil {
		return fmt.Sprintf("the group is gone, and the port cannot bring it back: it runs at %s, below the group's %s",
			s.portRate(), needed), s.slowLinkHint() + ". " + leftToOthers
	}
	message = fmt.Sprintf("the port runs at %s, below the group's %s", s.portRate(), needed)
	if !s.Answer.Member {
		message += ", so the SA does not let it join"
	}
	return message, s.slowPortHint()
}

func (s *situation) explainSmallMTU() (message, hint string) {
	const raiseMTU = "raise the MTU of the adapter and of its switch port"
	const mendLink = raiseMTU + ". If that is not possible, "
	const everyone = "which lowers the MTU of every host in the partition"
	own := s.Answer.PortMTU
	needed := s.target().MTU
	switch {
	case s.Answer.Group != nil:
		change := fmt.Sprintf("set the partition's MTU to %s, %s", own, everyone)
		return fmt.Sprintf("the port's MTU is %s, below the group's %s", own, needed),
			mendLink + s.edit(change, fmt.Sprint("--mtu ", own.Bytes()))
	case needed > s.MTU:
		return fmt.Sprintf("the group is gone, and the port cannot bring it back: its MTU is %s, below the group's %s",
			own, needed), raiseMTU + ". " + leftToOthers
	default:
		return fmt.Sprintf("the port's MTU is %s, below the configured mtu of %s", own, needed),
			fmt.Sprintf("%sset `mtu = %d`, %s", mendLink, own.Bytes(), everyone)
	}
}

func (s *situation) explainSuccess(action Action) (message, hint string) {
	group := s.target()
	switch {
	case s.Answer.Group == nil:
		return "the partition has no broadcast group, and Linux cannot create one; " + s.whatTheAgentWouldCreate(),
			s.groupRuleHint("to have the subnet manager create it, ")
	case action == Create:
		return fmt.Sprintf("the partition had no broadcast group, so the agent created it (%s)", values(&group)),
			s.groupRuleHint("the group lasts only while it has members; to make it permanent, ")
	case s.Answer.Member:
		return fmt.Sprintf("the port, at %s, is in the group (%s)", s.portRate(), values(&group)), ""
	default:
		return fmt.Sprintf("the port, at %s, is not in the group (%s); the agent would join it",
			s.portRate(), values(&group)), ""
	}
}

func (s *situation) whatTheAgentWouldCreate() string {
	group := s.target()
	switch {
	case group.Rate == 0:
		return "the agent would, at a rate of the SA's choice"
	case s.Memory.Is(&group):
		return fmt.Sprintf("the agent would bring it back (%s)", values(&group))
	case s.Memory.Known():
		return fmt.Sprintf("the agent would (%s), though the last one was different (%s)",
			values(&group), values(&s.Memory.Group))
	default:
		return fmt.Sprintf("the agent would, at %s", group.Rate)
	}
}

// portRate formats the port's rate and link for a message, as in "10 Gb/s (1X QDR)". It leaves out what is not known.
func (s *situation) portRate() string {
	port := &s.Port
	switch {
	case port.Gbps == 0:
		return "an unknown rate"
	case s.rateInDoubt():
		return fmt.Sprintf("%g Gb/s or more", port.Gbps)
	case port.Link == rate.Link{}:
		return fmt.Sprintf("%g Gb/s", port.Gbps)
	default:
		return fmt.Sprintf("%g Gb/s (%s)", port.Gbps, port.Link)
	}
}

func (s *situation) slowGroup() string {
	return fmt.Sprintf("the group runs at %s, below min_group_rate of %s", s.Answer.Group.Rate, s.MinRate)
}

// values formats a group's rate and MTU for a message, as in "40 Gb/s, 2048 bytes". It adds the Q_Key and the SL if
// they are not the defaults.
func values(group *sa.Member) string {
	words := fmt.Sprintf("%s, %s", group.Rate, group.MTU)
	if group.QKey != ipoib.DefaultQKey {
		words += ", Q_Key " + ipoib.FormatQKey(group.QKey)
	}
	if group.SL != 0 {
		words += fmt.Sprint(", SL ", group.SL)
	}
	return words
}

func (s *situation) tableInWords() string {
	keys := s.keysInTable(func(sa.PKey) bool { return true })
	switch {
	case len(keys) == 0:
		return "none"
	case len(keys) > mostKeysNamed:
		return text.List(keys, mostKeysNamed)
	default:
		return "only " + text.List(keys, mostKeysNamed)
	}
}

func (f *Facts) keysInTable(match func(sa.PKey) bool) (keys []string) {
	for _, key := range f.PKeys {
		if key.Base() != 0 && match(key) {
			keys = append(keys, key.String())
		}
	}
	return keys
}

const mostKeysNamed = 8
