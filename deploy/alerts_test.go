package deploy_test

import (
	"errors"
	"regexp"
	"slices"
	"testing"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A situation is an event on the fleet that simulate starts with, and its alerts.
type situation struct {
	name  string
	event func(f *fleet, n []*node)
	want  []alert
}

// Labels that many alerts have.
const (
	critical  = " severity=critical "
	warning   = " severity=warning "
	subnet    = " subnet_prefix=0xfe80000000000000 "
	partition = subnet + " sm_lid=1 pkey=0xffff "
	port      = " device=mlx5_0 port=1 "
	group     = port + " pkey=0xffff "
)

func notMember(instance, reason string) alert {
	return alert{"IPoIBNotMember", critical + group + "decision=wait instance=" + instance + " reason=" + reason,
		instance + " mlx5_0/1 is out of the group of 0xffff: " + reason, "groups: mlx5_0/1:0xffff", reason}
}

func refused(severity, instance, reason string) alert {
	return alert{"IPoIBRefused", severity + group + "decision=refuse instance=" + instance + " reason=" + reason,
		instance + " does not fit its group: " + reason, "groups: mlx5_0/1:0xffff", reason}
}

func partitionFault(severity, reason, hosts string) alert {
	return alert{"IPoIBPartitionFault", severity + partition + "cause=partition reason=" + reason,
		"several hosts have the same fault in partition 0xffff: " + reason, hosts, reason}
}

func groupChanged(hosts string) alert {
	return alert{"IPoIBGroupChanged", warning + partition + "cause=group code=group_changed",
		"the rate, MTU, Q_Key or SL of the group of 0xffff has changed", hosts, "group_changed"}
}

func noSubnetManager(prefix, hosts string) alert {
	return alert{"IPoIBNoSubnetManager", critical + "cause=subnet_manager subnet_prefix=" + prefix,
		"the subnet manager of " + prefix + " does not answer", hosts, "no_sm"}
}

func linksDown(hosts string) alert {
	return alert{"IPoIBLinksDown", critical + "cause=links", "several hosts lost their links at the same time: look at their switch", hosts, "link_down"}
}

func noInterface(instance string) alert {
	return alert{"IPoIBNoInterface", warning + "instance=" + instance, instance + " has no IPoIB interface that is up", "", "no_ipoib"}
}

func cannotTell(instance, reason string) alert {
	return alert{"IPoIBCannotTell", warning + port + "instance=" + instance + " reason=" + reason,
		instance + " cannot watch mlx5_0/1: " + reason, "", reason}
}

func stalled(instance string) alert {
	return alert{"IPoIBAgentStalled", warning + "instance=" + instance, "the agent on " + instance + " is stuck or does not answer", "hosts (1): " + instance, "stalled-agent"}
}

func severalStalled(hosts string) alert {
	return alert{"IPoIBAgentStalled", warning + "cause=silence", "the agent on several hosts is stuck or does not answer", hosts, "stalled-agent"}
}

func bondDegraded(instance string) alert {
	return alert{"IPoIBBondDegraded", warning + "code=bond_degraded instance=" + instance,
		"a bond works, but has lost a member, on " + instance, "hosts (1): " + instance, "bond_degraded"}
}

var noFullMember = alert{"IPoIBNoFullMember", warning + partition,
	"every host with an agent is only a limited member of 0xffff, so they cannot reach each other", "", "pkey_limited"}

func each(nodes []*node, do func(*node)) {
	for _, n := range nodes {
		do(n)
	}
}

func stuckInInit(n *node) {
	n.hook(hooks{port: func(p *mcast.Port) { p.State, p.LID, p.SMLID = mcast.Init, 0, 0 }})
}

func reload(source string) func(*node) {
	return func(n *node) { n.agent.Reload(n.fleet.config(source)) }
}

const (
	expectStorage = "[[expect]]\npkey = 0x8010"
	storageLabel  = " expect=pkey=0x8010·count=1 "
)

var fullTable = host.NeighbourTable{Entries: 1020, Thresholds: [3]int{128, 512, 1024}}

var healthy = []situation{
	{"every generation of adapter", func(f *fleet, _ []*node) {
		for _, link := range []string{"4xQDR", "4xFDR", "2xHDR", "4xNDR", "4xNDR", "4xNDR", "4xNDR"} {
			f.boot(link, "")
		}
	}, nil},
	{"ports with no interface, no cable or no InfiniBand", func(f *fleet, n []*node) {
		n[1].AddPort(f.link("4xHDR"))
		f.boot("4xEDR", "", (*node).lowerIB0, (*node).unplug)
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{port: func(p *mcast.Port) { p.LinkLayer = "Ethernet" }}) })
	}, nil},
	{"second ports that never had a cable", func(f *fleet, _ []*node) {
		f.bootMany(3, "4xEDR", "", func(n *node) { n.addIB1(rate.Link{}) })
	}, nil},
	{"a bond that has lost a member, and ignores that", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "ignore_warnings = ['bond_degraded']", (*node).bond, (*node).unplug)
	}, nil},
	{"limited hosts beside a full one", func(_ *fleet, n []*node) { each(n[2:], (*node).limit) }, nil},
	{"a host that says that it uses only RDMA", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "ignore_warnings = ['no_ipoib']", (*node).lowerIB0)
	}, nil},
	{"a second fabric that uses only RDMA", func(f *fleet, _ []*node) {
		f.bootMany(2, "4xEDR", "", (*node).lowerIB0, func(n *node) { n.labels += `,fabric="gpu"` })
	}, nil},
	{"a restart of the SM", func(f *fleet, _ []*node) {
		f.StopSM()
		f.wait(1)
		f.restartSM(40)
	}, nil},
	{"a group that only hosts have ever made", func(_ *fleet, n []*node) { each(n[1:], (*node).addStorage) }, nil},
}

