package agent_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const recreated = " group_recreated"

// special is a group that no default would make.
var special = values{gbps100, 3, 0x1234, 1}

func configure(f *memsa.Fabric, g values) { f.ConfigureGroup(sa.DefaultPKey, g.member()) }

// stateFolder returns that of a port which has just seen some groups.
func stateFolder(t *testing.T, port sa.GUID, groups map[sa.PKey]values) string {
	var records []string
	for pkey, g := range groups {
		records = append(records, fmt.Sprintf(`{"guid": "%d", "pkey": %d, "asked": %q, "rate": %d, "mtu": %d, "qkey": %d, "sl": %d}`,
			port, pkey, time.Now().Format(time.RFC3339), g.rate, g.mtu, g.qkey, g.sl))
	}
	dir := t.TempDir()
	lab.WriteFile(t, filepath.Join(dir, "groups.json"), `{"version": 1, "groups": [`+strings.Join(records, ",")+"]}")
	return dir
}

func (r *rig) wantGroup(want values) {
	r.Helper()
	if got := valuesOf(r.fabric.Record(sa.DefaultPKey)); got != want {
		r.Fatalf("the group is %+v, want %+v; the log is:\n%s", got, want, r.logged())
	}
}

// withSpecialGroup has an agent that has seen the special group, and keeps its state in dir.
func withSpecialGroup(t *testing.T, test func(r *rig, o agent.Options)) {
	withRig(t, func(r *rig) {
		configure(r.fabric, special)
		r.fabric.StartSM(1)
		o := r.options()
		o.StateDir = r.TempDir()
		r.daemon = start(r.T, parse(r, onlyEvents), o)
		r.after(0, joined)
		test(r, o)
	})
}

func TestLostGroupComesBackAsItWas(t *testing.T) {
	withSpecialGroup(t, func(r *rig, _ agent.Options) {
		r.restartSM(0)
		r.after(time.Hour, created+recreated) // one interval, and so one regular pass
		r.wantGroup(special)
		r.wantMetric("1", "groups_created_total")
		r.wantMetric("0", "group_changes_total")
		r.after(24*time.Hour, joined+recreated)
		r.wantLogged(1, "brought it back as it was (100 Gb/s, 1024 bytes, Q_Key 0x1234, SL 1)")

		// The warning ends with that group.
		configure(r.fabric, special)
		r.fabric.StartSM(1)
		r.after(61*time.Minute, joined)

		r.restartSM(0)
		r.after(2*61*time.Minute, joined+recreated)
		r.reload(onlyEvents)
		r.after(0, joined)
	})
}

func TestChangedGroupIsReportedForAnHour(t *testing.T) {
	withSpecialGroup(t, func(r *rig, _ agent.Options) {
		r.fabric.Configure(sa.DefaultPKey, gbps40)
		r.fabric.StartSM(2)
		r.port.Train(edr)
		r.after(59*time.Minute, joined+changed)
		r.wantLogged(1, "rate from 100 Gb/s to 40 Gb/s, MTU from 1024 bytes to 2048 bytes, Q_Key from 0x1234 to 0x0b1b, SL from 1 to 0; "+
			"the subnet manager moved from LID 1 to LID 2")
		r.after(time.Minute, joined)
		r.wantMetric("1", "group_changes_total")
	})
}

func TestMemoryOutlastsARebootButNotAWeek(t *testing.T) {
	for away, want := range map[time.Duration]values{6 * 24 * time.Hour: special, 8 * 24 * time.Hour: {gbps10, 4, 0x0b1b, 0}} {
		withSpecialGroup(t, func(r *rig, o agent.Options) {
			time.Sleep(8 * 24 * time.Hour) // in use, it does not expire
			r.stop()
			r.restartSM(0)
			time.Sleep(away)
			agent.New(parse(r, ""), o).RunOnce(r.Context())
			r.wantGroup(want)
		})
	}
}

