package plan

import (
	"sort"

	"ipoib-agent/internal/plan/topology"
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
	for rest := part.rated; len(rest) > 0; {
		r := rest[0].Link.Rate
		n := sort.Search(len(rest), func(i int) bool { return rest[i].Link.Rate != r })
		bars, rest = append(bars, bar{r, n}), rest[n:]
	}
	return bars
}

// A gain says that without its slowest ports, the others could have a group at
// a higher rate.
type gain struct {
	slowest, others int
	rate            rate.Rate
}

// gains lists the first few steps up, while the ports to mend are no majority.
func (part *partition) gains() []gain {
	const steps = 3

	var gains []gain
	slowest := 0
	for _, b := range part.histogram() {
		others := len(part.rated) - slowest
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

// lostLanes reports whether a link looks as if it trained with fewer lanes than
// it has. Since HDR, 2x is also what a splitter cable gives, so there it is
// suspect only if most adapters of that speed have 4x.
func (p *Plan) lostLanes(link *topology.Link) bool {
	switch link.Width {
	case 1:
		return true
	case 2:
		whole := rate.Link{Width: 4, Speed: link.Speed}
		return link.Speed < rate.HDR || p.portsByLink[whole] > p.portsByLink[link.Link]
	}
	return false
}
