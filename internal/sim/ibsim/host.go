package ibsim

import (
	"context"
	"slices"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// deviceName is the name of a simulated node's adapter.
const deviceName = "ibsim0"

var physStates = map[uint8]string{2: "Polling", 3: "Disabled", 5: "LinkUp"}

// A Host presents a Node to the agent as a machine with one port and one IPoIB interface. The interface is up, and has
// the P_Key in slot 0 of the port's P_Key table.
type Host struct{ Node *Node }

// Scan lists the port and its interface.
func (h Host) Scan(watches func(device string) bool) host.Inventory {
	if !watches(deviceName) {
		return host.Inventory{Problem: &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the simulated adapter, " + deviceName + ", does not match the devices setting",
			Hint:    "correct `devices` in the configuration",
		}}
	}
	id := mcast.PortID{Device: deviceName, Number: 1}
	// The interface has the default P_Key while slot 0 of the port's P_Key table is empty or cannot be read.
	pkey := sa.DefaultPKey
	if table, err := h.Node.PKeys(); err == nil && table[0].Base() != 0 {
		pkey = table[0].Full()
	}
	return host.Inventory{
		Ports: []mcast.PortID{id},
		Interfaces: []host.Interface{{
			Interface: mcast.Interface{Name: "ib0", Up: true},
			PKey:      pkey, MGID: mcast.BroadcastMGID(pkey), Port: id,
		}},
	}
}

// IsVirtual is false, since ibsim has no virtual functions.
func (Host) IsVirtual(string) bool { return false }

// Port reads the port's state.
func (h Host) Port(id mcast.PortID) mcast.Port {
	p := mcast.Port{PortID: id, LinkLayer: mcast.InfiniBand}
	info, err := h.Node.PortInfo()
	if err != nil {
		p.Unreadable = "cannot read the port from ibsim: " + err.Error()
		return p
	}
	p.State, p.PhysState = mcast.State(info.State), physStates[info.PhysState]
	p.GID, p.LID, p.SMLID, p.SMSL = info.GID, info.LID, info.SMLID, info.SMSL
	if p.State > mcast.Down {
		p.Link, p.Gbps = info.Link, info.Link.Rate().Gbps()
	}
	return p
}

// Inspect reads the first 32 slots of the port's P_Key table, and the other 32 only if a wanted P_Key is not among the
// first.
func (h Host) Inspect(_ mcast.PortID, wanted []sa.PKey) host.Detail {
	table, err := h.Node.PKeys()
	if err != nil {
		return host.Detail{Unreadable: "cannot read the P_Key table from ibsim: " + err.Error()}
	}
	lacks := func(key sa.PKey) bool { return !slices.Contains(table, key) && !slices.Contains(table, key.Base()) }
	if slices.ContainsFunc(wanted, lacks) {
		more, err := h.Node.morePKeys()
		if err != nil {
			return host.Detail{PKeys: table, Unreadable: "cannot read the P_Key table from ibsim: " + err.Error()}
		}
		table = append(table, more...)
	}
	return host.Detail{PKeys: table}
}

// Dial returns a transport that exchanges MADs with the SA through the simulator.
func (h Host) Dial(mcast.PortID) (sa.Transport, error) { return h.Node.Transport() }

// Watch waits for ctx to end: the simulator has no events.
func (h Host) Watch(ctx context.Context, _ func()) error {
	<-ctx.Done()
	return nil
}
