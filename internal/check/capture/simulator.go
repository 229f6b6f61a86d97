package capture

import (
	"slices"
	"strconv"

	"ipoib-agent/agent"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A simulated host has no kernel, so what it says of itself is the rawest that there is.
type simulatorAnswers struct {
	Scans   answers[agent.Inventory] `json:"scans,omitempty"`
	Ports   answers[mcast.Port]      `json:"ports,omitempty"`
	Details answers[agent.Detail]    `json:"details,omitempty"`
}

// A simulator is an agent.Host that answers through a Capture.
type simulator struct {
	agent.Host // nil in a replay
	capture    *Capture
	scans      int
}

func (s *simulator) Scan(watches func(string) bool) agent.Inventory {
	s.scans++
	inv, _ := s.capture.Simulator.Scans.to(s.capture, strconv.Itoa(s.scans), func() (agent.Inventory, error) { return s.Host.Scan(watches), nil })
	inv.Ports, inv.Interfaces = slices.Clone(inv.Ports), slices.Clone(inv.Interfaces) // the agent edits them
	return inv
}

func (s *simulator) Port(id mcast.PortID) mcast.Port {
	port, err := s.capture.Simulator.Ports.to(s.capture, id.String(), func() (mcast.Port, error) { return s.Host.Port(id), nil })
	if err != nil {
		return mcast.Port{PortID: id, Unreadable: err.Error()}
	}
	return port
}

func (s *simulator) Inspect(id mcast.PortID, wanted []sa.PKey) agent.Detail {
	detail, err := s.capture.Simulator.Details.to(s.capture, id.String(), func() (agent.Detail, error) { return s.Host.Inspect(id, wanted), nil })
	if err != nil {
		return agent.Detail{Unreadable: err.Error()}
	}
	return detail
}
