package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func hostsEntry(names, more string) string {
	return fmt.Sprintf("[[hosts]]\nnames = %q\n%s\n", names, more)
}

func TestItLogsOnceWhatBecomesUnmetAndMet(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.run(named + r.file("expect_file", hostsEntry("node[1-3]", "min_port_rate = 'EDR'")))
		r.want(r.series(), `audit{state="complete"} 1`, "!unmet", "!unjudged")
		r.want(r.page(), `"unmet":[]`, `"severity":"OK"`)

		r.ports[2].Train(rate.Link{Width: 4, Speed: rate.QDR})
		r.pass(5 * time.Minute)
		if news := r.news(); strings.Count(news, "unmet=port_slow") != 1 {
			r.Error(news)
		}
		r.want(r.series(), `unmet{code="port_slow",pkey=""} 1`, `unmet_host{code="port_slow",host="node3",pkey=""} 1`)

		// Neither a silent SA nor a host that is off mends anything.
		r.Tap(func(memsa.Exchange) {})
		r.pass(3 * time.Minute)
		r.want(r.series(), `audit{state="failed"} 1`, `unmet{code="port_slow",pkey=""} 1`)
		r.Tap(memsa.Exchange.Answer)
		r.ports[2].Train(rate.Link{})
		r.pass(3 * time.Minute)
		r.want(r.news(), "unmet=absent", "!unmet=port_slow", "! met=")

		r.ports[2].Train(edr)
		r.pass(3 * time.Minute)
		r.want(r.news(), `is met again for node3" met=absent`, `is met again for node3" met=port_slow`)
		r.want(r.series(), "!unmet")
	})
}

func TestWhatCannotBeJudgedIsNotComplete(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.run(named + r.file("expect_file", "[[partition]]\npkey = 0x8021\nfull = 'node2'\ntenant = 'acme'\nipoib = 'none'"))
		r.want(r.series(), `audit{state="partial"} 1`, `unjudged{code="not_isolated"`)
		r.want(r.news(), "not judged: ")
	})
}

func TestWhatTheFileNoLongerWantsIsNotGone(t *testing.T) {
	const storage = "[[partition]]\npkey = 0x8010\nfull = 'node[1-2]'\nipoib = 'hosts'\n"
	for name, c := range map[string]struct {
		before, after string
		lose          func(*rig)
		series        string
	}{
		"a host": {
			hostsEntry("node[1-3]", ""), hostsEntry("node[1-2]", ""),
			func(r *rig) { r.ports[2].Train(rate.Link{}) }, "ports_gone",
		},
		"a host that may be off": {
			hostsEntry("node3", ""), hostsEntry("node3", "optional = true"),
			func(r *rig) { r.ports[2].Train(rate.Link{}) }, "ports_gone",
		},
		"a rail": {
			hostsEntry("node2", "ports = 2"), hostsEntry("node2", ""),
			func(r *rig) { r.ports[3].Train(rate.Link{}) }, "host_ports_lost",
		},
		"the last partition": {
			storage, "switches = 1",
			func(r *rig) {
				r.ports[0].SetPKeys(sa.DefaultPKey)
				r.ports[1].SetPKeys(sa.DefaultPKey)
			}, "group_gone",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, 3, func(r *rig) {
				r.ports = append(r.ports, r.hosts[1].AddPort(edr))
				r.Configure(0x8010, 7)
				r.StartSM(1)
				for _, port := range r.ports[:2] {
					port.SetPKeys(sa.DefaultPKey, 0x8010)
					r.join(port, 0x8010)
				}
				r.run(named + r.file("expect_file", c.before))
				c.lose(r)
				r.pass(time.Minute)
				r.want(r.series(), c.series)

				config := named + r.file("expect_file", c.after)
				r.reload(config)
				r.pass(time.Second)
				r.want(r.series(), "!"+c.series, "!unmet")
				r.want(r.page(), `!"gone"`, `!_gone","severity"`)

				r.stop()
				r.run(config)
				r.want(r.series(), "!"+c.series)

				r.reload(named + r.file("expect_file", c.before))
				r.pass(time.Second)
				r.want(r.series(), c.series)
			})
		})
	}
}

func TestAFileThatCannotBeUsed(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		config := named + r.file("expect_file", "[[hosts]]\nname = 'node3'")
		r.run(config)
		r.want(r.series(), `audit{state="failed"} 1`)
		r.want(r.news(), "fabric.expect_file", "line 2")

		r.file("expect_file", hostsEntry("node3", ""))
		r.pass(time.Minute)
		r.want(r.series(), `unmet{code="absent",pkey=""} 1`)

		// Once it has been read, only a reload reads it again.
		path := filepath.Join(r.dir, "expect_file")
		r.must(os.Remove(path))
		r.must(syscall.Mkfifo(path, 0o600))
		r.pass(time.Minute)
		r.want(r.series(), `unmet{code="absent",pkey=""} 1`, `audit{state="complete"} 1`)
		_, err := r.Load(r.config(config))
		r.want(fmt.Sprint(err), "not a plain file")

		r.name.Store("node2")
		r.reload(config) // another host need not have the file
	})
}

func TestTheNameMapNamesWhatIsLostButRenamesNothing(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.run(named)
		guid := r.auditor.store.snapshot.Ports[2].NodeGUID
		config := named + "expect_hosts = 'oss1'\n" + r.file("node_name_map", fmt.Sprintf("%v \"oss1\"\n", guid))
		r.reload(config)
		r.pass(time.Second)
		r.want(r.series(), "\nhosts_missing 0", `host_ports{host="oss1"} 1`, `changes_total{kind="port_renamed"} 0`)

		r.stop()
		r.ports[2].Train(rate.Link{})
		r.run(config)
		r.want(r.news(), "oss1 mlx5_0 is gone")
		if stored, _ := os.ReadFile(filepath.Join(r.dir, snapshotFile)); strings.Contains(string(stored), "oss1") {
			r.Error("the snapshot has a name that the fabric did not give")
		}
	})
}
