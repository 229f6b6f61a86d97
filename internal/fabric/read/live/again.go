package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// lookAgain finds what changed while the SA was being asked. Without it, a host
// that was shut down meanwhile would look like one that has not joined. So would
// every host, if the SM restarted.
func (r *reader) lookAgain(ctx context.Context) {
	for _, compare := range []func(context.Context) error{r.compareNodes, r.compareGroups, r.compareManager} {
		if !r.got(compare(ctx), subnet.NoSecondLook, 0) {
			return
		}
	}
}

// forget drops the answers about some members of a partition.
func forget(p *subnet.Partition, spoilt func(sa.GUID) bool) {
	for i, m := range p.Members {
		if spoilt(m.GUID) {
			p.Members[i] = subnet.Member{GUID: m.GUID}
		}
	}
	p.Spot = slices.DeleteFunc(p.Spot, func(m subnet.Member) bool { return spoilt(m.GUID) })
}

func everyPort(sa.GUID) bool { return true }

func (r *reader) compareNodes(ctx context.Context) error {
	nodes, err := r.nodeTable(ctx)
	if err != nil {
		return err
	}
	before, now := make(map[sa.GUID]bool, len(r.Ports)), make(map[sa.GUID]bool, len(nodes))
	for _, port := range r.Ports {
		before[port.GUID] = true
	}
	came, left := subnet.Gap{Kind: subnet.PortsCame}, subnet.Gap{Kind: subnet.PortsLeft}
	for _, n := range nodes {
		if n.isHost() && !before[n.portGUID] && !now[n.portGUID] {
			came.Nodes = append(came.Nodes, n.description)
		}
		now[n.portGUID] = true
	}
	for _, port := range r.Ports {
		if !now[port.GUID] {
			left.Nodes = append(left.Nodes, port.Node)
		}
	}
	for _, gap := range []subnet.Gap{left, came} {
		if gap.Nodes != nil {
			r.Gaps = append(r.Gaps, gap)
		}
	}
	for _, p := range r.Partitions {
		forget(p, func(guid sa.GUID) bool { return !now[guid] })
	}
	return nil
}

func (r *reader) compareGroups(ctx context.Context) error {
	if r.Multicast == nil {
		return nil
	}
	groups, err := r.groupTable(ctx)
	if err != nil {
		return err
	}
	for _, p := range r.Partitions {
		if now := groupOf(groups[mcast.BroadcastMGID(p.PKey)]); (now == nil) != (p.Group == nil) || now != nil && *now != *p.Group {
			forget(p, everyPort)
			r.Gaps = append(r.Gaps, subnet.Gap{Kind: subnet.GroupChanged, PKey: p.PKey})
		}
	}
	return nil
}

// compareManager notices a restart by the SM's count of its own activity. Two
// runs of an SM can reach the same count, so lost memberships tell too.
func (r *reader) compareManager(ctx context.Context) error {
	restarted, err := r.joinsAreLost(ctx)
	if before := r.Master(); before != nil && err == nil && !restarted {
		var now []subnet.Manager
		now, err = r.managerTable(ctx)
		restarted = err == nil && (len(now) == 0 || !now[0].Follows(before))
		r.correctStandbys(now)
	}
	if restarted {
		r.Gaps = append(r.Gaps, subnet.Gap{Kind: subnet.ManagerRestarted})
		for _, p := range r.Partitions {
			forget(p, everyPort)
		}
	}
	return err
}

// correctStandbys takes the later state of a manager that seemed not to be active.
// OpenSM lists a working standby as such for a moment in each heavy sweep.
func (r *reader) correctStandbys(later []subnet.Manager) {
	for i, m := range r.Managers {
		if n := slices.IndexFunc(later, func(l subnet.Manager) bool { return l.GUID == m.GUID }); n > 0 && !m.Works() {
			r.Managers[i] = later[n]
		}
	}
}

// joinsAreLost asks again about the first few ports that were in a group, and
// reports whether most are out now. That matters only if some port was found out.
func (r *reader) joinsAreLost(ctx context.Context) (bool, error) {
	const sample = 5
	var witnesses []question
	anyOut := false
	for _, p := range r.Partitions {
		anyOut = anyOut || slices.ContainsFunc(p.Members, func(m subnet.Member) bool { return m.Joined == subnet.No })
		for i := 0; i < len(p.Members) && len(witnesses) < sample; i++ {
			if p.Members[i].Joined == subnet.Yes {
				witnesses = append(witnesses, question{p.PKey, &p.Members[i]})
			}
		}
	}
	if !anyOut {
		return false, nil
	}
	lost := 0
	for _, w := range witnesses {
		joined, err := r.sa.Joined(ctx, w.pkey, w.member.GUID)
		if err != nil {
			return false, err
		} else if !joined {
			lost++
		}
	}
	return 2*lost > len(witnesses), nil
}
