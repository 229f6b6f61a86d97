// Package host defines the types that describe a machine: its ports, its IPoIB interfaces, and their network
// configuration, such as bonds and addresses. Package linux fills them in, and package verdict judges them.
package host

import (
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// An Inventory lists a host's RDMA ports, IPoIB interfaces and network configuration, as one scan found them.
type Inventory struct {
	Ports      []mcast.PortID // the ports of the RDMA devices that the setting `devices` selects ("watched")
	Unwatched  []mcast.PortID // the ports of the other devices, of any link layer
	Problem    *mcast.Problem // why Ports is empty; nil if it is not
	Interfaces []Interface
	Network    Network
	Kernel     string // the kernel's release; empty if not known

	// The key of these maps is the name of a device.
	Virtual  map[string]bool   // the SR-IOV virtual functions, watched or not
	Bridges  map[string]bool   // the watched devices that lead to the host's NVSwitches, and not to a fabric
	Drivers  map[string]string // the driver of each watched device, if it is known
	Firmware map[string]string // the firmware's version of each watched adapter, if it is known
}

// MLX5 is the driver of NVIDIA's ConnectX-4 and later adapters.
const MLX5 = "mlx5_core"

// An Interface is an IPoIB network interface.
type Interface struct {
	mcast.Interface
	Index int // the kernel's index, which survives a rename
	PKey  sa.PKey
	MGID  sa.GID
	GUID  sa.GUID      // the GUID in the hardware address: the port's own, or one of the port's aliases
	Port  mcast.PortID // empty if the port is not known
}

// HasCarrier reports whether the interface is up, and has carrier.
func (i *Interface) HasCarrier() bool { return i.Up && !i.NoCarrier }

// On reports whether the interface belongs to the given port. Several ports can have one GUID, so the GUIDs are
// compared only if the interface's Port is not known. In that case a ManagementOnly port never matches.
func (i *Interface) On(port *mcast.Port) bool {
	if i.Port != (mcast.PortID{}) {
		return i.Port == port.PortID
	}
	return i.GUID != 0 && i.GUID == port.GID.GUID() && !port.ManagementOnly
}

// Detail has the facts about a port that are slow to read: its P_Key table, PCIe links and neighbours.
type Detail struct {
	PKeys      []sa.PKey // the port's P_Key table; reading may stop once the wanted keys are found
	Unreadable string    // why the P_Key table could not be read, or only in part
	PCIe       []Hop

	// Peers has, by the kernel's index of each interface and bond, how many of its neighbours answer and how many do
	// not. They are counted only if the port is a limited member of a partition. Peers is nil if the counts are not
	// known.
	Peers map[int]mcast.Peers
}
