package query

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// A pacer limits how many requests a Conn sends to the SA per second. Retries count as requests.
type pacer struct{ limiter *rate.Limiter }

func newPacer(perSecond int) pacer {
	// A timer is too coarse to space thousands of requests a second, so they are sent in small bursts. The rate is
	// lowered by the size of one burst, so that no second has more than perSecond requests.
	burst := max(perSecond/250, 1)
	return pacer{rate.NewLimiter(rate.Limit(perSecond-burst), burst)}
}

// Wait waits until the next request may be sent. It does not call the limiter's own Wait, because that fails at
// once, before the context has ended, if the wait would pass the context's deadline.
func (p pacer) Wait(ctx context.Context) error {
	delay := p.limiter.Reserve().Delay()
	if delay == 0 {
		return nil
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
