package subnet

import (
	"cmp"
	"fmt"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/rate"
)

// A Link is the width and speed of a cable. The zero Link means that they are not known.
type Link struct {
	rate.Link
	Name string    // such as "4xQDR", safe to print
	Rate rate.Rate // 0 if Name has no known rate, or if the link is one plane of a multi-plane port
}

// NewLink returns the Link with the width and speed of l. It returns the zero Link if either is unknown.
func NewLink(l rate.Link) Link {
	if l.Width == 0 || l.Speed == 0 {
		return Link{}
	}
	link := Link{Link: l, Name: fmt.Sprintf("%dx%v", l.Width, l.Speed)}
	if !link.IsPlane() {
		link.Rate = l.Rate()
	}
	return link
}

// ParseLink parses a link's width and speed from a word such as "4xQDR". For a word that it does not know, it returns a
// Link that has only the Name.
func ParseLink(word string) Link {
	// Package rate reads a bare "4x" as an SDR link. Here such a word means that the text was cut short, so only a
	// word that names its speed is accepted.
	known, err := rate.ParseLink(word)
	if err == nil && strings.EqualFold(NewLink(known).Name, word) {
		return NewLink(known)
	}
	return Link{Name: text.Clean(fmt.Sprintf("%.12s", word))}
}

// IsPlane reports whether the link may be just one plane of a multi-plane XDR port. The rate of such a link does not
// tell the rate of the whole port.
func (l Link) IsPlane() bool { return l.Speed == rate.XDR && l.Width <= 1 }

// Below reports whether l is slower than the argument possible, which is the best link that both ends of the cable
// support. It returns false if possible is not known.
func (l Link) Below(possible Link) bool { return possible.Width != 0 && l.Degraded(possible.Link) }

// Degraded reports whether link is slower than the argument possible, which is the best link that both ends of the
// cable support. If possible is not known, it returns the guess of LostLanes.
func (m *Model) Degraded(link, possible Link) bool {
	return link.Below(possible) || possible.Width == 0 && m.LostLanes(link)
}

// LostLanes guesses whether a link has trained with fewer lanes than its cable has, for use when its ends do not say
// what they support. It is true for one lane, unless that may be a plane of an XDR port, and for two lanes below HDR.
// From HDR on, two lanes may be a splitter cable, so they count only if more host ports run at that speed with four
// lanes than with two.
func (m *Model) LostLanes(link Link) bool {
	whole := rate.Link{Width: 4, Speed: link.Speed}
	isOddTwoLanes := link.Width == 2 && m.portsByLink[whole] > m.portsByLink[link.Link]
	return !link.IsPlane() && (link.Degraded(rate.Link{}) || isOddTwoLanes)
}

func (l Link) String() string { return cmp.Or(l.Name, "no rate") }

// MarshalText writes the link's name.
func (l Link) MarshalText() ([]byte, error) { return []byte(l.Name), nil }

// UnmarshalText reads what MarshalText wrote.
func (l *Link) UnmarshalText(name []byte) error {
	*l = ParseLink(string(name))
	return nil
}
