package agent

import (
	"time"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// The kernel tries to join at most 16 s apart, so carrier may lag a join by that.
const carrierGrace = 20 * time.Second

// A report is a worker's view of its port at one moment. It is never changed.
type report struct {
	port     mcast.Port
	pcie     []host.Hop
	entries  []Entry
	lastPass time.Time
}

// publish decides about every group. It returns when a decision may change
// with no event to announce it.
func (w *worker) publish(now time.Time) (next time.Time) {
	if w.client == nil || w.pass == nil && w.askAt.IsZero() {
		w.lastPass = now // there is nothing left to ask
	}
	r := &report{port: w.port, pcie: w.detail.PCIe, entries: make([]Entry, len(w.groups)), lastPass: w.lastPass}
	ofPort := w.portWarnings()
	old := w.report.Load()
	changed := old == nil || len(old.entries) != len(r.entries)
	for n, g := range w.groups {
		facts := w.facts(g)
		facts.KernelMayRetry = facts.Answer.Joined
		if w.mode == watching {
			graceEnds := g.history.carrierOwed(&facts, now).Add(carrierGrace)
			if facts.KernelMayRetry = now.Before(graceEnds); facts.KernelMayRetry {
				next = earliest(next, graceEnds)
			}
		}
		e := newEntry(&facts, &g.policy)
		e.Warnings = append(append(e.Warnings, ofPort...), g.enforcement.warnings(e.Interface)...)
		if w.mode == watching {
			changed = g.history.record(&e, now, w.log) || changed
			if hostMayMend(&e) {
				next = earliest(next, now.Add(glance(now.Sub(e.Since))))
			}
		}
		r.entries[n] = e
	}
	w.report.Store(r)
	if changed {
		w.agent.changed.raise()
	}
	return next
}

// hostMayMend reports whether a change in sysfs could end an entry's trouble.
func hostMayMend(e *Entry) bool {
	return e.Out() || e.Reason == mcast.Unreadable || e.Reason == mcast.NoUmad
}

func (w *worker) portWarnings() (all []mcast.Warning) {
	if w.survey.noIPoIB && w.port.State >= mcast.Active {
		all = append(all, mcast.Warning{
			Code:    mcast.NoIPoIB,
			Message: "the host has an Active InfiniBand port, but no IPoIB interface",
			Hint:    "load the driver with `modprobe ib_ipoib`; for an interface that lives in a container, add a [[group]] with its pkey",
		})
	}
	if warning, degraded := host.JudgePCIe(w.detail.PCIe, w.port.Link); degraded {
		all = append(all, warning)
	}
	return all
}

func newEntry(f *mcast.Facts, p *mcast.Policy) Entry {
	e := Entry{
		Device: f.Port.Device, Port: f.Port.Number, Interface: f.Interface.Name, Held: f.Interface.Held,
		Decision: mcast.Decide(*f, *p), PortGbps: f.Port.Gbps,
	}
	if f.PKey != 0 {
		e.PKey, e.MGID, e.MinGbps = f.PKey.String(), f.MGID.String(), p.MinRate.Gbps()
	}
	if group := f.Answer.Group; group != nil {
		e.GroupGbps, e.GroupRateCode, e.GroupMTU = group.Rate.Gbps(), uint8(group.Rate), group.MTU.Bytes()
	}
	return e
}
