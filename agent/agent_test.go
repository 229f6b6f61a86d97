package agent_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const (
	atOnce     = "spread = '0s'\n"
	onlyEvents = atOnce + "interval = '1h'\n"
	joined     = "join ok in"
	created    = "create ok in"
	changed    = " group_changed"
	interval   = 31 * time.Second // the default, with its jitter
)

func TestMemberCostsOneGetPerInterval(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run("")
		r.after(2*interval, joined)
		log := r.logged()
		r.drain()

		for range 100 {
			r.after(30*time.Second, joined)
			r.wantMetric("1", "group_member")
		}
		sent, gaps := r.drain(), map[time.Duration]bool{}
		for n := 1; n < len(sent); n++ {
			gap := sent[n].at.Sub(sent[n-1].at)
			if gaps[gap] = true; (gap - 30*time.Second).Abs() > time.Second {
				r.Errorf("a gap of %s", gap)
			}
		}
		if len(sent) < 96 || countSets(sent) > 0 || len(gaps) < 50 {
			r.Errorf("%d requests, %d of them Sets, with %d different gaps", len(sent), countSets(sent), len(gaps))
		}
		if r.logged() != log || strings.Count(log, "\n") != 1 {
			r.Errorf("want one line in the log, got:\n%s", r.logged())
		}
		r.wantMetric("1", "decisions_total")
	})
}

func TestSilentLossIsRepairedAndCounted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(atOnce)
		r.after(0, joined)
		r.restartSM(gbps40)
		r.after(interval, joined)
		r.wantMetric("1", "membership_losses_total")
		r.wantLogged(1, "had dropped out of the group")
		if !r.port.In(sa.DefaultPKey) {
			r.Error("the port is out")
		}

		// Leaving on the administrator's word is no loss.
		_ = r.host.SetUp(ib0, 0, false)
		r.after(0, "skip interface_down no_ipoib")
		_ = r.host.SetUp(ib0, 0, true)
		r.after(0, joined)
		r.wantMetric("1", "membership_losses_total")
	})
}

func TestLinkEventsAreDecidedAtOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(onlyEvents)
		r.after(0, joined)
		r.port.Train(noCable)
		r.after(0, "wait link_down out")
		r.port.Train(oneLane)
		r.after(0, "refuse port_too_slow out link_degraded")
		r.port.Train(edr)
		r.after(0, joined)
		r.addPartitions(1)
		r.after(0, joined+"; "+created)
		r.host.AddPort(edr).AddInterface("ib1", sa.DefaultPKey)
		r.after(0, joined+"; "+created+"; "+joined)
	})
}

func TestChangesWithoutAnEventAreSeenSoon(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fabric.StopSM()
		r.port.Train(edr)
		r.port.SetPKeys(storage)
		r.run(onlyEvents)
		r.after(10*time.Second, "wait no_sm out")
		r.restartSM(gbps40)
		r.after(time.Second, "wait pkey_missing out")
		if sent := r.drain(); len(sent) > 0 {
			r.Errorf("the SA was asked %d times", len(sent))
		}
		r.port.SetPKeys(storage, 0x7fff)
		r.after(time.Second, joined+" pkey_limited")
		if to := r.drain()[0].to; to.PKeyIndex != 1 {
			r.Errorf("asked by way of %+v", to)
		}
	})
}

func TestSilentSAGetsOneProbeAtATime(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addPartitions(2)
		r.restartSM(0)
		r.tap(lose)
		r.run(onlyEvents)
		r.after(10*time.Minute, "wait sa_timeout; wait sa_timeout; wait sa_timeout")
		r.wantMetric("", "group_member")
		if err := r.Health(time.Millisecond); err != nil {
			r.Error(err)
		}

		const tries = 3
		sent, pause := r.drain(), 100*time.Millisecond
		for n := tries; n < len(sent); n++ {
			if got := sent[n].at.Sub(sent[n-1].at) - time.Second; got > pause || got < pause/2 {
				r.Fatalf("probe %d came after a pause of %s, want up to %s", n, got, pause)
			}
			pause = min(2*pause, 4*time.Second)
		}
		if len(sent) < 100 || countSets(sent) > 0 {
			r.Errorf("%d requests, %d of them Sets", len(sent), countSets(sent))
		}

		r.tap(memsa.Exchange.Answer)
		r.after(5*time.Second, created+"; "+created+"; "+created)
	})
}

