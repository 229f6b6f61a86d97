// Package agent keeps a host's ports in their IPoIB broadcast groups.
//
// An Agent scans the host and gives each port a worker. The worker reads its
// port, asks the SA in a pass, and publishes a report. The log, the JSON and the
// metrics are all drawn from those reports.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/alarm"
	"ipoib-agent/internal/hold"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Host is the machine as the agent sees it.
type Host interface {
	// Scan lists the ports of the watched devices, and the IPoIB interfaces.
	Scan(watches func(device string) bool) host.Inventory
	// Port reads a port's state.
	Port(mcast.PortID) mcast.Port
	// Inspect reads a port's PCIe links, and its table as far as the wanted keys.
	Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail
	// Dial opens a port's way to the SA.
	Dial(mcast.PortID) (sa.Transport, error)
	// Watch calls changed on each link event, until ctx ends or it fails.
	Watch(ctx context.Context, changed func()) error
}

// Options are an Agent's surroundings.
type Options struct {
	Host    Host
	Holds   *hold.Keeper // nil on a host whose interfaces cannot be taken down
	Log     *slog.Logger // nil for none
	Version string
	Timer   func(ring func()) alarm.Timer // nil for alarm.Runtime
}

// An Agent looks after all the ports of one host.
type Agent struct {
	host    Host
	holds   *hold.Keeper
	log     *slog.Logger
	version string
	timer   func(ring func()) alarm.Timer

	settings atomic.Pointer[settings]
	roster   atomic.Pointer[roster]
	rescan   signal
	changed  signal
	busy     stopwatch
}

type settings struct {
	config  *config.Config
	refusal string // why the last reload failed, if it did
}

// A roster is the outcome of a scan.
type roster struct {
	workers []*worker // in the order of their ports
	problem *mcast.Problem
}

// New returns an Agent that does nothing until it is run.
func New(cfg *config.Config, o Options) *Agent {
	a := &Agent{host: o.Host, holds: o.Holds, log: o.Log, version: o.Version, timer: o.Timer, rescan: newSignal(), changed: newSignal()}
	if a.log == nil {
		a.log = slog.New(slog.DiscardHandler)
	}
	if a.timer == nil {
		a.timer = alarm.Runtime
	}
	a.settings.Store(&settings{config: cfg})
	a.roster.Store(new(roster))
	return a
}

// Reload puts a new configuration in force.
func (a *Agent) Reload(cfg *config.Config) {
	a.settings.Store(&settings{config: cfg})
	a.rescan.raise()
	a.changed.raise()
}

// ReloadFailed keeps the configuration, and shows why until a reload succeeds.
func (a *Agent) ReloadFailed(err error) {
	a.settings.Store(&settings{config: a.settings.Load().config, refusal: err.Error()})
	a.changed.raise()
}

// Changed receives when a decision has changed. It is for one reader.
func (a *Agent) Changed() <-chan struct{} { return a.changed }

// Health fails if a step that should take an instant has run for longer than
// limit. Waiting for an SM, however long, is healthy.
func (a *Agent) Health(limit time.Duration) error {
	if a.busy.elapsed() > limit {
		return fmt.Errorf("the scan of the host has been stuck for more than %s", limit)
	}
	for _, w := range a.roster.Load().workers {
		if w.busy.elapsed() > limit {
			return fmt.Errorf("the loop of port %q has been stuck for more than %s", w.id, limit)
		}
	}
	return nil
}

// Check makes one pass that changes nothing: it sends only Gets.
func (a *Agent) Check(ctx context.Context) *Snapshot { return a.once(ctx, checking) }

// RunOnce makes one pass that joins and creates, but changes no interface.
func (a *Agent) RunOnce(ctx context.Context) *Snapshot { return a.once(ctx, joining) }

// A mode says how much a worker may do.
type mode int

const (
	checking mode = iota
	joining
	watching // the daemon, which alone has a past, and may enforce
)

func (a *Agent) once(ctx context.Context, m mode) *Snapshot {
	s := a.survey()
	if s.holdsErr != nil {
		a.log.Warn("cannot tell which interfaces are held down", "error", s.holdsErr)
	}
	r := &roster{problem: s.Problem}
	var wg sync.WaitGroup
	for _, id := range s.Ports {
		w := newWorker(a, id, m)
		r.workers = append(r.workers, w)
		wg.Go(func() { w.once(ctx, s) })
	}
	wg.Wait()
	a.roster.Store(r)
	return a.Snapshot()
}
