package reach

import (
	"context"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// These cases are those that the kernel lab cannot set up, such as connected mode.

var edr = rate.Link{Width: 4, Speed: rate.EDR}

// A rig is node1, which asks, and node2 at 192.0.2.2. It is node1's Network too.
type rig struct {
	*testing.T
	fabric    *memsa.Fabric
	host      *memsa.IPHost
	own, peer *memsa.Port

	since     *subnet.Model
	route     host.Route
	samePort  []netip.Addr
	fragment  int // the size of the pieces in which a large ping returns
	neighbour host.Neighbour
	claims    []sa.GUID
	carries   int   // the largest packet that returns
	narrows   bool  // a router tells the kernel so
	refusal   error // of the kernel to send a ping
	failure   error // of each attempt to ping
	sizes     []int // of the pings that were sent
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, fabric: memsa.New(), route: host.Route{Index: 1, Device: "ib0", MTU: 2044}, carries: 65520}
	r.fabric.Configure(sa.DefaultPKey, rate.Default)
	r.fabric.Configure(storage, rate.Default)
	r.fabric.StartSM(1)
	r.host = r.fabric.AddHost().WithIP()
	r.own, r.peer = r.plug(r.host.Host, sa.DefaultPKey), r.plug(r.fabric.AddHost(), sa.DefaultPKey)
	r.own.AddInterface("ib0", sa.DefaultPKey)
	r.host.SetAddresses("ib0", "192.0.2.1/24")
	r.neighbour.GUID = r.peer.GUID()
	return r
}

// plug adds a port with a P_Key table, and joins the group of its last key.
func (r *rig) plug(h *memsa.Host, pkeys ...sa.PKey) *memsa.Port {
	port := h.AddPort(edr)
	port.SetPKeys(pkeys...)
	port.Join(pkeys[len(pkeys)-1])
	return port
}

func (*rig) Hostname() string { return "node1.example.org" }

func (*rig) Addresses(_ context.Context, name string) []netip.Addr {
	ethernet := netip.MustParseAddr("203.0.113.2")
	return map[string][]netip.Addr{"node2.eth": {ethernet}, "node2-ib": {ethernet, netip.MustParseAddr("192.0.2.2")}}[name]
}

func (*rig) Names(_ context.Context, address netip.Addr) []string {
	return map[string][]string{"192.0.2.2": {"node2-ib.example.org."}, "192.0.2.3": {"\x1b[2J"}}[address.String()]
}

func (r *rig) Route(to netip.Addr) (host.Route, error) {
	if strings.HasPrefix(to.String(), "203.") && !r.route.Gateway.IsValid() {
		return host.Route{Index: 99, Device: "eth0", MTU: 1500}, nil
	}
	return r.route, nil
}

func (r *rig) Contact(ctx context.Context, to netip.Addr, _ host.Route) (host.Contact, error) {
	echo, err := r.Ping(ctx, to, r.route, 84)
	return host.Contact{Echo: echo, Neighbour: r.neighbour, Claims: r.claims, SamePort: r.samePort}, err
}

func (r *rig) Ping(_ context.Context, _ netip.Addr, _ host.Route, size int) (host.Echo, error) {
	if r.failure != nil || r.refusal != nil {
		return host.Echo{Refusal: r.refusal}, r.failure
	}
	if r.sizes = append(r.sizes, size); r.narrows && size > r.carries {
		r.route.MTU = r.carries
	}
	return host.Echo{Size: size, Sent: 1, Fragment: r.fragment, Answered: size <= r.carries && r.neighbour.GUID != 0}, nil
}

func (r *rig) reach(ends string) *Report {
	r.Helper()
	r.sizes = nil
	q := question(r, ends)
	q.Since = r.since
	views, err := trace.Machine{Host: r.host, Network: r, Config: config.Default()}.Pair(r.Context(), q)
	must(r, err)
	return Judge(views)
}

func (r *rig) wantPings(sizes ...int) {
	r.Helper()
	if !slices.Equal(r.sizes, sizes) {
		r.Errorf("sent pings of %v bytes, want %v", r.sizes, sizes)
	}
}

func TestOnlyAnAddressOnIPoIBIsPinged(t *testing.T) {
	r := newRig(t)
	for _, ends := range []string{"192.0.2.2", "node2-ib", "NODE1 node2-ib"} {
		want(t, r.reach(ends), "OK ok", "192.0.2.2 is at node2 mlx5_0 port 1")
		r.wantPings(84, 2044)
	}
	for _, ends := range []string{"node2", "node2 node1"} {
		want(t, r.reach(ends), "OK ok", "no ping was sent")
		r.wantPings()
	}
	want(t, r.reach("203.0.113.2"), "CRITICAL no_route", "leaves by eth0, which is not IPoIB")
	r.wantPings()
}

