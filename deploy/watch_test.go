package deploy_test

import (
	"fmt"
	"log/slog"
	"strings"

	"ipoib-agent/agent"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// startWatchers has n1 and n2 watch the fabric, and waits until they have seen it.
func (f *fleet) startWatchers(expectHosts string) {
	f.startWatchersWith(fmt.Sprintf("expect_hosts = %q", expectHosts))
}

func (f *fleet) startWatchersWith(settings string) {
	cfg := f.config("[fabric]\nwatchers = ['n1', 'n2']\n" + settings)
	for _, n := range f.nodes[:2] {
		n.watcher = watch.New(cfg, watch.Options{
			Open: func() (query.Host, func(), error) {
				if f.failAudits.Load() {
					return nil, nil, sa.ErrTransport
				}
				return n, func() {}, nil
			},
			Names: func() []string { return []string{n.name} },
			Log:   slog.New(slog.DiscardHandler),
		})
		f.run(n.watcher.Run)
	}
	f.wait(3)
}

// addNamedServer adds a host without an agent. These are called oss1, oss2 and so on.
func (f *fleet) addNamedServer() *memsa.Host {
	f.servers++
	host := f.AddHost()
	host.SetName(fmt.Sprint("oss", f.servers))
	return host
}

// addAppliance adds a host that has no agent, and has joined its group if it can.
func (f *fleet) addAppliance(link string) *memsa.Port {
	host := f.addNamedServer()
	port := host.AddPort(f.link(link))
	port.AddInterface("ib0", sa.DefaultPKey)
	agent.New(f.config(""), agent.Options{Host: host}).RunOnce(f.Context())
	return port
}

// addStorageServer adds a host that has no agent, and uses only 0x8010. Some nodes become members of that.
func (f *fleet) addStorageServer(members []*node) {
	each(members, func(n *node) { n.port.SetPKeys(sa.DefaultPKey, 0x8010) })
	f.Configure(0x8010, f.Record(sa.DefaultPKey).Rate)
	f.restartSM(40)
	host := f.addNamedServer()
	port := host.AddPort(f.link("4xEDR"))
	port.SetPKeys(sa.DefaultPKey, 0x8010)
	port.AddInterface("ib0.8010", 0x8010)
	agent.New(f.config(""), agent.Options{Host: host}).RunOnce(f.Context())
}

// callTarget gives a host's target another name, with the label that prometheus.yml adds.
func callTarget(instance string) func(*node) {
	return func(n *node) { n.labels = fmt.Sprintf("%s,short_name=%q", targetLabels(instance), n.name) }
}

// These have two watchers, and an agent on every host but the appliances.
var watchedFaults = []situation{
	{"a watched fabric, and one restart of its SM", func(f *fleet, _ []*node) {
		f.startWatchers("n[1-5]")
		f.restartSM(40)
	}, nil},
	{"hosts that the scheduler powers off", func(f *fleet, n []*node) {
		f.startWatchers("n[1-2]")
		each(n[3:], (*node).powerOff)
	}, nil},
	{"the same, and one of them is expected", func(f *fleet, n []*node) {
		f.startWatchers("n[1-3]")
		each(n[3:], (*node).powerOff)
	}, []string{"HostsMissing absent: n3"}},
	{"a dead agent on a host that is still there", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		n[3].killAgent()
	}, []string{"AgentStalled?: n3"}},
	{"the same, beside a host that is off and a port that is unplugged", func(f *fleet, n []*node) {
		appliance := f.addAppliance("4xEDR")
		f.startWatchers("n[1-2]")
		appliance.Train(rate.Link{})
		n[4].powerOff()
		n[3].killAgent()
	}, []string{"AgentStalled?: n3"}},
	{"an agent that never started, and a host that was off before the watchers started", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", (*node).killAgent)
		f.boot("4xEDR", "", (*node).powerOff)
		f.startWatchers("n[1-2]")
	}, []string{"AgentStalled?: n6"}},
	{"targets with capital letters and a domain", func(f *fleet, _ []*node) {
		dead := f.boot("4xEDR", "", callTarget("N6.Example.org:19315"))
		off := f.boot("4xEDR", "", callTarget("N7.Example.org:19315"))
		unplugged := f.boot("4xEDR", "", callTarget("N8.Example.org:19315"))
		f.startWatchers("n8")
		dead.killAgent()
		off.powerOff()
		unplugged.unplug()
	}, []string{"NotMember link_down: n8", "AgentStalled?: n6"}},
	{"dead agents whose targets no watcher can match", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", (*node).killAgent, func(n *node) { n.labels = targetLabels("N6:19315") })
		f.boot("4xEDR", "", (*node).killAgent, func(n *node) { n.labels = targetLabels("192.0.2.7:19315") })
		f.startWatchers("n[1-2]")
	}, []string{"AgentStalled?: 192,n6"}},
	{"a dead agent on a host whose port has no name", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", (*node).killAgent, func(n *node) { n.SetName("localhost") })
		f.startWatchers("n[1-2]")
	}, []string{"AgentStalled?: n6"}},
	{"a cable that is mended", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		n[3].unplug()
		f.wait(10)
		n[3].replug()
	}, []string{"NotMember link_down: n3", "ended: NotMember link_down: n3"}},
	{"a dead rail that has no IPoIB", func(f *fleet, n []*node) {
		rail := n[3].AddPort(f.link("4xEDR"))
		f.startWatchers("n[1-5]")
		rail.Train(rate.Link{})
	}, []string{"RailDown?: n3"}},
	{"a dead rail that has IPoIB", func(f *fleet, n []*node) {
		n[3].addIB1(f.link("4xEDR"))
		f.startWatchers("n[1-5]")
		n[3].unplug()
	}, []string{"NotMember link_down: n3"}},
	{"a bond that loses a cable under watchers", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", (*node).bond)
		f.startWatchers("n[1-6]")
		n.unplug()
	}, []string{"RailDown?: n6"}},
	{"a watched SM that dies while hosts are off", func(f *fleet, n []*node) {
		f.startWatchers("n[1-2]")
		n[5].powerOff()
		f.wait(3)
		f.StopSM()
	}, []string{"NoSubnetManager: n[1-4]"}},
	{"an expected appliance is gone, beside another host's cable", func(f *fleet, n []*node) {
		appliance := f.addAppliance("4xEDR")
		f.startWatchers("oss1")
		appliance.Train(rate.Link{})
		n[3].unplug()
	}, []string{
		"NotMember link_down: n3",
		"HostsMissing absent: oss1",
	}},
	{"an expected host whose agent tells of its cable", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "")
		f.startWatchers("n6")
		n.unplug()
	}, []string{"NotMember link_down: n6"}},
	{"expected hosts whose cables are mended one by one", func(f *fleet, _ []*node) {
		n := f.bootMany(3, "4xEDR", "")
		f.startWatchers("n[6-8]")
		each(n, (*node).unplug)
		each(n[1:], func(n *node) {
			f.wait(5)
			n.replug()
		})
	}, []string{"LinksDown link_down + NotMember link_down: n[6-8]"}},
	{"many hosts that are absent or too slow", func(f *fleet, _ []*node) {
		for range 20 {
			f.addAppliance("4xDDR")
		}
		f.startWatchers("n[1-5],oss[1-41]")
	}, []string{
		"PortsCannotJoin port_too_slow 0xffff: oss[1-20]",
		"HostsMissing absent: oss[21-41]",
	}},
	{"an expected host whose interface is down", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "")
		f.startWatchers("n[1-6]")
		n.lowerIB0()
	}, []string{"AddressDead down_with_address: n6"}},
	{"an expected appliance that is too slow", func(f *fleet, _ []*node) {
		f.addAppliance("4xDDR")
		f.startWatchers("oss1")
	}, []string{"PortsCannotJoin port_too_slow 0xffff: oss1"}},
	{"an expected host whose agent says that it is too slow", func(f *fleet, _ []*node) {
		f.boot("4xDDR", "")
		f.startWatchers("n6")
	}, []string{"Refused port_too_slow: n6"}},
	{"a rate that locks out hosts and an appliance", func(f *fleet, _ []*node) {
		f.addAppliance("4xEDR")
		f.startWatchers("n[1-5],oss1")
		f.restartSM(200)
	}, []string{"GroupChanged? group_changed 0xffff: n[1-5] + PartitionFault port_too_slow 0xffff + PortsCannotJoin port_too_slow 0xffff: oss1 + Refused port_too_slow: n[1-3]"}},
	{"a lost rule, nobody may create, and all are expected", func(f *fleet, n []*node) {
		each(n[1:], reload("create = false"))
		f.startWatchers("n[1-5]")
		f.restartSM(0)
	}, []string{"GroupGone 0xffff + NotMember group_absent: n[1-5] + PartitionFault group_absent 0xffff"}},
	{"appliances are out, and audits fail now and then", func(f *fleet, _ []*node) {
		f.addAppliance("4xDDR")
		f.startWatchers("n[1-5],oss[1-2]")
		f.wait(6)
		f.failAudits.Store(true)
		f.wait(2)
		f.failAudits.Store(false)
		f.minutesLeft = 1
	}, []string{
		"PortsCannotJoin port_too_slow 0xffff: oss1",
		"HostsMissing absent: oss2",
	}},
	{"the storage's group is lost, and no agent uses it", func(f *fleet, n []*node) {
		f.addStorageServer(n[1:3])
		f.startWatchers("n[1-5],oss1")
		f.Configure(0x8010, 0)
		f.restartSM(40)
	}, []string{"GroupGone 0x8010 + HostsMissing not_joined: oss1"}},
	{"one watcher leaves the storage's partition", func(f *fleet, n []*node) {
		f.addStorageServer(n[1:3])
		f.startWatchers("n[1-5],oss1")
		n[1].port.SetPKeys(sa.DefaultPKey)
	}, nil},
	{"a watched SM that dies", func(f *fleet, _ []*node) {
		f.startWatchers("n[1-5]")
		f.StopSM()
	}, []string{"NoSubnetManager: n[1-5]"}},
	{"audits that keep failing", func(f *fleet, _ []*node) {
		f.startWatchers("n[1-5]")
		f.failAudits.Store(true)
	}, []string{"WatchBlind?: n[1-2]"}},
	{"one watcher sees too little", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		n[1].limit()
	}, nil},
	{"both watchers see too little", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		each(n[1:3], (*node).limit)
	}, []string{"WatchBlind?: n[1-2]"}},
	{"both watchers are powered off", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		each(n[1:3], (*node).powerOff)
	}, []string{"AgentStalled?: n[1-2]"}},
	{"both watchers lose their cables", func(f *fleet, n []*node) {
		f.startWatchers("n[1-5]")
		each(n[1:3], (*node).unplug)
	}, []string{"NotMember link_down: n[1-2]"}},
}

