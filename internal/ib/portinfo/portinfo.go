// Package portinfo reads a PortInfo (IBA volume 1, 14.2.5.6): the state of one port and its link.
package portinfo

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"ipoib-agent/rate"
)

// Info has the decoded fields of a PortInfo attribute. It never holds the M_Key.
type Info struct {
	Prefix     uint64
	LID, SMLID uint16
	LMC        uint8 // the port has 2 to the power of LMC LIDs, from LID upwards
	SMSL       uint8
	State      uint8 // 1 Down, 2 Init, 3 Armed, 4 Active
	PhysState  uint8 // 2 Polling, 3 Disabled, 5 LinkUp
	MTU        uint8 // the code of the link's MTU, which OpenSM compares with a group's at a join

	// Protected is true if the port has an M_Key and its protection level is above 0, so that the port does not reveal
	// the M_Key. The SA blanks the M_Key unless the request has the SA's key, so without that key Protected is always
	// false.
	Protected bool

	active, supported, enabled modes
}

// Decode parses the PortInfo in the first 64 bytes of b.
func Decode(b []byte) Info {
	const extendedSpeedsOff = 30
	extendedEnabled := b[63] & 0x1f
	if extendedEnabled == extendedSpeedsOff {
		extendedEnabled = 0
	}
	hasKey := binary.BigEndian.Uint64(b) != 0
	protectionLevel := b[34] >> 6
	return Info{
		Prefix:    binary.BigEndian.Uint64(b[8:]),
		LID:       binary.BigEndian.Uint16(b[16:]),
		SMLID:     binary.BigEndian.Uint16(b[18:]),
		State:     b[32] & 0xf,
		PhysState: b[33] >> 4,
		LMC:       b[34] & 7,
		MTU:       b[36] >> 4,
		SMSL:      b[36] & 0xf,
		Protected: hasKey && protectionLevel > 0,
		active:    newModes(b[31], b[35]>>4, b[62]>>4, b[56]>>5),
		supported: newModes(b[30], b[32]>>4, b[62], b[56]>>3),
		enabled:   newModes(b[29], b[35], extendedEnabled, b[56]),
	}
}

// Encode fills the first 64 bytes of b, for a simulated SA. It writes no M_Key.
func (p Info) Encode(b []byte) {
	active, supported, enabled := p.active.speedFields(), p.supported.speedFields(), p.enabled.speedFields()
	binary.BigEndian.PutUint64(b[8:], p.Prefix)
	binary.BigEndian.PutUint16(b[16:], p.LID)
	binary.BigEndian.PutUint16(b[18:], p.SMLID)
	b[29] = byte(p.enabled.widths)
	b[30] = byte(p.supported.widths)
	b[31] = byte(p.active.widths)
	b[32] = supported[0]<<4 | p.State
	b[33] = p.PhysState << 4
	b[34] = p.LMC
	b[35] = active[0]<<4 | enabled[0]
	b[36] = p.MTU<<4 | p.SMSL
	b[56] = active[2]<<5 | supported[2]<<3 | enabled[2]
	b[62] = active[1]<<4 | supported[1]
	b[63] = enabled[1]
}

// Running returns the Info of a simulated port whose active width and speed are those of link. The port supports and
// has enabled that speed, that width, and a width of four lanes.
func Running(link rate.Link) Info {
	speed := link.Speed
	if speed == rate.FDR10 { // PortInfo has no bit for FDR10, and shows such a link as QDR
		speed = rate.QDR
	}
	active := modes{widths: bitOf(widthOfBit[:], link.Width), speeds: bitOf(speedOfBit[:], speed)}
	possible := modes{widths: active.widths | bitOf(widthOfBit[:], 4), speeds: active.speeds}
	return Info{active: active, supported: possible, enabled: possible}
}

func bitOf[T comparable](values []T, value T) uint16 {
	if i := slices.Index(values, value); i >= 0 {
		return 1 << i
	}
	return 0
}

// Link returns the port's active link width and speed. Each of the two is zero if it is not known.
func (p Info) Link() rate.Link { return p.active.best() }

// Possible returns the widest and fastest link that two ports support and have enabled. A width or speed that is
// disabled in one port is taken to be disabled on purpose, as for a splitter cable. But if the link runs on a single
// lane, a greater width counts as possible unless both ports have disabled it.
func Possible(a, b Info) rate.Link {
	enabled := a.enabled.and(b.enabled)
	if a.Link().Width == 1 {
		enabled.widths = a.enabled.widths | b.enabled.widths
	}
	return a.supported.and(b.supported).and(enabled).best()
}

// modes is a set of link widths and a set of lane speeds, with a bit for each member.
type modes struct{ widths, speeds uint16 }

var (
	widthOfBit = [...]int{1, 4, 8, 12, 2}
	speedOfBit = [...]rate.Speed{rate.SDR, rate.DDR, rate.QDR, rate.FDR, rate.EDR, rate.HDR, rate.NDR, rate.XDR}
)

// newModes builds a modes from a PortInfo's bit mask of link widths and its three bit masks of lane speeds.
func newModes(widths, speeds, extended, extended2 byte) modes {
	return modes{uint16(widths), uint16(speeds&7) | uint16(extended&0xf)<<3 | uint16(extended2&3)<<7}
}

// speedFields splits the set of speeds into the three bit masks in which a PortInfo stores them. It is the reverse of
// newModes.
func (m modes) speedFields() [3]byte {
	return [3]byte{byte(m.speeds & 7), byte(m.speeds >> 3 & 0xf), byte(m.speeds >> 7 & 3)}
}

func (m modes) and(other modes) modes { return modes{m.widths & other.widths, m.speeds & other.speeds} }

// best returns the greatest width and the highest speed in m. Each of the two is zero if m has none that is known.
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
