package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"ipoib-agent/agent"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// These tests run the built binary against OpenSM, and ask saquery what came of it.

const (
	noGroup   = "Default=0x7fff : ALL=full;"
	groupAt10 = "Default=0x7fff,ipoib,rate=3 : ALL=full;"
	groupAt40 = "Default=0x7fff,ipoib,rate=7 : ALL=full;"

	storage       = sa.PKey(0x8001)
	wantsStorage  = "[[group]]\npkey = 0x8001\n"
	inDefault     = "ib0 join ok in"
	outOfDefault  = "ib0 join ok out"
	shortTimeouts = "[sa]\ntimeout = '50ms'\n"
)

type testFabric struct {
	*lab.Fabric
	*testing.T
}

// newFabric has the nodes "edr", at 100 Gb/s, and "slow", at 10 Gb/s on one lane.
func newFabric(t *testing.T, spec lab.Spec) testFabric {
	t.Parallel()
	if spec.Hosts == nil {
		spec.Hosts = []lab.Host{{Name: "edr", Link: "4xEDR"}, {Name: "slow", Link: "1xQDR"}}
	}
	return testFabric{lab.Start(t, spec), t}
}

func (f testFabric) check(node, config string) result {
	return finish(f.T, f.Agent(node, "check", "--json", "--config", writeConfig(f, config)))
}

func (f testFabric) once(node, config string) result {
	return finish(f.T, f.Agent(node, "run", "--once", "--json", "--config", writeConfig(f, config)))
}

// witness requires that saquery sees a group of that rate, or none for 0.
func (f testFabric) witness(node string, pkey sa.PKey, gbps float64, member bool) {
	f.Helper()
	if r, in := f.GroupRate(node, pkey), f.IsMember(node, pkey); r.Gbps() != gbps || in != member {
		f.Fatalf("saquery sees a group of %g Gb/s with %s in it: %t; want %g and %t", r.Gbps(), node, in, gbps, member)
	}
}

// wantNoRefusal requires that OpenSM has logged no failed join.
func (f testFabric) wantNoRefusal() {
	f.Helper()
	if line := regexp.MustCompile(`.*(ERR 1B|mcmr_rcv).*`).FindString(f.SM.Log()); line != "" {
		f.Errorf("OpenSM logged: %s", line)
	}
}

var hintedPlan = regexp.MustCompile("`ipoib-agent plan --partitions /etc/opensm/partitions.conf ([^`]*)`")

// follow does exactly what a hint says, and then what its command says.
func (f testFabric) follow(hint, old string) {
	f.Helper()
	flags := hintedPlan.FindStringSubmatch(hint)
	if flags == nil {
		f.Fatalf("no command in %q", hint)
	}
	edit := call(f.T, append([]string{"plan", "--partitions", writeConfig(f, old)}, strings.Fields(flags[1])...)...).want(0)
	f.SetPartitions(lab.Patched(f, old, edit.stdout))
	if strings.Contains(edit.stderr, "Then restart") {
		f.RestartSM()
	} else {
		edit.want(0, "SIGHUP")
		f.SM.Signal(syscall.SIGHUP)
	}
}

func (f testFabric) awaitCheck(node, config string, outlines ...string) {
	f.Helper()
	lab.Eventually(f, fmt.Sprint(outlines), func() bool { return slices.Equal(outlinesOf(f.check(node, config).entries()), outlines) })
}

func TestJoin(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: groupAt40})
	f.check("edr", "").decided(2, outOfDefault)
	f.witness("edr", sa.DefaultPKey, 40, false)

	f.once("edr", "").decided(0, inDefault)
	f.witness("edr", sa.DefaultPKey, 40, true)
	f.wantNoRefusal()
	f.check("edr", "").want(0, `{ "groups": [ { "device": "ibsim0", "port": 1, "pkey": "0xffff", "interface": "ib0", `+
		`"mgid": "ff12:401b:ffff::ffff:ffff", "decision": "join", "reason": "ok", "member": true, "message": "the port, at 100 Gb/s`,
		`"port_rate_gbps": 100, "group_rate_gbps": 40, "min_group_rate_gbps": 10, "group_rate_code": 7, "group_mtu": 2048, `+
			`"group_qkey": "0x0b1b", "group_sl": 0, "group_mlid": "0xc000"`)
}

