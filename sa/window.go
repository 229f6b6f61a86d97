package sa

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"ipoib-agent/internal/ib/rmpp"
)

// A window tracks the requests that await an answer from the SA, limits their number, and matches answers to them.
//
// Each attempt has a transaction ID of its own, because the kernel refuses to repeat one that is outstanding. Only the
// low 32 bits of the ID are compared: the kernel and ibsim both overwrite the high bits, to route the answer.
type window struct {
	transport Transport
	meter     *Meter
	slots     chan struct{}
	stopped   chan struct{} // is closed when receive returns

	mu      sync.Mutex
	lastID  uint32
	pending map[uint32]*attempt
	recent  [64]ending // how the last attempts ended, to tell a late answer from a repeated one
	failure error
}

// An attempt is one transmission of a request to the SA, and collects its answer. Each retry is a new attempt.
type attempt struct {
	method    Method
	attribute Attribute
	sent      time.Time
	timer     *time.Timer

	done   chan struct{} // is closed when answer and err have been set
	answer reply
	err    error
}

// A reply is the SA's whole answer to one request.
type reply struct {
	Message
	table table // is filled only for a GetTable
}

// An ending records how a recent request to the SA ended, so that a further answer to it can be counted as late or as a
// duplicate.
type ending struct {
	id uint32
	// next is the reason under which a further answer to this attempt is counted when it is dropped.
	next Drop
}

func openWindow(t Transport, size int, meter *Meter) *window {
	w := &window{
		transport: t,
		meter:     meter,
		slots:     make(chan struct{}, size),
		stopped:   make(chan struct{}),
		lastID:    rand.Uint32(), // start at random, so that answers meant for an earlier process match no request
		pending:   make(map[uint32]*attempt),
	}
	go w.receive()
	return w
}

func (w *window) close() error {
	err := w.transport.Close()
	<-w.stopped
	return err
}

// exchange sends a request once, and waits for its answer. If ctx ends first, the request still counts towards the
// limit of outstanding requests until it is answered or times out, since the SA still has it.
func (w *window) exchange(ctx context.Context, call Call, request Message) (reply, error) {
	if err := w.acquire(ctx, call.Until); err != nil {
		return reply{}, err
	}
	if call.Pace != nil {
		if err := call.Pace.Wait(ctx); err != nil {
			<-w.slots
			return reply{}, err
		}
	}
	a := &attempt{method: request.Method, attribute: request.Attribute, sent: time.Now(), done: make(chan struct{})}

	w.mu.Lock()
	if err := w.failure; err != nil {
		w.mu.Unlock()
		<-w.slots
		return reply{}, err
	}
	w.lastID++
	id := w.lastID
	w.pending[id] = a
	w.meter.sent()
	a.timer = time.AfterFunc(call.Timeout, func() { w.fail(id, ErrTimeout) })
	w.mu.Unlock()

	request.TID = uint64(id)
	mad := request.Encode()
	binary.BigEndian.PutUint64(mad[keyOffset:], call.Key)
	if err := w.transport.Send(call.To, &mad, call.Timeout); err != nil {
		w.fail(id, fmt.Errorf("%w: %w", ErrTransport, err))
	}
	select {
	case <-a.done:
		return a.answer, a.err
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// acquire waits until the number of outstanding requests is below the limit, and counts one more.
func (w *window) acquire(ctx context.Context, until <-chan struct{}) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-until:
		return context.Canceled
	default:
	}
	select {
	case w.slots <- struct{}{}:
		return nil
	default:
	}
	w.meter.queued(+1)
	defer w.meter.queued(-1)
	select {
	case w.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-until:
		return context.Canceled
	}
}

func (w *window) receive() {
	defer close(w.stopped)
	var mad MAD
	for {
		n, err := w.transport.Receive(&mad)
		switch {
		case err == nil:
			w.match(mad[:n])
		case errors.Is(err, ErrUndelivered):
			if n >= headerSize {
				w.fail(binary.BigEndian.Uint32(mad[12:]), ErrTimeout)
			}
		default:
			w.failAll(fmt.Errorf("%w: %w", ErrTransport, err))
			return
		}
	}
}

// match gives the received datagram b to the outstanding request that it answers. If there is none, it drops b, and
// counts the reason in the Meter.
func (w *window) match(b []byte) {
	m, err := Decode(b)
	if errors.Is(err, errShort) {
		w.meter.dropped(DropShort)
		return
	}
	if err != nil || m.Method != MethodResponse && m.Method != MethodTableResponse {
		w.meter.dropped(DropForeign)
		return
	}
	id := uint32(m.TID)

	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.pending[id]
	last := w.recent[id%uint32(len(w.recent))]
	switch {
	case a != nil && a.accepts(&m):
		if a.take(&m, b) {
			w.end(id, a, DropDuplicate)
		}
	case rmpp.Continues(b):
		// This is a later segment of a table that nobody waits for. The table was counted as dropped at its first
		// segment.
	case a == nil && last.id == id:
		w.meter.dropped(last.next)
	default:
		w.meter.dropped(DropForeign)
	}
}

// accepts reports whether m is the kind of answer that the request calls for.
func (a *attempt) accepts(m *Message) bool {
	if m.Status != 0 {
		return m.Attribute == a.attribute || m.Status == StatusRedirect
	}
	return m.Attribute == a.attribute && (m.Method == MethodTableResponse) == (a.method == MethodGetTable)
}

// take adds the received datagram b, which decodes to m, to the attempt's answer. It reports whether the attempt is
// over, which for a GetTable is only when the table is whole or has failed.
func (a *attempt) take(m *Message, b []byte) bool {
	a.answer.Message = *m
	if a.method != MethodGetTable {
		return true
	}
	if m.Status != 0 {
		// An error status after some records means that the SA broke the table off. That must be an error, since the
		// status "no records" would otherwise be taken for an empty table.
		if len(a.answer.table.Data) > 0 {
			a.err = fmt.Errorf("%w: the SA broke it off: %s", ErrBadTable, m.Status.Error())
		}
		return true
	}
	whole, err := a.answer.table.add(b)
	if errors.Is(err, rmpp.ErrRepeated) {
		return false
	}
	if whole && len(a.answer.table.Data) == 0 {
		a.answer.Status = StatusNoRecords // report an empty table with the status that a Get would have got
	}
	a.err = err
	return whole || err != nil
}

func (w *window) fail(id uint32, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a := w.pending[id]; a != nil {
		a.err = err
		w.end(id, a, DropLate)
	}
}

func (w *window) failAll(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure = err
	for id, a := range w.pending {
		a.err = err
		w.end(id, a, DropLate)
	}
}

// end removes an attempt from the outstanding requests, counts its result, and wakes the caller that waits for it. A
// further answer to the attempt will be dropped for the reason next. The caller of end holds mu.
func (w *window) end(id uint32, a *attempt, next Drop) {
	a.timer.Stop()
	delete(w.pending, id)
	w.recent[id%uint32(len(w.recent))] = ending{id, next}
	w.meter.ended(a.method, a.result())
	if a.err == nil {
		w.meter.answered(time.Since(a.sent))
	}
	<-w.slots
	close(a.done)
}

func (a *attempt) result() Result {
	status := a.answer.Status
	switch {
	case errors.Is(a.err, ErrTimeout):
		return ResultTimeout
	case a.err != nil, status&0xff != 0: // busy, redirected or not understood
		return ResultError
	case status == StatusNoRecords:
		return ResultNoRecords
	case status != 0:
		return ResultRejected
	default:
		return ResultOK
	}
}
