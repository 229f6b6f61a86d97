package deploy_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
)

// BenchmarkRules has the real Prometheus evaluate the last release's rules and today's,
// on the metrics of 1,250 healthy hosts of eight ports, two of which are watchers.
func BenchmarkRules(b *testing.B) {
	const lastRelease = "9ac104f"
	released := lab.Output(b, exec.Command("git", "show", lastRelease+":deploy/prometheus/rules.yml"))
	current := lab.ReadFile(b, "prometheus/rules.yml")
	b.Run("0.3.0", func(b *testing.B) { benchmarkRules(b, released) })
	b.Run("current", func(b *testing.B) { benchmarkRules(b, current) })
}

func benchmarkRules(b *testing.B, rules string) {
	// One scrape brings all hosts with their past. Its samples have timestamps, so they stay fresh for a while.
	var once sync.Once
	fleet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		once.Do(func() { writeHealthyFleet(w, 1250, 8) })
	}))
	defer fleet.Close()
	server := startPrometheus(b, fmt.Sprintf(`
global: {evaluation_interval: 8s}
rule_files: [rules.yml]
scrape_configs:
  - {job_name: past, honor_labels: true, scrape_interval: 20s, scrape_timeout: 20s, static_configs: [{targets: [%q]}]}
`, fleet.Listener.Addr()), rules)
	server.awaitData(b, "partition:ipoib_agent_safe_rate:bytes_per_second == 25e9")

	read := func(metric string) float64 {
		match := regexp.MustCompile(`(?m)^` + metric + `\S* (\S+)`).FindStringSubmatch(fetch("http://" + string(server) + "/metrics"))
		value, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			b.Fatal(err)
		}
		return value
	}
	awaitEvaluation := func() {
		const ended = "prometheus_rule_group_duration_seconds_count"
		before := read(ended)
		lab.Eventually(b, "an evaluation", func() bool { return read(ended) > before })
	}
	awaitEvaluation()

	const evaluations = 5
	const busy = "prometheus_rule_group_duration_seconds_sum"
	busyBefore := read(busy)
	shortest := time.Hour.Seconds()
	for range evaluations {
		awaitEvaluation()
		shortest = min(shortest, read("prometheus_rule_group_last_duration_seconds"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((read(busy)-busyBefore)/evaluations, "s/evaluation")
	b.ReportMetric(shortest, "s/shortest")

	server.awaitData(b, "absent(ALERTS)")
	if failures := read("prometheus_rule_evaluation_failures_total"); failures > 0 {
		b.Errorf("%v evaluations of a rule failed", failures)
	}
}

// These are the series of a healthy fleet that either set of rules reads.
var (
	seriesOfAHost = []string{
		`up{%s} 1`,
		`ipoib_agent_ports{%s} 8`,
		`ipoib_agent_config_interval_seconds{%s} 300`,
		`ipoib_agent_config_last_reload_successful{%s} 1`,
		`ipoib_agent_last_member_timestamp_seconds{%s} NOW`,
	}
	seriesOfAPort = []string{
		`ipoib_agent_port_info{%s,guid="0x1",subnet_prefix="0xfe80000000000000",sm_lid="1"} 1`,
		`ipoib_agent_port_rate_bytes_per_second{%s} 25e9`,
		`ipoib_agent_port_rate_rank{%s} 18`,
		`ipoib_agent_last_pass_timestamp_seconds{%s} NOW`,
		`ipoib_agent_decision{%s,pkey="0xffff",decision="join",reason="ok"} 1`,
		`ipoib_agent_group_member{%s,pkey="0xffff"} 1`,
		`ipoib_agent_partition_full_member{%s,pkey="0xffff"} 1`,
		`ipoib_agent_min_group_rate_bytes_per_second{%s,pkey="0xffff"} 1.25e9`,
	}
	seriesOfASlowestPort = []string{
		`ipoib_agent_slowest_port_rate_rank{%s} 18`,
		`ipoib_agent_slowest_port_rate_bytes_per_second{%s} 25e9`,
		`ipoib_agent_slowest_port_min_group_rate_bytes_per_second{%s} 1.25e9`,
	}
	seriesOfAWatcher = []string{
		`ipoib_agent_fabric_audit{%s,state="complete"} 1`,
		`ipoib_agent_fabric_interval_seconds{%s} 60`,
		`ipoib_agent_fabric_last_audit_timestamp_seconds{%s} NOW`,
		`ipoib_agent_fabric_unnamed_ports{%s} 0`,
	}
)

// writeHealthyFleet writes a sample for every 30 s. The counter of losses goes back for
// the half hour that the rules read of it, and the other series for two minutes.
func writeHealthyFleet(to io.Writer, hosts, ports int) {
	w := bufio.NewWriter(to)
	defer w.Flush()
	now := time.Now()
	write := func(labels string, samples int, series ...string) {
		for _, format := range series {
			line := strings.Replace(fmt.Sprintf(format, labels), "NOW", fmt.Sprint(now.Unix()), 1)
			for age := samples - 1; age >= 0; age-- {
				fmt.Fprintln(w, line, now.Add(time.Duration(age)*-30*time.Second).UnixMilli())
			}
		}
	}
	for n := range hosts {
		target := targetLabels(fmt.Sprintf("n%d:19315", n)) + `,fabric="main"`
		write(target, 4, seriesOfAHost...)
		const slowest = `,device="mlx5_0",port="1",pkey="0xffff",subnet_prefix="0xfe80000000000000",sm_lid="1"`
		write(target+slowest, 4, seriesOfASlowestPort...)
		for rail := range ports {
			port := fmt.Sprintf(`%s,device="mlx5_%d",port="1"`, target, rail)
			write(port, 4, seriesOfAPort...)
			write(port, 60, `ipoib_agent_membership_losses_total{%s,pkey="0xffff"} 0`)
		}
		if n < 2 {
			write(target, 4, seriesOfAWatcher...)
			for seen := range hosts {
				write(fmt.Sprintf(`%s,host="n%d"`, target, seen), 4, `ipoib_agent_fabric_host_ports{%s} 8`)
			}
		}
	}
}
