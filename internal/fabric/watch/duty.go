package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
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

// A state says how much an audit saw.
type state string

const (
	complete state = "complete"
	limited  state = "limited" // every port and switch, but not all about each partition
	partial  state = "partial" // something that has gone may not be noticed
	failed   state = "failed"
)

var states = []state{complete, limited, partial, failed}

// A duty is all that a watcher knows. Only one goroutine uses it at a time.
type duty struct {
	Options
	history changes.History
	recent  []changes.Change // the newest first
	store   store

	// The last audit. There is no report before the first, and no snapshot if it failed.
	state    state
	ended    time.Time
	report   *audit.Report
	snapshot *subnet.Snapshot

	lastSeen time.Time // when an audit last did not fail
	counts   map[changes.Kind]int
	restarts int
}

// resume goes on from where the last watcher on this host stopped.
func resume(o Options) *duty {
	d := &duty{Options: o, store: store{dir: o.StateDir, version: o.Version, log: o.Log}, counts: map[changes.Kind]int{}}
	kept := d.store.load()
	if s := d.store.snapshot; s != nil {
		_, _ = d.history.Next(subnet.NewModel(s)) // the first of a series is compared with nothing
	}
	d.history.Losses, d.recent = kept.Losses, kept.Changes
	return d
}

func (d *duty) save() { d.store.save(past{Losses: d.history.Losses, Changes: d.recent}) }

// audit looks at the fabric once. If ctx ends first, nothing has changed.
func (d *duty) audit(ctx context.Context, cfg *config.Config) {
	s, err := d.read(ctx, cfg)
	if ctx.Err() != nil {
		return
	}
	var report *audit.Report
	if err == nil {
		report, err = d.judge(s, cfg)
	}
	state := failed
	if err != nil {
		report = audit.Failed(err)
	} else {
		state = stateOf(s, report)
	}
	d.logVerdict(state, report)
	d.state, d.ended, d.report, d.snapshot = state, time.Now(), report, nil
	if state != failed {
		d.snapshot, d.lastSeen = s, d.ended
	}
}

func (d *duty) read(ctx context.Context, cfg *config.Config) (*subnet.Snapshot, error) {
	host, done, err := d.Open()
	if err != nil {
		return nil, err
	}
	defer done()
	// A host may have ports on two fabrics, so keep to the last one.
	var usual mcast.PortID
	if last := d.store.snapshot; last != nil && cfg.WatchesPort(last.From.PortID()) {
		usual = last.From.PortID()
	}
	from, err := query.Choose(host, cfg, usual, sa.DefaultPKey)
	strays := err != nil && usual != (mcast.PortID{})
	if strays {
		from, err = query.Choose(host, cfg, mcast.PortID{}, sa.DefaultPKey)
	}
	if err != nil {
		return nil, err
	}
	// An interval under a minute still gets the questions of a whole minute.
	s, err := live.Read(ctx, from, cfg, live.Options{Quiet: true, MaxQuestions: int(questionsPerMinute * max(cfg.Fabric.Interval.Minutes(), 1))})
	if err == nil && strays && s.KnowsPorts() && !changes.SameFabric(subnet.NewModel(d.store.snapshot), subnet.NewModel(s)) {
		return nil, fmt.Errorf("%v cannot ask the SA, and %v is on another fabric; to watch that one, leave %[1]v out of `devices`", usual, from.Port.PortID)
	}
	return s, err
}

func (d *duty) judge(s *subnet.Snapshot, cfg *config.Config) (_ *audit.Report, err error) {
	if s.KnowsPorts() {
		d.remember(s)
	}
	o := audit.Options{Watch: &d.history}
	if cfg.Fabric.ExpectHosts != "" {
		if o.Expect, err = hostlist.Expand(cfg.Fabric.ExpectHosts); err != nil {
			return nil, err
		}
	}
	return audit.Judge(s, o)
}

// remember tells what has changed, and stores it.
func (d *duty) remember(s *subnet.Snapshot) {
	found, err := d.history.Next(subnet.NewModel(s))
	if err != nil {
		d.Log.Warn("the fabric is not the one that was watched before, so the watch starts afresh", "device", s.From.Device, "port", s.From.Number)
	}
	d.logChanges(found)
	for _, change := range found {
		d.counts[change.Kind]++
		if change.NewMaster {
			d.restarts++
		}
	}
	d.recent = newest(slices.Concat(found, d.recent), s.Taken)
	if d.store.offer(s, len(found) > 0 || err != nil) {
		d.save()
	}
}

// newest returns the first few changes of the last day. The log has all.
func newest(all []changes.Change, now time.Time) []changes.Change {
	const mostChanges, mostHosts = 100, 50_000
	kept, hosts := []changes.Change{}, 0
	for _, change := range all[:min(len(all), mostChanges)] {
		if hosts += len(change.Hosts); hosts > mostHosts || now.Sub(change.Time) >= changes.RecentFor {
			break
		}
		change.Ports = nil
		kept = append(kept, change)
	}
	return kept
}

func stateOf(s *subnet.Snapshot, r *audit.Report) state {
	worst := finding.OK
	for _, caveat := range r.Caveats {
		if caveat.Severity.Outranks(worst) {
			worst = caveat.Severity
		}
	}
	switch {
	case !s.KnowsPorts():
		return failed
	case !s.ShowsAllPorts() || worst == finding.Unknown || len(r.Uncertain) > 0:
		return partial
	case worst == finding.Warning:
		return limited
	}
	return complete
}
