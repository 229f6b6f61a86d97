package agent

import (
	"context"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Host is the machine as the agent sees it. Its methods are called concurrently.
type Host interface {
	// Scan lists the ports of the watched devices, and the IPoIB interfaces.
	Scan(watches func(device string) bool) Inventory
	// Port reads a port's state.
	Port(mcast.PortID) mcast.Port
	// Inspect reads a port's PCIe links, and its table as far as the wanted keys.
	Inspect(id mcast.PortID, wanted []sa.PKey) Detail
	// Dial opens a port's way to the SA. The agent closes it when it has nothing to ask.
	Dial(mcast.PortID) (sa.Transport, error)
	// Watch calls changed on each link event, until ctx ends or it fails.
	Watch(ctx context.Context, changed func()) error
}

// What a Host returns.
type (
	// An Inventory is the ports and interfaces that a host has at one moment.
	Inventory = host.Inventory
	// An Interface is an IPoIB network interface.
	Interface = host.Interface
	// Detail is the part of a port that is slow to read: its P_Key table and PCIe links.
	Detail = host.Detail
	// A Hop is one PCIe link between an adapter and the processor.
	Hop = host.Hop
	// A PCIeLink is a number of lanes at a speed.
	PCIeLink = host.PCIeLink
)

// Holds is the record of the interfaces that enforce has taken down.
type Holds = hold.Keeper

// LinuxHost returns the machine whose sys and dev folders are in root, which is
// "/" for this one.
func LinuxHost(root string) Host { return host.New(root) }

// LinuxHolds returns the record that is in root's run folder.
func LinuxHolds(root string) *Holds { return hold.New(root, host.Links{}) }
