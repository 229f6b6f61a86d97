package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
)

const runbooks = "file:///usr/share/doc/ipoib-agent/troubleshooting.md#"

// An alert is all that a person gets.
type alert struct {
	name, labels                  string // the labels as "a=1 b=2", with · for a space in a value
	summary, description, runbook string
}

func (a alert) labelSet() map[string]string {
	set := map[string]string{}
	for pair := range strings.FieldsSeq(a.labels) {
		name, value, _ := strings.Cut(pair, "=")
		set[name] = strings.ReplaceAll(value, "·", " ")
	}
	if set["instance"] != "" {
		set["job"] = "ipoib-agent"
	}
	return set
}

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

// wantAlerts requires the alerts in the last minute. No other may have fired before.
func wantAlerts(t *testing.T, r *recording, want []alert) {
	byName := map[string][]object{}
	for _, a := range want {
		annotations := object{"summary": a.summary, "runbook_url": runbooks + a.runbook}
		if a.description != "" {
			annotations["description"] = a.description
		}
		byName[a.name] = append(byName[a.name], object{"exp_labels": a.labelSet(), "exp_annotations": annotations})
	}
	var atEnd, ever []object
	for name, alerts := range byName {
		atEnd = append(atEnd, object{"alertname": name, "exp_alerts": alerts})
		ever = append(ever, object{"labels": fmt.Sprintf("{alertname=%q}", name), "value": len(alerts)})
	}
	runPromtool(t, r, atEnd, []object{{"expr": `count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1d]))`, "exp_samples": ever}})
}

// runPromtool runs the shipped rules on a recording, and the tests in its last minute.
func runPromtool(t *testing.T, r *recording, alertTests, queryTests []object) {
	var input []object
	for _, series := range slices.Sorted(maps.Keys(r.series)) {
		input = append(input, object{"series": series, "values": strings.Join(r.padded(series), " ")})
	}
	for _, test := range slices.Concat(alertTests, queryTests) {
		test["eval_time"] = fmt.Sprintf("%dm", r.minutes-1)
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
	if out, err := prometheus(t).Command("promtool", "test", "rules", path).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