var faultsOfAHost = []situation{
	{"a pulled cable", func(_ *fleet, n []*node) { n[2].unplug() }, []alert{notMember("n2", "link_down")}},
	{"a pulled cable under two partitions and an expectation", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", expectStorage, (*node).addStorage)
		f.wait(2)
		n.unplug()
	}, []alert{{"IPoIBNotMember", critical + "instance=n6 decision=wait reason=link_down",
		"n6 is out of several groups: link_down", "groups: mlx5_0/1:0x8010 mlx5_0/1:0xffff", "link_down"}}},
	{"three cables that fail at different times", func(f *fleet, n []*node) {
		each(n[1:4], func(n *node) {
			n.unplug()
			f.wait(3)
		})
	}, []alert{notMember("n1", "link_down"), notMember("n2", "link_down"), notMember("n3", "link_down")}},
	{"the same, and then a scrape fails", func(f *fleet, n []*node) {
		each(n[1:4], func(n *node) {
			n.unplug()
			f.wait(3)
		})
		each(n[1:], func(n *node) { n.hook(hooks{dead: true}) })
		f.wait(1)
		each(n[1:], func(n *node) { n.hook(hooks{}) })
	}, []alert{notMember("n1", "link_down"), notMember("n2", "link_down"), notMember("n3", "link_down")}},
	{"three ports of many stuck in Init", func(f *fleet, n []*node) {
		f.bootMany(26, "4xEDR", "")
		each(n[1:4], stuckInInit)
	}, []alert{notMember("n1", "no_sm"), notMember("n2", "no_sm"), notMember("n3", "no_sm")}},
	{"a pulled cable, as hosts with unused ports boot", func(f *fleet, n []*node) {
		f.bootMany(3, "4xEDR", "", func(n *node) { n.addIB1(rate.Link{}) })
		n[2].unplug()
	}, []alert{notMember("n2", "link_down")}},
	{"a bond that loses a cable", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", (*node).bond)
		f.wait(2)
		n.unplug()
	}, []alert{bondDegraded("n6")}},
	{"a bond whose reserve loses lanes", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) {
			n.addIB1(f.link("1xEDR"))
			n.AddBond("bond0", "ib0", "ib1")
		})
	}, []alert{bondDegraded("n6")}},
	{"a bond that loses both cables", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) {
			n.addIB1(rate.Link{})
			n.AddBond("bond0", "ib0", "ib1")
		}, (*node).unplug)
	}, []alert{{"IPoIBNotMember", critical + "instance=n6 decision=wait reason=link_down",
		"n6 is out of several groups: link_down", "groups: mlx5_0/1:0xffff mlx5_1/1:0xffff", "link_down"}}},
	{"no address", func(_ *fleet, n []*node) { n[2].loseAddress() },
		[]alert{{"IPoIBNoAddress", warning + "instance=n2 code=no_address", "IPoIB has carrier but no address on n2", "hosts (1): n2", "no_address"}}},
	{"no address, where one is expected", func(_ *fleet, n []*node) {
		reload("[[expect]]\naddress = '10.1.0.0/16'")(n[2])
		n[2].loseAddress()
	}, []alert{{"IPoIBExpectationUnmet", critical + "instance=n2 expect=count=1·address=10.1.0.0/16",
		"[[expect]] is not met on n2: count=1 address=10.1.0.0/16", "hosts (1): n2", "unmet-expectation"}}},
	{"a link under two partitions that flaps between passes", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", (*node).addStorage)
		for range 3 {
			f.wait(1)
			n.Flap("ib0")
			n.Flap("ib0.8010")
		}
	}, []alert{{"IPoIBFlapping", warning + port + "instance=n6", "memberships are lost again and again on n6", "hosts (1): n6", "flapping"}}},
	{"a port stuck in Init", func(_ *fleet, n []*node) { stuckInInit(n[2]) }, []alert{notMember("n2", "no_sm")}},
	{"a port left out of the partition", func(_ *fleet, n []*node) { n[2].port.SetPKeys(0x8001) }, []alert{notMember("n2", "pkey_missing")}},
	{"an old adapter", func(f *fleet, _ []*node) { f.boot("4xDDR", "") }, []alert{refused(critical, "n6", "port_too_slow")}},
	{"two bad cables", func(f *fleet, n []*node) {
		each(n[1:3], func(n *node) { n.port.Train(f.link("1xEDR")) })
	}, []alert{refused(critical, "n1", "port_too_slow"), refused(critical, "n2", "port_too_slow")}},
	{"a bad cable that is still fast enough", func(f *fleet, n []*node) { n[4].port.Train(f.link("1xHDR")) },
		[]alert{{"IPoIBPortSlowerThanPeers", warning + port + "instance=n4 code=link_degraded",
			"the link of n4 mlx5_0/1 has lost lanes or speed", "", "link_degraded"}}},
	{"a minimum above the group's rate", func(f *fleet, n []*node) {
		reload("min_group_rate = 100")(n[2])
		f.wait(15)
	}, []alert{refused(warning, "n2", "group_below_minimum"), {"IPoIBMinimumDisagrees", warning + partition,
		"the hosts of partition 0xffff have 2 different values of min_group_rate", "", "hosts-disagree-on-the-minimum"}}},
	{"no carrier", func(_ *fleet, n []*node) { n[2].editInterfaces(func(i *host.Interface) { i.NoCarrier = true }) },
		[]alert{{"IPoIBNoCarrier", critical + group + "instance=n2 code=no_carrier reason=no_carrier",
			"n2 is in its group, but has no carrier", "groups: mlx5_0/1:0xffff", "no_carrier"}}},
	{"an adapter that is gone", func(_ *fleet, n []*node) {
		n[2].hook(hooks{inventory: func(i *host.Inventory) { *i = host.Inventory{Problem: &mcast.Problem{Reason: mcast.NoDevice}} }})
	}, []alert{{"IPoIBNoDevice", critical + "instance=n2", "n2 has no RDMA port", "", "no_device"}}},
	{"an interface that was never raised", func(f *fleet, _ []*node) { f.boot("4xEDR", "", (*node).lowerIB0) }, []alert{noInterface("n6")}},
	{"no IPoIB driver", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{inventory: func(i *host.Inventory) { i.Interfaces = nil }}) })
	}, []alert{noInterface("n6")}},
	{"an interface and its link both down", func(_ *fleet, n []*node) {
		n[2].lowerIB0()
		n[2].unplug()
	}, []alert{noInterface("n2")}},
	{"an interface that was never made", func(_ *fleet, n []*node) { reload(expectStorage)(n[2]) },
		[]alert{{"IPoIBExpectationUnmet", critical + storageLabel + "instance=n2",
			"[[expect]] is not met on n2: pkey=0x8010 count=1", "hosts (1): n2", "unmet-expectation"}}},
	{"interfaces that share an IP subnet", func(_ *fleet, n []*node) {
		n[2].hook(hooks{inventory: func(i *host.Inventory) {
			filtered := host.Link{Detours: []host.Detour{{Via: "ib0"}}, ARP: host.ARP{Filter: 1}}
			i.Network.Links = map[string]host.Link{"ib0": filtered}
		}})
	}, []alert{{"IPoIBSharedSubnet", warning + "instance=n2 code=shared_subnet",
		"n2 has an IPoIB interface that will not answer, because it shares an IP subnet with another", "", "shared_subnet"}}},
	{"a slow PCIe link", func(_ *fleet, n []*node) {
		best := host.PCIeLink{GTs: 16, Width: 16}
		n[2].addStorage()
		n[2].hook(hooks{pcie: []host.Hop{{Address: "0000:03:00.0", Current: host.PCIeLink{GTs: 8, Width: 4}, Lower: best, Capable: best}}})
	}, []alert{{"IPoIBPCIeDegraded", warning + "instance=n2 device=mlx5_0 code=pcie_degraded", "PCIe slows down mlx5_0 of n2", "", "pcie_degraded"}}},
	{"a link that flaps, and one that fails twice", func(f *fleet, n []*node) {
		for _, n := range []*node{n[1], n[2], n[1], n[2], n[2]} {
			n.port.Train(f.link("4xEDR"))
			f.wait(1)
		}
	}, []alert{{"IPoIBFlapping", warning + group + "instance=n2", "memberships are lost again and again on n2", "hosts (1): n2", "flapping"}}},
	{"agents that cannot ask", func(f *fleet, n []*node) {
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{dial: sa.ErrTransport}) })
		n[1].hook(hooks{port: func(p *mcast.Port) { p.Unreadable = "input/output error" }})
		n[2].hook(hooks{port: func(p *mcast.Port) { p.SMLID = 9 }})
	}, []alert{cannotTell("n6", "no_umad"), cannotTell("n1", "unreadable"), cannotTell("n2", "sa_timeout")}},
	{"agents that are stuck, dead or only slow", func(f *fleet, n []*node) {
		n[1].hook(hooks{port: func(*mcast.Port) { <-f.Context().Done() }})
		n[2].hook(hooks{dead: true})
		reload("interval = '1h'")(n[3])
	}, []alert{stalled("n1"), stalled("n2")}},
	{"a failed reload", func(_ *fleet, n []*node) { n[2].agent.ReloadFailed(errors.New("a typo")) },
		[]alert{{"IPoIBReloadFailed", warning + "instance=n2", "n2 runs on its old configuration", "", "failed-reload"}}},
}

