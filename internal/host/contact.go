package host

import (
	"net/netip"
	"time"

	"ipoib-agent/sa"
)

// The types in this file describe how this host reaches one IP address: the route, the pings and the neighbour.
// Package probe fills them in.

// A Route describes the kernel's route to one IP address. The zero Route means that there is no route.
type Route struct {
	Index   int // the kernel's index of the outgoing interface
	Device  string
	IsIPoIB bool       // the interface is an IPoIB one, or a bond of those
	Gateway netip.Addr // the next hop; zero if the address is on the link
	MTU     int        // in bytes: the interface's MTU, or the route's if that is smaller
	// VRF is the name of the VRF that has the route. It is empty for the default VRF.
	VRF string

	Own       bool // the address is one of this host's
	Broadcast bool // the address is the broadcast address of the interface's subnet
}

// An Echo is the result of pinging an address with packets of one size. The pings stop at the first reply.
type Echo struct {
	Size     int // the size of each ping in bytes, with its IP header
	Sent     int
	Answered bool
	Took     time.Duration
	Fragment int   // the size in bytes of the largest fragment, if the reply was fragmented
	Refusal  error // why the kernel would not send a ping
}

// A Neighbour is another host's IPoIB interface on the same link, as its hardware address describes it. The zero
// Neighbour means that none is known.
type Neighbour struct {
	GUID      sa.GUID // the GUID in the hardware address: the port's own GUID, or an alias GUID
	Connected bool    // the neighbour supports connected mode, even if it is in datagram mode now
}

// A Contact holds the result of pinging an address with a small packet, and says to which neighbour the kernel sent the
// pings.
type Contact struct {
	Echo
	Neighbour Neighbour // the neighbour to which the kernel sends the address's packets
	Claims    []sa.GUID // the ports that claimed the next hop's IP address in ARP during the pings

	// SamePort lists the other IPv4 addresses that this host's neighbour table maps to the Neighbour's InfiniBand port.
	SamePort []netip.Addr
	// Remembered is true if the kernel's neighbour entry for the address is permanent, or was last confirmed before the
	// pings began. Neighbour may then be out of date.
	Remembered bool
}
