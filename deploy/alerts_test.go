package deploy_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A situation is an event on the fleet that simulate starts with, and the notifications
// that follow, in order. Their form is explained at notification.String.
type situation struct {
	name  string
	event func(f *fleet, n []*node)
	want  []string
}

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
	addressesMove = "ignore_warnings = ['address_lost']"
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
		f.boot("4xEDR", "", (*node).useOnlyRDMA, (*node).unplug)
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{port: func(p *mcast.Port) { p.LinkLayer = "Ethernet" }}) })
	}, nil},
	{"second ports that never had a cable", func(f *fleet, _ []*node) {
		f.bootMany(3, "4xEDR", "", func(n *node) { n.addIB1(rate.Link{}) })
	}, nil},
	{"a bond that has lost a member, and ignores that", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "ignore_warnings = ['bond_degraded']", (*node).bond, (*node).unplug)
	}, nil},
	{"limited hosts beside a full one", func(_ *fleet, n []*node) { each(n[2:], (*node).limit) }, nil},
	{"limited hosts whose server has no agent", func(f *fleet, n []*node) {
		f.addAppliance("4xEDR")
		each(n[1:], (*node).limit)
	}, nil},
	{"a host that says that it uses only RDMA", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "ignore_warnings = ['no_ipoib']", (*node).useOnlyRDMA)
	}, nil},
	{"a second fabric that uses only RDMA", func(f *fleet, _ []*node) {
		f.bootMany(2, "4xEDR", "", (*node).useOnlyRDMA, func(n *node) { n.labels += `,fabric="gpu"` })
	}, nil},
	{"a restart of the SM", func(f *fleet, _ []*node) {
		f.StopSM()
		f.wait(1)
		f.restartSM(40)
	}, nil},
	{"a group that only hosts have ever made", func(_ *fleet, n []*node) { each(n[1:], (*node).addStorage) }, nil},
}

