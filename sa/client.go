package sa

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrTimeout means that the SA did not answer in time. It must not be taken to mean that the record does not exist.
var ErrTimeout = errors.New("the SA did not answer")

// ErrTransport is wrapped by the error for any failure of the Transport. The caller should then close the Client and
// open a new one.
var ErrTransport = errors.New("cannot reach the SA")

const maxRedirects = 2

// A Call says where a request goes and how long to keep trying.
type Call struct {
	To      Address
	Timeout time.Duration // how long to wait for each attempt
	Retries int           // how often the request is sent again after a timeout; a refusal is not retried

	// Key is the SA's secret key (SM_Key), which makes the request a trusted one, or 0. The SA does not answer a
	// request with a wrong key. A call with a key follows no redirect, since that could give the key to any port.
	Key uint64

	// Once Until is closed nothing more is sent, and the call fails with
	// context.Canceled. But an answer that is on its way is still waited for.
	Until <-chan struct{}

	// Pace, if it is not nil, is waited on before each attempt, to limit the rate of requests. That wait is not part of
	// Timeout.
	Pace Pacer
}

// A Pacer limits how often requests are sent.
type Pacer interface {
	// Wait returns when the next request may be sent, or with the context's error.
	Wait(ctx context.Context) error
}

// A Client asks the SA on behalf of one port. It is safe for concurrent use.
//
// Its methods fail with a Status if the SA refused, with ErrTimeout, with an error that wraps ErrTransport or
// ErrBadTable, or with the context's error. If the SA answers about another group than the one asked for, the error is
// none of these.
type Client struct{ window *window }

// NewClient returns a Client that sends through t, and closes t when it is closed itself. At most maxOutstanding
// requests await an answer at once; the rest are queued. Requests and their results are counted in meter.
func NewClient(t Transport, maxOutstanding int, meter *Meter) *Client {
	return &Client{openWindow(t, maxOutstanding, meter)}
}

// Close closes the Transport and fails the requests that are under way.
func (c *Client) Close() error { return c.window.close() }

// Get returns the one record that matches the masked fields of r.
func (c *Client) Get(ctx context.Context, call Call, r Member, mask Mask) (Member, error) {
	return c.member(ctx, call, MethodGet, r, mask)
}

// Set joins the port in r to a group, or creates one, and returns the group.
func (c *Client) Set(ctx context.Context, call Call, r Member, mask Mask) (Member, error) {
	return c.member(ctx, call, MethodSet, r, mask)
}

// PortMTU returns the MTU that the SM has set for the link of the port at lid.
func (c *Client) PortMTU(ctx context.Context, call Call, lid uint16) (MTU, error) {
	answer, err := c.ask(ctx, call, portInfoRequest(lid))
	if err != nil {
		return 0, err
	}
	return answer.Data.neighborMTU(), nil
}

func (c *Client) member(ctx context.Context, call Call, method Method, r Member, mask Mask) (Member, error) {
	answer, err := c.ask(ctx, call, Message{Method: method, Attribute: AttrMember, Mask: mask, Data: r.Encode()})
	if err != nil {
		return Member{}, err
	}
	group := answer.Data.Member()
	if err := group.answers(r, mask); err != nil {
		return Member{}, err
	}
	return group, nil
}

// answers returns an error if the request named an MGID, and r, the SA's reply, is the record of another group.
func (r *Member) answers(request Member, mask Mask) error {
	if mask&MaskMGID != 0 && r.MGID != request.MGID {
		return fmt.Errorf("the record of another group, %s", r.MGID)
	}
	return nil
}

// ask sends a request to the SA and returns the reply. It sends the request again after a timeout, up to call.Retries
// times. It follows up to maxRedirects redirects, or none if the call has a Key. A reply with an error status is
// returned as an error.
func (c *Client) ask(ctx context.Context, call Call, request Message) (reply, error) {
	redirects := 0
	for {
		answer, err := c.window.exchange(ctx, call, request)
		switch {
		case errors.Is(err, ErrTimeout) && call.Retries > 0:
			call.Retries--
		case err != nil:
			return reply{}, err
		case answer.Status == 0:
			return answer, nil
		case answer.Status == StatusRedirect && call.Key == 0 && redirects < maxRedirects:
			to, ok := answer.Data.redirect(call.To)
			if !ok {
				return reply{}, answer.Status
			}
			call.To = to
			redirects++
		default:
			return reply{}, answer.Status
		}
	}
}
