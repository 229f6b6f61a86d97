package agent

import (
	"math/rand/v2"
	"time"
)

// Every host of a cluster runs this code against one SM, often starting in the
// same second. What is here keeps them from asking together.

// within returns a random duration below limit, or 0.
func within(limit time.Duration) time.Duration { return rand.N(max(limit, 1)) }

// A backoff spaces the probes of something that does not answer.
type backoff struct{ pause time.Duration }

// next returns a pause that doubles from 0.1 s to 4 s. A spread tells of a
// fleet, whose quick first probes would come in a wave, so it skips those; one
// above 8 s tells of a fleet for which even 4 s is too often.
func (b *backoff) next(spread time.Duration) time.Duration {
	b.pause = min(max(2*b.pause, 100*time.Millisecond, spread), max(4*time.Second, spread/2))
	return b.pause - within(b.pause/2)
}

// A rhythm is the time of a port's next regular pass.
type rhythm struct {
	next   time.Time
	shorts int // gaps still to be halved
}

// newRhythm puts the passes anywhere in the interval with equal chance, though
// no gap is less than half of one: the first gap picks a place in one half, and
// the second picks the half.
func newRhythm(now time.Time, interval time.Duration) rhythm {
	return rhythm{now.Add(interval - within(interval/2)), rand.IntN(2)}
}

// beat reports whether a pass is due, and if so moves on to the next.
func (r *rhythm) beat(now time.Time, interval time.Duration) bool {
	if now.Before(r.next) {
		return false
	}
	jitter := min(interval/10, time.Second)
	r.next = now.Add(interval>>r.shorts - jitter + within(2*jitter))
	r.shorts = 0
	return true
}

// glance returns how soon to read a port again that has been in trouble for so
// long. The kernel sends no event when a port without carrier becomes Active,
// retrains or gains a P_Key. This costs the SA nothing.
func glance(trouble time.Duration) time.Duration {
	return min(max(trouble/100, 250*time.Millisecond), 4*time.Second)
}

// earliest returns the earlier time, where zero means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
