// Package deploy_test gives each file that is shipped to the program that reads it.
package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
)

func prometheus(t *testing.T) debian.Root { return debian.Unpack(t, "prometheus") }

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

// startPrometheus runs the shipped configuration, in haste, and returns its address.
func startPrometheus(t *testing.T, targets []string) string {
	dir, address := t.TempDir(), lab.FreeAddress(t)
	config := strings.NewReplacer("30s", "500ms", "node001:19315", targets[0], "node002:19315", targets[1]).Replace(lab.ReadFile(t, "prometheus/prometheus.yml"))
	lab.WriteFile(t, dir+"/prometheus.yml", config+"global: {evaluation_interval: 500ms}\n")
	lab.WriteFile(t, dir+"/rules.yml", regexp.MustCompile(`for: \w+`).ReplaceAllString(lab.ReadFile(t, "prometheus/rules.yml"), "for: 1s"))
	lab.Spawn(t, prometheus(t).Command("prometheus",
		"--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", address))
	return address
}

func TestRefusalFiresItsAlertInPrometheus(t *testing.T) {
	t.Parallel()
	hosts := []lab.Host{{Name: "fast", Link: "4xEDR"}, {Name: "slow", Link: "1xQDR"}}
	fabric := lab.Start(t, lab.Spec{Hosts: hosts, Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=limited, SELF=full;"})
	var targets []string
	for _, h := range hosts {
		config, address := filepath.Join(t.TempDir(), "config.toml"), lab.FreeAddress(t)
		lab.WriteFile(t, config, fmt.Sprintf("interval = '1s'\nstatus_socket = ''\nmetrics.listen = %q", address))
		lab.Spawn(t, fabric.Agent(h.Name, "run", "--config", config))
		targets = append(targets, address)
	}
	server := startPrometheus(t, targets)
	awaitData := func(query string) {
		t.Helper()
		lab.Eventually(t, query, func() bool {
			return regexp.MustCompile(`"value":\[[0-9.]+,"[0-9]`).MatchString(fetch("http://" + server + "/api/v1/query?query=" + url.QueryEscape(query)))
		})
	}
	awaitData(fmt.Sprintf(`ALERTS{alertname="IPoIBRefused", alertstate="firing", severity="critical", reason="port_too_slow", instance=%q}`, targets[1]))
	awaitData(`partition:ipoib_agent_safe_rate:bytes_per_second{fabric="main"} == 10e9 / 8`)
	awaitData(fmt.Sprintf(`absent(ALERTS{instance=%q})`, targets[0]))
}

func TestEveryDashboardQueryHasData(t *testing.T) {
	t.Parallel()
	metrics := simulate(t, func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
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
			queries = append(queries, object{"expr": "group((" + fill.Replace(target.Expr) + ") >= 0)", "exp_samples": []object{{"labels": "{}", "value": 1}}})
		}
	}
	runPromtool(t, metrics, nil, queries)
}
