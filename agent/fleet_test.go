package agent_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

var (
	fleetSize   = flag.Int("fleet", 10_000, "agents in the simulated fleet")
	fleetConfig = flag.String("fleet.config", "", "their configuration")
)

// The requests that a fleet may send in a second. OpenSM serves several times as many when they overlap.
const saCapacity = 8000

// A fleet counts what reaches the SA, or would if it were listening.
type fleet struct {
	*testing.T
	fabric *memsa.Fabric

	mu     sync.Mutex
	began  time.Time
	tenths []int // requests in each tenth of a second
	sets   int
}

func (f *fleet) count(x memsa.Exchange) {
	f.mu.Lock()
	f.tenths[min(int(time.Since(f.began)/(100*time.Millisecond)), len(f.tenths)-1)]++
	if x.Request.Method == sa.MethodSet {
		f.sets++
	}
	f.mu.Unlock()
	x.Answer()
}

// phase makes something happen to the whole fleet at once, and returns the
// busiest and the quietest second of the time that follows.
func (f *fleet) phase(name string, lasts time.Duration, members int, event func()) (peak, least int) {
	f.mu.Lock()
	f.began, f.tenths, f.sets = time.Now(), make([]int, lasts/(100*time.Millisecond)), 0
	f.mu.Unlock()
	event()
	time.Sleep(lasts)
	synctest.Wait()

	sum := func(counts []int) (n int) {
		for _, c := range counts {
			n += c
		}
		return n
	}
	least = sum(f.tenths)
	for n := 10; n <= len(f.tenths); n++ {
		peak, least = max(peak, sum(f.tenths[n-10:n])), min(least, sum(f.tenths[n-10:n]))
	}
	f.Logf("%-24s peak %5d/s, mean %5.0f/s, %5d Sets", name, peak, float64(sum(f.tenths))/lasts.Seconds(), f.sets)
	if _, in := f.fabric.Group(sa.DefaultPKey); peak >= saCapacity || in != members {
		f.Errorf("%s: a peak of %d requests a second, and %d members", name, peak, in)
	}
	return peak, least
}

func TestFleetStaysWithinWhatTheSAServes(t *testing.T) {
	if raceDetector || testing.Short() {
		t.Skip("too slow for -short and for the race detector; make test-release runs it without them")
	}
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f, size, cfg := &fleet{T: t, fabric: memsa.New()}, *fleetSize, parse(t, *fleetConfig)
		f.fabric.Tap(f.count)
		f.fabric.StartSM(1)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()

		var agents []*agent.Agent
		f.phase("cold start", 3*cfg.Interval/2, size, func() {
			for range size {
				h := f.fabric.AddHost()
				h.AddPort(edr).AddInterface("ib0", sa.DefaultPKey)
				a := agent.New(cfg, agent.Options{Host: h})
				agents = append(agents, a)
				running.Go(func() { a.Run(ctx) })
			}
		})
		even := float64(size) / cfg.Interval.Seconds()
		if peak, least := f.phase("steady", cfg.Interval, size, func() {}); float64(peak) > 1.4*even || float64(least) < 0.6*even || f.sets > 0 {
			t.Errorf("the steady load is %d to %d a second, with %d Sets", least, peak, f.sets)
		}
		reload := func() {
			for _, a := range agents {
				a.Reload(new(*cfg))
			}
		}
		f.phase("reload", cfg.Spread+time.Second, size, reload)
		f.phase("quick SM restart", cfg.Interval+5*time.Second, size, func() { f.fabric.StartSM(1) })
		f.phase("reload while SM silent", cfg.Spread+10*time.Second, size, func() { f.fabric.StopSM(); reload() })
		f.phase("SM returns", cfg.Spread+max(5*time.Second, cfg.Spread), size, func() { f.fabric.StartSM(1) })
	})
}

// The simulator takes ten clients, so here a thousand agents share one.
func TestThousandAgentsOnOpenSM(t *testing.T) {
	t.Parallel()
	var hosts []lab.Host
	for n := range 1000 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("h", n), Link: "4xEDR"})
	}
	fabric := lab.Start(t, lab.Spec{Hosts: hosts, Partitions: noGroup})
	shared := fabric.Dial("h0")
	t.Cleanup(shared.Close)

	cfg := config.Default()
	cfg.Interval, cfg.Spread, cfg.SATimeout = 5*time.Second, 0, time.Minute // with no spread, all race to create
	var guests []*guest
	for _, h := range hosts {
		info := fabric.Port(h.Name)
		guests = append(guests, &guest{shared: shared, port: mcast.Port{
			PortID: mcast.PortID{Device: h.Name, Number: 1}, LinkLayer: mcast.InfiniBand, State: mcast.State(info.State),
			GID: info.GID, LID: info.LID, SMLID: info.SMLID, Gbps: info.Link.Rate().Gbps(),
		}})
	}
	for _, g := range guests {
		start(t, cfg, agent.Options{Host: g})
	}
	want := []string{"get membership", "get group", "set", "get membership", "get membership"}
	for _, g := range guests {
		lab.Eventually(t, "two passes after the join", func() bool { return len(g.history()) >= len(want) })
		if got := g.history()[:len(want)]; !slices.Equal(got, want) {
			t.Fatalf("%s sent %q", g.port.Device, got)
		}
	}
	if !fabric.IsMember("h999", sa.DefaultPKey) {
		t.Error("saquery does not list the last port")
	}
}

// A guest is a Host whose requests go by way of another node.
type guest struct {
	shared *lab.Client
	port   mcast.Port

	mu   sync.Mutex
	sent []string
}

func (g *guest) history() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.sent)
}

func (g *guest) Scan(func(string) bool) host.Inventory {
	ib0 := host.Interface{Interface: mcast.Interface{Name: "ib0", Up: true}, PKey: sa.DefaultPKey, Port: g.port.PortID}
	return host.Inventory{Ports: []mcast.PortID{g.port.PortID}, Interfaces: []host.Interface{ib0}}
}

func (g *guest) Port(mcast.PortID) mcast.Port { return g.port }

func (*guest) IsVirtual(string) bool { return false }

func (g *guest) Inspect(mcast.PortID, []sa.PKey) host.Detail {
	return host.Detail{PKeys: []sa.PKey{sa.DefaultPKey}}
}

func (g *guest) Dial(mcast.PortID) (sa.Transport, error) {
	return &detour{g, make(chan sa.MAD, 1), make(chan struct{})}, nil
}

func (g *guest) Watch(ctx context.Context, _ func()) error {
	<-ctx.Done()
	return nil
}

type detour struct {
	*guest
	answers chan sa.MAD
	closed  chan struct{}
}

func (g *detour) Send(_ sa.Address, mad *sa.MAD, _ time.Duration) error {
	m, _ := sa.Decode(mad[:])
	ask, what := g.shared.Get, "get membership"
	if m.Method == sa.MethodSet {
		ask, what = g.shared.Set, "set"
	} else if m.Mask == sa.MaskMGID {
		what = "get group"
	}
	record, err := ask(context.Background(), g.shared.Call, m.Data.Member(), m.Mask)
	if err != nil && !errors.As(err, &m.Status) {
		return err
	}
	m.Method, m.Data = sa.MethodResponse, record.Encode()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sent = append(g.sent, what)
	g.answers <- m.Encode()
	return nil
}

func (g *detour) Receive(mad *sa.MAD) (int, error) {
	select {
	case *mad = <-g.answers:
		return len(mad), nil
	case <-g.closed:
		return 0, net.ErrClosed
	}
}

func (g *detour) Close() error {
	close(g.closed)
	return nil
}
