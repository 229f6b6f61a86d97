package host

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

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

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pcie walks from an adapter up to the root. A hop of which either end is not
// known is left out, as it is in most virtual machines.
func (h *Linux) pcie(device string) []Hop {
	lower, err := filepath.EvalSymlinks(h.class("infiniband", device, "device"))
	if err != nil {
		return nil
	}
	if _, err := os.Lstat(filepath.Join(lower, "physfn")); err == nil {
		return nil // a virtual function has no link of its own
	}
	var hops []Hop
	// A switch is two devices with no wire between them, hence two steps at a time.
	for ; ; lower = filepath.Dir(filepath.Dir(lower)) {
		upper := filepath.Dir(lower)
		if !pciAddress.MatchString(filepath.Base(lower)) || !pciAddress.MatchString(filepath.Base(upper)) {
			return hops
		}
		f := &folder{host: h, path: lower}
		hop := Hop{Address: filepath.Base(lower), Current: readPCIeLink(f, "current"), Lower: readPCIeLink(f, "max")}
		f.path = upper
		above := readPCIeLink(f, "max")
		hop.Capable = PCIeLink{min(hop.Lower.GTs, above.GTs), min(hop.Lower.Width, above.Width)}
		if f.err == nil && hop.Current.Width > 0 && hop.Capable.Width > 0 {
			hops = append(hops, hop)
		}
	}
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
		if hop.Current.GTs < hop.Capable.GTs || hop.Current.Width < hop.Capable.Width {
			return mcast.Warning{
				Code: mcast.PCIeDegraded,
				Message: fmt.Sprintf("the PCIe link of %s trained at %s, though both ends can do %s: %s",
					hop.Address, hop.Current, hop.Capable, carries(hop.Current, link)),
				Hint: fmt.Sprintf("reseat the card and its riser, and check the slot's speed in the firmware; `lspci -vv -s %s` shows LnkCap and LnkSta", hop.Address),
			}, true
		}
	}
	// The margin spares an adapter that was built to fit its slot exactly.
	if hop := hops[0]; hop.Current.Gbps() < 0.99*min(adapter.Lower.Gbps(), link.PayloadGbps()) {
		return mcast.Warning{
			Code: mcast.PCIeDegraded,
			Message: fmt.Sprintf("the slot of %s offers only %s to an adapter that can do %s: %s",
				hop.Address, hop.Capable, adapter.Lower, carries(hop.Current, link)),
			Hint: "nothing is broken; move the card to a faster or wider slot to use the whole link",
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
