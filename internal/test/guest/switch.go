package guest

import (
	"encoding/binary"
	"time"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const firstMulticastLID = 0xc000

// forward delivers a datagram to those of the guest's adapters on the same fabric that its destination LID addresses.
// It stands in for links and switches, since the simulator carries only management datagrams. The datagram is lost if
// the sending or the receiving port is not Active, or has too small an MTU. The P_Key and Q_Key are left for the
// receiving adapter to check.
func (a *Adapter) forward(p packet) {
	a.mu.Lock()
	if a.rewrite != nil {
		a.rewrite(&p.Header)
	}
	a.mu.Unlock()
	if !a.currentPort().carries(p) {
		return
	}
	for to := range a.machine.wire.connected {
		if to.fabric != a.fabric {
			continue
		}
		if port := to.currentPort(); port.carries(p) && (p.DLID == port.LID || to.getsMulticast(p.DLID)) {
			_ = a.machine.wire.sendPacket(to.slot, p) // if the guest is gone, the test's next command fails
		}
	}
}

func (port Port) carries(p packet) bool {
	return mcast.State(port.State) == mcast.Active && len(p.payload) <= port.MTU.Bytes()
}

// The parts of a subnet management packet (IBA volume 1, 14.2).
const (
	classDirectedRoute = 0x81
	permissiveLID      = 0xffff

	attrNodeInfo       = 0x0011
	attrMulticastTable = 0x001b

	nodeInfoLocalPort = 36
)

// getsMulticast reports whether the switch at the other end of the cable forwards a multicast LID to this port. It
// reads the switch's multicast forwarding table, which OpenSM writes from the memberships of the SA's groups.
func (a *Adapter) getsMulticast(lid uint16) bool {
	if lid < firstMulticastLID {
		return false
	}
	info, ok := a.askSwitch(attrNodeInfo, 0)
	if !ok {
		return false
	}
	// A block of the multicast forwarding table covers 32 LIDs. Each LID has a mask with one bit for each of 16 ports.
	port := uint32(info[nodeInfoLocalPort])
	entry := uint32(lid - firstMulticastLID)
	block, ok := a.askSwitch(attrMulticastTable, port/16<<28|entry/32)
	return ok && binary.BigEndian.Uint16(block[entry%32*2:])>>(port%16)&1 != 0
}

// askSwitch reads an attribute of the switch at the other end of the cable. Only the goroutine that runs wire.receive
// calls it, so at most one request is outstanding.
func (a *Adapter) askSwitch(attribute uint16, modifier uint32) (data []byte, ok bool) {
	// A Get by the directed route of one hop, out of port 1.
	smp := sa.MAD{1, classDirectedRoute, 1, byte(sa.MethodGet), 7: 1, 129: 1}
	binary.BigEndian.PutUint16(smp[16:], attribute)
	binary.BigEndian.PutUint32(smp[20:], modifier)
	binary.BigEndian.PutUint16(smp[32:], permissiveLID)
	binary.BigEndian.PutUint16(smp[34:], permissiveLID)
	if a.node.Write(&ibsim.Packet{DLID: permissiveLID, SLID: permissiveLID, MAD: smp}) != nil {
		return nil, false
	}
	for timeout := time.After(time.Second); ; {
		select {
		case <-timeout:
			return nil, false
		case reply := <-a.smpReplies:
			if [8]byte(reply.MAD[16:]) == [8]byte(smp[16:]) { // any other reply is a late one to an earlier question
				return reply.MAD[64:128], !reply.Undelivered
			}
		}
	}
}
