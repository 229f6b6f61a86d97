package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// questionsPerMinute is what a watcher without the key may ask about single ports.
// With the tables, that costs the SM less than 2% of one core.
const questionsPerMinute = 12_000

// An auditor makes the audits of a host that watches, and holds all that they found.
// Only one goroutine uses it at a time.
type auditor struct {
	Options
	store     store
	outsiders live.Outsiders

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

// resume goes on from where the last watcher on this host stopped.
func resume(o Options) *auditor {
	a := &auditor{
		Options:      o,
		store:        store{dir: o.StateDir, version: o.Version, log: o.Log},
		changeCounts: map[changes.Kind]int{},
	}
	kept := a.store.load()
	a.history.Losses = kept.Losses
	a.diary = kept.diary
	a.off = kept.Off
	return a
}

func (a *auditor) save() {
	a.store.save(memory{Losses: a.history.Losses, diary: a.diary, Off: a.off})
}

// audit looks at the fabric once. If ctx ends first, it has found nothing.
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
	a.markUnwanted(settings) // a new expect file counts even if the SA does not answer

	snapshot, err := a.read(ctx, settings)
	if err != nil {
		return result{}, err
	}
	model := subnet.NewModel(snapshot.WithNames(settings.names))
	if !model.Shows(subnet.SomePorts) {
		// The report says why nothing was seen. It need not repeat that for each expectation.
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

func (a *auditor) read(ctx context.Context, settings *Settings) (*subnet.Snapshot, error) {
	host, done, err := a.Open()
	if err != nil {
		return nil, err
	}
	defer done()

	// A host may have ports on two fabrics, so keep to the port of the last audit.
	var usual mcast.PortID
	if last := a.store.snapshot; last != nil && settings.WatchesPort(last.From.PortID()) {
		usual = last.From.PortID()
	}
	from, err := query.Choose(host, settings.Config, usual, sa.DefaultPKey)
	usesAnotherPort := err != nil && usual != (mcast.PortID{})
	if usesAnotherPort {
		from, err = query.Choose(host, settings.Config, mcast.PortID{}, sa.DefaultPKey)
	}
	if err != nil {
		return nil, err
	}

	snapshot, err := live.Read(ctx, from, settings.Config, a.readOptions(settings))
	if err != nil {
		return nil, err
	}
	if usesAnotherPort && !changes.SameFabric(a.history.Known(), subnet.NewModel(snapshot)) {
		return nil, fmt.Errorf("%v cannot ask the SA, and %v is on another fabric; "+
			"to watch that one, leave %[1]v out of `devices`", usual, from.Port.PortID)
	}
	return snapshot, nil
}

func (a *auditor) readOptions(settings *Settings) live.Options {
	// An interval under a minute still gets the questions of a whole minute.
	minutes := max(settings.Fabric.Interval.Minutes(), 1)
	return live.Options{
		Needs: func(topology *subnet.Model) []subnet.Need {
			return slices.Concat(a.auditOptions(settings).Needs(topology), a.history.Needs(topology))
		},
		Names:        settings.names,
		Quiet:        true,
		Outsiders:    &a.outsiders,
		MaxQuestions: int(questionsPerMinute * minutes),
	}
}

// remember logs what has changed, and stores it. The model is the snapshot's, with the names of the map.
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
