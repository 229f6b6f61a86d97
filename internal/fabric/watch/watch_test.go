package watch

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func TestAHostThatIsNoWatcherPaysNothing(t *testing.T) {
	for _, settings := range []string{"", "sa.key_file = '/absent'\n[fabric]\nwatchers = ['node10', 'node']"} {
		withRig(t, 2, func(r *rig) {
			r.run(settings)
			r.pass(time.Hour)
			code := r.ask(true).Code
			r.stop()
			files, _ := os.ReadDir(r.dir)
			if said := r.series() + r.news(); r.opened.Load() != 0 || said != "" || len(files) != 0 || code != http.StatusNotFound {
				r.Errorf("%d audits, status %d, the files %v, and %q", r.opened.Load(), code, files, said)
			}
		})
	}
}

func TestAFabricAtRestAddsNothingToTheLogOrTheDisk(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.run(named + "expect_hosts = 'node[1-3]'")
		r.want(r.news(), "now watches", `INFO msg="fabric: OK: no host is out of its group" audit=complete`, "!WARN")
		r.want(r.series(), `audit{state="complete"} 1`, `audit{state="failed"} 0`, "\nports 3", "\nswitches 1", `group_members{pkey="0xffff"} 3`,
			`ports_out{pkey="0xffff",reason="port_too_slow"} 0`, "\nhosts_missing 0", "degraded_links 0", "multicast_lids 1", "multicast_lid_capacity 1024",
			`subnet_managers{state="master"} 1`, `subnet_managers{state="standby"} 0`, `changes_total{kind="switch_gone"} 0`, "last_audit_timestamp_seconds 9.46")
		r.want(r.page(), `"severity":"OK"`, `"audit":"complete"`, `"changes":[]`, `"missing":[]`, `!"gone"`)

		path := filepath.Join(r.dir, snapshotFile)
		first := lab.ReadFile(r, path)
		r.pass(30 * time.Minute)
		if news := r.news(); news != "" || r.opened.Load() != 31 || lab.ReadFile(r, path) != first {
			r.Errorf("%d audits wrote the file again, or logged %q", r.opened.Load(), news)
		}
		if r.pass(31 * time.Minute); lab.ReadFile(r, path) == first {
			r.Error("the file is more than an hour old")
		}
	})
}

func TestAPortCountsAsGoneForADayOrUntilItIsBack(t *testing.T) {
	withRig(t, 4, func(r *rig) {
		r.run(named + "expect_hosts = 'node[1-2]'")
		for _, port := range r.ports[1:] {
			port.Train(rate.Link{})
		}
		r.pass(2 * time.Minute)
		if news := r.news(); strings.Count(news, "change=port_gone") != 3 {
			r.Errorf("want each change once in:\n%s", news)
		}
		r.want(r.series(), `ports_gone{switch="leaf1"} 3`, `changes_total{kind="port_gone"} 3`, "\nhosts_missing 1", `missing_host{host="node2",reason="absent"} 1`)
		r.want(r.page(), "CRITICAL: 1 expected host has no IPoIB; 3 ports are gone", "node4 mlx5_0 is gone from leaf1 port 4")

		r.ports[2].Train(edr)
		r.pass(23 * time.Hour)
		r.want(r.series(), `ports_gone{switch="leaf1"} 2`)
		r.want(r.news(), "node3 mlx5_0 is back at leaf1 port 3")
		r.pass(2 * time.Hour)
		r.want(r.series(), "!ports_gone", "\nhosts_missing 1")
		r.want(r.page(), `"last_seen":[{"node":"leaf1"`, `"changes":[]`, "!ports are gone")
	})
}

