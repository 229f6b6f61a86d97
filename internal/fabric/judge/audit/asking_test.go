package audit

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// These tests run in virtual time.

func withRig(t *testing.T, hosts int, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range hosts {
			r.add(both, edr)
		}
		test(r)
	})
}

// tap is Tap with one request at a time.
func (r *rig) tap(wire func(memsa.Exchange)) {
	var mu sync.Mutex
	r.Tap(func(x memsa.Exchange) {
		mu.Lock()
		defer mu.Unlock()
		wire(x)
	})
}

func isGet(x memsa.Exchange) bool { return x.Request.Method == sa.MethodGet }

func isTable(x memsa.Exchange, q sa.Query) bool {
	return !isGet(x) && x.Request.Attribute == q.Attribute && x.Request.Mask&sa.MaskMGID == 0
}

func asksAbout(x memsa.Exchange, port *memsa.Port) bool {
	return isGet(x) && x.Request.Data.Member().PortGID.GUID() == port.GUID()
}

func refuse(x memsa.Exchange) {
	x.Reply(sa.Message{Method: sa.MethodTableResponse, Status: sa.StatusNoResources, TID: x.Request.TID, Attribute: x.Request.Attribute})
}

func TestCostIsFixedTablesAndOneGetForEachMemberAtThePace(t *testing.T) {
	const hosts = 2500
	withRig(t, hosts, func(r *rig) {
		var sent []time.Time
		methods := map[sa.Method]int{}
		r.tap(func(x memsa.Exchange) {
			sent = append(sent, time.Now())
			methods[x.Request.Method]++
			x.Answer()
		})
		const maxPerSecond = 4000
		progress := new(live.Progress)
		want(r.T, judge(r.T, read(r.T, r.first, config.Default(), live.Options{Progress: progress}), Options{}), finding.OK, "0xffff 2500/2500 0x8001 2500/2500")
		if len(methods) != 2 || methods[sa.MethodGet] != 1+2*hosts || methods[sa.MethodGetTable] != 10+1 || progress.Done.Load() != 2*hosts {
			r.Errorf("sent %v, and counted %d", methods, progress.Done.Load())
		}
		for i := range sent[maxPerSecond:] {
			if took := sent[i+maxPerSecond].Sub(sent[i]); took < time.Second || took > 1010*time.Millisecond {
				r.Fatalf("%d requests went out in %v", maxPerSecond+1, took)
			}
		}
	})
}

func TestFailedTableNeverLooksHealthy(t *testing.T) {
	const whole = "0xffff 2/3 node3:not_joined 0x8001 2/2"
	for _, c := range []struct {
		table            sa.Query
		verdicts, phrase string
	}{
		{record.Groups.Query, whole, "no list of multicast groups"},
		{record.Nodes.Query, "0xffff 0x8001", "it is not known who is in the group"},
		{record.Paths(record.Path{}).Query, "0xffff 2/3 node3:not_joined 0x8001", "no list of the ports in 0x8001"},
		{record.Ports.Query, whole, "rates and MTUs are not known"},
		{record.Links.Query, whole, "no list of links"},
		{record.Switches.Query, whole, "no list of switches"},
	} {
		withRig(t, 2, func(r *rig) {
			r.add(nil, edr)
			for _, silent := range []bool{false, true} {
				r.tap(func(x memsa.Exchange) {
					if !isTable(x, c.table) {
						x.Answer()
					} else if !silent {
						refuse(x)
					}
				})
				began := time.Now()
				report := r.look(Options{})
				want(r.T, report, finding.Unknown, map[bool]string{false: c.verdicts}[silent], c.phrase)
				if _, caveats := hostList(report); len(caveats) == 0 || time.Since(began) > 11*time.Second {
					r.Errorf("%s: after %v, the host list has the caveats %q", c.phrase, time.Since(began), caveats)
				}
			}
		})
	}
}

