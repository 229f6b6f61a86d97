package host

import "fmt"

// A PCIeLink is the speed per lane and the number of lanes of a PCIe link. The zero PCIeLink means that they are
// unknown.
type PCIeLink struct {
	GTs   float64
	Width int
}

// Gbps returns the data rate in Gb/s that all lanes together have left after the overhead of line coding.
func (l PCIeLink) Gbps() float64 {
	coding := 242.0 / 256 // from generation 6 on, 242 of every 256 bytes are data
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
	Address string   // the PCI address of the lower end: the adapter, or a switch above it
	Current PCIeLink // the speed and width at which the link runs now
	Lower   PCIeLink // the highest speed and width that the lower end supports
	Capable PCIeLink // the highest speed and width that both ends support
}

// TrainedLow reports whether the link is slower or narrower than both of its ends can do.
func (h Hop) TrainedLow() bool {
	return h.Current.GTs < h.Capable.GTs || h.Current.Width < h.Capable.Width
}
