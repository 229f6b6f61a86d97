package expect

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Doubt says why an expectation can be neither confirmed nor refuted. Its text names no host, so that all hosts
// with the same doubt can share one sentence of the report.
type Doubt struct {
	Reason  string // a code for the kind of doubt, such as MayBeHidden
	Message string // worded so that it can follow "because"
	Hint    string // what the user can do to get a definite answer

	// Ports are the ports that may belong to the host in question, if the doubt is about a host's name.
	Ports []*subnet.Port
}

const (
	severalMachines = "several adapters have the same description, and may be in different machines"
	someUnnamed     = "a port that names no host could be the missing one"
	similarName     = "a host with a similar name is on the fabric"
	newName         = "a port that had the name before has another now"
	otherScheme     = "the adapters there have names of another kind, or none"

	nameThem = "run `rdma-ndd` on such a host, so that it names its adapters, or name them in a node name map: " +
		"`ipoib-agent fabric --names` prints one, and --node-name-map reads it"
	useThatName = "use the name that the fabric has, or give the old one in a node name map"
)

// doubtOf converts the result of subnet.Model.Doubt, which says why a snapshot lacks some information, into a Doubt.
// It returns nil for nil.
func doubtOf(f *finding.Finding) *Doubt {
	if f == nil {
		return nil
	}
	reason := MayBeHidden
	if f.Severity == finding.Unknown || subnet.GapKind(f.Code).Passes() {
		reason = NoAnswer
	}
	return &Doubt{Reason: reason, Message: f.Message, Hint: f.Hint}
}

// An unknown is the key under which doubtIn caches its results. It names a partition, and the kinds of fact about that
// partition, such as who is a member, that the snapshot may lack.
type unknown struct {
	pkey   sa.PKey
	topics subnet.Topic
}

// doubtIn returns why the snapshot does not show some facts about a partition, such as who is a member or who has
// joined. It never returns nil: if the snapshot gives no reason, it says that the SA's answer is missing or out of
// date. The result is cached, since thousands of ports may need the same one.
func (j *judge) doubtIn(pkey sa.PKey, topics subnet.Topic) *Doubt {
	key := unknown{pkey, topics}
	if j.explained[key] == nil {
		unexplained := &Doubt{Reason: NoAnswer, Message: "the SA's answer is missing or out of date", Hint: "try again"}
		j.explained[key] = cmp.Or(doubtOf(j.model.DoubtIn(pkey, topics)), unexplained)
	}
	return j.explained[key]
}

// doubtOfHost is for a host whose name no port has. It returns why the host may be on the fabric all the same, or
// nil if it is certainly absent.
func (n *Names) doubtOfHost(host string) *Doubt {
	if similar := n.alike[hostlist.Likeness(host)]; similar != "" && n.LastSeen(host) == nil {
		ports := n.hosts[hostlist.Key(similar)].ports
		return &Doubt{Reason: MayBeUnnamed, Message: similarName, Hint: useThatName, Ports: ports}
	}
	return n.doubtOfMore(host)
}

// doubtOfAdapter is for a host that was found, but none of whose ports has the name of the wanted adapter. It
// returns why the host may have that adapter all the same, or nil.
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

// schemeOf returns the letters at the start of an adapter's name, in lower case. They identify the naming scheme:
// mlx5_0, HCA-1 and ibp12s0 may all be names of one adapter, so names of different schemes cannot be compared.
func schemeOf(adapter string) string {
	rest := strings.TrimLeftFunc(adapter, unicode.IsLetter)
	return strings.ToLower(strings.TrimSuffix(adapter, rest))
}

// doubtOfMore returns why a host may have more ports on the fabric than the ports that carry its name, for example
// because the SA hides some ports. It returns nil if the host can have no others.
func (n *Names) doubtOfMore(host string) *Doubt {
	if doubt := cmp.Or(n.hidden, n.doubtOfLatecomer(host), n.doubtOfNewName(host)); doubt != nil {
		return doubt
	}
	gone := n.LastSeen(host)
	if gone == nil {
		return cmp.Or(n.elsewhere, n.anyUnnamed)
	}
	// The host was seen on this subnet before. So a port without a name can be this host's only if it is on a switch
	// port where the host was last seen, or if either of those two switch ports is not known.
	suspects := slices.Clone(n.unnamedAt[place{}])
	for _, was := range gone {
		if was.place() == (place{}) {
			return n.anyUnnamed
		}
		suspects = append(suspects, n.unnamedAt[was.place()]...)
	}
	return doubtOfUnnamed(suspects)
}

func (n *Names) doubtOfLatecomer(host string) *Doubt {
	if !n.late[hostlist.Key(host)] && !n.late[""] {
		return nil
	}
	return &Doubt{Reason: NoAnswer, Message: "a port came up during the run", Hint: "try again"}
}

func (n *Names) doubtOfNewName(host string) *Doubt {
	ports := n.renamed[hostlist.Key(host)]
	if ports == nil {
		return nil
	}
	return &Doubt{Reason: MayBeUnnamed, Message: newName, Hint: useThatName, Ports: ports}
}

func doubtOfUnnamed(ports []*subnet.Port) *Doubt {
	if len(ports) == 0 {
		return nil
	}
	return &Doubt{Reason: MayBeUnnamed, Message: someUnnamed, Hint: nameThem, Ports: ports}
}
