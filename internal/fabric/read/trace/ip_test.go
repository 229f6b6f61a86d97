package trace

import (
	"testing"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

func TestBondSendsThroughItsActiveMember(t *testing.T) {
	inv := host.Inventory{
		Interfaces: []host.Interface{{Interface: mcast.Interface{Name: "ib0", NoCarrier: true}, Index: 1}, {Interface: mcast.Interface{Name: "ib1"}, Index: 2}, {Interface: mcast.Interface{Name: "ib2"}, Index: 3}},
		Network:    host.Network{Bonds: []host.Bond{{Index: 9, Members: []string{"ib0", "ib1", "ib2"}}}},
	}
	for active, want := range map[string]string{"ib2": "ib2", "ib0": "ib0", "": "ib1"} {
		if inv.Network.Bonds[0].Active = active; senderOf(&inv, 9).Name != want {
			t.Errorf("with %q active, the sender is %s", active, senderOf(&inv, 9).Name)
		}
	}
}
