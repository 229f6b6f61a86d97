package changes

import (
	"fmt"
	"testing"
	"time"

	"ipoib-agent/internal/fabric/subnet"
)

func TestLossesEndWhenTheThingOrItsReplacementIsThere(t *testing.T) {
	cutOff := func(m model) {
		m.removeSwitches("leaf1", "leaf2", "spine1")
		m.removeHosts(4, 5, 6, 7, 8, 9, 10, 11)
	}
	var h History
	for _, step := range []struct {
		edit          func(model)
		lost, outages string
	}{
		{func(model) {}, "", ""},
		{cutOff, "leaf1 leaf2 n10 mlx5_0 n11 mlx5_0 n4 mlx5_0 n5 mlx5_0 n6 mlx5_0 n7 mlx5_0 n8 mlx5_0 n9 mlx5_0 spine1", "leaf1:8 "},
		{func(m model) { // the rest gets a name of its own
			m.removeSwitches("leaf2")
			m.removeHosts(8, 9, 10, 11)
		}, "leaf2 n10 mlx5_0 n11 mlx5_0 n8 mlx5_0 n9 mlx5_0", "leaf2:4 "},
		{func(m model) { m.removeHosts(9) }, "n9 mlx5_0", ""},
		{func(m model) { // with a new adapter
			m.Ports = append(m.Ports, &subnet.Port{End: subnet.End{Node: "n9 mlx5_0", NodeGUID: 99, Number: 1}, GUID: 99})
			m.removeHosts(9)
		}, "", ""},
	} {
		_, err := h.Next(newModel(12, step.edit))
		must(t, err)
		outages := ""
		for _, o := range Outages(h.Losses, time.Time{}) {
			outages += fmt.Sprintf("%s:%d ", o.Switch, len(o.Ports))
		}
		if lost(h.Losses) != step.lost || outages != step.outages {
			t.Fatalf("got %q and %q, want %q and %q", lost(h.Losses), outages, step.lost, step.outages)
		}
	}
}

func TestAMasterThatFailsOverIsLostUntilItStandsBy(t *testing.T) {
	var h History
	for i, managers := range [][]subnet.Manager{
		{{GUID: guidOf(0), State: subnet.Master}, {GUID: guidOf(1), State: subnet.Standby}},
		{{GUID: guidOf(1), State: subnet.Master}},
		nil, // not known
		{{GUID: guidOf(1), State: subnet.Master}, {GUID: guidOf(0), State: subnet.Discovering}},
	} {
		_, err := h.Next(newModel(4, func(m model) { m.Managers = managers }))
		must(t, err)
		if got := Recent(h.Losses, LostManager, time.Time{}); len(got) != []int{0, 1, 1, 0}[i] {
			t.Errorf("step %d: %+v", i, got)
		}
	}
}
