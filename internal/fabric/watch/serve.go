package watch

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
)

// served is what clients get until the next audit. It is made once, so a request
// costs little and never waits for the SA.
type served struct {
	metrics []prometheus.Metric
	page    []byte // nil before the first audit has ended
	secret  bool   // only the SA's key shows this
}

// A page is the JSON of `fabric`, with what only a watcher knows.
type page struct {
	*audit.Report
	Audit   state            `json:"audit"`
	Time    time.Time        `json:"time"`
	Changes []changes.Change `json:"changes,omitzero"`
	Gone    []changes.Loss   `json:"gone,omitempty"`
}

func (d *duty) prepare(cfg *config.Config) *served {
	now := time.Now()
	v := &served{metrics: d.metrics(cfg, now), secret: needsKey(d.snapshot) || needsKey(d.store.snapshot)}
	if d.report == nil {
		return v
	}
	p := page{Report: d.report, Audit: d.state, Time: d.ended.UTC().Truncate(time.Second), Changes: newest(d.recent, now)}
	if len(p.Changes) == 0 && (d.state == failed || d.state == partial) {
		p.Changes = nil // an empty list would mean "none"
	}
	for _, kind := range []changes.LossKind{changes.LostSwitch, changes.LostGroup, changes.LostManager, changes.LostPort} {
		p.Gone = slices.Concat(p.Gone, changes.Recent(d.history.Losses, kind, now))
	}
	var err error
	if v.page, err = json.MarshalIndent(p, "", "  "); err != nil {
		d.Log.Error("cannot serve /fabric", "error", err)
	}
	return v
}

func needsKey(s *subnet.Snapshot) bool { return s != nil && s.From.NeedsKey }

// Handler serves the last audit. What only the SA's key shows, it gives only to a
// client that has proved who it is.
func (w *Watcher) Handler(isAuthenticated func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		switch v := w.shown.Load(); {
		case v == nil:
			http.Error(out, "this host is not one of fabric.watchers", http.StatusNotFound)
		case v.page == nil:
			http.Error(out, "the first audit of the fabric has not ended yet", http.StatusServiceUnavailable)
		case v.secret && !isAuthenticated(r):
			http.Error(out, "the SA shows this only to the holder of its key, so it needs a password or a client certificate "+
				"from metrics.web_config_file", http.StatusForbidden)
		default:
			out.Header().Set("Content-Type", "application/json")
			_, _ = out.Write(v.page) // a client that has gone cannot be told
		}
	})
}

// Metrics returns the fabric's metrics. A host that is no watcher has none.
func (w *Watcher) Metrics() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{w})
	return registry
}

type collector struct{ watcher *Watcher }

// Describe sends nothing, since the series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	if v := c.watcher.shown.Load(); v != nil {
		for _, metric := range v.metrics {
			ch <- metric
		}
	}
}
