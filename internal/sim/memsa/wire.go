package memsa

import (
	"net"
	"sync"
	"time"

	"ipoib-agent/internal/ib/rmpp"
	"ipoib-agent/sa"
)

// An Exchange is a request on its way to the SA.
type Exchange struct {
	From    *Port
	To      sa.Address
	Request sa.Message

	back *transport
}

// Tap makes the fabric call wire with every request to the SA. That function may watch the request, lose it, delay it
// or answer in the SA's place. To let the request through as usual, it calls Exchange.Answer.
func (f *Fabric) Tap(wire func(Exchange)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wire = wire
}

// Answer has the simulated SA carry out the request, and delivers the answer to the sender. Nothing is delivered if the
// sender's port is not Active, or if no SM runs at the request's destination LID.
func (x Exchange) Answer() {
	if x.Request.Method == sa.MethodGetTable && !namesGroup(x.Request) {
		x.answerTable()
	} else if answer, heard := x.Serve(); heard {
		x.Reply(answer)
	}
}

// Serve has the SA carry out the request, and returns the answer without delivering it. heard is false if the request
// does not reach an SA. A GetTable that names one group is served like a Get of that group. Other tables do not fit in
// a Message, so only Answer serves them.
func (x Exchange) Serve() (answer sa.Message, heard bool) {
	f := x.From.host.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if !x.heard() {
		return answer, false
	}
	if x.Request.Method == sa.MethodGetTable && namesGroup(x.Request) {
		x.Request.Method = sa.MethodGet
	}
	answer = f.serve(x.From, x.Request)
	// A port is told nothing of a partition that it is not in.
	if x.Request.Attribute == sa.AttrMember && x.Request.Method == sa.MethodGet && answer.Status == 0 &&
		!x.From.inPartition(answer.Data.Member().PKey) {
		answer.Status, answer.Data = sa.StatusNoRecords, sa.Data{}
	}
	return answer, true
}

// heard reports whether the request reaches the SA: the sender's port is Active, and an SM runs at the request's
// destination LID. The caller holds mu.
func (x Exchange) heard() bool {
	f := x.From.host.fabric
	return x.From.active() && f.smLID != 0 && x.To.LID == f.smLID
}

func namesGroup(m sa.Message) bool { return m.Attribute == sa.AttrMember && m.Mask&sa.MaskMGID != 0 }

// Reply delivers a message to the sender of the request. If the request was a GetTable, an MCMemberRecord is sent as a
// table with one record, and the status "no records" as an empty table.
func (x Exchange) Reply(m sa.Message) {
	table := x.Request.Method == sa.MethodGetTable && m.Attribute == sa.AttrMember && m.TID == x.Request.TID
	switch {
	case table && m.Status == 0:
		x.ReplyMembers(m.Data.Member())
	case table && m.Status == sa.StatusNoRecords:
		x.ReplyMembers()
	default:
		x.back.deliver(m.Encode())
	}
}

// ReplyMembers answers a GetTable with these records.
func (x Exchange) ReplyMembers(members ...sa.Member) {
	var records []sa.Data
	for _, m := range members {
		records = append(records, m.Encode())
	}
	x.replyTable(records)
}

func (x Exchange) replyTable(records []sa.Data) {
	const attributeOffset = 45
	stride := strides[x.Request.Attribute]
	header := (&sa.Message{Method: sa.MethodTableResponse, TID: x.Request.TID, Attribute: x.Request.Attribute}).Encode()
	header[attributeOffset] = byte(stride / 8)
	answer := header[:rmpp.HeaderSize]
	for _, record := range records {
		answer = append(answer, record[:stride]...)
	}
	var segment [len(sa.MAD{})]byte
	for table := rmpp.Split(answer); table.Next(&segment); {
		x.back.deliver(segment)
	}
}

type transport struct {
	port *Port

	mu      sync.Mutex
	arrived sync.Cond
	queue   []sa.MAD
	closed  bool
}

func newTransport(p *Port) *transport {
	t := &transport{port: p}
	t.arrived.L = &t.mu
	return t
}

func (t *transport) deliver(mad sa.MAD) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue = append(t.queue, mad)
	t.arrived.Signal()
}

func (t *transport) Send(to sa.Address, mad *sa.MAD, _ time.Duration) error {
	request, err := sa.Decode(mad[:])
	if err != nil {
		return err
	}
	f := t.port.host.fabric
	f.mu.Lock()
	wire := f.wire
	f.mu.Unlock()
	wire(Exchange{t.port, to, request, t})
	return nil
}

func (t *transport) Receive(mad *sa.MAD) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.queue) == 0 && !t.closed {
		t.arrived.Wait()
	}
	if t.closed {
		return 0, net.ErrClosed
	}
	*mad, t.queue = t.queue[0], t.queue[1:]
	return len(mad), nil
}

func (t *transport) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.arrived.Signal()
	return nil
}