var faultsOfAHost = []situation{
	{"a pulled cable", func(_ *fleet, n []*node) { n[2].unplug() }, []string{"NotMember link_down: n2"}},
	{"a pulled cable under two partitions and an expectation", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", expectStorage, (*node).addStorage)
		f.wait(2)
		n.unplug()
	}, []string{"NotMember link_down: n6"}},
	{"three cables that fail at different times", func(f *fleet, n []*node) {
		each(n[1:4], func(n *node) {
			n.unplug()
			f.wait(3)
		})
	}, []string{
		"NotMember link_down: n1",
		"NotMember link_down: n[1-2]",
		"LinksDown link_down + NotMember link_down: n[1-3]",
	}},
	{"the same, and then a scrape fails", func(f *fleet, n []*node) {
		each(n[1:4], func(n *node) {
			n.unplug()
			f.wait(3)
		})
		f.wait(2)
		each(n[1:], (*node).killAgent)
		f.wait(1)
		each(n[1:], func(n *node) { n.hook(hooks{}) })
	}, []string{
		"NotMember link_down: n1",
		"NotMember link_down: n[1-2]",
		"LinksDown link_down + NotMember link_down: n[1-3]",
	}},
	{"three ports of many stuck in Init", func(f *fleet, n []*node) {
		f.bootMany(26, "4xEDR", "")
		each(n[1:4], stuckInInit)
	}, []string{"NotMember no_sm: n[1-3]"}},
	{"a pulled cable, as hosts with unused ports boot", func(f *fleet, n []*node) {
		f.bootMany(3, "4xEDR", "", func(n *node) { n.addIB1(rate.Link{}) })
		n[2].unplug()
	}, []string{"NotMember link_down: n2"}},
	{"a bond that loses a cable", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", (*node).bond)
		f.wait(2)
		n.unplug()
	}, []string{"BondDegraded? bond_degraded: n6"}},
	{"a bond whose reserve loses lanes", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) {
			n.addIB1(f.link("1xEDR"))
			n.AddBond("bond0", "ib0", "ib1")
		})
	}, []string{"BondDegraded? bond_degraded: n6"}},
	{"a bond that loses both cables", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) {
			n.addIB1(rate.Link{})
			n.AddBond("bond0", "ib0", "ib1")
		}, (*node).unplug)
	}, []string{"NotMember link_down: n6"}},
	{"an interface that is down, and has an address", func(_ *fleet, n []*node) { n[2].lowerIB0() },
		[]string{"AddressDead down_with_address: n2"}},
	{"a send queue that is stuck", func(_ *fleet, n []*node) {
		n[2].editLink("ib0", func(l *host.Link) { l.Sending = host.Sending{Timeouts: 3, Stalled: 5} })
	}, []string{"AddressDead send_queue_stuck: n2"}},
	{"an address that is lost", func(_ *fleet, n []*node) { n[2].loseAddress() },
		[]string{"AddressInDoubt? address_lost: n2"}},
	{"no address, where one is expected", func(_ *fleet, n []*node) {
		reload("[[expect]]\naddress = '10.1.0.0/16'")(n[2])
		n[2].loseAddress()
	}, []string{"ExpectationUnmet count=1 address=10.1.0.0/16: n2"}},
	{"a link under two partitions that flaps between passes", func(f *fleet, _ []*node) {
		n := f.boot("4xEDR", "", (*node).addStorage)
		for range 3 {
			f.wait(1)
			n.Flap("ib0")
			n.Flap("ib0.8010")
		}
	}, []string{"Flapping?: n6"}},
	{"a port stuck in Init", func(_ *fleet, n []*node) { stuckInInit(n[2]) }, []string{"NotMember no_sm: n2"}},
	{"a port left out of the partition", func(_ *fleet, n []*node) { n[2].port.SetPKeys(0x8001) }, []string{"NotMember pkey_missing: n2"}},
	{"an old adapter", func(f *fleet, _ []*node) { f.boot("4xDDR", "") }, []string{"Refused port_too_slow: n6"}},
	{"two bad cables", func(f *fleet, n []*node) {
		each(n[1:3], func(n *node) { n.port.Train(f.link("1xEDR")) })
	}, []string{"Refused port_too_slow: n[1-2]"}},
	{"a bad cable that is still fast enough", func(f *fleet, n []*node) { n[4].port.Train(f.link("1xHDR")) },
		[]string{"PortSlowerThanPeers? link_degraded: n4"}},
	{"a minimum above the group's rate", func(f *fleet, n []*node) {
		reload("min_group_rate = 100")(n[2])
		f.wait(15)
	}, []string{"Refused? group_below_minimum: n2"}},
	{"no carrier", func(_ *fleet, n []*node) { n[2].editInterfaces(func(i *host.Interface) { i.NoCarrier = true }) },
		[]string{"NoCarrier no_carrier: n2"}},
	{"an adapter that is gone", func(_ *fleet, n []*node) {
		n[2].hook(hooks{inventory: func(i *host.Inventory) { *i = host.Inventory{Problem: &mcast.Problem{Reason: mcast.NoDevice}} }})
	}, []string{"NoDevice: n2"}},
	{"an interface that was never raised", func(f *fleet, _ []*node) { f.boot("4xEDR", "", (*node).useOnlyRDMA) }, []string{"NoInterface?: n6"}},
	{"no IPoIB driver", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{inventory: func(i *host.Inventory) { i.Interfaces = nil }}) })
	}, []string{"NoInterface?: n6"}},
	{"an interface and its link both down", func(_ *fleet, n []*node) {
		reload(addressesMove)(n[2])
		n[2].useOnlyRDMA()
		n[2].unplug()
	}, []string{"NoInterface?: n2"}},
	{"an interface that was never made", func(_ *fleet, n []*node) { reload(expectStorage)(n[2]) },
		[]string{"ExpectationUnmet pkey=0x8010 count=1: n2"}},
	{"interfaces that share an IP subnet", func(_ *fleet, n []*node) {
		n[2].editLink("ib0", func(l *host.Link) {
			l.Detours = []host.Detour{{Via: "ib0"}}
			l.ARP = host.ARP{Filter: 1}
		})
	}, []string{"SharedSubnet? shared_subnet: n2"}},
	{"a slow PCIe link", func(_ *fleet, n []*node) {
		best := host.PCIeLink{GTs: 16, Width: 16}
		n[2].addStorage()
		n[2].hook(hooks{pcie: []host.Hop{{Address: "0000:03:00.0", Current: host.PCIeLink{GTs: 8, Width: 4}, Lower: best, Capable: best}}})
	}, []string{"PCIeDegraded? pcie_degraded: n2"}},
	{"a link that flaps, and one that fails twice", func(f *fleet, n []*node) {
		for _, n := range []*node{n[1], n[2], n[1], n[2], n[2]} {
			n.port.Train(f.link("4xEDR"))
			f.wait(1)
		}
	}, []string{"Flapping?: n2"}},
	{"agents that cannot ask", func(f *fleet, n []*node) {
		f.boot("4xEDR", "", func(n *node) { n.hook(hooks{dial: sa.ErrTransport}) })
		n[1].hook(hooks{port: func(p *mcast.Port) { p.Unreadable = "input/output error" }})
		n[2].hook(hooks{port: func(p *mcast.Port) { p.SMLID = 9 }})
	}, []string{
		"CannotTell? no_umad: n6",
		"CannotTell? sa_timeout: n2",
		"CannotTell? unreadable: n1",
	}},
	{"agents that are stuck, dead or only slow", func(f *fleet, n []*node) {
		n[1].hook(hooks{port: func(*mcast.Port) { <-f.Context().Done() }})
		n[2].killAgent()
		reload("interval = '1h'")(n[3])
	}, []string{
		"AgentStalled?: n2",
		"AgentStalled?: n[1-2]",
	}},
	{"a failed reload", func(_ *fleet, n []*node) { n[2].agent.ReloadFailed(errors.New("a typo")) },
		[]string{"ReloadFailed?: n2"}},
}

