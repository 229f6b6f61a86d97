package verdict

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

// PCIe warns if a PCIe link between an adapter and the processor runs at a lower speed or width than both of its ends
// support. Otherwise it warns if one of those links has less bandwidth than both the adapter's PCIe interface and its
// InfiniBand link. If several links are at fault, it names the one with the least bandwidth.
func PCIe(hops []host.Hop, link rate.Link) finding.Finding {
	if len(hops) == 0 {
		return finding.Finding{}
	}
	adapter := hops[0]
	narrowestFirst := slices.SortedStableFunc(slices.Values(hops), func(a, b host.Hop) int {
		return cmp.Compare(a.Current.Gbps(), b.Current.Gbps())
	})
	for _, hop := range narrowestFirst {
		if hop.TrainedLow() {
			return mcast.PCIeDegraded.Warning(
				fmt.Sprintf("the PCIe link of %s trained at %s, though both ends can do %s: %s",
					hop.Address, hop.Current, hop.Capable, carries(hop.Current, link)),
				fmt.Sprintf("take out and refit the card and its riser, and check the slot's speed in the "+
					"firmware settings; `lspci -vv -s %s` shows what the link can do (LnkCap) and what it does (LnkSta)",
					finding.ShellWord(hop.Address)))
		}
	}
	// A PCIe link is too slow only if it has less than 99% of the bandwidth that the adapter can use. The margin avoids
	// a warning about a slot that is only just fast enough by design.
	needed := 0.99 * min(adapter.Lower.Gbps(), link.PayloadGbps())
	if hop := narrowestFirst[0]; hop.Current.Gbps() < needed {
		return mcast.PCIeDegraded.Warning(
			fmt.Sprintf("the slot of %s offers only %s to an adapter that can do %s: %s",
				hop.Address, hop.Capable, adapter.Lower, carries(hop.Current, link)),
			"nothing is broken; to use the full InfiniBand rate, move the card to a faster or wider slot")
	}
	return finding.Finding{}
}

func carries(pcie host.PCIeLink, link rate.Link) string {
	payload := link.PayloadGbps()
	switch {
	case payload == 0:
		return fmt.Sprintf("it carries %.0f Gb/s", pcie.Gbps())
	case pcie.Gbps() < payload:
		return fmt.Sprintf("it carries %.0f Gb/s of the InfiniBand link's %.0f", pcie.Gbps(), payload)
	default:
		return fmt.Sprintf("it carries %.0f Gb/s, still enough for the InfiniBand link's %.0f", pcie.Gbps(), payload)
	}
}
