// Package ipoib has the facts about IP over InfiniBand that several packages share.
package ipoib

import (
	"fmt"

	"ipoib-agent/sa"
)

// OpenSM gives these values to a broadcast group if partitions.conf sets no others.
const (
	DefaultMTU  sa.MTU = 4 // 2048 bytes
	DefaultQKey uint32 = 0x0b1b
)

// HeaderSize is how much smaller an interface's MTU is than its group's, in datagram mode.
const HeaderSize = 4

// FormatQKey writes a Q_Key as partitions.conf does.
func FormatQKey(qkey uint32) string { return fmt.Sprintf("0x%04x", qkey) }

// MTUAdvice returns text to append to the error about n, a number that is not a valid MTU of a group. The text names
// the group MTU that was probably meant, if n looks like an interface's MTU or an MTU code. Otherwise it is "".
func MTUAdvice(n int) string {
	if mtu, ok := sa.MTUFromBytes(n + HeaderSize); ok {
		return fmt.Sprintf("; an interface MTU of %d comes from a group of %v", n, mtu)
	}
	if 1 <= n && n <= 5 {
		return fmt.Sprintf("; MTU code %d is %v", n, sa.MTU(n))
	}
	return ""
}
