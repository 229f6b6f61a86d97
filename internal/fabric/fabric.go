// Package fabric shows, from one port, which ports of the whole subnet are out
// of their IPoIB broadcast groups, and why. It only reads, as an ordinary client
// of the subnet administrator (SA).
//
// A survey gathers the facts, package admission judges them, and the text, the
// JSON and the host list are all drawn from one Report.
package fabric

import (
	"context"
	"fmt"
	"sync/atomic"

	"ipoib-agent/config"
	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/plan/admission"
	"ipoib-agent/sa"
)

// Options narrow or widen what is looked at. Each may be left zero.
type Options struct {
	PKey     sa.PKey            // only this partition
	Nodes    Pattern            // only these hosts
	Try      admission.Group    // a rate or an MTU to try in place of each group's own
	File     *partitions.Config // to compare the fabric with
	Progress *Progress
}

// Progress counts the questions about single ports. It may be read at any time.
type Progress struct{ Done, Total atomic.Int64 }

// Look asks the SA from a port. What the SA does not tell is a note in the
// Report. An error means that there is nothing to report.
func Look(ctx context.Context, from *Viewpoint, cfg *config.Config, o Options) (*Report, error) {
	transport, err := from.host.Dial(from.port.PortID)
	if err != nil {
		return nil, err
	}
	if o.Progress == nil {
		o.Progress = new(Progress)
	}
	s := &survey{Options: o, from: from, sa: newAsker(transport, from, cfg)}
	defer s.sa.client.Close()

	s.run(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if o.Nodes != "" && s.subnet != nil && !s.matchesAny() {
		return nil, fmt.Errorf("no host or node description that this port can see matches %q; "+
			"a host that is down is not on the fabric", o.Nodes)
	}
	return s.report(), nil
}
