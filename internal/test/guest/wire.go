package guest

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"ipoib-agent/sa"
)

// The wire format of module/simhca.h, in the guest's byte order.
const (
	slots = 4

	framePort   = 0
	framePacket = 1
)

// A Port is what the guest's driver reports, in the codes of rdma/ib_verbs.h.
type Port struct {
	GID        sa.GID
	Alias      [8]byte // the GUID of the second GID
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
	NeedsGRH        bool
	Planes          uint8 // the ports of a second, management-only device; also read when the adapter is plugged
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

// A wire carries frames between the module and the adapters in its slots.
type wire struct {
	conn     net.Conn
	adapters [slots]atomic.Pointer[Adapter]
}

func newWire(conn net.Conn) *wire {
	w := &wire{conn: conn}
	go w.receive()
	return w
}

// connected yields the adapters that are in a slot.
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

// send is safe from any goroutine, since a frame is a single write.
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

// receive runs until the guest is gone. The module sends nothing but packets.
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
