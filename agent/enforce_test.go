package agent_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/sa"
)

const (
	enforcing = atOnce + "min_group_rate = 100\nenforce = true\n"
	refused   = "refuse group_below_minimum out"
	held      = refused + " held"
)

func (r *rig) wantUp(index int, want bool) {
	r.Helper()
	if up, _ := r.host.IsUp(index, 0); up != want {
		r.Fatalf("interface %d is up: %t; the log is:\n%s", index, up, r.logged())
	}
}

func withHold(t *testing.T, test func(*rig)) {
	withRig(t, func(r *rig) {
		r.run(enforcing)
		r.after(5*time.Minute-time.Second, refused)
		r.wantUp(ib0, true)
		r.after(time.Second, held)
		r.wantUp(ib0, false)
		r.wantMetric("1", "interface_held")
		test(r)
	})
}

func TestHoldEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rig)
		want string
	}{
		"the group is fast enough": {func(r *rig) { r.restartSM(gbps100) }, joined + changed},
		"the group is gone":        {func(r *rig) { r.restartSM(0); time.Sleep(interval) }, joined + changed},
		"enforce is turned off":    {func(r *rig) { r.reload("min_group_rate = 100") }, refused},
		"the device is dropped":    {func(r *rig) { r.reload(enforcing + "devices = ['other']") }, ""},
		"a restart, without enforce and without an SM": {func(r *rig) {
			r.stop()
			r.fabric.StopSM()
			r.run("")
		}, "wait sa_timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			withHold(t, func(r *rig) {
				c.end(r)
				r.after(interval, c.want)
				r.wantUp(ib0, true)
			})
		})
	}
}

func TestHoldOutlastsSilenceAndTheAgent(t *testing.T) {
	withHold(t, func(r *rig) {
		r.fabric.StopSM()
		r.after(time.Hour, "wait sa_timeout held")
		r.restartSM(gbps40)
		r.stop()

		// One pass reports the hold, and changes no link, whatever its policy.
		if e := agent.New(parse(r, ""), r.options()).RunOnce(r.Context()).Groups[0]; !e.Held {
			r.Errorf("got %+v", e)
		}
		r.wantUp(ib0, false)
		r.restartSM(gbps40)
		r.run(enforcing)
		r.after(0, held)
	})
}

func TestReleaseStartsTheWaitAgain(t *testing.T) {
	withHold(t, func(r *rig) {
		if _, err := r.holds.Release(func(hold.Link) bool { return true }); err != nil {
			r.Fatal(err)
		}
		r.after(5*time.Minute-time.Second, refused)
		r.after(time.Second, held)
	})
}

func TestContestedHoldBacksOffAndGivesUp(t *testing.T) {
	withHold(t, func(r *rig) {
		const contested = " enforce_contested"
		for _, wait := range []time.Duration{10 * time.Minute, 20 * time.Minute} {
			_ = r.host.SetUp(ib0, 0, true)
			r.after(wait-time.Second, refused+contested)
			r.after(time.Second, held+contested)
		}
		_ = r.host.SetUp(ib0, 0, true)
		r.after(24*time.Hour, refused+contested)
		if !strings.Contains(r.logged(), "leaves it up until the next reload") {
			r.Error(r.logged())
		}
		r.reload(enforcing)
		r.after(5*time.Minute, held)
	})
}

func TestOnlyAConfirmedRefusalTakesALinkDown(t *testing.T) {
	for name, c := range map[string]struct {
		config string
		meddle func(*rig)
		want   string
	}{
		"silence":           {enforcing, func(r *rig) { r.tap(lose) }, "wait sa_timeout"},
		"an error":          {enforcing, func(r *rig) { r.tap(func(x memsa.Exchange) { x.Reply(refusal(x, sa.StatusBusy)) }) }, "wait sa_error"},
		"a slow port":       {enforcing, func(r *rig) { r.port.Train(oneLane) }, "refuse port_too_slow out link_degraded"},
		"a repair just now": {enforcing, func(r *rig) { r.restartSM(gbps100) }, joined + changed},
		"an invalid minimum": {"enforce = true\nmin_group_rate = 7", func(r *rig) { r.restartSM(2) },
			refused + changed + " invalid_min_group_rate"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.run(c.config)
				time.Sleep(5*time.Minute - time.Millisecond)
				c.meddle(r)
				r.after(time.Hour, c.want)
				if strings.Contains(r.logged(), "took the interface down") {
					r.Error(r.logged())
				}
			})
		})
	}
}

func TestAdministratorsLinkIsNeverRaised(t *testing.T) {
	withRig(t, func(r *rig) {
		const twin = 2
		r.port.AddInterface("twin", sa.DefaultPKey)
		_ = r.host.SetUp(twin, 0, false)
		r.run(enforcing)
		r.after(time.Hour, held)
		r.restartSM(gbps100)
		r.after(interval, joined+changed)
		r.wantUp(ib0, true)
		r.wantUp(twin, false)
	})
}

type withoutPrivilege struct{ hold.Links }

func (withoutPrivilege) SetUp(int, sa.GUID, bool) error { return errors.New("operation not permitted") }

func TestFailureToEnforceIsAWarning(t *testing.T) {
	withRig(t, func(r *rig) {
		r.holds = hold.New(r.TempDir(), withoutPrivilege{r.host})
		r.run(enforcing + "enforce_after = '0s'")
		r.after(10*interval, refused+" enforce_failed")
		if sent := len(r.drain()); sent > 50 {
			r.Errorf("trying again cost %d requests in ten intervals", sent)
		}
	})
}
