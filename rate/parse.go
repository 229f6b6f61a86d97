package rate

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A NoSuchRateError reports that the input is a well-formed number of Gb/s, but that InfiniBand has no such rate.
type NoSuchRateError struct{ Gbps float64 }

func (e *NoSuchRateError) Error() string {
	var below, above float64
	for _, r := range ranked {
		g := r.Gbps()
		switch {
		case g < e.Gbps:
			below = max(below, g)
		case above == 0 || g < above:
			above = g
		}
	}
	msg := formatGbps(e.Gbps) + " is not an InfiniBand rate: the nearest "
	if below == 0 || above == 0 {
		msg += "is " + formatGbps(below+above)
	} else {
		msg += fmt.Sprintf("are %g and %s", below, formatGbps(above))
	}
	// A common mistake is to give a rate code from partitions.conf, such as 7, where Gb/s are expected.
	if e.Gbps == math.Trunc(e.Gbps) && 0 < e.Gbps && e.Gbps < 64 && Rate(e.Gbps).Known() {
		msg += fmt.Sprintf("; rate code %g is %s", e.Gbps, Rate(e.Gbps))
	}
	return msg
}

var gbpsSyntax = regexp.MustCompile(
	`(?i)^(-?\d+(?:\.\d+)?) ?(?:G(?:b|bit|bits)?(?: ?/ ?s(?:ec)?|ps)?)? ?(?:\((.*)\))?$`)

// Parse reads a rate as people write it: "40", "2.5", "100G", "40 Gb/s", a
// link as ParseLink takes it, or both, as in sysfs: "56 Gb/sec (4X FDR)".
// A number is always Gb/s, never a code; one that is no rate gives a
// *NoSuchRateError.
func Parse(s string) (Rate, error) {
	m := gbpsSyntax.FindStringSubmatch(strings.Join(strings.Fields(s), " "))
	if m == nil {
		if link, err := ParseLink(s); err == nil && link.Rate().Known() {
			return link.Rate(), nil
		}
		return 0, fmt.Errorf(`%q is not a rate: write Gb/s (40, "100G") or a link ("EDR", "4xQDR")`, s)
	}
	gbps, err := strconv.ParseFloat(m[1], 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a rate: the number is too large", s)
	}
	r, ok := FromGbps(gbps)
	if m[2] != "" {
		link, err := ParseLink(m[2])
		if err != nil {
			return 0, err
		}
		if link.Rate() != r {
			return 0, fmt.Errorf("%q contradicts itself: %s is %s", s, link, link.Rate())
		}
	}
	if !ok {
		return 0, &NoSuchRateError{gbps}
	}
	return r, nil
}
