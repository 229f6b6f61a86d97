package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
)

// A labFleet is real daemons under OpenSM, with two watchers. A
// daemon's metrics are read when they show what is awaited, and then stand for minutes.
type labFleet struct {
	*testing.T
	*lab.Fabric
	*recording
	addresses map[string]string
	scrapes   map[string]scrape
	off       []string // the hosts that answer no scrape
}

type scrape struct {
	page string
	at   time.Time
}

var (
	watchers = []string{"n1", "n2"}
	onLeaf1  = []string{"n31", "n32", "n33"} // with n34, which has no agent
)

const (
	inGroup   = `ipoib_agent_group_member\{.*\} 1`
	seesAll   = `fabric_audit\{state="complete"\} 1`
	noStandby = `fabric_subnet_managers\{state="standby"\} 0`
)

func startLabFleet(t *testing.T) *labFleet {
	var hosts []lab.Host
	for n := range 34 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("n", n+1), Link: "4xEDR"})
	}
	hosts[29].Link = "1xSDR"
	f := &labFleet{T: t, Fabric: lab.Start(t, lab.Spec{Hosts: hosts, Options: lab.QuickFailover}), recording: newRecording(),
		addresses: map[string]string{}, scrapes: map[string]scrape{}}
	f.Unplug("n30")
	f.SM.Sweep()
	f.joinN34()
	for _, name := range slices.Concat(watchers, onLeaf1) {
		config := filepath.Join(t.TempDir(), "config.toml")
		f.addresses[name] = lab.FreeAddress(t)
		lab.WriteFile(t, config, fmt.Sprintf("interval = '1s'\nstatus_socket = ''\nmetrics.listen = %q\n"+
			"[fabric]\nwatchers = ['n1', 'n2']\ninterval = '1s'\nexpect_hosts = 'n[1-2,31-34]'", f.addresses[name]))
		lab.Spawn(t, f.Agent(name, "run", "--config", config))
	}
	f.await(onLeaf1, inGroup)
	f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 0`)
	f.wait(3)
	return f
}

// joinN34 does what its kernel would do.
func (f *labFleet) joinN34() { lab.Output(f, f.Agent("n34", "run", "--once", "--config", os.DevNull)) }

func (f *labFleet) addStandby() *lab.SM {
	standby := f.StartStandby()
	f.SM.Sweep()
	f.await(watchers, inGroup, seesAll, `fabric_subnet_managers\{state="standby"\} 1`)
	f.wait(3)
	return standby
}

// ageSM lets the watchers see a count of activity that a new SM is far below. That is how they tell a restart.
func (f *labFleet) ageSM() {
	f.SM.Sweep()
	lastAudit := regexp.MustCompile(`(?m)^ipoib_agent_fabric_last_audit.*`)
	for _, name := range watchers {
		seen := map[string]bool{}
		lab.Eventually(f, "a whole audit by "+name, func() bool {
			seen[lastAudit.FindString(f.metrics(name))] = true
			return len(seen) > 2
		})
	}
}

func (f *labFleet) metrics(name string) string {
	return fetch("http://" + f.addresses[name] + "/metrics")
}

// await reads the metrics of some daemons until they match all patterns.
func (f *labFleet) await(names []string, patterns ...string) {
	f.Helper()
	for _, name := range names {
		lab.Eventually(f, fmt.Sprintf("%s to serve %q", name, patterns), func() bool {
			page := f.metrics(name)
			f.scrapes[name] = scrape{page, time.Now()}
			return !slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).MatchString(page) })
		})
	}
}

func (f *labFleet) wait(minutes int) {
	for range minutes {
		for name, s := range f.scrapes {
			target := fmt.Sprintf(`job="ipoib-agent",instance=%q`, name)
			if slices.Contains(f.off, name) {
				f.keep("up{"+target+"}", "0")
			} else {
				f.keepPage(f.T, target, s.page, s.at)
			}
		}
		f.minutes++
	}
}

// loseLeaf1 gives the simulator a command. The agents notice it a minute before the watchers do.
func (f *labFleet) loseLeaf1(command, reason string) {
	f.Console(command)
	f.await(onLeaf1, `ipoib_agent_decision\{.*reason="`+reason+`"\} 1`)
	f.wait(1)
	f.await(watchers, inGroup, seesAll, `fabric_switch_gone\{switch="leaf1"\} 4`)
}

type labFault struct {
	name  string
	event func(f *labFleet)
	want  []alert
}

var (
	leaf1Gone   = alert{"IPoIBSwitchGone", critical + "switch=leaf1", "the switch leaf1 is gone; host ports that went with it: 4", "", "switch-gone"}
	standbyLost = alert{"IPoIBStandbyLost", warning, "no subnet manager stands by any longer", "", "standby-lost"}
)

var labFaults = []labFault{
	{"a leaf dies", func(f *labFleet) { f.loseLeaf1(`Unlink "leaf1"`, "link_down") }, []alert{leaf1Gone}},
	{"a leaf loses its uplink", func(f *labFleet) { f.loseLeaf1(`Unlink "leaf1"[33]`, "sa_timeout") }, []alert{leaf1Gone}},
	{"a leaf loses its power, with its hosts", func(f *labFleet) {
		f.off = onLeaf1
		f.loseLeaf1(`Unlink "leaf1"`, "link_down")
	}, []alert{leaf1Gone}},
	{"an expected host with no agent is gone", func(f *labFleet) {
		f.Unplug("n34")
		f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 1`)
	}, []alert{hostsMissing(1, "hosts: n34 (absent)")}},
	{"an old host with no agent is plugged in", func(f *labFleet) {
		f.Replug("n30")
		f.await(watchers, inGroup, seesAll, `fabric_ports_out\{pkey="0xffff",reason="port_too_slow"\} 1`)
	}, []alert{tooSlow(1)}},
	{"the standby SM stops", func(f *labFleet) {
		f.StopStandby(f.addStandby())
		f.await(watchers, inGroup, seesAll, noStandby)
	}, []alert{standbyLost}},
	{"the standby SM takes over", func(f *labFleet) {
		f.FailOver(f.addStandby())
		f.joinN34()
		f.await(watchers, inGroup, seesAll, noStandby, `fabric_hosts_missing 0`, `fabric_sm_restarts_total 1`)
	}, []alert{standbyLost}},
	{"the SM keeps restarting", func(f *labFleet) {
		for n := range 3 {
			f.ageSM()
			f.RestartSM()
			f.joinN34()
			f.await(slices.Concat(watchers, onLeaf1), inGroup, fmt.Sprintf(`membership_losses_total\{.*\} %d`, n+1))
			f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 0`, fmt.Sprint("fabric_sm_restarts_total ", n+1))
			f.wait(3)
		}
	}, []alert{{"IPoIBSubnetManagerUnstable", warning,
		"the subnet manager has restarted or moved three times or more within an hour", "", "unstable-subnet-manager"}}},
	{"groups fill the switches' tables", func(f *labFleet) {
		var groups strings.Builder
		for n := range 895 {
			fmt.Fprintf(&groups, "mgid=ff12::1:%x\n", n+1)
		}
		f.SetPartitions("Default=0x7fff,ipoib :\n" + groups.String() + "ALL=full;")
		f.SM.Sweep()
		f.await(watchers, inGroup, seesAll, `fabric_multicast_lids 896`)
	}, []alert{{"IPoIBMulticastLIDsRunningOut", warning, "87.5% of the multicast LIDs are in use", "", "multicast-lids"}}},
}

func TestAlertsUnderOpenSM(t *testing.T) {
	t.Parallel()
	for _, fault := range labFaults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			f := startLabFleet(t)
			fault.event(f)
			f.wait(18)
			wantAlerts(t, f.recording, fault.want)
		})
	}
}
