package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// A session owns a port's way to the SA, and runs one pass at a time on it.
type session struct {
	dial    func() (sa.Transport, error)
	dialect query.Dialect
	meter   sa.Meter

	client *sa.Client // nil while closed
	window int        // the client's limit on outstanding requests
	pass   *pass      // nil unless one is under way
}

// start begins a pass in the background, and dials first if need be. The pass
// sends no Set once inForce has ended.
func (s *session) start(ctx, inForce context.Context, p *pass, window int) {
	if window != s.window {
		s.close()
	}
	s.pass = p
	p.began = time.Now()
	if s.client == nil {
		transport, err := s.dial()
		if err != nil {
			p.fail(fmt.Errorf("%w: %w", sa.ErrTransport, err))
			return
		}
		s.client = sa.NewClient(transport, window, &s.meter)
		s.window = window
	}
	p.start(ctx, inForce, query.NewAsker(s.client, &p.questions[0].Port, s.dialect))
}

// ending returns a channel that is closed once the pass under way is about to finish.
func (s *session) ending() <-chan struct{} {
	if s.pass == nil {
		return nil
	}
	return s.pass.ending
}

// finish waits for the pass, and returns it with its answers.
func (s *session) finish() *pass {
	p := s.pass
	<-p.done
	s.pass = nil
	if p.asker != nil {
		s.dialect = p.asker.Learned()
	}
	for _, q := range p.questions {
		if errors.Is(q.Answer.Err, sa.ErrTransport) {
			s.close() // the next pass dials again
		}
	}
	return p
}

// forbidSets stops the running pass from sending any more Sets, since the facts on which it began have changed. The
// pass may still send queries, so that a silent SA is noticed even if the facts keep changing.
func (s *session) forbidSets() {
	if s.pass != nil {
		s.pass.forbidSets()
	}
}

// portChanged starts afresh, since the port may now have another SM.
func (s *session) portChanged() {
	s.close()
	s.dialect = s.dialect.InDoubt()
}

// close abandons the pass under way, and closes the way to the SA.
func (s *session) close() {
	if s.pass != nil {
		s.pass.end(nil)
		<-s.pass.done
		s.pass = nil
	}
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}
