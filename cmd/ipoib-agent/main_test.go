package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/agent"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
)

// A result is what a command printed, and its exit code.
type result struct {
	*testing.T
	stdout, stderr string
	code           int
}

// call runs a command line in this process.
func call(t *testing.T, args ...string) result {
	var stdout, stderr bytes.Buffer
	code := execute(args, strings.NewReader(""), &stdout, &stderr)
	return result{t, stdout.String(), stderr.String(), code}
}

// finish runs a command of the built binary to its end.
func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Error(err)
	}
	return result{t, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// want requires an exit code and some phrases, however the lines are wrapped.
func (r result) want(code int, phrases ...string) result {
	r.Helper()
	all := strings.Join(strings.Fields(r.stdout+r.stderr), " ")
	if r.code != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(all, p) }) {
		r.Fatalf("want exit code %d and %q; got %d and:\n%s%s", code, phrases, r.code, r.stdout, r.stderr)
	}
	return r
}

func (r result) entries() []agent.Entry {
	r.Helper()
	var s agent.Snapshot
	if err := json.Unmarshal([]byte(r.stdout), &s); err != nil {
		r.Fatalf("%v in:\n%s%s", err, r.stdout, r.stderr)
	}
	return s.Groups
}

// decided requires an exit code and the outline of every entry, and returns the last.
func (r result) decided(code int, outlines ...string) agent.Entry {
	r.Helper()
	entries := r.entries()
	if got := outlinesOf(entries); r.code != code || !slices.Equal(got, outlines) {
		r.Fatalf("want exit code %d and %q; got %d and %q in:\n%s%s", code, outlines, r.code, got, r.stdout, r.stderr)
	}
	return entries[len(entries)-1]
}

// outlinesOf gives each entry without its prose: "ib0 refuse port_too_slow out".
func outlinesOf(entries []agent.Entry) (outlines []string) {
	for _, e := range entries {
		words := []string{e.Name(), string(e.Action), string(e.Reason)}
		if e.Member != nil {
			words = append(words, map[bool]string{true: "in", false: "out"}[e.In()])
		}
		for _, w := range e.Warnings {
			words = append(words, w.Code)
		}
		outlines = append(outlines, strings.Join(words, " "))
	}
	return outlines
}

func writeConfig(tb testing.TB, content string) string {
	path := filepath.Join(tb.TempDir(), "config.toml")
	lab.WriteFile(tb, path, content)
	return path
}

func TestBadUsageIsUnknown(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0")
	for want, args := range map[string][]string{
		"give the folder above it": {"check", "--root", tree.Root + "/sys"},
		"Did you mean this?":       {"chek"},
		"see ipoib-agent check":    {"check", "--jsno"},
		"--json needs --once":      {"run", "--json"},
		"is not a folder":          {"check", "--root", "/no/such/folder"},
		"no such file":             {"check", "--config", "/no/such/file"},
		"--ibsim is empty":         {"run", "--once", "--ibsim", ""},
		"or --ibsim, not both":     {"check", "--root", "/", "--ibsim", "a"},
		"name the file once":       {"check-config", "a", "--config", "b"},
		`\x1b[2J: no such file`:    {"check-config", "\x1b[2J"},
		"plan needs --topology":    {"plan"},
		"rate code 7 is 40 Gb/s":   {"rates", "7"},
		`"99" is not a rate code`:  {"rates", "rate=99"},
	} {
		if r := call(t, args...).want(3, want); r.stdout != "" {
			t.Errorf("%q printed a result: %s", args, r.stdout)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	call(t, "--version").want(0, "ipoib-agent version ")
	for _, cmd := range rootCommand().Commands() {
		for line := range strings.Lines(call(t, cmd.Name(), "--help").want(0, "Usage: ipoib-agent "+cmd.Name()).stdout) {
			if len(line) > 81 {
				t.Errorf("too wide in the help of %s: %s", cmd.Name(), line)
			}
		}
	}
}

func TestManPageHasEveryCommandAndFlag(t *testing.T) {
	source := lab.ReadFile(t, "../../deploy/ipoib-agent.8")
	page := strings.NewReplacer(`\-`, "-", `.BI "`, ".B ").Replace(source)
	for _, cmd := range rootCommand().Commands() {
		for _, name := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.Flags().FlagUsages(), -1), ".B "+cmd.Name()) {
			if !strings.Contains(page, name) {
				t.Errorf("the man page does not have %s", name)
			}
		}
	}
}

func TestRates(t *testing.T) {
	call(t, "rates").want(0, "2.5 2 1X SDR", "30 4 12X SDR 25 15 1X EDR", "1600 25 8X XDR")
	call(t, "rates", "56", "Gb/sec", "(4X", "FDR)").want(0, "56 Gb/s is rate code 12")
	call(t, "rates", "rate=7").want(0, "40 Gb/s is rate code 7")
	call(t, "rates", "10").want(0, "10 Gb/s is rate code 3", "rate=10 is 120 Gb/s")
}

func TestCheckConfig(t *testing.T) {
	call(t, "check-config", writeConfig(t, "min_group_rate = 'EDR'")).want(0, "is valid: min_group_rate 100 Gb/s")
	call(t, "check-config", writeConfig(t, "min_group_rate = 7")).want(3, "config.toml: line 1: min_group_rate:", "rate code 7 is 40 Gb/s")
	call(t, "check-config", writeConfig(t, "interval = 30\ncreat = 1")).want(3, "has no unit", "did you mean create?")
	call(t, "check-config", writeConfig(t, "[metrics]\nweb_config_file = '/no/web.yml'")).want(3, "config.toml: metrics.web_config_file: /no/web.yml")
}
