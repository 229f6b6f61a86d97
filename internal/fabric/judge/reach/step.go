package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/mcast"
)

// A Layer is one of the things that must work for two hosts to talk, such as the route or the partition.
type Layer string

// These are the layers, in the order in which they are checked.
const (
	LayerRoute     Layer = "route"
	LayerInterface Layer = "interface"
	LayerNeighbour Layer = "neighbour"
	LayerPorts     Layer = "ports"
	LayerPartition Layer = "partition"
	LayerGroup     Layer = "group"
	LayerSlot0     Layer = "slot0"
	LayerPath      Layer = "path"
	LayerPing      Layer = "ping"
	LayerLargePing Layer = "large_ping"
)

// A Step is the result of checking one layer, such as the route or the partition: it passed, failed or is undecided.
type Step struct {
	Layer   Layer        `json:"layer"`
	Reason  mcast.Reason `json:"reason"` // ok, unknown, or why the layer fails
	Message string       `json:"message"`
	hint    string
}

func passed(layer Layer, format string, args ...any) Step {
	return Step{Layer: layer, Reason: mcast.OK, Message: fmt.Sprintf(format, args...)}
}

func failed(layer Layer, reason mcast.Reason, format string, args ...any) Step {
	return Step{Layer: layer, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func undecided(layer Layer, format string, args ...any) Step {
	return failed(layer, Unknown, format, args...)
}

// advise returns a copy of the step with its hint set, which tells the user what to do.
func (s Step) advise(hint string) Step {
	s.hint = hint
	return s
}

func (s Step) advisef(format string, args ...any) Step { return s.advise(fmt.Sprintf(format, args...)) }

func (s Step) failed() bool { return s.Reason != mcast.OK && s.Reason != Unknown }

// decisive returns the step that decides the verdict: the first that failed, or else the first whose result is unknown,
// or else the last.
func decisive(steps []Step) Step {
	if n := slices.IndexFunc(steps, Step.failed); n >= 0 {
		return steps[n]
	}
	if n := slices.IndexFunc(steps, func(s Step) bool { return s.Reason == Unknown }); n >= 0 {
		return steps[n]
	}
	return steps[len(steps)-1]
}
