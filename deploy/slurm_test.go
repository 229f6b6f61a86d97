package deploy_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// The health check runs under slurmd in internal/test/guest.

// underNHC stands in for NHC, which Debian does not have. As NHC does, it
// evaluates the message, and resumes the node if no check has died.
const underNHC = `
log() { :; }
die() { eval echo drain: "'$2'"; exit "$1"; }
ONLINE_NODE='echo resume'
. slurm/ipoib.nhc
check_ipoib ib0 && eval $ONLINE_NODE`

func TestNHCFunction(t *testing.T) {
	t.Parallel()
	// A step is one run of NHC: what check says, and what is done to the node.
	type step struct{ check, want string }
	const (
		ok       = "0 works in 1 of 1 groups"
		out      = "2 broken ib0: link_down"
		silent   = "3 unknown ib0: sa_timeout"
		drain    = "drain: check_ipoib:  ib0: link_down"
		resume   = "resume"
		nothing  = ""
		aMinute  = "a minute passes"
		aReboot  = "the node boots"
		harmless = "1 works ib0: pcie_degraded"
		doubtful = "1 doubtful ib0: shared_subnet"
		setBack  = "the clock is set back"
	)
	drained := []step{{out, nothing}, {check: aMinute}, {out, drain}}
	for name, steps := range map[string][]step{
		"a warning":                       {{ok, resume}, {harmless, resume}},
		"a restart of the SM":             {{out, nothing}, {out, nothing}, {ok, resume}, {check: aMinute}, {out, nothing}},
		"a restart that hangs":            {{out, nothing}, {check: aMinute}, {silent, nothing}, {check: aMinute}, {silent, nothing}, {out, nothing}},
		"a crash of check":                {{"2 ", nothing}, {check: aMinute}, {"2 ", nothing}},
		"mended":                          slices.Concat(drained, []step{{silent, drain}, {out, drain}, {harmless, resume}, {silent, nothing}}),
		"half mended":                     slices.Concat(drained, []step{{doubtful, drain}, {ok, resume}}),
		"doubtful, and not drained by us": {{doubtful, nothing}, {check: aMinute}, {doubtful, nothing}},
		"a marker in the future":          slices.Concat([]step{{out, nothing}, {check: setBack}}, drained),
		"still broken at boot":            slices.Concat(drained, []step{{check: aReboot}, {silent, nothing}, {out, nothing}}),
		"a name with quotes":              {{out, nothing}, {check: aMinute}, {"2 broken a'$(pwd)': link_down", "drain: check_ipoib:  a$(pwd): link_down"}},
	} {
		bin, state := t.TempDir(), filepath.Join(t.TempDir(), "run")
		standIn := "#!/bin/sh\n[ \"$*\" = 'check --verdict ib0' ] || exit 3\nprintf '%s\\n' \"${CHECK#* }\"\nexit ${CHECK%% *}\n"
		lab.Output(t, exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, bin+"/ipoib-agent", standIn))
		for n, s := range steps {
			switch s.check {
			case aMinute:
				_ = os.Chtimes(state+"/failing", time.Time{}, time.Now().Add(-time.Minute)) // it is absent unless check last failed
			case setBack:
				if err := os.Chtimes(state+"/failing", time.Time{}, time.Now().Add(24*time.Hour)); err != nil {
					t.Fatal(err)
				}
			case aReboot:
				os.RemoveAll(state)
			default:
				nhc := exec.Command("bash", "-c", underNHC)
				nhc.Env = []string{"PATH=" + bin + ":/usr/bin:/bin", "CHECK=" + s.check, "IPOIB_VERDICT=slurm/verdict", "IPOIB_VERDICT_DIR=" + state}
				if got, _ := nhc.CombinedOutput(); strings.TrimSpace(string(got)) != s.want {
					t.Errorf("%s, step %d: got %q, want %q", name, n+1, got, s.want)
				}
			}
		}
	}
}

func TestHealthCheckReportsAWrongArgument(t *testing.T) {
	t.Parallel()
	check := exec.Command("slurm/health-check", "--qiet")
	check.Env = []string{
		"PATH=" + filepath.Dir(lab.Binary(t)) + ":/usr/bin:/bin", "SLURMD_NODENAME=a", "IPOIB_VERDICT_DIR=" + t.TempDir(),
	}
	out, err := check.CombinedOutput()
	wantIn(t, fmt.Sprint(string(out), err), "unknown flag: --qiet", "exit status 1")
}

// scontrol returns a function that runs `scontrol show`. For host lists it asks no daemon.
func scontrol(t *testing.T) func(what, list string) string {
	slurm := debian.Unpack(t, "slurm-client")
	plugins, _ := filepath.Glob(slurm.Path("usr/lib/*/slurm-wlm")) // fails only on a bad pattern
	conf := filepath.Join(t.TempDir(), "slurm.conf")
	lab.WriteFile(t, conf, "ClusterName=lab\nSlurmctldHost=localhost\nPluginDir="+strings.Join(plugins, ":")+"\n")
	return func(what, list string) string {
		t.Helper()
		cmd := slurm.Command("scontrol", "show", what, list)
		cmd.Env = append(cmd.Env, "SLURM_CONF="+conf, "LD_LIBRARY_PATH="+strings.Join(plugins, ":"))
		return strings.TrimSpace(lab.Output(t, cmd))
	}
}

func TestHostListsAreSlurms(t *testing.T) {
	t.Parallel()
	show := scontrol(t)
	wantSame := func(list string, got, want []string) {
		t.Helper()
		set := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
		if !slices.Equal(set(got), set(want)) {
			t.Errorf("%s: got %q, want %q", list, set(got), set(want))
		}
	}
	wantExpanded := func(list string) {
		t.Helper()
		got, err := hostlist.Expand(list)
		if err != nil {
			t.Error(err)
		}
		wantSame(list, got, strings.Fields(show("hostnames", list)))
	}

	for _, typed := range []string{"n[9-11]", "n[098-100]", "n[08-9,1,01]", "n[1-003]", "r[1-2]n[1,5]", "a b,,c", "n0[1-2]", "[1-2]"} {
		wantExpanded(typed)
	}
	formats := []string{"n%d", "n%02d", "n%03d", "gpu-%d", "r1n%d", "r2n%02d", "n%d-ib", "n%d.example.org", "%d", "n1000000000%d"}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		names := []string{"login", "n"}
		for range 1 + random.IntN(120) {
			names = append(names, fmt.Sprintf(formats[random.IntN(len(formats))], []int{0, 95, 995}[random.IntN(3)]+random.IntN(12)))
		}
		ours := hostlist.Fold(names)
		wantSame(ours, strings.Fields(show("hostnames", ours)), names)
		wantExpanded(show("hostlistsorted", strings.Join(names, ",")))
	}
}
