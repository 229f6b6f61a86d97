package changes

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// read requires a snapshot that lacks nothing.
func (w *world) read(keyConfig string, only Filter) *subnet.Model {
	w.Helper()
	m := w.readAsItIs(keyConfig, only)
	if m.From.Keyed != (keyConfig != "") || len(m.Gaps) > 0 {
		w.Fatalf("read from %+v with the gaps %+v", m.From, m.Gaps)
	}
	return m
}

func (w *world) readAsItIs(keyConfig string, only Filter) *subnet.Model {
	w.Helper()
	node, err := ibsim.Attach(w.Socket, "eye")
	must(w.T, err)
	defer node.Close()
	cfg, err := config.Parse("", strings.NewReader(keyConfig))
	must(w.T, err)
	cfg.SARetries = 30 // the machine may be busy
	from, err := query.Choose(ibsim.Host{Node: node}, cfg, mcast.PortID{}, 0)
	must(w.T, err)
	s, err := live.Read(w.Context(), from, cfg, live.Options{Needs: needsOf(only)})
	must(w.T, err)
	return subnet.NewModel(s)
}

// needsOf asks no more than a filter lets through.
func needsOf(only Filter) subnet.Needs {
	return func(m *subnet.Model) []subnet.Need {
		needs := items.Keep(subnet.Everything(m), func(need subnet.Need) bool { return only.PKey == 0 || need.PKey == only.PKey })
		for i := range needs {
			if only.Nodes != nil {
				needs[i].Ports = items.Keep(m.Ports, func(port *subnet.Port) bool { return only.Nodes(port.Node) })
			}
		}
		return needs
	}
}

// lost names the hosts and switches that have not come back.
func lost(losses []Loss) string {
	var names []string
	for _, l := range losses {
		if l.Kind != LostManager {
			names = append(names, l.Name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (w *world) absent() string {
	var losses []Loss
	for _, h := range w.hosts {
		if !w.present(h) {
			losses = append(losses, Loss{Name: h.name})
		}
	}
	for n, dead := range w.deadLeaf {
		if dead {
			losses = append(losses, Loss{Name: leafName(n)})
		}
	}
	return lost(losses)
}

// Each seed takes every kind of step at least once.
func TestChangesAreExactlyThoseMadeUnderOpenSM(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes some seconds")
	}
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			w, key := newWorld(t, seed), lab.KeyConfig(t, 1)
			steps := map[string]func() []string{
				"cable": w.pullOrPlug, "leaf": w.killOrReviveLeaf, "uplink": w.cutOrMendUplink, "move": w.move, "retrain": w.retrain,
				"join": w.rejoin, "leave": w.leave, "membership": w.changeMembership, "rate": w.changeRate,
				"restart": w.restart, "standby": w.startOrStopStandby, "failover": w.failOverOrBack,
			}
			names, untried := slices.Sorted(maps.Keys(steps)), maps.Clone(steps)
			w.master.Sweep()
			plain, keyed := w.read("", Filter{}), w.read(key, Filter{})
			var history History
			_, _ = history.Next(plain)
			for taken := 0; taken < 30 || len(untried) > 0; {
				name := names[w.IntN(len(names))]
				want := steps[name]()
				if want == nil {
					continue
				}
				if name != "restart" && name != "rate" { // a new SM's count of its activity must not catch up
					w.master.Sweep()
				}
				nowPlain, nowKeyed := w.read("", Filter{}), w.read(key, Filter{})
				t.Logf("%s: %q", name, messages(between(t, plain, nowPlain, Filter{})))
				for _, pair := range [][2]*subnet.Model{{plain, nowPlain}, {keyed, nowKeyed}, {plain, nowKeyed}, {keyed, nowPlain}} {
					if got := outlines(between(t, pair[0], pair[1], Filter{})); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
						t.Fatalf("got %q, want %q; with the key: %v, %v", got, want, pair[0].From.Keyed, pair[1].From.Keyed)
					}
				}
				if got, err := history.Next(nowKeyed); err != nil || len(got) != len(want) || lost(history.Losses) != w.absent() {
					t.Fatalf("a history says %q, %v; it has lost %q, and not %q", messages(got), err, lost(history.Losses), w.absent())
				}
				only := Filter{PKey: []sa.PKey{0, sa.DefaultPKey, storage}[w.IntN(3)], Nodes: func(node string) bool { return strings.ContainsAny(node, "258") }}
				wantMessages(t, between(t, plain, w.read("", only), only), messages(between(t, plain, nowPlain, only))...)

				w.master.Sweep()
				plain, keyed = w.read("", Filter{}), w.read(key, Filter{})
				wantMessages(t, between(t, nowPlain, plain, Filter{}))
				atRest, _ := history.Next(plain)
				wantMessages(t, atRest)
				delete(untried, name)
				taken++
			}
		})
	}
}
