package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A release is named by its commit, as is its folder in testdata.
type release string

const (
	v010 release = "2555838"
	v020 release = "56dbde8"
	v030 release = "9ac104f"
)

const checkout = "../../.."

func (r release) file(name string) string { return "testdata/" + string(r) + "/" + name }

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	for _, r := range []release{v010, v020, v030} {
		t.Run(string(r), func(t *testing.T) { test(t, r) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// call runs this checkout's binary, and requires an exit code.
func call(t *testing.T, code int, args ...string) string {
	t.Helper()
	return finish(t, code, exec.Command(lab.Binary(t), args...))
}

func finish(t *testing.T, code int, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if got := cmd.ProcessState.ExitCode(); got != code {
		t.Fatalf("%q: want exit code %d; got %v and:\n%s%s", cmd.Args[1:], code, err, out, &stderr)
	}
	return string(out)
}

// leaves returns each plain value of a JSON text by its path, such as ".groups[0].port".
func leaves(t *testing.T, text string) map[string]any {
	t.Helper()
	found := make(map[string]any)
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, child := range value {
				walk(path+"."+key, child)
			}
		case []any:
			for n, child := range value {
				walk(fmt.Sprintf("%s[%d]", path, n), child)
			}
		case nil:
		default:
			found[path] = value
		}
	}
	var root any
	must(t, json.Unmarshal([]byte(text), &root))
	walk("", root)
	return found
}

// prose matches the fields for people, which may be reworded.
var prose = regexp.MustCompile(`\.(summary|message|hint|notes\[\d+\])$`)

// wantKept requires all that a fixture has. New fields are welcome.
func wantKept(t *testing.T, fixture, now string) {
	t.Helper()
	released, got := leaves(t, lab.ReadFile(t, fixture)), leaves(t, now)
	for _, path := range slices.Sorted(maps.Keys(released)) {
		if was, is := released[path], got[path]; reflect.TypeOf(was) != reflect.TypeOf(is) || was != is && !prose.MatchString(path) {
			t.Errorf("%s: %s was %#v, and is %#v", fixture, path, was, is)
		}
	}
}

func TestHoldRecordIsRead(t *testing.T) {
	tree := sysfs.New(t)
	dir := tree.Adapter("mlx5_0").Port("100 Gb/sec (4X EDR)").GUID(0x0002c90300001281).Interface("ib0", sa.DefaultPKey)
	tree.Write(dir+"/ifindex", "4")
	tree.Write(dir+"/flags", "0x1002")
	tree.Write("run/ipoib-agent/held.json", lab.ReadFile(t, v010.file("held.json")))
	tree.Write("config.toml", "enforce = true")

	out := call(t, 3, "check", "--json", "--root", tree.Root, "--config", tree.Root+"/config.toml")
	if leaves(t, out)[".groups[0].held"] != true {
		t.Errorf("ib0 is not known to be held:\n%s", out)
	}
}

// Every field that a release printed is still printed, under its name and with its type.
func TestStatusJSON(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		var snapshot agent.Snapshot
		must(t, json.Unmarshal([]byte(lab.ReadFile(t, r.file("status.json"))), &snapshot))
		var now strings.Builder
		must(t, snapshot.WriteJSON(&now))
		wantKept(t, r.file("status.json"), now.String())
	})
}

func TestPlanJSON(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		wantKept(t, r.file("plan.json"), call(t, 2, "plan", "--json", "--topology", r.file("fabric.topo"), "--partitions", r.file("partitions.conf")))
	})
}

func TestFabricJSON(t *testing.T) {
	t.Parallel()
	fabric := lab.Start(t, lab.Spec{
		Hosts:      []lab.Host{{Name: "n1", Link: "4xEDR"}, {Name: "n2", Link: "4xQDR"}, {Name: "n3", Link: "1xEDR"}, {Name: "n4", Link: "4xEDR"}},
		Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;",
	})
	for _, node := range []string{"n1", "n2"} {
		finish(t, 0, fabric.Agent(node, "run", "--once", "--config", os.DevNull))
	}
	wantKept(t, v020.file("fabric.json"), finish(t, 2, fabric.Agent("n1", "fabric", "--json", "--config", os.DevNull,
		"--pkey", "0xffff", "--rate", "100", "--partitions", v020.file("fabric.conf"))))
}

// The release saw this group, and then the SM lost its rule. The file's times
// are those of the simulated clock.
func TestRememberedGroupComesBack(t *testing.T) {
	state := t.TempDir()
	lab.WriteFile(t, state+"/groups.json", lab.ReadFile(t, v020.file("groups.json")))
	link, err := rate.ParseLink("4xEDR")
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		fabric := memsa.New()
		fabric.StartSM(1)
		host := fabric.AddHost()
		host.AddPort(link).AddInterface("ib0", sa.DefaultPKey)
		agent.New(config.Default(), agent.Options{Host: host, StateDir: state}).RunOnce(t.Context())

		g := fabric.Record(sa.DefaultPKey)
		got := sa.Member{Rate: g.Rate, MTU: g.MTU, QKey: g.QKey, SL: g.SL, TClass: g.TClass, FlowLabel: g.FlowLabel, HopLimit: g.HopLimit}
		if seen := (sa.Member{Rate: 7, MTU: 3, QKey: 0x1234, SL: 2, TClass: 8, FlowLabel: 5, HopLimit: 1}); got != seen {
			t.Errorf("the group was %+v, and is %+v", seen, got)
		}
	})
}

// Silences, routes and dashboards are written against these names.
func TestAlertsAndRecordedSeries(t *testing.T) {
	rules := lab.ReadFile(t, checkout+"/deploy/prometheus/rules.yml")
	for name := range strings.Lines(lab.ReadFile(t, v030.file("rules.txt"))) {
		if !strings.Contains(rules, "- "+name) {
			t.Errorf("no longer there: %s", name)
		}
	}
}

// flagInHelp matches "-h, --help" and "--config FILE" at the start of a line.
var flagInHelp = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[a-z-]+)( \w)?`)

func TestCommandsAndFlags(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		for line := range strings.Lines(lab.ReadFile(t, r.file("flags.txt"))) {
			n := strings.Index(line, " -")
			command, released := strings.Fields(line[:n]), flagInHelp.FindStringSubmatch(line[n:])
			help := call(t, 0, append(command[1:], "--help")...)
			same := func(now []string) bool {
				return strings.HasSuffix(now[1], released[1]) && (now[2] == "") == (released[2] == "") // both take a value, or neither
			}
			if !strings.Contains(help, "  "+line[:n]) || !slices.ContainsFunc(flagInHelp.FindAllStringSubmatch(help, -1), same) {
				t.Errorf("no longer there: %s", line)
			}
		}
	})
}

// metricShapes returns each metric of a scrape as "name type [labels]".
func metricShapes(t *testing.T, path string) (shapes []string) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(lab.ReadFile(t, path)))
	must(t, err)
	for name, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		shapes = append(shapes, fmt.Sprint(name, " ", family.GetType(), " ", labels))
	}
	return shapes
}

// A test of package agent keeps its golden file equal to a real scrape. That
// file can be rewritten with -update, and the fixture cannot.
func TestMetrics(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		now := metricShapes(t, checkout+"/agent/testdata/metrics.txt")
		for _, released := range metricShapes(t, r.file("metrics.txt")) {
			if !slices.Contains(now, released) {
				t.Errorf("no longer there: %s", released)
			}
		}
	})
}
