// Package agent keeps a host's ports in their IPoIB broadcast groups.
//
// An Agent scans the host and gives each port a worker. The worker reads its
// port, asks the SA when its schedule says so, and publishes a report. The log,
// the JSON and the metrics are all drawn from those reports.
package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/memory"
	"ipoib-agent/mcast"
)

// Options give an Agent the host that it looks after, its log and its state folder. Only Host is required.
type Options struct {
	Host Host
	// Holds takes the interfaces of a broadcast group that is too slow down, if the enforce setting is on, and records
	// which ones. It comes from LinuxHolds, and is nil on a host whose interfaces cannot be taken down.
	Holds   *hold.Keeper
	Log     *slog.Logger // nil to log nothing
	Version string

	// StateDir is the folder of the state file, which has the last seen values of each broadcast group, such as its
	// rate and MTU. If it is empty, those values are forgotten when the process ends.
	StateDir string
	// Seed fixes the random delays, so that a test can be replayed. Leave it 0
	// anywhere else: hosts with one seed ask the SA at the same moments.
	Seed uint64
}

// An Agent keeps all the InfiniBand ports of one host in their IPoIB broadcast groups, and reports on their state.
type Agent struct {
	host    Host
	holds   *hold.Keeper
	memory  *memory.Store
	log     *slog.Logger
	version string
	seed    uint64

	reloading sync.Mutex
	settings  atomic.Pointer[settings]
	roster    atomic.Pointer[roster]
	// running is true while Run runs. Check and RunOnce then leave the list of ports and workers (roster) as it is, and
	// work on a copy of the groups' remembered values (memory).
	running    atomic.Bool
	scanning   stopwatch
	lastMember atomic.Pointer[time.Time] // when the daemon last saw any port in a group

	rescan  signal // asks Run's main loop to scan the host's ports and interfaces again
	news    signal // tells Run's main loop that a port's report has changed
	changed signal // tells the reader of Changed that the agent's status may have changed
}

// settings hold the configuration that is in force, and the outcome of the last reload.
type settings struct {
	config *config.Config
	// inForce is cancelled at the next reload. After that, no Set (a request that joins or creates a group) is sent to
	// the SA under this configuration.
	inForce     context.Context
	supersede   context.CancelFunc
	reloadError string // why the last reload failed, if it did
}

func newSettings(cfg *config.Config) *settings {
	inForce, supersede := context.WithCancel(context.Background())
	return &settings{config: cfg, inForce: inForce, supersede: supersede}
}

// A roster is one scan of the host, together with the worker that looks after each port in that scan.
type roster struct {
	scan    *scan
	workers []*worker // sorted by their ports
}

// New returns an Agent that does nothing until it is run.
func New(cfg *config.Config, o Options) *Agent {
	a := &Agent{
		host:    o.Host,
		holds:   o.Holds,
		memory:  memory.New(o.StateDir),
		log:     cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		version: o.Version,
		seed:    cmp.Or(o.Seed, rand.Uint64()),
		rescan:  newSignal(),
		news:    newSignal(),
		changed: newSignal(),
	}
	a.settings.Store(newSettings(cfg))
	unread := Inventory{Problem: &mcast.Problem{Reason: mcast.Pending, Message: "the host is about to be read"}}
	a.roster.Store(&roster{scan: &scan{Inventory: unread}})
	return a
}

// Reload puts a new configuration in force. Once it has returned, the agent no longer begins to join or create a group,
// or to take an interface down, under the old configuration.
func (a *Agent) Reload(cfg *config.Config) {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	old := a.settings.Swap(newSettings(cfg))
	old.supersede()
	a.rescan.raise()
	a.changed.raise()
}

// ReloadFailed records that a new configuration could not be loaded. The old one stays in force, and the agent's status
// shows err until a reload succeeds.
func (a *Agent) ReloadFailed(err error) {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	kept := *a.settings.Load()
	kept.reloadError = err.Error()
	a.settings.Store(&kept)
	a.changed.raise()
}

// Changed returns a channel that receives when the result of Snapshot may have changed, as after a new decision, a new
// warning or a reload. Several changes may give only one receive. Only one goroutine may read the channel.
func (a *Agent) Changed() <-chan struct{} { return a.changed }

// Health returns an error if the scan of the host, or one iteration of a port's worker, has been running for longer
// than limit. Time spent waiting for the subnet manager does not count, however long it is.
func (a *Agent) Health(limit time.Duration) error {
	if a.scanning.elapsed() > limit {
		return fmt.Errorf("the scan of the host has been stuck for more than %s", limit)
	}
	for _, w := range a.roster.Load().workers {
		if w.busy.elapsed() > limit {
			return fmt.Errorf("the loop of port %q has been stuck for more than %s", w.id, limit)
		}
	}
	return nil
}
