package mcast

import (
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/rate"
)

// This file has the hints about a port and its link. Those that change a
// partition, and so concern other hosts, are in advice.go.

const linkUp = "LinkUp"

const virtualHint = "a virtual function needs its GUIDs from the physical one " +
	"(`ip link set PF vf N node_guid GUID port_guid GUID state enable`, then rebind it), " +
	"and NVIDIA's subnet manager with virtualization turned on (`virt_enabled 2`)"

const notEnabledHint = "the cable is fine. This is how a virtual function looks until the subnet manager enables it. " +
	"Only NVIDIA's subnet manager can, with `virt_enabled 2`; the open-source OpenSM cannot. " +
	"On the hypervisor, the function also needs `ip link set PF vf N state enable`"

func (s *situation) linkDownHint() string {
	port := &s.Port
	switch {
	case port.Virtual:
		return "if the physical function is Active: " + virtualHint
	case port.PhysState == "Disabled":
		return fmt.Sprintf("the port is disabled: run `ibportstate -C %s -P %d -D 0 %[2]d enable`",
			finding.ShellWord(port.Device), port.Number)
	case s.Needed, s.Memory.Known():
		return finding.CheckCable
	default:
		return fmt.Sprintf("%s. If this port is not used, leave it out in the configuration: `devices = [\"*\", %q]`",
			finding.CheckCable, "!"+port.String())
	}
}

func (s *situation) noManagerHint() string {
	guid := s.Port.GID.GUID()
	if s.Port.OmniPath {
		return fmt.Sprintf("start the fabric's subnet manager (opafm, or the one in a switch); "+
			"if one runs, look in its log for GUID %s", guid)
	}
	return finding.StartSM(guid)
}

func (s *situation) lostLanes() bool { return s.Port.Link.Degraded(rate.Link{}) }

// linkIsFaulty reports whether the link is known to be slower than its hardware allows: it has lost lanes, it has run
// faster before, or it is now too slow for a group rate that it could do before. If so, hints advise repairing the
// link, and never suggest lowering the partition's rate to match it.
func (s *situation) linkIsFaulty() bool {
	return s.lostLanes() || s.Port.Link.Degraded(s.Past.FastestLink) || s.portBelow(s.Memory.UsableRate)
}

// orIfAsFastAsItCanBe returns the hint about a slow link, followed by lastResort, which is what to do if the link
// cannot be made faster. A link that is known to be faulty should be repaired, so it gets no last resort.
func (s *situation) orIfAsFastAsItCanBe(lastResort string) string {
	if s.linkIsFaulty() {
		return s.slowLinkHint()
	}
	return s.slowLinkHint() + ". If the link cannot be faster, " + lastResort
}

// slowLinkHint returns the hint for a slow link. If the link has lost lanes, has been faster before, or has only two
// lanes, the hint is to replug the cable. Otherwise it is to look whether the hardware can go faster.
func (s *situation) slowLinkHint() string {
	width := s.Port.Link.Width
	switch {
	case s.lostLanes():
		return fmt.Sprintf("the link came up as %dX, so it has lost %d of 4 lanes: %s", width, 4-width, finding.Replug)
	case s.linkIsFaulty():
		return "the link has been faster before: " + finding.Replug
	case width == 2:
		return "the link came up as 2X. Unless the cable is a splitter, it has lost 2 of 4 lanes: " + finding.Replug
	default:
		return "see with `iblinkinfo` whether the adapter, the cable and the switch port can go faster"
	}
}

func (s *situation) rejectedHint() string {
	const newestOfOldOpenSM rate.Rate = 22
	port := &s.Port
	target := s.target()
	creates := s.Answer.Group == nil
	hint := fmt.Sprintf("the subnet manager's log names the cause: look for GUID %s", s.MemberGID().GUID())
	if port.RateDoubt != "" && port.Rate().Below(target.Rate) {
		hint += fmt.Sprintf(". The port may be slower than the group's %s: it reports %g Gb/s, but %s",
			target.Rate, port.Gbps, port.RateDoubt)
	}
	if creates && target.Rate > newestOfOldOpenSM {
		hint += fmt.Sprintf(". OpenSM 3.3.23 knows no rate above %s", newestOfOldOpenSM)
	}
	if creates && s.Memory.Known() && s.valuesRefused() && s.lowered(target) != target {
		hint += fmt.Sprintf(". The agent asked for the group as it last saw it (%s). %s", values(&target), leftToOthers)
	}
	return hint
}

// belowMinimumToo returns a sentence to append to a hint if the port is slower than min_group_rate (10 Gb/s if unset)
// and bypass_check_bcast_rate is off, or else "". The host knows this without the SA, so it can be said while the SA is
// out of reach.
func (s *situation) belowMinimumToo() string {
	if !s.portBelow(s.configured().Rate) {
		return ""
	}
	return fmt.Sprintf(". Also, the port runs at %s, below min_group_rate of %s; %s",
		s.portRate(), s.MinRate, s.slowLinkHint())
}