var sharedFaults = []situation{
	{"a rate that locks hosts out", func(f *fleet, _ []*node) { f.restartSM(200) },
		[]string{"GroupChanged? group_changed 0xffff: n[1-5] + PartitionFault port_too_slow 0xffff + Refused port_too_slow: n[1-3]"}},
	{"a rate below everyone's minimum", func(_ *fleet, n []*node) { each(n[1:], reload("min_group_rate = 100")) },
		[]string{"Refused? group_below_minimum: n[1-5]"}},
	{"a rate below everyone's minimum, enforced", func(_ *fleet, n []*node) {
		each(n[1:], reload("min_group_rate = 100\nenforce = true\nenforce_after = '30s'"))
	}, []string{"PartitionFault group_below_minimum 0xffff + Refused group_below_minimum: n[1-5]"}},
	{"hosts left out of the partition", func(_ *fleet, n []*node) { each(n[4:], func(n *node) { n.port.SetPKeys(0x8001) }) },
		[]string{"NotMember pkey_missing: n[4-5] + PartitionFault pkey_missing 0xffff"}},
	{"a lost rule, and nobody may create", func(f *fleet, n []*node) {
		each(n[1:], reload("create = false\n[[expect]]"))
		f.restartSM(0)
	}, []string{"NotMember group_absent: n[1-5] + PartitionFault group_absent 0xffff"}},
	{"a lost rule, and a host brings the group back", func(f *fleet, n []*node) {
		each(n[2:], reload("create = false"))
		f.restartSM(0)
	}, []string{"GroupRecreated? group_recreated 0xffff: n1"}},
	{"only limited members", func(_ *fleet, n []*node) { each(n[1:], (*node).limitAndFail) },
		[]string{"NoFullMember? 0xffff: n[1-5]"}},
	{"the only server is demoted, and all ignore pkey_limited", func(f *fleet, n []*node) {
		each(n[1:], reload("ignore_warnings = ['pkey_limited']"))
		each(n[2:], (*node).limitAndFail)
		f.wait(3)
		n[1].limit()
	}, []string{"NoFullMember? 0xffff: n[2-5]"}},
	{"hosts that are powered off", func(_ *fleet, n []*node) { each(n[2:], (*node).powerOff) },
		[]string{"AgentStalled?: n[2-5]"}},
	{"a dead DHCP server", func(f *fleet, _ []*node) { f.bootMany(3, "4xEDR", "", (*node).loseAddress) },
		[]string{"NoAddress? no_address: n[6-8]"}},
	{"a subnet that has outgrown the neighbour tables", func(_ *fleet, n []*node) {
		each(n[1:], func(n *node) { n.SetNeighbours(fullTable) })
	}, []string{"NeighbourTableFull? neighbour_table_full: n[1-5]"}},
	{"a dead switch under bonds", func(f *fleet, _ []*node) {
		bonded := f.bootMany(3, "4xEDR", "", (*node).bond)
		f.wait(2)
		each(bonded, (*node).unplug)
	}, []string{"BondDegraded? bond_degraded: n[6-8]"}},
	{"an expectation that no host meets", func(_ *fleet, n []*node) { each(n[1:], reload(expectStorage)) },
		[]string{"ExpectationUnmet pkey=0x8010 count=1: n[1-5]"}},
	{"every interface down and without its address", func(_ *fleet, n []*node) { each(n[1:], (*node).useOnlyRDMA) },
		[]string{"AddressInDoubt? address_lost: n[1-5]"}},
	{"the same, where addresses may move", func(_ *fleet, n []*node) {
		each(n[1:], reload(addressesMove))
		each(n[1:], (*node).useOnlyRDMA)
	}, []string{"NoInterface?: n[1-5]"}},
	{"a dead switch, and later a cable", func(f *fleet, n []*node) {
		each(n[1:4], (*node).unplug)
		f.wait(5)
		n[5].unplug()
	}, []string{
		"LinksDown link_down + NotMember link_down: n[1-3]",
		"LinksDown link_down + NotMember link_down: n[1-3,5]",
	}},
	{"a dead switch, and later five more links", func(f *fleet, n []*node) {
		more := f.bootMany(5, "4xEDR", "")
		each(n[1:4], (*node).unplug)
		f.wait(10)
		each(more, (*node).unplug)
	}, []string{
		"LinksDown link_down + NotMember link_down: n[1-3]",
		"LinksDown link_down + NotMember link_down: n[1-3,6-10]",
	}},
	{"a dead SM, and hosts that boot since", func(f *fleet, _ []*node) {
		f.StopSM()
		f.bootMany(7, "4xEDR", "[[expect]]")
	}, []string{"NoSubnetManager: n[1-12]"}},
	{"the same, with a prefix that only the SM gives", func(f *fleet, n []*node) {
		each(n[1:], func(n *node) {
			n.hook(hooks{port: func(p *mcast.Port) { p.GID = sa.NewGID(0xfec0<<48, p.GID.GUID()) }})
		})
		f.StopSM()
		f.boot("4xEDR", "")
	}, []string{"NoSubnetManager: n[1-6]"}},
	{"no SM on a second fabric of one host", func(f *fleet, _ []*node) {
		f.boot("4xEDR", "", stuckInInit, func(n *node) { n.labels += `,fabric="small"` })
	}, []string{"NoSubnetManager: n6"}},
	{"an SM that keeps restarting", func(f *fleet, _ []*node) {
		for range 3 {
			f.restartSM(40)
			f.wait(2)
		}
	}, []string{"Flapping?: n[1-5]"}},
}

