package agent

import (
	"hash/fnv"
	"math/rand/v2"
	"time"
)

// A random returns a duration from 0 to just below limit, or 0 if limit is 0.
type random func(now time.Time, limit time.Duration) time.Duration

// seededRandom returns a source of random delays whose result depends only on seed, owner, the time and the limit, and
// not on earlier calls. So the order in which goroutines run cannot change the delays.
func seededRandom(seed uint64, owner string) random {
	hash := fnv.New64a()
	hash.Write([]byte(owner))
	seed ^= hash.Sum64()
	return func(now time.Time, limit time.Duration) time.Duration {
		source := rand.NewPCG(seed+uint64(limit), uint64(now.UnixNano()))
		return time.Duration(rand.New(source).Int64N(int64(max(limit, 1))))
	}
}

// A backoff gives the growing pauses between tries at something that does not answer.
type backoff struct{ pause time.Duration }

// next returns the pause before the next try, less a random part of up to half. The pause starts at 0.1 s or at spread,
// whichever is longer, so that the first retries of a cluster's hosts do not come together. It then doubles at each
// call. It is never above 4 s or half of spread, whichever is longer, not even at the first call.
func (b *backoff) next(now time.Time, spread time.Duration, r random) time.Duration {
	b.pause = min(max(2*b.pause, 100*time.Millisecond, spread), longestBackoff(spread))
	return b.pause - r(now, b.pause/2)
}

func longestBackoff(spread time.Duration) time.Duration { return max(4*time.Second, spread/2) }

// A poll says when to read a port again, for as long as that port has a fault.
type poll struct{ since, at time.Time }

// plan sets the time at which the port is next read, unless one is set. The function pause gives the delay, from how
// long the fault has lasted. If troubled is false, polling stops.
func (p *poll) plan(now time.Time, troubled bool, pause func(age time.Duration) time.Duration) {
	if !troubled {
		*p = poll{}
		return
	}
	if p.since.IsZero() {
		p.since = now
	}
	if p.at.IsZero() {
		p.at = now.Add(pause(now.Sub(p.since)))
	}
}

// take reports whether it is time to read the port again. If so, it clears the planned time, so that plan can set the
// next one.
func (p *poll) take(now time.Time) bool {
	due := reached(p.at, now)
	if due {
		p.at = time.Time{}
	}
	return due
}

// In this package, a zero time.Time as a deadline or a planned time means "never".

func reached(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
