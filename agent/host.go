package agent

import (
	"context"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Host is the machine as the agent sees it. Its methods are called concurrently.
type Host interface {
	// Scan lists the ports of the watched devices, and the IPoIB interfaces.
	Scan(watches func(device string) bool) Inventory
	// IsVirtual reports whether a device is an SR-IOV virtual function. It is called
	// only if the configuration leaves those out.
	IsVirtual(device string) bool
	// Port reads what the host knows of one port without asking the SA, such as its state and its rate.
	Port(mcast.PortID) mcast.Port
	// Inspect reads a port's PCIe links, and its P_Key table at least until the wanted P_Keys have been found.
	Inspect(id mcast.PortID, wanted []sa.PKey) Detail
	// Dial opens a transport from a port to the SA. The agent closes it whenever it has no request to send.
	Dial(mcast.PortID) (sa.Transport, error)
	// Watch calls changed on each link event. It returns when ctx ends, or when it can no longer receive events.
	Watch(ctx context.Context, changed func()) error
}

// These types are what a Host returns. They are named here so that another module can write a Host.
type (
	// An Inventory is the ports and interfaces that a host has at one moment.
	Inventory = host.Inventory
	// An Interface is an IPoIB network interface.
	Interface = host.Interface
	// Detail is the part of a port that is slow to read: its P_Key table, PCIe links and neighbours.
	Detail = host.Detail
)

// LinuxHost returns the machine whose sys and dev folders are in root, which is
// "/" for this one.
func LinuxHost(root string) Host { return linux.New(root) }

// LinuxHolds returns the record of the interfaces that enforce has taken down. It is
// kept in root's run folder.
func LinuxHolds(root string) *hold.Keeper { return hold.New(root, linux.Links{}) }
