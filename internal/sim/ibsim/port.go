package ibsim

import (
	"encoding/binary"
	"errors"
	"time"

	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// PortInfo is the simulated port as the SM has configured it.
type PortInfo struct {
	GID        sa.GID
	LID, SMLID uint16
	SMSL       uint8
	State      uint8 // 1 Down, 2 Init, 3 Armed, 4 Active
	PhysState  uint8 // 2 Polling, 3 Disabled, 5 LinkUp
	Link       rate.Link
}

// PortInfo reads the port's state.
func (n *Node) PortInfo() (PortInfo, error) {
	node, err := n.control(ctlNodeInfo, [64]byte{})
	if err != nil {
		return PortInfo{}, err
	}
	port, err := n.control(ctlPortInfo, [64]byte{})
	if err != nil {
		return PortInfo{}, err
	}
	info := portinfo.Decode(port[:])
	// In ibsim, a port's GUID is the node's GUID plus the port number, which is 1 here.
	guid := sa.GUID(binary.BigEndian.Uint64(node[12:])) + 1
	gid := sa.NewGID(info.Prefix, guid)
	return PortInfo{gid, info.LID, info.SMLID, info.SMSL, info.State, info.PhysState, info.Link()}, nil
}

// PKeys returns the first 32 slots of the port's P_Key table.
func (n *Node) PKeys() ([]sa.PKey, error) {
	block, err := n.control(ctlPKeys, [64]byte{})
	return pkeyBlock(block[:]), err
}

// morePKeys returns slots 32 to 63 of the port's P_Key table, which only a subnet management packet can read. It uses a
// second connection to the simulator, so that the reply does not reach the SA client.
func (n *Node) morePKeys() ([]sa.PKey, error) {
	second, err := Attach(n.socket, n.name)
	if err != nil {
		return nil, err
	}
	defer second.Close()

	// A directed-route Get of zero hops, for block 1 of attribute P_KeyTable.
	smp := sa.MAD{1, 0x81, 1, byte(sa.MethodGet), 17: 0x16, 23: 1, 32: 0xff, 0xff, 0xff, 0xff}
	if err := second.Write(&Packet{DLID: 0xffff, SLID: 0xffff, MAD: smp}); err != nil {
		return nil, err
	}
	if err := second.data.SetReadDeadline(time.Now().Add(ctlTimeout)); err != nil {
		return nil, err
	}
	for {
		reply, err := second.Read()
		switch {
		case err != nil:
			return nil, err
		case reply.Undelivered:
			return nil, errors.New("the port did not return its P_Key table")
		case reply.MAD[1] == smp[1]:
			// Only a packet of the request's management class is the reply. Any other packet was meant for an earlier
			// client that had the same slot in the simulator, and is skipped.
			return pkeyBlock(reply.MAD[64:128]), nil
		}
	}
}

func pkeyBlock(b []byte) []sa.PKey {
	keys := make([]sa.PKey, len(b)/2)
	for i := range keys {
		keys[i] = sa.PKey(binary.BigEndian.Uint16(b[2*i:]))
	}
	return keys
}
