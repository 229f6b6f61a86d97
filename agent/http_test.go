package agent_test

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/agent"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func wantGolden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		lab.WriteFile(t, path, got)
	}
	if diff := cmp.Diff(lab.ReadFile(t, path), got); diff != "" {
		t.Errorf("%s: %s", path, diff)
	}
}

type narrowSlot struct{ agent.Host }

func (h narrowSlot) Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail {
	detail, full := h.Host.Inspect(id, wanted), host.PCIeLink{GTs: 5, Width: 8}
	detail.PCIe = []host.Hop{{Address: "0000:03:00.0", Current: host.PCIeLink{GTs: 2.5, Width: 8}, Lower: full, Capable: full}}
	return detail
}

// These files are promises: a later release may add to them, and change nothing.
func TestRoutes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.daemon = start(r.T, parse(r, onlyEvents), agent.Options{Host: narrowSlot{r.host}, Version: "1.2.3"})
		r.after(0, joined+" pcie_degraded")
		wantGolden(r.T, "testdata/metrics.txt", strings.ReplaceAll(r.get("/metrics").Body.String(), runtime.Version(), "go"))
		wantGolden(r.T, "testdata/status.json", r.get("/status").Body.String())

		w := httptest.NewRecorder()
		r.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/status", nil))
		if other := r.get("/debug/pprof/"); w.Code != http.StatusMethodNotAllowed || other.Code != http.StatusNotFound {
			r.Errorf("POST gives %d, and another path %d", w.Code, other.Code)
		}
	})
}

type slowClient struct {
	http.ResponseWriter
	reads chan struct{}
}

func (c slowClient) Write(b []byte) (int, error) {
	<-c.reads
	return len(b), nil
}

func TestSlowClientsDelayNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		handler, reads := agent.New(parse(r, ""), r.options()).Handler(), make(chan struct{})
		defer close(reads)
		for _, path := range []string{"/status", "/metrics", "/healthz"} {
			for range 100 {
				go handler.ServeHTTP(slowClient{httptest.NewRecorder(), reads}, httptest.NewRequest(http.MethodGet, path, nil))
			}
			synctest.Wait()
			w := httptest.NewRecorder()
			if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil)); w.Code != http.StatusOK {
				r.Errorf("%s: got %d", path, w.Code)
			}
		}
	})
}

func TestOutsideTextStaysText(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("a\"\n\xff\x1b[2J").Port("40 Gb/sec (4X QDR)").Unplugged().Interface("ib\x1b]0;<b>\a", sa.DefaultPKey)
	d := start(t, parse(t, ""), agent.Options{Host: linux.New(tree.Root)})
	lab.Eventually(t, "a decision", func() bool { return d.outline() == "wait link_down out" })

	d.wantMetric("1", "decision", `device="a\"\n`+"\ufffd")
	for what, got := range map[string]string{"log": d.logged(), "JSON": d.get("/status").Body.String(), "summary": d.Snapshot().Summary()} {
		if regexp.MustCompile("[\x1b\a]").MatchString(got) || !strings.Contains(got, "]0;") {
			t.Errorf("the %s is %q", what, got)
		}
	}
}
