package agent_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// This file is the referee's own account of the sixth rule.

type values struct {
	rate rate.Rate
	mtu  sa.MTU
	qkey uint32
	sl   uint8
}

func valuesOf(m sa.Member) values { return values{m.Rate, m.MTU, m.QKey, m.SL} }

func (g values) member() sa.Member {
	return sa.Member{Rate: g.rate, MTU: g.mtu, QKey: g.qkey, SL: g.sl}
}

// A memory is what an agent may remember of one partition. The agent drops an
// answer if its port changes meanwhile, so the wire alone leaves several choices.
// What the agent then reports narrows them down.
type memory struct {
	seen    map[values]time.Time
	certain bool // that it remembers something

	// Since then, the SA has said only that there is no group. Zero if it has not.
	absentSince, lastAbsent time.Time
	refused                 bool // a create, in that time
}

func newMemory() *memory { return &memory{seen: map[values]time.Time{}} }

func (m *memory) sawAbsence() {
	if m.lastAbsent = time.Now(); m.absentSince.IsZero() {
		m.absentSince = time.Now()
	}
}

func (m *memory) waited(d time.Duration) bool {
	return !m.absentSince.IsZero() && time.Since(m.absentSince) >= d
}

// confirm takes note of what an agent reports.
func (p *player) confirm(e *agent.Entry) {
	const longestPass = 15 * time.Second
	if e.PKey == "" {
		return // the port has not been read yet
	}
	pkey := simKeys[slices.IndexFunc(simKeys, func(k sa.PKey) bool { return k.String() == e.PKey })]
	memory := p.memory[pkey]
	if !p.hasKey(pkey) && time.Since(p.lostKey[pkey]) >= 99*simInterval {
		memory.certain = false
	}
	// A pass that is under way may have heard something that the agent does not show yet.
	if (e.GroupSL != nil || e.Reason == mcast.SATimeout) && time.Since(memory.lastAbsent) > longestPass {
		memory.absentSince, memory.refused = time.Time{}, false
	}
	if e.GroupSL == nil {
		return
	}
	memory.certain = true
	maps.DeleteFunc(memory.seen, func(g values, last time.Time) bool {
		reported := uint8(g.rate) == e.GroupRateCode && g.mtu.Bytes() == e.GroupMTU && fmt.Sprintf("0x%04x", g.qkey) == e.GroupQKey && g.sl == *e.GroupSL
		return !reported && time.Since(last) > longestPass
	})
}

// configured returns the group of a host that remembers nothing.
func configured(policy mcast.Policy) values {
	own := values{policy.MinRate, policy.MTU, policy.QKey, policy.SL}
	if policy.Bypass {
		own.rate = 0
	}
	return own
}

// filledIn returns the written values, and those of a lost group for the rest.
func filledIn(policy mcast.Policy, lost values) values {
	w, group := policy.Written, lost
	if w.MinRate && !policy.Bypass && (!policy.JoinSlowGroup || !slower(lost.rate, policy.MinRate)) {
		group.rate = policy.MinRate
	}
	if w.MTU {
		group.mtu = policy.MTU
	}
	if w.QKey {
		group.qkey = policy.QKey
	}
	if w.SL {
		group.sl = policy.SL
	}
	return group
}

// firstChoices returns the groups that the rule may ask a host for, before it gives up on any value.
func (m *memory) firstChoices(policy mcast.Policy) (all []values) {
	if !m.certain {
		all = append(all, configured(policy))
	}
	for lost := range m.seen {
		all = append(all, filledIn(policy, lost))
	}
	return all
}

// mayCreate returns every group that the rule allows a player to create now.
func (p *player) mayCreate(pkey sa.PKey) (all []values) {
	memory, own := p.memory[pkey], configured(p.config.Policy)
	for _, group := range memory.firstChoices(p.config.Policy) {
		// A reload may have made the spread longer since the wait began.
		if _, asItWas := memory.seen[group]; asItWas || memory.waited(p.config.Spread) || p.reloaded.After(memory.absentSince) {
			all = append(all, group)
		}
		cannotCarry := slower(p.link.Rate(), group.rate) || time.Now().Before(p.blindTo) || p.mtu < group.mtu
		if memory.waited(simInterval) && (cannotCarry || memory.refused) {
			for _, r := range []rate.Rate{group.rate, own.rate} {
				all = append(all, values{r, group.mtu, group.qkey, group.sl}, values{r, own.mtu, group.qkey, group.sl})
			}
		}
	}
	return all
}
