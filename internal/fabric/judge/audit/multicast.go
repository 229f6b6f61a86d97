package audit

import (
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// warnPercent is the percentage of the multicast LIDs in use at which the report warns that they are running out.
const warnPercent = 80

// Multicast compares the multicast groups that the asking port can see with how many the switches can hold.
type Multicast struct {
	Groups int `json:"groups"`
	// LIDs is how many multicast LIDs are in use. Several groups may share one LID.
	LIDs       int                      `json:"lids"`
	Capacity   int                      `json:"capacity,omitzero"`
	Kinds      map[subnet.GroupKind]int `json:"kinds"`
	NearlyFull bool                     `json:"nearly_full,omitzero"`
	Hint       string                   `json:"hint,omitzero"`
}

func (a *auditor) multicast() *Multicast {
	seen := a.Multicast
	if seen == nil {
		return nil
	}
	m := &Multicast{LIDs: seen.LIDs, Capacity: a.MulticastCapacity(), Kinds: seen.Groups}
	for _, n := range seen.Groups {
		m.Groups += n
	}
	nearCapacity := func(n int) bool { return m.Capacity > 0 && 100*n >= warnPercent*m.Capacity }
	m.NearlyFull = nearCapacity(m.LIDs)
	switch {
	case m.NearlyFull && 2*seen.SolicitedLIDs >= m.LIDs:
		m.Hint = fmt.Sprintf("IPv6 solicited-node groups take %s of them: %s",
			text.Thousands(seen.SolicitedLIDs), finding.ShareLIDs)
	case m.NearlyFull:
		m.Hint = "`saquery -g` lists the groups, so that you can find the programs that make them"
	case nearCapacity(seen.HighestLID): // OpenSM assigns the lowest free LID, so all lower ones have been in use
		a.notef("high_multicast_lid", finding.OK,
			"one group has multicast LID number %s of %s, so many more are or were in use, "+
				"perhaps in partitions that this port cannot see", text.Thousands(seen.HighestLID), text.Thousands(m.Capacity))
	}
	return m
}
