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

// lacks returns the first line of an example that an output does not have, however either is
// wrapped. An ellipsis stands for any text. The result is empty if the output has all lines.
func lacks(output, example string) string {
	unwrap := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for line := range strings.Lines(example) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(unwrap(line)), "…", ".*")
		pattern = strings.NewReplacer(" .*", ".*", ".* ", ".*").Replace(pattern)
		if !regexp.MustCompile(pattern).MatchString(unwrap(output)) {
			return line
		}
	}
	return ""
}

func wantShown(t *testing.T, output, example string) {
	t.Helper()
	if line := lacks(output, example); line != "" {
		t.Fatalf("the page shows %q, but the output is\n%s", line, output)
	}
}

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
	fabric.Join(sa.DefaultPKey, slices.DeleteFunc(slices.Clone(cluster.Adapters), func(a *lab.Adapter) bool { return a == loose })...)
	c := cloud{t, fabric, fabric.Command("sm", "sminfo").Dir}
	c.write("config.toml", "")

	wantShown(t, c.run(look, 0), verdicts)

	c.run(learn, 0)
	file := c.run("cat expect.toml", 0)
	if !strings.Contains(file, learnt) {
		t.Fatalf("the page shows another file than this:\n%s", file)
	}
	c.write("expect.toml", strings.Replace(file, learnt, edited, 1))
	wantShown(t, c.run(judge, 2), report)
	fabric.Replug(loose.Node)
	fabric.SM.Sweep()
	fabric.Join(sa.DefaultPKey, loose)
	c.run(judge, 0)

	// Under the simulator, a host has the name of its node. The test does the work of systemctl.
	metrics := lab.FreeAddress(t)
	settings := strings.Replace(c.local(blocks(t, "toml", page)[0]), `"mgmt1"`, `"sm"`, 1)
	c.write("config.toml", fmt.Sprintf("status_socket = ''\nmetrics.listen = %q\n%s", metrics, settings))
	const systemctl = `systemctl() { echo "systemctl $1"; }` + "\n"
	wantShown(t, c.run(systemctl+strings.Replace(start, "ipoib-agent check-config", `"$agent" check-config config.toml`, 1), 0), "systemctl enable")
	daemon := lab.Spawn(t, fabric.Agent("sm", "run", "--config", filepath.Join(c.dir, "config.toml")))
	reloadAfter := func(example string) {
		t.Helper()
		wantShown(t, c.run(systemctl+example, 0), "systemctl reload")
		daemon.Signal(syscall.SIGHUP)
	}

	prometheus := startPrometheus(t, strings.Replace(blocks(t, "yaml", page)[0], "mgmt1:19315", metrics, 1))
	words := strings.Fields(strings.NewReplacer("localhost:9090", prometheus, "'", "").Replace(ask))
	promtool := func(args ...string) string {
		answer, _ := debian.Unpack(t, "prometheus").Command(words[0], args...).Output() // it fails until Prometheus has started
		return strings.TrimSpace(string(answer))
	}
	query := func(expression string) string { return promtool("query", "instant", "http://"+prometheus, expression) }
	lab.Eventually(t, "a whole audit in Prometheus", func() bool {
		return query(`ipoib_agent_fabric_audit{state="complete"} == 1 unless on () ALERTS`) != ""
	})

	reloadAfter(drill)
	lab.Eventually(t, "the line in the log", func() bool { return lacks(daemon.Log(), logLine) == "" })
	lab.Eventually(t, "the alert", func() bool { return lacks(promtool(words[1:]...), alert) == "" })

	reloadAfter(endDrill)
	lab.Eventually(t, "the end of all alerts", func() bool { return query("absent(ALERTS)") != "" })
}
