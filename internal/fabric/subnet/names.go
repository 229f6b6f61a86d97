package subnet

import (
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/sa"
)

// isFactoryWord reports whether a word, such as "Mellanox" or "localhost", is the first word of a default node
// description, which names no host. It avoids a regular expression, which would take a tenth of the time of a large
// audit.
func isFactoryWord(word string) bool {
	word = strings.ToLower(word)
	stem := strings.TrimRight(word, "0123456789")
	digits := len(word) - len(stem)
	switch stem {
	case "localhost", "mellanox", "nvidia", "qlogic", "intel", "cornelis", "voltaire":
		return digits == 0
	case "hca-", "mlx4_", "mlx5_", "hfi1_":
		return digits > 0
	case "mt":
		return digits == 4 || digits == 5
	}
	return strings.HasPrefix(word, "localhost.") ||
		strings.HasPrefix(word, "connectx") ||
		strings.HasPrefix(word, "infinihost")
}

// HostOf returns the host name in a node description, which is its first word. It returns "" if that word is no valid
// host name, or is a factory default such as "Mellanox" or "localhost".
func HostOf(description string) string {
	name, _, _ := strings.Cut(description, " ")
	if !hostlist.IsName(name) || isFactoryWord(name) {
		return ""
	}
	return name
}

// AdapterOf returns the adapter's name in a node description, which is its second word, such as mlx5_0 or HCA-1. It
// returns "" if there is no second word, or if the first is neither a host name nor "localhost".
func AdapterOf(description string) string {
	words := strings.Fields(description)
	if len(words) < 2 || HostOf(description) == "" && hostlist.Key(words[0]) != "localhost" {
		return ""
	}
	return words[1]
}

// Adapter returns the adapter's name from the port's node description, such as mlx5_0, or "" if that names none.
func (p *Port) Adapter() string { return AdapterOf(p.Node) }

// HostsOf returns the host names of some ports as a short phrase for a message, such as "gpu[01-04]".
func HostsOf(ports []*Port) string {
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = HostOf(port.Node)
	}
	return hostlist.Describe(names)
}

// IsAggregationNode reports whether a node that looks like an adapter is the aggregation node inside a switch that does
// SHARP. Either the device ID or the node description can show that. A host could copy the description, so it counts
// only if inSwitch is true, which means that the node has the system image GUID of a switch.
func IsAggregationNode(deviceID uint16, description string, inSwitch bool) bool {
	return deviceID == 0xcf09 || inSwitch && strings.EqualFold(description, "Mellanox Technologies Aggregation Node")
}

// A Machine identifies one physical host. All ports that are known to be in that host have equal Machine values.
type Machine struct {
	name    string
	adapter sa.GUID // the adapter's node GUID, set instead of name if Model.HostName gives no name
}

// HostName returns the host name in a port's node description, or "" if it has none. It also returns "" if several
// nodes have that same description, as when hosts are cloned from one system image, unless the name comes from a node
// name map.
func (m *Model) HostName(port *Port) string {
	if m.IsShared(port.Node) && !port.Mapped {
		return ""
	}
	return HostOf(port.Node)
}

// Unnamed returns the ports that have no HostName.
func (m *Model) Unnamed() []*Port {
	return slices.DeleteFunc(slices.Clone(m.all.Ports), func(port *Port) bool { return m.HostName(port) != "" })
}

// MachineOf identifies the host of a port by its HostName. A port without one is identified by its adapter's node GUID,
// so each such adapter counts as a host of its own.
func (m *Model) MachineOf(port *Port) Machine {
	if name := m.HostName(port); name != "" {
		return Machine{name: hostlist.Key(name)}
	}
	return Machine{adapter: port.NodeGUID}
}

// Siblings returns all ports that are known to be in the same host as the given port, including that port itself.
func (m *Model) Siblings(port *Port) []*Port { return m.byMachine()[m.MachineOf(port)] }

func (m *Model) indexMachines() map[Machine][]*Port {
	byMachine := make(map[Machine][]*Port, len(m.Ports))
	for _, port := range m.all.Ports {
		machine := m.MachineOf(port)
		byMachine[machine] = append(byMachine[machine], port)
	}
	return byMachine
}

// PortsOf returns the ports whose node description names the given host. Names are compared up to the first dot,
// ignoring letter case. The ports may be in several machines, if those have the same description (see IsShared).
func (m *Model) PortsOf(host string) []*Port { return m.byHost()[hostlist.Key(host)] }

func (m *Model) indexHosts() map[string][]*Port {
	byHost := map[string][]*Port{}
	for _, port := range m.all.Ports {
		if host := HostOf(port.Node); host != "" {
			byHost[hostlist.Key(host)] = append(byHost[hostlist.Key(host)], port)
		}
	}
	return byHost
}

// IsShared reports whether more than one node has the given node description.
func (m *Model) IsShared(description string) bool { return m.shared()[description] }

func (m *Model) findShared() map[string]bool {
	owners := make(map[string]sa.GUID, len(m.Ports))
	shared := map[string]bool{}
	note := func(e End) {
		if owner, seen := owners[e.Node]; seen && owner != e.NodeGUID {
			shared[e.Node] = true
		}
		owners[e.Node] = e.NodeGUID
	}
	for _, port := range m.Ports {
		note(port.End)
	}
	for _, d := range m.Devices {
		note(d.End)
	}
	return shared
}

// Label returns a node's name for a message: its description, or its GUID if the description is empty. Many switches
// and some adapters have only their product name as their description, so the GUID is appended if several nodes have
// the same description.
func (m *Model) Label(description string, guid sa.GUID) string {
	switch {
	case description == "":
		return guid.String()
	case m.IsShared(description):
		return description + " (" + guid.String() + ")"
	default:
		return description
	}
}