func TestAFailedOrPartialAuditIsNeitherHostsGoneNorHealthy(t *testing.T) {
	noTable := func(attribute sa.Attribute) func(*rig) {
		return func(r *rig) {
			r.Tap(func(x memsa.Exchange) {
				if x.Request.Attribute != attribute {
					x.Answer()
				}
			})
		}
	}
	for name, c := range map[string]struct {
		fault        func(*rig)
		state, words string
	}{
		"a silent SA":      {func(r *rig) { r.Tap(func(memsa.Exchange) {}) }, "failed", "nothing is known"},
		"no list of nodes": {noTable(0x11), "failed", "no list of nodes"},
		"no list of links": {noTable(0x20), "partial", "no list of links"},
		"its own cable":    {func(r *rig) { r.ports[0].Train(rate.Link{}) }, "failed", "mlx5_0/1 is down"},
		"no key file":      {func(r *rig) { r.reload("sa.key_file = '/absent'\n" + named) }, "failed", "/absent"},
		"a limited member": {func(r *rig) {
			r.ports[0].SetPKeys(sa.DefaultPKey.Base())
			r.ports[1].SetPKeys(sa.DefaultPKey.Base())
		}, "partial", "not a full member of 0xffff"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, 3, func(r *rig) {
				settings := named + "expect_hosts = 'node[2-3]'"
				r.run(settings)
				c.fault(r)
				r.pass(5 * time.Minute)
				if news := r.news(); strings.Count(news, c.words) != 1 {
					r.Errorf("want %q once in:\n%s", c.words, news)
				}
				r.want(r.series(), `audit{state="`+c.state+`"} 1`, `audit{state="complete"} 0`, "!ports_gone", "!switch_gone{", "!missing_host", `changes_total{kind="port_gone"} 0`)
				r.want(r.page(), `"audit":"`+c.state, c.words, `!"severity":"OK","findings"`, `!"changes":[]`)
				if c.state == "failed" {
					r.want(r.series(), "!\nports ", "!hosts_missing", "!group_members", "!ports_out")
				}

				// What happened meanwhile is told when the watcher can see again.
				r.ports[2].Train(rate.Link{})
				r.Tap(memsa.Exchange.Answer)
				r.ports[0].Train(edr)
				r.ports[0].SetPKeys(sa.DefaultPKey)
				r.reload(settings)
				r.pass(5 * time.Minute)
				r.want(r.series(), `audit{state="complete"} 1`, `changes_total{kind="port_gone"} 1`, `missing_host{host="node3",reason="absent"} 1`)
			})
		})
	}
}

func TestAGroupThatVanishesStaysAFinding(t *testing.T) {
	const storage = 0x8010
	for name, c := range map[string]struct {
		event func(*rig)
		found bool
	}{
		"the SM no longer makes it": {func(r *rig) { r.Configure(storage, 0); r.StartSM(1) }, true},
		"its rule is deleted":       {func(r *rig) { r.ports[0].SetPKeys(sa.DefaultPKey) }, true},
		"its hosts are powered off": {func(r *rig) { r.ports[1].Train(rate.Link{}); r.Configure(storage, 0); r.StartSM(1) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, 2, func(r *rig) {
				mend := func() {
					r.Configure(storage, 7)
					r.StartSM(1)
					for _, port := range r.ports {
						port.SetPKeys(sa.DefaultPKey, storage)
					}
					r.join(r.ports[1], storage)
				}
				mend()
				r.run(named)
				c.event(r)
				r.pass(time.Hour)
				if strings.Contains(r.series(), `group_gone{pkey="0x8010"} 1`) != c.found || strings.Contains(r.page(), "0x8010 is gone, or out of view") != c.found {
					r.Error(r.series(), r.page())
				}
				r.pass(24 * time.Hour)
				r.want(r.series(), "!group_gone")
				mend()
				r.pass(time.Minute)
				c.event(r)
				r.pass(time.Minute)
				mend()
				r.pass(time.Minute)
				r.want(r.series(), "!group_gone")
			})
		})
	}
}

