package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// These tests make the host, the log and the kernel's events fail around the agent.

var errIO = errors.New("input/output error")

// on makes one kind of read do something more.
func (r *rig) on(read memsa.Read, do func() error) {
	r.host.Disturb(func(which memsa.Read) error {
		if which != read {
			return nil
		}
		return do()
	})
}

func TestNothingIsDoneUnderAnOldConfiguration(t *testing.T) {
	slowly := func() error { time.Sleep(250 * time.Millisecond); return nil }
	for _, read := range []memsa.Read{memsa.ReadInterfaces, memsa.ReadPort, memsa.ReadTable, memsa.OpenDevice} {
		for reloadAt := 10 * time.Millisecond; reloadAt < time.Second; reloadAt += 50 * time.Millisecond {
			withRig(t, func(r *rig) {
				r.restartSM(0)
				r.on(read, slowly)
				r.tap(func(x memsa.Exchange) { time.AfterFunc(100*time.Millisecond, x.Answer) })
				r.run(onlyEvents)
				time.Sleep(reloadAt)
				r.reload(onlyEvents + "create = false")
				r.drain()
				time.Sleep(time.Minute)
				if countSets(r.drain()) > 0 {
					r.Errorf("with slow read %d, a Set followed the reload at %s", read, reloadAt)
				}
			})
		}
	}
	withRig(t, func(r *rig) {
		r.run(enforcing)
		time.Sleep(5*time.Minute - 100*time.Millisecond)
		r.on(memsa.ReadInterfaces, slowly)
		r.reload("min_group_rate = 100")
		r.after(time.Minute, refused)
		r.wantLogged(0, "took the interface down")
	})
}

func TestStuckPortThatLeavesAndReturnsIsNotForgotten(t *testing.T) {
	withRig(t, func(r *rig) {
		r.host.AddPort(edr).AddInterface("ib1", sa.DefaultPKey)
		h := &faultyHost{stuck: make(chan struct{})}
		r.runOn(h)
		r.after(0, "wait pending; "+joined)
		r.reload(onlyEvents + "devices = '!mlx5_0'")
		r.after(0, joined)
		r.reload(onlyEvents)
		r.after(3*time.Hour, "wait unreadable; "+joined)
		if code, s := r.get("/healthz").Code, r.Snapshot(); code != http.StatusServiceUnavailable || s.Severity() != finding.Unknown {
			r.Errorf("/healthz gives %d, and the summary is %s", code, s.Summary())
		}
		close(h.stuck)
		r.after(0, joined+"; "+joined)
	})
}

// blockedLog is a log whose reader has stopped.
type blockedLog struct{ until chan struct{} }

func (l blockedLog) Write(b []byte) (int, error) {
	<-l.until
	return len(b), nil
}

func TestFactsTooOldToTrustBecomeUnknown(t *testing.T) {
	for name, stick := range map[string]func(r *rig, o *agent.Options, until chan struct{}){
		"the log blocks": func(_ *rig, o *agent.Options, until chan struct{}) {
			o.Log = slog.New(slog.NewTextHandler(blockedLog{until}, nil))
		},
		"a port's read hangs": func(r *rig, _ *agent.Options, until chan struct{}) {
			time.AfterFunc(time.Second, func() { r.on(memsa.ReadPort, func() error { <-until; return nil }) })
		},
		"the scan hangs": func(r *rig, _ *agent.Options, until chan struct{}) {
			time.AfterFunc(time.Second, func() { r.on(memsa.ReadInterfaces, func() error { <-until; return nil }) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				until, o := make(chan struct{}), r.options()
				stick(r, &o, until)
				r.daemon = start(r.T, parse(r, atOnce), o)
				r.after(0, joined)
				time.Sleep(interval + 16*time.Second)
				got, member := r.outline(), r.metric("group_member")
				if close(until); got != "wait unreadable" || member != "" {
					r.Errorf("got %q, with group_member %q", got, member)
				}
				r.after(0, joined)
			})
		})
	}
}

// A forgetfulHost leaves every interface out of its scans.
type forgetfulHost struct {
	agent.Host
	forgets atomic.Bool
}

func (h *forgetfulHost) Scan(watches func(string) bool) agent.Inventory {
	inventory := h.Host.Scan(watches)
	if h.forgets.Load() {
		inventory.Interfaces = nil
	}
	return inventory
}

