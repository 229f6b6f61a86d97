package deploy_test

import (
	"fmt"
	"log/slog"

	"ipoib-agent/agent"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// startWatchers has n1 and n2 watch the fabric, on which the hosts are called
// node1, node2 and so on. It waits until they have seen it.
func (f *fleet) startWatchers(expectHosts string) {
	cfg := f.config(fmt.Sprintf("[fabric]\nwatchers = ['n1', 'n2']\nexpect_hosts = %q", expectHosts))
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

// addAppliance adds a host that has no agent, and has joined its group if it can.
func (f *fleet) addAppliance(link string) *memsa.Port {
	host := f.AddHost()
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
	host := f.AddHost()
	port := host.AddPort(f.link("4xEDR"))
	port.SetPKeys(sa.DefaultPKey, 0x8010)
	port.AddInterface("ib0.8010", 0x8010)
	agent.New(f.config(""), agent.Options{Host: host}).RunOnce(f.Context())
}

// asOnTheFabric gives a target the name that its host has on the fabric.
func asOnTheFabric(n *node) {
	n.labels = fmt.Sprintf(`job="ipoib-agent",instance="node%s.example.org:19315"`, n.name[1:])
}

const node6 = "node6.example.org:19315"

func hostsMissing(count int, description string) alert {
	return alert{"IPoIBHostsMissing", critical, fmt.Sprint("expected hosts that have no IPoIB: ", count), description, "hosts-missing"}
}

func tooSlow(ports int) alert {
	return alert{"IPoIBPortsCannotJoin", critical + "pkey=0xffff reason=port_too_slow",
		fmt.Sprint("ports that cannot join the group of 0xffff (port_too_slow): ", ports), "ipoib-agent fabric --pkey 0xffff names them", "port_too_slow"}
}

var blind = alert{"IPoIBWatchBlind", warning, "no watcher sees the whole fabric", "", "blind-watch"}

// These have two watchers, and an agent on every host but the appliances.
var watchedFaults = []situation{
	{"a watched fabric, and one restart of its SM", func(f *fleet, _ []*node) {
		f.startWatchers("node[1-5]")
		f.restartSM(40)
	}, nil},
	{"hosts that the scheduler powers off", func(f *fleet, n []*node) {
		f.startWatchers("node[1-2]")
		each(n[3:], (*node).powerOff)
	}, nil},
	{"the same, and one of them is expected", func(f *fleet, n []*node) {
		f.startWatchers("node[1-3]")
		each(n[3:], (*node).powerOff)
	}, []alert{hostsMissing(1, "hosts: node3 (absent)")}},
	{"a dead agent on a host that is still there", func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
		n[3].hook(hooks{dead: true})
	}, []alert{stalled("n3")}},
	{"an expected appliance is gone, beside another host's cable", func(f *fleet, n []*node) {
		appliance := f.addAppliance("4xEDR")
		f.startWatchers("node6")
		appliance.Train(rate.Link{})
		n[3].unplug()
	}, []alert{hostsMissing(1, "hosts: node6 (absent)"), notMember("n3", "link_down")}},
	{"an expected host whose agent tells of its cable", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", asOnTheFabric)
		f.startWatchers("node6")
		n.unplug()
	}, []alert{notMember(node6, "link_down")}},
	{"expected hosts whose cables are mended one by one", func(f *fleet, _ []*node) {
		n := f.bootMany(3, "4xEDR", "", asOnTheFabric)
		f.startWatchers("node[6-8]")
		each(n, (*node).unplug)
		each(n[1:], func(n *node) {
			f.wait(3)
			n.port.Train(f.link("4xEDR"))
		})
	}, []alert{linksDown("hosts (1): " + node6)}},
	{"absent hosts that the watcher has no room to name", func(f *fleet, _ []*node) {
		for range 20 {
			f.addAppliance("4xDDR")
		}
		f.startWatchers("node[1-46]")
	}, []alert{tooSlow(20), hostsMissing(41, "ipoib-agent fabric --expect-hosts names them")}},
	{"an expected host whose interface is down", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", asOnTheFabric)
		f.startWatchers("node[1-6]")
		n.lowerIB0()
	}, []alert{hostsMissing(1, "hosts: node6 (not_joined)")}},
	{"an expected appliance that is too slow", func(f *fleet, _ []*node) {
		f.addAppliance("4xDDR")
		f.startWatchers("node6")
	}, []alert{tooSlow(1)}},
	{"an expected host whose agent says that it is too slow", func(f *fleet, _ []*node) {
		f.boot("4xDDR", "")
		f.startWatchers("node6")
	}, []alert{refused(critical, "n6", "port_too_slow")}},
	{"a rate that locks out hosts and an appliance", func(f *fleet, _ []*node) {
		f.addAppliance("4xEDR")
		f.startWatchers("node[1-6]")
		f.restartSM(200)
	}, []alert{partitionFault(critical, "port_too_slow", "hosts (3): n1 n2 n3"), groupChanged("hosts (5): n1 n2 n3 n4 n5")}},
	{"a lost rule, nobody may create, and all are expected", func(f *fleet, n []*node) {
		each(n[1:], reload("create = false"))
		f.startWatchers("node[1-5]")
		f.restartSM(0)
	}, []alert{partitionFault(critical, "group_absent", "hosts (5): n1 n2 n3 n4 n5")}},
	{"appliances are out, and audits fail now and then", func(f *fleet, _ []*node) {
		f.addAppliance("4xDDR")
		f.startWatchers("node[1-7]")
		f.wait(6)
		f.failAudits.Store(true)
		f.wait(2)
		f.failAudits.Store(false)
		f.minutesLeft = 1
	}, []alert{hostsMissing(2, "hosts: node7 (absent)"), tooSlow(1)}},
	{"the storage's group is lost, and no agent uses it", func(f *fleet, n []*node) {
		f.addStorageServer(n[1:3])
		f.startWatchers("node[1-6]")
		f.Configure(0x8010, 0)
		f.restartSM(40)
	}, []alert{{"IPoIBGroupGone", critical + "pkey=0x8010", "the group of 0x8010 had members, and is gone", "", "group-gone"}}},
	{"one watcher leaves the storage's partition", func(f *fleet, n []*node) {
		f.addStorageServer(n[1:3])
		f.startWatchers("node[1-6]")
		n[1].port.SetPKeys(sa.DefaultPKey)
	}, nil},
	{"a watched SM that dies", func(f *fleet, _ []*node) {
		f.startWatchers("node[1-5]")
		f.StopSM()
	}, []alert{noSubnetManager("0xfe80000000000000", "hosts (5): n1 n2 n3 n4 n5")}},
	{"audits that keep failing", func(f *fleet, _ []*node) {
		f.startWatchers("node[1-5]")
		f.failAudits.Store(true)
	}, []alert{blind}},
	{"one watcher sees too little", func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
		n[1].limit()
	}, nil},
	{"both watchers see too little", func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
		each(n[1:3], (*node).limit)
	}, []alert{blind}},
	{"both watchers are powered off", func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
		each(n[1:3], (*node).powerOff)
	}, []alert{blind}},
	{"both watchers lose their cables", func(f *fleet, n []*node) {
		f.startWatchers("node[1-5]")
		each(n[1:3], (*node).unplug)
	}, []alert{notMember("n1", "link_down"), notMember("n2", "link_down")}},
}