func TestAWatcherKeepsToItsFabric(t *testing.T) {
	withRig(t, 4, func(r *rig) {
		other := memsa.New()
		other.StartSM(1)
		for range 4 { // so that the two have no port in common
			other.AddHost().AddPort(rate.Link{})
		}
		second := other.AddHost()
		second.AddPort(edr).SetPKeys(sa.DefaultPKey.Base()) // nor a switch, since it sees none
		for range 4 {
			other.AddHost().AddPort(edr)
		}
		r.open = func() (query.Host, func(), error) { return twoFabrics{r.hosts[0], second}, func() {}, nil }
		r.run(named + "expect_hosts = 'node[2-4]'")
		r.ports[3].Train(rate.Link{})
		r.pass(time.Minute)

		r.ports[0].Train(rate.Link{})
		r.pass(time.Minute)
		r.want(r.series(), `audit{state="failed"} 1`, "!hosts_missing", `ports_gone{switch="leaf1"} 1`)
		r.want(r.page(), "is on another fabric")

		r.reload("devices = ['other']\n" + named)
		r.pass(time.Second)
		r.want(r.series(), "!ports_gone", `audit{state="partial"} 1`)
	})
}

func TestAWatchThatBeginsInABootMovesToThePortWithIPoIB(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		other := memsa.New()
		other.StartSM(1)
		other.AddHost().AddPort(rate.Link{}) // so that the next port has another GUID than this host's first
		second := other.AddHost()
		second.AddPort(edr)
		r.ports[0].AddInterface("ib0", sa.DefaultPKey)
		var booted atomic.Bool
		r.open = func() (query.Host, func(), error) {
			return booting{twoFabrics{r.hosts[0], second}, booted.Load()}, func() {}, nil
		}
		r.run(named)
		r.want(r.page(), `"device":"other"`)
		booted.Store(true)
		r.pass(time.Minute)
		r.want(r.page(), `"device":"mlx5_0"`)
		booted.Store(false)
		r.pass(time.Minute)
		r.want(r.page(), `"device":"mlx5_0"`)
	})
}

// booting is a host that lists its adapter "other" first, and has no interfaces until it is done.
type booting struct {
	twoFabrics
	done bool
}

func (h booting) Scan(watches func(string) bool) host.Inventory {
	inventory := h.twoFabrics.Scan(watches)
	slices.Reverse(inventory.Ports)
	if h.done {
		inventory.Interfaces = h.first.Scan(watches).Interfaces
	}
	return inventory
}

// twoFabrics is a host with a second adapter, "other", on a fabric of its own.
type twoFabrics struct{ first, second query.Host }

func (h twoFabrics) of(id mcast.PortID) (query.Host, mcast.PortID) {
	if id.Device == "other" {
		return h.second, mcast.PortID{Device: "mlx5_0", Number: 1}
	}
	return h.first, id
}

func (h twoFabrics) Scan(watches func(string) bool) host.Inventory {
	return host.Inventory{Ports: append(h.first.Scan(watches).Ports, mcast.PortID{Device: "other", Number: 1})}
}

func (h twoFabrics) Port(id mcast.PortID) mcast.Port {
	of, own := h.of(id)
	port := of.Port(own)
	port.PortID = id
	return port
}

func (h twoFabrics) Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail {
	of, own := h.of(id)
	return of.Inspect(own, wanted)
}

func (h twoFabrics) Dial(id mcast.PortID) (sa.Transport, error) {
	of, own := h.of(id)
	return of.Dial(own)
}

func TestASparePortIsNotOneThatCannotJoin(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		slow := rate.Link{Width: 4, Speed: rate.DDR}
		r.hosts[1].AddPort(slow)
		r.add(slow)
		r.add(edr)
		r.run(named)
		r.want(r.series(), `reason="spare"} 1`, `reason="port_too_slow"} 1`, `reason="not_joined"} 1`, "!hosts_missing")
	})
}

