package audit

import "ipoib-agent/internal/fabric/subnet"

// A Manager is the report's entry for one subnet manager on the fabric.
type Manager struct {
	GUID     string              `json:"guid"`
	Node     string              `json:"node,omitzero"` // left out if the SA hides the manager's node from the asking port
	LID      uint16              `json:"lid"`
	State    subnet.ManagerState `json:"state"`
	Priority int                 `json:"priority"`
	InSwitch bool                `json:"in_switch,omitzero"`
}

func (a *auditor) managers() []Manager {
	var all []Manager
	for _, m := range a.Managers {
		manager := Manager{GUID: m.GUID.String(), LID: m.LID, State: m.State, Priority: m.Priority}
		if port := a.Port(m.GUID); port != nil {
			manager.Node = port.Node
		} else if device := a.Device(m.GUID); device != nil {
			manager.Node = device.Node
			manager.InSwitch = device.Kind == subnet.Switch
		}
		all = append(all, manager)
	}
	return all
}
