package plan

import (
	"sort"

	"ipoib-agent/rate"
)

// A bar is one row of the rate histogram: a link rate, and how many members of the partition have it.
type bar struct {
	rate  rate.Rate
	ports int
}

// histogram counts the members by rate, slowest first.
func (part *partition) histogram() []bar {
	var bars []bar
	for rest := part.members.Rated(); len(rest) > 0; {
		r := rest[0].Link.Rate
		n := sort.Search(len(rest), func(i int) bool { return rest[i].Link.Rate != r })
		bars = append(bars, bar{r, n})
		rest = rest[n:]
	}
	return bars
}

// A gain says that a partition's group could have a higher rate if the partition's slowest ports were left out.
type gain struct {
	slowest, others int
	rate            rate.Rate
}

// gains lists up to three higher rates that the group could have without its slowest ports. It stops when more than
// half of the ports would have to be left out.
func (part *partition) gains() []gain {
	const steps = 3

	if part.partial {
		return nil
	}
	var gains []gain
	slowest := 0
	for _, b := range part.histogram() {
		others := len(part.members.Rated()) - slowest
		if slowest > others || len(gains) == steps {
			break
		}
		if slowest > 0 {
			gains = append(gains, gain{slowest, others, b.rate})
		}
		slowest += b.ports
	}
	return gains
}