func TestMemoryEndsAfterAWeekWithoutACable(t *testing.T) {
	withSpecialGroup(t, func(r *rig, _ agent.Options) {
		r.port.Train(noCable)
		r.restartSM(0)
		time.Sleep(8 * 24 * time.Hour)
		r.port.Train(edr)
		r.after(time.Minute, created)
		r.wantGroup(values{gbps10, 4, 0x0b1b, 0})
	})
}

// The kernel changes an interface as soon as it finds the new group, which can
// be before the agent has the SA's answer.
func TestCreateIsReportedThoughTheHostChangesMeanwhile(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"the MTU": func(r *rig) { r.host.SetInterface(ib0, 1020, "datagram") },
		"a child": func(r *rig) { r.port.AddInterface("ib0.8001", storage) },
	} {
		t.Run(name, func(t *testing.T) {
			withSpecialGroup(t, func(r *rig, _ agent.Options) {
				r.tap(func(x memsa.Exchange) {
					if x.Request.Method != sa.MethodSet {
						x.Answer()
						return
					}
					answer, _ := x.Serve()
					time.AfterFunc(time.Millisecond, func() { change(r) })
					time.AfterFunc(50*time.Millisecond, func() { x.Reply(answer) })
				})
				r.restartSM(0)
				time.Sleep(2 * time.Hour)
				r.wantMetric("1", "groups_created_total", "0xffff")
				r.wantLogged(1, "brought it back as it was")
			})
		})
	}
}

// One host remembers the group, and it is still backing off when the SM returns.
// The others started during the outage, and wait for a silent SA or for their port.
func TestHostThatRemembersComesFirstAfterAnOutage(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			fabric := memsa.New()
			configure(fabric, special)
			fabric.StartSM(1)
			var ports []*memsa.Port
			boot := func(link rate.Link) {
				h := fabric.AddHost()
				ports = append(ports, h.AddPort(link))
				ports[len(ports)-1].AddInterface("ib0", sa.DefaultPKey)
				start(t, parse(t, ""), agent.Options{Host: h, Seed: 100*seed + uint64(len(ports))})
			}
			boot(edr)
			time.Sleep(time.Minute)
			fabric.StopSM()
			for range 20 {
				boot([]rate.Link{edr, noCable}[seed%2])
			}
			time.Sleep(time.Minute)
			fabric.Configure(sa.DefaultPKey, 0)
			fabric.StartSM(1)
			if seed%2 == 1 {
				for _, port := range ports[1:] {
					port.Train(edr)
				}
			}
			time.Sleep(time.Minute)
			if got := valuesOf(fabric.Record(sa.DefaultPKey)); got != special {
				t.Errorf("seed %d: the group came back as %+v", seed, got)
			}
		})
	}
}

func TestUnusableMemoryFileCostsNothingElse(t *testing.T) {
	for says, c := range map[string]struct{ content, keptAs string }{
		"is damaged":          {`{"version": 1, "gro`, "groups.json.damaged"},
		"a newer ipoib-agent": {`{"version": 2, "groups": {}}`, "groups.json"},
	} {
		withSpecialGroup(t, func(r *rig, o agent.Options) {
			r.stop()
			lab.WriteFile(r.T, filepath.Join(o.StateDir, "groups.json"), c.content)
			r.daemon = start(r.T, parse(r, atOnce), o)
			r.after(0, joined)
			r.restartSM(0)
			r.after(2*interval, joined+recreated)
			r.wantGroup(special)
			if r.wantLogged(1, says); lab.ReadFile(r.T, filepath.Join(o.StateDir, c.keptAs)) != c.content {
				r.Errorf("%s was overwritten", c.keptAs)
			}
		})
	}
}

func TestUnwritableMemoryLivesInTheProcess(t *testing.T) {
	withSpecialGroup(t, func(r *rig, o agent.Options) {
		r.stop()
		o.StateDir = "/proc/no/such/folder"
		r.daemon = start(r.T, parse(r, atOnce), o)
		r.after(3*time.Hour, joined)
		r.restartSM(0)
		r.after(2*interval, joined+recreated)
		r.wantLogged(1, "cannot save")
	})
}