func TestReloadsAndANameThatComesLate(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.name.Store("localhost")
		r.run(named + "interval = '24h'")
		r.want(r.series(), "!audit")
		r.name.Store("NODE1")
		r.ports[0].Train(rate.Link{})
		r.pass(time.Minute)
		r.want(r.series(), `audit{state="failed"} 1`, "!last_audit")
		r.ports[0].Train(edr)
		r.pass(time.Minute)
		r.want(r.series(), `audit{state="complete"} 1`, "interval_seconds 86400")

		r.reload(named + "expect_hosts = 'node[2-3]'")
		r.pass(time.Second)
		r.want(r.series(), "interval_seconds 60", "\nhosts_missing 1")

		r.Tap(func(memsa.Exchange) {})
		r.reload(named)
		r.pass(time.Millisecond)
		r.reload("") // in the middle of an audit
		r.pass(time.Millisecond)
		r.want(r.series(), "!audit")
		r.want(r.news(), "no longer watches", "!nothing is known")
	})
}

func TestWithoutTheKeyItAsksOnlySoMuchAndSaysSo(t *testing.T) {
	const hosts, partitions = 400, 40
	withRig(t, hosts, func(r *rig) {
		table := []sa.PKey{sa.DefaultPKey}
		for n := range sa.PKey(partitions) {
			table = append(table, 0x8001+n)
			r.Configure(0x8001+n, 3)
		}
		r.ports[0].SetPKeys(table...)
		r.StartSM(1)
		r.ports[1].SetPKeys(table...)
		r.join(r.ports[1], 0x8028)
		for _, port := range r.ports[3:] {
			r.join(port, sa.DefaultPKey)
		}
		r.add(rate.Link{Width: 4, Speed: rate.DDR})
		var requests atomic.Int64
		r.Tap(func(x memsa.Exchange) {
			if requests.Add(1); x.Request.Method == sa.MethodSet || x.Request.Attribute == 0x35 {
				r.Errorf("a request that changes the fabric, or fills the SM's log: %+v", x.Request)
			}
			x.Answer()
		})
		r.run(named + "expect_hosts = 'node[2-401]'")
		if n := requests.Load(); n > questionsPerMinute+20 {
			r.Errorf("%d requests", n)
		}
		r.want(r.news(), "audit=limited", "to spare the subnet manager", "not who is a member", "!view is partial")
		r.want(r.series(), `group_members{pkey="0x8001"} 0`, `!group_members{pkey="0x8028"}`, `!pkey="0x8001",reason="port_too_slow"`)
		r.want(r.series(), "\nhosts_missing 2", `{host="node3",reason="not_joined"}`, `{host="node401",reason="port_too_slow"}`)

		r.reload(named + "interval = '2m'")
		r.pass(time.Minute)
		r.want(r.series(), `group_members{pkey="0x8028"} 1`)
	})
}

func TestAHallThatLosesItsPowerHasSeriesForEachHostButNotForEachSwitch(t *testing.T) {
	const hosts = 4_000
	a, now := resume(Options{}), time.Now()
	a.last = result{state: complete, ended: now, model: subnet.NewModel(new(subnet.Snapshot)), report: new(audit.Report)}
	a.lastGood = a.last
	for n := range hosts {
		name, leaf := fmt.Sprint("n", n), fmt.Sprint("leaf", n/40)
		a.history.Losses = append(a.history.Losses,
			changes.Loss{Kind: changes.LostSwitch, Name: leaf, With: leaf, Since: now},
			changes.Loss{Kind: changes.LostPort, Host: name, Switch: leaf, With: leaf, Since: now})
		a.last.report.Missing = append(a.last.report.Missing, audit.MissingHost{Host: name, Reason: subnet.Absent})
	}
	a.last.report.Missing = append(a.last.report.Missing, audit.MissingHost{Host: "odd", Reason: subnet.NotJoined})
	shown := &daemon{T: t, Watcher: new(Watcher)}
	shown.published.Store(a.publish(&Settings{Config: config.Default()}))
	series := shown.series()
	shown.want(series, `ports_gone{switch="(others)"} 3200`, "hosts_missing 4001", `by_reason{reason="switch_gone"} 4000`, `host="odd"`)
	for name, want := range map[string]int{"ports_gone": 21, "switch_gone": 21, "missing_host": hosts + 1, "cut_off_host": hosts} {
		if got := strings.Count(series, "\n"+name+"{"); got != want {
			t.Errorf("%d series of %s, and not %d", got, name, want)
		}
	}
}

