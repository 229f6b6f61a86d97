package host

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

// A PCIeLink is a number of lanes at a speed. The zero PCIeLink is unknown.
type PCIeLink struct {
	GTs   float64
	Width int
}

// Gbps returns what the link carries once line coding is paid for.
func (l PCIeLink) Gbps() float64 {
	coding := 242.0 / 256 // flits, from generation 6
	switch {
	case l.GTs <= 5:
		coding = 8.0 / 10
	case l.GTs <= 32:
		coding = 128.0 / 130
	}
	return l.GTs * coding * float64(l.Width)
}

func (l PCIeLink) String() string { return fmt.Sprintf("%g GT/s x%d", l.GTs, l.Width) }

// A Hop is one PCIe link between an adapter and the processor.
type Hop struct {
	Address string   // of the lower end: the adapter, or a switch above it
	Current PCIeLink // as trained
	Lower   PCIeLink // the most that the lower end can do
	Capable PCIeLink // the most that both ends can do
}

func (h Hop) trainedLow() bool {
	return h.Current.GTs < h.Capable.GTs || h.Current.Width < h.Capable.Width
}

func (h Hop) exceedsItsEnds() bool {
	return h.Current.GTs > h.Capable.GTs || h.Current.Width > h.Capable.Width
}

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pcie walks from an adapter up to the processor, and returns the links that
// may limit the adapter. A hop of which either end is not known is left out, as
// it is in most virtual machines.
func (h *Linux) pcie(device string) []Hop {
	lower, err := h.kernel.Resolve(h.class("infiniband", device, "device"))
	if err != nil || h.isVirtual(device) { // a virtual function has no link of its own
		return nil
	}
	var hops []Hop
	feedsGPU := false
	// A switch is two devices with no wire between them, hence two steps at a time.
	for ; ; lower = filepath.Dir(filepath.Dir(lower)) {
		upper := filepath.Dir(lower)
		if !pciAddress.MatchString(filepath.Base(lower)) || !pciAddress.MatchString(filepath.Base(upper)) {
			return hops
		}
		// Some adapters have a switch built in. The card then begins at that
		// switch, and needs no faster slot than the switch can use. If a GPU is
		// on the switch too, the traffic does not cross the slot at all.
		vendor, _ := read(h, upper+"/vendor", parseNumber[uint16])
		insideCard := vendor == mellanox
		feedsGPU = feedsGPU || insideCard && h.hasGPU(filepath.Dir(upper))

		hop, known := h.readHop(lower, upper)
		// What a hypervisor's bridges claim is made up, and so is all above them.
		if h.isEmulated(upper, vendor) || known && hop.exceedsItsEnds() {
			return hops
		}
		if known && (hop.trainedLow() || !insideCard && !feedsGPU) {
			hops = append(hops, hop)
		}
	}
}

func (h *Linux) readHop(lower, upper string) (hop Hop, known bool) {
	f := &folder{host: h, path: lower}
	hop = Hop{Address: filepath.Base(lower), Current: readPCIeLink(f, "current"), Lower: readPCIeLink(f, "max")}
	f.path = upper
	above := readPCIeLink(f, "max")
	hop.Capable = PCIeLink{min(hop.Lower.GTs, above.GTs), min(hop.Lower.Width, above.Width)}
	return hop, f.err == nil && hop.Current.Width > 0 && hop.Capable.Width > 0
}

// isEmulated knows the bridges of QEMU and VMware. QEMU's switch poses as a TI XIO3130.
func (h *Linux) isEmulated(bridge string, vendor uint16) bool {
	const redHat, vmware, texasInstruments, xio3130Downstream = 0x1b36, 0x15ad, 0x104c, 0x8233
	if vendor == texasInstruments {
		model, _ := read(h, bridge+"/device", parseNumber[uint16])
		return model == xio3130Downstream
	}
	return vendor == redHat || vendor == vmware
}

// hasGPU reports whether a display or 3D controller is plugged into a switch.
func (h *Linux) hasGPU(pcieSwitch string) bool {
	for _, port := range h.devicesUnder(pcieSwitch) {
		for _, device := range h.devicesUnder(port) {
			if class, _ := read(h, device+"/class", parseText); strings.HasPrefix(class, "0x03") {
				return true
			}
		}
	}
	return false
}

func (h *Linux) devicesUnder(bridge string) (paths []string) {
	names, _ := h.kernel.ReadDir(bridge)
	for _, name := range names {
		if pciAddress.MatchString(name) {
			paths = append(paths, filepath.Join(bridge, name))
		}
	}
	return paths
}

func readPCIeLink(f *folder, which string) PCIeLink {
	link := PCIeLink{value(f, which+"_link_speed", parseTransfers), int(value(f, which+"_link_width", parseNumber[uint8]))}
	if link.Width > 32 { // 255 from a device that has no link
		return PCIeLink{}
	}
	return link
}

// JudgePCIe returns a warning if a hop trained below what both of its ends can
// do, or else if the way to the processor is narrower than both the adapter
// and its InfiniBand link. Of several such hops it names the narrowest.
func JudgePCIe(hops []Hop, link rate.Link) (mcast.Warning, bool) {
	if len(hops) == 0 {
		return mcast.Warning{}, false
	}
	adapter := hops[0]
	hops = slices.SortedStableFunc(slices.Values(hops), func(a, b Hop) int { return cmp.Compare(a.Current.Gbps(), b.Current.Gbps()) })

	for _, hop := range hops {
		if hop.trainedLow() {
			return mcast.Warning{
				Code: mcast.PCIeDegraded,
				Message: fmt.Sprintf("the PCIe link of %s trained at %s, though both ends can do %s: %s",
					hop.Address, hop.Current, hop.Capable, carries(hop.Current, link)),
				Hint: fmt.Sprintf("take out and refit the card and its riser, and check the slot's speed in the firmware settings; `lspci -vv -s %s` shows what the link can do (LnkCap) and what it does (LnkSta)", hop.Address),
			}, true
		}
	}
	// The margin spares an adapter that was built to fit its slot exactly.
	if hop := hops[0]; hop.Current.Gbps() < 0.99*min(adapter.Lower.Gbps(), link.PayloadGbps()) {
		return mcast.Warning{
			Code: mcast.PCIeDegraded,
			Message: fmt.Sprintf("the slot of %s offers only %s to an adapter that can do %s: %s",
				hop.Address, hop.Capable, adapter.Lower, carries(hop.Current, link)),
			Hint: "nothing is broken; to use the full InfiniBand rate, move the card to a faster or wider slot",
		}, true
	}
	return mcast.Warning{}, false
}

func carries(pcie PCIeLink, link rate.Link) string {
	switch payload := link.PayloadGbps(); {
	case payload == 0:
		return fmt.Sprintf("it carries %.0f Gb/s", pcie.Gbps())
	case pcie.Gbps() < payload:
		return fmt.Sprintf("it carries %.0f Gb/s of the InfiniBand link's %.0f", pcie.Gbps(), payload)
	default:
		return fmt.Sprintf("it carries %.0f Gb/s, still enough for the InfiniBand link's %.0f", pcie.Gbps(), payload)
	}
}
