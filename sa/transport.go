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

	// Receive waits for a datagram and returns its length. With ErrUndelivered,
	// mad holds the header of a request that will get no answer. Any other
	// error is final.
	//
	// A table comes as its RMPP segments, one a call and in order. To
	// acknowledge them is the Transport's work.
	Receive(mad *MAD) (int, error)

	// Close ends a waiting Receive.
	Close() error
}

// ErrUndelivered is how a Transport returns a request that it has given up on.
var ErrUndelivered = errors.New("request came back undelivered")

// An Address is the way from a port to the SA.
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
