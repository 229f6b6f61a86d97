package umad

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/ib/rmpp"
	"ipoib-agent/sa"
)

// header is struct ib_user_mad_hdr field by field, as a check on our offsets.
// The big-endian fields are left as bytes.
type header struct {
	ID, Status, TimeoutMS, Retries, Length       uint32
	QPN, QKey                                    [4]byte
	LID                                          [2]byte
	SL, PathBits                                 uint8
	GRHPresent, GIDIndex, HopLimit, TrafficClass uint8
	GID                                          [16]byte
	FlowLabel                                    [4]byte
	PKeyIndex                                    uint16
	Reserved                                     [6]byte
}

func (h header) with(t *testing.T, mad []byte) []byte {
	t.Helper()
	b, err := binary.Append(nil, binary.NativeEndian, h)
	if err != nil {
		t.Fatal(err)
	}
	return append(b, mad...)
}

// A device reads and writes as ib_umad does. The tests of internal/test/guest
// run against the real one.
type device struct {
	refuse  func(packet []byte) error
	written [][]byte // refused or not
	queue   [][]byte
}

func (d *device) Write(b []byte) (int, error) {
	d.written = append(d.written, slices.Clone(b))
	if d.refuse != nil {
		return 0, d.refuse(b)
	}
	return len(b), nil
}

func (d *device) Read(b []byte) (int, error) {
	if len(d.queue) == 0 {
		return 0, unix.EIO
	}
	n := copy(b, d.queue[0])
	if n < len(d.queue[0]) {
		return 0, unix.ENOSPC
	}
	d.queue = d.queue[1:]
	return n, nil
}

func (d *device) Close() error { return nil }

var (
	request = sa.MAD{1, 3, 2, 1, 15: 9, 255: 0xee}
	address = sa.Address{LID: 0x0102, SL: 5, QP: 1, QKey: 0x80010000, PKeyIndex: 3, Prefix: 0xfec0000000000007}
)

func TestSendAddressesTheSA(t *testing.T) {
	for timeout, milliseconds := range map[time.Duration]uint32{1500 * time.Millisecond: 1500, time.Microsecond: 1} {
		d := new(device)
		if err := (&Transport{file: d, agent: 6}).Send(address, &request, timeout); err != nil {
			t.Fatal(err)
		}
		want := header{
			ID: 6, TimeoutMS: milliseconds, QPN: [4]byte{3: 1}, QKey: [4]byte{0x80, 1}, LID: [2]byte{1, 2}, SL: 5, PKeyIndex: 3,
		}.with(t, request[:])
		if len(d.written) != 1 || !bytes.Equal(d.written[0], want) {
			t.Errorf("with a timeout of %s, wrote\n%x, want\n%x", timeout, d.written, want)
		}
	}
}

func TestSendLearnsThatThePortNeedsAGRH(t *testing.T) {
	d := &device{refuse: func(packet []byte) error {
		if packet[offHasGRH] == 0 {
			return unix.EINVAL
		}
		return nil
	}}
	transport := &Transport{file: d}
	for range 2 {
		if err := transport.Send(address, &request, time.Second); err != nil {
			t.Fatal(err)
		}
	}
	want := header{
		TimeoutMS: 1000, QPN: [4]byte{3: 1}, QKey: [4]byte{0x80, 1}, LID: [2]byte{1, 2}, SL: 5, PKeyIndex: 3,
		GRHPresent: 1, GID: [16]byte{0xfe, 0xc0, 7: 7, 8: 2, 15: 2},
	}.with(t, request[:])
	if len(d.written) != 3 || !bytes.Equal(d.written[1], want) || !bytes.Equal(d.written[2], want) {
		t.Errorf("wrote\n%x, want one refused packet and then twice\n%x", d.written, want)
	}
}

func TestSendKeepsNoGRHThatDidNotHelp(t *testing.T) {
	d := &device{refuse: func([]byte) error { return unix.EINVAL }}
	transport := &Transport{file: d}
	if err := transport.Send(address, &request, time.Second); !errors.Is(err, unix.EINVAL) {
		t.Errorf("got %v, want EINVAL", err)
	}
	d.refuse = nil
	if err := transport.Send(address, &request, time.Second); err != nil || d.written[len(d.written)-1][offHasGRH] != 0 {
		t.Errorf("got %v, having written %x", err, d.written)
	}
}

func TestReceive(t *testing.T) {
	large := slices.Concat(request[:], make([]byte, 200))
	transport := &Transport{file: &device{queue: [][]byte{
		header{Status: uint32(unix.ETIMEDOUT)}.with(t, request[:24]),
		header{Length: uint32(headerSize + len(large))}.with(t, large),
		header{}.with(t, request[:]),
	}}}
	for _, want := range []struct {
		what   string
		length int
		err    error
	}{
		{"a request that timed out", 24, sa.ErrUndelivered},
		{"an oversized answer", 256, nil},
		{"the answer behind it", 256, nil},
		{"a removed device", 0, unix.EIO},
	} {
		var mad sa.MAD
		n, err := transport.Receive(&mad)
		if !errors.Is(err, want.err) || !bytes.Equal(mad[:n], request[:want.length]) {
			t.Errorf("%s: got %x, %v; want %d bytes and %v", want.what, mad[:n], err, want.length, want.err)
		}
	}
}

func TestOpenRefusesWhatIsNoDevice(t *testing.T) {
	path := filepath.Join(t.TempDir(), "umad0")
	if _, err := Open(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no file, got %v", err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path); !errors.Is(err, unix.ENOTTY) {
		t.Errorf("with a plain file, got %v", err)
	}
}

func TestRegistrationIsLaidOutAsInTheKernel(t *testing.T) {
	var r registration
	if size, offset := unsafe.Sizeof(r), unsafe.Offsetof(r.rmppVersion); size != 40 || offset != 36 {
		t.Errorf("it has %d bytes, with rmpp_version at %d", size, offset)
	}
}

func TestReceiveHandsOnAJoinedTable(t *testing.T) {
	data := make([]byte, 450)
	for i := range data {
		data[i] = byte(i % 251)
	}
	for announced, whole := range map[uint32]bool{0: true, 450 + 3*20: true, 650 + 4*20: false} {
		first := sa.MAD{1, 3, 2, 0x92, 24: 1, 1, 3, 31: 1}
		binary.BigEndian.PutUint32(first[32:], announced)
		answer := slices.Concat(first[:56], data)
		transport := &Transport{file: &device{queue: [][]byte{
			header{Length: uint32(headerSize + len(answer))}.with(t, answer),
			header{}.with(t, request[:]),
		}}}
		var (
			mad    sa.MAD
			joiner rmpp.Joiner
			last   bool
		)
		for range 3 {
			n, err := transport.Receive(&mad)
			if err != nil {
				t.Fatal(err)
			}
			last, _ = joiner.Add(mad[:n])
		}
		if last != whole || whole && !bytes.Equal(joiner.Data, data) {
			t.Errorf("with %d bytes announced: got %d, and whole is %t", announced, len(joiner.Data), last)
		}
		if _, err := transport.Receive(&mad); err != nil || mad != request {
			t.Errorf("behind the table came %x, %v", mad, err)
		}
	}
}

func TestReceiveRefusesAHugeTableUnread(t *testing.T) {
	transport := &Transport{file: &device{queue: [][]byte{header{Length: 1 << 31}.with(t, make([]byte, 300))}}}
	if _, err := transport.Receive(new(sa.MAD)); !errors.Is(err, sa.ErrBadTable) {
		t.Errorf("got %v", err)
	}
}
