package watch

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A publication is the result of one audit, which HTTP clients are served until the next audit has ended. Each part
// of it is rendered once, so a request costs little and never waits for the SA.
type publication struct {
	metrics []prometheus.Metric

	// wholePage and openPage return the report as JSON. Both are nil before the first audit has ended. openPage
	// leaves out what only the SA's key shows, and is also nil if the SA shows nothing without the key.
	wholePage, openPage func() ([]byte, error)
}

func (a *auditor) publish(settings *Settings) *publication {
	now := time.Now()
	p := &publication{metrics: a.metrics(settings, now)}
	if a.last.report != nil {
		p.wholePage, p.openPage = a.pages(now)
	}
	return p
}

// Handler serves the last audit as JSON. If isTrusted returns false for a request, the answer leaves out what only the
// SA's key shows, or is a 403 if the SA shows nothing without its key.
func (w *Watcher) Handler(isTrusted func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		p := w.published.Load()
		switch {
		case p == nil:
			http.Error(out, "this host is not one of fabric.watchers", http.StatusNotFound)
		case p.wholePage == nil:
			http.Error(out, "the first audit of the fabric has not ended yet", http.StatusServiceUnavailable)
		case isTrusted(r):
			servePage(out, p.wholePage)
		case p.openPage == nil:
			http.Error(out, "the SA shows this only to the holder of its key, so it needs a password or a client "+
				"certificate from metrics.web_config_file", http.StatusForbidden)
		default:
			servePage(out, p.openPage)
		}
	})
}

func servePage(out http.ResponseWriter, page func() ([]byte, error)) {
	content, err := page()
	if err != nil {
		http.Error(out, err.Error(), http.StatusInternalServerError)
		return
	}
	out.Header().Set("Content-Type", "application/json")
	_, _ = out.Write(content) // an error means that the client has gone, so there is nobody to report it to
}

// Metrics returns the fabric's metrics. A host that is no watcher has none.
func (w *Watcher) Metrics() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{w})
	return registry
}

type collector struct{ watcher *Watcher }

// Describe sends no descriptors, which makes this an unchecked collector, because the set of series varies between
// audits.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	p := c.watcher.published.Load()
	if p == nil {
		return
	}
	for _, metric := range p.metrics {
		ch <- metric
	}
}
