package host

import (
	"net/netip"
	"time"

	"ipoib-agent/sa"
)

// The types in this file describe how this host reaches one IP address: the route, the pings and the neighbour.
// Package probe fills them in.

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

// An Echo is the result of pinging an address with packets of one size. The pings stop at the first reply.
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
	Connected bool    // the neighbour supports connected mode, even if it is in datagram mode now
}

// A Contact is the result of pinging an address with a small packet, with the neighbour to which the kernel sent it.
type Contact struct {
	Echo
	Neighbour Neighbour // the neighbour to which the kernel sends the address's packets
	Claims    []sa.GUID // the ports that answered ARP for the address during the pings

	// SamePort has the other IPv4 addresses that the kernel sends to the Neighbour's port.
	SamePort []netip.Addr
	// Remembered is true if Neighbour is known only from an entry that the kernel's neighbour table had before the
	// pings, so it may be out of date.
	Remembered bool
}
