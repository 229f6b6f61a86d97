package query

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func TestWaitingForThePaceIsNoSilenceOfTheSA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := config.Default()
		cfg.Fabric.Pace = 10
		machine, ports := newHost(edr)
		from, err := Choose(machine, cfg, mcast.PortID{}, 0)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := Dial(from, cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if err := conn.Probe(t.Context()); err != nil {
			t.Fatal(err)
		}

		const questions = 100
		start := time.Now()
		var asking sync.WaitGroup
		for range questions {
			asking.Go(func() {
				if _, err := conn.Joined(t.Context(), sa.DefaultPKey, ports[0].GUID()); err != nil {
					t.Error(err)
				}
			})
		}
		asking.Wait()
		// The clock is virtual. A repeated request would take its turn too.
		if took := time.Since(start); took < 10*time.Second || took > 12*time.Second {
			t.Errorf("%d questions took %v", questions, took)
		}
	})
}
