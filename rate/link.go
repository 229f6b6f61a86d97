package rate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Speed is the signalling rate of one lane. The zero Speed is unknown.
type Speed uint8

// The lane speeds, slowest first.
const (
	SDR Speed = iota + 1
	DDR
	QDR
	FDR10
	FDR
	EDR
	HDR
	NDR
	XDR
)

// lanes has the name of each speed, and the Gb/s of one lane at that speed: the nominal rate, and the data rate that
// remains after line coding.
var lanes = [...]struct {
	name             string
	nominal, payload float64
}{
	SDR:   {"SDR", 2.5, 2},
	DDR:   {"DDR", 5, 4},
	QDR:   {"QDR", 10, 8},
	FDR10: {"FDR10", 10, 10}, // a vendor's speed, which the SA counts as QDR
	FDR:   {"FDR", 14, 14.0625 * 64 / 66},
	EDR:   {"EDR", 25, 25},
	HDR:   {"HDR", 50, 50},
	NDR:   {"NDR", 100, 100},
	XDR:   {"XDR", 200, 200},
}

var widths = []int{1, 2, 4, 8, 12}

func (s Speed) known() bool { return SDR <= s && s <= XDR }

func (s Speed) String() string {
	if !s.known() {
		return "unknown"
	}
	return lanes[s].name
}

// A Link is a number of lanes at one speed. The zero Link is unknown.
type Link struct {
	Width int
	Speed Speed
}

// Rate returns the rate that the SM assigns to the link, or 0 if it has none.
func (l Link) Rate() Rate {
	if !l.Speed.known() {
		return 0
	}
	r, _ := FromGbps(float64(l.Width) * lanes[l.Speed].nominal)
	return r
}

// PayloadGbps returns the link's data rate in Gb/s, without the overhead of line coding.
func (l Link) PayloadGbps() float64 {
	if !l.Speed.known() {
		return 0
	}
	return float64(l.Width) * lanes[l.Speed].payload
}

// Degraded reports whether l has a lower data rate than the argument possible, which is the best link that the hardware
// is known to support; it is false if l is unknown. If possible is the zero Link, l counts as degraded if it has one
// lane, or two lanes at a speed below HDR: no cable has one lane, and splitter cables with two lanes exist only from
// HDR on.
func (l Link) Degraded(possible Link) bool {
	if possible == (Link{}) {
		return l.Width == 1 || l.Width == 2 && l.Speed < HDR
	}
	return l.PayloadGbps() != 0 && l.PayloadGbps() < possible.PayloadGbps()
}

// String returns the link as sysfs names it: "4X QDR".
func (l Link) String() string { return fmt.Sprintf("%dX %s", l.Width, l.Speed) }

// Links returns the links that run at r, narrowest first.
func (r Rate) Links() []Link {
	var links []Link
	for _, width := range widths {
		for speed := SDR; speed <= XDR; speed++ {
			l := Link{width, speed}
			if r.Known() && l.Rate() == r {
				links = append(links, l)
			}
		}
	}
	return links
}

var linkSyntax = regexp.MustCompile(`^(?:(\d\d?) ?X[ -]?)?([A-Z]DR\d*)?(?:[ -](\d\d?)X)?$`)

// ParseLink reads "4xQDR", "4X QDR" or "QDR 4x" in any letter case. A speed
// alone is four lanes; a width alone is SDR, as old kernels print it; HDR100
// and NDR200 are the two-lane links sold under those names.
func ParseLink(s string) (Link, error) {
	name := strings.ToUpper(strings.Join(strings.Fields(s), " "))
	switch name {
	case "HDR100":
		return Link{2, HDR}, nil
	case "NDR200":
		return Link{2, NDR}, nil
	}
	if link, ok := matchLink(name); ok {
		return link, nil
	}
	return Link{}, fmt.Errorf("%q is not a link such as 4xQDR or EDR", s)
}

func matchLink(name string) (Link, bool) {
	m := linkSyntax.FindStringSubmatch(name)
	if m == nil || name == "" {
		return Link{}, false
	}
	widthBefore, speedName, widthAfter := m[1], cmp.Or(m[2], "SDR"), m[3]
	if widthBefore != "" && widthAfter != "" {
		return Link{}, false
	}
	width, _ := strconv.Atoi(cmp.Or(widthBefore, widthAfter, "4")) // the pattern admits only digits
	for speed := SDR; speed <= XDR; speed++ {
		if speed.String() == speedName {
			return Link{width, speed}, slices.Contains(widths, width)
		}
	}
	return Link{}, false
}