func TestFullSizeIsWhatThePathAllows(t *testing.T) {
	r := newRig(t)
	r.host.SetInterface(1, 65520, "connected")
	r.route.MTU, r.carries = 65520, 2044
	want(t, r.reach("192.0.2.2"), "OK ok")
	r.wantPings(84, 2044)

	r.neighbour.Connected = true
	want(t, r.reach("192.0.2.2"), "CRITICAL large_packets_lost")
	r.wantPings(84, 65520)

	r.route.Gateway, r.carries, r.narrows = netip.MustParseAddr("192.0.2.2"), 1500, true
	want(t, r.reach("203.0.113.2"), "OK ok", "through the router 192.0.2.2", "a ping of 1500 bytes")
	r.wantPings(84, 65520, 1500)
}

func TestWithoutANeighbourTheNameLeadsToTheCause(t *testing.T) {
	r := newRig(t)
	r.neighbour = host.Neighbour{}
	want(t, r.reach("192.0.2.2"), "CRITICAL no_neighbour", "though both are in the group", "`ip address` on the peer")
	want(t, r.reach("192.0.2.4"), "CRITICAL no_neighbour", "no host name is known")
	r.peer.Train(edr)
	want(t, r.reach("192.0.2.2"), "CRITICAL not_joined", "node2 has not joined")
	r.peer.Train(rate.Link{})
	want(t, r.reach("192.0.2.2"), "CRITICAL absent")
	if said := textOf(t, r.reach("192.0.2.3")); strings.Contains(said, "\x1b") || !strings.Contains(said, `\x1b[2J`) {
		t.Errorf("a name from outside is not shown as text: %q", said)
	}
	r.own.Train(edr)
	want(t, r.reach("192.0.2.4"), "CRITICAL not_joined", "this host has not joined")
}

func TestTwoAnswersFromOneHostAreNoDuplicate(t *testing.T) {
	r := newRig(t)
	other := r.fabric.AddHost()
	first, second := r.plug(other, sa.DefaultPKey), r.plug(other, sa.DefaultPKey)
	r.neighbour.GUID, r.claims = first.GUID(), []sa.GUID{first.GUID(), second.GUID()}
	want(t, r.reach("192.0.2.4"), "OK ok")
	want(t, r.reach("192.0.2.2"), "CRITICAL wrong_neighbour", "is node2's address, but node3 mlx5_0 port 1 answers")
	r.claims = append(r.claims, r.peer.GUID())
	want(t, r.reach("192.0.2.4"), "CRITICAL wrong_neighbour", "both node3 mlx5_0 port 1 and node2 mlx5_0 port 1 answer")
	r.claims = []sa.GUID{0xdead}
	want(t, r.reach("192.0.2.4"), "WARNING ok", "both node3 mlx5_0 port 1 and port 0x000000000000dead answer")
}

// Hosts that boot one image may all have its name.
func TestSharedDescriptionsProveNothing(t *testing.T) {
	r := newRig(t)
	var clones []sa.GUID
	for range 2 {
		h := r.fabric.AddHost()
		h.SetName("image")
		clones = append(clones, r.plug(h, sa.DefaultPKey).GUID())
	}
	r.neighbour.GUID = clones[0]
	want(t, r.reach("192.0.2.2"), "OK ok")
	r.claims = clones
	want(t, r.reach("192.0.2.4"), "WARNING ok", "answer for 192.0.2.4", "unless they are in one host")
}

func TestThisHostNeedsAnAddressAlsoWithoutAPing(t *testing.T) {
	r := newRig(t)
	want(t, r.reach("node2.eth"), "OK ok", "no ping was sent", "node2.eth has the address 203.0.113.2")
	r.host.SetAddresses("ib0")
	for _, ends := range []string{"node2", "node2 node1"} {
		want(t, r.reach(ends), "CRITICAL no_route", "this host has no IP address in partition 0xffff", "dev ib0")
	}
	r.plug(r.fabric.AddHost(), sa.DefaultPKey)
	want(t, r.reach("node2 node3"), "OK ok")

	// Now ib0 is only the parent of the interface that is used.
	r.own.AddInterface("ib0.8010", storage)
	r.host.SetAddresses("ib0.8010", "198.51.100.1/24")
	r.own.SetPKeys(sa.DefaultPKey, storage)
	r.own.Join(storage)
	want(t, r.reach("node2"), "CRITICAL no_shared_partition", "node2 is not a member of partition 0x8010")
	r.peer.SetPKeys(sa.DefaultPKey, storage)
	r.peer.Join(storage)
	want(t, r.reach("node2"), "OK ok", "in partition 0x8010", "through 1 switch")
}

func TestPingsThatCannotBeSentAreNoVerdict(t *testing.T) {
	r := newRig(t)
	r.failure, r.neighbour = fs.ErrPermission, host.Neighbour{}
	want(t, r.reach("192.0.2.2"), "UNKNOWN unknown", "cannot send pings", "run as root")
}

func TestPingThatIsNotAnswered(t *testing.T) {
	r := newRig(t)
	r.carries, r.route.Gateway = 0, netip.MustParseAddr("192.0.2.2")
	want(t, r.reach("203.0.113.2"), "CRITICAL no_reply", "the router 192.0.2.2 is a neighbour", "beyond it")
	r.refusal = syscall.EPERM
	want(t, r.reach("203.0.113.2"), "CRITICAL no_reply", "does not send the ping", "this host's firewall")
}

