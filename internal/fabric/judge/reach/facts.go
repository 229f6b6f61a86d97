// Package reach tells why one host cannot talk to another over IPoIB. Gather asks
// the subnet administrator (SA) and this host's kernel. Judge is a pure function of
// what they said.
package reach

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/probe"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Question is what the user asked. All but To may be left zero.
type Question struct {
	From, To Name
	PKey     sa.PKey
	Port     mcast.PortID  // through which to ask
	Since    *subnet.Model // the fabric as it was
}

// isAbout reports whether the question covers a partition.
func (q *Question) isAbout(pkey sa.PKey) bool { return q.PKey == 0 || q.PKey == pkey.Full() }

// Facts is all that a verdict rests on.
type Facts struct {
	Question
	host host.Inventory // of the machine that asks; zero if its IP side is not known
	ip   *ipFacts       // nil if the question is not one from this host to an address

	// offIPoIB has the addresses of TO's name, if this host has none of them on an IPoIB link.
	offIPoIB []netip.Addr

	down    []mcast.Port // this host's, if it is an end and none of them is Active
	failure error        // why the SA could not be asked, or stopped answering

	fabric     *subnet.Model // never nil, but it may know no ports
	omniPath   bool
	from, to   end
	partitions []*partition
	own        *partition // the route's, with this end alone, if the other was not found

	// mayShareMore says that the ends may be in a partition that was not asked about.
	// The SA names just one of those that the asking port is not in.
	mayShareMore bool
}

// ipFacts are those of this host's way to an address.
type ipFacts struct {
	address netip.Addr
	route   probe.Route
	sender  *host.Interface // by which the route leaves; nil if that is not IPoIB
	failure error           // why the rest is not known

	small probe.Contact
	large probe.Echo
	// claimants are the ports that answered for the address, as far as the SA knows them.
	claimants map[sa.GUID]*subnet.Port
	owners    []*subnet.Port // of the host that has the address's name

	// peerUses is another partition than the route's, which a peer has joined instead.
	peerUses sa.PKey
}

// nextHop is the address that must be a neighbour.
func (ip *ipFacts) nextHop() netip.Addr { return cmp.Or(ip.route.Gateway, ip.address) }

func (ip *ipFacts) claimant(guid sa.GUID) *subnet.Port {
	return cmp.Or(ip.claimants[guid], &subnet.Port{GUID: guid})
}

func (ip *ipFacts) viaRouter() bool { return ip.route.Gateway.IsValid() }

// An end is one of the two hosts.
type end struct {
	hosts []string // the names that it may have on the fabric
	guid  sa.GUID  // if one port is meant
	ports []*port  // those that were found
}

// host returns the first of its names, or "".
func (e *end) host() string {
	if len(e.hosts) == 0 {
		return ""
	}
	return text.Clean(strings.TrimSuffix(e.hosts[0], "."))
}

func (e *end) has(guid sa.GUID) bool {
	return slices.ContainsFunc(e.ports, func(p *port) bool { return p.GUID == guid })
}

func (e *end) asks() bool { return slices.ContainsFunc(e.ports, func(p *port) bool { return p.own }) }

// A port is one that is known to be on the fabric. Without tables, little but its GUID is known.
type port struct {
	subnet.Port
	alias  sa.GUID // what its interface uses, if that is known not to be its own GUID
	own    bool    // it is the one that asks
	hidden bool    // the SA shows only its joins
}

// A partition is what is known of both ends in one P_Key.
type partition struct {
	pkey     sa.PKey
	hasGroup subnet.Answer
	group    subnet.Group

	// from and to have all ports of an end. The first is the nearest to working, and is judged.
	from, to []*standing

	hasPath  subnet.Answer // both ways
	path     query.Path    // out; zero if there is none
	unrouted bool          // the SA shows one of the ports, but has no path to it at all

	way, wayBack []subnet.Hop // nil if not known
}

// A standing is what one port is in one partition.
type standing struct {
	*port
	member, full, joined subnet.Answer
	joinedAs             sa.GUID
}

// pair returns the two ports that are judged.
func (p *partition) pair() (from, to *standing) { return p.from[0], p.to[0] }

// joins counts the ends that are in the group.
func (p *partition) joins() (n int) {
	for _, side := range [][]*standing{p.from, p.to} {
		if slices.ContainsFunc(side, func(s *standing) bool { return s.joined == subnet.Yes }) {
			n++
		}
	}
	return n
}

// firstIfTrue orders two things by something that is good to have.
func firstIfTrue(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// isIn reports whether a port is in the group, and fit to stay. The SM may still
// list one whose link came back too slow before it looked.
func (p *partition) isIn(s *standing) bool { return s.joined == subnet.Yes && p.admits(s) }

func (p *partition) admits(s *standing) bool { return p.group.Refuses(&s.Port) == "" }

func (p *partition) works() bool {
	from, to := p.pair()
	return p.hasPath == subnet.Yes && p.isIn(from) && p.isIn(to)
}

func (f *Facts) isUsable(p *partition) bool { return p.works() && !f.lacksAddress(p.pkey) }

func (f *Facts) works() bool { return slices.ContainsFunc(f.partitions, f.isUsable) }

// askerIsEnd reports whether this host is one of the two.
func (f *Facts) askerIsEnd() bool { return f.from.asks() || f.to.asks() }

// lacksAddress reports whether this host is an end, and known to have no address in a partition.
func (f *Facts) lacksAddress(pkey sa.PKey) bool {
	mayHaveOne := func(i host.Interface) bool {
		addresses, known := f.host.Network.AddressesOf(i.Name)
		return !known || i.PKey == pkey && len(addresses) > 0
	}
	return f.ip == nil && f.askerIsEnd() && f.host.Network.AddressesKnown && !slices.ContainsFunc(f.host.Interfaces, mayHaveOne)
}

// manager returns the port of the SM, or nil if that is not a host's or cannot be seen.
func (f *Facts) manager() *subnet.Port { return f.portAtLID(f.fabric.From.SMLID) }

func (f *Facts) portAtLID(lid uint16) *subnet.Port {
	if n := slices.IndexFunc(f.fabric.Ports, func(p *subnet.Port) bool { return p.LID == lid }); n >= 0 {
		return f.fabric.Ports[n]
	}
	return nil
}
