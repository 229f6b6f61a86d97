// Package umad carries MADs through Linux's /dev/infiniband/umadN, beside the
// kernel's own SA client (rdma/ib_user_mad.h).
package umad

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/ib/rmpp"
	"ipoib-agent/sa"
)

// Offsets in struct ib_user_mad_hdr, which precedes each MAD. QP, Q_Key and
// LID are big-endian; the other fields are native.
const (
	offAgent     = 0
	offStatus    = 4
	offTimeout   = 8
	offLength    = 16
	offQP        = 20
	offQKey      = 24
	offLID       = 28
	offSL        = 30
	offHasGRH    = 32
	offGID       = 36
	offPKeyIndex = 56
	headerSize   = 64
)

// wellKnownGUID is the GUID by which the SA is addressed in a global route header. It works on any subnet whose SM
// supports virtual ports.
const wellKnownGUID sa.GUID = 0x0200000000000002

// registration is struct ib_user_mad_reg_req2. With no method mask we receive
// only the answers to our own requests.
type registration struct {
	agent               uint32
	qp                  uint32
	class, classVersion uint8
	_                   [26]byte
	rmppVersion         uint8 // 1 makes the kernel acknowledge and reassemble a table's RMPP segments
	_                   [3]byte
}

// registerAgent2 is _IOWR(0x1b, 4, struct ib_user_mad_reg_req2). PowerPC and MIPS
// encode "read" and "write" differently from other processors. But for an ioctl that
// does both, the bits are the same on all of them.
const registerAgent2 = 0xc0000000 | unsafe.Sizeof(registration{})<<16 | 0x1b<<8 | 4

// A Transport is an open umad device. It implements sa.Transport.
type Transport struct {
	file     io.ReadWriteCloser
	agent    uint32
	needsGRH atomic.Bool
	table    *rmpp.Splitter // the segments of the last table that Receive has not returned yet
}

// Open opens a umad device and registers as a client of the SA.
func Open(path string) (*Transport, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	agent, err := register(file)
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("register with %s: %w", path, err)
	}
	return &Transport{file: file, agent: agent}, nil
}

func register(file *os.File) (uint32, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	request := registration{qp: sa.DefaultQP, class: 3, classVersion: 2, rmppVersion: 1}
	var errno unix.Errno
	err = raw.Control(func(fd uintptr) {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, registerAgent2, uintptr(unsafe.Pointer(&request)))
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return request.agent, err
}

// Send implements sa.Transport.
func (t *Transport) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	var b [headerSize + len(mad)]byte
	binary.NativeEndian.PutUint32(b[offAgent:], t.agent)
	// With a timeout of 0 the kernel would not expect the answer, and drop it.
	binary.NativeEndian.PutUint32(b[offTimeout:], uint32(max(timeout.Milliseconds(), 1)))
	binary.BigEndian.PutUint32(b[offQP:], to.QP)
	binary.BigEndian.PutUint32(b[offQKey:], to.QKey)
	binary.BigEndian.PutUint16(b[offLID:], to.LID)
	b[offSL] = to.SL
	binary.NativeEndian.PutUint16(b[offPKeyIndex:], to.PKeyIndex)
	copy(b[headerSize:], mad[:])

	// Some virtual functions accept only packets with a global route header (GRH), and sysfs does not show which. So
	// try without a GRH first, and add one if the kernel refuses the packet with EINVAL.
	if !t.needsGRH.Load() {
		if _, err := t.file.Write(b[:]); !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	gid := sa.NewGID(to.Prefix, wellKnownGUID)
	b[offHasGRH] = 1
	copy(b[offGID:], gid[:])
	_, err := t.file.Write(b[:])
	t.needsGRH.Store(err == nil)
	return err
}

// Receive implements sa.Transport. The kernel returns a table in one piece, which may not fit in a MAD, so Receive
// splits it into RMPP segments again and returns one for each call. Only one goroutine at a time may call it.
func (t *Transport) Receive(mad *sa.MAD) (int, error) {
	if t.table != nil && t.table.Next((*[len(mad)]byte)(mad)) {
		return len(mad), nil
	}
	b := make([]byte, headerSize+len(mad))
	n, err := t.file.Read(b)
	if errors.Is(err, unix.ENOSPC) {
		// The MAD is larger than the buffer. The kernel keeps it at the head of the queue and reports its size, so read
		// it again with a buffer of that size.
		size := binary.NativeEndian.Uint32(b[offLength:])
		if size > headerSize+rmpp.HeaderSize+rmpp.MaxSize {
			return 0, fmt.Errorf("%w: %w", sa.ErrBadTable, rmpp.ErrTooLarge)
		}
		b = make([]byte, size)
		n, err = t.file.Read(b)
	}
	if err != nil || n < headerSize {
		return 0, err
	}
	answer := b[headerSize:n]
	switch {
	case binary.NativeEndian.Uint32(b[offStatus:]) != 0:
		return copy(mad[:], answer), sa.ErrUndelivered
	case len(answer) > len(mad) && rmpp.Active(answer):
		t.table = new(rmpp.Split(answer))
		return t.Receive(mad)
	default:
		return copy(mad[:], answer), nil
	}
}

// Close implements sa.Transport. It leaves the port's memberships as they are.
func (t *Transport) Close() error { return t.file.Close() }