func TestRateOfAHostMadeGroupFollowsTheMinimum(t *testing.T) {
	withRig(t, func(r *rig) {
		r.restartSM(0)
		r.run(atOnce + "min_group_rate = 40")
		r.after(interval, joined)
		for _, want := range []rate.Rate{gbps100, gbps40, gbps100, gbps10} {
			r.reload(fmt.Sprint(atOnce, "min_group_rate = ", want.Gbps()))
			time.Sleep(interval)
			if notes := fmt.Sprint(r.Snapshot().Groups[0].Notes); !strings.Contains(notes, "Gb/s to "+want.String()) {
				r.Errorf("before the restart, the notes are %s", notes)
			}
			r.restartSM(0)
			r.after(2*interval, joined+changed)
			r.wantGroup(values{want, 4, 0x0b1b, 0})
			if notes := r.Snapshot().Groups[0].Notes; notes != nil {
				r.Errorf("after it, they are %s", notes)
			}
		}
	})
}

func TestGroupThatStaysAbsentIsForgottenAfterAWeek(t *testing.T) {
	withSpecialGroup(t, func(r *rig, _ agent.Options) {
		r.reload(onlyEvents + "create = false")
		r.restartSM(0)
		r.after(8*24*time.Hour, "wait group_absent out")
		r.reload(onlyEvents)
		r.after(0, created)
		r.wantGroup(values{gbps10, 4, 0x0b1b, 0})
	})
}

func TestRetiredPKeyLeavesNothingToItsNextUser(t *testing.T) {
	const hour = time.Hour // the interval
	fresh := values{gbps10, 4, 0x0b1b, 0}
	leave := func(r *rig) { r.port.SetPKeys(storage) }
	for name, c := range map[string]struct {
		retire func(*rig)
		lasts  time.Duration
		want   values
	}{
		"a bad sweep":               {leave, 99 * hour, special},
		"retired":                   {leave, 103 * hour, fresh},
		"and its interface is down": {func(r *rig) { leave(r); _ = r.host.SetUp(ib0, 0, false) }, 103 * hour, fresh},
		"the port is not Active":    {func(r *rig) { leave(r); r.port.Train(noCable) }, 103 * hour, special},
		"the table cannot be read":  {func(r *rig) { leave(r); r.on(memsa.ReadTable, func() error { return errIO }) }, 103 * hour, special},
	} {
		t.Run(name, func(t *testing.T) {
			withSpecialGroup(t, func(r *rig, o agent.Options) {
				c.retire(r)
				r.restartSM(0)
				time.Sleep(c.lasts)
				r.stop() // the file must have forgotten too
				r.host.Disturb(nil)
				r.port.SetPKeys(sa.DefaultPKey)
				r.port.Train(edr)
				_ = r.host.SetUp(ib0, 0, true)
				agent.New(parse(r, ""), o).RunOnce(r.Context())
				r.wantGroup(c.want)
			})
		})
	}
}

// A lazyHost reads no more of a P_Key table than it is asked for, as Linux's does.
type lazyHost struct{ agent.Host }

func (h lazyHost) Inspect(id mcast.PortID, wanted []sa.PKey) agent.Detail {
	detail := h.Host.Inspect(id, wanted)
	detail.PKeys = slices.DeleteFunc(slices.Clone(detail.PKeys), func(key sa.PKey) bool { return !slices.Contains(wanted, key.Full()) })
	return detail
}

func TestInterfaceThatIsDownRetiresNoPKey(t *testing.T) {
	withSpecialGroup(t, func(r *rig, o agent.Options) {
		r.stop()
		_ = r.host.SetUp(ib0, 0, false)
		o.Host = lazyHost{r.host}
		r.daemon = start(r.T, parse(r, onlyEvents), o)
		r.restartSM(0)
		time.Sleep(103 * time.Hour)
		_ = r.host.SetUp(ib0, 0, true)
		r.after(time.Second, created+recreated)
	})
}

