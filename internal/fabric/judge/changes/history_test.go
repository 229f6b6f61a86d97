package changes

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

const factoryName = "MT4123 ConnectX6 Mellanox Technologies"

func next(t *testing.T, h *History, now *subnet.Model) []Change {
	t.Helper()
	changes, err := h.Next(now)
	must(t, err)
	return changes
}

// A look is one snapshot of a series, with what a History must say of it and still miss after it.
type look struct {
	edits []func(model)
	told  []string
	lost  string
}

func after(edits ...func(model)) look { return look{edits: edits} }

func (l look) tells(messages ...string) look {
	l.told = messages
	return l
}

func (l look) misses(names string) look {
	l.lost = names
	return l
}

func without(n int) func(model) { return func(m model) { m.removeHosts(n) } }

func called(n int, description string) func(model) {
	return func(m model) { m.port(n).Node = description }
}

func expelN9(m model) { m.expel(m.Partitions[1], 9) }

func starting(n int) func(model) {
	return func(m model) {
		m.port(n).PKeys = subnet.PKeyTable{sa.DefaultPKey}
		m.Gaps = append(m.Gaps, subnet.Gap{Kind: subnet.PortsStarting, At: []subnet.End{m.port(n).End}})
	}
}

// replaceN9 puts the adapter of host 99 in the place of n9's. Only the default partition takes it.
func replaceN9(description string) func(model) {
	return func(m model) {
		spare := *m.port(9)
		spare.End = subnet.End{Node: description, NodeGUID: guidOf(99), Number: 1}
		spare.GUID = guidOf(99)
		m.removeHosts(9)
		m.Ports = append(m.Ports, &spare)
		m.Partitions[0].Members = append(m.Partitions[0].Members, subnet.Member{GUID: spare.GUID, Full: subnet.Yes, Joined: subnet.Yes})
	}
}

func inTenant(hosts ...int) func(model) {
	return func(m model) {
		for _, n := range hosts {
			m.port(n).PKeys = append(m.port(n).PKeys, 0x8021)
		}
	}
}

func daysLater(days int) func(model) {
	return func(m model) { m.Taken = m.Taken.AddDate(0, 0, days) }
}

