// Package answers sends large HTTP responses to many clients, some of which never read, without letting those clients
// delay the others or use up memory.
//
// The options of promhttp cannot do that. With MaxRequestsInFlight, a few such clients
// lock Prometheus out. With CoalesceGather, one of them keeps everyone's metrics stale.
// With Timeout, each of them holds a copy of the answer.
package answers

import (
	"bytes"
	"context"
	"io"
	"sync"

	"golang.org/x/sync/singleflight"
)

// batchSize is how many bytes of responses fill a batch. A Pool counts its responses in batches, in the order in which
// it makes them, to bound their memory: a client that is still reading a response from before the two newest batches is
// cut off.
const batchSize = 16 << 20

// A Pool produces responses for clients, and limits the memory that responses take while they are being sent. The zero
// Pool is ready for use.
type Pool struct {
	making singleflight.Group

	mu                sync.Mutex
	current, previous *batch
}

type batch struct {
	size    int
	expired context.Context
	expire  context.CancelFunc
}

// An Answer is the complete body of a response, held in memory so that it can be sent to one or more clients.
type Answer struct {
	body    []byte
	expired context.Context
}

// Make calls write to produce a response, and returns that response. kind is a key that names the content. Callers that
// give the same key at the same time share one call of write, so many clients cost no more than one. Nothing is cached
// for later callers.
func (p *Pool) Make(kind string, write func(io.Writer) error) (Answer, error) {
	made, err, _ := p.making.Do(kind, func() (any, error) {
		var body bytes.Buffer
		err := write(&body)
		return Answer{body.Bytes(), p.admit(body.Cap())}, err
	})
	return made.(Answer), err
}

// admit adds the size of a new response to the current batch. It returns a context that ends when two newer batches
// have been started, so that the response must be freed.
func (p *Pool) admit(size int) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil || p.current.size >= batchSize {
		if p.previous != nil {
			p.previous.expire()
		}
		expired, expire := context.WithCancel(context.Background())
		p.previous = p.current
		p.current = &batch{expired: expired, expire: expire}
	}
	p.current.size += size
	return p.current.expired
}

// Send writes the answer to a client. If the client is still reading when the Pool needs the memory for newer answers,
// Send calls cutOff, which must end the write. Send returns no error, since a client that fails has gone and cannot be
// told.
func (a Answer) Send(client io.Writer, cutOff func()) {
	cut := make(chan struct{})
	stop := context.AfterFunc(a.expired, func() {
		defer close(cut)
		cutOff()
	})
	_, _ = client.Write(a.body)
	if !stop() {
		<-cut // wait for cutOff to finish, or it could hit the next use of the connection
	}
}
