package changes

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

const storage sa.PKey = 0x8010

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func between(tb testing.TB, before, after *subnet.Model, only Filter) []Change {
	tb.Helper()
	changes, err := Between(before, after, only)
	must(tb, err)
	return changes
}

// outline leaves out the prose: "switch_gone! n4 n5", where "!" is for the worse.
func outline(c Change) string {
	return strings.Join(append([]string{string(c.Kind) + map[bool]string{true: "!"}[c.Worse]}, c.Hosts...), " ")
}

func outlines(changes []Change) (all []string) {
	for _, c := range changes {
		all = append(all, outline(c))
	}
	slices.Sort(all)
	return all
}

func messages(changes []Change) (all []string) {
	for _, c := range changes {
		all = append(all, map[bool]string{true: "! "}[c.Worse]+c.Message)
	}
	return all
}

func wantMessages(t *testing.T, changes []Change, want ...string) {
	t.Helper()
	if got := messages(changes); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// A model is a snapshot to edit. Four hosts are on each leaf, and each leaf is
// on both spines. All hosts are in both groups. n0 looks and is the master; n1 stands by.
type model struct{ *subnet.Snapshot }

func newModel(hosts int, edits ...func(model)) *subnet.Model {
	group := subnet.Group{Rate: 7, MTU: 4, QKey: 0x0b1b}
	m := model{&subnet.Snapshot{
		From:       subnet.Viewpoint{Device: "mlx5_0", Number: 1, GUID: guidOf(0), PKeys: []sa.PKey{sa.DefaultPKey, storage}},
		Partitions: []*subnet.Partition{{PKey: sa.DefaultPKey, Group: new(group)}, {PKey: storage, Group: new(group)}},
		Managers:   []subnet.Manager{{GUID: guidOf(0), State: subnet.Master, Activity: 5000}, {GUID: guidOf(1), State: subnet.Standby}},
	}}
	edr := subnet.ParseLink("4xEDR")
	addSwitch := func(name string) subnet.End {
		end := subnet.End{Node: name, NodeGUID: sa.GUID(len(m.Devices) + 1)}
		m.Devices = append(m.Devices, subnet.Device{End: end, Kind: subnet.Switch, GUID: end.NodeGUID})
		return end
	}
	spines, leaf := []subnet.End{addSwitch("spine0"), addSwitch("spine1")}, subnet.End{}
	for n := range hosts {
		if n%4 == 0 {
			leaf = addSwitch(leafName(n / 4))
			for i, spine := range spines {
				leaf.Number, spine.Number = 11+i, 1+n/4
				m.Cables = append(m.Cables, subnet.Cable{A: leaf, B: spine, Link: edr})
			}
		}
		leaf.Number = 1 + n%4
		m.Ports = append(m.Ports, &subnet.Port{
			End: subnet.End{Node: fmt.Sprintf("n%d mlx5_0", n), NodeGUID: guidOf(n), Number: 1}, GUID: guidOf(n), Link: edr, MTU: 5, Peer: leaf,
		})
		for _, p := range m.Partitions {
			p.Members = append(p.Members, subnet.Member{GUID: guidOf(n), Full: subnet.Yes, Joined: subnet.Yes})
		}
	}
	for _, edit := range edits {
		edit(m)
	}
	return subnet.NewModel(m.Snapshot)
}

func guidOf(n int) sa.GUID { return sa.GUID(n+1) << 32 }

func (m model) port(n int) *subnet.Port {
	return m.Ports[slices.IndexFunc(m.Ports, func(p *subnet.Port) bool { return p.GUID == guidOf(n) })]
}

func (m model) expel(p *subnet.Partition, hosts ...int) {
	for _, n := range hosts {
		p.Members = slices.DeleteFunc(p.Members, func(m subnet.Member) bool { return m.GUID == guidOf(n) })
	}
}

func (m model) removeHosts(hosts ...int) {
	for _, n := range hosts {
		m.Ports = slices.DeleteFunc(m.Ports, func(p *subnet.Port) bool { return p.GUID == guidOf(n) })
	}
	for _, p := range m.Partitions {
		m.expel(p, hosts...)
	}
}

func (m model) removeSwitches(names ...string) {
	m.Devices = slices.DeleteFunc(m.Devices, func(d subnet.Device) bool { return slices.Contains(names, d.Node) })
	m.Cables = slices.DeleteFunc(m.Cables, func(c subnet.Cable) bool { return slices.Contains(names, c.A.Node) || slices.Contains(names, c.B.Node) })
}

// answer sets Joined for some hosts or, with none, for all.
func (m model) answer(p *subnet.Partition, joined subnet.Answer, hosts ...int) {
	for i, member := range p.Members {
		if hosts == nil || slices.Contains(hosts, int(member.GUID>>32)-1) {
			p.Members[i].Joined = joined
		}
	}
}

func (m model) leaveAll(hosts ...int) {
	for _, p := range m.Partitions {
		m.answer(p, subnet.No, hosts...)
	}
}

func (m model) lack(kind subnet.GapKind) { m.Gaps = append(m.Gaps, subnet.Gap{Kind: kind}) }

func killLeaf1(m model) {
	m.removeSwitches("leaf1")
	m.removeHosts(4, 5, 6, 7)
}

// Each event is told in one way as it happens, and in another as it is undone.
var events = map[string]struct {
	edit         func(model)
	done, undone string
}{
	"leaf":  {killLeaf1, "! leaf1 is gone, with n[4-7]", "leaf1 is new, with n[4-7]"},
	"spine": {func(m model) { m.removeSwitches("spine1") }, "! spine1 is gone", "spine1 is new"},
	"spine and a leaf behind it": {
		func(m model) { killLeaf1(m); m.removeSwitches("spine1") },
		"! spine1 is gone, with leaf1 and n[4-7]", "spine1 is new, with leaf1 and n[4-7]",
	},
	"host": {func(m model) { m.removeHosts(9) }, "! n9 mlx5_0 is gone from leaf2 port 2", "n9 mlx5_0 is new at leaf2 port 2"},
	"move": {
		func(m model) { m.port(9).Peer.Number = 7 },
		"n9 mlx5_0 has moved from leaf2 port 2 to leaf2 port 7", "n9 mlx5_0 has moved from leaf2 port 7 to leaf2 port 2",
	},
	"lane": {
		func(m model) { m.port(9).Link = subnet.ParseLink("1xEDR"); m.leaveAll(9) },
		"! n9 mlx5_0, at leaf2 port 2, changed its link from 4xEDR to 1xEDR; n9 left the groups of 0x8010, 0xffff",
		"n9 mlx5_0, at leaf2 port 2, changed its link from 1xEDR to 4xEDR; n9 joined the groups of 0x8010, 0xffff",
	},
	"uplink": {
		func(m model) { m.Cables = m.Cables[1:] },
		"! the cable between leaf0 port 11 and spine0 port 1 is gone", "the cable between leaf0 port 11 and spine0 port 1 is new",
	},
	"uplink's lane": {
		func(m model) {
			m.Cables[0] = subnet.Cable{A: m.Cables[0].B, B: m.Cables[0].A, Link: subnet.ParseLink("1xEDR")}
		},
		"! the cable between leaf0 port 11 and spine0 port 1 changed its link from 4xEDR to 1xEDR",
		"the cable between leaf0 port 11 and spine0 port 1 changed its link from 1xEDR to 4xEDR",
	},
	"uplink's move": {
		func(m model) { m.Cables[0].B.Number = 9 },
		"the cable of leaf0 port 11 has moved from spine0 port 1 to spine0 port 9", "the cable of leaf0 port 11 has moved from spine0 port 9 to spine0 port 1",
	},
	"interfaces down": {func(m model) { m.leaveAll(8, 9) }, "! n[8-9] left the groups of 0x8010, 0xffff", "n[8-9] joined the groups of 0x8010, 0xffff"},
	"expelled":        {func(m model) { m.expel(m.Partitions[1], 8, 9) }, "! n[8-9] lost membership of 0x8010", "n[8-9] gained membership of 0x8010"},
	"demoted":         {func(m model) { m.Partitions[1].Members[9].Full = subnet.No }, "! n9 lost full membership of 0x8010", "! n9 gained full membership of 0x8010"},
	"renamed": {
		func(m model) { m.port(9).Node = "gpu1 mlx5_0" }, "n9 mlx5_0 is now called gpu1 mlx5_0", "gpu1 mlx5_0 is now called n9 mlx5_0",
	},
	"a rack renamed": {
		func(m model) {
			for n := 8; n < 12; n++ {
				m.port(n).Node = fmt.Sprintf("gpu%d mlx5_0", n)
			}
		},
		"n[8-11] are now called gpu[8-11]", "gpu[8-11] are now called n[8-11]",
	},
	"group": {
		func(m model) {
			m.Partitions[1].Group, m.Partitions[1].NoGroup = nil, true
			m.answer(m.Partitions[1], subnet.Unknown)
		},
		"! the group of 0x8010 is gone; n[0-11] left the group of 0x8010",
		"0x8010 now has a group, at 40 Gb/s with MTU 2048 bytes; n[0-11] joined the group of 0x8010",
	},
	"rate": {
		func(m model) { m.Partitions[1].Group.Rate = 3 },
		"! the group of 0x8010 changed its rate from 40 Gb/s to 10 Gb/s", "the group of 0x8010 changed its rate from 10 Gb/s to 40 Gb/s",
	},
	"standby": {
		func(m model) { m.Managers = m.Managers[:1] },
		"! the standby subnet manager on n1 mlx5_0 is lost", "a subnet manager on n1 mlx5_0 now stands by",
	},
	"failover": {
		func(m model) { m.Managers = []subnet.Manager{{GUID: guidOf(1), State: subnet.Master}} },
		"! the master subnet manager has moved from n0 mlx5_0 to n1 mlx5_0", "! the master subnet manager has moved from n1 mlx5_0 to n0 mlx5_0",
	},
}

func TestOneCauseIsOneChange(t *testing.T) {
	for name, e := range events {
		t.Run(name, func(t *testing.T) {
			wantMessages(t, between(t, newModel(12), newModel(12, e.edit), Filter{}), e.done)
			wantMessages(t, between(t, newModel(12, e.edit), newModel(12), Filter{}), e.undone)
		})
	}
}

func TestCausesThatGoOneWay(t *testing.T) {
	for want, edit := range map[string]func(model){
		"! the subnet manager on n0 mlx5_0 has restarted; n[0-11] left the groups of 0x8010, 0xffff": func(m model) {
			m.Managers[0].Activity = 100
			m.leaveAll()
		},
		"! n[0-11] left the groups of 0x8010, 0xffff":                                                         func(m model) { m.leaveAll() },
		"! n0 lost membership of 0x8010, so that partition can no longer be seen from there, and may be gone": func(m model) { m.From.PKeys, m.Partitions = m.From.PKeys[:1], m.Partitions[:1] },
		"! leaf1 is gone, with n[5-7]; n4 moved to another switch": func(m model) {
			m.removeSwitches("leaf1")
			m.removeHosts(5, 6, 7)
			m.port(4).Peer, m.port(4).Peer.Number = m.port(0).Peer, 9
		},
	} {
		wantMessages(t, between(t, newModel(12), newModel(12, edit), Filter{}), want)
	}
}

func TestTheRailsOfOneHostGoTogether(t *testing.T) {
	rails := func(m model) { m.port(9).Node = "n5 mlx5_1" }
	changes := between(t, newModel(12, rails), newModel(12, func(m model) { m.removeHosts(5, 9) }), Filter{})
	got, err := json.Marshal(changes)
	must(t, err)
	if want := `[{"kind":"port_gone","message":"2 ports of n5 are gone from leaf1 port 2, leaf2 port 2","hosts":["n5"],"worse":true,"ports":[` +
		`{"guid":"0x0000000600000000","node":"n5 mlx5_0","switch":"leaf1","switch_port":2},` +
		`{"guid":"0x0000000a00000000","node":"n5 mlx5_1","switch":"leaf2","switch_port":2}]}]`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestAChangeNamesThePortOfAHostThatHasSeveral(t *testing.T) {
	for want, edit := range map[string]func(model){
		"! gpu1 mlx5_2 lost membership of 0x8010":                    func(m model) { m.expel(m.Partitions[1], 6) },
		"! gpu1 lost membership of 0x8010":                           func(m model) { m.expel(m.Partitions[1], 4, 5, 6, 7) },
		"! gpu2 and gpu1 (mlx5_0, mlx5_1) lost membership of 0x8010": func(m model) { m.expel(m.Partitions[1], 4, 5, 8, 9, 10, 11) },
		"! gpu[1-2] mlx5_3 left the groups of 0x8010, 0xffff":        func(m model) { m.leaveAll(7, 11) },
	} {
		wantMessages(t, between(t, newModel(12, fourRails), newModel(12, fourRails, edit), Filter{}), want)
	}
}

// fourRails makes each leaf's ports those of one host.
func fourRails(m model) {
	for n, port := range m.Ports {
		port.Node = fmt.Sprintf("gpu%d mlx5_%d", n/4, n%4)
	}
}

func TestManyHostsThatRebootAreOneChange(t *testing.T) {
	const hosts, rails = 70, 4
	reboot := func(m model) {
		for n := 10 * rails; n < hosts*rails; n++ {
			m.removeHosts(n)
		}
		m.removeHosts(3*rails + 2)
	}
	retrain := func(m model) {
		for _, port := range m.Ports[10*rails:] {
			port.Link = subnet.ParseLink("4xSDR")
		}
	}
	var h History
	wantMessages(t, next(t, &h, newModel(hosts*rails, fourRails)))
	wantMessages(t, next(t, &h, newModel(hosts*rails, fourRails, reboot)),
		"! gpu3 mlx5_2 is gone from leaf3 port 3", "! gpu[10-69] are gone")
	wantMessages(t, next(t, &h, newModel(hosts*rails, fourRails)),
		"gpu3 mlx5_2 is back at leaf3 port 3", "gpu[10-69] are back")
	wantMessages(t, next(t, &h, newModel(hosts*rails, fourRails, retrain)),
		"! gpu[10-69] changed their link from 4xEDR to 4xSDR")
}

// withKey gives each port the table that the SA's key would show.
func withKey(m model) {
	m.From.Keyed = true
	tables := map[sa.GUID]subnet.PKeyTable{}
	for _, p := range m.Partitions {
		for _, member := range p.Members {
			key := p.PKey
			if member.Full == subnet.No {
				key = key.Base()
			}
			tables[member.GUID] = append(tables[member.GUID], key)
		}
	}
	for _, port := range m.Ports {
		port.PKeys = tables[port.GUID]
	}
}

func TestAnotherPartitionInSlot0IsAChange(t *testing.T) {
	swap := func(m model) { slices.Reverse(m.port(9).PKeys) }
	wantMessages(t, between(t, newModel(12, withKey), newModel(12, withKey, swap), Filter{}),
		"! slot 0 of n9 changed from 0xffff to 0x8010")
}

// Each of these takes something from a snapshot, as a source would that cannot see it.
var blindfolds = map[string]func(model){
	"no answer": func(m model) {
		*m.Snapshot = subnet.Snapshot{From: m.From, Partitions: []*subnet.Partition{{PKey: sa.DefaultPKey}, {PKey: storage}}}
		m.lack(subnet.NoAnswer)
	},
	"no links": func(m model) {
		for _, port := range m.Ports {
			port.Link, port.MTU, port.Peer = subnet.Link{}, 0, subnet.End{}
		}
		m.Cables = nil
		m.lack(subnet.NoLinkTable)
	},
	"hidden cables": func(m model) {
		m.Gaps = append(m.Gaps, subnet.Gap{Kind: subnet.HiddenCables, Count: 2 * len(m.Cables)})
		m.Cables = nil
	},
	"one hidden cable": func(m model) {
		last := m.Cables[len(m.Cables)-1]
		m.Gaps = append(m.Gaps, subnet.Gap{Kind: subnet.HiddenCables, Count: 2, At: []subnet.End{last.A, last.B}})
		m.Cables = m.Cables[:len(m.Cables)-1]
	},
	"a shared LID": func(m model) {
		m.port(10).Peer = m.port(2).Peer
		m.expel(m.Partitions[1], 10)
		m.Gaps = []subnet.Gap{{Kind: subnet.SharedLID, At: []subnet.End{m.port(2).End, m.port(10).End}}}
	},
	"hidden switches": func(m model) {
		m.Devices, m.Cables = nil, nil
		m.lack(subnet.HiddenSwitches)
	},
	"no managers": func(m model) { m.Managers = nil },
	"no groups": func(m model) {
		for _, p := range m.Partitions {
			p.Group, p.NoGroup = nil, false
			m.answer(p, subnet.Unknown)
		}
	},
	"no members": func(m model) { m.Partitions[0].Members, m.Partitions[1].Members = nil, nil },
	"a limited viewpoint": func(m model) {
		m.From.GUID, m.From.PKeys = 0, []sa.PKey{sa.DefaultPKey.Base(), storage.Base()}
		m.removeHosts(1, 4, 5, 6, 7, 8, 9)
		m.Devices, m.Cables = nil, nil
		m.Managers = m.Managers[:1]
	},
	"a viewpoint in one partition": func(m model) {
		m.From.GUID, m.From.PKeys, m.Partitions = 0, m.From.PKeys[:1], m.Partitions[:1]
	},
	"only the joined": func(m model) {
		p := m.Partitions[1]
		p.OnlyJoined, p.Members = true, slices.DeleteFunc(p.Members, func(m subnet.Member) bool { return m.Joined == subnet.No })
	},
	"a restart during the run": func(m model) {
		m.removeHosts(4, 9)
		m.leaveAll()
		m.lack(subnet.ManagerRestarted)
	},
	"a port that left during the run": func(m model) {
		m.expel(m.Partitions[1], 10)
		m.Gaps = []subnet.Gap{{Kind: subnet.PortsLeft, Nodes: []string{m.port(10).Node}}}
	},
}

func TestWhatOnlyOneCouldSeeIsNoChange(t *testing.T) {
	for name, blindfold := range blindfolds {
		t.Run(name, func(t *testing.T) {
			wantMessages(t, between(t, newModel(12), newModel(12, blindfold), Filter{}))
			wantMessages(t, between(t, newModel(12, blindfold), newModel(12), Filter{}))
		})
	}
}

func TestAChangeBehindAGapIsToldOnce(t *testing.T) {
	// Seen in two halves, these are told in two changes, or with fewer words.
	inHalves := []string{
		"leaf, hidden switches", "spine and a leaf behind it, hidden switches", "lane, no links", "group, no members",
		"lane, no groups", "lane, no members", "lane, a viewpoint in one partition", "expelled, only the joined",
		"interfaces down, a viewpoint in one partition", "group, a limited viewpoint", "group, only the joined",
		"group, a port that left during the run", "leaf, hidden cables", "group, a shared LID",
		"a rack renamed, a limited viewpoint", "a rack renamed, a restart during the run",
	}
	for event, e := range events {
		for gap, blindfold := range blindfolds {
			name := event + ", " + gap
			t.Run(name, func(t *testing.T) {
				var h History
				var told []Change
				for _, x := range []*subnet.Model{newModel(12), newModel(12, e.edit, blindfold), newModel(12, e.edit, blindfold), newModel(12, e.edit), newModel(12, e.edit)} {
					changes, err := h.Next(x)
					must(t, err)
					told = append(told, changes...)
				}
				whole := between(t, newModel(12), newModel(12, e.edit), Filter{})[0]
				if !slices.Contains(inHalves, name) {
					wantMessages(t, told, e.done)
				} else if !slices.ContainsFunc(told, func(c Change) bool { return c.Kind == whole.Kind }) {
					t.Errorf("got %q", messages(told))
				}
			})
		}
	}
}

func TestARestartBehindAGapIsCountedOnce(t *testing.T) {
	restart := func(m model) { m.Managers[0].Activity = 100; m.leaveAll() }
	var h History
	var told []Change
	for _, x := range []*subnet.Model{newModel(12), newModel(12, restart, blindfolds["no members"]), newModel(12, restart)} {
		changes, err := h.Next(x)
		must(t, err)
		told = append(told, changes...)
	}
	wantMessages(t, told, "! the subnet manager on n0 mlx5_0 has restarted", "! n[0-11] left the groups of 0x8010, 0xffff")
}

func TestFilter(t *testing.T) {
	small := func(m model) { m.expel(m.Partitions[1], 4, 5, 10) }
	before, after := newModel(12, small), newModel(12, small, killLeaf1, events["uplink"].edit, func(m model) {
		m.removeHosts(10)
		m.leaveAll(8, 9)
	})
	nodes := func(names ...string) func(string) bool {
		return func(description string) bool { return slices.Contains(names, subnet.HostOf(description)) }
	}
	wantMessages(t, between(t, before, after, Filter{PKey: storage}),
		"! leaf1 is gone, with n[6-7]", events["uplink"].done, "! n[8-9] left the group of 0x8010")
	wantMessages(t, between(t, before, after, Filter{Nodes: nodes("n4", "n10")}), "! leaf1 is gone, with n4", "! n10 mlx5_0 is gone from leaf2 port 3")
	wantMessages(t, between(t, before, after, Filter{PKey: sa.DefaultPKey, Nodes: nodes("n8")}), "! n8 left the group of 0xffff")
}

func TestAnotherFabricIsToldApart(t *testing.T) {
	other := newModel(12, func(m model) {
		for i := range m.Devices {
			m.Devices[i].GUID, m.Devices[i].NodeGUID = m.Devices[i].GUID+100, m.Devices[i].GUID+100
		}
		for _, port := range m.Ports[2:] { // the viewpoint and one more host were moved
			port.GUID++
		}
		m.Partitions = []*subnet.Partition{{PKey: sa.DefaultPKey}}
	})
	if _, err := Between(newModel(12), other, Filter{}); !errors.Is(err, ErrOtherFabric) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkBetween has a third of the hosts go, one by one, and the others leave their groups.
func BenchmarkBetween(b *testing.B) {
	for _, hosts := range []int{1000, 10000, 40000} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			before, after := newModel(hosts), newModel(hosts, func(m model) {
				goes := func(guid sa.GUID) bool { return guid>>32%3 == 0 }
				m.Ports = slices.DeleteFunc(m.Ports, func(p *subnet.Port) bool { return goes(p.GUID) })
				for _, p := range m.Partitions {
					p.Members = slices.DeleteFunc(p.Members, func(m subnet.Member) bool { return goes(m.GUID) })
				}
				m.leaveAll()
			})
			for b.Loop() {
				between(b, before, after, Filter{})
			}
		})
	}
}
