package sa

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// A GUID is the 64-bit identifier of a port or of a node. Zero means that none has been assigned.
type GUID uint64

// String returns the form that ibstat prints and partitions.conf takes.
func (g GUID) String() string { return fmt.Sprintf("0x%016x", uint64(g)) }

// A GID is the 128-bit address of a port or of a multicast group.
type GID [16]byte

// NewGID returns the address of a port within a subnet.
func NewGID(prefix uint64, guid GUID) GID {
	var g GID
	binary.BigEndian.PutUint64(g[:8], prefix)
	binary.BigEndian.PutUint64(g[8:], uint64(guid))
	return g
}

// Prefix returns the subnet prefix of a port's GID.
func (g GID) Prefix() uint64 { return binary.BigEndian.Uint64(g[:8]) }

// GUID returns the port GUID within a port's GID.
func (g GID) GUID() GUID { return GUID(binary.BigEndian.Uint64(g[8:])) }

// String returns the GID in IPv6 notation.
func (g GID) String() string { return netip.AddrFrom16(g).String() }

// A PKey names a partition in its low 15 bits. The top bit marks a full member.
type PKey uint16

// DefaultPKey is full membership of the partition that every port is in.
const DefaultPKey PKey = 0xffff

// Full returns p with the membership bit set.
func (p PKey) Full() PKey { return p | 0x8000 }

// Base returns p without the membership bit. An unused slot has base 0.
func (p PKey) Base() PKey { return p & 0x7fff }

func (p PKey) String() string { return fmt.Sprintf("0x%04x", uint16(p)) }

// An MTU is the code for a packet size: 1 to 5 are 256 to 4096 bytes. Larger
// codes are larger sizes, so they compare directly. Zero means "not known".
type MTU uint8

// MTUFromBytes returns the code for one of InfiniBand's five packet sizes.
func MTUFromBytes(bytes int) (MTU, bool) {
	for m := MTU(1); m <= 5; m++ {
		if m.Bytes() == bytes {
			return m, true
		}
	}
	return 0, false
}

// Bytes returns the packet size, or 0 for a code outside the standard.
func (m MTU) Bytes() int {
	if m < 1 || m > 5 {
		return 0
	}
	return 128 << m
}

// Below reports whether m is known to be smaller than other.
func (m MTU) Below(other MTU) bool { return m != 0 && m < other }

func (m MTU) String() string {
	if m.Bytes() == 0 {
		return fmt.Sprintf("MTU code %d", uint8(m))
	}
	return fmt.Sprintf("%d bytes", m.Bytes())
}
