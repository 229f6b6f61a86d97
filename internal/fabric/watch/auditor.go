package watch

import (
	"context"
	"time"

	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
)

// An auditor runs a watcher's periodic audits of the fabric, and holds their results. Only one goroutine uses it at a
// time.
type auditor struct {
	Options
	store     store
	outsiders live.Outsiders
	// mayChangePort is true while the watcher may still move to another port of its host. A watcher without a
	// stored snapshot may start during a boot, before any interface is up. It settles on a port once that port
	// carries IPoIB.
	mayChangePort bool

	history   changes.History
	diary     diary
	off       offHosts
	mentioned mentions
	unmet     map[loggedFault]bool

	last     result // the zero result before the first audit has ended
	lastGood result // the last audit that did not fail

	changeCounts map[changes.Kind]int
	restarts     int
	linesLogged  int
}

// A result is what came of one audit.
type result struct {
	state  state
	ended  time.Time
	report *audit.Report
	model  *subnet.Model // nil if the audit failed
}

// resume returns a new auditor with the state that the previous watcher on this host saved, if any: its snapshot, the
// ports, switches, groups and subnet managers that had disappeared, its recent changes, and the hosts that were off.
func resume(o Options) *auditor {
	a := &auditor{
		Options:      o,
		store:        store{dir: o.StateDir, version: o.Version, log: o.Log},
		changeCounts: map[changes.Kind]int{},
	}
	kept := a.store.load()
	a.mayChangePort = a.store.snapshot == nil
	a.history.Losses = kept.Losses
	a.diary = kept.diary
	a.off = kept.Off
	return a
}

func (a *auditor) save() {
	a.store.save(memory{Losses: a.history.Losses, diary: a.diary, Off: a.off})
}

// audit reads and judges the fabric once, logs what is new, and stores the result in a.last, and also in a.lastGood
// unless the audit failed. If ctx ends before it has finished, it sets neither.
func (a *auditor) audit(ctx context.Context, settings *Settings) {
	found, err := a.look(ctx, settings)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		found = result{state: failed, report: audit.Failed(err)}
	}
	found.ended = time.Now()
	a.logVerdict(found)
	a.last = found
	if found.state != failed {
		a.logUnmet(found.report)
		a.lastGood = found
	}
}

func (a *auditor) look(ctx context.Context, settings *Settings) (result, error) {
	if err := settings.read(); err != nil {
		return result{}, err
	}
	if stored := a.store.snapshot; stored != nil && a.history.Known() == nil {
		a.history.Resume(subnet.NewModel(stored.WithNames(settings.names)))
	}
	// If the expect file no longer asks for a lost port or switch, stop reporting it, even if the read below fails.
	a.markUnwanted(settings)

	snapshot, err := a.read(ctx, settings)
	if err != nil {
		return result{}, err
	}
	model := subnet.NewModel(snapshot.WithNames(settings.names))
	if !model.Shows(subnet.SomePorts) {
		// The SA showed no port at all. The report says why, so it is made without the expectations, each of which
		// would only repeat that reason.
		report, err := audit.Judge(model, audit.Options{Watch: &a.history})
		return result{state: failed, report: report}, err
	}
	a.remember(snapshot, model, settings)
	report, err := audit.Judge(model, a.auditOptions(settings))
	if err != nil {
		return result{}, err
	}
	return result{state: stateOf(model, a.history.Known(), report), report: report, model: model}, nil
}

func (a *auditor) auditOptions(settings *Settings) audit.Options {
	return audit.Options{Expect: settings.expectFile, ExpectHosts: settings.expectHosts, Watch: &a.history}
}

// remember compares a new snapshot with the last known state of the fabric, and logs, counts and stores the changes.
// model is the Model of that snapshot, with the node name map applied.
func (a *auditor) remember(snapshot *subnet.Snapshot, model *subnet.Model, settings *Settings) {
	found, err := a.history.Next(model)
	isAnotherFabric := err != nil
	if isAnotherFabric {
		a.Log.Warn("the fabric is not the one that was watched before, so the watch starts afresh",
			"device", model.From.Device, "port", model.From.Number)
		a.off = nil
		a.store.snapshot = nil
	}
	a.logChanges(found)
	for _, change := range found {
		a.changeCounts[change.Kind]++
		if change.NewMaster {
			a.restarts++
		}
	}
	a.diary = a.diary.with(found, model.Taken)
	a.off = a.off.updated(&a.history, model.Taken)
	a.markUnwanted(settings)

	if model.Supersedes(a.store.snapshot) {
		a.store.snapshot = snapshot
	}
	if len(found) > 0 || isAnotherFabric || a.store.isStale() {
		a.save()
	}
}
