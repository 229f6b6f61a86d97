package expect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// NewPort converts a port of the fabric model m into the form that a report shows: its host, adapter and GUID, and the
// switch port to which it is cabled.
func NewPort(m *subnet.Model, port *subnet.Port) Port {
	p := Port{Host: m.HostName(port), Adapter: port.Adapter(), Number: port.Number}
	if port.GUID != 0 {
		p.GUID = port.GUID.String()
	}
	if port.Peer != (subnet.End{}) {
		p.Switch = m.Label(port.Peer.Node, port.Peer.NodeGUID)
		p.SwitchGUID = port.Peer.NodeGUID.String()
		p.SwitchPort = port.Peer.Number
	}
	return p
}

// String words the port for a person: "gpu01 mlx5_0 (leaf3 port 7)".
func (p Port) String() string {
	name := strings.TrimSpace(p.Host + " " + p.Adapter)
	if p.Host == "" {
		name = p.GUID
	} else if p.Number > 1 {
		name += fmt.Sprint("/", p.Number)
	}
	if p.Switch == "" {
		return name
	}
	return fmt.Sprintf("%s (%s)", name, p.switchPort())
}

func (p Port) switchPort() string { return fmt.Sprintf("%s port %d", p.Switch, p.SwitchPort) }

// A place is the switch port to which a host's port is cabled. The zero value means that the switch port is not
// known.
type place struct {
	switchGUID string
	number     int
}

func (p Port) place() place { return place{p.SwitchGUID, p.SwitchPort} }

// NewEntry returns a report entry for the finding f that lists the given ports and their hosts. pkey is the partition
// that the finding concerns, or 0 if it concerns none.
func NewEntry(m *subnet.Model, f finding.Finding, pkey sa.PKey, ports []*subnet.Port) Entry {
	described := make([]Port, len(ports))
	for i, port := range ports {
		described[i] = NewPort(m, port)
	}
	return newEntry(f, pkey, described)
}

func newEntry(f finding.Finding, pkey sa.PKey, ports []Port) Entry {
	entry := Entry{Finding: f, Hosts: hostsOf(ports), Ports: append([]Port{}, ports...)}
	if pkey != 0 {
		entry.PKey = pkey.Full().String()
	}
	slices.SortStableFunc(entry.Ports, comparePorts)
	return entry
}

// hostsOf returns the names of the hosts of some ports, sorted and each once. It skips the ports that name no host.
func hostsOf(ports []Port) []string {
	hosts := []string{}
	for _, port := range ports {
		if port.Host != "" {
			hosts = append(hosts, port.Host)
		}
	}
	return sortNames(hosts)
}

// sortNames sorts names in place, by length and then alphabetically, and returns the slice with duplicates removed.
func sortNames(names []string) []string {
	slices.SortFunc(names, compareNames)
	return slices.Compact(names)
}

func comparePorts(a, b Port) int {
	return cmp.Or(
		compareNames(a.Host, b.Host),
		compareNames(a.Adapter, b.Adapter),
		a.Number-b.Number,
		strings.Compare(a.GUID, b.GUID),
	)
}
