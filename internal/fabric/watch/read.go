package watch

import (
	"context"
	"fmt"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// questionsPerMinute limits the requests about single ports that a watcher without the SA's key may send. Together
// with the requests for whole tables, that many cost the SM less than 2% of one core.
const questionsPerMinute = 12_000

// read takes a snapshot of the fabric that is being watched. If the usual local port cannot be used, it reads from
// another port of this host, and fails if that one turns out to be on a different fabric.
func (a *auditor) read(ctx context.Context, settings *Settings) (*subnet.Snapshot, error) {
	thisHost, done, err := a.Open()
	if err != nil {
		return nil, err
	}
	defer done()

	usual := a.usualPort(thisHost, settings.Config)
	from, err := query.Choose(thisHost, settings.Config, usual, sa.DefaultPKey)
	usesAnotherPort := err != nil && usual != (mcast.PortID{})
	if usesAnotherPort {
		from, err = query.Choose(thisHost, settings.Config, mcast.PortID{}, sa.DefaultPKey)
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
	if carriesIPoIB(from) {
		a.mayChangePort = false
	}
	return snapshot, nil
}

// usualPort returns the local port from which to read the fabric. As a rule that is the port of the stored snapshot, so
// that a host with ports on two fabrics keeps watching the same one. While a.mayChangePort is set, a port with an IPoIB
// interface that is up is preferred. It returns the zero PortID, which means any port, if there is no stored snapshot
// or the configuration now excludes its port.
func (a *auditor) usualPort(thisHost query.Host, cfg *config.Config) mcast.PortID {
	last := a.store.snapshot
	if last == nil || !cfg.WatchesPort(last.From.PortID()) {
		return mcast.PortID{}
	}
	if a.mayChangePort {
		best, err := query.Choose(thisHost, cfg, mcast.PortID{}, sa.DefaultPKey)
		if err == nil && carriesIPoIB(best) {
			return best.Port.PortID
		}
	}
	return last.From.PortID()
}

func carriesIPoIB(from *query.Origin) bool {
	return slices.ContainsFunc(from.Interfaces, func(i host.Interface) bool { return i.Up && i.On(&from.Port) })
}

func (a *auditor) readOptions(settings *Settings) live.Options {
	// The limit on requests about single ports in one audit is questionsPerMinute for each minute of the interval. An
	// interval below one minute counts as one minute.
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
