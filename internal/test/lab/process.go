package lab

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Process is a program that runs beside a test, and ends with it.
type Process struct {
	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}

	mu  sync.Mutex
	log bytes.Buffer
}

// Spawn starts cmd and collects what it prints, which is shown if the test fails.
func Spawn(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := &Process{tb: tb, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(tb, cmd.Start())
	go func() {
		_ = cmd.Wait() // the exit status is read later from cmd.ProcessState
		close(p.exited)
	}()
	tb.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if log := p.Log(); tb.Failed() && log != "" {
			tb.Logf("%s ended with:\n%s", filepath.Base(cmd.Path), tail(log))
		}
	})
	return p
}

// Write appends the program's output to the text that Log returns.
func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(b)
}

// Log returns all that the program has printed.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the program has already ended. After SIGSTOP it
// waits for every thread to stop: on a busy machine, some go on for a while.
func (p *Process) Signal(sig syscall.Signal) {
	err := p.cmd.Process.Signal(sig)
	if err == nil && sig == syscall.SIGSTOP {
		_ = unix.Waitid(unix.P_PID, p.PID(), new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
}

// Stop sends a signal, waits for the program to end, and returns its exit code, or -1 if a signal killed it. If the
// program does not end in time, Stop kills it and fails the test.
func (p *Process) Stop(sig syscall.Signal) int {
	p.tb.Helper()
	p.Signal(sig)
	if !p.endsWithin(patience) {
		p.tb.Errorf("%s did not end on %s", filepath.Base(p.cmd.Path), unix.SignalName(sig))
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *Process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// tail returns as much of a log as is worth showing when a test fails.
func tail(log string) string { return log[max(0, len(log)-4000):] }
