package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// A mode says whether the agent only queries the SA, also joins and creates groups once, or runs as a daemon.
type mode int

const (
	checking mode = iota
	joining
	asDaemon // only the daemon keeps a history of each group, and may take interfaces down
)

// Check reads the host and queries the SA once, and returns the decisions. It sends no Set and changes nothing. It may
// be called while the Agent runs.
func (a *Agent) Check(ctx context.Context) *Snapshot { return a.once(ctx, checking, nil).snapshot() }

// RunOnce is like Check, but also joins and creates the groups that need it. It takes no interface down or up.
func (a *Agent) RunOnce(ctx context.Context) *Snapshot { return a.once(ctx, joining, nil).snapshot() }

// CheckInterfaces is like Check, but reports only on the named interfaces or bonds. With no names, it reports on the
// whole host. It fails if the host has ports but lacks one of the named interfaces.
func (a *Agent) CheckInterfaces(ctx context.Context, names ...string) (*Snapshot, error) {
	r := a.once(ctx, checking, names)
	if len(names) == 0 || r.scan.Problem != nil {
		return r.snapshot(), nil
	}
	var known []string
	for g := range r.groups {
		for _, i := range g.interfaces {
			known = append(known, i.Name)
		}
	}
	isKnown := func(name string) bool { return slices.Contains(known, name) }
	for _, bond := range r.bonds {
		if slices.ContainsFunc(bond.Members, isKnown) {
			known = append(known, bond.Name)
		}
	}
	for _, name := range names {
		if !isKnown(name) {
			return nil, fmt.Errorf("%q is not an IPoIB interface of a watched port; the host has %s",
				name, cmp.Or(text.List(known, 12), "none"))
		}
	}
	r.narrow(r.scan.named)
	return r.snapshot(), nil
}

func (a *Agent) once(ctx context.Context, m mode, named []string) *hostReport {
	// If Run is active in this Agent, a one-time check must not change the values that the daemon remembers of each
	// group. So the check then works on a copy of them. It also leaves the daemon's list of ports alone (see below).
	before := a.roster.Load()
	store := a.memory
	beside := a.running.Load()
	if beside {
		store = store.Copy(time.Now())
	} else {
		a.loadMemory()
	}
	s := a.readHost()
	s.judge(new(verdict.History))
	for _, name := range named {
		n := slices.IndexFunc(s.Network.Bonds, func(b host.Bond) bool { return b.Name == name && len(b.Members) > 0 })
		if n >= 0 {
			s.named = append(s.named, s.Network.Bonds[n].Members...)
		} else {
			s.named = append(s.named, name)
		}
	}
	r := &roster{scan: s}
	var wg sync.WaitGroup
	for _, id := range s.Ports {
		w := newWorker(a, store, id, m)
		r.workers = append(r.workers, w)
		wg.Go(func() { w.once(ctx, s) })
	}
	wg.Wait()
	if !beside {
		a.roster.CompareAndSwap(before, r) // the swap fails if Run has begun meanwhile
	}
	return a.reportOf(r)
}

// narrow removes from the report the groups, the warnings about the host and the [[expect]] results that do not concern
// the named interfaces.
func (r *hostReport) narrow(names []string) {
	isNamed := func(i Interface) bool { return slices.Contains(names, i.Name) }
	isOthers := func(g groupReport) bool { return !slices.ContainsFunc(g.interfaces, isNamed) }
	for n := range r.ports {
		r.ports[n].groups = slices.DeleteFunc(r.ports[n].groups, isOthers)
	}
	if r.unplaced != nil && isOthers(*r.unplaced) {
		r.unplaced = nil
	}
	// A warning about the whole host is kept only if it can mean that IP does not work, since that concerns the named
	// interfaces too.
	r.warnings = slices.DeleteFunc(slices.Clone(r.warnings), func(w finding.Finding) bool {
		return !mcast.CodeOf(w).PingMayFail()
	})
	r.expectations = slices.DeleteFunc(r.expectations, func(e expectation) bool {
		return !slices.ContainsFunc(r.scan.Interfaces, func(i Interface) bool { return isNamed(i) && r.isAbout(&e, i) })
	})
}

// isAbout reports whether the [[expect]] e applies to the interface i or to its bond. It is also true if e gives the
// interface's name, in any letter case, even though the P_Key differs.
func (r *hostReport) isAbout(e *expectation, i Interface) bool {
	if e.Concerns(i.Name, i.PKey) || strings.EqualFold(e.Interface, i.Name) {
		return true
	}
	bond := r.scan.Network.BondOf(i.Name)
	return bond != nil && e.Concerns(bond.Name, i.PKey)
}
