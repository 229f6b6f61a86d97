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

// NewPort describes a port of a model.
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
	return fmt.Sprintf("%s (%s port %d)", name, p.Switch, p.SwitchPort)
}

// mayShareCable reports whether a port may be plugged in where p was.
func (p Port) mayShareCable(port *subnet.Port) bool {
	if p.SwitchGUID == "" || port.Peer == (subnet.End{}) {
		return true
	}
	return p.SwitchPort == port.Peer.Number && p.SwitchGUID == port.Peer.NodeGUID.String()
}

// NewEntry returns an entry about some ports and their hosts. The P_Key may be 0.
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

// hostsOf returns the names of the hosts of some ports, in order and each once.
func hostsOf(ports []Port) []string {
	hosts := []string{}
	for _, port := range ports {
		if port.Host != "" {
			hosts = append(hosts, port.Host)
		}
	}
	slices.SortFunc(hosts, compareNames)
	return slices.Compact(hosts)
}

func comparePorts(a, b Port) int {
	return cmp.Or(
		compareNames(a.Host, b.Host),
		compareNames(a.Adapter, b.Adapter),
		a.Number-b.Number,
		strings.Compare(a.GUID, b.GUID),
	)
}