func TestLostRequestsAreRepeated(t *testing.T) {
	withRig(t, 200, func(r *rig) {
		random, lost := rand.New(rand.NewPCG(1, 2)), map[sa.Data]bool{}
		r.tap(func(x memsa.Exchange) {
			if !isGet(x) || lost[x.Request.Data] || random.IntN(5) > 0 {
				x.Answer()
			}
			lost[x.Request.Data] = true
		})
		want(r.T, r.look(Options{}), finding.OK, "0xffff 200/200 0x8001 200/200")
	})
}

func TestSilenceIsNeitherInNorOut(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.tap(func(x memsa.Exchange) {
			if !asksAbout(x, r.ports[1]) {
				x.Answer()
			}
		})
		want(r.T, r.look(Options{PKey: storage}), finding.Unknown, "0x8001 2/3 node2:?", "Not known for 1 port: node2")
		r.add(both, oneLane)
		want(r.T, r.look(Options{PKey: storage}), finding.Critical, "0x8001 2/4 node4:port_too_slow node2:?")
	})
}

func TestSAThatStopsIsLeftAlone(t *testing.T) {
	withRig(t, 500, func(r *rig) {
		requests := 0
		r.tap(func(x memsa.Exchange) {
			if requests++; requests <= 100 {
				x.Answer()
			}
		})
		report := r.look(Options{})
		want(r.T, report, finding.Unknown, "", "for 500 ports the SA did not say")
		if list, _ := hostList(report); list != "" || requests > 200 {
			r.Errorf("sent %d requests, and lists %q", requests, list)
		}
	})
}

func TestChangesDuringTheRunAreSaid(t *testing.T) {
	during := func(r *rig, change func()) {
		r.tap(func(x memsa.Exchange) {
			if isTable(x, record.Switches.Query) { // the last before the questions
				change()
			}
			x.Answer()
		})
	}
	withRig(t, 3, func(r *rig) {
		late := r.add(nil, rate.Link{})
		during(r, func() { r.ports[1].Train(rate.Link{}); late.Train(edr) })
		want(r.T, r.look(Options{PKey: sa.DefaultPKey}), finding.Warning, "0xffff 2/3 node2:?", "1 port left the fabric", "too late to be counted: node4")
	})
	withRig(t, 2, func(r *rig) {
		during(r, func() { r.Configure(storage, rate.Default); r.StartSM(1) })
		want(r.T, r.look(Options{PKey: storage}), finding.Unknown, "0x8001 0/2 node1:? node2:?", "changed or removed during the run")
	})
}

func TestCancelEndsAWaitAtOnce(t *testing.T) {
	withRig(t, 100, func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		var at time.Time
		r.tap(func(x memsa.Exchange) {
			if asksAbout(x, r.ports[50]) {
				at = time.Now()
				cancel()
			} else if ctx.Err() == nil {
				x.Answer()
			}
		})
		from, err := query.Choose(r.first, config.Default(), mcast.PortID{}, 0)
		r.must(err)
		if _, err := live.Read(ctx, from, config.Default(), live.Options{}); !errors.Is(err, context.Canceled) || time.Since(at) > 10*time.Millisecond {
			r.Errorf("got %v after %v", err, time.Since(at))
		}
	})
}

func TestMTUIsJudgedUnlessTheSAMakesItUp(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.add(nil, edr).SetMTU(3)
		want(r.T, r.look(Options{PKey: sa.DefaultPKey}), finding.Critical, "0xffff 2/3 node3:mtu_too_small", "MTU 1024 (mtu=3)", "--mtu 1024 --diff")

		r.tap(func(x memsa.Exchange) {
			if !isTable(x, record.Groups.Query) {
				x.Answer()
				return
			}
			var records []sa.Member // as to a client that is trusted
			for _, port := range r.ports[:2] {
				records = append(records, sa.Member{MGID: mcast.BroadcastMGID(sa.DefaultPKey), PortGID: sa.NewGID(1, port.GUID()), Rate: rate40, MTU: 5})
			}
			x.ReplyMembers(records...)
		})
		want(r.T, r.look(Options{PKey: sa.DefaultPKey, Try: subnet.Group{MTU: 5}}), finding.Warning, "0xffff 2/3 node3:not_joined",
			"1 group (1 broadcast)", "does not give the true MTU of 3 ports", "not known whether a port would be locked out")
	})
}

