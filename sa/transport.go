package sa

import (
	"errors"
	"time"
)

// A Transport carries MADs between one port and the SA.
type Transport interface {
	// Send hands over one request, whose answer is wanted within timeout.
	// It may be called from several goroutines.
	Send(to Address, mad *MAD, timeout time.Duration) error

	// Receive waits for a datagram, stores it in mad, and returns its length. With ErrUndelivered, mad holds the header
	// of a request that will get no answer. After any other error, the Transport can no longer be used.
	//
	// The answer to a GetTable is returned as its RMPP segments, in order and one for each call. The Transport itself
	// must acknowledge the segments.
	Receive(mad *MAD) (int, error)

	// Close releases the Transport, and makes a Receive that is waiting return.
	Close() error
}

// ErrUndelivered is the error with which Receive hands back a request that could not be delivered or was not answered.
var ErrUndelivered = errors.New("request came back undelivered")

// An Address holds the addressing fields with which a port sends a MAD to the SA.
type Address struct {
	LID       uint16
	SL        uint8
	QP        uint32
	QKey      uint32
	PKeyIndex uint16 // the slot of the default P_Key in the sending port's table
	Prefix    uint64 // the subnet's prefix, for ports that must address the SA by GID
}

// Where the SA listens unless it redirects: the general services interface at
// the subnet manager's LID.
const (
	DefaultQP   = 1
	DefaultQKey = 0x80010000
)
