package agent

import (
	"slices"
	"time"

	"ipoib-agent/sa"
)

// A schedule decides when a worker reads its port and when it asks the SA. It is
// told what happened and what time it is, and does no I/O.
//
// Every host of a cluster runs this against one SM, and they often start in the
// same second. The random delays here keep them from asking together.
type schedule struct {
	random           random
	interval, spread time.Duration

	groups  map[sa.PKey]*nextAsk
	passAt  time.Time // when the next pass starts; zero unless a group is waiting for one
	running bool      // a pass is under way
	silent  bool      // the last pass got no answer, so the next pass asks only one question
	backoff backoff

	recovering bool // the SA was silent, or the port changed, since the last whole pass

	regularAt time.Time
	halveNext bool // the next gap between regular passes is only half an interval

	portPoll, tablePoll poll
}

// A nextAsk is when a group is next to be asked about, apart from the regular pass.
type nextAsk struct {
	waiting bool      // the group is in the next pass
	at      time.Time // the group is to be asked about at this time; zero if there is none
}

// work says which readings are due at one moment, and whether a pass is.
type work struct{ readPort, readTable, pass bool }

func newSchedule(r random) schedule { return schedule{random: r, groups: make(map[sa.PKey]*nextAsk)} }

// configure takes in a new configuration, under which every group is asked about again.
func (s *schedule) configure(now time.Time, interval, spread time.Duration) {
	if interval != s.interval {
		// The regular passes of a cluster's hosts should be spread evenly over the interval, but no host should make
		// two of them less than half an interval apart. So the first pass comes after a random time between a half
		// and a whole interval. On a random half of the hosts, the second pass then follows after only half an
		// interval.
		s.regularAt = now.Add(interval - s.random(now, interval/2))
		s.halveNext = s.random(now, 2) == 1
	}
	if spread != s.spread && !s.passAt.IsZero() {
		s.passAt = earliest(s.passAt, now.Add(s.random(now, spread)))
	}
	s.interval = interval
	s.spread = spread
	for pkey := range s.groups {
		s.askSoon(now, pkey)
	}
}

// include makes a group one that is asked about. A new one is asked about soon.
func (s *schedule) include(now time.Time, pkey sa.PKey) {
	if s.groups[pkey] == nil {
		s.groups[pkey] = new(nextAsk)
		s.askSoon(now, pkey)
	}
}

// exclude stops asking about a group.
func (s *schedule) exclude(pkey sa.PKey) { delete(s.groups, pkey) }

// askSoon puts a group in the next pass. That pass starts after a random time of at most spread.
func (s *schedule) askSoon(now time.Time, pkey sa.PKey) {
	if t := s.groups[pkey]; t != nil {
		t.waiting = true
		if s.passAt.IsZero() {
			s.passAt = now.Add(s.random(now, s.spread))
		}
	}
}

// askAt plans a question about a group for an exact time. It adds no random delay.
func (s *schedule) askAt(at time.Time, pkey sa.PKey) {
	if t := s.groups[pkey]; t != nil {
		t.at = at
	}
}

// portChanged drops all plans, since they were made for the port as it was.
func (s *schedule) portChanged() {
	clear(s.groups)
	s.passAt = time.Time{}
	s.running = false
	s.silent = false
	s.recovering = true
	s.backoff = backoff{}
	s.portPoll = poll{}
	s.tablePoll = poll{}
}

// due returns the work for now.
func (s *schedule) due(now time.Time) work {
	regular := reached(s.regularAt, now)
	if regular {
		gap := s.interval
		jitter := s.jitter()
		if s.halveNext {
			gap /= 2
			s.halveNext = false
		}
		s.regularAt = now.Add(gap - jitter + s.random(now, 2*jitter))
	}
	for _, t := range s.groups {
		timed := reached(t.at, now)
		if timed {
			t.at = time.Time{}
		}
		if regular || timed {
			t.waiting = true
			// While the schedule backs off from a silent SA, the pass keeps its planned time. So the retries of
			// the cluster's hosts stay spread out.
			if s.passAt.IsZero() || s.backoff == (backoff{}) {
				s.passAt = now
			}
		}
	}
	w := work{pass: s.passIsDue(now)}
	// Before a pass, the P_Key table is read again, since a Set must rest on fresh facts. After a silence of the SA,
	// the pass is only a probe and sends no Set. It then needs only the port to be read, for the SM's LID, in case
	// the SM has moved.
	w.readTable = s.tablePoll.take(now) || regular || w.pass && !s.silent
	w.readPort = s.portPoll.take(now) || w.readTable || w.pass
	return w
}

