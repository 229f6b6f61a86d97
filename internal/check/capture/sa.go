package capture

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A conversation is the record of all requests that one port sent to the SA, and of the answers or errors that it got.
type conversation struct {
	Problem *mcast.Problem `json:"problem,omitempty"` // why the umad device could not be opened
	// Failure is the text of the error, if any, that ended sending to the SA or receiving from it.
	Failure   string     `json:"failure,omitempty"`
	Exchanges []exchange `json:"exchanges,omitempty"`
}

// An exchange is one attempt at a request, with the datagrams that answered it. It has no answers if the SA was
// silent, and several if the answer was a table in several segments.
type exchange struct {
	LID     uint16     `json:"lid"`
	Request datagram   `json:"request"`
	Answers []datagram `json:"answers,omitempty"`
}

// A datagram is a saved MAD. Its transaction ID and the secret keys in it (the SM_Key, and the M_Key of a
// PortInfoRecord) are set to zero.
type datagram []byte

// The offsets of some fields in a MAD (IBA volume 1, 15.2.1).
const (
	tidAt       = 8
	attributeAt = 16
	smKeyAt     = 36
	mKeyAt      = 60 // only a PortInfoRecord has this field
)

func newDatagram(b []byte) datagram {
	var mad sa.MAD
	copy(mad[:], b)
	clear(mad[tidAt:][:8])
	clear(mad[smKeyAt:][:8])
	if sa.Attribute(binary.BigEndian.Uint16(mad[attributeAt:])) == sa.AttrPortInfo {
		// An SA that treats every request as trusted returns the port's secret M_Key, which must not be saved.
		clear(mad[mKeyAt:][:8])
	}
	return mad[:len(b)]
}

func (d datagram) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d), nil }

func (d *datagram) UnmarshalText(text []byte) (err error) {
	*d, err = hex.AppendDecode(nil, text)
	if err == nil && len(*d) > len(sa.MAD{}) {
		return fmt.Errorf("a datagram has %d bytes", len(*d))
	}
	return err
}

// transactionID returns the low 32 bits of a MAD's transaction ID. The kernel overwrites the high 32 bits.
func transactionID(mad *sa.MAD) uint32 { return binary.BigEndian.Uint32(mad[tidAt+4:]) }

// recordedSA wraps an agent.Host so that its requests to the SA, and the SA's answers, are saved in a Capture.
type recordedSA struct {
	agent.Host
	capture *Capture
}

func (h recordedSA) Dial(id mcast.PortID) (sa.Transport, error) {
	transport, err := h.Host.Dial(id)
	r := &recorder{Transport: transport, mu: &h.capture.mu, heard: new(conversation), sent: make(map[uint32]request)}
	if err != nil && !errors.As(err, &r.heard.Problem) {
		r.heard.Failure = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h.capture.SA[id.String()] = r.heard
	if err != nil {
		return nil, err
	}
	return r, nil
}

type recorder struct {
	sa.Transport

	mu     *sync.Mutex
	heard  *conversation
	sent   map[uint32]request
	closed bool
}

type request struct {
	exchange int
	deadline time.Time // an answer after this time is not saved, since the check has ignored it
}

func (r *recorder) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	r.mu.Lock()
	r.sent[transactionID(mad)] = request{len(r.heard.Exchanges), time.Now().Add(timeout)}
	r.heard.Exchanges = append(r.heard.Exchanges, exchange{LID: to.LID, Request: newDatagram(mad[:])})
	r.mu.Unlock()
	return r.noteFailure(r.Transport.Send(to, mad, timeout))
}

func (r *recorder) Receive(mad *sa.MAD) (int, error) {
	n, err := r.Transport.Receive(mad)
	if err != nil {
		return n, r.noteFailure(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if request := r.sent[transactionID(mad)]; time.Now().Before(request.deadline) {
		e := &r.heard.Exchanges[request.exchange]
		e.Answers = append(e.Answers, newDatagram(mad[:n]))
	}
	return n, nil
}

func (r *recorder) noteFailure(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && !errors.Is(err, sa.ErrUndelivered) && !r.closed {
		r.heard.Failure = err.Error()
	}
	return err
}

func (r *recorder) Close() error {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	return r.Transport.Close()
}

// replayedSA wraps an agent.Host so that its requests to the SA are not sent, but get the answers saved in a Capture.
type replayedSA struct {
	agent.Host
	capture *Capture
}

func (h replayedSA) Dial(id mcast.PortID) (sa.Transport, error) {
	saved := h.capture.SA[id.String()]
	switch {
	case saved == nil:
		return nil, errNotAsked
	case saved.Problem != nil:
		return nil, saved.Problem
	}
	p := &player{
		failure:    saved.Failure,
		tries:      make(map[string][]exchange),
		deliveries: make(chan delivery),
		closed:     make(chan struct{}),
	}
	for _, e := range saved.Exchanges {
		p.tries[string(e.Request)] = append(p.tries[string(e.Request)], e)
	}
	return p, nil
}

// A player takes the place of the SA in a replay. It finds the saved answer by the content of the request, so the
// requests may come in a different order than they were recorded. Identical requests get their saved answers in turn.
type player struct {
	failure    string
	deliveries chan delivery
	closed     chan struct{}

	mu    sync.Mutex
	tries map[string][]exchange // the saved exchanges that have not been replayed yet, by their request's bytes
}

type delivery struct {
	mad    sa.MAD
	length int
	err    error
}

func (p *player) Send(_ sa.Address, request *sa.MAD, _ time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var answers []datagram
	if key := string(newDatagram(request[:])); len(p.tries[key]) > 0 {
		answers = p.tries[key][0].Answers
		p.tries[key] = p.tries[key][1:]
	}
	if len(answers) == 0 && p.failure != "" {
		return errors.New(p.failure)
	}
	for _, answer := range answers {
		var mad sa.MAD
		copy(mad[:], answer)
		copy(mad[tidAt:], request[tidAt:][:8])
		p.deliver(delivery{mad, len(answer), nil})
	}
	// Nothing more will come for this request, so always end by reporting it as undelivered. After a complete answer
	// the client ignores that. After a missing or incomplete one, it keeps the replay from waiting for a time-out.
	p.deliver(delivery{*request, len(request), sa.ErrUndelivered})
	return nil
}

func (p *player) deliver(d delivery) {
	select {
	case p.deliveries <- d:
	case <-p.closed:
	}
}

func (p *player) Receive(mad *sa.MAD) (int, error) {
	select {
	case d := <-p.deliveries:
		*mad = d.mad
		return d.length, d.err
	case <-p.closed:
		return 0, net.ErrClosed
	}
}

func (p *player) Close() error {
	close(p.closed)
	return nil
}