func TestSAThatFallsSilentInAPassIsNotWaitedOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addPartitions(99)
		var heard atomic.Bool
		r.tap(func(x memsa.Exchange) {
			if !heard.Swap(true) {
				x.Answer()
			}
		})
		r.run(onlyEvents + "[sa]\nmax_outstanding = 4")
		r.after(0, strings.Repeat("wait pending; ", 99)+"wait pending")
		r.wantMetric("4", "sa_outstanding_requests")
		r.wantMetric("96", "sa_queued_requests")
		r.after(4*time.Second, strings.Repeat("wait sa_timeout; ", 99)+"wait sa_timeout")
	})
}

func TestErrorIsAnAnswer(t *testing.T) {
	withRig(t, func(r *rig) {
		r.tap(func(x memsa.Exchange) { x.Reply(refusal(x, sa.StatusBusy)) })
		r.run(onlyEvents)
		r.after(10*time.Minute, "wait sa_error")
		if sent := r.drain(); len(sent) != 1 {
			r.Errorf("%d requests, want one until the next interval", len(sent))
		}
	})
}

func refusal(x memsa.Exchange, status sa.Status) sa.Message {
	return sa.Message{Method: sa.MethodResponse, TID: x.Request.TID, Attribute: x.Request.Attribute, Status: status}
}

// beforeFirstSet runs something between the agent's reading and its acting.
func (r *rig) beforeFirstSet(meddle func()) {
	var done atomic.Bool
	r.tap(func(x memsa.Exchange) {
		if x.Request.Method == sa.MethodSet && !done.Swap(true) {
			meddle()
		}
		x.Answer()
	})
}

func TestLostRaceIsDecidedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		r.restartSM(0)
		r.beforeFirstSet(func() { r.restartSM(gbps10) })
		r.run(onlyEvents + "min_group_rate = 40")
		r.after(0, "refuse group_below_minimum out")
	})
}

func TestJoinDoesNotReviveAGroupAtItsOldRate(t *testing.T) {
	withRig(t, func(r *rig) {
		r.beforeFirstSet(func() { r.restartSM(0) })
		r.run(onlyEvents)
		r.after(0, created)
		if got, _ := r.fabric.Group(sa.DefaultPKey); got != gbps10 {
			r.Errorf("the group has %v, not the minimum", got)
		}
	})
}

func TestRefusalsCostOneSet(t *testing.T) {
	withRig(t, func(r *rig) {
		r.port.SetMTU(3)
		r.run(atOnce)
		r.after(10*interval, "refuse mtu_too_small out")
		if sets := countSets(r.drain()); sets != 1 {
			r.Errorf("%d Sets for a refusal that is understood", sets)
		}

		r.port.SetMTU(4)
		r.tap(func(x memsa.Exchange) {
			if x.Request.Method == sa.MethodSet {
				x.Reply(refusal(x, 0x0700))
			} else {
				x.Answer()
			}
		})
		r.reload(onlyEvents)
		r.after(10*time.Minute, "join sa_rejected out")
		if sets := countSets(r.drain()); sets != 1 || !strings.Contains(r.logged(), "request denied") {
			r.Errorf("%d Sets in one pass; the log is:\n%s", sets, r.logged())
		}
	})
}

func TestReloadStopsASetUnderTheOldPolicy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.restartSM(0)
		r.tap(func(x memsa.Exchange) { time.AfterFunc(300*time.Millisecond, x.Answer) })
		r.run(onlyEvents)
		r.after(400*time.Millisecond, "wait pending")
		r.reload(onlyEvents + "create = false")
		r.after(time.Minute, "wait group_absent out")
	})
}

func TestReload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(onlyEvents)
		r.after(0, joined)

		r.ReloadFailed(errors.New("a typo"))
		r.after(0, joined)
		r.wantMetric("0", "config_last_reload_successful")
		if got := r.Snapshot().Summary(); got != "WARNING: the last reload failed" {
			r.Error(got)
		}

		r.reload(onlyEvents + "min_group_rate = 100\n[[group]]\npkey = 1")
		r.after(0, "refuse group_below_minimum in; wait pkey_missing out")
		r.wantMetric("1", "config_last_reload_successful")

		r.reload(onlyEvents)
		r.after(0, joined)
		r.wantMetric("", "decisions_total", "0x8001")

		r.reload(onlyEvents + "devices = ['other']")
		r.after(0, "")
		if scrape := r.get("/metrics").Body.String(); strings.Contains(scrape, "mlx5_0") || !r.port.In(sa.DefaultPKey) {
			r.Errorf("want no series of the port, and the port still in its group:\n%s", scrape)
		}
		r.reload(onlyEvents)
		r.after(0, joined)
	})
}