func TestCreate(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: noGroup})
	const config = "min_group_rate = 25\nmtu = 1024\nqkey = 0x1234\nsl = 0"
	f.check("edr", config).decided(2, "ib0 create ok out")
	f.once("edr", "create = false").decided(2, "ib0 wait group_absent out")
	f.once("slow", config).decided(2, "ib0 refuse port_below_minimum out link_degraded")
	f.witness("edr", sa.DefaultPKey, 0, false)

	f.once("edr", config).decided(0, "ib0 create ok in")
	f.witness("edr", sa.DefaultPKey, 25, true)
	f.wantNoRefusal()
	record := f.Fabric.Run("edr", "saquery", "MCMR", "--mgid", "ff12:401b:ffff::ffff:ffff")
	if !regexp.MustCompile(`(?s)qkey\.+0x1234\n.*mtu\.+0x83\n.*pkey\.+0xffff\n.*Scope\.+0x2\n`).MatchString(record) {
		t.Errorf("the group is not as configured:\n%s", record)
	}
}

func TestBypassLeavesItToTheSA(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: noGroup})
	const config = "bypass_check_bcast_rate = 1\nmin_group_rate = 200"
	f.once("edr", config).decided(1, "ib0 create bypassed in rate_chosen_by_sa")
	f.witness("edr", sa.DefaultPKey, 100, true)
	f.once("edr", config).decided(0, "ib0 join bypassed in")

	f.once("slow", config).want(2, "invalid request (status 0x0200)").decided(2, "ib0 join sa_rejected out link_degraded")
	f.witness("slow", sa.DefaultPKey, 100, false)
	f.SM.Await("ERR 1B")
}

func TestPortTooSlow(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: groupAt40, Hosts: []lab.Host{{Name: "slow", Link: "1xQDR"}, {Name: "old", Link: "4xSDR"}}})
	e := f.once("slow", "").want(2, "10 Gb/s (1X QDR), below the group's 40 Gb/s", "lost 3 of 4 lanes").
		decided(2, "ib0 refuse port_too_slow out link_degraded")
	if hintedPlan.MatchString(e.Hint) {
		t.Errorf("one bad cable would slow everyone: %s", e.Hint)
	}
	f.witness("slow", sa.DefaultPKey, 40, false)
	f.wantNoRefusal()

	f.follow(f.once("old", "").decided(2, "ib0 refuse port_too_slow out").Hint, groupAt40)
	f.once("old", "").decided(0, inDefault)
	f.once("slow", "").decided(1, inDefault+" link_degraded")
}

func TestGroupLeftAtTheDefaultRate(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: groupAt10, Hosts: []lab.Host{{Name: "hdr", Link: "4xHDR"}}})
	const config = "min_group_rate = 100\n"
	e := f.once("hdr", config).want(2, "runs at 10 Gb/s, below min_group_rate of 100 Gb/s", "--rate 100").
		decided(2, "ib0 refuse group_below_minimum out")
	f.witness("hdr", sa.DefaultPKey, 10, false)

	f.once("hdr", config+"join_slow_group = true").decided(1, "ib0 join ok in slow_group")
	f.check("hdr", "").want(0, "at 200 Gb/s (4X HDR), is in the group (10 Gb/s, 2048 bytes)")
	f.once("hdr", config).decided(1, "ib0 refuse group_below_minimum in")
	f.witness("hdr", sa.DefaultPKey, 10, true)

	f.follow(e.Hint, groupAt10)
	f.once("hdr", config).decided(0, inDefault)
	f.witness("hdr", sa.DefaultPKey, 100, true)
}

