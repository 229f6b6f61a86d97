package ibnetdiscover

import (
	"strings"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/rate"
)

// An XDR port of 800 Gb/s consists of four planes of one lane each, and each plane has its own path through the
// switches. The SA and the host see a single port. But ibnetdiscover lists a separate port for each plane that it
// reaches, all with the same port GUID. This file merges them into one port.

const planesPerPort = 4

// A guidOwner is the first port in the output that had a given port GUID. Later ports with that GUID may be further
// planes of the same port.
type guidOwner struct {
	plug
	planes int
	mixed  bool // the planes report different links
}

// addPlane takes a later port that has the same GUID as o, counts it as a further plane of o, and updates o's link. It
// returns false, and changes nothing, if the two cannot be planes of one XDR port.
func (o *guidOwner) addPlane(other plug) bool {
	// An ibnetdiscover from before XDR gives a plane the wrong speed, but still shows that it has one lane.
	isPlane := func(end plug) bool {
		hasOneLane := strings.HasPrefix(strings.ToLower(end.link.Name), "1x")
		return end.link.Speed == rate.XDR || o.node == other.node && hasOneLane
	}
	if !isPlane(o.plug) || !isPlane(other) {
		return false
	}
	o.planes++
	o.mixed = o.mixed || other.link.Name != o.link.Name
	if o.port == nil {
		return true
	}
	// The port's width is known only if all four planes were seen. With fewer, the port may be split, may have
	// lost planes, or may have planes that ibnetdiscover did not reach.
	o.port.Link = subnet.Link{Link: rate.Link{Speed: rate.XDR}, Name: o.link.Name}
	if o.planes == planesPerPort && !o.mixed && o.link.IsPlane() {
		o.port.Link = subnet.NewLink(rate.Link{Width: planesPerPort, Speed: rate.XDR})
	}
	return true
}