func TestOnePassNeverWaits(t *testing.T) {
	withRig(t, func(r *rig) {
		began, cfg := time.Now(), parse(r, "interval = '1h'\nspread = '1m'")
		if s := agent.New(cfg, r.options()).Check(r.Context()); s.Severity() != finding.Critical || countSets(r.drain()) > 0 {
			r.Errorf("check joined, or did not mind: %s", s.Summary())
		}
		if s := agent.New(cfg, r.options()).RunOnce(r.Context()); s.Summary() != "OK: in 1 of 1 groups" || time.Since(began) > 0 {
			r.Errorf("%s, after %s", s.Summary(), time.Since(began))
		}
	})
}

// A faultyHost is a Host with some methods replaced.
type faultyHost struct {
	agent.Host
	noCarrier, noUmad, deaf atomic.Bool
	stuck                   chan struct{} // dialling the first device waits for it
}

func (h *faultyHost) Scan(watches func(string) bool) host.Inventory {
	inventory := h.Host.Scan(watches)
	inventory.Interfaces[0].NoCarrier = h.noCarrier.Load()
	return inventory
}

func (h *faultyHost) Dial(id mcast.PortID) (sa.Transport, error) {
	if h.stuck != nil && id.Device == "mlx5_0" {
		<-h.stuck
	}
	if h.noUmad.Load() {
		return nil, &mcast.Problem{Message: "no device", Hint: "load it"}
	}
	return h.Host.Dial(id)
}

func (h *faultyHost) Watch(ctx context.Context, changed func()) error {
	if h.deaf.Load() {
		return errors.New("the buffer overflowed")
	}
	return h.Host.Watch(ctx, changed)
}

func (r *rig) runOn(h *faultyHost) {
	h.Host = r.host
	r.daemon = start(r.T, parse(r, onlyEvents), agent.Options{Host: h})
}

func TestNoCarrierWaitsOutTheKernel(t *testing.T) {
	withRig(t, func(r *rig) {
		h := new(faultyHost)
		h.noCarrier.Store(true)
		r.runOn(h)
		r.after(17*time.Second, joined)
		r.after(5*time.Second, joined+" no_carrier")
		if s := agent.New(parse(r, ""), agent.Options{Host: h}).Check(r.Context()); s.Summary() != "WARNING: ib0: no_carrier" {
			r.Error(s.Summary())
		}
	})
}

func TestWaitsForUmadAndForLinkEvents(t *testing.T) {
	withRig(t, func(r *rig) {
		h := new(faultyHost)
		h.noUmad.Store(true)
		h.deaf.Store(true)
		r.runOn(h)
		r.after(20*time.Second, "wait no_umad")
		h.noUmad.Store(false)
		h.deaf.Store(false)
		r.after(5*time.Second, joined)
		r.port.Train(noCable)
		r.after(0, "wait link_down out")
	})
}

func TestStuckPortDelaysNoOtherButFailsHealth(t *testing.T) {
	withRig(t, func(r *rig) {
		r.host.AddPort(edr).AddInterface("ib1", sa.DefaultPKey)
		h := &faultyHost{stuck: make(chan struct{})}
		r.runOn(h)
		r.after(0, "wait pending; "+joined)
		r.after(time.Minute, "wait unreadable; "+joined)
		if w := r.get("/healthz"); w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "mlx5_0/1") {
			r.Errorf("got %d: %s", w.Code, w.Body)
		}
		close(h.stuck)
		r.after(time.Second, joined+"; "+joined)
		if w := r.get("/healthz"); w.Code != http.StatusOK {
			r.Errorf("got %d: %s", w.Code, w.Body)
		}
	})
}

func TestCheckBesideTheDaemonLeavesItAlone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(onlyEvents)
		r.after(0, joined)
		scrape := r.get("/metrics").Body.String()
		r.restartSM(gbps10)
		if s := r.Check(r.Context()); s.Severity() != finding.Critical || s.Groups[0].GroupGbps != 10 {
			r.Errorf("check did not ask: %s", s.Summary())
		}
		if now := r.get("/metrics").Body.String(); now != scrape {
			r.Errorf("the metrics were:\n%s\nand are:\n%s", scrape, now)
		}
		r.after(time.Hour, joined+changed)
	})
}

func TestPortsThatWereNotListedAreNotNone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.on(memsa.ReadInterfaces, func() error { time.Sleep(time.Second); return nil })
		r.run(onlyEvents)
		r.wantMetric("", "ports")
		if s := r.Snapshot(); s.Problem == nil || s.Problem.Reason != mcast.Pending || s.Severity() != finding.Unknown {
			r.Errorf("before the first scan: %+v", s)
		}
		r.after(time.Minute, joined)
		r.wantMetric("1", "ports")
	})
}
