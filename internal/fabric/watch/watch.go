// Package watch audits the whole fabric at intervals, in the daemons that the
// configuration names. It logs each change, and serves what it found.
package watch

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ipoib-agent/config"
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
	reloads chan *Settings

	// Both are nil while the host is no watcher.
	auditor   *auditor
	published atomic.Pointer[publication]
}

// New returns a Watcher that has yet to Run. While it cannot read the files that
// the configuration names, its audits fail, and the rest of the daemon works.
func New(cfg *config.Config, o Options) *Watcher {
	w := &Watcher{options: o, reloads: make(chan *Settings, 1)}
	w.Reload(&Settings{Config: cfg})
	return w
}

// Reload ends any audit, and starts one with new settings, which come from Load.
// It does not wait. Only one goroutine may call it.
func (w *Watcher) Reload(settings *Settings) {
	select {
	case <-w.reloads:
	default:
	}
	w.reloads <- settings
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	defer w.stopWatching()
	settings := <-w.reloads
	for ctx.Err() == nil {
		untilReload, stop := context.WithCancel(ctx)
		var following sync.WaitGroup
		following.Go(func() { w.follow(untilReload, settings) })
		var next *Settings
		select {
		case next = <-w.reloads:
		case <-ctx.Done():
		}
		stop()
		following.Wait()
		settings = next
	}
}

// follow obeys one set of settings until ctx ends.
func (w *Watcher) follow(ctx context.Context, settings *Settings) {
	for {
		pause := retryAfter
		if w.Watches(settings.Config) {
			pause = w.audit(ctx, settings)
		} else if w.auditor != nil {
			w.options.Log.Info("this host no longer watches the fabric")
			w.stopWatching()
		}
		if len(settings.Fabric.Watchers) == 0 {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// audit returns the pause until the next audit. However short the interval, the
// SM is left alone for half of the time.
func (w *Watcher) audit(ctx context.Context, settings *Settings) time.Duration {
	interval := settings.Fabric.Interval
	if w.auditor == nil {
		w.options.Log.Info("this host now watches the whole fabric", "interval", interval)
		w.auditor = resume(w.options)
		w.published.Store(w.auditor.publish(settings))
	}

	began := time.Now()
	w.auditor.audit(ctx, settings)
	if ctx.Err() == nil {
		w.published.Store(w.auditor.publish(settings))
	}
	took := time.Since(began)
	if w.auditor.last.state == failed {
		interval = min(interval, retryAfter)
	}
	return max(interval-took, took)
}

func (w *Watcher) stopWatching() {
	w.published.Store(nil)
	if w.auditor != nil {
		w.auditor.save()
		w.auditor = nil
	}
}
