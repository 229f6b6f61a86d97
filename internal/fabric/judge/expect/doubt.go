package expect

import (
	"slices"
	"strings"
	"unicode"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
)

// A Doubt says why something cannot be judged. Its words name no host, so that all
// hosts with the same doubt can share one sentence.
type Doubt struct {
	Reason  string // such as MayBeHidden
	Message string // it can follow "because"
	Hint    string // what would settle it

	// Ports are the ports that a name may stand for.
	Ports []*subnet.Port
}

const (
	severalMachines = "several adapters have the same description, and may be in different machines"
	someUnnamed     = "a port that names no host could be the one"
	similarName     = "a host with a similar name is on the fabric"
	newName         = "a port that had the name before has another now"
	otherScheme     = "the adapters there have names of another kind, or none"

	nameThem = "run `rdma-ndd` on such a host, so that it names its adapters, or name them in a node name map: " +
		"`ipoib-agent fabric --names` prints one, and --node-name-map reads it"
	useThatName = "use the name that the fabric has, or give the old one in a node name map"
)

// doubtOf turns a doubt of the model, which may be nil, into a Doubt.
func doubtOf(f *finding.Finding) *Doubt {
	if f == nil {
		return nil
	}
	reason := MayBeHidden
	if f.Severity == finding.Unknown {
		reason = NoAnswer
	}
	return &Doubt{Reason: reason, Message: f.Message, Hint: f.Hint}
}

// doubtOfHost returns why a host may be on the fabric, though no port has its name.
func (n *Names) doubtOfHost(host string) *Doubt {
	if similar := n.alike[hostlist.Likeness(host)]; similar != "" && n.LastSeen(host) == nil {
		ports := n.hosts[hostlist.Key(similar)].ports
		return &Doubt{Reason: MayBeUnnamed, Message: similarName, Hint: useThatName, Ports: ports}
	}
	return n.doubtOfMore(host)
}

// doubtOfAdapter returns why a host with some ports may have an adapter that none of them names.
func (n *Names) doubtOfAdapter(host, adapter string, ports []*subnet.Port) *Doubt {
	others := slices.DeleteFunc(slices.Clone(ports), func(port *subnet.Port) bool {
		return schemeOf(n.AdapterOf(port)) == schemeOf(adapter)
	})
	if len(others) == 0 {
		return n.doubtOfMore(host)
	}
	hint := "write the adapter as the host's description has it, or name the adapters in a node name map"
	return &Doubt{Reason: MayBeUnnamed, Message: otherScheme, Hint: hint, Ports: others}
}

// schemeOf returns the letters at the start of an adapter's name. They tell mlx5_0 from
// HCA-1 and ibp12s0, which may all be names of one adapter.
func schemeOf(adapter string) string {
	rest := strings.TrimLeftFunc(adapter, unicode.IsLetter)
	return strings.ToLower(strings.TrimSuffix(adapter, rest))
}

// doubtOfMore returns why a host may have more ports on the fabric than those with its name.
func (n *Names) doubtOfMore(host string) *Doubt {
	key := hostlist.Key(host)
	topics := subnet.AllPorts | subnet.OneSubnet
	if n.gone[key] != nil { // so it belongs on this subnet
		topics = subnet.AllPorts
	}
	if hidden := n.model.Doubt(topics); hidden != nil {
		return doubtOf(hidden)
	}
	for _, description := range n.model.Latecomers() {
		if late := subnet.HostOf(description); late == "" || hostlist.Key(late) == key {
			return &Doubt{Reason: NoAnswer, Message: "a port came up during the run", Hint: "try again"}
		}
	}
	if ports := n.renamed[key]; ports != nil {
		return &Doubt{Reason: MayBeUnnamed, Message: newName, Hint: useThatName, Ports: ports}
	}
	if ports := n.unnamedFor(key); len(ports) > 0 {
		return &Doubt{Reason: MayBeUnnamed, Message: someUnnamed, Hint: nameThem, Ports: ports}
	}
	return nil
}

// unnamedFor returns the ports with no name that could be a host's. If the host is known
// to have lost ports, only a new adapter on one of their cables could be.
func (n *Names) unnamedFor(key string) []*subnet.Port {
	gone := n.gone[key]
	if gone == nil {
		return n.unnamed
	}
	return slices.DeleteFunc(slices.Clone(n.unnamed), func(port *subnet.Port) bool {
		return !slices.ContainsFunc(gone, func(was Port) bool { return was.mayShareCable(port) })
	})
}
