package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"ipoib-agent/agent"
)

// informSystemd keeps the status line of the systemd unit up to date, and sends systemd's watchdog its keep-alive
// messages for as long as the agent is not stuck. Outside systemd it does nothing.
//
// It reports the unit as ready at once, since the subnet manager may be absent for hours, and a boot must not wait for
// it.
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
	watchdog, _ := daemon.SdWatchdogEnabled(false) // 0 if there is none
	// Without a watchdog the period is 0, for which time.Tick returns a channel that never receives.
	watchdogTick := time.Tick(watchdog / 3)
	for {
		select {
		case <-ctx.Done():
			notify(daemon.SdNotifyStopping)
			return
		case <-a.Changed():
			notify("STATUS=" + a.Snapshot().Summary())
		case <-watchdogTick:
			if err := a.Health(watchdog / 2); err != nil {
				log.Error("leaving the watchdog to restart the agent", "error", err)
			} else {
				notify(daemon.SdNotifyWatchdog)
			}
		}
	}
}
