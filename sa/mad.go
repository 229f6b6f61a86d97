// Package sa talks to an InfiniBand subnet administrator (SA). It encodes and decodes the SA's management datagrams
// (MADs), and has a Client that sends requests and matches the answers to them.
//
// The package deliberately cannot send Delete. A membership belongs to the whole port, so leaving a group would take
// the kernel's IPoIB interface out of the group as well.
package sa

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A MAD is one management datagram in its wire format.
type MAD [256]byte

const (
	baseVersion  = 1
	class        = 3
	classVersion = 2
	headerSize   = 24 // the size of the MAD header that all management classes share
	keyOffset    = 36
	dataOffset   = 56
)

// A Method is what a MAD asks for.
type Method uint8

// Get and Set are answered with MethodResponse, and GetTable with
// MethodTableResponse.
const (
	MethodGet           Method = 0x01
	MethodSet           Method = 0x02
	MethodGetTable      Method = 0x12
	MethodResponse      Method = 0x81
	MethodTableResponse Method = 0x92
)

// An Attribute is the kind of record that a MAD carries.
type Attribute uint16

// The attributes in use.
const (
	AttrClassPortInfo Attribute = 0x0001
	AttrPortInfo      Attribute = 0x0012
	AttrMember        Attribute = 0x0038
)

// A Status is the status field of the SA's answer. Any value but zero is an error.
type Status uint16

// The error statuses. Codes in the low byte are common to all management classes; those in the high byte are specific
// to the SA.
const (
	StatusBusy         Status = 0x0001
	StatusRedirect     Status = 0x0002
	StatusUnsupported  Status = 0x000c
	StatusNoResources  Status = 0x0100
	StatusInvalid      Status = 0x0200
	StatusNoRecords    Status = 0x0300
	StatusTooMany      Status = 0x0400
	StatusInsufficient Status = 0x0600
)

var statusWords = map[Status]string{
	StatusBusy:         "busy",
	StatusRedirect:     "a redirect that cannot be followed",
	0x0004:             "unsupported version",
	0x0008:             "unsupported method",
	StatusUnsupported:  "unsupported attribute",
	0x001c:             "invalid field",
	StatusNoResources:  "out of resources",
	StatusInvalid:      "invalid request",
	StatusNoRecords:    "no records",
	StatusTooMany:      "too many records",
	0x0500:             "invalid GID",
	StatusInsufficient: "insufficient components",
	0x0700:             "request denied",
}

func (s Status) Error() string {
	words, ok := statusWords[s]
	if !ok {
		words = "an unknown error"
	}
	return fmt.Sprintf("%s (status 0x%04x)", words, uint16(s))
}

// A Message is an SA MAD without its constant fields (IBA volume 1, 15.2.1).
// It has no SM_Key, so that nothing that prints a Message can show one.
type Message struct {
	Method    Method
	Status    Status
	TID       uint64
	Attribute Attribute
	Mask      Mask
	Data      Data
}

// Data is the part of a MAD that holds the record.
type Data [len(MAD{}) - dataOffset]byte

var (
	errShort   = errors.New("MAD is short")
	errForeign = errors.New("MAD is not of the SA's class and version")
)

// Encode returns the message in its wire format.
func (m *Message) Encode() MAD {
	b := MAD{baseVersion, class, classVersion, byte(m.Method)}
	binary.BigEndian.PutUint16(b[4:], uint16(m.Status))
	binary.BigEndian.PutUint64(b[8:], m.TID)
	binary.BigEndian.PutUint16(b[16:], uint16(m.Attribute))
	binary.BigEndian.PutUint64(b[48:], uint64(m.Mask))
	copy(b[dataOffset:], m.Data[:])
	return b
}

// Decode reads a message. A sender may leave out the padding after the record,
// but not any of the record itself.
func Decode(b []byte) (Message, error) {
	if len(b) < dataOffset {
		return Message{}, errShort
	}
	if b[0] != baseVersion || b[1] != class || b[2] != classVersion {
		return Message{}, errForeign
	}
	m := Message{
		Method:    Method(b[3]),
		Status:    Status(binary.BigEndian.Uint16(b[4:])),
		TID:       binary.BigEndian.Uint64(b[8:]),
		Attribute: Attribute(binary.BigEndian.Uint16(b[16:])),
		Mask:      Mask(binary.BigEndian.Uint64(b[48:])),
	}
	if copy(m.Data[:], b[dataOffset:]) < m.recordSize() {
		return Message{}, errShort
	}
	return m, nil
}

// recordSize returns how many bytes of Data must have arrived for this kind of message to be usable.
func (m *Message) recordSize() int {
	switch {
	case m.Status == StatusRedirect:
		return redirectSize
	case m.Status != 0, m.Method == MethodTableResponse:
		return 0
	case m.Attribute == AttrPortInfo:
		return portInfoSize
	default:
		return memberSize
	}
}
