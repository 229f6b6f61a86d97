package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// dial opens the way to the SA if a group needs it.
func (w *worker) dial() {
	size := w.survey.config.MaxOutstanding
	if w.pass == nil && size != w.windowSize {
		w.hangUp()
	}
	w.dialErr = nil
	if w.client != nil || !slices.ContainsFunc(w.groups, func(g *group) bool { return mcast.NeedsSA(w.facts(g), g.policy) }) {
		return
	}
	transport, err := w.agent.host.Dial(w.id)
	if err != nil {
		w.dialErr = fmt.Errorf("%w: %w", sa.ErrTransport, err)
		return
	}
	w.client, w.windowSize = sa.NewClient(transport, size, &w.meter), size
}

// hangUp abandons the pass under way, and closes the way to the SA.
func (w *worker) hangUp() {
	if w.pass != nil {
		w.pass.end(nil)
		<-w.pass.done
		w.pass = nil
	}
	if w.client != nil {
		w.client.Close()
		w.client = nil
	}
}

// forbidSets keeps the pass under way from acting on facts that have changed.
// It may still read, so that constant change cannot hide a silent SA.
func (w *worker) forbidSets() {
	if w.pass != nil {
		w.pass.forbidSets()
	}
}

// startPass asks about the groups that are due, in the background.
func (w *worker) startPass(ctx context.Context) {
	cfg := w.survey.config
	p := &pass{
		client: w.client,
		call:   sa.Call{To: w.address(), Timeout: cfg.SATimeout, Retries: cfg.SARetries},
		acts:   w.mode != checking,
		probe:  w.silent,

		questions: make([]question, 0, len(w.groups)),
	}
	for _, g := range w.groups {
		if g.due {
			g.due, g.asked = false, true
			p.questions = append(p.questions, question{w.facts(g), g.policy, g})
		}
	}
	// Were the same group always first, an SA that ignores it would hide the rest.
	q := p.questions
	first := rand.IntN(len(q))
	q[0], q[first] = q[first], q[0]

	w.pass, w.askAt = p, time.Time{}
	p.start(ctx)
}

func (w *worker) address() sa.Address {
	slot := slices.Index(w.detail.PKeys, sa.DefaultPKey)
	if slot < 0 {
		slot = max(slices.Index(w.detail.PKeys, sa.DefaultPKey.Base()), 0)
	}
	return sa.Address{
		LID: w.port.SMLID, SL: w.port.SMSL, QP: sa.DefaultQP, QKey: sa.DefaultQKey,
		PKeyIndex: uint16(slot), Prefix: w.port.GID.Prefix(),
	}
}

// finishPass waits for the pass, takes in its answers, and backs off if some are missing.
func (w *worker) finishPass(now time.Time) {
	p := w.pass
	<-p.done
	w.pass, w.lastPass = nil, now

	silent, broken := false, false
	for _, q := range p.questions {
		g, lost := q.group, unreachable(q.Answer.Err)
		silent = silent || lost
		broken = broken || errors.Is(q.Answer.Err, sa.ErrTransport)
		if !g.asked {
			continue
		}
		g.asked = false
		if g.due = g.due || lost || !q.answered(); q.answered() {
			g.answer, g.answered = q.Answer, p.began
			g.history.heard(q.Answer)
		}
	}
	if w.silent = silent; silent {
		w.askAt = now.Add(w.backoff.next(w.survey.config.Spread))
	} else if !p.probe {
		w.backoff = backoff{}
	}
	if broken {
		w.hangUp()
	}
}

func unreachable(err error) bool {
	return errors.Is(err, sa.ErrTimeout) || errors.Is(err, sa.ErrTransport)
}
