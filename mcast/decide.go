package mcast

import (
	"cmp"
	"errors"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Decide returns what a port should do about one broadcast group, given the facts and the configured policy. The
// Decision includes the reason, a message, a hint and any warnings.
func Decide(f Facts, p Policy) Decision {
	s := situation{f, p}
	action, reason := s.judge()
	d := Decision{Action: action, Reason: reason, Member: s.member(reason)}
	d.Message, d.Hint = s.explain(action, reason)
	if reason == ManagementOnly {
		return d
	}
	d.Notes = s.notes(action)
	for _, found := range s.findings(action) {
		if found.Severity == finding.OK {
			d.Notes = append(d.Notes, found.Sentences())
		} else {
			d.Warnings = append(d.Warnings, found)
		}
	}
	return d
}

// NeedsSA reports whether the SA must be asked before a decision can be made. It is false if what the host knows by
// itself, such as a link that is down, already settles the decision.
func NeedsSA(f Facts, p Policy) bool {
	f.Answer = Answer{}
	_, reason := (&situation{f, p}).judge()
	return reason == Pending
}

// A situation combines the Facts and the Policy of one group, which are the only inputs of a decision.
type situation struct {
	Facts
	Policy
}

// judge chooses the action for the group, and the reason for it. The first case that applies decides.
func (s *situation) judge() (Action, Reason) {
	port := &s.Port
	iface := &s.Interface
	answer := &s.Answer
	group := answer.Group
	switch {
	case port.LinkLayer != InfiniBand && port.LinkLayer != "":
		return Skip, NotInfiniBand
	case port.ManagementOnly:
		return Skip, ManagementOnly
	case s.PKey == 0 && s.unreadable() == "":
		return Skip, NoInterface
	case iface.Name != "" && !iface.Up && !iface.Held && iface.Unreadable == "":
		return Skip, InterfaceDown

	case s.unreadable() != "":
		return Wait, Unreadable
	case port.GID.GUID() == 0:
		return Wait, NoGUID
	case port.State <= Down:
		return Wait, LinkDown
	case port.State < Active:
		return Wait, NoSM
	case !s.fullMember() && !s.limitedMember():
		return Wait, PKeyMissing
	case errors.Is(answer.Err, sa.ErrTransport):
		return Wait, NoUmad
	case errors.Is(answer.Err, sa.ErrTimeout):
		return Wait, SATimeout
	case answer.Err != nil:
		return Wait, SAError
	case group == nil && !answer.Absent:
		return Wait, Pending
	case group == nil && !s.Create:
		return Wait, GroupAbsent

	case group == nil && s.portBelow(s.target().Rate) && s.target().Rate == s.configured().Rate:
		return Refuse, PortBelowMinimum
	case (group == nil || !s.Bypass) && s.portBelow(s.target().Rate):
		return Refuse, PortTooSlow
	case group != nil && s.TooSlow(group.Rate):
		return Refuse, GroupBelowMinimum
	case s.mtuBelow(s.target().MTU):
		return Refuse, MTUTooSmall
	}

	action := Join
	if group == nil || answer.Created {
		action = Create
	}
	switch {
	case answer.Rejected != nil:
		return action, SARejected
	case s.Bypass:
		return action, Bypassed
	default:
		return action, OK
	}
}

func (s *situation) action() Action {
	action, _ := s.judge()
	return action
}

// unreadable returns the text of the error if something that the decision needs could not be read from the host, and
// otherwise "". The interface and the port are always needed. An Active port with a group also needs its rate, unless
// bypass_check_bcast_rate is set, and its whole P_Key table, unless the group's P_Key was found in the part read.
func (s *situation) unreadable() string {
	why := cmp.Or(s.Interface.Unreadable, s.Port.Unreadable)
	if why != "" || s.PKey == 0 || s.Port.State < Active {
		return why
	}
	if !s.Bypass && s.Port.RateUnreadable != "" {
		return s.Port.RateUnreadable
	}
	if !s.fullMember() && !s.limitedMember() {
		return s.PKeysUnreadable
	}
	return ""
}

// portBelow reports whether the port is known to be slower than r. It is false if either rate is unknown, or if the
// port may be faster than sysfs says.
func (s *situation) portBelow(r rate.Rate) bool { return s.Port.Rate().Below(r) && !s.rateInDoubt() }

// mtuBelow reports whether the port's MTU is known to be smaller than mtu.
func (s *situation) mtuBelow(mtu sa.MTU) bool { return s.Answer.PortMTU.Below(mtu) }

// rateInDoubt reports whether the port may be faster than sysfs says. That is so if Port.RateDoubt is set, or if the SA
// has let an "SDR" port into a faster group: a kernel shows a speed that it does not know as SDR.
func (s *situation) rateInDoubt() bool {
	if s.Port.RateDoubt != "" {
		return true
	}
	return s.Port.Link.Speed == rate.SDR && s.Answer.Member && s.Port.Rate().Below(s.target().Rate)
}

// member returns whether the port is in the group, or nil if that is not known.
func (s *situation) member(reason Reason) *bool {
	if traits := reason.Traits(); !traits.unknown {
		return new(s.Answer.Member && !traits.out)
	}
	return nil
}
