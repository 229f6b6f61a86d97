package lab

import (
	"strings"
	"syscall"
)

// QuickFailover is lines for opensm.conf with which a standby takes over in two seconds.
const QuickFailover = "sminfo_polling_timeout 200\npolling_retry_number 10\n"

// AwaitSweep calls cause, which must make OpenSM start a heavy sweep, and waits until a sweep has ended.
func (sm *SM) AwaitSweep(cause func()) {
	sm.tb.Helper()
	sweeps := func() int { return strings.Count(sm.Log(), "SUBNET UP") }
	before := sweeps()
	cause()
	Eventually(sm.tb, "a heavy sweep", func() bool { return sweeps() > before })
}

// Sweep makes a master SM sweep the fabric, and returns once it has seen all earlier changes, including a new
// partitions.conf. It sweeps twice, since the first sweep to end may have begun before the changes.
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