// startWatchersOn gives the watchers an expect file, and perhaps more settings.
func (f *fleet) startWatchersOn(expectFile string, more ...string) {
	path := f.TempDir() + "/expect.toml"
	lab.WriteFile(f, path, expectFile)
	f.startWatchersWith(fmt.Sprintf("expect_file = %q\n%s", path, strings.Join(more, "\n")))
}

const fiveHosts = "[[hosts]]\nnames = 'n[1-5]'\n"

var expectFileFaults = []situation{
	{"an expect file that is met, while optional hosts are off", func(f *fleet, n []*node) {
		f.startWatchersOn(fiveHosts + "optional = true")
		each(n[4:], (*node).powerOff)
	}, nil},
	{"a host of the expect file that is off", func(f *fleet, n []*node) {
		f.startWatchersOn(fiveHosts)
		n[4].powerOff()
	}, []string{"HostsMissing absent: n4"}},
	{"a host of the expect file that loses its cable", func(f *fleet, n []*node) {
		f.startWatchersOn(fiveHosts + "[[partition]]\npkey = 0xffff\nfull = '*'\nipoib = 'hosts'")
		n[4].unplug()
	}, []string{"NotMember link_down: n4"}},
	{"a rail that the expect file asks for, and then another", func(f *fleet, n []*node) {
		var rails []*memsa.Port
		each(n[1:], func(n *node) { rails = append(rails, n.AddPort(f.link("4xEDR"))) })
		f.startWatchersOn(fiveHosts + "ports = 2")
		rails[2].Train(rate.Link{})
		f.wait(6)
		rails[3].Train(rate.Link{})
	}, []string{"RailDown: n3", "RailDown: n[3-4]"}},
	{"a link that is slower than the expect file says", func(f *fleet, n []*node) {
		f.startWatchersOn(fiveHosts + "min_port_rate = 100")
		n[4].port.Train(f.link("1xHDR"))
	}, []string{"HostNotAsExpected port_slow: n4"}},
}
