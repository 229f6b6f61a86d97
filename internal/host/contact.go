package host

import (
	"net/netip"
	"time"

	"ipoib-agent/sa"
)

// These are the facts about the way to one address. Package probe finds them.

// A Route is how the kernel sends to an address. The zero Route is none.
type Route struct {
	Index   int // of the interface
	Device  string
	IsIPoIB bool       // the interface is an IPoIB one, or a bond of those
	Gateway netip.Addr // if there is one
	MTU     int        // of the interface, or less if the route says so
	// VRF is the name of the VRF that has the route. It is empty for the default VRF.
	VRF string

	Own       bool // the address is one of this host's
	Broadcast bool // it is the broadcast address of the interface
}

// An Echo is what came of pings of one size. They end with the first reply.
type Echo struct {
	Size     int // of the whole IP packet
	Sent     int
	Answered bool
	Took     time.Duration
	Fragment int   // the largest piece of a reply that came in pieces
	Refusal  error // why the kernel would not send a ping
}

// A Neighbour is an IPoIB interface on the same link. The zero Neighbour is none.
type Neighbour struct {
	GUID      sa.GUID // a port's own, or one of its aliases
	Connected bool    // it can use connected mode, whichever mode it is in
}

// A Contact is what came of a small ping.
type Contact struct {
	Echo
	Neighbour Neighbour // to which the kernel sends
	Claims    []sa.GUID // the ports that answered ARP for the address meanwhile

	// SamePort has the other IPv4 addresses that the kernel sends to the Neighbour's port.
	SamePort []netip.Addr
	// Remembered says that only the kernel's entry, from before the pings, names the Neighbour.
	Remembered bool
}
