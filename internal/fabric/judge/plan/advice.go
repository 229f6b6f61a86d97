package plan

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// advice prints the report's closing advice. If there is an edit that was not refused, that is the matching settings
// for the agent. Otherwise it says what to do about ports that cannot join a broadcast group. It never recommends a
// higher group rate, because a port with a degraded cable would then be more likely to be locked out.
func (t textWriter) advice() {
	if slices.ContainsFunc(t.partitions, (*partition).hasHeadroom) {
		t.Paragraphf("", "The safe rate is the highest at which all can join today. It leaves no margin: "+
			"if one of the slowest ports then loses a lane, its host loses IPoIB.")
	}
	switch {
	case t.edit != nil && !t.isRefused():
		t.agentConfig()
	case t.opts.IsEmpty() || t.opts.Rate != 0:
		for _, part := range t.partitions {
			t.adviseOnRate(part)
			t.adviseOnMTU(part)
		}
	}
}

// hasHeadroom reports whether the report will show a higher rate than the broadcast group has now: either the safe
// rate, or a rate that would be possible without the slowest ports.
func (part *partition) hasHeadroom() bool {
	now := groupRate(part.before)
	return part.safe != 0 && (now == 0 || now.Below(part.safe)) || len(part.gains()) > 0
}

// adviseOnRate advises on the ports that are too slow for the group. For a degraded link it advises a repair. It
// suggests a lower group rate only for ports whose links are not degraded.
func (t textWriter) adviseOnRate(part *partition) {
	now := groupRate(part.before)
	slow := part.members.LockedOut(subnet.Group{Rate: now})
	var degraded, sound []*subnet.Port
	for _, port := range slow {
		if t.fabric.Degraded(port.Link, port.Possible) {
			degraded = append(degraded, port)
		} else {
			sound = append(sound, port)
		}
	}
	if len(degraded) > 0 {
		t.Paragraphf("", "%s: repair %s: %s. A lower rate would slow multicast for the whole partition.",
			part.Name, text.Count(len(degraded), "degraded link", "degraded links"), finding.Replug)
	}
	// A lower group rate is suggested only if the slowest port with a healthy link is the one that limits the safe rate
	// (the highest at which all can join). That is not so if a degraded port is slower still, or if the safe rate is
	// unknown.
	if len(sound) == 0 || sound[0].Link.Rate != part.safe {
		return
	}
	why := "the slowest ports are as fast as they can be. To let them in,"
	if sound[0].Possible.Width == 0 {
		why = "see with `ipoib-agent fabric` whether the slowest links can go faster. If they cannot,"
	}
	t.Paragraphf("", "%s: %s lower the rate from %v to %v, which slows multicast for the whole partition. "+
		"For the edit, run plan with --partitions and:", part.Name, why, now, part.safe)
	t.Linef("  --pkey %v --rate %g --diff", part.PKey, part.safe.Gbps())
}

func (t textWriter) adviseOnMTU(part *partition) {
	if group, safe := part.configuredGroup(), part.safeMTU(); group != nil && safe.Below(group.MTU) {
		t.Paragraphf("", "%s: to let all ports in, lower the MTU from %v to %v, for every interface in datagram mode. "+
			"For the edit, run plan with --partitions and:", part.Name, group.MTU, safe)
		t.Linef("  --pkey %v --mtu %d --diff", part.PKey, safe.Bytes())
	}
}

// agentConfig prints [[group]] tables, ready to be pasted into the agent's config.toml, that set min_group_rate to the
// rate given with --rate. It prints one only for a broadcast group that all members are known to be able to join.
func (t textWriter) agentConfig() {
	changed := slices.DeleteFunc(slices.Clone(t.partitions), func(part *partition) bool {
		return part.Group == nil || part.safe == 0 || len(part.lockedOut) > 0
	})
	if t.opts.Rate == 0 || len(changed) == 0 {
		return
	}
	t.Paragraphf("", "For the agent, add this to config.toml on the hosts. "+
		"Change the SM first: the agent refuses a group that is slower than min_group_rate.")
	for _, part := range changed {
		t.Linef("\n[[group]]  # %s\npkey = %v\nmin_group_rate = %g", part.Name, part.PKey, t.opts.Rate.Gbps())
		if !part.Roster(t.opts.SMPort).AllFull() {
			t.Linef("optional = true  # not every port is a full member")
		}
	}
}
