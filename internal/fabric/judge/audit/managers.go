package audit

import (
	"cmp"
	"strings"

	"ipoib-agent/internal/fabric/subnet"
)

// A Manager is a subnet manager.
type Manager struct {
	GUID     string              `json:"guid"`
	Node     string              `json:"node,omitzero"` // left out if the port cannot see it
	LID      uint16              `json:"lid"`
	State    subnet.ManagerState `json:"state"`
	Priority int                 `json:"priority"`
	InSwitch bool                `json:"in_switch,omitzero"`
}

func (a *auditor) managers() (all []Manager) {
	for _, m := range a.Managers {
		manager := Manager{GUID: m.GUID.String(), LID: m.LID, State: m.State, Priority: m.Priority}
		if port := a.Port(m.GUID); port != nil {
			manager.Node = port.Node
		} else if device := a.Device(m.GUID); device != nil {
			manager.Node, manager.InSwitch = device.Node, device.Kind == subnet.Switch
		}
		all = append(all, manager)
	}
	return all
}

func (t *textWriter) managers() {
	if len(t.Managers) == 0 {
		return
	}
	t.linef("\nSubnet managers:")
	for _, m := range t.Managers {
		place := cmp.Or(m.Node, m.GUID)
		if m.InSwitch {
			place = "in the switch " + place
		}
		t.wrapf("  ", "%s: %s, LID %d, priority %d", strings.ReplaceAll(string(m.State), "_", " "), place, m.LID, m.Priority)
	}
	if !t.standsBy {
		t.linef("  no standby")
	}
	if t.Managers[0].InSwitch && len(t.Managers) > 1 {
		t.wrapf("  ", "A standby's partitions.conf has no effect while the switch is the master.")
	}
}