func (s *schedule) passIsDue(now time.Time) bool {
	return !s.running && reached(s.passAt, now) && s.anyWaiting()
}

// start returns the groups of the pass that begins now, and whether it is only a probe.
func (s *schedule) start(now time.Time) (keys []sa.PKey, probe bool) {
	for pkey, t := range s.groups {
		if t.waiting {
			keys = append(keys, pkey)
			t.waiting = false
		}
	}
	// A pass asks only about its first group until the SA has answered. That group is chosen at random, so that an SA
	// that ignores the requests about one group does not block the others for good.
	slices.Sort(keys)
	first := s.random(now, time.Duration(len(keys)))
	keys[0], keys[first] = keys[first], keys[0]

	s.running = true
	s.passAt = time.Time{}
	return keys, s.silent
}

// finish ends the pass. If the SA could not be reached, the next one backs off.
func (s *schedule) finish(now time.Time, unreachable bool) {
	if unreachable {
		s.passAt = now.Add(s.backoff.next(now, s.spread, s.random))
	} else if !s.silent {
		s.backoff = backoff{}
	}
	s.running = false
	s.recovering = unreachable || s.silent
	s.silent = unreachable
}

func (s *schedule) jitter() time.Duration { return min(s.interval/10, time.Second) }

// longestGap is the time within which every host makes a regular pass.
func (s *schedule) longestGap() time.Duration { return s.interval + s.jitter() }

// headStart is how long this host waits before it creates a missing group with new values, so that a host that would
// restore the old values can be first. The wait is longer after the SA has been silent, since such hosts may still be
// backing off.
func (s *schedule) headStart() time.Duration {
	if s.recovering {
		return longestBackoff(s.spread) + s.spread
	}
	return s.spread
}

// needsSA reports whether a pass is under way, or a silent SA is soon to be probed again.
func (s *schedule) needsSA() bool { return s.running || s.silent && s.anyWaiting() }

// idle reports whether nothing is being asked, or waits to be.
func (s *schedule) idle() bool { return !s.running && !s.anyWaiting() }

func (s *schedule) anyWaiting() bool {
	for _, t := range s.groups {
		if t.waiting {
			return true
		}
	}
	return false
}

// A trouble says what must be read again to see that a fault has ended. The kernel sends no
// event when a port without carrier becomes Active, retrains or gains a P_Key.
type trouble struct{ inPort, inTable bool }

// planReads sets when a port in trouble is next read. On a host of many ports, each is read less often.
func (s *schedule) planReads(now time.Time, t trouble, ports int) {
	if !s.anyWaiting() {
		s.passAt = time.Time{}
	}
	const (
		longestPortPause  = 4 * time.Second
		longestTablePause = 30 * time.Second
	)
	shortest := min(max(250*time.Millisecond, time.Duration(ports)*25*time.Millisecond), longestPortPause)
	s.portPoll.plan(now, t.inPort, func(age time.Duration) time.Duration {
		return min(max(age/100, shortest), longestPortPause)
	})
	// Each slot of the table is a call to the adapter's firmware, so this pause doubles.
	s.tablePoll.plan(now, t.inTable, func(age time.Duration) time.Duration {
		return min(max(age, shortest), longestTablePause)
	})
}

// next returns the time at which the worker next has something to do. The time of a planned pass is considered
// only if mayStart is true and no pass is under way.
func (s *schedule) next(mayStart bool) time.Time {
	next := earliest(s.regularAt, s.portPoll.at, s.tablePoll.at)
	if mayStart && !s.running {
		next = earliest(next, s.passAt)
	}
	for _, t := range s.groups {
		next = earliest(next, t.at)
	}
	return next
}
