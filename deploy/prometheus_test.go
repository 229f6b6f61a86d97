// Package deploy_test gives each file that is shipped to the program that reads it.
package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

func prometheus(tb testing.TB) debian.Root { return debian.Unpack(tb, "prometheus") }

func TestRules(t *testing.T) {
	t.Parallel()
	lab.Output(t, prometheus(t).Command("promtool", "check", "config", "prometheus/prometheus.yml"))
	if out, err := prometheus(t).Command("promtool", "test", "rules", "prometheus/rules_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// The agent's own tests hold this file to a real scrape that has every metric.
func TestMetricsPassPromtool(t *testing.T) {
	t.Parallel()
	check := prometheus(t).Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(lab.ReadFile(t, "../agent/testdata/metrics.txt"))
	lab.Output(t, check)
}

func fetch(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// A prometheusServer is the address of a running Prometheus.
type prometheusServer string

func startPrometheus(tb testing.TB, config, rules string, flags ...string) prometheusServer {
	dir, address := tb.TempDir(), lab.FreeAddress(tb)
	lab.WriteFile(tb, dir+"/prometheus.yml", config)
	lab.WriteFile(tb, dir+"/rules.yml", rules)
	lab.Spawn(tb, prometheus(tb).Command("prometheus", append(flags,
		"--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", address)...))
	return prometheusServer(address)
}

func (p prometheusServer) awaitData(tb testing.TB, query string) {
	tb.Helper()
	lab.Eventually(tb, query, func() bool {
		return strings.Contains(fetch(fmt.Sprintf("http://%s/api/v1/query?query=%s", p, url.QueryEscape(query))), `"value":`)
	})
}

// A monitor is the real Prometheus and Alertmanager with the shipped files, in haste.
// It scrapes copies of the daemons' metrics. They change all at once, so that it does
// not matter how long a busy machine keeps one daemon waiting.
type monitor struct {
	prometheusServer
	*alertmanager
	fleet *labFleet
	pages atomic.Pointer[map[string]scrape]
}

func startMonitor(f *labFleet) *monitor {
	m := &monitor{alertmanager: startAlertmanager(f.T), fleet: f}
	m.show()
	copies := httptest.NewServer(m)
	f.Cleanup(copies.Close)

	var targets string
	for name := range f.addresses {
		targets += fmt.Sprintf("      - {targets: [%q], labels: {fabric: main, instance: '%s.Example.org', __metrics_path__: /%s}}\n",
			copies.Listener.Addr(), strings.ToUpper(name), name)
	}
	config := lab.ReadFile(f, "prometheus/prometheus.yml")
	config = regexp.MustCompile(`(?s)      - targets: \["node001.*fabric: main\n`).ReplaceAllLiteralString(config, targets)
	config = strings.NewReplacer("30s", "1s", "localhost:9093", m.address).Replace(config)
	rules := regexp.MustCompile(`for: \w+`).ReplaceAllString(lab.ReadFile(f, "prometheus/rules.yml"), "for: 2s")
	m.prometheusServer = startPrometheus(f, config+"global: {evaluation_interval: 1s}\n", rules)
	return m
}

// show lets Prometheus see the metrics that the fleet has last awaited.
func (m *monitor) show() {
	pages := maps.Clone(m.fleet.scrapes)
	for _, name := range m.fleet.off {
		delete(pages, name)
	}
	m.pages.Store(&pages)
}

var timestamps = regexp.MustCompile(`(?m)^(ipoib_agent_\w+_timestamp_seconds\S*) .*`)

func (m *monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s, isOn := (*m.pages.Load())[strings.TrimPrefix(r.URL.Path, "/")]
	if !isOn {
		http.NotFound(w, r)
		return
	}
	fmt.Fprint(w, timestamps.ReplaceAllString(s.page, fmt.Sprint("$1 ", time.Now().Unix()))) // a copy must not grow old
}

// wantNotified waits for as many notifications as there should have been since the start.
func (m *monitor) wantNotified(want ...string) {
	m.fleet.Helper()
	lab.Eventually(m.fleet, want[len(want)-1], func() bool { return len(m.notifications()) >= len(want) })
	if got := fmt.Sprintf("%q", m.notifications()); got != fmt.Sprintf("%q", want) {
		m.fleet.Fatalf("got the notifications %s, want %q", got, want)
	}
}

// The other situations run in virtual time. These go the whole way, from OpenSM to a receiver.
func TestPrometheusAndAlertmanagerTogether(t *testing.T) {
	t.Parallel()
	f := startLabFleet(t, "n[1-2,31-32]")
	m := startMonitor(f)
	m.awaitData(t, `count(up == 1) == 5 and on () partition:ipoib_agent_safe_rate:bytes_per_second{fabric="main"} == 100e9 / 8`)

	t.Log("a healthy fleet notifies nobody, nor does a host that a scheduler powers off")
	f.Unplug("n33")
	f.off = []string{"n33"}
	f.await(watchers, seesAll, `fabric_host_ports\{host="n33"\} 0`)
	m.show()
	m.awaitData(t, `count_over_time(host:ipoib_agent_up:named{host="n33"}[1h]) - sum_over_time(host:ipoib_agent_up:named[1h]) > 4`)

	t.Log("a pulled cable gives one notification, though its agent and two watchers tell of it")
	f.Unplug("n31")
	f.await([]string{"n31"}, `reason="link_down"\} 1`)
	f.await(watchers, seesAll, `fabric_hosts_missing 1`)
	m.show()
	m.awaitData(t, `ALERTS{alertname="IPoIBHostsMissing", alertstate="firing", host="n31"}`)
	m.wantNotified("NotMember link_down: n31")

	t.Log("the next host gives a new one")
	f.Unplug("n32")
	f.await([]string{"n32"}, `reason="link_down"\} 1`)
	m.show()
	m.wantNotified("NotMember link_down: n31", "NotMember link_down: n[31-32]")
	m.awaitData(t, `ALERTS{alertname="IPoIBNotMember", severity="critical", instance="N32.Example.org"}`)
}

func TestSlowestPortOfAHostDecidesTheSafeRate(t *testing.T) {
	t.Parallel()
	metrics := simulate(t, func(f *fleet, n []*node) {
		n[4].addIB1(f.link("4xQDR"))
		n[5].AddPort(f.link("4xSDR")) // It has no interface, so no group has to admit it.
		n[5].addStorage()
		f.minutesLeft = 2
	})
	const partition = `subnet_prefix="0xfe80000000000000", sm_lid="1", `
	failures := runPromtool(t, metrics, nil, []object{{
		"expr":      "partition:ipoib_agent_slowest_port:bytes_per_second * 8 / 1e9",
		"eval_time": fmt.Sprint(metrics.minutes-1, "m"),
		"exp_samples": []object{
			{"labels": "{" + partition + targetLabels("n4:19315") + `, device="mlx5_1", port="1", pkey="0xffff"}`, "value": 40},
			{"labels": "{" + partition + targetLabels("n5:19315") + `, device="mlx5_0", port="1", pkey="0x8010"}`, "value": 200},
		},
	}})
	if failures != "" {
		t.Error(failures)
	}
}

func TestEveryDashboardQueryHasData(t *testing.T) {
	t.Parallel()
	metrics := simulate(t, func(f *fleet, n []*node) {
		rail := n[3].AddPort(f.link("4xEDR"))
		f.startWatchersOn(fiveHosts+"ports = 2\n[[partition]]\npkey = 0x8021\ntenant = 'acme'\nfull = 'n4'\nipoib = 'none'", "expect_hosts = 'n[1-5]'")
		rail.Train(rate.Link{})
		n[5].unplug()
		n[1].port.Train(f.link("1xEDR"))
		reload(expectStorage)(n[2])
		n[3].SetInterface(ib0, 2044, "datagram")
		n[4].hook(hooks{port: func(p *mcast.Port) { p.SMLID = 9 }})
	})
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(lab.ReadFile(t, "grafana/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("no panels: %v", err)
	}
	// The fleet has all that the counters count, so their fallback to 0 is left out.
	fill := strings.NewReplacer("$pkey", "0xffff", "$__rate_interval", "5m", " or vector(0)", "")
	var queries []object
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, object{
				"expr":        "group((" + fill.Replace(target.Expr) + ") >= 0)",
				"eval_time":   fmt.Sprint(metrics.minutes-1, "m"),
				"exp_samples": []object{{"labels": "{}", "value": 1}},
			})
		}
	}
	if failures := runPromtool(t, metrics, nil, queries); failures != "" {
		t.Error(failures)
	}
}
