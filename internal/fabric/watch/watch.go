// Package watch audits the whole fabric at intervals, in the daemons that the
// configuration names. It logs each change, and serves what it found.
package watch

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/ib/query"
)

// retryAfter is the longest wait after an audit that failed, as the first one
// does on a host that has just booted.
const retryAfter = time.Minute

// Options are a Watcher's surroundings.
type Options struct {
	// Open gives one audit its own way to the SA, so that it delays none of the host's groups.
	Open func() (host query.Host, done func(), err error)
	// Names returns what the host is called now. That may change after it has booted.
	Names func() []string

	Log      *slog.Logger
	StateDir string // empty to keep nothing over a restart
	Version  string
}

// A Watcher does nothing unless its host is one of fabric.watchers.
type Watcher struct {
	options Options
	reloads chan *config.Config

	// Both are nil while the host is no watcher.
	duty  *duty
	shown atomic.Pointer[served]
}

// New returns a Watcher that has yet to Run.
func New(cfg *config.Config, o Options) *Watcher {
	w := &Watcher{options: o, reloads: make(chan *config.Config, 1)}
	w.Reload(cfg)
	return w
}

// Reload ends any audit, and starts one with the new configuration. It does not
// wait. Only one goroutine may call it.
func (w *Watcher) Reload(cfg *config.Config) {
	select {
	case <-w.reloads:
	default:
	}
	w.reloads <- cfg
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	defer w.retire()
	for cfg := <-w.reloads; ctx.Err() == nil; {
		untilReload, stop := context.WithCancel(ctx)
		var following sync.WaitGroup
		following.Go(func() { w.follow(untilReload, cfg) })
		var next *config.Config
		select {
		case next = <-w.reloads:
		case <-ctx.Done():
		}
		stop()
		following.Wait()
		cfg = next
	}
}

// follow obeys one configuration until ctx ends.
func (w *Watcher) follow(ctx context.Context, cfg *config.Config) {
	for {
		pause := retryAfter
		if IsNamed(cfg, w.options.Names()) {
			pause = w.audit(ctx, cfg)
		} else if w.duty != nil {
			w.options.Log.Info("this host no longer watches the fabric")
			w.retire()
		}
		if len(cfg.Fabric.Watchers) == 0 {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// audit returns the pause until the next one. However short the interval, it
// leaves the SM alone for half of the time.
func (w *Watcher) audit(ctx context.Context, cfg *config.Config) time.Duration {
	if w.duty == nil {
		w.options.Log.Info("this host now watches the whole fabric", "interval", cfg.Fabric.Interval)
		w.duty = resume(w.options)
		w.shown.Store(w.duty.prepare(cfg))
	}
	began, interval := time.Now(), cfg.Fabric.Interval
	w.duty.audit(ctx, cfg)
	w.shown.Store(w.duty.prepare(cfg))
	if w.duty.state == failed {
		interval = min(interval, retryAfter)
	}
	return max(interval-time.Since(began), time.Since(began))
}

func (w *Watcher) retire() {
	if w.shown.Store(nil); w.duty != nil {
		w.duty.save()
		w.duty = nil
	}
}

// IsNamed reports whether a host with these names is one of fabric.watchers.
func IsNamed(cfg *config.Config, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains(cfg.Fabric.Watchers, hostlist.Key(name))
	})
}
