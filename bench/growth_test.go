package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// checker returns a check of a host that is in all its groups.
func checker(b *testing.B, ports, groups int) func() {
	f := memsa.New()
	f.StartSM(1)
	h := f.AddHost()
	for p := range ports {
		port, table := h.AddPort(rate.Link{Width: 4, Speed: rate.EDR}), []sa.PKey(nil)
		for g := range groups {
			table = append(table, sa.PKey(0x8001+g))
			port.AddInterface(fmt.Sprint("ib", p, ".", g), table[g])
		}
		port.SetPKeys(table...)
	}
	agent.New(config.Default(), agent.Options{Host: h}).RunOnce(b.Context())
	return func() {
		if s := agent.New(config.Default(), agent.Options{Host: h}).Check(b.Context()); s.Severity() != finding.OK {
			b.Error(s.Summary())
		}
	}
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func allocatedKB(f func()) float64 {
	before := memory().TotalAlloc
	f()
	return float64(memory().TotalAlloc-before) / 1e3
}

// Here the peer is the agent itself, on 4 ports of 8 groups. Ten such hosts at
// once share nothing, so their time is what linear growth costs on this machine.
func BenchmarkTenfold(b *testing.B) {
	for _, size := range [][2]int{{40, 8}, {4, 80}} {
		b.Run(fmt.Sprintf("%dx%d", size[0], size[1]), func(b *testing.B) {
			small, large := checker(b, 4, 8), checker(b, size[0], size[1])
			var ten []func()
			for range 10 {
				ten = append(ten, checker(b, 4, 8))
			}
			var inTurn, atOnce, oneLarge sample // the same work, and so the same share of garbage collection
			for b.Loop() {
				inTurn.take(func() {
					for range 10 {
						small()
					}
				})
				atOnce.take(func() {
					var wg sync.WaitGroup
					for _, check := range ten {
						wg.Go(check)
					}
					wg.Wait()
				})
				oneLarge.take(large)
			}
			report(b, "ms", oneLarge.median(time.Millisecond), inTurn.median(time.Millisecond)/10)
			b.ReportMetric(atOnce.median(time.Millisecond), "ms-ten-at-once")
			report(b, "kB", allocatedKB(large), allocatedKB(small))
		})
	}
}

type countingHost struct {
	agent.Host
	requests atomic.Int64
}

type countingTransport struct {
	sa.Transport
	requests *atomic.Int64
}

func (h *countingHost) Dial(id mcast.PortID) (sa.Transport, error) {
	t, err := h.Host.Dial(id)
	return countingTransport{t, &h.requests}, err
}

func (t countingTransport) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	t.requests.Add(1)
	return t.Transport.Send(to, mad, timeout)
}

// A member's pass is one request, so requests count passes.
func BenchmarkHundredThousandPasses(b *testing.B) {
	f, _ := fabricOf(b, 1)
	node, err := ibsim.Attach(f.Socket, "a")
	must(b, err)
	defer node.Close()
	hurried := func(interval time.Duration) *config.Config {
		cfg := config.Default()
		cfg.Interval, cfg.Spread = interval, 0
		return cfg
	}
	h := &countingHost{Host: ibsim.Host{Node: node}}
	a := agent.New(hurried(time.Hour), agent.Options{Host: h})
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { a.Run(ctx) })
	defer running.Wait()
	defer cancel()

	// work reloads after every 100 passes, and measures once the agent is at rest.
	work := func(passes int) (heapKB, descriptors, goroutines float64) {
		for range passes / 100 {
			target := h.requests.Load() + 100
			a.Reload(hurried(100 * time.Microsecond))
			lab.Eventually(b, "100 passes", func() bool { return h.requests.Load() >= target })
		}
		a.Reload(hurried(time.Hour))
		time.Sleep(time.Second)
		open, err := os.ReadDir("/proc/self/fd")
		must(b, err)
		return float64(memory().HeapAlloc) / 1e3, float64(len(open)), float64(runtime.NumGoroutine())
	}
	heap, descriptors, goroutines := work(1000)
	var heapAfter, descriptorsAfter, goroutinesAfter float64
	for b.Loop() {
		heapAfter, descriptorsAfter, goroutinesAfter = work(100_000)
	}
	flat(b, "heap-kB", heap, heapAfter)
	flat(b, "fds", descriptors, descriptorsAfter)
	flat(b, "goroutines", goroutines, goroutinesAfter)
}
