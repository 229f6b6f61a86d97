package guest

import (
	"encoding/binary"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/sa"
)

// saGUID is the well-known address of the SA in a GRH: Linux's IB_SA_WELL_KNOWN_GUID.
const saGUID = 0x0200000000000002

// transmit sends on a packet that the guest has sent through this adapter. Management datagrams go to the simulator,
// and all other packets to the guest's other adapters.
func (a *Adapter) transmit(p packet) {
	if p.DestQP != sa.DefaultQP {
		a.forward(p)
		return
	}
	var mad sa.MAD
	copy(mad[:], p.payload)
	if isRMPPControl(&mad) {
		a.deliver(a.tables.acknowledge(&mad)...)
		return
	}
	if a.ending.Load() {
		a.deliver(ibsim.Packet{SLID: p.DLID, SrcQP: p.DestQP, MAD: refusal(mad)})
		return
	}
	a.mu.Lock()
	port := a.port
	lost := a.lost
	a.sent = append(a.sent, mad)
	a.mu.Unlock()

	// Drop the request if the test has asked for its loss. Also drop what the port of a real SA would, since the
	// simulator checks only the LID: a wrong P_Key or Q_Key, or a missing or wrong GRH where one is required.
	m, err := sa.Decode(mad[:])
	switch {
	case err == nil && lost != nil && lost(m):
	case p.PKey.Full() != sa.DefaultPKey || p.QKey != sa.DefaultQKey:
	case port.NeedsGRH && p.DGID != sa.NewGID(port.GID.Prefix(), saGUID):
	default:
		_ = a.node.Write(&ibsim.Packet{DLID: p.DLID, DestQP: p.DestQP, SrcQP: p.SrcQP, MAD: mad}) // datagrams may be lost
	}
}

// refusal returns an answer with the status "invalid request", to give to the guest in place of the SA's answer. It is
// used at the end of a test, when the SM may be gone already: without an answer, the kernel would try for 16 s to leave
// its groups.
func refusal(request sa.MAD) sa.MAD {
	const (
		methodOffset = 3
		statusOffset = 4
		isResponse   = 0x80
	)
	answer := request
	if answer[methodOffset] == byte(sa.MethodSet) {
		answer[methodOffset] = byte(sa.MethodGet)
	}
	answer[methodOffset] |= isResponse
	binary.BigEndian.PutUint16(answer[statusOffset:], uint16(sa.StatusInvalid))
	return answer
}

// receive reads packets from the simulator until the node is closed. It passes the replies of the switch to askSwitch,
// and other management datagrams to the guest.
func (a *Adapter) receive() {
	for {
		in, err := a.node.Read()
		if err != nil {
			return
		}
		// The simulator writes its own mark into the top 16 bits of the transaction ID. Clear it, since the guest's
		// kernel uses the ID's top half to find the MAD agent that sent the request.
		clear(in.MAD[8:10])

		switch {
		case in.MAD[1] == classDirectedRoute:
			select {
			case a.smpReplies <- in:
			default: // the channel is full, since askSwitch no longer waits for a reply
			}
		case in.Undelivered: // drop it: a real fabric reports no loss, so the kernel must time out
		case isRMPP(&in.MAD):
			a.deliver(a.tables.add(in)...)
		default:
			a.deliver(in)
		}
	}
}

// deliver passes management datagrams to the guest.
func (a *Adapter) deliver(packets ...ibsim.Packet) {
	for _, in := range packets {
		header := Header{SrcQP: in.SrcQP, DestQP: sa.DefaultQP, QKey: sa.DefaultQKey, SLID: in.SLID, PKey: sa.DefaultPKey}
		// If the guest is gone, the test's next command fails.
		_ = a.machine.wire.sendPacket(a.slot, packet{header, in.MAD[:]})
	}
}
