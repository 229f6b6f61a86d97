package capture

import (
	"slices"

	"ipoib-agent/agent"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// simulatorAnswers holds the saved results of a simulated host's agent.Host methods. They are saved at that level
// because a simulated host has no kernel whose answers could be saved.
type simulatorAnswers struct {
	Scans   answers[agent.Inventory] `json:"scans,omitempty"` // the key is the number of the scan, from "1"
	Ports   answers[mcast.Port]      `json:"ports,omitempty"`
	Details answers[agent.Detail]    `json:"details,omitempty"`
}

// A simulator is an agent.Host that saves a simulated host's answers in a Capture or, in a replay, returns the saved
// ones.
type simulator struct {
	agent.Host // nil in a replay
	capture    *Capture
}

func (s *simulator) Scan(watches func(string) bool) agent.Inventory {
	// A check scans the host once, so the scan is saved as number 1. Release 0.3.0 sometimes scanned twice and used the
	// second scan, so a replay takes number 2 if the file has it.
	number := "1"
	if _, hasSecond := s.capture.Simulator.Scans["2"]; hasSecond {
		number = "2"
	}
	ask := func() (agent.Inventory, error) { return s.Host.Scan(watches), nil }
	inv, _ := s.capture.Simulator.Scans.to(s.capture, number, ask)
	// The agent modifies the lists of ports and interfaces, so it gets copies, and the saved scan stays unchanged.
	inv.Ports = slices.Clone(inv.Ports)
	inv.Interfaces = slices.Clone(inv.Interfaces)
	return inv
}

// IsVirtual is false, since a simulator has no virtual functions.
func (*simulator) IsVirtual(string) bool { return false }

func (s *simulator) Port(id mcast.PortID) mcast.Port {
	ask := func() (mcast.Port, error) { return s.Host.Port(id), nil }
	port, err := s.capture.Simulator.Ports.to(s.capture, id.String(), ask)
	if err != nil {
		return mcast.Port{PortID: id, Unreadable: err.Error()}
	}
	return port
}

func (s *simulator) Inspect(id mcast.PortID, wanted []sa.PKey) agent.Detail {
	ask := func() (agent.Detail, error) { return s.Host.Inspect(id, wanted), nil }
	detail, err := s.capture.Simulator.Details.to(s.capture, id.String(), ask)
	if err != nil {
		return agent.Detail{Unreadable: err.Error()}
	}
	return detail
}
