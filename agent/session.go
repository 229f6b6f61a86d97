package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// A session owns a port's SA client, and runs one round of SA requests (a pass) at a time on it.
type session struct {
	dial    func() (sa.Transport, error)
	dialect query.Dialect
	meter   sa.Meter

	client *sa.Client // nil while the port's umad device is closed
	window int        // the client's limit on outstanding requests
	pass   *pass      // the round of SA requests that is under way, or nil
}

// start begins a round of SA requests in the background, and first opens the port's umad device if that is closed. No
// Set is sent once inForce has ended, which it does at a reload of the configuration.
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

// ending returns a channel that is closed when the running round of SA requests is about to finish. It returns nil if
// none is running.
func (s *session) ending() <-chan struct{} {
	if s.pass == nil {
		return nil
	}
	return s.pass.ending
}

// finish waits until the running round of SA requests has ended, and returns it with the SA's answers.
func (s *session) finish() *pass {
	p := s.pass
	<-p.done
	s.pass = nil
	if p.asker != nil {
		s.dialect = p.asker.Learned()
	}
	for _, q := range p.questions {
		if errors.Is(q.Answer.Err, sa.ErrTransport) {
			s.close() // the next round of SA requests opens the umad device again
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

// portChanged closes the SA client, and forgets what was learned about the SA, such as whether it answers Get or
// GetTable, since the port may now have another SM.
func (s *session) portChanged() {
	s.close()
	s.dialect = s.dialect.InDoubt()
}

// close abandons any SA requests that are under way, and closes the port's umad device.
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
