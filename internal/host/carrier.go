package host

import (
	"fmt"

	"ipoib-agent/mcast"
)

// Carrier is the kernel's count of an interface's carrier, since its driver made it.
type Carrier struct {
	Known         bool
	Gains, Losses uint32
	// The kernel counts a loss when an interface is taken down, too. This is how
	// often Watch saw that done.
	TakenDown uint32
}

func (h *Linux) readCarrier(dir string, index int) Carrier {
	f := &folder{host: h, path: dir}
	c := Carrier{Gains: value(f, "carrier_up_count", parseNumber[uint32]), Losses: value(f, "carrier_down_count", parseNumber[uint32])}
	h.mu.Lock()
	defer h.mu.Unlock()
	c.Known, c.TakenDown = f.err == nil, h.takenDown[index]
	return c
}

// UnusedPort returns a warning for a port that is down, if nothing on the host
// shows that it was ever meant to work: it has one interface, which has no
// address, is in no bond and has never had carrier. Otherwise it returns the zero Warning.
func UnusedPort(inv *Inventory, port *mcast.Port) mcast.Warning {
	var names []string
	for _, i := range inv.Interfaces {
		if i.On(port) {
			names = append(names, i.Name)
		}
	}
	if len(names) != 1 {
		return mcast.Warning{}
	}
	n, name := &inv.Network, names[0]
	link := n.Links[name]
	if !n.AddressesKnown || len(link.Addresses) > 0 || n.BondOf(name) != nil || !link.Carrier.Known || link.Carrier.Gains > 0 {
		return mcast.Warning{}
	}
	return mcast.Warning{
		Code:    mcast.UnusedPort,
		Message: name + " is up, but has no address and has not had carrier since boot, so its port seems to be unused",
		Hint: fmt.Sprintf("if so, leave %s down, or add %q to `devices`. If the port should work, name it in an [[expect]]",
			name, "!"+port.String()),
	}
}
