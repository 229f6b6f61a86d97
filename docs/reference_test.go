package docs

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
)

// sourceFiles returns the paths of a package's Go files, without its tests.
func sourceFiles(dir string) []string {
	files, _ := filepath.Glob("../" + dir + "/*.go") // it fails only on a bad pattern
	return slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") })
}

func source(t *testing.T, dir string) string {
	t.Helper()
	return read(t, sourceFiles(dir)...)
}

// section returns the text under a heading of the second level.
func section(t *testing.T, page, heading string) string {
	t.Helper()
	return find(t, "(?s)\n## "+heading+"\n(.*?)(?:\n## |$)", read(t, page))[0]
}

// column returns the names in one column of the tables of a text, from 0.
func column(t *testing.T, n int, text string) []string {
	t.Helper()
	cells := find(t, `(?m)^\|`+strings.Repeat(`[^|\n]*\|`, n)+`([^|\n]*)\|`, text)
	return find(t, "`([^`]+)`", strings.Join(cells, " "))
}

func wantMentioned(t *testing.T, page string, names []string) {
	t.Helper()
	text := read(t, page)
	for _, name := range names {
		if !strings.Contains(text, "`"+name+"`") {
			t.Errorf("%s does not have %s", page, name)
		}
	}
}

func wantSame(t *testing.T, listed, exist []string) {
	t.Helper()
	for _, name := range exist {
		if !slices.Contains(listed, name) {
			t.Errorf("the manual does not list %s", name)
		}
	}
	for _, name := range listed {
		if !slices.Contains(exist, name) {
			t.Errorf("the manual lists %s, which does not exist", name)
		}
	}
}

func TestReasonsAndWarningsOfAHost(t *testing.T) {
	mcast := source(t, "mcast")
	reasons, warnings := find(t, `Reason += "(\w+)"`, mcast), find(t, `WarningCode += "(\w+)"`, mcast)
	wantSame(t, find(t, `### (.*)`, section(t, "troubleshooting.md", "Reasons")), reasons)
	wantSame(t, find(t, `### (.*)`, section(t, "troubleshooting.md", "Warnings")), warnings)
	wantSame(t, append(column(t, 1, section(t, "decisions.md", "The table")), "no_device"), reasons)
	wantSame(t, column(t, 1, section(t, "decisions.md", "Warnings")), warnings)
}

func TestLayersAndReasonsOfReach(t *testing.T) {
	reach, table := source(t, "internal/fabric/judge/reach"), section(t, "reach.md", "The layers")
	wantSame(t, column(t, 0, table), find(t, `Layer += "(\w+)"`, reach))
	reasons := find(t, `Reason += "(\w+)"`, reach+source(t, "internal/fabric/subnet"))
	wantSame(t, append(column(t, 1, table), "unknown", "not_in_partition"), append(reasons, "port_too_slow", "mtu_too_small", "send_queue_stuck", "parent_down"))
	findings := find(t, `(?s)// These are the codes of the report.s findings(.*?)\n\)`, reach)[0]
	wantMentioned(t, "reach.md", find(t, `= "(\w+)"`, findings))
}

func TestReasonsAndDifferencesOfFabric(t *testing.T) {
	audit := source(t, "internal/fabric/judge/audit")
	reasons := find(t, `Reason += "(\w+)"`, audit+source(t, "internal/fabric/subnet"))
	neverShown := func(reason string) bool { return reason == "not_found_joined" }
	wantMentioned(t, "fabric.md", slices.DeleteFunc(reasons, neverShown))
	wantMentioned(t, "formats.md", find(t, `(?:\.addf\([\w.]+, |\.addPorts\([\w.]+, |differs\()"(\w+)"`, audit))
}

func TestFindingsOfFabric(t *testing.T) {
	audit := source(t, "internal/fabric/judge/audit")
	codes := find(t, `(?:\.say\(|\.sayCount\(|\{Code: |sinceIsLater = )"(\w+)"`, audit)
	ofTheModel := []string{string(subnet.NoGroup), string(subnet.Absent), string(subnet.NotInPartition)}
	table := find(t, "(?s)\n### The findings of fabric\n(.*?)\n##", read(t, "formats.md"))[0]
	wantSame(t, column(t, 0, table), append(codes, ofTheModel...))
}

func TestKindsOfChange(t *testing.T) {
	var kinds []string
	for _, kind := range changes.Kinds {
		kinds = append(kinds, string(kind))
	}
	wantSame(t, column(t, 0, section(t, "history.md", "The kinds of change")), kinds)
}

