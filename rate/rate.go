// Package rate knows InfiniBand's rate codes, the links that carry them, and
// the order in which a subnet manager ranks them.
package rate

import (
	"fmt"
	"slices"
	"strconv"
)

// A Rate is the six-bit code of an MCMemberRecord and of partitions.conf. The
// zero Rate means "none". Codes are not in order of speed: compare with Below.
type Rate uint8

// Default is 10 Gb/s, the rate of a group for which nobody chose one.
const Default Rate = 3

// ranked has the rate codes in the SM's order, slowest first. The order follows the data rate after line coding, and
// SDR, DDR and QDR lose a fifth to 8b/10b coding. So 30 Gb/s, which carries 24 Gb/s of data, ranks below 25 Gb/s.
// Likewise, 60 Gb/s ranks below 50 Gb/s, and 120 Gb/s below 100 Gb/s.
var ranked = []Rate{2, 5, 3, 11, 6, 4, 15, 19, 7, 8, 20, 12, 9, 10, 16, 13, 14, 17, 18, 21, 22, 23, 24, 25}

var nominal = [...]float64{
	2: 2.5, 3: 10, 4: 30, 5: 5, 6: 20, 7: 40, 8: 60, 9: 80, 10: 120,
	11: 14, 12: 56, 13: 112, 14: 168, 15: 25, 16: 100, 17: 200, 18: 300,
	19: 28, 20: 50, 21: 400, 22: 600, 23: 800, 24: 1200, 25: 1600,
}

// All returns every known rate in the SM's order, slowest first.
func All() []Rate { return slices.Clone(ranked) }

// FromGbps returns the rate with exactly that nominal speed.
func FromGbps(gbps float64) (Rate, bool) {
	if code := slices.Index(nominal[:], gbps); code > 0 {
		return Rate(code), true
	}
	return 0, false
}

// Gbps returns the nominal speed, or 0 for a code that is not known.
func (r Rate) Gbps() float64 {
	if int(r) >= len(nominal) {
		return 0
	}
	return nominal[r]
}

// Known reports whether r is a code that this package can rank.
func (r Rate) Known() bool { return r.Gbps() != 0 }

// Rank returns r's place in the SM's order, from 1, or 0 if r is not known.
func (r Rate) Rank() int { return slices.Index(ranked, r) + 1 }

// Below reports whether the SM takes r to be slower than other. It is false if
// either is unknown, which leaves such a rate to the SA to judge.
func (r Rate) Below(other Rate) bool { return r.Known() && r.Rank() < other.Rank() }

// String returns "40 Gb/s", or "unknown rate code 26".
func (r Rate) String() string {
	if !r.Known() {
		return fmt.Sprintf("unknown rate code %d", uint8(r))
	}
	return formatGbps(r.Gbps())
}

func formatGbps(gbps float64) string {
	return strconv.FormatFloat(gbps, 'g', -1, 64) + " Gb/s"
}
