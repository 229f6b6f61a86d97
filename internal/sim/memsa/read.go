package memsa

import (
	"slices"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Read is one of the calls by which an agent learns about its host.
type Read int

// These constants stand for the Host's methods Scan, Port, Inspect and Dial, in that order.
const (
	ReadInterfaces Read = iota
	ReadPort
	ReadTable
	OpenDevice
)

// Disturb sets a function that the host's methods Scan, Port, Inspect and Dial call just before they return. If that
// function waits, the method returns facts that are out of date. If it returns an error, Dial fails, and the other
// methods mark their results as unreadable.
func (h *Host) Disturb(disturb func(Read) error) {
	defer h.lock()()
	h.disturb = disturb
}

func (h *Host) read(which Read, take func()) error {
	unlock := h.lock()
	take()
	disturb := h.disturb
	unlock()
	if disturb == nil {
		return nil
	}
	return disturb(which)
}

// Scan lists the ports and interfaces.
func (h *Host) Scan(watches func(device string) bool) (inv host.Inventory) {
	err := h.read(ReadInterfaces, func() {
		inv.Interfaces = slices.Clone(h.interfaces)
		for _, p := range h.ports {
			if watches(p.id.Device) {
				inv.Ports = append(inv.Ports, p.id)
			}
		}
	})
	for n := 0; err != nil && n < len(inv.Interfaces); n++ {
		inv.Interfaces[n].Unreadable = err.Error()
	}
	if inv.Ports == nil {
		inv.Problem = &mcast.Problem{Reason: mcast.NoDevice, Message: "the host has no RDMA device that is watched"}
	}
	return inv
}

// IsVirtual is false, since every simulated adapter is a physical one.
func (*Host) IsVirtual(string) bool { return false }

// Port reads a port's state.
func (h *Host) Port(id mcast.PortID) (port mcast.Port) {
	if err := h.read(ReadPort, func() { port = h.byID[id].facts() }); err != nil {
		return mcast.Port{PortID: id, Unreadable: err.Error()}
	}
	return port
}

// Inspect reads a port's P_Key table.
func (h *Host) Inspect(id mcast.PortID, _ []sa.PKey) (detail host.Detail) {
	if err := h.read(ReadTable, func() { detail.PKeys = h.byID[id].pkeys }); err != nil {
		return host.Detail{Unreadable: err.Error()}
	}
	return detail
}

// Dial returns a transport that carries a port's requests to the simulated SA.
func (h *Host) Dial(id mcast.PortID) (t sa.Transport, _ error) {
	if err := h.read(OpenDevice, func() { t = newTransport(h.byID[id]) }); err != nil {
		return nil, err
	}
	return t, nil
}
