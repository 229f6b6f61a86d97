package expect

import (
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// snapshotOf returns what a reader with the key finds in a cluster, if the ports have some P_Keys.
// Without those, a port is a full member of the default partition alone.
func snapshotOf(c *lab.Cluster, tables map[*lab.Adapter]subnet.PKeyTable) *subnet.Snapshot {
	s := &subnet.Snapshot{From: subnet.Viewpoint{Device: "mlx5_0", Keyed: true, PKeys: subnet.PKeyTable{sa.DefaultPKey}}}
	s.Partitions = []*subnet.Partition{{PKey: sa.DefaultPKey, NoGroup: true}}
	switches := map[string]sa.GUID{}
	present := map[string]bool{}
	end := func(name string, number int, link string) subnet.End {
		if switches[name] == 0 {
			switches[name] = sa.GUID(len(switches) + 1)
		}
		if link != "" && !present[name] {
			present[name] = true
			device := subnet.End{Node: name, NodeGUID: switches[name]}
			s.Devices = append(s.Devices, subnet.Device{End: device, Kind: subnet.Switch, GUID: device.NodeGUID})
		}
		return subnet.End{Node: name, NodeGUID: switches[name], Number: number}
	}
	for _, t := range c.Trunks {
		cable := subnet.Cable{A: end(t.A, t.APort, t.Link), B: end(t.B, t.BPort, t.Link)}
		if t.Link != "" {
			s.Cables = append(s.Cables, cable)
		}
	}
	for _, a := range c.Adapters {
		port := &subnet.Port{
			End:  subnet.End{Node: a.Description, NodeGUID: a.NodeGUID, Number: 1},
			GUID: a.GUID(), Link: subnet.ParseLink(a.Link), Peer: end(a.Leaf, a.LeafPort, a.Link),
			PKeys: append(slices.Clone(tables[a]), sa.DefaultPKey),
		}
		if a.Link != "" {
			s.Ports = append(s.Ports, port)
		}
	}
	return s
}

var twoRacks = lab.Rails{Hosts: 8, Rails: 4, HostsPerRack: 4, Servers: []string{"oss1", "oss2"}}

const (
	twoRacksCounts = "switches = 11\nswitch_links = 18\n"
	twoRacksHosts  = "[[hosts]]\nnames = 'gpu[001-008]'\nports = 4\nrails = true\n"
	servers        = "[[hosts]]\nnames = 'oss[1-2]'\n"
	pool           = "[[partition]]\npkey = 0x10\nipoib = 'none'\n"
)

// A cluster is twoRacks, for one case to change.
type cluster struct {
	*lab.Cluster
	tables map[*lab.Adapter]subnet.PKeyTable
}

func (c cluster) unplug(adapters ...*lab.Adapter) {
	for _, a := range adapters {
		a.Link = ""
	}
}

func (c cluster) give(key sa.PKey, adapters ...*lab.Adapter) {
	for _, a := range adapters {
		c.tables[a] = append(c.tables[a], key)
	}
}

// summary has a line for each entry: its exit code, its code with those that it explains, and its message.
func summary(v *Verdict) string {
	var lines []string
	for _, e := range slices.Concat(v.Unmet, v.Unjudged) {
		codes := strings.Join(append([]string{e.Code}, e.Also...), "+")
		lines = append(lines, e.Severity.String()+" "+codes+": "+e.Message)
	}
	return strings.Join(lines, "\n")
}

func TestEachCauseIsOneSentence(t *testing.T) {
	for _, test := range []struct {
		what, file string
		change     func(cluster)
		since      bool // the healthy cluster is known
		want       string
		drain      string
	}{
		{"a dead leaf", twoRacksCounts + twoRacksHosts, func(c cluster) { c.RemoveSwitch("leaf2-3") }, false,
			"CRITICAL port_missing+switches_missing+switch_links_missing: gpu[005-008] lack mlx5_3, as every host on the " +
				"same leaves does, so the leaf switch for that is probably down: the fabric has 10 of its 11 switches " +
				"and 16 of its 18 links between switches", "gpu[005-008]"},
		{"a dead leaf that was seen before", twoRacksHosts, func(c cluster) { c.RemoveSwitch("leaf2-3") }, true,
			"CRITICAL port_missing: the switch leaf2-3 is gone, so gpu[005-008] lack mlx5_3", "gpu[005-008]"},
		{"a dead leaf, and a cable in the same rack", twoRacksHosts, func(c cluster) {
			c.RemoveSwitch("leaf2-3")
			c.unplug(c.Adapter("gpu006", 1))
		}, true, "CRITICAL port_missing: the switch leaf2-3 is gone, so gpu[005-008] lack mlx5_3\n" +
			"CRITICAL port_missing: gpu006 lacks mlx5_1, last seen at leaf2-1 port 2, and has only 2 of its 4 ports", "gpu[005-008]"},
		{"the dead leaf of hosts with one port", twoRacksCounts + servers, func(c cluster) { c.RemoveSwitch("leaf0") }, false,
			"CRITICAL absent+switches_missing+switch_links_missing: oss[1-2] are not on the fabric, and a leaf switch " +
				"is missing too: the fabric has 10 of its 11 switches and 16 of its 18 links between switches", "oss[1-2]"},
		{"a dead spine does not explain an absent host", twoRacksCounts + servers, func(c cluster) {
			c.RemoveSwitch("spine1")
			c.unplug(c.Adapter("oss1", 0))
		}, true, "CRITICAL absent: oss1 is not on the fabric, last seen at leaf0 port 3\n" +
			"WARNING switches_missing+switch_links_missing: the fabric has 10 of its 11 switches, and so only 9 of its " +
			"18 links between switches: spine1 is gone", "oss1"},
		{"a dead leaf does not explain a third link", twoRacksCounts + twoRacksHosts, func(c cluster) {
			c.RemoveSwitch("leaf2-3")
			c.Trunks[0].Link = ""
		}, true, "CRITICAL port_missing+switches_missing: the switch leaf2-3 is gone, so gpu[005-008] lack mlx5_3: the " +
			"fabric has 10 of its 11 switches\nWARNING switch_links_missing: the fabric has 15 of its 18 links between " +
			"switches: leaf0 port 5 to spine1 port 1 is down", "gpu[005-008]"},
		{"a pulled cable", twoRacksHosts, func(c cluster) { c.unplug(c.Adapter("gpu003", 2)) }, false,
			"CRITICAL port_missing: gpu003 lacks mlx5_2, which its neighbours have on leaf1-2 (probably port 3), and " +
				"has only 3 of its 4 ports", "gpu003"},
		{"a file that asks too much blames no switch", strings.Replace(twoRacksHosts, "= 4", "= 5", 1), func(cluster) {}, false,
			"CRITICAL port_missing: gpu[001-008] lack 1 port", "gpu[001-008]"},
		{"optional hosts", twoRacksHosts + "optional = true", func(c cluster) {
			c.unplug(c.AdaptersOf("gpu001")...)
			c.unplug(c.Adapter("gpu002", 0), c.Adapter("gpu007", 0))
		}, false, "CRITICAL port_missing: gpu[002,007] lack mlx5_0", ""},
		{"a cable in the leaf of another rail", twoRacksHosts, func(c cluster) {
			c.Adapter("gpu002", 1).Leaf, c.Adapter("gpu002", 1).LeafPort = "leaf1-0", 9
		}, false, "WARNING rails_crossed: gpu002 mlx5_1 (leaf1-0 port 9) is cabled unlike the hosts on the same leaves, " +
			"which have mlx5_1 on leaf1-1", ""},
		{"half of a rack is crossed", twoRacksHosts, func(c cluster) {
			lab.Cross(c.Adapter("gpu001", 0), c.Adapter("gpu001", 1))
			lab.Cross(c.Adapter("gpu002", 0), c.Adapter("gpu002", 1))
		}, false, "WARNING rails_crossed: 8 ports of gpu[001-004]:mlx5_0,gpu[001-004]:mlx5_1 are not cabled alike, " +
			"though their hosts are on the same leaves", ""},
		{"a host that only a partition names may be off, but may lack no adapter", pool + "full = 'off,0x77,oss1:mlx5_1'",
			func(cluster) {}, false, "CRITICAL port_missing: oss1 lacks mlx5_1", "oss1"},
		{"adapters with names of another kind", pool + "full = 'oss1:HCA-1'", func(c cluster) { c.give(0x8010, c.Adapter("oss1", 0)) },
			false, "UNKNOWN port_missing: it cannot be told whether oss1 lacks a port: the adapters there have names of " +
				`another kind, or none, namely 0x0002c90300000301 "oss1 mlx5_0" at leaf0 port 3`, ""},
		{"a member that boots is no stranger", servers + pool + "full = 'oss1'", func(c cluster) {
			c.give(0x8010, c.Adapter("oss1", 0))
			c.Adapter("oss1", 0).Description = "localhost"
		}, false, "UNKNOWN absent: it cannot be told whether oss1 is on the fabric: a port that names no host could be " +
			`the missing one, namely 0x0002c90300000301 "localhost" at leaf0 port 3`, ""},
		{"a port with no name is a stranger if nobody is missing", pool + "full = 'oss1'\ntenant = 'acme'", func(c cluster) {
			c.give(0x8010, c.AdaptersOf("oss1", "oss2")...)
			c.Adapter("oss2", 0).Description = factory
		}, false, "CRITICAL unexpected_member: 0x0002c90300000401 (leaf0 port 4) is in 0x8010, but should not be", ""},
		{"an entry with no members", pool, func(c cluster) { c.give(0x10, c.AdaptersOf("gpu001", "gpu002")...) }, false,
			"WARNING unexpected_member: 8 ports of gpu[001-002] are in 0x8010, but should not be", ""},
		{"the default partition implies limited members", "[[partition]]\npkey = 0xffff\nipoib = 'none'\nfull = 'gpu[001-008],oss[1-2],sm'",
			func(cluster) {}, false,
			"WARNING unexpected_full: standby mlx5_0 (leaf0 port 2) is a full member of 0xffff, but should be limited", ""},
		{"a shared host keeps its slot 0", "shared = 'oss1'\n" + pool + "full = 'oss[1-2]'\ntenant = 'acme'\nslot0 = true",
			func(c cluster) { c.tables[c.Adapter("oss1", 0)] = subnet.PKeyTable{0xffff, 0x8010} }, false,
			"CRITICAL not_in_partition: oss2 mlx5_0 (leaf0 port 4) is not in 0x8010", "oss2"},
		{"a domain chooses between two machines", "[[hosts]]\nnames = 'oss.b'\nmin_port_rate = 200", func(c cluster) {
			c.Adapter("oss1", 0).Description = "oss.a mlx5_0"
			c.Adapter("oss2", 0).Description = "oss.b mlx5_0"
			c.Adapter("oss2", 0).Link = "4xEDR"
		}, false, "CRITICAL port_slow: oss.b mlx5_0 (leaf0 port 4) runs at 4xEDR (100 Gb/s), below the 200 Gb/s that " +
			"is expected", "oss.b"},
		{"a GUID and a name that disagree", pool + "full = 'oss1'\nlimited = '0x0002c90300000301'",
			func(c cluster) { c.give(0x8010, c.Adapter("oss1", 0)) }, false,
			"UNKNOWN not_full: it cannot be told whether oss1 has full membership of 0x8010: " + bothMemberships.Message, ""},
	} {
		c := cluster{twoRacks.Build(), map[*lab.Adapter]subnet.PKeyTable{}}
		q := Question{File: parseFile(t, test.file)}
		if test.since {
			q.Earlier = subnet.NewModel(snapshotOf(c.Cluster, nil))
		}
		test.change(c)
		v := Judge(subnet.NewModel(snapshotOf(c.Cluster, c.tables)), q)
		if got, drain := summary(v), hostlist.Fold(v.Drain()); got != test.want || drain != test.drain {
			t.Errorf("%s: got\n%s\nwant\n%s\nand drains %q", test.what, got, test.want, drain)
		}
	}
}

func TestAWatchersLostPortsNameTheDeadLeaf(t *testing.T) {
	c := twoRacks.Build()
	healthy := subnet.NewModel(snapshotOf(c, nil))
	c.RemoveSwitch("leaf0")
	q := Question{File: parseFile(t, servers)}
	for _, a := range c.AdaptersOf("oss1", "oss2") {
		q.Lost = append(q.Lost, NewPort(healthy, healthy.Port(a.GUID())))
	}
	v := Judge(subnet.NewModel(snapshotOf(c, nil)), q)
	if got := summary(v); got != "CRITICAL absent: the switch leaf0 is gone, so oss[1-2] are not on the fabric" {
		t.Fatal(got)
	}
	if !slices.Equal(v.Unmet[0].Ports, q.Lost) {
		t.Errorf("the entry has the ports %v", v.Unmet[0].Ports)
	}
}

func TestAQuestionAboutOneHostOrPartition(t *testing.T) {
	c := cluster{twoRacks.Build(), map[*lab.Adapter]subnet.PKeyTable{}}
	c.RemoveSwitch("spine1")
	c.unplug(c.Adapter("gpu002", 0), c.Adapter("gpu003", 0))
	c.give(0x8011, c.Adapter("oss2", 0))
	m := subnet.NewModel(snapshotOf(c.Cluster, c.tables))
	q := Question{File: parseFile(t, twoRacksCounts+twoRacksHosts+pool+"full = 'oss1'")}
	judge := func(q Question) string { return strings.Join(outline(Judge(m, q).Unmet), ", ") }

	q.Only = func(host string) bool { return host == "gpu003" }
	if got := judge(q); got != "port_missing gpu003" {
		t.Errorf("for one host, got %q", got)
	}
	q.Only, q.PKey = nil, 0x11
	if got := judge(q); got != "port_missing gpu002, port_missing gpu003, switches_missing, unexpected_partition 0x8011 oss2" {
		t.Errorf("for one partition, got %q", got)
	}
}

// Two silent switch ports could be the ends of one link, but not of two.
func TestHungAdaptersHideNoMoreLinksThanTheyCould(t *testing.T) {
	for lost, want := range map[int]finding.Severity{0: finding.OK, 1: finding.Unknown, 2: finding.Warning} {
		c := twoRacks.Build()
		for n := range lost {
			c.Trunks[2*n].Link = ""
		}
		s := snapshotOf(c, nil)
		silent := []subnet.End{s.Ports[0].Peer, s.Ports[len(s.Ports)-1].Peer}
		s.Ports = s.Ports[1 : len(s.Ports)-1]
		s.Gaps = []subnet.Gap{{Kind: subnet.HiddenCables, Count: 2, At: silent}}
		if v := Judge(subnet.NewModel(s), Question{File: parseFile(t, twoRacksCounts)}); v.Severity() != want {
			t.Errorf("with %d links lost, got %s", lost, summary(v))
		}
	}
}

// Every gap of a reader leaves a healthy fabric met or unjudged, and an entry is never without its words.
func TestNoGapMakesAFault(t *testing.T) {
	file := parseFile(t, twoRacksCounts+twoRacksHosts+"min_port_rate = 200\n"+servers+pool+"full = 'oss1'\nslot0 = true")
	for kind, spoil := range map[subnet.GapKind]func(*subnet.Snapshot){
		subnet.NoAnswer:         func(s *subnet.Snapshot) { s.Ports, s.Devices, s.Cables = nil, nil, nil },
		subnet.ManagerRestarted: func(s *subnet.Snapshot) { s.Ports, s.Devices, s.Cables = s.Ports[:9], s.Devices[:3], nil },
		subnet.PortsCame:        func(s *subnet.Snapshot) { s.Ports, s.Gaps[0].Nodes = s.Ports[:9], []string{""} },
		subnet.NoPortTable:      func(s *subnet.Snapshot) { s.Ports[9].Link = subnet.Link{} },
		subnet.NoLinkTable:      func(s *subnet.Snapshot) { s.Ports[9].Peer, s.Cables = subnet.End{}, nil },
		subnet.NoMemberTable:    func(s *subnet.Snapshot) { s.Ports[2].PKeys = nil },
		subnet.PortsStarting: func(s *subnet.Snapshot) {
			s.Ports[2].PKeys, s.Gaps[0].Nodes = subnet.PKeyTable{sa.DefaultPKey}, []string{s.Ports[2].Node}
		},
	} {
		c := twoRacks.Build()
		s := snapshotOf(c, map[*lab.Adapter]subnet.PKeyTable{c.Adapter("oss1", 0): {0x8010}})
		s.Gaps = []subnet.Gap{{Kind: kind, Cause: "a test"}}
		spoil(s)
		v := Judge(subnet.NewModel(s), Question{File: file})
		if got := summary(v); v.Severity() != finding.Unknown || len(v.Unmet) > 0 || strings.Contains(got, "told :") {
			t.Errorf("%s gives\n%s", kind, got)
		}
	}
}