func TestMTUTooSmall(t *testing.T) {
	const bigGroup = "Default=0x7fff,ipoib,mtu=5 : ALL=full;"
	f := newFabric(t, lab.Spec{Partitions: bigGroup + "\nStorage=0x0001 : ALL=full;"})
	f.once("edr", wantsStorage+"mtu = 4096").want(2, "2048 bytes, below the configured mtu of 4096").
		decided(2, "ib0 refuse mtu_too_small out", "ibsim0/1 refuse mtu_too_small out")
	f.witness("edr", storage, 0, false)

	f.follow(f.check("edr", "").decided(2, "ib0 refuse mtu_too_small out").Hint, bigGroup)
	f.once("edr", "").decided(0, inDefault)
}

func TestPartitionLacksThePort(t *testing.T) {
	for name, conf := range map[string]string{
		"no partition":        groupAt10,
		"a partition without": groupAt10 + "\nStorage=0x0001,ipoib,rate=7 : SELF=full;",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFabric(t, lab.Spec{Partitions: conf})
			e := f.once("edr", wantsStorage).want(2, "0x8001 is not in the port's table, which has only 0xffff", f.Port("edr").GID.GUID().String()).
				decided(2, inDefault, "ibsim0/1 wait pkey_missing out")
			f.wantNoRefusal()

			f.follow(e.Hint, conf)
			action := map[bool]string{true: "create", false: "join"}[conf == groupAt10]
			f.awaitCheck("edr", wantsStorage, inDefault, "ibsim0/1 "+action+" ok out")
			f.once("edr", wantsStorage).decided(0, inDefault, "ibsim0/1 "+action+" ok in")
			f.witness("edr", storage, map[bool]float64{true: 10, false: 40}[conf == groupAt10], true)
		})
	}
}

func TestLimitedMember(t *testing.T) {
	const conf = groupAt10 + "\nStorage=0x0001,ipoib,rate=7 : ALL=limited;"
	f := newFabric(t, lab.Spec{Partitions: conf})
	e := f.once("edr", wantsStorage).want(1, "has 0x0001, not 0x8001").decided(1, inDefault, "ibsim0/1 join ok in pkey_limited")
	f.witness("edr", storage, 40, true)

	f.follow(e.Warnings[0].Hint, conf)
	f.awaitCheck("edr", wantsStorage, inDefault, "ibsim0/1 join ok in")
}

func TestPartitionWithoutTheIPoIBFlag(t *testing.T) {
	for _, command := range []string{"check", "wait", "create"} {
		t.Run(command, func(t *testing.T) {
			f := newFabric(t, lab.Spec{Partitions: noGroup})
			var e agent.Entry
			switch command {
			case "check":
				e = f.check("edr", "min_group_rate = 40").decided(2, "ib0 create ok out")
			case "wait":
				e = f.once("edr", "min_group_rate = 40\ncreate = false").decided(2, "ib0 wait group_absent out")
			case "create":
				e = f.once("edr", "min_group_rate = 40").decided(0, "ib0 create ok in")
			}
			f.follow(e.Hint, noGroup)
			lab.Eventually(t, "the group", func() bool { return f.GroupRate("edr", sa.DefaultPKey).Gbps() == 40 })
			f.RestartSM() // which a group that a host made would not survive
			f.witness("slow", sa.DefaultPKey, 40, false)
		})
	}
}

func TestNoSubnetManagerAndNoLink(t *testing.T) {
	f := newFabric(t, lab.Spec{NoSM: true})
	f.once("edr", "").want(2, "state Init, SM LID 0").decided(2, "ib0 wait no_sm out")

	f.StartSM()
	f.Unplug("slow")
	f.once("slow", "").decided(2, "ib0 wait link_down out")

	f.SM.Signal(syscall.SIGSTOP)
	f.once("edr", shortTimeouts).decided(3, "ib0 wait sa_timeout")
	f.SM.Signal(syscall.SIGCONT)
	// This also takes the SM's late answers, on which a starting saquery crashes.
	f.check("edr", "").decided(2, outOfDefault)
	f.witness("edr", sa.DefaultPKey, 10, false)
}

