package linux

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
)

// A machine has two ports, with ib0 and ib1. It is a sysfs tree, and the answers
// of netlink. The kernel lab shows that Linux gives such answers.
type machine struct {
	*sysfs.Tree
	Kernel
	linux *Host
	card  *sysfs.Device
	ports [2]*sysfs.Port

	addresses []Address
	listeners []int
	contained []string
	table     host.NeighbourTable
	fixed     int
	stalled   int
	peers     map[int]mcast.Peers
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: sysfs.New(t), Kernel: RunningKernel(), table: host.NeighbourTable{Thresholds: [3]int{128, 512, 1024}}}
	card := m.Adapter("mlx5_0")
	for n := range m.ports {
		m.ports[n] = card.Port(qdr)
		m.ports[n].Interface("ib"+strconv.Itoa(n), 0xffff)
	}
	m.card = card
	m.linux = On(m, m.Root)
	m.linux.live = true
	return m
}

func (m *machine) Addresses() ([]Address, error)       { return m.addresses, nil }
func (m *machine) RawListeners() ([]int, error)        { return m.listeners, nil }
func (m *machine) ContainedLinks() ([]string, error)   { return m.contained, nil }
func (m *machine) FixedNeighbours(bool) (int, error)   { return m.fixed, nil }
func (m *machine) StalledPackets(int) (int, error)     { return m.stalled, nil }
func (m *machine) Peers() (map[int]mcast.Peers, error) { return m.peers, nil }
func (*machine) Link(int) (LinkInfo, error)            { return LinkInfo{}, unix.ENODEV }

func (m *machine) NeighbourTable(ipv6 bool) (host.NeighbourTable, error) {
	m.table.IPv6 = ipv6
	return m.table, nil
}

func (m *machine) scan() *host.Inventory { return new(m.linux.Scan(all)) }

func (m *machine) set(link, file, content string) { m.Write("sys/class/net/"+link+"/"+file, content) }

func (m *machine) index(link string) int {
	index, _ := read(m.linux, m.linux.class("net", link, "ifindex"), parseNumber[uint32])
	return int(index)
}

func (m *machine) address(link, address string) {
	m.addresses = append(m.addresses, Address{Index: m.index(link), Prefix: netip.MustParsePrefix(address)})
}

func (m *machine) bondOfChildren() {
	m.ports[0].NetlinkChild("ib0.8001", 0x8001)
	m.ports[1].NetlinkChild("ib1.8001", 0x8001)
	m.Bond("bond0", "active-backup", "ib0.8001", "ib1.8001")
}

func (m *machine) loseCarrier(links ...string) {
	for _, link := range links {
		m.set(link, "carrier", "0")
	}
}

const (
	someAddress = "192.0.2.1/24"
	flagsDown   = "0x1002"
)

func anyInterface(host.Interface) bool { return true }

// wantWarning requires a phrase in a warning's message or hint, or with no phrase, no warning.
func wantWarning(t *testing.T, name string, got finding.Finding, phrase string) {
	t.Helper()
	if (got.Code == "") != (phrase == "") || !strings.Contains(got.Message+" "+got.Hint, phrase) {
		t.Errorf("%s: got %+v, want %q", name, got, phrase)
	}
}

