package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
)

// A watched is a configuration file under a watcher, whose looks the test makes itself.
type watched struct {
	*testing.T
	*configWatcher
	logged strings.Builder
}

func newWatched(t *testing.T, content string) *watched {
	w := &watched{T: t}
	w.configWatcher = &configWatcher{path: writeConfig(t, content), log: textLogger(&w.logged, slog.LevelInfo)}
	w.markHandled()
	return w
}

// wantReloads looks for long enough to see any change twice.
func (w *watched) wantReloads(want ...string) {
	w.Helper()
	var got []string
	for range 3 * settledAfter {
		if content, changed := w.look(); changed {
			got = append(got, string(content))
		}
	}
	if !slices.Equal(got, want) {
		w.Fatalf("reloaded %q, want %q", got, want)
	}
}

func (w *watched) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func TestWatcherReloadsOnlyNewContent(t *testing.T) {
	w := newWatched(t, "create = false")
	lab.WriteFile(t, w.path, "create = false")
	w.wantReloads()
	lab.WriteFile(t, w.path, "create = true ") // of the same size
	w.wantReloads("create = true ")

	w.must(os.Remove(w.path))
	w.wantReloads()
	if n := strings.Count(w.logged.String(), "no such file"); n != 1 {
		t.Errorf("the missing file was logged %d times", n)
	}
	lab.WriteFile(t, w.path, "")
	w.wantReloads("")

	lab.WriteFile(t, w.path, "sl = 1")
	w.markHandled() // as SIGHUP does
	w.wantReloads()
}

// Each half is a valid file, and the first would turn create back on.
func TestWatcherWaitsForAWriterThatPauses(t *testing.T) {
	w := newWatched(t, "create = false")
	f, err := os.Create(w.path)
	w.must(err)
	for _, part := range []string{"", "sl = 1\n", "create = false\n"} {
		_, err = io.WriteString(f, part)
		w.must(err)
		w.wantReloads()
	}
	wantIn(t, w.logged.String(), "open for writing")
	w.must(f.Close())
	// A process that another test is just starting may hold a copy of the descriptor.
	lab.Eventually(t, "no writer", func() bool { _, err := readConfig(w.path, true); return err == nil })
	w.wantReloads("sl = 1\ncreate = false\n")
}

func TestWatcherWaitsForAScriptThatAppends(t *testing.T) {
	w := newWatched(t, "create = false")
	content := ""
	for range 5 {
		content += "# one more line\n"
		lab.WriteFile(t, w.path, content)
		for range settledAfter - 1 {
			if _, changed := w.look(); changed {
				t.Fatalf("reloaded %q", content)
			}
		}
	}
	w.wantReloads(content)
}

// The kubelet writes a new folder, and then moves a link to it over "..data".
func TestWatchConfigFollowsAConfigMap(t *testing.T) {
	t.Parallel()
	call(t, "run", "--once", "--watch-config").want(3, "is for the daemon")
	d := newRunning(t)
	volume, mounted := d.dir, d.config
	publish := func(folder, top string) {
		d.config = filepath.Join(volume, folder, "config.toml")
		d.configure(top)
		d.config = mounted
		if err := os.Symlink(folder, volume+"/..data_tmp"); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(volume+"/..data_tmp", volume+"/..data"); err != nil {
			t.Fatal(err)
		}
	}
	awaitLog := func(phrase string) {
		t.Helper()
		lab.Eventually(t, phrase, func() bool { return strings.Contains(d.Log(), phrase) })
	}
	publish("..1", "")
	if err := os.Symlink("..data/config.toml", mounted); err != nil {
		t.Fatal(err)
	}
	d.start(onTree(t, sysfs.New(t), "--watch-config"))
	d.await()

	publish("..2", "min_group_rate = 101")
	awaitLog("reload failed")
	wantIn(t, d.get("/metrics"), "config_last_reload_successful 0")
	publish("..3", "min_group_rate = 100")
	awaitLog(`msg="reloaded the configuration" min_group_rate="100 Gb/s"`)
	wantIn(t, d.get("/metrics"), "config_last_reload_successful 1")
}

func TestFIFOAtTheConfigPathBlocksNothing(t *testing.T) {
	t.Parallel()
	d := newRunning(t)
	d.configure("")
	d.start(onTree(t, sysfs.New(t), "--watch-config"))
	d.await()

	pipe := d.dir + "/pipe"
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	d.configure("", fmt.Sprintf("web_config_file = %q", pipe))
	wantIn(t, d.reload(), "reload failed", "not a plain file")

	if err := os.Rename(pipe, d.config); err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, "the watcher to look", func() bool { return strings.Contains(d.Log(), "cannot use the configuration file") })
	wantIn(t, d.reload(), "reload failed", "not a plain file")
	d.wantEndBySIGTERM()
}

func TestFIFOAtTheStartBlocksNoSIGTERM(t *testing.T) {
	t.Parallel()
	d := newRunning(t)
	pipe := d.dir + "/pipe"
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	d.configure("", fmt.Sprintf("web_config_file = %q", pipe))
	d.start(onTree(t, sysfs.New(t)))
	lab.Eventually(t, "the daemon to refuse the pipe", func() bool { return strings.Contains(d.Log(), "not a plain file") })

	// The first configuration may come from a pipe, as in --config <(...).
	d.config = pipe
	d.start(onTree(t, sysfs.New(t), "--watch-config"))
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // returns once the daemon reads
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	d.wantEndBySIGTERM()
}

func (d *running) wantEndBySIGTERM() {
	var ended atomic.Bool
	go func() {
		d.Stop(syscall.SIGTERM)
		ended.Store(true)
	}()
	lab.Eventually(d.T, "the daemon to end", ended.Load)
}