func TestOnlyTheKernelsWordEndsAHold(t *testing.T) {
	withHold(t, func(r *rig) {
		r.on(memsa.ReadInterfaces, func() error { return errIO })
		r.after(interval, "wait unreadable held")
		r.host.Disturb(nil)
		r.after(5*time.Second, held)

		r.stop()
		h := &forgetfulHost{Host: r.host}
		h.forgets.Store(true)
		r.daemon = start(r.T, parse(r, enforcing), agent.Options{Host: h, Holds: r.holds})
		r.after(interval, "skip no_interface no_ipoib")
		r.wantUp(ib0, false)
		h.forgets.Store(false)
		r.after(interval, held)
	})
}

// A deafHost loses its subscription every hour.
type deafHost struct{ agent.Host }

func (h deafHost) Watch(ctx context.Context, changed func()) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	return errors.Join(h.Host.Watch(ctx, changed), errors.New("the buffer overflowed"))
}

func TestEachOutageOfLinkEventsIsLoggedOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.daemon = start(r.T, parse(r, onlyEvents), agent.Options{Host: deafHost{r.host}})
		r.after(3*time.Hour+time.Minute, joined)
		r.wantLogged(3, "link events have stopped")

		h := new(faultyHost)
		h.deaf.Store(true)
		r.runOn(h)
		r.after(time.Hour, joined)
		r.wantLogged(1, "link events have stopped")
	})
}

type countedDevice struct {
	agent.Host
	sa.Transport
	open *atomic.Int32
}

func (d countedDevice) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	d.open.Add(1)
	d.Transport, err = d.Host.Dial(id)
	return d, err
}

func (d countedDevice) Close() error {
	d.open.Add(-1)
	return d.Transport.Close()
}

func TestDeviceIsOpenOnlyWhileItIsNeeded(t *testing.T) {
	withRig(t, func(r *rig) {
		var open atomic.Int32
		r.daemon = start(r.T, parse(r, ""), agent.Options{Host: countedDevice{Host: r.host, open: &open}})
		for _, c := range []struct {
			wire func(memsa.Exchange)
			says string
			open int32
		}{{memsa.Exchange.Answer, joined, 0}, {lose, "wait sa_timeout", 1}, {memsa.Exchange.Answer, joined, 0}} {
			r.tap(c.wire)
			if r.after(2*interval, c.says); open.Load() != c.open {
				r.Errorf("at %q, the device is open %d times", c.says, open.Load())
			}
		}
	})
}

func TestTroubleReadsOnlyWhatCanEndIt(t *testing.T) {
	for name, c := range map[string]struct {
		cause  func(*rig)
		config string
		most   [memsa.OpenDevice + 1]int // reads in the first 16 s
	}{
		"no cable":     {func(r *rig) { r.port.Train(noCable) }, "", [...]int{3, 68, 0, 0}},
		"no P_Key":     {func(r *rig) { r.port.SetPKeys(storage) }, "", [...]int{3, 10, 8, 0}},
		"a slow group": {func(*rig) {}, "min_group_rate = 100", [...]int{3, 4, 2, 1}},
	} {
		withRig(t, func(r *rig) {
			var reads [memsa.OpenDevice + 1]atomic.Int32
			c.cause(r)
			r.host.Disturb(func(read memsa.Read) error { reads[read].Add(1); return nil })
			r.run(onlyEvents + c.config)
			time.Sleep(16 * time.Second)
			for read, most := range c.most {
				if got := int(reads[read].Load()); got > most {
					r.Errorf("%s: read %d was done %d times, want at most %d", name, read, got, most)
				}
			}
		})
	}
}

func TestSeedReplaysEveryDelay(t *testing.T) {
	trace := func(seed uint64) (all []string) {
		withRig(t, func(r *rig) {
			r.daemon = start(r.T, parse(r, ""), agent.Options{Host: r.host, Seed: seed})
			for _, event := range []func(){r.fabric.StopSM, func() { r.restartSM(0) }, func() { r.port.Train(qdr) }, func() {}} {
				time.Sleep(2 * time.Minute)
				event()
			}
			for _, m := range r.drain() {
				all = append(all, fmt.Sprint(m.at, m.Method, m.Mask))
			}
		})
		return all
	}
	if one := trace(1); len(one) < 30 || !slices.Equal(one, trace(1)) || slices.Equal(one, trace(2)) {
		t.Errorf("want the same requests for one seed, and others for another:\n%q\n%q", one, trace(1))
	}
}