func TestNoAddress(t *testing.T) {
	const profile = "etc/sysconfig/network-scripts/ifcfg-ib0"
	for name, c := range map[string]struct {
		change func(*machine)
		want   string
	}{
		"none":                 {func(*machine) {}, "ib0, ib1 have carrier"},
		"only link-local ones": {func(m *machine) { m.address("ib0", "fe80::1/64"); m.address("ib1", "169.254.3.4/16") }, "dev ib0"},
		"one that IPv6 found to be another host's": {func(m *machine) {
			m.address("ib0", "2001:db8::1/64")
			m.addresses[0].Flags = unix.IFA_F_DADFAILED
		}, "dev ib0"},
		"a DHCP client waits": {func(m *machine) { m.listeners = []int{m.index("ib1")} }, "DHCP client is waiting on ib1"},
		"a profile":           {func(m *machine) { m.Write(profile, "") }, "ifcfg-ib0 has not given ib0 an address"},
		"a profile for another name": {func(m *machine) {
			m.Write(profile, "")
			m.Move("sys/class/net/ib0", "sys/class/net/hca0")
		}, "is for ib0, but here the interface is called hca0"},
		"NetworkManager":              {func(m *machine) { m.Write("run/NetworkManager/pid", "") }, "type infiniband ifname ib0"},
		"a bond in the wrong mode":    {func(m *machine) { m.Bond("bond0", "802.3ad"); m.address("bond0", someAddress) }, "Its mode is 802.3ad"},
		"an empty bond":               {func(m *machine) { m.Bond("bond0", "active-backup"); m.address("bond0", someAddress) }, "If ib0 belongs in it"},
		"a bond without one":          {func(m *machine) { m.Bond("bond0", "active-backup", "ib0", "ib1") }, "dev bond0"},
		"on an interface that's down": {func(m *machine) { m.address("ib1", someAddress); m.set("ib1", "flags", flagsDown) }, "`ip link set ib1 up`"},
		"on a bond that is down": {func(m *machine) {
			m.bondOfChildren()
			m.address("bond0", someAddress)
			m.set("bond0", "flags", flagsDown)
		}, "`ip link set bond0 up`"},
		"another adapter's interface in a container": {func(m *machine) { m.contained = []string{strings.Repeat("01:", 19) + "01"} }, "dev ib0"},

		"on one rail":           {func(m *machine) { m.address("ib1", someAddress) }, ""},
		"only IPv6":             {func(m *machine) { m.address("ib1", "2001:db8::1/64") }, ""},
		"on a bond of children": {func(m *machine) { m.bondOfChildren(); m.address("bond0", someAddress) }, ""},
		"no carrier":            {func(m *machine) { m.loseCarrier("ib0", "ib1") }, ""},
		"a copy of sysfs":       {func(m *machine) { m.linux.live = false }, ""},
		"one is unreadable":     {func(m *machine) { m.Break("sys/class/net/ib1/flags") }, ""},
		"a child in a container": {func(m *machine) {
			address, _ := read(m.linux, m.linux.class("net/ib0/address"), parseText)
			m.contained = []string{address}
		}, ""},
	} {
		m := newMachine(t)
		c.change(m)
		wantWarning(t, name, verdict.NoAddress(m.scan(), anyInterface), c.want)
	}
	wantWarning(t, "none is watched", verdict.NoAddress(newMachine(t).scan(), func(host.Interface) bool { return false }), "")
}

func TestWithoutAddress(t *testing.T) {
	m := newMachine(t)
	m.bondOfChildren()
	want := func(names ...string) {
		t.Helper()
		if got := verdict.WithoutAddress(m.scan(), anyInterface); !slices.Equal(got, names) {
			t.Errorf("got %q, want %q", got, names)
		}
	}
	want("ib0", "bond0", "ib1")
	m.address("bond0", someAddress)
	want()
}

func TestBonds(t *testing.T) {
	ofPorts := func(m *machine) { m.Bond("bond0", "active-backup", "ib0", "ib1") }
	for name, c := range map[string]struct {
		change       func(*machine)
		out          string // of its group
		says, covers string
	}{
		"whole":                         {ofPorts, "", "", ""},
		"the reserve has no carrier":    {func(m *machine) { ofPorts(m); m.loseCarrier("ib1") }, "", "works through ib0, but has lost ib1", "ib1"},
		"the reserve is down":           {func(m *machine) { ofPorts(m); m.set("ib1", "flags", flagsDown) }, "", "has lost ib1", "ib1"},
		"the reserve has lost a group":  {ofPorts, "ib1", "has lost ib1", "ib1"},
		"the one in use has lost it":    {ofPorts, "ib0", "active_slave ib1", ""},
		"the one in use has no carrier": {func(m *machine) { ofPorts(m); m.loseCarrier("ib0") }, "", "has not changed to ib1", ""},
		"none is left":                  {func(m *machine) { ofPorts(m); m.loseCarrier("ib0", "ib1", "bond0") }, "", "lost all its members", ""},
		"the bond is down":              {func(m *machine) { ofPorts(m); m.set("bond0", "flags", flagsDown) }, "ib1", "", ""},
		"a VRF is no bond":              {func(m *machine) { ofPorts(m); m.set("bond0", "type", "1") }, "ib1", "", ""},
		"of children":                   {func(m *machine) { m.bondOfChildren(); m.loseCarrier("ib1", "ib1.8001") }, "", "has lost ib1.8001", "ib1 ib1.8001"},
		"the parent has an address":     {func(m *machine) { m.bondOfChildren(); m.address("ib1", someAddress) }, "ib1.8001", "has lost", "ib1.8001"},
		"the parent may have one":       {func(m *machine) { m.bondOfChildren(); m.linux.live = false }, "ib1.8001", "has lost", "ib1.8001"},
		"the parent has another child": {func(m *machine) {
			m.bondOfChildren()
			m.ports[1].NetlinkChild("ib1.8000", 0x8002)
		}, "ib1.8001", "has lost", "ib1.8001"},
	} {
		m := newMachine(t)
		c.change(m)
		inv := m.scan()
		states := verdict.BondStates(inv, func(i host.Interface) bool { return i.Name == c.out })
		var warning finding.Finding
		for _, s := range states {
			warning = s.Degraded()
		}
		wantWarning(t, name, warning, c.says)
		if got := strings.Join(slices.Sorted(maps.Keys(verdict.CoveredByBonds(inv, states))), " "); got != c.covers {
			t.Errorf("%s: the bond covers %q, want %q", name, got, c.covers)
		}
	}
}