// A series is written as "name{label,label}", with its labels sorted.
func series(name string, labels ...string) string {
	return name + "{" + strings.Join(slices.Sorted(slices.Values(labels)), ",") + "}"
}

// declaredSeries returns the series that a package describes with the help of one function.
func declaredSeries(t *testing.T, dir, function, prefix string) []string {
	t.Helper()
	var all []string
	for _, arguments := range find(t, `= `+function+`\(((?:\s*"[^"]*",?)+)\)`, source(t, dir)) {
		words := find(t, `"([^"]*)"`, arguments)
		name, labels := words[0], words[2:]
		all = append(all, series(prefix+name, labels...))
	}
	return all
}

// listedSeries returns the series in the tables under a heading of metrics.md.
func listedSeries(t *testing.T, heading string) []string {
	t.Helper()
	var all []string
	for _, row := range find(t, "(?m)^\\| (`[^|]*\\|[^|]*)\\|", section(t, "metrics.md", heading)) {
		names, labels, _ := strings.Cut(row, "|")
		for _, name := range find(t, "`(\\w+)`", names) {
			all = append(all, series(name, matches("`(\\w+)`", labels)...))
		}
	}
	return all
}

func TestMetrics(t *testing.T) {
	wantSame(t, listedSeries(t, "Of a group"), declaredSeries(t, "agent", "ofGroup", ""))

	// The names of the PCIe series are put together at run time, so they come from a real scrape.
	ofPort := declaredSeries(t, "agent", "ofPort", "")
	for _, name := range find(t, `ipoib_agent_(pcie_\w+)\{device="\w+",hop="[^"]+",port="\d+"\}`, read(t, "../agent/testdata/metrics.txt")) {
		ofPort = append(ofPort, series(name, "hop"))
	}
	wantSame(t, listedSeries(t, "Of a port"), ofPort)

	ofAgent := declaredSeries(t, "agent", "describe", "")
	for _, name := range find(t, `"ipoib_agent_(\w+)"`, source(t, "cmd/ipoib-agent")) {
		ofAgent = append(ofAgent, series(name))
	}
	wantSame(t, listedSeries(t, "Of the agent"), ofAgent)

	wantSame(t, listedSeries(t, "Of the fabric"), declaredSeries(t, "internal/fabric/watch", "describe", "fabric_"))
}

func TestAlerts(t *testing.T) {
	rules := read(t, "../deploy/prometheus/rules.yml")
	alerts := section(t, "alerts.md", "From the agents") + section(t, "alerts.md", "From the watchers")
	wantSame(t, column(t, 0, alerts), find(t, `alert: (\w+)`, rules))
	wantSame(t, column(t, 0, section(t, "alerts.md", "Recorded series")), find(t, `record: (partition:\S+)`, rules))
}

// A key that is like no other makes the reader list those that it knows.
func TestKeys(t *testing.T) {
	var keys []string
	var visit func(header, prefix string)
	visit = func(header, prefix string) {
		_, err := config.Parse("", strings.NewReader(header+"\n"+strings.Repeat("z", 40)+" = 1"))
		if err == nil {
			t.Fatal("an unknown key was accepted")
		}
		for key := range strings.SplitSeq(find(t, `allowed here are (.*)`, err.Error())[0], ", ") {
			switch key {
			case "sa", "fabric", "metrics":
				visit("["+key+"]", key+".")
			case "group", "expect":
				visit("[["+key+"]]", "")
			default:
				keys = append(keys, prefix+key)
			}
		}
	}
	visit("", "")
	wantSame(t, column(t, 0, read(t, "configuration.md")), keys)
}

func TestEveryPackageIsListed(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "../cmd/ipoib-agent")
	packages := find(t, `(?m)^ipoib-agent/(\S+)`, lab.Output(t, list))
	listed := column(t, 0, section(t, "architecture.md", "The folders"))
	wantSame(t, without(listed, "internal/test", "deploy", "docs", "bench"), packages)
}

func TestEveryBenchmarkIsListed(t *testing.T) {
	var benchmarks []string
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, "_test.go") {
			benchmarks = append(benchmarks, matches(`(?m)^func (Benchmark\w+)`, read(t, path))...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	wantSame(t, find(t, "`(Benchmark\\w+)`", read(t, "performance.md")), benchmarks)
}
