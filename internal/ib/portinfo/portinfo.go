// Package portinfo reads a PortInfo (IBA volume 1, 14.2.5.6): the state of one port and its link.
package portinfo

import (
	"encoding/binary"
	"math/bits"

	"ipoib-agent/rate"
)

// Info is a PortInfo, without its M_Key.
type Info struct {
	Prefix     uint64
	LID, SMLID uint16
	SMSL       uint8
	State      uint8 // 1 Down, 2 Init, 3 Armed, 4 Active
	PhysState  uint8 // 2 Polling, 3 Disabled, 5 LinkUp
	MTU        uint8 // the code of the link's MTU, which is what OpenSM holds a join to

	active, supported, enabled modes
}

// Decode reads the first 64 bytes of b.
func Decode(b []byte) Info {
	const extendedSpeedsOff = 30
	extendedEnabled := b[63] & 0x1f
	if extendedEnabled == extendedSpeedsOff {
		extendedEnabled = 0
	}
	return Info{
		Prefix: binary.BigEndian.Uint64(b[8:]), LID: binary.BigEndian.Uint16(b[16:]), SMLID: binary.BigEndian.Uint16(b[18:]),
		State: b[32] & 0xf, PhysState: b[33] >> 4, MTU: b[36] >> 4, SMSL: b[36] & 0xf,
		active:    newModes(b[31], b[35]>>4, b[62]>>4, b[56]>>5),
		supported: newModes(b[30], b[32]>>4, b[62], b[56]>>3),
		enabled:   newModes(b[29], b[35], extendedEnabled, b[56]),
	}
}

// Link returns the link as it runs now. What is not known is zero.
func (p Info) Link() rate.Link { return p.active.best() }

// Possible returns the best that two ports can do together. What has been turned
// off in a port is taken to be meant, as for a splitter cable. Nobody means a
// single lane, though, unless both ends are set to it.
func Possible(a, b Info) rate.Link {
	enabled := a.enabled.and(b.enabled)
	if a.Link().Width == 1 {
		enabled.widths = a.enabled.widths | b.enabled.widths
	}
	return a.supported.and(b.supported).and(enabled).best()
}

// modes is a set of link widths and one of lane speeds, with a bit for each.
type modes struct{ widths, speeds uint16 }

var (
	widthOfBit = [...]int{1, 4, 8, 12, 2}
	speedOfBit = [...]rate.Speed{rate.SDR, rate.DDR, rate.QDR, rate.FDR, rate.EDR, rate.HDR, rate.NDR, rate.XDR}
)

// newModes joins the three fields in which a PortInfo gives speeds.
func newModes(widths, speeds, extended, extended2 byte) modes {
	return modes{uint16(widths), uint16(speeds&7) | uint16(extended&0xf)<<3 | uint16(extended2&3)<<7}
}

func (m modes) and(other modes) modes { return modes{m.widths & other.widths, m.speeds & other.speeds} }

// best returns the most lanes at the highest speed. What is not known is zero.
func (m modes) best() (link rate.Link) {
	for bit, width := range widthOfBit {
		if m.widths&(1<<bit) != 0 {
			link.Width = max(link.Width, width)
		}
	}
	if n := bits.Len16(m.speeds); 0 < n && n <= len(speedOfBit) {
		link.Speed = speedOfBit[n-1]
	}
	return link
}
