package expect

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A layout is a Question whose host names have been resolved to the ports of a fabric. It depends only on the
// topology, so both Needs, which runs before the SA is asked about partitions, and Judge can start from it.
type layout struct {
	Question
	model *subnet.Model
	names *Names

	hosts   []*host // all hosts that the Question names, in the order in which it names them
	byKey   map[string]*host
	byPort  map[*subnet.Port]*host
	rosters []*roster
	shared  map[*subnet.Port]bool
}

// A host is a host that the user expects, in the expect file or in Question.Hosts.
type host struct {
	// Match has the ports that the host's name stands for, on all of its adapters.
	Match
	// entry is the host's [[hosts]] entry. It is nil if only a [[partition]] or Question.Hosts names the host.
	entry *expectfile.Hosts

	inFile bool
	// lacks has the adapters of this host that a [[partition]] entry names, but that were not found on the fabric.
	lacks []lack
}

type lack struct {
	connector
	doubt *Doubt
}

// A connector identifies one port within a host by its adapter name and port number, such as mlx5_0 and 1.
type connector struct {
	adapter string
	number  int // 0 if any port of the adapter will do
}

func (h *host) mayBeOff() bool { return h.entry == nil || h.entry.Optional }

func (h *host) isOptional() bool { return h.entry != nil && h.entry.Optional }

// shortfall returns how many fewer ports a host has than its [[hosts]] entry demands. It returns 0 for a host that
// was not found.
func (h *host) shortfall() int {
	if h.entry == nil || h.State != Found {
		return 0
	}
	return max(h.entry.Ports-len(h.Ports), 0)
}

// A roster is a [[partition]] entry of the expect file, with its member names resolved to the ports of the fabric.
type roster struct {
	*expectfile.Partition
	others partitions.Membership // the wanted membership of the ports that the entry does not name

	named     []*subnet.Port
	wanted    map[*subnet.Port]partitions.Membership
	ambiguous map[*subnet.Port]bool // listed as full by GUID and as limited by name, or the reverse

	// incomplete has the hosts that lack a port, where the missing port may be one that should be in the partition.
	incomplete map[*host]bool
	// doubts has the reasons why the entry's host names may cover more ports than were found.
	doubts map[*Doubt]bool
	// hiddenGUIDs counts the entry's member GUIDs that are not in the snapshot, but may be on the fabric because the
	// snapshot is incomplete.
	hiddenGUIDs int
}

func newLayout(m *subnet.Model, q Question) *layout {
	if q.File == nil {
		q.File = &expectfile.File{}
	}
	if q.PKey != 0 {
		q.PKey = q.PKey.Full()
	}
	l := &layout{
		Question: q,
		model:    m,
		names:    NewNames(m),
		byKey:    map[string]*host{},
		byPort:   make(map[*subnet.Port]*host, len(m.Ports)),
		shared:   map[*subnet.Port]bool{},
	}
	l.names.Recall(q.Earlier, q.Lost)
	for _, name := range q.Hosts {
		l.host(name)
	}
	for _, entry := range q.File.Hosts {
		for _, name := range entry.Names {
			h := l.host(name)
			h.entry = entry
			h.inFile = true
		}
	}
	for _, entry := range q.File.Partitions {
		if l.asksAbout(entry.PKey) {
			l.rosters = append(l.rosters, l.newRoster(entry))
		}
	}
	for _, s := range q.File.Shared {
		for _, match := range l.names.Resolve(s) {
			for _, port := range match.Ports {
				l.shared[port] = true
			}
		}
	}
	return l
}

func (l *layout) asksAbout(pkey sa.PKey) bool { return l.PKey == 0 || l.PKey == pkey }

// wants reports whether a host passes the filter Question.Only. A port whose host is not known has the name "", and
// passes only if there is no filter.
func (l *layout) wants(host string) bool { return l.Only == nil || host != "" && l.Only(host) }

func (l *layout) host(name string) *host {
	key := hostlist.Key(name)
	if known := l.byKey[key]; known != nil {
		return known
	}
	h := &host{Match: l.names.Host(name)}
	l.byKey[key] = h
	l.hosts = append(l.hosts, h)
	for _, port := range h.Ports {
		l.byPort[port] = h
	}
	return h
}

// hostOf returns the expected host to which a port belongs, or nil if neither the expect file nor Question.Hosts names
// the port's host.
func (l *layout) hostOf(port *subnet.Port) *host { return l.byPort[port] }

// nameOf returns the name of a port's host. It prefers the spelling in the user's expectations to that in the node
// description, because the job scheduler knows the host by the user's spelling.
func (l *layout) nameOf(port *subnet.Port) string {
	if h := l.hostOf(port); h != nil {
		return h.Host
	}
	return l.names.HostOf(port)
}

// describe is like NewPort, but spells the host's name as the user does, and uses the host and adapter names that
// were recalled from an earlier snapshot.
func (l *layout) describe(port *subnet.Port) Port {
	p := NewPort(l.model, port)
	p.Host = l.nameOf(port)
	p.Adapter = l.names.AdapterOf(port)
	return p
}

func (l *layout) newRoster(entry *expectfile.Partition) *roster {
	r := &roster{
		Partition:  entry,
		others:     entry.Others(),
		wanted:     map[*subnet.Port]partitions.Membership{},
		ambiguous:  map[*subnet.Port]bool{},
		incomplete: map[*host]bool{},
		doubts:     map[*Doubt]bool{},
	}
	for _, member := range entry.Members {
		if member.Everyone {
			continue
		}
		for _, match := range l.names.Resolve(member.Selector) {
			for _, port := range match.Ports {
				r.add(port, member.Membership)
			}
			if member.GUID == 0 {
				l.addHost(r, member.Selector, match)
			} else if match.Doubt != nil {
				r.hiddenGUIDs++
			}
		}
	}
	return r
}

func (r *roster) add(port *subnet.Port, membership partitions.Membership) {
	earlier, repeated := r.wanted[port]
	if !repeated {
		r.wanted[port] = membership
		r.named = append(r.named, port)
	} else if earlier != membership {
		r.ambiguous[port] = true
	}
}

// addHost records a host that a [[partition]] entry names. It marks the host as incomplete in r if the adapter that the
// selector s names was not found, or if s names the whole host and the host has too few ports.
func (l *layout) addHost(r *roster, s expectfile.Selector, match Match) {
	h := l.host(match.Host)
	h.inFile = true
	doubt := match.Doubt
	switch {
	case match.State == NoAdapter:
		r.incomplete[h] = true
		missing := connector{s.Adapter, s.Number}
		if !slices.ContainsFunc(h.lacks, func(other lack) bool { return other.is(missing) }) {
			h.lacks = append(h.lacks, lack{missing, doubt})
		}
	case s.Adapter == "" && h.shortfall() > 0:
		r.incomplete[h] = true
		doubt = l.names.doubtOfMore(h.Host)
	}
	if doubt != nil {
		r.doubts[doubt] = true
	}
}

// membership returns the membership that the expect file demands for a port in this partition.
func (r *roster) membership(port *subnet.Port) partitions.Membership {
	return cmp.Or(r.wanted[port], r.others)
}

// members returns the ports that should be in a partition. For the default partition, or if the entry has the member
// "*", those are all ports of the fabric. Otherwise they are the ports that the entry names.
func (l *layout) members(r *roster) []*subnet.Port {
	if r.others != partitions.NotMember {
		return l.model.Ports
	}
	return r.named
}