var situations = slices.Concat(healthy, faultsOfAHost, sharedFaults, watchedFaults, expectFileFaults)

// Real agents and watchers go through each situation, promtool runs the rules on their
// metrics, and a real Alertmanager gets the alerts of each minute.
func TestNotifications(t *testing.T) {
	t.Parallel()
	var all []*outcome
	t.Run("of", func(t *testing.T) {
		record := func(name string, want []string, play func(*testing.T) *recording) {
			o := &outcome{name: name, want: want}
			all = append(all, o)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				o.alerts = play(t).alerts(t)
			})
		}
		for _, s := range situations {
			record(s.name, s.want, func(t *testing.T) *recording { return simulate(t, s.event) })
		}
		for _, s := range labFaults {
			record(s.name, s.want, func(t *testing.T) *recording { return playUnderOpenSM(t, s.event) })
		}
	})
	ran := slices.DeleteFunc(slices.Clone(all), func(o *outcome) bool { return o.alerts == nil })

	var timelines []timeline
	for _, o := range ran {
		timelines = append(timelines, o.alerts)
	}
	for n, got := range notificationsOf(t, timelines) {
		o := ran[n]
		if diff := cmp.Diff(o.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", o.name, diff)
		}
		if fired := slices.Concat(o.alerts...); o.want == nil && len(fired) > 0 {
			t.Errorf("%s: all is well, but Prometheus has the alert %v", o.name, fired[0].Labels)
		}
	}
	if len(ran) == len(all) {
		wantAnExampleOfEachAlert(t, timelines)
	}
}

type outcome struct {
	name   string
	want   []string
	alerts timeline // nil if the situation was not run
}

// wantAnExampleOfEachAlert compares the labels and words of the first alert of each kind with a file.
func wantAnExampleOfEachAlert(t *testing.T, timelines []timeline) {
	examples := map[string]alert{}
	for _, a := range slices.Concat(slices.Concat(timelines...)...) {
		kind := a.Labels["alertname"] + " " + a.Labels["severity"]
		if _, seen := examples[kind]; !seen {
			examples[kind] = a
		}
	}
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(examples)) {
		a := examples[kind]
		fmt.Fprintf(&text, "%s\n  %v\n", kind, a.Labels)
		for _, name := range slices.Sorted(maps.Keys(a.Annotations)) {
			fmt.Fprintf(&text, "  %s: %s\n", name, a.Annotations[name])
		}
	}
	for _, name := range alertNames(t) {
		if !strings.Contains(text.String(), name+" ") {
			t.Errorf("no situation makes %s fire", name)
		}
	}
	wantFile(t, "testdata/alerts.txt", text.String())
}
