package host

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

// This file has what is peculiar to some adapters and their drivers.

// mellanox is the PCI vendor of NVIDIA's adapters.
const mellanox = 0x15b3

// Bits of a port's cap_mask.
const (
	capSMDisabled        = 1 << 10
	capConnectionManager = 1 << 16
)

// isManagementOnly reports whether a port is one plane of a multi-plane
// adapter. mlx5 shows the planes as a second device of the same PCI function,
// with the adapter's own GID, and marks the two (mlx5_query_hca_port): a plane
// has no connection manager, and the adapter's port cannot run a subnet manager.
//
// The first mark is not enough, since many ordinary ports get their connection
// manager only when ib_cm is loaded.
func (h *Linux) isManagementOnly(id mcast.PortID) bool {
	f := h.portFolder(id)
	mask := value(f, "cap_mask", parseNumber[uint32])
	if mask&capConnectionManager != 0 {
		return false
	}
	gid := value(f, "gids/0", parseGID)
	if gid.GUID() == 0 {
		return false
	}
	// The kernel follows the link before "..", and so lists the function's devices.
	siblings, _ := h.kernel.ReadDir(h.class("infiniband", id.Device) + "/..")
	for _, sibling := range siblings {
		if sibling == id.Device {
			continue
		}
		for _, other := range h.portsOf(sibling) {
			f := h.portFolder(other)
			if value(f, "gids/0", parseGID) == gid &&
				value(f, "cap_mask", parseNumber[uint32])&^mask&(capConnectionManager|capSMDisabled) != 0 {
				return true
			}
		}
	}
	return false
}

// isOmniPath goes by the driver, or in a copied tree by the names that the
// driver and udev give.
func (h *Linux) isOmniPath(device string) bool {
	if driver, err := h.kernel.ReadLink(h.class("infiniband", device, "device/driver")); err == nil {
		return filepath.Base(driver) == "hfi1"
	}
	return strings.HasPrefix(device, "hfi1_") || strings.HasPrefix(device, "opa")
}

// rateDoubt says why a link may be faster than its rate file tells, if it may.
func (h *Linux) rateDoubt(p *mcast.Port) string {
	if p.OmniPath && p.Link.Width == 1 { // opa_width_to_ib
		return "the hfi1 driver reports a link of two or three lanes as one lane"
	}
	if p.Link.Speed != rate.SDR {
		return ""
	}
	// rate_show prints any speed that it does not know as SDR.
	f := &folder{host: h, path: h.class("infiniband", p.Device, "device")}
	if value(f, "vendor", parseNumber[uint16]) != mellanox {
		return ""
	}
	model := value(f, "device", parseNumber[uint16])
	if model > connectX8 && model < connectX8+0x100 {
		return "this adapter may have a speed that the kernel does not know, and so reports as SDR"
	}
	if speed, recent := recentSpeeds[model]; recent && slices.Compare(h.kernelVersion(), firstKernelWith[speed]) < 0 {
		return fmt.Sprintf("this kernel may be too old to know %s, and would then report it as SDR", speed)
	}
	return ""
}

// connectX8 is the newest adapter that we know. Later ones count on from its PCI ID.
const connectX8 = 0x1023

// recentSpeeds has the fastest speed of each PCI ID, where kernels that do not
// know that speed are still in use.
var recentSpeeds = map[uint16]rate.Speed{
	0x101b:    rate.HDR, // ConnectX-6
	0x101c:    rate.HDR, // its virtual function
	0xa2d6:    rate.HDR, // BlueField-2
	0x1021:    rate.NDR, // ConnectX-7
	0xa2dc:    rate.NDR, // BlueField-3
	connectX8: rate.XDR,
	0xa2df:    rate.XDR, // BlueField-4
	0x101e:    rate.XDR, // the virtual function of any adapter after ConnectX-6
}

// firstKernelWith has the release of Linux that brought each speed. A vendor may
// have added it to an older one, which is why the result is only a doubt.
var firstKernelWith = map[rate.Speed][]int{rate.HDR: {4, 12}, rate.NDR: {5, 11}, rate.XDR: {6, 7}}

// kernelVersion returns the major and minor number, or zeros if they are not known.
func (h *Linux) kernelVersion() []int {
	var major, minor int
	_, _ = fmt.Sscanf(h.kernelRelease(), "%d.%d", &major, &minor)
	return []int{major, minor}
}
