package guest_test

import (
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// What becomes of the packets for an address of ib1.
type delivery string

const (
	delivered delivery = "ib1 gets them"
	diverted  delivery = "only ib0 gets them"
	lost      delivery = "they are lost"
)

const (
	addressIB1 = "192.0.2.3"
	onIB0      = "ip address add 192.0.2.2/24 dev ib0; "
	onIB1      = "ip address add 192.0.2.3/24 dev ib1; "
	onBoth     = onIB0 + onIB1 // the first address brings the route that counts
	conf       = "sysctl -q -w net.ipv4.conf."

	forgetIPSettings = `for link in ib0 ib1 ib0.8001 ib0.8002; do ip -4 address flush dev $link; done
		for scope in all ib0 ib1; do for name in arp_filter arp_ignore rp_filter; do
			echo 0 >/proc/sys/net/ipv4/conf/$scope/$name
		done; done
		ip link set ib0.8002 down
		ip rule delete from 192.0.2.3 2>/dev/null || true; `
)

// Real pings decide which settings fail, and check has to agree with them.
func TestSharedSubnet(t *testing.T) {
	a := newHost(t, groupAt10+"\nOther=0x8001,ipoib : ALL=full;")
	b := a.newPeer("b", "c")
	b.addChild("8001")
	b.addChild("8002") // of no partition, so it never has carrier
	b.run("ip link set ib0.8001 up")
	a.awaitCarrier("ib0")
	for _, link := range []string{"ib0", "ib1", "ib0.8001"} {
		b.awaitCarrier(link)
	}

	// Such children have no mode file, so only netlink tells.
	b.awaitOutput("ipoib-agent check --json ib0.8001", `"interface_mode": "datagram"`)

	const bySource = "ip route add 192.0.2.0/24 dev ib1 table 7; ip rule add from 192.0.2.3 table 7; "
	for _, c := range []struct {
		name, settings string
		want           delivery
		followHint     bool
	}{
		{"the kernel's defaults", onBoth, delivered, false},
		{"arp_ignore, and loose rp_filter over strict", onBoth + conf + "all.arp_ignore=1; " + conf + "all.rp_filter=1; " + conf + "ib1.rp_filter=2", delivered, false},
		{"filters on the first interface only", onBoth + conf + "ib0.rp_filter=1; " + conf + "ib0.arp_filter=1", delivered, false},
		{"all filters, and routes by source", onBoth + bySource + conf + "all.rp_filter=1; " + conf + "all.arp_filter=1; " + conf + "all.arp_ignore=2", delivered, false},
		{"a subnet within another", "ip address add 192.0.2.2/16 dev ib0; " + onIB1 + conf + "all.arp_filter=1", delivered, false},
		{"arp_filter", onBoth + conf + "all.arp_filter=1", diverted, false},
		{"strict rp_filter", onBoth + conf + "ib1.rp_filter=1", diverted, false},
		{"strict rp_filter and arp_ignore", onBoth + conf + "all.rp_filter=1; " + conf + "all.arp_ignore=1", lost, true},
		{"arp_filter, and a rule for bound sockets only", onBoth + conf + "ib1.arp_filter=1; " + conf + "ib0.arp_ignore=2; " +
			"ip route add 192.0.2.0/24 dev ib1 table 8; ip rule add oif ib1 table 8", lost, false},
		{"the first is in another partition", "ip address add 192.0.2.2/24 dev ib0.8001; " + onIB1, lost, true},
		{"the first has no carrier", "ip link set ib0.8002 up; ip address add 192.0.2.2/24 dev ib0.8002; " + onIB1, lost, false},
		// This comes last, since nothing takes ib1 out of the VRF again.
		{"filters, and a VRF of its own", "modprobe vrf; ip link add rail up type vrf table 9; ip link set ib1 master rail; " +
			onBoth + conf + "all.arp_filter=1", delivered, false},
	} {
		t.Log(c.name)
		b.run(forgetIPSettings + c.settings)
		hint := wantDelivery(a, b, c.want)
		if c.followHint {
			b.run(hint)
			wantDelivery(a, b, delivered)
		}
	}
}

var sharedSubnetWarning = regexp.MustCompile(`"code": "shared_subnet",\s*"severity": "WARNING",\s*"message": "(.*)",\s*"hint": ".*` + "`(.*)`")

// wantDelivery requires that both pings and b's check tell of a delivery. It
// returns the command in the warning's hint.
func wantDelivery(a, b *host, want delivery) (hint string) {
	a.Helper()
	ping := func(answered bool) {
		a.Helper()
		if answered {
			a.awaitPing(addressIB1)
		} else {
			a.wantNoPing(addressIB1)
		}
	}
	ping(want != lost)
	if want != lost {
		// Where both interfaces answer ARP, the faster one wins. So silence ib0.
		const setting = "/proc/sys/net/ipv4/conf/ib0/arp_ignore"
		before := b.run("cat " + setting + "; echo 8 >" + setting)
		ping(want == delivered)
		b.run("echo " + before + " >" + setting)
	}

	report, _ := b.try("ipoib-agent check --json")
	got := delivered
	if warning := sharedSubnetWarning.FindStringSubmatch(report); warning != nil {
		got, hint = lost, warning[2]
		if strings.Contains(warning[1], "ib0 gets all its traffic") {
			got = diverted
		}
	}
	if got != want || !strings.Contains(report, `"ib1"`) {
		a.Fatalf("by the pings, %s; by check, %s:\n%s", want, got, report)
	}
	return hint
}

// The unit's sandbox must not hide the ARP settings from the daemon.
func TestUnitSeesASharedSubnet(t *testing.T) {
	h := newHost(t, groupAt10)
	h.run("ip link add link ib0 name ib1 type ipoib pkey 0xffff; ip link set ib1 up; " + onBoth + conf + "ib1.arp_filter=1")
	t.Cleanup(func() { h.run("systemctl stop ipoib-agent") })
	h.configure("spread = '0s'")
	h.run("systemctl start ipoib-agent")
	h.awaitOutput(metrics, `code="shared_subnet"`)
}

// With the kernel's defaults, a peer may learn the wrong port for an address. The manual's recipe ends that.
func TestPortsThatAnswerForEachOther(t *testing.T) {
	a, b := newPair(t, groupAt10)
	addSecondAdapter(a, b)
	const note = "RDMA CM may be refused"
	a.awaitPing(secondB)
	b.wantOutput("ipoib-agent check", 0, "OK: in 2 of 2 groups", "note ib0, ib1: another port", note)

	_, recipe, _ := strings.Cut(lab.ReadFile(t, "../../../docs/troubleshooting.md"), "## Two ports in one subnet")
	_, recipe, _ = strings.Cut(recipe, "```sh\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	b.run(recipe)
	for link, address := range map[string]string{"ib0": addressB, "ib1": secondB} {
		a.awaitPing(address)
		a.wantOutput("ip neighbour show "+address, 0, b.run("cut -d: -f5- /sys/class/net/"+link+"/address"))
	}
	if said := b.wantOutput("ipoib-agent check", 0); containsAll(said, []string{note}) {
		t.Error(said)
	}
}
