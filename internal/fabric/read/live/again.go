package live

import (
	"context"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// lookAgain reads the nodes, the groups and the SM's state a second time at the end of a run, to find what changed
// during the run. Without this, a host that was shut down meanwhile would seem not to have joined its broadcast group,
// and so would every host if the SM had restarted.
func (r *reader) lookAgain(ctx context.Context) {
	for _, compare := range []func(context.Context) error{r.compareNodes, r.compareGroups, r.compareManager} {
		if !r.got(compare(ctx), subnet.Gap{Kind: subnet.NoSecondLook}) {
			return
		}
	}
}

func (r *reader) compareNodes(ctx context.Context) error {
	nodes, err := r.nodeTable(ctx)
	if err != nil {
		return err
	}
	lidBefore := make(map[sa.GUID]uint16, len(r.Ports))
	for _, port := range r.Ports {
		lidBefore[port.GUID] = port.LID
	}
	var came, left []subnet.End
	present := make(map[sa.GUID]bool, len(nodes))
	for _, n := range nodes {
		lid, known := lidBefore[n.PortGUID]
		if n.isHost() && !known && !present[n.PortGUID] {
			came = append(came, n.end(n.Number))
			// The new port has come with a LID that another port has in the tables that were read before.
			if r.tables.byLID[n.LID] != nil {
				r.tables.mixed[n.LID] = true
			}
		}
		// The port's LID has changed during the run, so the SA's tables, which are indexed by LID, may have the port
		// under the old or the new LID.
		if known && lid != n.LID {
			r.tables.mixed[lid] = true
			r.tables.mixed[n.LID] = true
		}
		present[n.PortGUID] = true
	}
	for _, port := range r.Ports {
		if !present[port.GUID] {
			left = append(left, port.End)
			r.left[port.GUID] = true
		}
	}
	r.noteAbout(subnet.PortsLeft, left)
	r.noteAbout(subnet.PortsCame, came)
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
		now := groupOf(groups[mcast.BroadcastMGID(p.PKey)])
		if (now == nil) != (p.Group == nil) || now != nil && *now != *p.Group {
			r.note(subnet.Gap{Kind: subnet.GroupChanged, PKey: p.PKey})
		}
	}
	return nil
}

// compareManager records a gap if the SM has restarted during the run. A restart resets the SM's activity count. But
// the new count may already have passed the old one, so a restart is also assumed if most of a sample of the ports that
// were in a group are no longer in it.
func (r *reader) compareManager(ctx context.Context) error {
	restarted, err := r.joinsAreLost(ctx)
	if err != nil {
		return err
	}
	if before := r.Master(); before != nil && !restarted {
		now, err := r.managerTable(ctx)
		if err != nil {
			return err
		}
		restarted = len(now) == 0 || !now[0].Follows(before)
		r.correctStandbys(now)
	}
	if restarted {
		r.note(subnet.Gap{Kind: subnet.ManagerRestarted})
	}
	return nil
}

// correctStandbys replaces the entry of each subnet manager that did not seem to work with its entry in the list that
// was read later, unless it is first (the master) there. OpenSM briefly lists a working standby as not active during
// each heavy sweep.
func (r *reader) correctStandbys(later []subnet.Manager) {
	for i, m := range r.Managers {
		n := slices.IndexFunc(later, func(l subnet.Manager) bool { return l.GUID == m.GUID })
		if n > 0 && !m.Works() {
			r.Managers[i] = later[n]
		}
	}
}

// joinsAreLost asks the SA again about up to five ports that had joined a broadcast group, and reports whether most of
// them are no longer in it, as after a restart of the SM. If the snapshot shows no port as outside a group, it returns
// false without asking, since a restart has then spoilt no answer.
func (r *reader) joinsAreLost(ctx context.Context) (bool, error) {
	const sample = 5
	var witnesses []membership
	anyOut := false
	for _, p := range r.Partitions {
		anyOut = anyOut || p.OnlyJoined
		for _, member := range slices.Concat(p.Members, p.Spot) {
			anyOut = anyOut || member.Joined == subnet.No
			if len(witnesses) < sample && member.Joined == subnet.Yes && !r.left[member.GUID] {
				witnesses = append(witnesses, membership{p.PKey, member.GUID})
			}
		}
	}
	if !anyOut {
		return false, nil
	}
	lost := 0
	for _, w := range witnesses {
		joined, err := r.sa.Joined(ctx, w.pkey, w.port)
		if err != nil {
			return false, err
		}
		if !joined {
			lost++
		}
	}
	return 2*lost > len(witnesses), nil
}
