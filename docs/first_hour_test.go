package docs

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// startPrometheus runs the real Prometheus with the shipped rules, in haste, and returns its address.
func startPrometheus(t *testing.T, config string) string {
	dir, address := t.TempDir(), lab.FreeAddress(t)
	rules := regexp.MustCompile(`for: \w+`).ReplaceAllString(read(t, "../deploy/prometheus/rules.yml"), "for: 1s")
	lab.WriteFile(t, filepath.Join(dir, "rules.yml"), rules)
	lab.WriteFile(t, filepath.Join(dir, "prometheus.yml"), config+"global: {scrape_interval: 1s, evaluation_interval: 1s}\n")
	lab.Spawn(t, debian.Unpack(t, "prometheus").Command("prometheus",
		"--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"),
		"--web.listen-address", address))
	return address
}

func TestTheFirstHourOnOpenSM(t *testing.T) {
	t.Parallel()
	page := read(t, "first-hour.md")
	shell, files, shown := blocks(t, "sh", page), blocks(t, "toml expect", page), blocks(t, "text", page)
	if len(shell) != 7 || len(files) != 2 || len(shown) != 4 {
		t.Fatalf("the page has %d commands, %d expect files and %d outputs, and this test knows 7, 2 and 4",
			len(shell), len(files), len(shown))
	}
	look, learn, judge, start, drill, ask, endDrill := shell[0], shell[1], shell[2], shell[3], shell[4], shell[5], shell[6]
	learnt, edited := files[0], files[1]
	verdicts, report, logLine, alert := shown[0], shown[1], shown[2], shown[3]

	cluster := lab.Rails{Hosts: 16, Rails: 4}.Build()
	cluster.Adapter("sm", 0).Description = "mgmt1 mlx5_0"
	cluster.Adapter("standby", 0).Description = "mgmt2 mlx5_0"
	loose := cluster.Adapter("gpu003", 2)
	fabric := lab.Start(t, lab.Spec{Net: cluster.Net(), NoSM: true})
	fabric.Unplug(loose.Node)
	fabric.StartSM()
	plugged := slices.DeleteFunc(slices.Clone(cluster.Adapters), func(a *lab.Adapter) bool { return a == loose })
	fabric.Join(sa.DefaultPKey, plugged...)
	s := newSite(t, fabric)

	s.want(look, 0, verdicts)

	s.run(learn, 0)
	file := s.run("cat expect.toml", 0)
	if !strings.Contains(file, learnt) {
		t.Fatalf("the page shows another file than this:\n%s", file)
	}
	s.write("expect.toml", strings.Replace(file, learnt, edited, 1))
	s.want(judge, 2, report)
	fabric.Replug(loose.Node)
	fabric.SM.Sweep()
	fabric.Join(sa.DefaultPKey, loose)
	s.run(judge, 0)

	// Under the simulator, a host has the name of its node. The test does the work of systemctl.
	metrics := lab.FreeAddress(t)
	settings := strings.Replace(s.local(blocks(t, "toml", page)[0]), `"mgmt1"`, `"sm"`, 1)
	s.write("config.toml", fmt.Sprintf("status_socket = ''\nmetrics.listen = %q\n%s", metrics, settings))
	s.want(start, 0, "systemctl enable")
	daemon := lab.Spawn(t, fabric.Agent("sm", "run", "--config", filepath.Join(s.dir, "config.toml")))
	reloadAfter := func(example string) {
		t.Helper()
		s.want(example, 0, "systemctl reload")
		daemon.Signal(syscall.SIGHUP)
	}

	prometheus := startPrometheus(t, strings.Replace(blocks(t, "yaml", page)[0], "mgmt1:19315", metrics, 1))
	words := strings.Fields(strings.NewReplacer("localhost:9090", prometheus, "'", "").Replace(ask))
	promtool := func(args ...string) string {
		// It fails until Prometheus has started.
		answer, _ := debian.Unpack(t, "prometheus").Command(words[0], args...).Output()
		return strings.TrimSpace(string(answer))
	}
	query := func(expression string) string { return promtool("query", "instant", "http://"+prometheus, expression) }
	lab.Eventually(t, "a whole audit in Prometheus", func() bool {
		return query(`ipoib_agent_fabric_audit{state="complete"} == 1 unless on () ALERTS`) != ""
	})

	reloadAfter(drill)
	lab.Eventually(t, "the line in the log", func() bool { return missingLine(daemon.Log(), logLine) == "" })
	lab.Eventually(t, "the alert", func() bool { return missingLine(promtool(words[1:]...), alert) == "" })

	reloadAfter(endDrill)
	lab.Eventually(t, "the end of all alerts", func() bool { return query("absent(ALERTS)") != "" })
}
