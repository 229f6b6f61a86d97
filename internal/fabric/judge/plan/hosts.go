package plan

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// HostPorts returns every port of some hosts, or only those of one adapter, such
// as mlx5_0. A name that is unknown, or that several machines have, is an error.
func (t *Topology) HostPorts(hosts []string, adapter string) ([]sa.GUID, error) {
	var guids []sa.GUID
	var unknown []string
	for _, host := range hosts {
		ports, err := t.machine(host)
		if err != nil {
			return nil, err
		}
		found := len(guids)
		for _, port := range ports {
			if adapter == "" || strings.EqualFold(adapterOf(port), adapter) {
				guids = append(guids, port.GUID)
			}
		}
		switch {
		case len(ports) == 0:
			unknown = append(unknown, host)
		case len(guids) == found:
			return nil, fmt.Errorf("%s has no adapter %.40q in the topology, only %s", host, adapter, describePorts(ports))
		case slices.Contains(guids[found:], 0):
			return nil, fmt.Errorf("the topology gives no port GUID for %s: run a newer ibnetdiscover", host)
		}
	}
	if len(unknown) == 0 {
		return guids, nil
	}
	cause := "is it mistyped, is the host down, or does its node description lack the name?"
	if t.IsPartial() {
		cause = "the topology shows only a part of the fabric."
	}
	return nil, fmt.Errorf("no port of the topology is named %s: %s A port can also be given by its GUID, with 0x",
		text.List(slices.Collect(hostlist.Entries(hostlist.Fold(unknown))), 10), cause)
}

// machine returns the ports of the one machine that has a name. Names match up to
// the first dot. The rest counts only to choose between machines.
func (t *Topology) machine(host string) ([]*subnet.Port, error) {
	ports := t.PortsOf(host)
	if t.isOneMachine(ports) {
		return ports, nil
	}
	exact := slices.DeleteFunc(slices.Clone(ports), func(port *subnet.Port) bool { return !strings.EqualFold(subnet.HostOf(port.Node), host) })
	if strings.Contains(host, ".") && len(exact) > 0 && t.isOneMachine(exact) {
		return exact, nil
	}
	return nil, fmt.Errorf("%s is ambiguous, as several machines may have that name; give the GUIDs that you mean: %s", host, describePorts(ports))
}

// isOneMachine reports whether ports with one short name agree in the rest of it,
// and no two of their adapters have one name.
func (t *Topology) isOneMachine(ports []*subnet.Port) bool {
	domain, adapters := "", map[string]sa.GUID{}
	for _, port := range ports {
		_, own, _ := strings.Cut(strings.ToLower(subnet.HostOf(port.Node)), ".")
		if domain == "" {
			domain = own
		}
		other, taken := adapters[adapterOf(port)]
		if own != "" && own != domain || taken && other != port.NodeGUID {
			return false
		}
		adapters[adapterOf(port)] = port.NodeGUID
	}
	return true
}

// adapterOf returns what follows the host's name in a node description.
func adapterOf(port *subnet.Port) string {
	_, adapter, _ := strings.Cut(port.Node, " ")
	return strings.TrimSpace(adapter)
}

func describePorts(ports []*subnet.Port) string {
	var words []string
	for _, port := range ports {
		words = append(words, fmt.Sprintf("%v (%s)", port.GUID, endName(port.End)))
	}
	return text.List(words, 10)
}
