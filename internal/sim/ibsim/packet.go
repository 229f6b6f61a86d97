package ibsim

import (
	"encoding/binary"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"ipoib-agent/sa"
)

const packetHeader = 32

// A Packet is a MAD with its source and destination. The simulator overwrites the top 16 bits of a request's
// transaction ID, and uses them to deliver the reply to the right client.
type Packet struct {
	DLID, SLID    uint16
	DestQP, SrcQP uint32
	Undelivered   bool // the simulator could not deliver this packet, and has returned it to its sender
	Length        int
	MAD           sa.MAD
}

// Write sends a packet from the node's port. It always sends all 256 bytes of the MAD, whatever p.Length says.
func (n *Node) Write(p *Packet) error {
	var b [packetHeader + len(p.MAD)]byte
	binary.BigEndian.PutUint16(b[0:], p.DLID)
	binary.BigEndian.PutUint16(b[4:], p.SLID)
	binary.BigEndian.PutUint32(b[8:], p.DestQP)
	binary.BigEndian.PutUint32(b[12:], p.SrcQP)
	binary.BigEndian.PutUint64(b[24:], uint64(len(p.MAD)))
	copy(b[packetHeader:], p.MAD[:])
	_, err := n.data.Write(b[:])
	return err
}

// Read waits for the next packet to the node's port.
func (n *Node) Read() (Packet, error) {
	var b [packetHeader + len(sa.MAD{})]byte
	size, err := n.data.Read(b[:])
	if err != nil {
		return Packet{}, err
	}
	return Packet{
		DLID:        binary.BigEndian.Uint16(b[0:]),
		SLID:        binary.BigEndian.Uint16(b[4:]),
		DestQP:      binary.BigEndian.Uint32(b[8:]),
		SrcQP:       binary.BigEndian.Uint32(b[12:]),
		Undelivered: binary.BigEndian.Uint32(b[16:]) != 0,
		Length:      max(size-packetHeader, 0),
		MAD:         sa.MAD(b[packetHeader:]),
	}, nil
}

// Transport returns a transport that exchanges MADs with the SA through this node. Only one may be open at a time, and
// closing it leaves the node attached.
func (n *Node) Transport() (sa.Transport, error) {
	return transport{n}, n.data.SetReadDeadline(time.Time{})
}

type transport struct{ node *Node }

func (t transport) Send(to sa.Address, mad *sa.MAD, _ time.Duration) error {
	return t.node.Write(&Packet{DLID: to.LID, DestQP: to.QP, SrcQP: sa.DefaultQP, MAD: *mad})
}

func (t transport) Receive(mad *sa.MAD) (int, error) {
	p, err := t.node.Read()
	*mad = p.MAD
	if p.Undelivered {
		err = sa.ErrUndelivered
	}
	return p.Length, err
}

func (t transport) Close() error { return t.node.data.SetReadDeadline(time.Unix(1, 0)) }

// connect calls connect(2) on a Unix socket that is already bound, which package net cannot do.
func connect(c *net.UnixConn, to *net.UnixAddr) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	dial := func(fd uintptr) { failed = unix.Connect(int(fd), &unix.SockaddrUnix{Name: to.Name}) }
	if err := raw.Control(dial); err != nil {
		return err
	}
	return failed
}
