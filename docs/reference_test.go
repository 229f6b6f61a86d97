package docs

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/changes"
)

// source returns the Go files of a package, without its tests.
func source(t *testing.T, dir string) string {
	t.Helper()
	files, _ := filepath.Glob("../" + dir + "/*.go") // it fails only on a bad pattern
	return read(t, slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") })...)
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
	findings := find(t, `(?s)// The codes of findings(.*?)\n\)`, reach)[0]
	wantMentioned(t, "reach.md", find(t, `= "(\w+)"`, findings))
}

func TestReasonsAndDifferencesOfFabric(t *testing.T) {
	audit := source(t, "internal/fabric/judge/audit")
	reasons := find(t, `Reason += "(\w+)"`, audit+source(t, "internal/fabric/subnet"))
	neverShown := func(reason string) bool { return reason == "not_found_joined" }
	wantMentioned(t, "fabric.md", slices.DeleteFunc(reasons, neverShown))
	wantMentioned(t, "formats.md", find(t, `(?:\.addf\([\w.]+, |\.addPorts\([\w.]+, |differs\()"(\w+)"`, audit))
}

func TestKindsOfChange(t *testing.T) {
	var kinds []string
	for _, kind := range changes.Kinds {
		kinds = append(kinds, string(kind))
	}
	wantSame(t, column(t, 0, section(t, "history.md", "Compare with a snapshot")), kinds)
}

func TestMetricsAndAlerts(t *testing.T) {
	rules := read(t, "../deploy/prometheus/rules.yml")
	names := slices.Concat(
		find(t, `alert: (\w+)`, rules),
		find(t, `# TYPE ipoib_agent_(\w+)`, read(t, "../agent/testdata/metrics.txt")),
		find(t, `= (?:describe|ofPort|ofGroup)\("(\w+)"`, source(t, "agent")),
		find(t, `"ipoib_agent_(\w+)"`, source(t, "cmd/ipoib-agent")),
	)
	for _, name := range find(t, `= describe\("(\w+)"`, source(t, "internal/fabric/watch")) {
		names = append(names, "fabric_"+name)
	}
	recorded := find(t, `record: (\S+)`, rules) // most are only steps toward an alert
	listed := slices.DeleteFunc(column(t, 0, read(t, "metrics.md")), func(name string) bool {
		return strings.HasPrefix(name, "/") || slices.Contains(recorded, name)
	})
	wantSame(t, listed, names)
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

func TestJSONFields(t *testing.T) {
	code := read(t, "../internal/fabric/judge/changes/changes.go")
	for _, dir := range []string{"agent", "mcast", "internal/fabric/judge/reach", "internal/fabric/judge/audit", "internal/fabric/judge/plan"} {
		code += source(t, dir)
	}
	fields, text := find(t, `json:"(\w+)`, code), section(t, "formats.md", "JSON")
	words := func(quoted []string) []string { return find(t, `(\w+)`, strings.Join(quoted, " ")) }
	mentioned := words(find(t, "`([^`]+)`", text))
	for _, field := range fields {
		if !slices.Contains(mentioned, field) {
			t.Errorf("formats.md does not have the field %s", field)
		}
	}
	for _, field := range words(column(t, 0, text)) {
		if !slices.Contains(fields, field) {
			t.Errorf("no JSON has the field %s", field)
		}
	}
}

func TestEveryPackageIsListed(t *testing.T) {
	dirs, _ := filepath.Glob("../internal/*") // it fails only on a bad pattern
	wantMentioned(t, "architecture.md", find(t, `\.\./(\S+)`, strings.Join(dirs, " ")))
}
