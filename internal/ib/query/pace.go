package query

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// A pacer holds all requests of a Conn, the repeated ones too, to a number a second.
type pacer struct{ limiter *rate.Limiter }

func newPacer(perSecond int) pacer {
	// A timer is too coarse to space thousands of requests a second, so they go in
	// small bursts. One burst is taken off the rate, so that no second has too many.
	burst := max(perSecond/250, 1)
	return pacer{rate.NewLimiter(rate.Limit(perSecond-burst), burst)}
}

// Wait differs from the limiter's own, which fails before the context's deadline has come.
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
