package lab

import (
	"errors"
	"time"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Client sends requests to the SA from one node of the simulated fabric.
type Client struct {
	*sa.Client
	Call sa.Call
	Port ibsim.PortInfo
	node *ibsim.Node
}

// Dial returns a Client that is attached to a node of the simulator. The simulator accepts only ten clients at a time,
// so close the Client after use.
func (f *Fabric) Dial(node string) *Client {
	f.tb.Helper()
	n, err := ibsim.Attach(f.Socket, node)
	must(f.tb, err)
	port, err := n.PortInfo()
	must(f.tb, err)
	transport, err := n.Transport()
	must(f.tb, err)
	to := sa.Address{LID: port.SMLID, QP: sa.DefaultQP, QKey: sa.DefaultQKey}
	return &Client{
		Client: sa.NewClient(transport, 16, new(sa.Meter)),
		Call:   sa.Call{To: to, Timeout: 5 * time.Second, Retries: 10},
		Port:   port,
		node:   n,
	}
}

// Close detaches from the node.
func (c *Client) Close() {
	c.Client.Close()
	c.node.Close()
}

// JoinMask is the component mask that Linux sends when it joins a group.
const JoinMask = sa.MaskMGID | sa.MaskPortGID | sa.MaskPKey | sa.MaskJoinState

// JoinRecord is the record with which a port joins or leaves a broadcast group.
func (c *Client) JoinRecord(port sa.GUID, pkey sa.PKey) sa.Member {
	return sa.Member{
		MGID:      mcast.BroadcastMGID(pkey),
		PortGID:   sa.NewGID(c.Port.GID.Prefix(), port),
		PKey:      pkey,
		JoinState: sa.FullMember,
	}
}

// Leave takes a node's port out of a group that it joined itself, as Linux does when the interface goes down. It builds
// the Delete request itself, since package sa cannot send one.
func (f *Fabric) Leave(node string, pkey sa.PKey) {
	f.tb.Helper()
	const methodDelete = 0x15
	c := f.Dial(node)
	defer c.Close()
	record := c.JoinRecord(c.Port.GID.GUID(), pkey)
	request := sa.Message{Method: methodDelete, Attribute: sa.AttrMember, Mask: JoinMask, Data: record.Encode()}
	packet := ibsim.Packet{DLID: c.Call.To.LID, DestQP: sa.DefaultQP, SrcQP: sa.DefaultQP, MAD: request.Encode()}
	must(f.tb, c.node.Write(&packet))
	Eventually(f.tb, node+" to leave", func() bool {
		_, err := c.Get(f.tb.Context(), c.Call, record, sa.MaskMGID|sa.MaskPortGID)
		return errors.Is(err, sa.StatusNoRecords)
	})
}
