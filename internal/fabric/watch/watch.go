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

// retryAfter replaces a longer configured interval after an audit that failed, as the first one does on a host that has
// just booted. It is also how often a host that is no watcher checks whether its name has made it one.
const retryAfter = time.Minute

// Options are what a Watcher needs from the daemon that runs it.
type Options struct {
	// Open gives each audit its own connection to the SA, so that an audit does not delay the daemon's requests about
	// this host's own multicast groups.
	Open func() (host query.Host, done func(), err error)
	// Names returns what the host is called now. That may change after it has booted.
	Names func() []string

	Log      *slog.Logger
	StateDir string // the directory for the watcher's files; if empty, nothing survives a restart
	Version  string
}

// A Watcher audits the fabric at intervals, logs its changes, and serves the results as JSON and as metrics. It stays
// idle unless the setting fabric.watchers names its host.
type Watcher struct {
	options Options
	reloads chan *Settings

	// auditor and published are both nil while this host is not configured as a watcher.
	auditor   *auditor
	published atomic.Pointer[publication]
}

// New returns a Watcher, which starts to audit when Run is called. New does not read the expect file or the node name
// map. If those turn out to be unreadable, the audits fail, but the rest of the daemon keeps working.
func New(cfg *config.Config, o Options) *Watcher {
	w := &Watcher{options: o, reloads: make(chan *Settings, 1)}
	w.Reload(&Settings{Config: cfg})
	return w
}

// Reload cancels the running audit, if any, and starts a new one with the given settings, which come from Load. It
// does not wait for the audit. Only one goroutine may call it.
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

// follow audits the fabric at intervals with the given settings, whenever they make this host a watcher. While they do
// not, it checks again every retryAfter, since the host's name may change. It returns when ctx ends, or at once if the
// settings name no watchers at all.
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

// audit runs one audit, publishes its result, and returns how long to wait before the next: the rest of the interval,
// but at least as long as this audit took. So the SM is left undisturbed for at least half of the time.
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
