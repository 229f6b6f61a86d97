package agent

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"ipoib-agent/internal/base/access"
	"ipoib-agent/internal/base/answers"
)

// stuckAfter is how long a scan of the host, or one iteration of a port's worker, may take before /healthz fails.
const stuckAfter = 30 * time.Second

// Handler serves /metrics, /status and /healthz. A client on another host gets /status only if it has authenticated
// (see access.IsAuthenticated). No request can change anything, and a client that is slow to read delays no other.
func (a *Agent) Handler() http.Handler { return a.HandlerFor(a.Metrics()) }

// HandlerFor is Handler for a program that serves metrics of its own together
// with those of [Agent.Metrics].
func (a *Agent) HandlerFor(metrics prometheus.Gatherer) http.Handler {
	var pool answers.Pool
	respond := func(w http.ResponseWriter, contentType string, write func(io.Writer) error) {
		answer, err := pool.Make(contentType, write)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", contentType)
		answer.Send(w, func() { _ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) })
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		format := expfmt.NegotiateAccept(r.Header, expfmt.DefaultAcceptedFormats()...)
		respond(w, string(format), func(w io.Writer) error { return writeMetrics(w, metrics, format) })
	})
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		respond(w, "application/json", func(w io.Writer) error { return a.Snapshot().WriteJSON(w) })
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := a.Health(stuckAfter); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ipoib-agent serves /metrics, /status and /healthz; a watcher also serves /fabric")
	})
	return access.Restrict(mux)
}

// writeMetrics gathers the metrics and writes them to w in the given format. If only some of them can be gathered, it
// writes those and ignores the error.
func writeMetrics(w io.Writer, metrics prometheus.Gatherer, format expfmt.Format) error {
	families, err := metrics.Gather()
	if len(families) == 0 {
		return err
	}
	encoder := expfmt.NewEncoder(w, format)
	for _, family := range families {
		if err := encoder.Encode(family); err != nil {
			return err
		}
	}
	return nil
}
