package main

import (
	"context"
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"

	"ipoib-agent/agent"
	"ipoib-agent/internal/alarm"
)

// informSystemd keeps the unit's status line current, and feeds the watchdog
// for as long as no loop is stuck. Outside systemd it does nothing.
//
// The unit is ready at once: the SM may be away for hours, and a boot must not
// wait for it.
func informSystemd(ctx context.Context, a *agent.Agent, log *slog.Logger) {
	notify := func(state string) bool {
		sent, err := daemon.SdNotify(false, state)
		if err != nil {
			log.Warn("cannot notify systemd", "error", err)
		}
		return sent
	}
	if !notify(daemon.SdNotifyReady) {
		return
	}
	meals := make(chan struct{}, 1) // the timer is set again only once this is empty
	timer := alarm.Quiet(func() { meals <- struct{}{} })
	defer timer.Close()
	watchdog, _ := daemon.SdWatchdogEnabled(false) // 0 if there is none
	if watchdog > 0 {
		timer.Set(watchdog / 3)
	}
	for {
		select {
		case <-ctx.Done():
			notify(daemon.SdNotifyStopping)
			return
		case <-a.Changed():
			notify("STATUS=" + a.Snapshot().Summary())
		case <-meals:
			timer.Set(watchdog / 3)
			if err := a.Health(watchdog / 2); err != nil {
				log.Error("leaving the watchdog to restart the agent", "error", err)
			} else {
				notify(daemon.SdNotifyWatchdog)
			}
		}
	}
}