func TestUnusedPort(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*machine)
		want   string
	}{
		"never used":         {func(*machine) {}, `"!mlx5_0/2"`},
		"it has had carrier": {func(m *machine) { m.set("ib1", "carrier_up_count", "1") }, ""},
		"an old kernel":      {func(m *machine) { m.Remove("sys/class/net/ib1/carrier_up_count") }, ""},
		"an address":         {func(m *machine) { m.address("ib1", someAddress) }, ""},
		"a child":            {func(m *machine) { m.ports[1].NetlinkChild("ib1.8001", 0x8001) }, ""},
		"a bond":             {func(m *machine) { m.Bond("bond0", "active-backup", "ib1") }, ""},
		"a copy of sysfs":    {func(m *machine) { m.linux.live = false }, ""},
	} {
		m := newMachine(t)
		m.ports[1].Unplugged()
		m.loseCarrier("ib1")
		m.set("ib1", "carrier_up_count", "0")
		c.change(m)
		wantWarning(t, name, verdict.UnusedPort(m.scan(), new(m.linux.Port(mcast.PortID{Device: "mlx5_0", Number: 2}))), c.want)
	}
}

func TestNeighbourTable(t *testing.T) {
	m, now := newMachine(t), time.Now()
	var history verdict.History
	step := func(name string, after time.Duration, phrase string) {
		t.Helper()
		now = now.Add(after)
		wantWarning(t, name, history.See(m.scan(), now).Neighbours, phrase)
	}
	m.table.Entries, m.table.Overflows = 1000, 7
	step("IPoIB has no address", 0, "")
	m.address("ib0", someAddress)
	step("nearly full", 0, "net.ipv4.neigh.default.gc_thresh1=4096 net.ipv4.neigh.default.gc_thresh2=8192 net.ipv4.neigh.default.gc_thresh3=16384")
	m.fixed = 900
	step("most entries are fixed, and the overflows may be old", 0, "")
	m.table.Overflows++
	step("an overflow", time.Second, "has overflowed its 1,024 entries")
	step("a while later", 10*time.Minute-time.Second, "has overflowed")
	step("long after", time.Second, "")
	m.table.Overflows++
	step("another", time.Second, "has overflowed")
	m.table.Thresholds[2] = 16384
	step("mended", time.Second, "")
}

func TestFlapping(t *testing.T) {
	m, now := newMachine(t), time.Now()
	m.card.Driver("mlx4_core")
	var history verdict.History
	count := 0
	step := func(name string, after time.Duration, lost, wantLosses int, phrase string) verdict.Recent {
		t.Helper()
		now, count = now.Add(after), count+lost
		m.set("ib0", "carrier_down_count", strconv.Itoa(count))
		recent := history.See(m.scan(), now)
		wantWarning(t, name, recent.Flapping["ib0"], phrase)
		if recent.Losses["ib0"] != wantLosses {
			t.Errorf("%s: %d losses, want %d", name, recent.Losses["ib0"], wantLosses)
		}
		return recent
	}
	m.loseCarrier("ib0")
	step("before the daemon", 0, 50, 0, "")
	m.set("ib0", "carrier", "1")
	step("while the link trains", time.Second, 5, 0, "")

	down := netlink.LinkUpdate{}
	down.Index, down.IfInfomsg.Type, down.Change = int32(m.index("ib0")), unix.ARPHRD_INFINIBAND, unix.IFF_UP
	for range 4 {
		m.linux.noteLink(down)
	}
	step("taken down and up between two scans", time.Second, 4, 0, "")
	m.set("ib0", "flags", flagsDown)
	step("taken down, with no event yet", time.Second, 1, 0, "")
	m.set("ib0", "flags", "0x1003")

	step("one", time.Minute, 1, 1, "")
	if got := step("two more", 10*time.Minute, 2, 2, "lost carrier 3 times").Until.Sub(now); got != 50*time.Minute {
		t.Errorf("the warning ends in %s", got)
	}
	step("steady", 50*time.Minute, 0, 0, "")
	step("again", time.Minute, 1, 1, "lost carrier")
	step("a new interface with that index", time.Second, -count, 0, "")
}

func TestOnlyNewsOfAnAddressWakesTheAgent(t *testing.T) {
	m := newMachine(t)
	m.address("ib0", someAddress)
	m.Bond("bond0", "802.3ad")
	m.scan()
	for _, c := range []struct {
		link, address string
		added, want   bool
	}{
		{"ib0", someAddress, true, false}, // a lease is renewed
		{"ib0", someAddress, false, true},
		{"ib1", someAddress, true, true},
		{"bond0", someAddress, true, true},
		{"ib1", "fe80::1/64", true, false},
		{"eno1", someAddress, true, false},
	} {
		address, _ := netlink.ParseIPNet(c.address)
		if got := m.linux.isNewsOfAddress(netlink.AddrUpdate{LinkIndex: m.index(c.link), LinkAddress: *address, NewAddr: c.added}); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
