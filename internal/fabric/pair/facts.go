// Package pair defines the facts about two hosts that should be able to talk. Package trace collects these facts, and
// package reach judges them. A port's membership in a partition is not stored in these types, but is looked up in the
// fabric's subnet.Model.
package pair

import (
	"net/netip"
	"slices"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Question holds the arguments of the reach command: can From reach To? Every field except To may be left zero.
type Question struct {
	From, To Name
	PKey     sa.PKey
	RDMA     bool // judge RDMA: ignore the IPoIB groups, and use each port's P_Key in slot 0

	Since  *subnet.Model    // an earlier snapshot to compare with, or nil
	Expect *expectfile.File // the expect file, which says what the fabric should be, or nil
}

// IsAbout reports whether the user asked about this partition, either by giving its P_Key or by giving no P_Key.
func (q *Question) IsAbout(pkey sa.PKey) bool { return q.PKey == 0 || q.PKey == pkey.Full() }

// Facts holds what was learned about the two hosts by asking the SA through one local port, and from this host's IP
// stack. It is not changed once it is filled.
type Facts struct {
	Question

	Host host.Inventory // the asking host's interfaces; zero if its IP setup is not known
	IP   *IP            // route and ping results; nil unless the source is this host and the target has an address
	// OffIPoIB has the IP addresses to which the target's name resolves, if none of them is on an IPoIB link of this
	// host.
	OffIPoIB []netip.Addr

	// Down has this host's ports, if this host is one of the two hosts in question and none of its ports is Active.
	Down []mcast.Port
	// Failure says why the SA could not be asked, or why it stopped answering.
	Failure error

	Fabric   *subnet.Model // never nil, but it may know no ports
	OmniPath bool

	Source, Target End // the hosts that Question.From and Question.To name
	// Partitions has the partitions that the SA was asked about. It is empty if one of the two hosts was not found.
	Partitions []*Partition
	// MayShareMore says that the two hosts may share a partition that was not asked about. The SA reveals a
	// partition that the asking port is not in only through a path, and a path names only one partition.
	MayShareMore bool
}

// An End is the source or the target of a Question: a host, or one of its adapters or ports.
type End struct {
	Name  Name
	Hosts []string // the host names that this end may have in node descriptions
	// GUID is set if the end is one particular port or adapter, and not a whole host.
	GUID  sa.GUID
	Ports []*Port // the ports of this end that were found on the fabric
	// Siblings are the other ports of the same host. Their connectivity is not judged. They are kept because a tenant
	// owns whole hosts, so they can show that the host is isolated on purpose.
	Siblings []*Port
}

// AllPorts returns the ports of the end's whole host.
func (e *End) AllPorts() []*Port { return slices.Concat(e.Ports, e.Siblings) }

// Host returns the first name in e.Hosts, made safe to print. It returns "" if e.Hosts is empty.
func (e *End) Host() string {
	if len(e.Hosts) == 0 {
		return ""
	}
	return text.Clean(strings.TrimSuffix(e.Hosts[0], "."))
}

// Has reports whether a port in e.Ports has the given GUID.
func (e *End) Has(guid sa.GUID) bool {
	return slices.ContainsFunc(e.Ports, func(port *Port) bool { return port.GUID == guid })
}

// A Port is a port of one of the two hosts. If the SA refuses requests for its tables, little but the port's GUID is
// known.
type Port struct {
	*subnet.Port
	Alias  sa.GUID // the alias GUID that the port's interface uses, if one is known
	Hidden bool    // the SA hides this port from the asking port, and tells only which groups it has joined
	// Surveyed says that the SA was asked for all paths from this port, which show its partitions.
	Surveyed bool
}

// A Partition holds what the SA has said about the paths between the source and the target in one partition.
type Partition struct {
	PKey sa.PKey
	// Pairs[0] is the pair of ports, one of each host, that comes closest to being able to talk. If that pair can talk,
	// more pairs follow, so that each other port that uses the partition, or should use it, is in some pair.
	Pairs []*Pair

	JoinedAs map[sa.GUID]sa.GUID // for a port's GUID, the alias GUID under which it has joined the group
	Unrouted bool                // the SA lists one of the ports, but has no path to it in any partition

	// Way and WayBack are the switches between the two ports of Pairs[0], in each direction. Each is nil if it is
	// not known.
	Way, WayBack []subnet.Hop
}

// Best returns the pair of ports that comes closest to being able to talk.
func (p *Partition) Best() *Pair { return p.Pairs[0] }

// A Pair is one port of the source host and one port of the target host, with the SA's path between them.
type Pair struct {
	From, To *Port
	// HasPath says whether the SA gives a path between the two ports in both directions.
	HasPath subnet.Answer
	Path    *Path // from From to To; nil if the SA gave none
}

// Ports returns both ports.
func (p *Pair) Ports() []*Port { return []*Port{p.From, p.To} }

// Other returns the port of the pair that is not the given one.
func (p *Pair) Other(port *Port) *Port {
	if port == p.From {
		return p.To
	}
	return p.From
}

// A Path holds the LIDs, the rate and the MTU from the SA's PathRecord for two ports.
type Path struct {
	FromLID, ToLID uint16
	Rate           rate.Rate
	MTU            sa.MTU
}

// Ends returns the source and the target.
func (f *Facts) Ends() []*End { return []*End{&f.Source, &f.Target} }

// EndOf returns the end that a port belongs to.
func (f *Facts) EndOf(port *Port) *End {
	if slices.Contains(f.Source.Ports, port) || slices.Contains(f.Source.Siblings, port) {
		return &f.Source
	}
	return &f.Target
}

// Opposite returns the target if e is the source, and otherwise the source.
func (f *Facts) Opposite(e *End) *End {
	if e == &f.Source {
		return &f.Target
	}
	return &f.Source
}

// Asks reports whether a port is the one through which the SA was asked.
func (f *Facts) Asks(port *Port) bool { return port.GUID == f.Fabric.From.GUID }

// AskerIsEnd reports whether the host that asks the SA is itself one of the two hosts in question.
func (f *Facts) AskerIsEnd() bool {
	return f.Source.Has(f.Fabric.From.GUID) || f.Target.Has(f.Fabric.From.GUID)
}

// Standing returns whether a port is a member of a partition, is a full member, and has joined its broadcast group. For
// a question about RDMA, a port with the partition's P_Key in slot 0 is full only if that slot has the full form.
func (f *Facts) Standing(port *Port, pkey sa.PKey) subnet.Standing {
	if f.RDMA {
		return f.Fabric.StandingBySlot0(port.GUID, pkey)
	}
	return f.Fabric.Standing(port.GUID, pkey)
}

// Refusal returns the reason why a port cannot join a partition's broadcast group: its rate or its MTU is too low. It
// returns "" if no such reason is known.
func (f *Facts) Refusal(port *Port, pkey sa.PKey) mcast.Reason {
	group, _ := f.Fabric.Group(pkey)
	if group == nil {
		return ""
	}
	return group.Refuses(port.Port)
}

// Uses reports whether a port is ready to talk in a partition. For IPoIB, the port must be in the broadcast group,
// and must still meet the group's rate and MTU: the SM may go on listing a port whose link came back too slow. For
// RDMA, the port must have the partition's P_Key in slot 0.
func (f *Facts) Uses(port *Port, pkey sa.PKey) bool {
	if f.RDMA {
		return f.Fabric.Slot0(port.GUID).Full() == pkey
	}
	return f.Standing(port, pkey).Joined == subnet.Yes && f.Refusal(port, pkey) == ""
}

// EndsJoined returns how many of the two hosts (0, 1 or 2) have a port that has joined the partition's broadcast group.
func (f *Facts) EndsJoined(pkey sa.PKey) int {
	hasJoined := func(port *Port) bool { return f.Standing(port, pkey).Joined == subnet.Yes }
	count := 0
	for _, e := range f.Ends() {
		if slices.ContainsFunc(e.Ports, hasJoined) {
			count++
		}
	}
	return count
}

// PortsTalk reports whether, by the SA's records, the two ports of p.Best() can talk: they have a path, and both are in
// the partition's broadcast group (for RDMA, have its P_Key in slot 0).
func (f *Facts) PortsTalk(p *Partition) bool {
	best := p.Best()
	return best.HasPath == subnet.Yes && f.Uses(best.From, p.PKey) && f.Uses(best.To, p.PKey)
}

// WorksIn reports whether the two hosts can talk in a partition: their ports can, and this host is not known to lack
// an IP address there.
func (f *Facts) WorksIn(p *Partition) bool { return f.PortsTalk(p) && !f.LacksAddress(p.PKey) }

// Works reports whether the two hosts can talk in at least one partition.
func (f *Facts) Works() bool { return slices.ContainsFunc(f.Partitions, f.WorksIn) }

// LacksAddress reports whether this host is the source or the target, and is known to have no IP address in the
// partition. It is always false for a question about RDMA, and if f.IP is set, since the route is then checked instead.
func (f *Facts) LacksAddress(pkey sa.PKey) bool {
	if f.RDMA || f.IP != nil || !f.AskerIsEnd() || !f.Host.Network.AddressesKnown {
		return false
	}
	return !slices.ContainsFunc(f.Host.Interfaces, func(i host.Interface) bool {
		addresses, known := f.Host.Network.AddressesOf(i.Name)
		return !known || i.PKey == pkey && len(addresses) > 0
	})
}

// PortAt returns the adapter port with the given LID, on any host of the fabric, or nil.
func (f *Facts) PortAt(lid uint16) *subnet.Port {
	for _, port := range f.Fabric.Ports {
		if port.LID == lid {
			return port
		}
	}
	return nil
}

// Manager returns the port of the subnet manager. It returns nil if the subnet manager does not run on a host, or
// if the SA hides its port.
func (f *Facts) Manager() *subnet.Port { return f.PortAt(f.Fabric.From.SMLID) }

// TrueFirst is a comparison function for sorting that puts true before false.
func TrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
