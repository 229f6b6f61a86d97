package expect

import (
	"cmp"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// Names finds the ports that a name stands for. Every command resolves names here, so
// that they mean the same everywhere. The slices that it returns must not be changed.
type Names struct {
	model *subnet.Model

	hosts map[string]*namesake // the ports that carry each host name, keyed by hostlist.Key of the name
	// alike finds a host on the fabric whose name is spelled almost like a wanted one. It maps the hostlist.Likeness of
	// each host name to that name.
	alike   map[string]string
	unnamed []*subnet.Port // the ports with no usable host name, which could belong to any host
	labels  map[*subnet.Port]label
	// late has the hostlist.Key of the name of each host with a port that came up while the snapshot was being taken.
	// It has the key "" if such a port had no host name.
	late map[string]bool

	// The next three fields are reasons why a host that was not found may exist all the same. They are the same for
	// every host, so they are built once. Each is nil if it does not apply.
	hidden     *Doubt // the snapshot may lack ports of its subnet
	elsewhere  *Doubt // a host may be on another subnet
	anyUnnamed *Doubt

	// Recall fills the following maps from what was seen of the hosts earlier.
	renamed map[string][]*subnet.Port // the ports that a host had, and that have another name now
	gone    map[string][]Port         // the ports that a host had, and that are not in the snapshot

	unnamedAt map[place][]*subnet.Port // the ports that name no host, by where they are plugged in
}

// A label is the host name and the adapter name of a port. The host is empty if the port has no usable host name.
type label struct{ host, adapter string }

// A namesake holds all ports whose host has one particular name. They are usually, but not always, in one machine.
type namesake struct {
	ports     []*subnet.Port // in the order of their adapters
	contested bool           // several machines claim this host name
}

// A State is the result of looking up the name of a host or port on the fabric.
type State int

// The states of a Match.
const (
	Found     State = iota
	NotFound        // no port has the host's name, or the GUID
	NoAdapter       // the host is there, but not the adapter or the port of that number
	Contested       // several machines have the name, so it stands for none of them
)

// A Match is the result of looking up one name, such as "gpu01:mlx5_0": the ports that have the name, or why none was
// found.
type Match struct {
	Name string // "gpu01", "gpu01:mlx5_0", a GUID or "*"
	// Host is the host name as the user wrote it. If a GUID was looked up, it is the name of that port's host, if
	// known.
	Host  string
	State State
	Ports []*subnet.Port // empty unless the name was Found

	// Doubt says why the host or port may be on the fabric although it was not found. It is nil if the name was Found,
	// or if what it names is certainly not on the fabric.
	Doubt *Doubt
}

// NewNames indexes the ports of a fabric by the names of their hosts.
func NewNames(m *subnet.Model) *Names {
	n := &Names{
		model:     m,
		hosts:     map[string]*namesake{},
		alike:     map[string]string{},
		labels:    make(map[*subnet.Port]label, len(m.Ports)),
		late:      map[string]bool{},
		hidden:    doubtOf(m.Doubt(subnet.AllPorts)),
		elsewhere: doubtOf(m.Doubt(subnet.OneSubnet)),
	}
	for _, description := range m.Latecomers() {
		n.late[hostlist.Key(subnet.HostOf(description))] = true
	}
	mapped := map[string]bool{}
	for _, port := range m.Ports {
		if port.Mapped {
			mapped[port.Node] = true
		}
	}
	for _, port := range m.Ports {
		name := subnet.HostOf(port.Node)
		// A host may copy into its description a name that the node name map gives to another node. Its port then
		// counts as having no name.
		if name == "" || mapped[port.Node] && !port.Mapped {
			n.labels[port] = label{adapter: port.Adapter()}
			n.unnamed = append(n.unnamed, port)
			continue
		}
		n.add(port, label{name, port.Adapter()})
	}
	for _, host := range n.hosts {
		n.sort(host.ports)
		host.contested = !isOneMachine(host.ports)
		if host.contested {
			for _, port := range host.ports {
				n.labels[port] = label{adapter: n.AdapterOf(port)}
			}
		}
	}
	slices.SortFunc(n.unnamed, byGUID)
	n.anyUnnamed = doubtOfUnnamed(n.unnamed)
	return n
}

func (n *Names) add(port *subnet.Port, called label) {
	n.labels[port] = called
	key := hostlist.Key(called.host)
	if n.hosts[key] == nil {
		n.hosts[key] = &namesake{}
		n.alike[hostlist.Likeness(called.host)] = called.host
	}
	n.hosts[key].ports = append(n.hosts[key].ports, port)
}

func (n *Names) sort(ports []*subnet.Port) {
	slices.SortFunc(ports, func(a, b *subnet.Port) int {
		return cmp.Or(compareNames(n.AdapterOf(a), n.AdapterOf(b)), a.Number-b.Number, cmp.Compare(a.GUID, b.GUID))
	})
}

// compareNames orders names by length and then alphabetically, so that mlx5_2 comes before mlx5_10.
func compareNames(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// isOneMachine reports whether ports with the same short host name can all be in one machine. They cannot if their
// domains differ, or if two different adapters have the same adapter name. Names from a node name map are exempt from
// the second test, because a map may give all adapters of a host the same name.
func isOneMachine(ports []*subnet.Port) bool {
	domain := ""
	adapters := make(map[string]sa.GUID, len(ports))
	for _, port := range ports {
		name, adapter, _ := strings.Cut(strings.ToLower(port.Node), " ")
		_, own, _ := strings.Cut(name, ".")
		domain = cmp.Or(domain, own)
		if own != "" && own != domain {
			return false
		}
		if port.Mapped {
			continue
		}
		adapter = strings.TrimSpace(adapter)
		if other, taken := adapters[adapter]; taken && other != port.NodeGUID {
			return false
		}
		adapters[adapter] = port.NodeGUID
	}
	return true
}

// Recall adds what is known of the hosts' past, from an earlier snapshot and from the list of ports that a watcher of
// the fabric has seen disappear. Either may be nil. A port whose description has lost its host name, as during a
// boot, then counts as a port of its earlier host. Call Recall at most once, and before all other methods.
func (n *Names) Recall(earlier *subnet.Model, lost []Port) {
	n.renamed = map[string][]*subnet.Port{}
	n.gone = map[string][]Port{}
	seen := map[sa.GUID]bool{}
	if earlier != nil {
		for _, was := range earlier.Ports {
			now := n.model.Port(was.GUID)
			if (now == nil || now.Node != was.Node) && earlier.HostName(was) != "" {
				seen[was.GUID] = true
				n.recall(NewPort(earlier, was), now)
			}
		}
	}
	for _, was := range lost {
		if guid := ipoib.GUIDOf(was.GUID); guid != 0 && was.Host != "" && !seen[guid] {
			seen[guid] = true
			n.recall(was, n.model.Port(guid))
		}
	}
	n.unnamed = slices.DeleteFunc(n.unnamed, func(port *subnet.Port) bool { return n.HostOf(port) != "" })
	n.anyUnnamed = doubtOfUnnamed(n.unnamed)
	n.unnamedAt = map[place][]*subnet.Port{}
	for _, port := range n.unnamed {
		at := NewPort(n.model, port).place()
		n.unnamedAt[at] = append(n.unnamedAt[at], port)
	}
}

func (n *Names) recall(was Port, now *subnet.Port) {
	key := hostlist.Key(was.Host)
	switch {
	case now == nil:
		n.gone[key] = append(n.gone[key], was)
	case subnet.HostOf(now.Node) == "":
		n.add(now, label{was.Host, cmp.Or(was.Adapter, now.Adapter())})
		n.sort(n.hosts[key].ports)
	case hostlist.Key(subnet.HostOf(now.Node)) != key:
		n.renamed[key] = append(n.renamed[key], now)
	}
}

// HostOf returns the name of a port's host, or "" if the port has no usable host name.
func (n *Names) HostOf(port *subnet.Port) string { return n.labels[port].host }

// AdapterOf returns the name of a port's adapter on its host, or "".
func (n *Names) AdapterOf(port *subnet.Port) string { return n.labels[port].adapter }

// Unnamed returns the ports that name no host, in the order of their GUIDs.
func (n *Names) Unnamed() []*subnet.Port { return n.unnamed }

// LastSeen returns the ports that Recall knows a host to have had, and that are gone.
func (n *Names) LastSeen(host string) []Port { return n.gone[hostlist.Key(host)] }

// Resolve returns one Match for each host of a selector, or one for its GUID. For "*" it returns a single Match with
// every port, and the caller must leave out the ports that other selectors name.
func (n *Names) Resolve(s expectfile.Selector) []Match {
	switch {
	case s.Everyone:
		return []Match{{Name: "*", Ports: n.model.Ports}}
	case s.GUID != 0:
		return []Match{n.findGUID(s.GUID)}
	}
	matches := make([]Match, len(s.Hosts))
	for i, host := range s.Hosts {
		matches[i] = n.findAdapter(host, s)
	}
	return matches
}

// Host looks up all ports of a host. Names are compared up to the first dot, in any letter case. The domain is used
// only to choose between several machines with the same short name.
func (n *Names) Host(name string) Match {
	match := Match{Name: name, Host: name}
	host := n.hosts[hostlist.Key(name)]
	if host == nil {
		match.State = NotFound
		match.Doubt = n.doubtOfHost(name)
		return match
	}
	if !host.contested {
		match.Ports = host.ports
		return match
	}
	exact := slices.DeleteFunc(slices.Clone(host.ports), func(port *subnet.Port) bool {
		return !strings.EqualFold(subnet.HostOf(port.Node), name)
	})
	if strings.Contains(name, ".") && len(exact) > 0 && isOneMachine(exact) {
		match.Ports = exact
		return match
	}
	match.State = Contested
	match.Doubt = &Doubt{Reason: MayBeUnnamed, Message: severalMachines, Hint: nameThem, Ports: host.ports}
	return match
}

func (n *Names) findAdapter(host string, s expectfile.Selector) Match {
	match := n.Host(host)
	match.Name = s.Of(host)
	if match.State != Found || s.Adapter == "" {
		return match
	}
	all := match.Ports
	match.Ports = nil
	for _, port := range all {
		if s.Fits(n.AdapterOf(port), port.Number) {
			match.Ports = append(match.Ports, port)
		}
	}
	if match.Ports == nil {
		match.State = NoAdapter
		match.Doubt = n.doubtOfAdapter(host, s.Adapter, all)
	}
	return match
}

func (n *Names) findGUID(guid sa.GUID) Match {
	match := Match{Name: guid.String()}
	if port := n.model.Port(guid); port != nil {
		match.Host = n.HostOf(port)
		match.Ports = []*subnet.Port{port}
		return match
	}
	match.State = NotFound
	match.Doubt = n.hidden
	return match
}
