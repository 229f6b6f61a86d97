package guest

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"ipoib-agent/sa"
)

// These constants must match module/simhca.h, which defines the frames that the guest's driver exchanges with this
// package: how many adapters it can have, and the kinds of frame. Frames are in the guest's byte order.
const (
	slots = 4

	framePort   = 0
	framePacket = 1
)

// A Port holds the attributes that the guest's driver reports for an adapter's port. They are encoded as in the
// kernel's rdma/ib_verbs.h.
type Port struct {
	GID        sa.GID
	Alias      [8]byte // the alias GUID, which forms the port's second GID
	PKeys      [32]sa.PKey
	LID, SMLID uint16
	Speed      uint16
	PCIDevice  uint16 // one of NVIDIA's PCI IDs, or 0
	Width      uint8
	State      uint8
	PhysState  uint8
	MTU        sa.MTU
	Plugged    bool
	// NeedsGRH makes the port demand a global route header, as some virtual functions do. The driver reads this
	// field only when the adapter is plugged.
	NeedsGRH bool
	// Planes is the number of ports of a second, management-only device. The driver reads this field, too, only when
	// the adapter is plugged.
	Planes          uint8
	Hung            bool  // the driver's query of the port's attributes blocks, as with dead firmware
	Reregistrations uint8 // changing this number makes the driver raise a ClientReregister event
	Stalls          uint8 // changing this number stops the IPoIB send queues
	MLX5            bool  // the driver poses as mlx5_core, and child interfaces need their parent to be up
}

// A Header is the addresses and keys of a datagram.
type Header struct {
	SGID, DGID    sa.GID // zero without a GRH
	SrcQP, DestQP uint32
	QKey          uint32
	SLID, DLID    uint16
	PKey          sa.PKey
}

type packet struct {
	Header
	payload []byte
}

// A wire is the connection to the guest's simhca kernel module. It carries port states and packets between that module
// and the Adapters, each of which is identified by a slot number.
type wire struct {
	conn     net.Conn
	adapters [slots]atomic.Pointer[Adapter]
}

func newWire(conn net.Conn) *wire {
	w := &wire{conn: conn}
	go w.receive()
	return w
}

// connected yields each Adapter that is connected to the guest.
func (w *wire) connected(yield func(*Adapter) bool) {
	for slot := range w.adapters {
		if a := w.adapters[slot].Load(); a != nil && !yield(a) {
			return
		}
	}
}

func (w *wire) sendPort(slot uint8, port *Port) error { return w.send(framePort, slot, port, nil) }

func (w *wire) sendPacket(slot uint8, p packet) error {
	return w.send(framePacket, slot, &p.Header, p.payload)
}

// send writes one frame to the guest's driver. It is safe for concurrent use, since a frame is a single write.
func (w *wire) send(kind, slot uint8, fields any, payload []byte) error {
	length := uint16(binary.Size(fields) + len(payload))
	frame := binary.LittleEndian.AppendUint16([]byte{kind, slot}, length)
	frame, err := binary.Append(frame, binary.LittleEndian, fields)
	if err != nil {
		return err
	}
	_, err = w.conn.Write(append(frame, payload...))
	return err
}

// receive reads frames from the guest's driver until the connection ends, and has each transmitted by the Adapter in
// the frame's slot. The driver sends only one kind of frame, which holds a packet.
func (w *wire) receive() {
	for in := bufio.NewReader(w.conn); ; {
		slot, p, err := readPacket(in)
		if err != nil {
			return
		}
		if a := w.adapters[slot].Load(); a != nil {
			a.transmit(p)
		}
	}
}

func readPacket(in io.Reader) (slot uint8, p packet, err error) {
	var head struct {
		Kind, Slot uint8
		Length     uint16 // the length of the packet, with its header
		Header
	}
	if err := binary.Read(in, binary.LittleEndian, &head); err != nil {
		return 0, p, err
	}
	p = packet{head.Header, make([]byte, int(head.Length)-binary.Size(head.Header))}
	_, err = io.ReadFull(in, p.payload)
	return head.Slot, p, err
}

func (w *wire) close() { w.conn.Close() }
