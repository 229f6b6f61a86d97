// Package alarm has a timer that lets an idle process sleep.
//
// Linux ends a long epoll_wait up to 0.1% late. From the moment that a Go timer
// is due until then, the runtime's monitor wakes every 20 µs: some fifty times
// for each expiry, on a core that a job wants. A timerfd is only I/O to it.
package alarm

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Timer calls a function once each time that it is set.
type Timer interface {
	// Set replaces the delay. A call that was already under way may still come.
	Set(time.Duration)
	// Close ends the Timer's use.
	Close()
}

// Runtime returns a Timer of Go's own, which also follows virtual time.
func Runtime(ring func()) Timer {
	t := time.AfterFunc(time.Hour, ring)
	t.Stop()
	return runtimeTimer{t}
}

type runtimeTimer struct{ timer *time.Timer }

func (t runtimeTimer) Set(d time.Duration) { t.timer.Reset(d) }
func (t runtimeTimer) Close()              { t.timer.Stop() }

// Quiet returns a timerfd, or Go's own timer if descriptors have run out.
func Quiet(ring func()) Timer {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return Runtime(ring)
	}
	t := timerfd{fd, os.NewFile(uintptr(fd), "timerfd")}
	go func() {
		var expiries [8]byte
		for {
			if _, err := t.file.Read(expiries[:]); err != nil {
				return
			}
			ring()
		}
	}()
	return t
}

type timerfd struct {
	fd   int
	file *os.File
}

func (t timerfd) Set(d time.Duration) {
	// Zero would disarm it. With a sound descriptor and delay, the call cannot fail.
	_ = unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(d, 1)))}, nil)
	// The runtime would also wake for each timeout that the work just done has
	// stopped or put off. Moving a timer forward makes it sweep those out now.
	time.AfterFunc(time.Hour, func() {}).Reset(0)
}

func (t timerfd) Close() { t.file.Close() }
