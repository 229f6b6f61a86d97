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

// A layout is a Question with its names resolved: which ports should be what. It
// depends only on the topology, so the reader's Needs and the judge both start from it.
type layout struct {
	Question
	model *subnet.Model
	names *Names

	hosts   []*host // all that the question names, in its order
	byKey   map[string]*host
	byPort  map[*subnet.Port]*host
	rosters []*roster
	shared  map[*subnet.Port]bool
}

// A host is one that the question names.
type host struct {
	// Match has the ports that the host's name stands for, on all of its adapters.
	Match
	// entry is the host's [[hosts]] entry. It is nil if only a [[partition]] or Question.Hosts names the host.
	entry *expectfile.Hosts

	inFile bool
	// lacks has the adapters that a partition names, and that the host does not show.
	lacks []lack
}

type lack struct {
	connector
	doubt *Doubt
}

// A connector is one port of a host, by the name that the host gives it.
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

// A roster is the ports that a partition's entry names.
type roster struct {
	*expectfile.Partition
	others partitions.Membership // of the ports that it does not name

	named     []*subnet.Port
	wanted    map[*subnet.Port]partitions.Membership
	ambiguous map[*subnet.Port]bool // full by their GUID and limited by their name, or the reverse

	// incomplete has the hosts that miss a port which may belong in the partition.
	incomplete map[*host]bool
	// doubts says why the names may stand for more ports.
	doubts map[*Doubt]bool
	// hiddenGUIDs counts the GUIDs that may be on the fabric, though the snapshot lacks them.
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

// wants reports whether the question is about a host. An empty name is a port that names none.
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

// hostOf returns the host of a port, or nil if the question does not name it.
func (l *layout) hostOf(port *subnet.Port) *host { return l.byPort[port] }

// nameOf prefers the question's spelling of a port's host, which is the one that a scheduler knows.
func (l *layout) nameOf(port *subnet.Port) string {
	if h := l.hostOf(port); h != nil {
		return h.Host
	}
	return l.names.HostOf(port)
}

// describe is NewPort with what the question and its history know of the port.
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

// addHost notes what a host lacks of the ports that a partition names.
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

// membership returns what a port should be in the partition.
func (r *roster) membership(port *subnet.Port) partitions.Membership {
	return cmp.Or(r.wanted[port], r.others)
}

// members returns the ports that should be in a partition.
func (l *layout) members(r *roster) []*subnet.Port {
	if r.others != partitions.NotMember {
		return l.model.Ports
	}
	return r.named
}
