package mcast

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"ipoib-agent/rate"
)

// explain puts a decision in words: one sentence with what was observed beside
// what was expected, and what to do about it. Whatever is meant to be pasted
// stands in backquotes.
func (s *situation) explain(action Action, reason Reason) (message, hint string) {
	port, group := &s.Port, s.Answer.Group
	switch reason {
	case NotInfiniBand:
		return fmt.Sprintf("the link layer is %s, not InfiniBand, so there is no IPoIB here", port.LinkLayer), ""
	case NoInterface:
		return "no IPoIB interface or [[group]] asks for a group on this port", ""
	case InterfaceDown:
		return s.Interface.Name + " is administratively down",
			fmt.Sprintf("to use it, run `ip link set %s up`", s.Interface.Name)

	case Unreadable:
		return s.unreadable(),
			"look for the adapter's errors in `dmesg`; its driver or firmware may need a reset"
	case NoGUID:
		return "the port's GUID is zero, and the SM admits no port without one", virtualHint
	case LinkDown:
		return fmt.Sprintf("the port is Down (%s), not Active", cmp.Or(port.PhysState, "no link")), s.linkDownHint()
	case NoSM:
		return fmt.Sprintf("the link is up, but no subnet manager has made the port Active (state %s, SM LID %d)",
				map[State]string{Init: "Init", Armed: "Armed"}[port.State], port.SMLID),
			fmt.Sprintf("start the fabric's subnet manager (%s); if one runs, look in its log for GUID %s", s.managerName(), port.GID.GUID())
	case PKeyMissing:
		if s.PKey.Base() == 0 {
			return "the interface has no P_Key, because slot 0 of the port's table is empty",
				fmt.Sprintf("put port %s in a partition; on an mlx4 virtual function, map pkey_idx/0 on the hypervisor", port.GID.GUID())
		}
		return fmt.Sprintf("P_Key %s is not in the port's table, which has %s", s.PKey, s.tableInWords()),
			s.addLine(s.MinRate, s.MTU, "full")
	case NoUmad:
		if p, ok := errors.AsType[*Problem](s.Answer.Err); ok {
			return p.Message, p.Hint + s.meanwhile()
		}
		return s.Answer.Err.Error(), "the adapter's driver may be restarting: look in `dmesg`" + s.meanwhile()
	case SATimeout:
		return fmt.Sprintf("the SA at LID %d did not answer, so the group's state is not known", port.SMLID),
			"see with `sminfo` whether the subnet manager runs; a large one can be silent for half a minute while it sweeps"
	case SAError:
		return fmt.Sprintf("the SA at LID %d answered with %v, so the group's state is not known", port.SMLID, s.Answer.Err),
			"if this lasts, look in the subnet manager's log"
	case Pending:
		return "the SA is about to be asked", ""
	case GroupAbsent:
		return "the partition has no broadcast group, and create = false",
			"set `create = true`, or " + s.addLine(s.MinRate, s.MTU, s.membership())

	case PortBelowMinimum:
		return fmt.Sprintf("there is no group, and the port runs at %s, below min_group_rate of %s", s.portRate(), s.MinRate),
			fmt.Sprintf("%s, or set `min_group_rate = %g`", s.slowLinkHint(), port.Gbps)
	case PortTooSlow:
		hint = s.slowLinkHint() + ", or " + s.changeLine(port.Rate(), group.MTU)
		if s.TooSlow(port.Rate()) {
			hint += fmt.Sprintf("; that also takes `min_group_rate = %g`", port.Gbps)
		}
		return fmt.Sprintf("the port runs at %s, below the group's %s", s.portRate(), group.Rate), hint
	case GroupBelowMinimum:
		message = s.slowGroup()
		if s.Interface.Held {
			message += ", so " + s.Interface.Name + " is held down"
		} else if s.Answer.Member {
			message += "; the port is in it all the same"
		}
		return message, s.slowGroupHint() + "; or accept it with `join_slow_group = true`"
	case MTUTooSmall:
		if group == nil {
			return fmt.Sprintf("the port's MTU is %s, below the configured mtu of %s", s.Answer.PortMTU, s.MTU),
				fmt.Sprintf("set `mtu = %d`", s.Answer.PortMTU.Bytes())
		}
		return fmt.Sprintf("the port's MTU is %s, below the group's %s", s.Answer.PortMTU, group.MTU),
			"raise the MTU of the adapter and its switch port, or " + s.changeLine(group.Rate, s.Answer.PortMTU)

	case SARejected:
		return fmt.Sprintf("the SA refused to let the port %s the group: %v", action, s.Answer.Rejected), s.rejectedHint()
	default:
		return s.explainSuccess(action)
	}
}

func (s *situation) explainSuccess(action Action) (message, hint string) {
	group := s.Answer.Group
	switch {
	case group == nil && s.Bypass:
		return "the partition has no broadcast group, and Linux cannot create one; the agent would, at a rate of the SA's choice",
			"start the agent, or " + s.addLine(s.MinRate, s.MTU, s.membership())
	case group == nil:
		return fmt.Sprintf("the partition has no broadcast group, and Linux cannot create one; the agent would, at %s", s.MinRate),
			"start the agent, or " + s.addLine(s.MinRate, s.MTU, s.membership())
	case action == Create:
		return fmt.Sprintf("the partition had no broadcast group, so the agent created it (%s, %s)", group.Rate, group.MTU),
			"it lasts only while it has members; to make it permanent, " + s.addLine(group.Rate, group.MTU, s.membership())
	case s.Answer.Member:
		return fmt.Sprintf("the port, at %s, is in the group (%s, %s)", s.portRate(), group.Rate, group.MTU), ""
	default:
		return fmt.Sprintf("the port, at %s, is not in the group (%s, %s); the agent would join it", s.portRate(), group.Rate, group.MTU),
			"start the agent, or join once with `ipoib-agent run --once`"
	}
}

// portRate returns "10 Gb/s (1X QDR)", or as much of that as is known.
func (s *situation) portRate() string {
	switch port := &s.Port; {
	case port.Gbps == 0:
		return "an unknown rate"
	case port.Link == rate.Link{}:
		return fmt.Sprintf("%g Gb/s", port.Gbps)
	default:
		return fmt.Sprintf("%g Gb/s (%s)", port.Gbps, port.Link)
	}
}

func (s *situation) slowGroup() string {
	return fmt.Sprintf("the group runs at %s, below min_group_rate of %s", s.Answer.Group.Rate, s.MinRate)
}

func (s *situation) tableInWords() string {
	const most = 8
	var keys []string
	for _, key := range s.PKeys {
		if key.Base() != 0 {
			keys = append(keys, key.String())
		}
	}
	switch {
	case len(keys) == 0:
		return "none"
	case len(keys) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(keys[:most], ", "), len(keys)-most)
	default:
		return "only " + strings.Join(keys, ", ")
	}
}
