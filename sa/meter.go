package sa

import (
	"slices"
	"sync"
	"time"
)

// A Result is how one request ended.
type Result uint8

// The results of a request.
const (
	ResultOK Result = iota
	ResultNoRecords
	ResultRejected
	ResultTimeout
	ResultError
)

var resultNames = [...]string{"ok", "no_records", "rejected", "timeout", "error"}

func (r Result) String() string { return resultNames[r] }

// A Drop is the reason why a received datagram was discarded instead of being taken as the answer to a request.
type Drop uint8

// The reasons for dropping a datagram.
const (
	DropForeign   Drop = iota // not an answer to anything that we recently asked
	DropShort                 // cut off before the end of its record
	DropLate                  // its request had timed out
	DropDuplicate             // its request had been answered
)

var dropNames = [...]string{"foreign", "short", "late", "duplicate"}

func (d Drop) String() string { return dropNames[d] }

// latencyBounds are the upper bounds, in seconds, of the buckets of the latency histogram. They cover the range from a
// healthy SA, which answers in 100 µs, to one that is in a heavy sweep.
var latencyBounds = [...]float64{0.0005, 0.002, 0.01, 0.05, 0.25, 1}

// Counts is a snapshot of a Meter's counters. Each retry counts as a request of its own.
type Counts struct {
	Outstanding int                      // the requests that are on the wire now
	Queued      int                      // the requests that now wait because too many are outstanding
	Gets, Sets  [len(resultNames)]uint64 // indexed by Result; a GetTable counts as a Get
	Dropped     [len(dropNames)]uint64   // indexed by Drop

	latencies [len(latencyBounds) + 1]uint64
	seconds   float64
}

// Latency returns a histogram of how long answers took: their number, their
// sum in seconds, and the cumulative count at each upper bound.
func (c *Counts) Latency() (count uint64, sum float64, buckets map[float64]uint64) {
	buckets = make(map[float64]uint64, len(latencyBounds))
	for i, bound := range latencyBounds {
		count += c.latencies[i]
		buckets[bound] = count
	}
	return count + c.latencies[len(latencyBounds)], c.seconds, buckets
}

// A Meter counts one port's requests to the SA, and their results. Successive Clients of the port can share it, so the
// counts outlast a Client. The zero Meter is ready to use.
type Meter struct {
	mu     sync.Mutex
	counts Counts
}

// Read returns the counts so far.
func (m *Meter) Read() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}

func (m *Meter) queued(delta int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Queued += delta
}

func (m *Meter) sent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Outstanding++
}

func (m *Meter) dropped(why Drop) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Dropped[why]++
}

func (m *Meter) ended(method Method, result Result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.counts
	c.Outstanding--
	if method == MethodSet {
		c.Sets[result]++
	} else {
		c.Gets[result]++
	}
}

func (m *Meter) answered(took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	bucket, _ := slices.BinarySearch(latencyBounds[:], took.Seconds())
	m.counts.latencies[bucket]++
	m.counts.seconds += took.Seconds()
}
