package lab

import "syscall"

// QuickFailover is lines for opensm.conf with which a standby takes over in two seconds.
const QuickFailover = "sminfo_polling_timeout 200\npolling_retry_number 10\n"

// Sweep returns once a master has taken in all that happened before, a new
// partitions.conf too. The first sweep to end may have begun too early.
func (sm *SM) Sweep() {
	sm.tb.Helper()
	for range 2 {
		sm.AwaitSweep(func() { sm.Signal(syscall.SIGHUP) })
	}
}

// A dying SM swallows packets, and ibsim never times those out. The other SM would
// wait for ever, so in these two it sleeps meanwhile.

// StopStandby stops a standby, and waits for the master to notice.
func (f *Fabric) StopStandby(standby *SM) {
	f.tb.Helper()
	f.SM.Sweep()
	f.SM.Signal(syscall.SIGSTOP)
	standby.Stop()
	f.SM.Signal(syscall.SIGCONT)
	f.SM.Sweep()
}

// FailOver stops the master, and waits for a standby to take its place.
func (f *Fabric) FailOver(standby *SM) {
	f.tb.Helper()
	f.SM.Sweep()
	standby.Signal(syscall.SIGSTOP)
	f.Run("standby", "sminfo", "--timeout", "10000") // the standby's last poll is answered before this
	f.StopSM()
	standby.Signal(syscall.SIGCONT)
	standby.Await("SUBNET UP")
}
