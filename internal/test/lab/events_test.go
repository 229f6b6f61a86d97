package lab_test

import (
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
)

func TestSweepEndsThoughAStandbyDiesWithItsQuestion(t *testing.T) {
	f := lab.Start(t, lab.Spec{})
	standby := f.StartStandby()
	f.SM.Sweep()

	standby.Signal(syscall.SIGSTOP)
	f.Console("Verbose 1")
	f.SM.AwaitSweep(func() {
		f.SM.Signal(syscall.SIGHUP)
		f.AwaitSimulator("attr 0x20 mod 0x0) reached host standby")
		standby.Process.Stop(syscall.SIGKILL)
	})
}