func TestSeries(t *testing.T) {
	const (
		gone        = "! n9 mlx5_0 is gone from leaf2 port 2"
		back        = "n9 mlx5_0 is back at leaf2 port 2"
		replacement = "! n9 mlx5_0 was replaced at leaf2 port 2: its GUID was 0x0000000a00000000 and is 0x0000006400000000, " +
			"and it lost membership of 0x8010"
		n9 = "n9 mlx5_0"
	)
	elsewhere := func(m model) { m.port(99).Peer.Number = 9 }
	newSpine := func(m model) {
		m.Devices[1] = subnet.Device{End: subnet.End{Node: "Quantum Mellanox Technologies", NodeGUID: 99}, Kind: subnet.Switch, GUID: 99}
		for i := 1; i < len(m.Cables); i += 2 {
			m.Cables[i].B.Node, m.Cables[i].B.NodeGUID = m.Devices[1].Node, 99
		}
	}
	for name, looks := range map[string][]look{
		"an adapter is replaced between two looks": {
			after(), after(replaceN9(n9)).tells(replacement),
		},
		"the repair takes days, and the new adapter starts with no name": {
			after(withKey),
			after(without(9), withKey).tells(gone).misses(n9),
			after(replaceN9(factoryName), withKey, starting(99), daysLater(3)).misses(n9),
			after(replaceN9(factoryName), withKey, daysLater(3)).tells(replacement),
			after(replaceN9(n9), withKey, daysLater(3)),
		},
		"the new adapter is cabled elsewhere, and is known by its name": {
			after(),
			after(without(9)).tells(gone).misses(n9),
			after(replaceN9(factoryName), elsewhere).tells(factoryName + " is new at leaf2 port 9").misses(n9),
			after(replaceN9("N9.example.org mlx5_0"), elsewhere),
		},
		"a switch is replaced by one with no name": {
			after(),
			after(events["spine"].edit).tells("! spine1 is gone").misses("spine1"),
			after(newSpine).tells("Quantum Mellanox Technologies is new"),
		},
		"another host shows the factory description of a dead port": {
			after(called(9, factoryName)),
			after(without(9)).tells("! " + factoryName + " is gone from leaf2 port 2").misses(factoryName),
			after(without(9), called(5, factoryName)).misses(factoryName),
			after(without(9), without(5)).tells("! n5 mlx5_0 is gone from leaf1 port 2").misses(factoryName + " n5 mlx5_0"),
			after(without(9), called(5, factoryName)).tells("n5 mlx5_0 is back at leaf1 port 2").misses(factoryName),
		},
		"another host takes the name of a dead one": {
			after(),
			after(without(9)).tells(gone).misses(n9),
			after(without(9), called(5, n9)).tells("n5 mlx5_0 is now called n9 mlx5_0").misses(n9),
		},
		"a host keeps its name through a boot": {
			after(), after(called(9, factoryName)), after(without(9)).tells(gone).misses(n9),
			after(called(9, factoryName)).tells(back),
			after(called(9, "gpu1 mlx5_0")).tells("n9 mlx5_0 is now called gpu1 mlx5_0"),
		},
		"a loss expires": {
			after(), after(without(9)).tells(gone).misses(n9),
			after(without(9), daysLater(29)).misses(n9), after(without(9), daysLater(30)),
		},
		"a host that comes back gains nothing, nor is its partition new": {
			after(withKey, inTenant(9)),
			after(without(9), withKey).tells(gone).misses(n9),
			after(withKey, starting(9)).misses(n9),
			after(withKey, inTenant(9)).tells(back),
		},
		"a host lost a partition while it was off": {
			after(), after(without(9)).tells(gone).misses(n9),
			after(expelN9).tells("! n9 lost membership of 0x8010", back),
		},
		"the key is ignored for a while": {
			after(withKey, inTenant(8, 9)),
			after(expelN9).tells("! n9 lost membership of 0x8010"),
			after(expelN9),
			after(expelN9, withKey, inTenant(8)).tells("! n9 lost membership of 0x8021"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			var h History
			for i, l := range looks {
				wantMessages(t, next(t, &h, newModel(12, l.edits...)), l.told...)
				if got := lost(h.Losses); got != l.lost {
					t.Errorf("after look %d it misses %q, and not %q", i, got, l.lost)
				}
			}
		})
	}
}

// Whatever a History remembers from snapshots that see little, it must be true.
func TestNoSeriesOfGapsInventsAChange(t *testing.T) {
	names := slices.Sorted(maps.Keys(blindfolds))
	small := func(m model) { m.expel(m.Partitions[1], 3, 7) }
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var h History
		var seen []string
		for range 8 {
			edits := []func(model){small}
			name := "the whole"
			switch n := random.IntN(len(names) + 4); {
			case n < len(names):
				name = names[n]
				edits = append(edits, blindfolds[name])
			case n%2 == 0:
				name = "the key"
				edits = append(edits, withKey, inTenant(8, 9))
			}
			seen = append(seen, name)
			told := next(t, &h, newModel(12, edits...))
			// A group does count as lost while it is out of view.
			if len(told) > 0 || slices.ContainsFunc(h.Losses, func(l Loss) bool { return l.Kind != LostGroup }) {
				t.Fatalf("after %q it tells %q, and misses %q", seen, messages(told), lost(h.Losses))
			}
		}
	}
}

// BenchmarkHistory looks again and again at 10,000 ports in 100 partitions, where nothing changes.
func BenchmarkHistory(b *testing.B) {
	snapshot := newModel(10_000, withKey, func(m model) {
		for n, port := range m.Ports {
			port.PKeys = append(port.PKeys, 0x8100+sa.PKey(n%98))
		}
	}).Snapshot
	var h History
	for b.Loop() {
		if changes, err := h.Next(subnet.NewModel(snapshot)); len(changes) > 0 || err != nil {
			b.Fatal(changes, err)
		}
	}
}
