package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
)

type object = map[string]any

// A recording is what Prometheus would hold, had it scraped once a minute.
type recording struct {
	minutes int
	series  map[string][]string // the values of each, minute by minute
}

func newRecording() *recording { return &recording{series: map[string][]string{}} }

// keepPage adds a target's metrics to the present minute. They were read at a time on the target's clock.
func (r *recording) keepPage(t *testing.T, target, page string, read time.Time) {
	r.keep("up{"+target+"}", "1")
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		space := strings.LastIndex(line, " ")
		name, labels, _ := strings.Cut(strings.TrimSuffix(line[:space], "}"), "{")
		value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
		if err != nil {
			t.Fatal(err)
		}
		if strings.HasSuffix(name, "_timestamp_seconds") {
			value += float64(60*int64(r.minutes) - read.Unix()) // promtool's clock is 0 at the first scrape
		}
		r.keep(name+"{"+target+","+labels+"}", strconv.FormatFloat(value, 'f', -1, 64))
	}
}

func (r *recording) keep(series, value string) {
	r.series[series] = append(r.padded(series), value)
}

// padded returns a series up to the present minute. It is stale where a scrape did not have it.
func (r *recording) padded(series string) []string {
	values := r.series[series]
	for len(values) < r.minutes {
		values = append(values, "stale")
	}
	return values
}

// An alert has the shape in which Alertmanager takes it and passes it on.
type alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// A timeline has the alerts that fire in each minute.
type timeline [][]alert

func alertNames(t *testing.T) []string {
	var names []string
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(lab.ReadFile(t, "prometheus/rules.yml"), -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// alerts runs the rules on the recording. promtool has no command that prints alerts.
// So it is told to expect none, and its complaints say which it found.
func (r *recording) alerts(t *testing.T) timeline {
	var tests []object
	for _, name := range alertNames(t) {
		for minute := range r.minutes {
			tests = append(tests, object{"alertname": name, "eval_time": fmt.Sprint(minute, "m")})
		}
	}
	complaints := runPromtool(t, r, tests, nil)
	if strings.Contains(complaints, "err:") || complaints != "" && !strings.Contains(complaints, "Labels:") {
		t.Fatal(complaints)
	}

	alerts := make(timeline, r.minutes)
	var minute int
	for line := range strings.Lines(complaints) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "alertname: "):
			_, when, _ := strings.Cut(strings.TrimSuffix(line, ","), "time: ")
			since, err := time.ParseDuration(when)
			if err != nil {
				t.Fatal(err)
			}
			minute = int(since.Minutes())
		case strings.HasPrefix(line, "Labels:"):
			alerts[minute] = append(alerts[minute], alert{Labels: parsePairs(line)})
		case strings.HasPrefix(line, "Annotations:"):
			alerts[minute][len(alerts[minute])-1].Annotations = parsePairs(line)
		}
	}
	return alerts
}

var quotedPair = regexp.MustCompile(`(\w+)=("(?:[^"\\]|\\.)*")`)

func parsePairs(line string) map[string]string {
	pairs := map[string]string{}
	for _, match := range quotedPair.FindAllStringSubmatch(line, -1) {
		pairs[match[1]], _ = strconv.Unquote(match[2]) // the pattern admits only quoted text
	}
	return pairs
}

// runPromtool runs the shipped rules on a recording, and returns what the tests print if they fail.
func runPromtool(t *testing.T, r *recording, alertTests, queryTests []object) (failures string) {
	var input []object
	for _, series := range slices.Sorted(maps.Keys(r.series)) {
		input = append(input, object{"series": series, "values": strings.Join(r.padded(series), " ")})
	}
	rules, err := filepath.Abs("prometheus/rules.yml")
	if err != nil {
		t.Fatal(err)
	}
	file, err := json.Marshal(object{"rule_files": []string{rules}, "tests": []object{{
		"interval": "1m", "input_series": input, "alert_rule_test": alertTests, "promql_expr_test": queryTests,
	}}})
	if err != nil {
		t.Fatal(err)
	}
	path := t.TempDir() + "/test.yml" // JSON is YAML too
	lab.WriteFile(t, path, string(file))
	out, err := prometheus(t).Command("promtool", "test", "rules", path).CombinedOutput()
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%s%v", out, err)
}
