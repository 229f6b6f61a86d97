package linux

import (
	"path/filepath"
	"regexp"
	"strings"

	"ipoib-agent/internal/host"
)

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pcie returns the PCIe links between an adapter and the processor that may limit the adapter's throughput, nearest to
// the adapter first. It leaves out a link if the speed or width of either end cannot be read, as in most virtual
// machines.
func (h *Host) pcie(device string) []host.Hop {
	lower, err := h.kernel.Resolve(h.class("infiniband", device, "device"))
	if err != nil || h.IsVirtual(device) { // a virtual function has no link of its own
		return nil
	}
	var hops []host.Hop
	feedsGPU := false
	// In sysfs, a PCIe switch is two nested devices, its upstream and its downstream port, with no link between them.
	// So the walk goes up two folders at a time.
	for ; ; lower = filepath.Dir(filepath.Dir(lower)) {
		upper := filepath.Dir(lower)
		if !pciAddress.MatchString(filepath.Base(lower)) || !pciAddress.MatchString(filepath.Base(upper)) {
			return hops
		}
		// Some adapter cards have a PCIe switch built in, which shows as a bridge with Mellanox's vendor ID. The link
		// from the adapter to that switch is inside the card, and says nothing about the slot. If a GPU is on that
		// switch, its traffic to the adapter does not cross the links above either. So such links are returned only if
		// they run slower or narrower than both of their ends support.
		vendor, _ := read(h, upper+"/vendor", parseNumber[uint16])
		insideCard := vendor == mellanox
		feedsGPU = feedsGPU || insideCard && h.hasGPU(filepath.Dir(upper))

		hop, known := h.readHop(lower, upper)
		// A hypervisor makes up the speeds of its bridges, and of everything above them. So stop at a bridge that is
		// emulated, or at a link that claims to be faster or wider than its ends support.
		if h.isEmulated(upper, vendor) || known && exceedsItsEnds(hop) {
			return hops
		}
		if known && (hop.TrainedLow() || !insideCard && !feedsGPU) {
			hops = append(hops, hop)
		}
	}
}

func (h *Host) readHop(lower, upper string) (hop host.Hop, known bool) {
	f := &folder{host: h, path: lower}
	hop.Address = filepath.Base(lower)
	hop.Current = readPCIeLink(f, "current")
	hop.Lower = readPCIeLink(f, "max")
	f.path = upper
	above := readPCIeLink(f, "max")
	hop.Capable = host.PCIeLink{GTs: min(hop.Lower.GTs, above.GTs), Width: min(hop.Lower.Width, above.Width)}
	return hop, f.err == nil && hop.Current.Width > 0 && hop.Capable.Width > 0
}

// isEmulated reports whether a bridge is QEMU's or VMware's. QEMU's switch poses as a TI XIO3130.
func (h *Host) isEmulated(bridge string, vendor uint16) bool {
	const (
		redHat            = 0x1b36
		vmware            = 0x15ad
		texasInstruments  = 0x104c
		xio3130Downstream = 0x8233
	)
	if vendor == texasInstruments {
		model, _ := read(h, bridge+"/device", parseNumber[uint16])
		return model == xio3130Downstream
	}
	return vendor == redHat || vendor == vmware
}

// hasGPU reports whether a display or 3D controller is plugged into a switch.
func (h *Host) hasGPU(pcieSwitch string) bool {
	for _, port := range h.devicesUnder(pcieSwitch) {
		for _, device := range h.devicesUnder(port) {
			if class, _ := read(h, device+"/class", parseText); strings.HasPrefix(class, "0x03") {
				return true
			}
		}
	}
	return false
}

func (h *Host) devicesUnder(bridge string) (paths []string) {
	names, _ := h.kernel.ReadDir(bridge)
	for _, name := range names {
		if pciAddress.MatchString(name) {
			paths = append(paths, filepath.Join(bridge, name))
		}
	}
	return paths
}

func readPCIeLink(f *folder, which string) host.PCIeLink {
	speed := value(f, which+"_link_speed", parseTransfers)
	width := value(f, which+"_link_width", parseNumber[uint8])
	if width > 32 { // a device that has no link reports 255
		return host.PCIeLink{}
	}
	return host.PCIeLink{GTs: speed, Width: int(width)}
}

// exceedsItsEnds reports whether a PCIe link claims a higher speed or more lanes than the devices at its
// two ends support.
func exceedsItsEnds(hop host.Hop) bool {
	return hop.Current.GTs > hop.Capable.GTs || hop.Current.Width > hop.Capable.Width
}
