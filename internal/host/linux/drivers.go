package linux

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"ipoib-agent/internal/host"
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

// isPlane reports whether a port is one plane of a multi-plane adapter. mlx5 shows the planes as a second device of the
// same PCI function, with the adapter's own GID. So a port is a plane if its cap_mask lacks the connection manager bit,
// and a port of such a sibling device has the same GID and has that bit, or has the "SM disabled" bit that this port
// lacks (see the kernel's mlx5_query_hca_port).
//
// A missing connection manager alone does not identify a plane, since many ordinary ports get theirs only when ib_cm is
// loaded.
func (h *Host) isPlane(id mcast.PortID) bool {
	f := h.portFolder(id)
	mask := value(f, "cap_mask", parseNumber[uint32])
	if mask&capConnectionManager != 0 {
		return false
	}
	gid := value(f, "gids/0", parseGID)
	if gid.GUID() == 0 {
		return false
	}
	// The kernel follows the device's link before it applies "..", so this lists the devices of one PCI function.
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

// isNVSwitchBridge reports whether a device leads to the NVSwitches of an HGX B200 or B300.
// Its ports are Active InfiniBand ports, but on a subnet that ends inside the host.
func (h *Host) isNVSwitchBridge(device string) bool {
	if driver := h.driverOf(device); driver != host.MLX5 && driver != "" {
		return false
	}
	dir := h.class("infiniband", device)
	// The firmware is slow to give its vital product data (the vpd file), which never changes. So the result is cached
	// for each PCI function, unless the read hangs.
	function := h.parentOf(dir)
	h.mu.Lock()
	model, known := h.subModels[function]
	h.mu.Unlock()
	if !known && function != "" {
		var err error
		model, err = h.kernel.SubModel(dir + "/device/vpd")
		if !errors.Is(err, errHangs) {
			h.mu.Lock()
			h.subModels[function] = model
			h.mu.Unlock()
		}
	}
	return model == "SW_MNG"
}

// hfi1 is the driver of Omni-Path adapters.
const hfi1 = "hfi1"

// driverOf returns the name of a device's driver, or "" if that is not known. A copy of sysfs may lack the symbolic
// link to the driver. The driver is then guessed from the device's name, such as mlx5_0.
func (h *Host) driverOf(device string) string {
	driver, err := h.kernel.ReadLink(h.class("infiniband", device, "device/driver"))
	switch {
	case err == nil:
		return filepath.Base(driver)
	case strings.HasPrefix(device, "hfi1_"), strings.HasPrefix(device, "opa"):
		return hfi1
	case strings.HasPrefix(device, "mlx5_"):
		return host.MLX5
	default:
		return ""
	}
}

// rateDoubt returns a phrase that explains why a port's link may be faster than its rate file in sysfs says. It returns
// "" if there is no reason to doubt the file.
func (h *Host) rateDoubt(p *mcast.Port) string {
	// The kernel's function opa_width_to_ib turns the Omni-Path widths that InfiniBand lacks into one lane.
	if p.OmniPath && p.Link.Width == 1 {
		return "the hfi1 driver reports a link of two or three lanes as one lane"
	}
	if p.Link.Speed != rate.SDR {
		return ""
	}
	// The kernel's rate_show prints any speed that it does not know as SDR.
	f := &folder{host: h, path: h.class("infiniband", p.Device, "device")}
	if value(f, "vendor", parseNumber[uint16]) != mellanox {
		return ""
	}
	model := value(f, "device", parseNumber[uint16])
	if model > connectX8 && model < connectX8+0x100 {
		return "this adapter may have a speed that the kernel does not know, and so reports as SDR"
	}
	speed, isRecent := recentSpeeds[model]
	if isRecent && slices.Compare(h.kernelVersion(), firstKernelWith[speed]) < 0 {
		return fmt.Sprintf("this kernel may be too old to know %s, and would then report it as SDR", speed)
	}
	return ""
}

// connectX8 is the PCI device ID of the newest adapter that we know. The IDs just above it are assumed to be those
// of later adapters.
const connectX8 = 0x1023

// recentSpeeds has the fastest lane speed of each adapter, by its PCI device ID. It lists only the adapters whose
// speed is too new for some kernels that are still in use.
var recentSpeeds = map[uint16]rate.Speed{
	0x101b:    rate.HDR, // ConnectX-6
	0x101c:    rate.HDR, // the virtual function of a ConnectX-6
	0xa2d6:    rate.HDR, // BlueField-2
	0x1021:    rate.NDR, // ConnectX-7
	0xa2dc:    rate.NDR, // BlueField-3
	connectX8: rate.XDR,
	0xa2df:    rate.XDR, // BlueField-4
	0x101e:    rate.XDR, // the virtual function of any adapter after ConnectX-6
}

// firstKernelWith has the first release of Linux that knows each speed. A vendor may have added a speed to an older
// kernel, so an old release only means that the rate in sysfs may be wrong.
var firstKernelWith = map[rate.Speed][]int{rate.HDR: {4, 12}, rate.NDR: {5, 11}, rate.XDR: {6, 7}}

// kernelVersion returns the major and minor number, or zeros if they are not known.
func (h *Host) kernelVersion() []int {
	var major, minor int
	_, _ = fmt.Sscanf(h.kernelRelease(), "%d.%d", &major, &minor)
	return []int{major, minor}
}