func TestHostsThatRebootAllDayPushNoDeadSpineOutOfTheDiary(t *testing.T) {
	now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	day := diary{}.with([]changes.Change{{Kind: changes.SwitchGone, Message: "spine1 is gone", Time: now}}, now)
	for range 600 {
		now = now.Add(time.Minute)
		day = day.with([]changes.Change{
			{Kind: changes.PortGone, Hosts: []string{"n1"}, Time: now},
			{Kind: changes.LeftGroup, Hosts: make([]string, 1000), Time: now},
		}, now)
	}
	shown, leftOut := day.list(true)
	if len(shown) != 100+50+1 || leftOut != 500+550 || shown[len(shown)-1].Message != "spine1 is gone" {
		t.Errorf("it shows %d changes, leaves out %d, and ends with %+v", len(shown), leftOut, shown[len(shown)-1])
	}
	if shown, leftOut = day.with(nil, now.Add(25*time.Hour)).list(true); len(shown) > 0 || leftOut > 0 {
		t.Errorf("a day later it shows %d changes, and leaves out %d", len(shown), leftOut)
	}
}

func TestSeriesThatNameHostsLastThroughAFailedAudit(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		rail := r.hosts[1].AddPort(edr)
		r.add(rate.Link{Width: 4, Speed: rate.DDR})
		r.run(named + "expect_hosts = 'node[4-5]'")
		rail.Train(rate.Link{})
		r.ports[2].Train(rate.Link{})
		r.pass(time.Minute)
		hosts := []string{
			`host_ports{host="node1"} 1`, `host_ports{host="node2"} 1`, `host_ports{host="node3"} 0`, `host_ports{host="node5"} 0`,
			"unnamed_ports 0", `host_ports_lost{host="node2"} 1`, `!host_ports_lost{host="node3"}`,
		}
		faults := []string{`cannot_join_host{host="node4",pkey="0xffff",reason="port_too_slow"} 1`, `missing_host{host="node5",reason="absent"} 1`}
		r.want(r.series(), append(faults, hosts...)...)

		r.Tap(func(memsa.Exchange) {})
		r.pass(8 * time.Minute)
		r.want(r.series(), append(faults, `audit{state="failed"} 1`)...)
		r.pass(5 * time.Minute)
		r.want(r.series(), append(hosts, "!cannot_join_host", "!missing_host")...)

		// A host that is off is remembered for longer than its ports, and over a restart.
		r.Tap(memsa.Exchange.Answer)
		r.stop()
		r.run(named + "interval = '24h'")
		r.pass(60 * 24 * time.Hour)
		r.want(r.series(), `host_ports{host="node3"} 0`, "!host_ports_lost")
		r.pass(31 * 24 * time.Hour)
		r.want(r.series(), `!host="node3"`)
	})
}

func TestADegradedLinkAndTheGroupThatRefusesIt(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.ports[1].Train(rate.Link{Width: 1, Speed: rate.EDR})
		r.run(named)
		r.want(r.series(), `degraded_link{from="node2 mlx5_0/1",host="node2",to="leaf1 port 2"} 1`, `cannot_join_host{host="node2"`)
		r.reload(named + r.file("expect_file", "[[partition]]\npkey = 0xffff\nfull = '*'\nipoib = 'none'"))
		r.pass(time.Second)
		r.want(r.series(), "degraded_link{", "!cannot_join_host")
	})
}
