package agent

import (
	"sync/atomic"
	"time"
)

// A signal wakes one goroutine. Raising it never blocks. If it is raised several times
// before the goroutine looks, the goroutine wakes once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A stopwatch shows other goroutines how long a step has been running.
type stopwatch struct{ since atomic.Pointer[time.Time] }

func (s *stopwatch) start() { s.since.Store(new(time.Now())) }

func (s *stopwatch) stop() { s.since.Store(nil) }

func (s *stopwatch) elapsed() time.Duration {
	if since := s.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}
