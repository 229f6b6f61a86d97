package agent_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	gbps10  rate.Rate = 3
	gbps40  rate.Rate = 7
	gbps100 rate.Rate = 16

	storage sa.PKey = 0x8001
)

var (
	edr     = rate.Link{Width: 4, Speed: rate.EDR}
	qdr     = rate.Link{Width: 4, Speed: rate.QDR}
	oneLane = rate.Link{Width: 1, Speed: rate.QDR}
	noCable rate.Link
)

func parse(tb testing.TB, source string) *config.Config {
	tb.Helper()
	cfg, err := config.Parse("test", strings.NewReader(source))
	if err != nil {
		tb.Fatal(err)
	}
	return cfg
}

// A daemon is a running Agent.
type daemon struct {
	*agent.Agent
	tb   testing.TB
	stop func()

	mu  sync.Mutex
	log bytes.Buffer
}

func start(tb testing.TB, cfg *config.Config, o agent.Options) *daemon {
	d := &daemon{tb: tb}
	if o.Log == nil {
		o.Log = slog.New(slog.NewTextHandler(d, nil))
	}
	d.Agent = agent.New(cfg, o)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { d.Run(ctx) })
	d.stop = func() {
		cancel()
		running.Wait()
	}
	tb.Cleanup(d.stop)
	return d
}

func (d *daemon) Write(b []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.Write(b)
}

func (d *daemon) logged() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.String()
}

func (d *daemon) wantLogged(times int, phrase string) {
	d.tb.Helper()
	if got := strings.Count(d.logged(), phrase); got != times {
		d.tb.Errorf("%q is in the log %d times, want %d:\n%s", phrase, got, times, d.logged())
	}
}

// outline gives the decisions without their prose: "refuse port_too_slow out; join ok in".
func (d *daemon) outline() string {
	var all []string
	for _, e := range d.Snapshot().Groups {
		words := []string{string(e.Action), string(e.Reason)}
		if e.Member != nil {
			words = append(words, map[bool]string{true: "in", false: "out"}[e.In()])
		}
		if e.Held {
			words = append(words, "held")
		}
		for _, w := range e.Warnings {
			words = append(words, w.Code)
		}
		all = append(all, strings.Join(words, " "))
	}
	return strings.Join(all, "; ")
}

func (d *daemon) get(path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	d.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

// metric returns the values of the series whose line has all the parts, as "1" or "1 0".
func (d *daemon) metric(name string, parts ...string) string {
	var values []string
	for line := range strings.Lines(d.get("/metrics").Body.String()) {
		rest, found := strings.CutPrefix(line, "ipoib_agent_"+name)
		if found && (rest[0] == '{' || rest[0] == ' ') && !slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(line, p) }) {
			values = append(values, strings.TrimSpace(line[strings.LastIndex(line, " "):]))
		}
	}
	return strings.Join(values, " ")
}

func (d *daemon) wantMetric(want, name string, parts ...string) {
	d.tb.Helper()
	if got := d.metric(name, parts...); got != want {
		d.tb.Errorf("%s%s is %q, want %q", name, parts, got, want)
	}
}

// A rig is one host on an in-process fabric, in virtual time. Its 100 Gb/s port
// has ib0 in the default partition, for which the SM makes a group of 40 Gb/s.
type rig struct {
	*testing.T
	*daemon
	fabric *memsa.Fabric
	host   *memsa.Host
	port   *memsa.Port
	holds  *hold.Keeper

	wireMu sync.Mutex
	wire   func(memsa.Exchange)
	sent   []sent
}

type sent struct {
	sa.Message
	to sa.Address
	at time.Time
}

const ib0 = 1 // its index

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, fabric: memsa.New(), wire: memsa.Exchange.Answer}
		r.restartSM(gbps40)
		r.host = r.fabric.AddHost()
		r.port = r.host.AddPort(edr)
		r.port.AddInterface("ib0", sa.DefaultPKey)
		r.holds = hold.New(t.TempDir(), r.host)
		r.fabric.Tap(func(x memsa.Exchange) {
			r.wireMu.Lock()
			wire := r.wire
			r.sent = append(r.sent, sent{x.Request, x.To, time.Now()})
			r.wireMu.Unlock()
			wire(x)
		})
		test(r)
	})
}

func (r *rig) options() agent.Options {
	return agent.Options{Host: r.host, Holds: r.holds, Seed: *firstSeed}
}

func (r *rig) run(source string) { r.daemon = start(r.T, parse(r, source), r.options()) }

func (r *rig) reload(source string) { r.Reload(parse(r, source)) }

// restartSM brings up an SM whose default group has that rate; with 0 it makes none.
func (r *rig) restartSM(group rate.Rate) {
	r.fabric.Configure(sa.DefaultPKey, group)
	r.fabric.StartSM(1)
}

// addPartitions gives the port n more groups, each with its interface.
func (r *rig) addPartitions(n int) {
	table := []sa.PKey{sa.DefaultPKey}
	for pkey := storage; pkey < storage+sa.PKey(n); pkey++ {
		table = append(table, pkey)
	}
	r.port.SetPKeys(table...) // first, because only an interface wakes a running agent
	for _, pkey := range table[1:] {
		r.port.AddInterface(fmt.Sprintf("ib0.%x", uint16(pkey)), pkey)
	}
}

func (r *rig) tap(wire func(memsa.Exchange)) {
	r.wireMu.Lock()
	defer r.wireMu.Unlock()
	r.wire = wire
}

func lose(memsa.Exchange) {}

// drain returns the requests since the last call.
func (r *rig) drain() []sent {
	r.wireMu.Lock()
	defer r.wireMu.Unlock()
	all := r.sent
	r.sent = nil
	return all
}

func countSets(all []sent) (n int) {
	for _, m := range all {
		if m.Method == sa.MethodSet {
			n++
		}
	}
	return n
}

// after lets virtual time pass, and then requires the decisions.
func (r *rig) after(d time.Duration, want string) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := r.outline(); got != want {
		r.Fatalf("got %q, want %q; the log is:\n%s", got, want, r.logged())
	}
}