func TestFullNeighbourTable(t *testing.T) {
	r := newRig(t)
	r.neighbour = host.Neighbour{}
	r.host.SetNeighbours(host.NeighbourTable{Entries: 1024, Thresholds: [3]int{128, 512, 1024}})
	want(t, r.reach("192.0.2.2"), "CRITICAL no_neighbour", "1,024 of its 1,024 entries", "On both, raise its limits")
	r.refusal = syscall.ENOBUFS
	want(t, r.reach("192.0.2.2"), "CRITICAL no_neighbour", "does not send the ping", "sysctl -w")
}

func TestPortWithoutASubnetManager(t *testing.T) {
	r := newRig(t)
	r.fabric.StopSM()
	r.own.Train(edr)
	want(t, r.reach("192.0.2.2"), "CRITICAL absent", "ib0 has no carrier", "no subnet manager has made it Active", "`opensm -g 0x")
	r.wantPings()
}

// The first port is a limited member of Default, and sees nothing of the peer.
func TestAnotherPortOfThisHostMayKnow(t *testing.T) {
	r := newRig(t)
	r.own.SetPKeys(sa.DefaultPKey.Base())
	r.plug(r.fabric.AddHost(), sa.DefaultPKey.Base(), storage)
	want(t, r.reach("node3"), "UNKNOWN unknown", "hidden or absent")
	r.plug(r.host.Host, sa.DefaultPKey.Base(), storage.Base()).AddInterface("ib1", storage)
	r.host.SetAddresses("ib1", "198.51.100.1/24")
	want(t, r.reach("node3"), "OK ok", "in partition 0x8010", "node1 mlx5_1 port 1")
}

// Both ports see the peer, but only the second is in the partition that it uses.
func TestAnotherPortOfThisHostMayBeInThePartition(t *testing.T) {
	r := newRig(t)
	r.own.Train(edr)
	r.plug(r.host.Host, sa.DefaultPKey, storage).AddInterface("ib1", storage)
	r.host.SetAddresses("ib0")
	r.host.SetAddresses("ib1", "198.51.100.1/24")
	peer := r.plug(r.fabric.AddHost(), sa.DefaultPKey, storage)
	want(t, r.reach("node3"), "OK ok", "in partition 0x8010", "node1 mlx5_1 port 1")
	peer.Train(edr)
	want(t, r.reach("node3"), "CRITICAL not_joined", "node3 has not joined the broadcast group of 0x8010")
}

func TestPeerInDatagramModeIsNotToldToSetALargeMTU(t *testing.T) {
	r := newRig(t)
	r.host.SetInterface(1, 65520, "connected")
	r.route.MTU, r.neighbour.Connected, r.fragment = 65520, true, 2044
	report := r.reach("192.0.2.2")
	want(t, report, "WARNING ok", "datagram mode, which allows at most 2044", "`ip link set ib0 mtu 2044`")
	if strings.Contains(report.Hint, "65520") {
		t.Errorf("the hint is %q", report.Hint)
	}
	r.fragment = 32000
	want(t, r.reach("192.0.2.2"), "WARNING ok", "on the peer, `ip link set INTERFACE mtu 65520`")
}

func TestStalePathComesFirstIfTheLIDHasChanged(t *testing.T) {
	r := newRig(t)
	r.carries = 0
	want(t, r.reach("192.0.2.2"), "CRITICAL no_reply", "hint: look for a firewall", "stale path", "`ip link set ib0 down; ip link set ib0 up`")
	r.since = subnet.NewModel(&subnet.Snapshot{Ports: []*subnet.Port{{GUID: r.peer.GUID(), LID: 999}}})
	want(t, r.reach("192.0.2.2"), "CRITICAL no_reply", "hint: the LID of node2 has changed from 999 to 17")
}

func TestPortThatAnswersForTwoAddresses(t *testing.T) {
	r := newRig(t)
	r.samePort = []netip.Addr{netip.MustParseAddr("192.0.2.12")}
	if report := r.reach("192.0.2.2"); len(report.Notes) > 0 {
		t.Errorf("a host of one port may have two addresses, but the notes are %q", report.Notes)
	}
	server := r.fabric.AddHost()
	r.neighbour.GUID = r.plug(server, sa.DefaultPKey).GUID()
	r.plug(server, sa.DefaultPKey)
	want(t, r.reach("192.0.2.4"), "OK ok", "for both 192.0.2.4 and 192.0.2.12", "RDMA CM", "arp_ignore=1")
}

func TestOwnPortThatIsDownComesBeforeTheMembership(t *testing.T) {
	r := newRig(t)
	second := r.plug(r.host.Host, sa.DefaultPKey, storage)
	second.AddInterface("ib1", storage)
	r.host.SetAddresses("ib1", "198.51.100.1/24")
	r.peer.SetPKeys(sa.DefaultPKey, storage)
	r.peer.Join(storage)
	second.Train(rate.Link{})
	want(t, r.reach("node2"), "WARNING ok", "this host's port mlx5_1/1 is not on the fabric, so ib1 has no carrier")
}