func TestWaitsForHostsThatCanBringTheGroupBack(t *testing.T) {
	const spread, outage = 5 * time.Second, 9 * time.Second // the head start, without and with one
	refuseFast := func(r *rig) {
		r.tap(func(x memsa.Exchange) {
			if x.Request.Method == sa.MethodSet && x.Request.Data.Member().Rate == gbps100 {
				x.Reply(refusal(x, sa.StatusInvalid))
			} else {
				x.Answer()
			}
		})
	}
	large := values{gbps100, 5, 0x1234, 1}
	for name, c := range map[string]struct {
		config string
		fault  func(*rig)
		waits  time.Duration
		want   values
	}{
		"as it was":     {"", func(*rig) {}, 0, large},
		"another group": {"min_group_rate = 40", func(*rig) {}, spread, values{gbps40, 5, 0x1234, 1}},
		"too slow":      {"", func(r *rig) { r.port.Train(qdr) }, outage + interval, values{gbps10, 5, 0x1234, 1}},
		"a small MTU":   {"", func(r *rig) { r.port.SetMTU(4) }, spread + interval, values{gbps100, 4, 0x1234, 1}},
		"refused":       {"", refuseFast, spread + interval, values{gbps10, 4, 0x1234, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.port.SetMTU(5)
				configure(r.fabric, large)
				r.fabric.StartSM(1)
				r.run(c.config)
				r.after(interval, joined)
				r.drain()
				r.restartSM(0)
				c.fault(r)
				time.Sleep(4 * interval)
				r.wantGroup(c.want)
				all := r.drain()
				create := slices.IndexFunc(all, func(m sent) bool { return m.Method == sa.MethodSet && valuesOf(m.Data.Member()) == c.want })
				if waited := all[create].at.Sub(all[0].at); waited != c.waits {
					r.Errorf("the create came %s after the first question, want %s", waited, c.waits)
				}
			})
		})
	}
}

func TestSilenceStartsTheWaitAgain(t *testing.T) {
	withSpecialGroup(t, func(r *rig, _ agent.Options) {
		r.reload("")
		r.restartSM(0)
		r.port.Train(qdr)
		for range 10 {
			r.after(20*time.Second, "refuse port_too_slow out")
			r.tap(lose)
			r.after(interval+5*time.Second, "wait sa_timeout")
			r.tap(memsa.Exchange.Answer)
		}
		r.after(3*interval, joined+changed)
		r.wantGroup(values{gbps10, 3, 0x1234, 1})
	})
}

func TestStateFileIsTriedAgain(t *testing.T) {
	for name, stopAfter := range map[string]time.Duration{"a minute later": 2 * time.Minute, "at a clean stop": 0} {
		for fault, obstacle := range map[string]string{"cannot save": "", "cannot read": "groups.json/"} {
			t.Run(fault+" "+name, func(t *testing.T) {
				withSpecialGroup(t, func(r *rig, o agent.Options) {
					r.stop()
					o.StateDir = filepath.Join(r.TempDir(), "state")
					// A link to nowhere reads as no file, but cannot be made a folder.
					err := os.Symlink("nowhere/state", o.StateDir)
					if obstacle != "" {
						err = errors.Join(os.Remove(o.StateDir), os.MkdirAll(filepath.Join(o.StateDir, obstacle), 0o755))
					}
					r.daemon = start(r.T, parse(r, onlyEvents), o)
					r.after(5*time.Minute, joined)
					r.wantLogged(1, fault)
					if err := errors.Join(err, os.RemoveAll(o.StateDir)); err != nil {
						r.Fatal(err)
					}
					if time.Sleep(stopAfter); stopAfter == 0 {
						r.stop()
					}
					r.restartSM(0)
					agent.New(parse(r, ""), o).RunOnce(r.Context())
					r.wantGroup(special)
				})
			})
		}
	}
}

