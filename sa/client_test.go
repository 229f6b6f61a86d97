package sa

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A peer is a Transport whose other end is the test.
type peer struct {
	*Client
	meter    Meter
	requests chan request
	incoming chan datagram
}

type request struct {
	Message
	to Address
}

type datagram struct {
	bytes []byte
	err   error
}

type peerTransport struct{ *peer }

func (p peerTransport) Send(to Address, mad *MAD, _ time.Duration) error {
	m, err := Decode(mad[:])
	p.requests <- request{m, to}
	return err
}

func (p peerTransport) Receive(mad *MAD) (int, error) {
	d := <-p.incoming
	return copy(mad[:], d.bytes), d.err
}

func (p peerTransport) Close() error {
	p.incoming <- datagram{err: io.EOF}
	return nil
}

func withPeer(t *testing.T, window int, test func(*testing.T, *peer)) {
	synctest.Test(t, func(t *testing.T) {
		p := &peer{requests: make(chan request, 100), incoming: make(chan datagram, 100)}
		p.Client = NewClient(peerTransport{p}, window, &p.meter)
		defer p.Close()
		test(t, p)
	})
}

var call = Call{To: Address{LID: 1, QP: DefaultQP}, Timeout: time.Second, Retries: 2}

// get asks about group n in the background.
func (p *peer) get(ctx context.Context, n byte) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := p.Get(ctx, call, Member{MGID: GID{n}}, MaskMGID)
		done <- err
	}()
	synctest.Wait()
	return done
}

// answer echoes a request, with the top of its ID overwritten as the kernel does.
func (r request) answer(status Status) []byte {
	r.Method, r.Status, r.TID = MethodResponse, status, r.TID|0xbeef<<32
	mad := r.Encode()
	return mad[:]
}

func (p *peer) deliver(b []byte) {
	p.incoming <- datagram{bytes: b}
	synctest.Wait()
}

func wantError(t *testing.T, done <-chan error, want error) {
	t.Helper()
	if err := <-done; !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestAnswersAreMatchedOutOfOrder(t *testing.T) {
	withPeer(t, 4, func(t *testing.T, p *peer) {
		a, b := p.get(t.Context(), 1), p.get(t.Context(), 2)
		first, second := <-p.requests, <-p.requests
		p.deliver(second.answer(StatusNoRecords))
		p.deliver(first.answer(0))
		wantError(t, a, nil)
		wantError(t, b, StatusNoRecords)
		if c := p.meter.Read(); c.Gets[ResultOK] != 1 || c.Gets[ResultNoRecords] != 1 || len(p.requests) != 0 {
			t.Errorf("counts are %+v, with %d more requests", c, len(p.requests))
		}
	})
}

func TestSilenceIsRetriedUnderNewIDs(t *testing.T) {
	withPeer(t, 4, func(t *testing.T, p *peer) {
		wantError(t, p.get(t.Context(), 1), ErrTimeout)
		ids := map[uint64]bool{}
		for len(p.requests) > 0 {
			ids[(<-p.requests).TID] = true
		}
		if c := p.meter.Read(); len(ids) != 3 || c.Gets[ResultTimeout] != 3 || c.Outstanding != 0 {
			t.Errorf("%d IDs were used; counts are %+v", len(ids), c)
		}
	})
}

func TestStraysAreCountedAndDropped(t *testing.T) {
	withPeer(t, 4, func(t *testing.T, p *peer) {
		done := p.get(t.Context(), 1)
		expired, current := <-p.requests, <-p.requests
		otherClass, otherID, otherAttribute := current.answer(0), current, current
		otherClass[1] = 4
		otherID.TID += 1000
		otherAttribute.Attribute = AttrPortInfo
		echo := current.Encode()
		for _, stray := range [][]byte{
			nil, current.answer(0)[:80], expired.answer(0),
			otherClass, otherID.answer(0), otherAttribute.answer(0), echo[:],
		} {
			p.deliver(stray)
		}
		p.deliver(current.answer(StatusInvalid))
		p.deliver(current.answer(0))
		wantError(t, done, StatusInvalid)
		if got, want := p.meter.Read().Dropped, [...]uint64{DropForeign: 4, DropShort: 2, DropLate: 1, DropDuplicate: 1}; got != want {
			t.Errorf("dropped %v, want %v", got, want)
		}
	})
}

func TestRecordOfAnotherGroupIsAnError(t *testing.T) {
	withPeer(t, 4, func(t *testing.T, p *peer) {
		done := p.get(t.Context(), 1)
		r := <-p.requests
		r.Data[0] = 2
		p.deliver(r.answer(0))
		if <-done == nil {
			t.Error("it was accepted")
		}
	})
}

func TestWindowIsBoundedAndVisible(t *testing.T) {
	withPeer(t, 2, func(t *testing.T, p *peer) {
		ctx, cancel := context.WithCancel(t.Context())
		abandoned := p.get(ctx, 0)
		waiting := []<-chan error{p.get(t.Context(), 1), p.get(t.Context(), 2), p.get(t.Context(), 3)}
		cancel()
		wantError(t, abandoned, context.Canceled)
		// The SA still has the abandoned request, so its slot stays taken.
		if c := p.meter.Read(); c.Outstanding != 2 || c.Queued != 2 || len(p.requests) != 2 {
			t.Fatalf("counts are %+v, with %d requests sent", c, len(p.requests))
		}
		for range 4 {
			p.deliver((<-p.requests).answer(0))
		}
		for _, done := range waiting {
			wantError(t, done, nil)
		}
	})
}

func TestRedirects(t *testing.T) {
	redirect := func(r request, lid uint16) []byte {
		r.Attribute, r.Data = AttrClassPortInfo, Data{25: 0x30, 35: 9, 39: 7}
		binary.BigEndian.PutUint16(r.Data[28:], lid)
		return r.answer(StatusRedirect)
	}
	withPeer(t, 4, func(t *testing.T, p *peer) {
		followed := p.get(t.Context(), 1)
		p.deliver(redirect(<-p.requests, 5))
		r := <-p.requests
		if want := (Address{LID: 5, SL: 3, QP: 9, QKey: 7}); r.to != want {
			t.Errorf("asked %+v, want %+v", r.to, want)
		}
		p.deliver(r.answer(0))
		wantError(t, followed, nil)

		nowhere := p.get(t.Context(), 1)
		p.deliver(redirect(<-p.requests, 0))
		wantError(t, nowhere, StatusRedirect)

		endless := p.get(t.Context(), 1)
		for range maxRedirects + 1 {
			p.deliver(redirect(<-p.requests, 5))
		}
		wantError(t, endless, StatusRedirect)
	})
}

func TestUndeliveredRequestIsRetriedAtOnce(t *testing.T) {
	withPeer(t, 4, func(t *testing.T, p *peer) {
		done := p.get(t.Context(), 1)
		p.incoming <- datagram{(<-p.requests).answer(0)[:headerSize], ErrUndelivered}
		synctest.Wait()
		if len(p.requests) != 1 {
			t.Fatalf("%d requests followed", len(p.requests))
		}
		p.deliver((<-p.requests).answer(0))
		wantError(t, done, nil)
	})
}

func TestDeadTransportFailsAllRequests(t *testing.T) {
	withPeer(t, 1, func(t *testing.T, p *peer) {
		sent, queued := p.get(t.Context(), 1), p.get(t.Context(), 2)
		p.incoming <- datagram{err: io.ErrClosedPipe}
		wantError(t, sent, io.ErrClosedPipe)
		wantError(t, queued, ErrTransport)
		wantError(t, p.get(t.Context(), 3), ErrTransport)
	})
}
