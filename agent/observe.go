package agent

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A group is a partition's broadcast group on one port. A port that has none
// has one with no P_Key, to carry the reason.
type group struct {
	pkey       sa.PKey
	policy     mcast.Policy
	interfaces []host.Interface // the one that speaks for the group comes first

	answer   mcast.Answer
	answered time.Time // when the pass began that brought the answer
	due      bool      // the SA is to be asked
	asked    bool      // and has been, in the pass under way

	history     history
	enforcement enforcement
}

func (g *group) known() bool { return g.answer != mcast.Answer{} }

// forget drops the answer, and any that is on its way.
func (g *group) forget() { g.answer, g.asked = mcast.Answer{}, false }

func (g *group) iface() host.Interface {
	if len(g.interfaces) == 0 {
		return host.Interface{}
	}
	return g.interfaces[0]
}

// observe reads the port, and brings its groups in line with a scan.
func (w *worker) observe(s *survey) {
	old := w.survey
	w.survey = s
	if old == nil || old.config.Interval != s.config.Interval {
		w.rhythm = newRhythm(time.Now(), s.config.Interval)
	}
	if port := w.agent.host.Port(w.id); port != w.port {
		w.port = port
		w.startAfresh()
		if old != nil {
			w.agent.rescan.raise() // the interfaces may have followed, without an event
		}
	}
	changed := w.regroup()
	if old != nil && old.config != s.config {
		changed = true
		for _, g := range w.groups {
			g.due, g.enforcement.raised = true, 0
		}
		if soon := time.Now().Add(within(s.config.Spread)); old.config.Spread != s.config.Spread {
			w.askAt = earliest(w.askAt, soon)
		}
	}
	if w.inspect() || changed {
		w.forbidSets()
	}
	w.dial()
}

// startAfresh forgets all that the SA said of the port as it was.
func (w *worker) startAfresh() {
	w.hangUp()
	w.silent, w.backoff, w.askAt = false, backoff{}, time.Time{}
	for _, g := range w.groups {
		g.forget()
	}
}

// regroup finds the port's groups, and reports whether any differs from before.
func (w *worker) regroup() (changed bool) {
	cfg := w.survey.config
	wanted := make(map[sa.PKey][]host.Interface)
	policies := cfg.Policies(w.id)
	if w.port.LinkLayer == mcast.InfiniBand || w.port.LinkLayer == "" {
		for pkey := range policies {
			wanted[pkey] = nil
		}
		for n := range w.survey.Interfaces {
			if i := &w.survey.Interfaces[n]; i.On(&w.port) {
				wanted[i.PKey] = append(wanted[i.PKey], *i)
			}
		}
	}
	if len(wanted) == 0 {
		wanted[0] = nil
	}

	before := make(map[sa.PKey]*group, len(w.groups))
	for _, g := range w.groups {
		before[g.pkey] = g
	}
	w.groups = nil
	for _, pkey := range slices.SortedFunc(maps.Keys(wanted), defaultFirst) {
		g := cmp.Or(before[pkey], &group{pkey: pkey})
		delete(before, pkey)
		policy, own := policies[pkey]
		if !own {
			policy = cfg.Policy
		}
		g.policy = policy
		changed = g.setInterfaces(wanted[pkey]) || changed
		w.groups = append(w.groups, g)
	}
	for pkey := range before {
		if changed = true; pkey != 0 {
			w.log.Info("nothing asks for the group any more", "pkey", pkey)
		}
	}
	return changed
}

func defaultFirst(a, b sa.PKey) int { return cmp.Compare(a+1, b+1) } // 0xffff wraps to 0

// setInterfaces takes in a group's interfaces, and reports whether they changed.
func (g *group) setInterfaces(interfaces []host.Interface) bool {
	slices.SortStableFunc(interfaces, func(a, b host.Interface) int {
		return cmp.Or(cmp.Compare(voice(b), voice(a)), cmp.Compare(a.Index, b.Index))
	})
	was := g.iface()
	g.interfaces = interfaces
	is := g.iface()
	switch {
	case is == was:
		return false
	case is.MGID != was.MGID, hasCarrier(was) && !hasCarrier(is):
		g.forget() // the kernel knows something that we do not
	case !g.answer.Member || !hasCarrier(is):
		g.due = true
	}
	return true
}

// voice ranks interfaces that share a P_Key by how much they have to tell.
func voice(i host.Interface) int {
	switch {
	case i.Held:
		return 3
	case i.Up && i.NoCarrier:
		return 2
	case i.Up:
		return 1
	default:
		return 0
	}
}

func hasCarrier(i host.Interface) bool { return i.Up && !i.NoCarrier }

// inspect reads as much detail as the groups need, and reports whether the
// P_Key table changed.
func (w *worker) inspect() bool {
	var wanted []sa.PKey
	for _, g := range w.groups {
		if i := g.iface(); w.port.State >= mcast.Active && g.pkey != 0 && (i.Name == "" || i.Up || i.Held) {
			wanted = append(wanted, g.pkey)
		}
	}
	if wanted != nil {
		wanted = append(wanted, sa.DefaultPKey) // requests to the SA travel on it
	}
	old := w.detail
	w.detail = host.Detail{}
	if w.port.State > mcast.Down {
		w.detail = w.agent.host.Inspect(w.id, wanted)
	}
	return !slices.Equal(old.PKeys, w.detail.PKeys)
}

// facts gathers all that is known of a group.
func (w *worker) facts(g *group) mcast.Facts {
	i := g.iface()
	f := mcast.Facts{
		Port: w.port, PKey: g.pkey, MGID: i.MGID, Interface: i.Interface,
		PKeys: w.detail.PKeys, PKeysUnreadable: w.detail.Unreadable, Answer: g.answer,
	}
	// An interface's own address has its scope, which need not be link-local. The
	// P_Key in it must still be the one that was looked for in the table.
	standard := mcast.BroadcastMGID(g.pkey)
	if f.MGID == (sa.GID{}) {
		f.MGID = standard
	}
	copy(f.MGID[4:6], standard[4:6])
	if w.dialErr != nil {
		f.Answer = mcast.Answer{Err: w.dialErr}
	}
	return f
}
