package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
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
	off       []string          // the hosts that answer no scrape
	configs   map[string]string // the path of each daemon's configuration
	daemons   map[string]*lab.Process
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

func startLabFleet(t *testing.T, expectHosts string) *labFleet {
	var hosts []lab.Host
	for n := range 34 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("n", n+1), Link: "4xEDR"})
	}
	hosts[29].Link = "1xSDR"
	f := &labFleet{
		T:         t,
		Fabric:    lab.Start(t, lab.Spec{Hosts: hosts, Options: lab.QuickFailover + "force_link_width 0"}),
		recording: newRecording(),
		addresses: map[string]string{},
		scrapes:   map[string]scrape{},
		configs:   map[string]string{},
		daemons:   map[string]*lab.Process{},
	}
	f.Unplug("n30")
	f.SM.Sweep()
	f.joinN34()
	for _, name := range slices.Concat(watchers, onLeaf1) {
		config := filepath.Join(t.TempDir(), "config.toml")
		f.addresses[name] = lab.FreeAddress(t)
		lab.WriteFile(t, config, fmt.Sprintf("interval = '1s'\nstatus_socket = ''\nmetrics.listen = %q\n"+
			"[fabric]\nwatchers = ['n1', 'n2']\ninterval = '1s'\nexpect_hosts = %q", f.addresses[name], expectHosts))
		f.configs[name] = config
		f.daemons[name] = lab.Spawn(t, f.Agent(name, "run", "--config", config))
	}
	f.await(onLeaf1, inGroup)
	f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 0`)
	f.wait(3)
	return f
}

// expect has the watchers reload with an expect file, and with more lines for their configuration.
func (f *labFleet) expect(file, more string) {
	path := filepath.Join(f.TempDir(), "expect.toml")
	lab.WriteFile(f, path, file)
	for _, name := range watchers {
		config := lab.ReadFile(f, f.configs[name])
		lab.WriteFile(f, f.configs[name], fmt.Sprintf("%s\nexpect_file = %q\n%s", config, path, more))
		f.daemons[name].Signal(syscall.SIGHUP)
	}
}

// twoTenants is an expect file. The fabric meets it with tenantRules, once Default is closed.
const twoTenants = `shared = "n[1-2],sm,standby"
[[partition]]
pkey = 0x8021
tenant = "acme"
full = "n[3-4]"
ipoib = "none"
`

// tenantRules is partitions.conf, with more full members of Default.
func (f *labFleet) tenantRules(open ...string) string {
	guids := func(names ...string) (list string) {
		for _, name := range names {
			list += fmt.Sprintf(", %v=full", f.Port(name).GID.GUID())
		}
		return list
	}
	return "Default=0x7fff,ipoib : ALL=limited, SELF=full" + guids(append(open, watchers...)...) + ";\n" +
		"acme=0x21 : " + strings.TrimPrefix(guids("n3", "n4"), ", ") + ";"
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
			target := targetLabels(name)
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
	want  []string
}

var labFaults = []labFault{
	{"a leaf dies", func(f *labFleet) { f.loseLeaf1(`Unlink "leaf1"`, "link_down") }, []string{"SwitchGone leaf1: n[31-34]"}},
	{"a leaf loses its uplink", func(f *labFleet) { f.loseLeaf1(`Unlink "leaf1"[33]`, "sa_timeout") }, []string{"SwitchGone leaf1: n[31-34]"}},
	{"a leaf loses its power, with its hosts", func(f *labFleet) {
		f.off = onLeaf1
		f.loseLeaf1(`Unlink "leaf1"`, "link_down")
	}, []string{"SwitchGone leaf1: n[31-34]"}},
	{"an expected host with no agent is gone", func(f *labFleet) {
		f.Unplug("n34")
		f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 1`)
	}, []string{"HostsMissing absent: n34"}},
	{"an old host with no agent is plugged in", func(f *labFleet) {
		f.Replug("n30")
		f.await(watchers, inGroup, seesAll, `fabric_ports_out\{pkey="0xffff",reason="port_too_slow"\} 1`)
	}, []string{"PortsCannotJoin port_too_slow 0xffff: n30"}},
	{"the standby SM stops", func(f *labFleet) {
		f.StopStandby(f.addStandby())
		f.await(watchers, inGroup, seesAll, noStandby)
	}, []string{"StandbyLost?"}},
	{"the standby SM takes over", func(f *labFleet) {
		f.FailOver(f.addStandby())
		f.joinN34()
		f.await(watchers, inGroup, seesAll, noStandby, `fabric_hosts_missing 0`, `fabric_sm_restarts_total 1`)
	}, []string{"StandbyLost?"}},
	{"the SM keeps restarting", func(f *labFleet) {
		for n := range 3 {
			f.ageSM()
			f.RestartSM()
			f.joinN34()
			f.await(slices.Concat(watchers, onLeaf1), inGroup, fmt.Sprintf(`membership_losses_total\{.*\} %d`, n+1))
			f.await(watchers, inGroup, seesAll, `fabric_hosts_missing 0`, fmt.Sprint("fabric_sm_restarts_total ", n+1))
			f.wait(3)
		}
	}, []string{"SubnetManagerUnstable?"}},
	{"a leaf dies under an expect file", func(f *labFleet) {
		f.expect("switches = 3\nswitch_links = 2\n[[hosts]]\nnames = 'n[31-34]'", "")
		f.loseLeaf1(`Unlink "leaf1"`, "link_down")
		f.await(watchers, seesAll, `fabric_unmet_host\{code="absent"`)
	}, []string{"SwitchGone leaf1: n[31-34]"}},
	{"a switch that the expect file asks for has never been there", func(f *labFleet) {
		f.expect("switches = 4", "")
		f.await(watchers, seesAll, `fabric_unmet\{code="switches_missing"`)
	}, []string{"FabricNotAsExpected? switches_missing"}},
	{"an uplink runs on one lane", func(f *labFleet) {
		const toLeaf1 = "0,1,33,2" // from the standby's port, through its leaf and the spine
		f.Fabric.Run("standby", "ibportstate", "--Direct", toLeaf1, "33", "width", "1")
		f.Console(`Unlink "leaf1"[33]`)
		f.Console(`ReLink "leaf1"[33]`)
		f.SM.Sweep()
		f.joinN34()
		f.await(watchers, seesAll, `fabric_hosts_missing 0`, `fabric_degraded_link\{`)
	}, []string{"LinkDegraded?"}},
	{"a host's link runs on one lane", func(f *labFleet) {
		f.EnableLanes("n31", 1)
		f.Unplug("n31")
		f.Replug("n31")
		f.SM.Sweep()
		f.await([]string{"n31"}, inGroup, `code="link_degraded"`)
		f.await(watchers, seesAll, `fabric_hosts_missing 0`, `fabric_degraded_link\{`)
	}, []string{"LinkDegraded?: n31"}},
	{"a tenant's host becomes a full member of Default", func(f *labFleet) {
		f.SetPartitions(f.tenantRules("n3"))
		f.SM.Sweep()
		f.expect(twoTenants+"[[partition]]\npkey = 0xffff\nfull = 'n[1-2],sm'\nipoib = 'none'", lab.KeyConfig(f, 1))
		f.await(watchers, `fabric_unmet\{code="not_isolated"`)
	}, []string{
		"NotIsolated not_isolated 0xffff + UnexpectedAccess? unexpected_full 0xffff",
		"FabricNotAsExpected? isolation_unprotected",
	}},
	{"tenants, but no key to judge their isolation", func(f *labFleet) {
		f.SetPartitions(f.tenantRules())
		f.SM.Sweep()
		f.expect(twoTenants, "")
		f.await(watchers, `fabric_unjudged\{code="not_isolated"`)
	}, []string{"WatchBlind?: n[1-2]"}},
	{"groups fill the switches' tables", func(f *labFleet) {
		var groups strings.Builder
		for n := range 895 {
			fmt.Fprintf(&groups, "mgid=ff12::1:%x\n", n+1)
		}
		f.SetPartitions("Default=0x7fff,ipoib :\n" + groups.String() + "ALL=full;")
		f.SM.Sweep()
		f.await(watchers, inGroup, seesAll, `fabric_multicast_lids 896`)
	}, []string{"MulticastLIDsRunningOut?"}},
}

func playUnderOpenSM(t *testing.T, event func(*labFleet)) *recording {
	f := startLabFleet(t, "n[1-2,31-34]")
	event(f)
	f.wait(18)
	return f.recording
}