func TestInvalidMinimum(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: noGroup})
	f.once("edr", "min_group_rate = 7").want(1, "rate code 7 is 40 Gb/s").decided(1, "ib0 create ok in invalid_min_group_rate")
	f.witness("edr", sa.DefaultPKey, 10, true)
}

func TestPKeyInTheSecondBlock(t *testing.T) {
	conf := groupAt10
	for n := 1; n <= 40; n++ {
		conf += fmt.Sprintf("\nP%d=%#x,ipoib : ALL=full;", n, n)
	}
	f := newFabric(t, lab.Spec{Partitions: conf})
	f.once("edr", "[[group]]\npkey = 40").decided(0, inDefault, "ibsim0/1 join ok in")
	f.witness("edr", 0x8028, 10, true)
}

func TestPredictsEveryJoin(t *testing.T) {
	var hosts []lab.Host
	for _, width := range []int{1, 2, 4, 8, 12} {
		for _, speed := range []string{"SDR", "DDR", "QDR", "FDR", "EDR", "HDR"} {
			link := fmt.Sprint(width, "x", speed)
			hosts = append(hosts, lab.Host{Name: "on" + link, Link: link})
		}
	}
	conf, config := "Default=0x7fff,ipoib,rate=2 : ALL=full;", "min_group_rate = 2.5\n"
	const newestOfOpenSM = 22
	for code := 2; code <= newestOfOpenSM; code++ {
		conf += fmt.Sprintf("\nP%d=%#x,ipoib,rate=%[1]d : ALL=full;", code, code)
		config += fmt.Sprintf("[[group]]\npkey = %d\n", code)
	}
	f := newFabric(t, lab.Spec{Hosts: hosts, Partitions: conf})
	accepted, refused := 0, 0
	for _, h := range hosts {
		predicted := f.check(h.Name, config).entries()[1:]
		tried := f.once(h.Name, "bypass_check_bcast_rate = true\n"+config).entries()[1:]
		for n, p := range predicted {
			switch {
			case p.Reason == mcast.OK && tried[n].In():
				accepted++
			case p.Reason == mcast.PortTooSlow && tried[n].Reason == mcast.SARejected:
				refused++
			default:
				t.Errorf("%s in a group of %v: predicted %s, but %s", h.Link, rate.Rate(p.GroupRateCode), p.Reason, tried[n].Message)
			}
		}
	}
	if logged := strings.Count(f.SM.Log(), "ERR 1B12"); accepted+refused != 30*21 || logged != refused {
		t.Errorf("%d joins were accepted and %d refused, of which OpenSM logged %d", accepted, refused, logged)
	}
}

func TestEightAgentsRaceToCreate(t *testing.T) {
	var hosts []lab.Host
	for n := range 8 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("h", n), Link: "4xEDR"})
	}
	f := newFabric(t, lab.Spec{Partitions: noGroup, Hosts: hosts})
	// They disagree on the minimum, so every loser's create is refused.
	minima, results := []int{10, 14, 20, 25, 40, 50, 56, 100}, make([]result, len(hosts))
	var wg sync.WaitGroup
	for n, h := range hosts {
		wg.Go(func() {
			results[n] = f.once(h.Name, fmt.Sprint("join_slow_group = true\nmin_group_rate = ", minima[n]))
		})
	}
	wg.Wait()

	gbps, creators := f.GroupRate("h0", sa.DefaultPKey).Gbps(), 0
	for n, h := range hosts {
		f.witness(h.Name, sa.DefaultPKey, gbps, true)
		e := results[n].entries()[0]
		if e.Action == mcast.Create {
			creators++
		}
		if !e.In() || e.GroupGbps != gbps || (e.Action == mcast.Create) != (e.MinGbps == gbps) {
			t.Errorf("in a group of %g Gb/s, %s says %+v", gbps, h.Name, e)
		}
	}
	if creators != 1 {
		t.Errorf("%d agents created the group", creators)
	}
}
