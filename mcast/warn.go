package mcast

import "fmt"

func (s *situation) warnings(action Action) []Warning {
	var all []Warning
	warn := func(code WarningCode, message, hint string) { all = append(all, Warning{code, message, hint}) }
	port, group := &s.Port, s.Answer.Group

	if s.InvalidMin != "" {
		warn(InvalidMinGroupRate, fmt.Sprintf("min_group_rate is taken as %s, because %s", s.MinRate, s.InvalidMin),
			"write a rate in Gb/s; `ipoib-agent rates` lists them")
	}
	if action == Join && !s.Bypass && group.Rate.Below(s.MinRate) {
		warn(SlowGroup, s.slowGroup(), s.slowGroupHint())
	}
	if action == Create && s.Bypass {
		warn(RateChosenBySA,
			fmt.Sprintf("under bypass_check_bcast_rate the SA picks the group's rate; OpenSM takes this port's %s, which locks slower hosts out", s.portRate()),
			"turn the bypass off, and set min_group_rate to the rate of the partition's slowest port")
	}
	// A table that was cut short may have the full key further on.
	if port.State >= Active && s.limitedMember() && !s.fullMember() && s.PKeysUnreadable == "" {
		r, mtu := s.MinRate, s.MTU
		if group != nil {
			r, mtu = group.Rate, group.MTU
		}
		warn(PKeyLimited,
			fmt.Sprintf("the port's table has %s, not %s: a limited member cannot talk to other limited members", s.PKey.Base(), s.PKey),
			"unless that is meant, "+s.addLine(r, mtu, "full"))
	}
	const upgrade = "the SA judges the join; a newer ipoib-agent may know this rate"
	if group != nil && !group.Rate.Known() {
		warn(UnknownRate, fmt.Sprintf("the group has %s, which cannot be compared with min_group_rate", group.Rate), upgrade)
	} else if port.State >= Active && port.RateUnreadable == "" && port.Unreadable == "" && !port.Rate().Known() {
		warn(UnknownRate, fmt.Sprintf("the port runs at %s, for which no rate code is known", s.portRate()), upgrade)
	}
	if action != Wait && s.Answer.Member && s.Interface.Up && s.Interface.NoCarrier && !s.KernelMayRetry {
		warn(NoCarrier, fmt.Sprintf("the SA has the port in the group, yet %s has no carrier", s.Interface.Name),
			"after a new group the kernel may take 16 s; beyond that the fabric is fine, so look at the driver: `dmesg`, then reload ib_ipoib")
	}
	return all
}
