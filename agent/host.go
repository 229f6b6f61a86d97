package agent

import (
	"context"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Host gives the agent access to a real or simulated machine: its ports, its interfaces and a connection to the SA.
// Its methods are called concurrently.
type Host interface {
	// Scan lists the host's IPoIB interfaces, and the ports of each RDMA device for whose name watches returns true.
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
	// Detail has the facts about a port that are slow to read: its P_Key table, its PCIe links and the number of IP
	// neighbours of its interfaces.
	Detail = host.Detail
)

// LinuxHost returns a Host that finds its ports and interfaces in the sys and dev folders under root. root is "/" for
// the machine on which the program runs.
func LinuxHost(root string) Host { return linux.New(root) }

// LinuxHolds returns the Keeper that takes Linux interfaces down and up for the enforce setting. The Keeper records the
// interfaces that it has taken down in the run folder under root.
func LinuxHolds(root string) *hold.Keeper { return hold.New(root, linux.Links{}) }
