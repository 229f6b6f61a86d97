package watch

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// series collects the Prometheus samples of one audit. An unknown value gets no sample, rather than a zero. It is a map
// so that each series occurs only once, because Prometheus rejects a whole scrape that has a duplicate.
type series map[seriesID]*sample

type seriesID struct {
	desc   *prometheus.Desc
	labels string
}

type sample struct {
	kind   prometheus.ValueType
	value  float64
	labels []string
}

func (s series) sample(desc *prometheus.Desc, labels []string) *sample {
	id := seriesID{desc, strings.Join(labels, "\x00")}
	if s[id] == nil {
		s[id] = &sample{kind: prometheus.GaugeValue, labels: labels}
	}
	return s[id]
}

// set gives a gauge its value.
func (s series) set(desc *prometheus.Desc, value float64, labels ...string) {
	s.sample(desc, labels).value = value
}

// add adds to a gauge, which starts at 0.
func (s series) add(desc *prometheus.Desc, n int, labels ...string) {
	s.sample(desc, labels).value += float64(n)
}

// setCounter gives a counter its value.
func (s series) setCounter(desc *prometheus.Desc, n int, labels ...string) {
	*s.sample(desc, labels) = sample{kind: prometheus.CounterValue, value: float64(n), labels: labels}
}

// addLargest takes a count for each switch name. It adds a gauge for each of the 20 switches with the largest counts.
// If there are more switches, one more gauge, labelled "(others)", has the sum of their counts.
func (s series) addLargest(desc *prometheus.Desc, bySwitch map[string]int) {
	const mostNamed = 20
	largestFirst := func(a, b string) int { return cmp.Or(bySwitch[b]-bySwitch[a], cmp.Compare(a, b)) }
	for n, name := range slices.SortedFunc(maps.Keys(bySwitch), largestFirst) {
		if n < mostNamed {
			s.add(desc, bySwitch[name], name)
		} else {
			s.add(desc, bySwitch[name], "(others)")
		}
	}
}

func (s series) metrics() []prometheus.Metric {
	metrics := make([]prometheus.Metric, 0, len(s))
	for id, sample := range s {
		metrics = append(metrics, prometheus.MustNewConstMetric(id.desc, sample.kind, sample.value, sample.labels...))
	}
	return metrics
}
