package watch

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func TestARestartLosesNothingAndRepeatsNothing(t *testing.T) {
	withRig(t, 4, func(r *rig) {
		r.run(named)
		r.ports[1].Train(rate.Link{})
		r.pass(time.Minute)
		r.ports[0].SetPKeys(sa.DefaultPKey.Base()) // the last audit sees too little to go on from
		r.pass(time.Minute)
		r.stop()
		r.news()

		r.ports[0].SetPKeys(sa.DefaultPKey)
		r.ports[2].Train(rate.Link{})
		r.run(named)
		r.want(r.news(), "node3 mlx5_0 is gone", "!node2")
		r.want(r.series(), `ports_gone{switch="leaf1"} 2`)
		r.want(r.page(), "node3 mlx5_0 is gone", "node2 mlx5_0 is gone")
	})
}

func TestAFileThatCannotBeUsedIsKept(t *testing.T) {
	for _, name := range []string{snapshotFile, memoryFile} {
		for cause, spoil := range map[string]func(string) string{
			"cut short": func(s string) string { return s[:len(s)/2] },
			"is not a":  func(string) string { return `{"format":"ipoib-agent check","version":1}` },
			"newer":     func(s string) string { return strings.Replace(s, `"version":1`, `"version":2`, 1) },
		} {
			withRig(t, 2, func(r *rig) {
				r.run(named)
				r.stop()
				path := filepath.Join(r.dir, name)
				spoilt := spoil(lab.ReadFile(r, path))
				lab.WriteFile(r, path, spoilt)
				r.run(named)
				r.want(r.news(), cause, name+".unread", "!watch --save")
				r.want(r.series(), `audit{state="complete"} 1`)
				r.want(lab.ReadFile(r, path+".unread"), spoilt)
			})
		}
	}
}

func TestASaveThatFailsIsToldOnceAndTriedAgain(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.run(named)
		r.must(os.RemoveAll(r.dir))
		lab.WriteFile(r, r.dir, "in the way")
		r.ports[1].Train(rate.Link{})
		r.pass(5 * time.Minute)
		if news := r.news(); strings.Count(news, "cannot save") != 1 {
			r.Error(news)
		}
		r.must(os.Remove(r.dir))
		r.pass(time.Minute)
		r.want(lab.ReadFile(r, filepath.Join(r.dir, memoryFile)), "node2")
	})
}

// Every later release must read this.
func TestFormat1(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		lab.WriteFile(r, filepath.Join(r.dir, memoryFile), lab.ReadFile(r, "testdata/format1.json"))
		r.run(named + "expect_hosts = 'cpu010'")
		r.want(r.series(), `switch_gone{switch="leaf7"} 1`, "subnet_managers_lost 1", `missing_host{host="cpu010",reason="switch_gone"} 1`)
		r.want(r.page(), "leaf7 is gone, with cpu010", `"last_seen":[{"node":"leaf7","guid":"0x0002c90300b00007","port":3}]`,
			"1 switch is gone (leaf7); 1 port is gone; the standby subnet manager is lost")

		r.stop()
		var old, saved struct{ Gone, Changes []map[string]any }
		r.must(json.Unmarshal([]byte(lab.ReadFile(r, "testdata/format1.json")), &old))
		r.must(json.Unmarshal([]byte(lab.ReadFile(r, filepath.Join(r.dir, memoryFile))), &saved))
		if diff := cmp.Diff(old, saved); diff != "" {
			r.Error(diff)
		}
	})
}
