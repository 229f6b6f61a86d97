package linux

import (
	"fmt"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// readCarrier reads whether an interface has carrier, and how often it has gained and lost it.
func (h *Host) readCarrier(dir string, d *netdev) {
	f := &folder{host: h, path: dir}
	d.carrier.Gains = value(f, "carrier_up_count", parseNumber[uint32])
	d.carrier.Losses = value(f, "carrier_down_count", parseNumber[uint32])
	d.carrier.Known = f.err == nil
	d.carrier.TakenDown = h.timesTakenDown(d.Index)
	if !d.Up {
		return
	}
	carrier, err := read(h, dir+"/carrier", parseText)
	d.NoCarrier = carrier == "0"
	if err != nil {
		// Reading the file "carrier" fails while the interface is being taken down, which is no fault. The kernel's
		// count of carrier losses may already include that loss, which would look like a link fault, so the counts
		// are marked as unknown.
		d.carrier.Known = false
	}
}

// portIsDown reports whether a port's state is Down, Init or Armed. It returns false if the state cannot be read.
func (h *Host) portIsDown(id mcast.PortID) bool {
	f := h.portFolder(id)
	state := mcast.State(value(f, "state", parseState).number)
	return f.err == nil && state < mcast.Active
}

// readSending adds up the transmit time-outs of an interface's send queues. If there have been any, it also counts the
// packets that are stuck in a queue now.
func (h *Host) readSending(dir string, index int) (s host.Sending) {
	f := &folder{host: h, path: dir + "/queues"}
	for queue := 0; f.err == nil; queue++ {
		s.Timeouts += uint64(value(f, fmt.Sprintf("tx-%d/tx_timeout", queue), parseNumber[uint32]))
	}
	if s.Timeouts > 0 && h.live {
		s.Stalled, _ = h.kernel.StalledPackets(index)
	}
	return s
}
