package watch

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ipoib-agent/config"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const named = "[fabric]\nwatchers = ['Node1']\n"

var edr = rate.Link{Width: 4, Speed: rate.EDR}

// A daemon is a Watcher that runs, and what it has logged.
type daemon struct {
	*testing.T
	*Watcher
	dir    string
	name   atomic.Value
	opened atomic.Int64
	open   func() (query.Host, func(), error)
	stop   func()

	mu  sync.Mutex
	log strings.Builder
}

func newDaemon(t *testing.T, open func() (query.Host, func(), error)) *daemon {
	d := &daemon{T: t, dir: t.TempDir(), open: open}
	d.name.Store("node1.example.org")
	return d
}

func (d *daemon) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *daemon) config(settings string) *config.Config {
	cfg, err := config.Parse("config.toml", strings.NewReader(settings))
	d.must(err)
	return cfg
}

func (d *daemon) reload(config string) {
	d.Helper()
	settings, err := d.Load(d.config(config))
	d.must(err)
	d.Reload(settings)
}

// file writes a file, and returns the line of the [fabric] table that names it.
func (d *daemon) file(key, content string) string {
	path := filepath.Join(d.dir, key)
	lab.WriteFile(d, path, content)
	return fmt.Sprintf("%s = %q\n", key, path)
}

func (d *daemon) start(settings string) {
	d.Watcher = New(d.config(settings), Options{
		Log: slog.New(slog.NewTextHandler(d, nil)), StateDir: d.dir,
		Names: func() []string { return []string{d.name.Load().(string)} },
		Open: func() (query.Host, func(), error) {
			d.opened.Add(1)
			return d.open()
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { d.Watcher.Run(ctx) })
	d.stop = func() {
		cancel()
		running.Wait()
	}
	d.Cleanup(d.stop)
}

func (d *daemon) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.Write(line)
}

// news returns what was logged since the last call.
func (d *daemon) news() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.log.Reset()
	return d.log.String()
}

func get(h http.Handler) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response
}

func (d *daemon) ask(authenticated bool) *httptest.ResponseRecorder {
	return get(d.Handler(func(*http.Request) bool { return authenticated }))
}

// page returns /fabric without its white space.
func (d *daemon) page() string {
	var compact json.RawMessage
	d.must(json.Unmarshal(d.ask(false).Body.Bytes(), &compact))
	b, err := json.Marshal(compact)
	d.must(err)
	return string(b)
}

// series returns the metrics without their comments and their prefix.
func (d *daemon) series() string {
	all := get(promhttp.HandlerFor(d.Metrics(), promhttp.HandlerOpts{})).Body.String()
	return regexp.MustCompile(`(?m)^(#.*\n|ipoib_agent_fabric_)`).ReplaceAllString(all, "")
}

// want requires phrases in a text. One that starts with "!" must not be there.
func (d *daemon) want(text string, phrases ...string) {
	d.Helper()
	for _, phrase := range phrases {
		if words, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains("\n"+text, words) == unwanted {
			d.Errorf("want %q in:\n%s", phrase, text)
		}
	}
}

// A rig is a fabric in simulated time, with a group of 40 Gb/s. The daemon runs on node1.
type rig struct {
	*daemon
	*memsa.Fabric
	hosts []*memsa.Host
	ports []*memsa.Port
}

func withRig(t *testing.T, hosts int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Fabric: memsa.New()}
		r.Configure(sa.DefaultPKey, 7)
		r.StartSM(1)
		for range hosts {
			r.join(r.add(edr), sa.DefaultPKey)
		}
		r.daemon = newDaemon(t, func() (query.Host, func(), error) { return r.hosts[0], func() {}, nil })
		test(r)
	})
}

func (r *rig) add(link rate.Link) *memsa.Port {
	h := r.AddHost()
	r.hosts, r.ports = append(r.hosts, h), append(r.ports, h.AddPort(link))
	return r.ports[len(r.ports)-1]
}

func (r *rig) join(port *memsa.Port, pkey sa.PKey) {
	record := sa.Member{MGID: mcast.BroadcastMGID(pkey), PortGID: sa.NewGID(0xfe80<<48, port.GUID()), JoinState: sa.FullMember}
	request := sa.Message{Method: sa.MethodSet, Attribute: sa.AttrMember, Mask: sa.MaskMGID | sa.MaskPortGID | sa.MaskJoinState, Data: record.Encode()}
	memsa.Exchange{From: port, To: sa.Address{LID: 1}, Request: request}.Serve()
}

// run starts the daemon, and leaves it half a minute for its first audit.
func (r *rig) run(settings string) {
	r.start(settings)
	r.pass(30 * time.Second)
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d) // simulated
	synctest.Wait()
}
