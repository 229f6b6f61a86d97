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
	passAt  time.Time // when the next round of SA requests (a pass) starts; zero if no group needs one
	running bool      // a round of SA requests is under way
	silent  bool      // the SA did not answer the last round of requests, so the next has only one query
	backoff backoff

	// recovering is true after the SA was silent or the port's state changed, until the SA has answered a round of
	// requests that was more than a single test query.
	recovering bool

	regularAt time.Time
	halveNext bool // the next gap between the periodic queries of all groups is only half an interval

	portPoll, tablePoll poll
}

// A nextAsk says when the SA is next to be queried about one group, apart from the periodic query of all groups.
type nextAsk struct {
	waiting bool      // the SA is to be queried about the group in the next round of requests
	at      time.Time // when the SA is to be queried about the group; zero if no time is set
}

// work says what is due at one moment: reading the port's state, reading its P_Key table, or a round of SA requests.
type work struct{ readPort, readTable, pass bool }

func newSchedule(r random) schedule { return schedule{random: r, groups: make(map[sa.PKey]*nextAsk)} }

// configure sets the time between periodic queries of the SA (interval) and the longest random delay before other
// queries (spread). It also plans to query the SA about every group soon.
func (s *schedule) configure(now time.Time, interval, spread time.Duration) {
	if interval != s.interval {
		// Each host queries the SA about all its groups once per interval. These queries should be spread evenly over
		// the interval across a cluster, but no host should make two of them less than half an interval apart. So the
		// first comes after a random time between a half and a whole interval. On a random half of the hosts, the
		// second then follows after only half an interval.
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

// include adds a group to those about which the SA is queried periodically. If the group is new, it also
// plans a query soon.
func (s *schedule) include(now time.Time, pkey sa.PKey) {
	if s.groups[pkey] == nil {
		s.groups[pkey] = new(nextAsk)
		s.askSoon(now, pkey)
	}
}

// exclude ends the queries to the SA about a group.
func (s *schedule) exclude(pkey sa.PKey) { delete(s.groups, pkey) }

// askSoon adds a group to the next round of SA requests. If no round is planned yet, it plans one after a random delay
// of at most spread.
func (s *schedule) askSoon(now time.Time, pkey sa.PKey) {
	if t := s.groups[pkey]; t != nil {
		t.waiting = true
		if s.passAt.IsZero() {
			s.passAt = now.Add(s.random(now, s.spread))
		}
	}
}

// askAt plans a query to the SA about a group for an exact time. It adds no random delay.
func (s *schedule) askAt(at time.Time, pkey sa.PKey) {
	if t := s.groups[pkey]; t != nil {
		t.at = at
	}
}

// portChanged forgets all groups, and cancels their planned queries, the polling of the port and the backoff. It is
// called when the port's state has changed, since they were planned for the old state. The time of the next periodic
// query stays as it is.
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

// due returns which readings of the port are due at the time now, and whether a round of SA requests is. It also moves
// the schedule on, so each reading is returned only once.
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
			// The next round of SA requests starts at once, unless it is a retry that is already planned because the SA
			// did not answer. A retry keeps its random time, so that the cluster's hosts do not all retry together.
			if s.passAt.IsZero() || s.backoff == (backoff{}) {
				s.passAt = now
			}
		}
	}
	w := work{pass: s.passIsDue(now)}
	// The P_Key table is read again before a round of SA requests, since a join or create must not use an outdated
	// table. If the SA did not answer the last round, the next round is a single query and joins nothing. Then only the
	// port's state is read, for the LID of the subnet manager, which may have moved.
	w.readTable = s.tablePoll.take(now) || regular || w.pass && !s.silent
	w.readPort = s.portPoll.take(now) || w.readTable || w.pass
	return w
}

func (s *schedule) passIsDue(now time.Time) bool {
	return !s.running && reached(s.passAt, now) && s.anyWaiting()
}

// start notes that a round of SA requests begins, and returns the P_Keys of its groups. probe is true if the SA was
// silent last time, so that only one query is to be sent.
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

// finish notes that a round of SA requests has ended. If the SA could not be reached, it plans the next round after a
// pause that grows with each failure.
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

// longestGap is the longest time between two of a host's periodic queries of the SA.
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

// needsSA reports whether the umad device should stay open: requests to the SA are under way, or a silent SA is soon to
// be tried again.
func (s *schedule) needsSA() bool { return s.running || s.silent && s.anyWaiting() }

// idle reports whether no request to the SA is under way, and no group is waiting for one.
func (s *schedule) idle() bool { return !s.running && !s.anyWaiting() }

func (s *schedule) anyWaiting() bool {
	for _, t := range s.groups {
		if t.waiting {
			return true
		}
	}
	return false
}

// A trouble says whether the port's state (inPort) or its P_Key table (inTable) must be polled to see that a fault has
// ended. The kernel sends no event when a port without carrier becomes Active, retrains or gains a P_Key.
type trouble struct{ inPort, inTable bool }

// planReads sets when the port's state and its P_Key table are next polled, or stops the polling of whichever t does
// not name. The pauses grow with the age of the fault, and with the number of the host's ports. It also cancels the
// planned round of SA requests if no group is waiting for it.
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
	// Reading each slot of the P_Key table costs a call to the adapter's firmware. So the pause is as long as the fault
	// has lasted, which doubles it at each reading.
	s.tablePoll.plan(now, t.inTable, func(age time.Duration) time.Duration {
		return min(max(age, shortest), longestTablePause)
	})
}

// next returns the time at which the worker must next read the port or query the SA. The planned start of a round of SA
// requests counts only if mayStart is true and no round is under way.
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
