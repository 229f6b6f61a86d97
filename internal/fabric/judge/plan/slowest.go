package plan

import (
	"sort"

	"ipoib-agent/rate"
)

// A bar is the members that run at one rate.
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

// gains lists the next few higher rates, as long as most ports could reach them.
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