func TestPortThatCouldNotJoinAgainIsAWarning(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.ports[1].SetMTU(3)
		want(r.T, r.look(Options{PKey: storage}), finding.Warning, "0x8001 2/2", "1 port could not join again", "node2 mlx5_0 port 1 4xEDR (100 Gb/s), MTU 1024")
	})
}

func TestRailWithoutIPoIBIsQuietEvenIfAskedForAlone(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		r.add(joined, edr, edr, edr)
		want(r.T, r.look(Options{PKey: sa.DefaultPKey, Nodes: nodes("* mlx5_2")}), finding.OK, "0xffff 0/1 node2:not_joined", "which is normal")
		r.add(nil, edr, edr)
		report := r.look(Options{})
		if list, _ := hostList(report); list != "node3" || report.Summary != "WARNING: 2 ports have not joined" {
			r.Errorf("got %q and %q", list, report.Summary)
		}
	})
}

func TestHostOutsideThePartitionIsNotOK(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		r.add(joined, edr)
		want(r.T, r.look(Options{PKey: storage, Nodes: nodes("node2")}), finding.Warning, "0x8001 0/0", "WARNING: node2 is not a member of 0x8001")
	})
}

func TestNoGroupAtAllIsNotOK(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.Configure(sa.DefaultPKey, 0)
		r.Configure(storage, 0)
		r.StartSM(1)
		want(r.T, r.look(Options{}), finding.Warning, "0xffff 0x8001", "no partition of this port has a broadcast group")
	})
}

// Each sign of a restart must be enough alone.
func TestRestartIsNoticedByTheCountOrByLostJoins(t *testing.T) {
	for name, after := range map[string]func(r *rig){
		"the first hosts are back": func(r *rig) { r.join(r.ports[:20], sa.DefaultPKey) },
		"the count is as high":     func(r *rig) { r.join(slices.Repeat(r.ports[30:31], 200), sa.DefaultPKey) },
	} {
		withRig(t, 40, func(r *rig) {
			var once sync.Once
			r.Tap(func(x memsa.Exchange) {
				if asksAbout(x, r.ports[20]) {
					once.Do(func() { r.StartSM(1); after(r) })
				}
				x.Answer()
			})
			cfg := config.Default()
			cfg.MaxOutstanding = 1
			report := look(r.T, r.first, cfg, Options{PKey: sa.DefaultPKey})
			if list, _ := hostList(report); list != "" || report.Summary != "UNKNOWN: the subnet manager restarted during the run" {
				r.Errorf("%s: listed %q, with %s", name, list, report.Summary)
			}
		})
	}
}

func TestNobodyIsListedAsNotJoinedWithoutASecondLook(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.add(nil, edr)
		looks := 0
		r.tap(func(x memsa.Exchange) {
			if isTable(x, record.Nodes.Query) {
				looks++
			}
			if looks%2 == 0 && isTable(x, record.Nodes.Query) {
				refuse(x)
			} else {
				x.Answer()
			}
		})
		for _, o := range []Options{{}, {ExpectHosts: []string{"node1", "node2", "node3", "node4", "node5"}}} {
			if list, _ := hostList(r.look(o)); list != "" {
				r.Errorf("listed %s", list)
			}
		}
	})
}

func TestFullnessIsAskedOnlyWhereItIsNeeded(t *testing.T) {
	withRig(t, 10, func(r *rig) {
		file, err := partitions.Parse("standby.conf", strings.NewReader("Default=0x7fff,ipoib,rate=7 : ALL=full;"))
		r.must(err)
		paths := 0
		r.tap(func(x memsa.Exchange) {
			if isGet(x) && x.Request.Attribute != sa.AttrMember {
				paths++
			}
			x.Answer()
		})
		for want, o := range map[int]Options{0: {ExpectHosts: []string{"node1"}}, 2: {Nodes: nodes("node5")}, 9: {Rules: file}} {
			paths = 0
			if r.look(o); paths != want {
				r.Errorf("%+v took %d paths, want %d", o, paths, want)
			}
		}
	})
}