// A fleet reboots under an SM that has lost its rule. Its hosts are new, or too
// slow for the group, or remember it, or were away and remember its predecessor.
func TestManyHostsThatRememberDifferentThings(t *testing.T) {
	older := values{gbps40, 4, 0x0b1b, 0}
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			random, fabric, withAbsentees := rand.New(rand.NewPCG(seed, 0)), memsa.New(), seed%2 == 0
			kinds := []string{"remembers", "slow", "new", "new", "new"}
			if withAbsentees {
				kinds = append(kinds, "away")
			}
			type member struct {
				kind    string
				port    *memsa.Port
				options agent.Options
			}
			var fleet []member
			for n := range 30 {
				h := fabric.AddHost()
				m := member{kinds[n%len(kinds)], h.AddPort(edr), agent.Options{Host: h, StateDir: t.TempDir(), Seed: random.Uint64()}}
				if m.port.AddInterface("ib0", sa.DefaultPKey); m.kind == "slow" {
					m.port.Train(qdr)
				}
				fleet = append(fleet, m)
			}
			boot := func(group values, kinds string) (summaries []string) {
				configure(fabric, group)
				fabric.StartSM(1)
				var running []*daemon
				for _, m := range fleet {
					if strings.Contains(kinds, m.kind) {
						running = append(running, start(t, parse(t, ""), m.options))
					}
				}
				time.Sleep(2 * interval)
				for _, d := range running {
					summaries = append(summaries, d.Snapshot().Summary())
					d.stop()
				}
				return summaries
			}
			boot(older, "remembers slow away")
			boot(special, "remembers slow")
			said := boot(values{}, "remembers slow new away")

			got := valuesOf(fabric.Record(sa.DefaultPKey))
			if got != special && (!withAbsentees || got != older) {
				t.Errorf("seed %d: the group came back as %+v", seed, got)
			}
			for n, m := range fleet {
				if m.port.In(sa.DefaultPKey) != (m.kind != "slow" || got == older) {
					t.Errorf("seed %d: in %+v, a host of kind %q says %s", seed, got, m.kind, said[n])
				}
			}
			if all := fmt.Sprint(said); got == older && !strings.Contains(all, "group_changed") {
				t.Errorf("seed %d: the older group came back, and nobody said so: %s", seed, all)
			}
		})
	}
}

// Hosts come from other fabrics with what they saw there, and leave again. Those
// that write a minimum all write 40 Gb/s, which is what the slowest can do.
func TestHostsThatMoveLockNobodyOutForLong(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			random, fabric := rand.New(rand.NewPCG(seed, 0)), memsa.New()
			boot := func(link rate.Link, settings string) *memsa.Port {
				h := fabric.AddHost()
				port := h.AddPort(link)
				port.AddInterface("ib0", sa.DefaultPKey)
				start(t, parse(t, settings), agent.Options{Host: h, Seed: random.Uint64()})
				return port
			}
			configure(fabric, values{gbps100, 4, 0x0b1b, 0})
			fabric.StartSM(1)
			visitor := boot(edr, []string{"", "min_group_rate = 40"}[seed%2])
			time.Sleep(interval)

			fabric.Configure(sa.DefaultPKey, 0)
			fabric.StartSM(1)
			time.Sleep(2 * interval)
			var residents []*memsa.Port
			for range 5 {
				residents = append(residents, boot(qdr, []string{"join_slow_group = true\n", ""}[random.IntN(2)]+[]string{"", "min_group_rate = 40"}[seed/2%2]))
			}
			wantAllIn := func(when string) {
				time.Sleep(4 * interval)
				if slices.ContainsFunc(residents, func(p *memsa.Port) bool { return !p.In(sa.DefaultPKey) }) {
					t.Errorf("seed %d: %s, a host is out of the group %+v", seed, when, valuesOf(fabric.Record(sa.DefaultPKey)))
				}
			}
			if time.Sleep(interval); seed%2 == 1 {
				wantAllIn("beside a visitor with the site's minimum")
			}
			visitor.Train(noCable)
			fabric.StartSM(1)
			wantAllIn("after the visitor has left")
		})
	}
}
