package lab

import (
	"strings"
	"syscall"
)

// QuickFailover is lines for opensm.conf with which a standby takes over in two seconds.
const QuickFailover = "sminfo_polling_timeout 200\npolling_retry_number 10\n"

// AwaitSweep waits for the heavy sweep that cause starts.
func (sm *SM) AwaitSweep(cause func()) {
	sm.tb.Helper()
	sweeps := func() int { return strings.Count(sm.Log(), "SUBNET UP") }
	before := sweeps()
	cause()
	Eventually(sm.tb, "a heavy sweep", func() bool { return sweeps() > before })
}

// Sweep returns once a master has taken in all that happened before, a new
// partitions.conf too. It sweeps twice, since the first sweep to end may have
// begun too early.
func (sm *SM) Sweep() {
	sm.tb.Helper()
	for range 2 {
		sm.AwaitSweep(func() { sm.Signal(syscall.SIGHUP) })
	}
}

// StopStandby stops a standby, and waits for the master to notice.
func (f *Fabric) StopStandby(standby *SM) {
	f.tb.Helper()
	standby.Stop()
	f.SM.Sweep()
}

// FailOver stops the master, and waits for a standby to take its place.
func (f *Fabric) FailOver(standby *SM) {
	f.tb.Helper()
	f.SM.Sweep()
	f.StopSM()
	standby.Await("SUBNET UP")
}