var sharedFaults = []situation{
	{"a rate that locks hosts out", func(f *fleet, _ []*node) { f.restartSM(200) },
		[]alert{partitionFault(critical, "port_too_slow", "hosts (3): n1 n2 n3"), groupChanged("hosts (5): n1 n2 n3 n4 n5")}},
	{"a rate below everyone's minimum", func(_ *fleet, n []*node) { each(n[1:], reload("min_group_rate = 100")) },
		[]alert{partitionFault(warning, "group_below_minimum", "hosts (5): n1 n2 n3 n4 n5")}},
	{"a rate below everyone's minimum, enforced", func(_ *fleet, n []*node) {
		each(n[1:], reload("min_group_rate = 100\nenforce = true\nenforce_after = '30s'"))
	}, []alert{partitionFault(critical, "group_below_minimum", "hosts (5): n1 n2 n3 n4 n5")}},
	{"hosts left out of the partition", func(_ *fleet, n []*node) { each(n[4:], func(n *node) { n.port.SetPKeys(0x8001) }) },
		[]alert{partitionFault(critical, "pkey_missing", "hosts (2): n4 n5")}},
	{"a lost rule, and nobody may create", func(f *fleet, n []*node) {
		each(n[1:], reload("create = false\n[[expect]]"))
		f.restartSM(0)
	}, []alert{partitionFault(critical, "group_absent", "hosts (5): n1 n2 n3 n4 n5")}},
	{"a lost rule, and a host brings the group back", func(f *fleet, n []*node) {
		each(n[2:], reload("create = false"))
		f.restartSM(0)
	}, []alert{{"IPoIBGroupRecreated", warning + partition + "cause=group code=group_recreated",
		"the subnet manager has lost its rule for the group of 0xffff, and a host has created the group again", "hosts (1): n1", "group_recreated"}}},
	{"only limited members", func(_ *fleet, n []*node) { each(n[1:], (*node).limit) },
		[]alert{noFullMember}},
	{"the only server is demoted, and all ignore pkey_limited", func(f *fleet, n []*node) {
		each(n[1:], reload("ignore_warnings = ['pkey_limited']"))
		each(n[2:], (*node).limit)
		f.wait(3)
		n[1].limit()
	}, []alert{noFullMember}},
	{"hosts that are powered off", func(_ *fleet, n []*node) { each(n[2:], (*node).powerOff) },
		[]alert{severalStalled("hosts (4): n2 n3 n4 n5")}},
	{"a dead DHCP server", func(_ *fleet, n []*node) { each(n[1:], (*node).loseAddress) },
		[]alert{{"IPoIBNoAddress", warning + "cause=warning code=no_address",
			"IPoIB has carrier but no address on several hosts", "hosts (5): n1 n2 n3 n4 n5", "no_address"}}},
	{"a subnet that has outgrown the neighbour tables", func(_ *fleet, n []*node) {
		each(n[1:], func(n *node) { n.SetNeighbours(fullTable) })
	}, []alert{{"IPoIBNeighbourTableFull", warning + "cause=warning code=neighbour_table_full",
		"the neighbour table is full on several hosts", "hosts (5): n1 n2 n3 n4 n5", "neighbour_table_full"}}},
	{"a dead switch under bonds", func(f *fleet, _ []*node) {
		bonded := f.bootMany(3, "4xEDR", "", (*node).bond)
		f.wait(2)
		each(bonded, (*node).unplug)
	}, []alert{{"IPoIBBondDegraded", warning + "cause=warning code=bond_degraded",
		"a bond works, but has lost a member, on several hosts", "hosts (3): n6 n7 n8", "bond_degraded"}}},
	{"an expectation that no host meets", func(_ *fleet, n []*node) { each(n[1:], reload(expectStorage)) },
		[]alert{{"IPoIBExpectationUnmet", critical + storageLabel + "cause=expectation",
			"[[expect]] is not met on several hosts: pkey=0x8010 count=1", "hosts (5): n1 n2 n3 n4 n5", "unmet-expectation"}}},
	{"every interface down", func(_ *fleet, n []*node) { each(n[1:], (*node).lowerIB0) },
		[]alert{noInterface("n1"), noInterface("n2"), noInterface("n3"), noInterface("n4"), noInterface("n5")}},
	{"a dead switch, and later a cable", func(f *fleet, n []*node) {
		each(n[1:4], (*node).unplug)
		f.wait(5)
		n[5].unplug()
	}, []alert{notMember("n5", "link_down"), linksDown("hosts (3): n1 n2 n3")}},
	{"a dead SM, and hosts that boot since", func(f *fleet, _ []*node) {
		f.StopSM()
		f.bootMany(7, "4xEDR", "[[expect]]")
	}, []alert{noSubnetManager("0xfe80000000000000", "hosts (12): n1 n10 n11 n12 n2 n3 n4 n5 n6 n7 ...")}},
	{"the same, with a prefix that only the SM gives", func(f *fleet, n []*node) {
		each(n[1:], func(n *node) {
			n.hook(hooks{port: func(p *mcast.Port) { p.GID = sa.NewGID(0xfec0<<48, p.GID.GUID()) }})
		})
		f.StopSM()
		f.boot("4xEDR", "")
	}, []alert{noSubnetManager("0xfec0000000000000", "hosts (5): n1 n2 n3 n4 n5")}},
	{"no SM on a second fabric of one host", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", stuckInInit, func(n *node) { n.labels += `,fabric="small"` })
	}, []alert{{"IPoIBNoSubnetManager", critical + subnet + "cause=subnet_manager fabric=small",
		"the subnet manager of 0xfe80000000000000 does not answer", "hosts (1): n6", "no_sm"}}},
	{"an SM that keeps restarting", func(f *fleet, _ []*node) {
		for range 3 {
			f.restartSM(40)
			f.wait(2)
		}
	}, []alert{{"IPoIBFlapping", warning + "cause=flapping", "memberships are lost again and again on several hosts",
		"hosts (5): n1 n2 n3 n4 n5", "flapping"}}},
}

var situations = slices.Concat(healthy, faultsOfAHost, sharedFaults, watchedFaults)

func TestAlerts(t *testing.T) {
	t.Parallel()
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			wantAlerts(t, simulate(t, s.event), s.want)
		})
	}
}

func TestEveryAlertHasASituation(t *testing.T) {
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(lab.ReadFile(t, "prometheus/rules.yml"), -1) {
		named := func(a alert) bool { return a.name == match[1] }
		if !slices.ContainsFunc(situations, func(s situation) bool { return slices.ContainsFunc(s.want, named) }) &&
			!slices.ContainsFunc(labFaults, func(s labFault) bool { return slices.ContainsFunc(s.want, named) }) {
			t.Errorf("no test sees %s fire", match[1])
		}
	}
}
