package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// startWatcher runs the daemon on n1. The settings may hold tables.
func (r rack) startWatcher(d *running, settings string) {
	d.configure("", "[fabric]", "watchers = ['n1']", "interval = '1s'", "expect_hosts = 'n[1-2,31-32]'", settings)
	d.start(r.Agent("n1", "run", "--state-dir", d.dir))
}

// A watcherAt is the address of a daemon's metrics.
type watcherAt string

// value returns that of one series of the fabric, or "".
func (address watcherAt) value(series string) string {
	_, rest, _ := strings.Cut(get(http.DefaultClient, "http://"+string(address)+"/metrics"), "\nipoib_agent_fabric_"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (address watcherAt) await(tb testing.TB, lines ...string) {
	tb.Helper()
	for _, line := range lines {
		series, value, _ := strings.Cut(line, " ")
		lab.Eventually(tb, line, func() bool { return address.value(series) == value })
	}
}

// awaitAudit waits for the next one to end.
func (address watcherAt) awaitAudit(tb testing.TB, start func()) {
	tb.Helper()
	const series = "last_audit_timestamp_seconds"
	last := address.value(series)
	start()
	lab.Eventually(tb, "an audit", func() bool { return address.value(series) != last })
}

func TestWatcherUnderOpenSM(t *testing.T) {
	const saKey = 0x5a5a1234abcd0001
	for _, keyed := range []bool{false, true} {
		t.Run(fmt.Sprint("key=", keyed), func(t *testing.T) {
			r, d := newRack(t, lab.Spec{
				Partitions: "Default=0x7fff,ipoib : ALL=full;\na=1,ipoib : 0x1001=full, 0x2001=limited;",
				Options:    fmt.Sprintf("sa_key %#x\nm_key %#x", saKey, saKey+1),
			}, strings.Fields(strings.Repeat("4xEDR ", 33))...), newRunning(t)
			r.joinAll(sa.DefaultPKey)
			r.joinAll(0x8001)
			settings, state := "", "limited"
			if keyed {
				settings, state = lab.KeyConfig(t, saKey), "complete"
			}
			r.startWatcher(d, settings)
			watcher := watcherAt(d.address)
			watcher.await(t, `audit{state="`+state+`"} 1`, "ports 35", `group_members{pkey="0x8001"} 2`, "hosts_missing 0")
			d.await(inDefault)

			logged := len(r.SM.Log())
			for range 2 {
				watcher.awaitAudit(t, func() {})
			}
			if len(r.SM.Log()) > logged {
				t.Errorf("OpenSM logged:\n%s", r.SM.Log()[logged:])
			}
			if keyed {
				wantSameAsFabric(t, d.get("/fabric"), r.look("--json", "--expect-hosts", "n[1-2,31-32]").stdout)
			}

			// The leaf dies while the daemon is stopped.
			if code := d.Stop(syscall.SIGTERM); code != 0 {
				t.Errorf("exit code %d", code)
			}
			r.Console(`Unlink "leaf1"`)
			r.SM.Sweep()
			kept := filepath.Join(d.dir, "fabric.json")
			r.look("--since", kept).want(1, "leaf1 is gone, with n[31-33]")
			r.startWatcher(d, settings)
			watcher.await(t, `switch_gone{switch="leaf1"} 3`, `ports_gone{switch="leaf1"} 3`, `hosts_missing_by_reason{reason="switch_gone"} 2`)
			wantIn(t, d.get("/fabric"), "2 expected hosts have no IPoIB; 1 switch is gone (leaf1)")

			r.RestartSM()
			watcher.await(t, "sm_restarts_total 1")
			if log := d.Log(); strings.Count(log, "leaf1 is gone, with n[31-33]") != 1 {
				t.Error(log)
			}
			if all := d.Log() + d.get("/fabric") + d.get("/metrics") + d.get("/status") + lab.ReadFile(t, kept); strings.Contains(all, "5a5a1234") || strings.Contains(all, fmt.Sprint(saKey/100)) {
				t.Errorf("a key is in:\n%s", all)
			}
		})
	}
}

func TestAWatcherFollowsItsExpectFile(t *testing.T) {
	r, d := newRack(t, lab.Spec{}, "4xEDR", "4xEDR"), newRunning(t)
	file := filepath.Join(d.dir, "expect.toml")
	lab.WriteFile(t, file, "[[hosts]]\nnames = 'n[1-3]'")
	d.configure("", "[fabric]", "watchers = ['n1']", "interval = '24h'", fmt.Sprintf("expect_file = %q", file))
	d.start(r.Agent("n1", "run", "--state-dir", d.dir, "--watch-config"))
	watcher := watcherAt(d.address)
	const absent = `unmet{code="absent",pkey=""}`
	watcher.await(t, absent+" 1")

	// A bad file stops the whole reload.
	lab.WriteFile(t, file, "[[hosts]]\nname = 'n[1-2]'")
	d.configure("", "[fabric]", "watchers = ['n1']", "interval = '1h'", fmt.Sprintf("expect_file = %q", file))
	wantIn(t, d.reload(), "reload failed", "expect.toml: line 2")
	wantIn(t, d.get("/metrics"), "config_last_reload_successful 0", absent+" 1", "fabric_interval_seconds 86400")

	// With --watch-config, its repair needs no signal.
	lab.WriteFile(t, file, "[[hosts]]\nnames = 'n[1-2]'")
	watcher.await(t, "interval_seconds 3600", absent+" ")
	wantIn(t, d.get("/metrics"), "config_last_reload_successful 1")
	lab.Eventually(t, "the log to say so", func() bool { return strings.Contains(d.Log(), `for n3" met=absent`) })
}

func TestAnAuditThatHangsDelaysNeitherTheHostsGroupsNorAStop(t *testing.T) {
	r, d := newRack(t, lab.Spec{}, "4xEDR"), newRunning(t)
	r.startWatcher(d, lab.KeyConfig(t, 2)+"timeout = '1m'\nmax_outstanding = 1") // a wrong key gets no answer
	d.await(inDefault)
	r.SM.Await("ERR 1A04")
	r.RestartSM()
	lab.Eventually(t, "the port to join again", func() bool { return r.IsMember("n1", sa.DefaultPKey) })
	wantIn(t, d.get("/fabric"), "503", "has not ended yet")
	if code := d.Stop(syscall.SIGTERM); code != 0 || strings.Contains(d.Log(), "fabric: ") {
		t.Errorf("exit code %d, after:\n%s", code, d.Log())
	}
}

func wantSameAsFabric(t *testing.T, response, command string) {
	t.Helper()
	var served, printed map[string]any
	if json.Unmarshal([]byte(strings.TrimPrefix(response, "200 OK\n")), &served) != nil || json.Unmarshal([]byte(command), &printed) != nil {
		t.Fatal(response, command)
	}
	for _, watchersOwn := range []string{"audit", "time", "changes", "withheld"} {
		delete(served, watchersOwn)
	}
	if diff := cmp.Diff(printed, served); diff != "" {
		t.Error(diff)
	}
}
