package guest_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// This file has what lies between IPoIB and IP: addresses, carrier and neighbours.

const dropAddress = "ip -4 address flush dev ib0; "

func addOtherSubnet(_, b *host) {
	b.addSecond()
	b.addAddress("ib1", "203.0.113.2/24")
	b.awaitCarrier("ib1")
}

// flap has ib0 lose its link, and waits until it works again.
func (h *host) flap() {
	h.Helper()
	h.pullCable()
	h.await("ib0 to lose carrier", func() bool { return !h.hasCarrier("ib0") })
	h.replaceCable()
	h.awaitCarrier("ib0")
}

// background runs a program until the test ends, with its output on the console.
func (h *host) background(command string) {
	h.Helper()
	pid := h.run(command + " >/dev/kmsg 2>&1 & echo $!")
	h.Cleanup(func() { h.run("kill " + pid) })
}

// The client is systemd's, since Debian's dhcpcd cannot send over IPoIB.
func startDHCPClient(_, b *host) {
	b.run(dropAddress + `mkdir -p /run/systemd/network
		printf '[Match]\nName=ib0\n[Network]\nDHCP=ipv4\nIPv6AcceptRA=no\n' >/run/systemd/network/dhcp.network`)
	// Where /sys is read-only, it does not wait for udev.
	b.background("unshare -m sh -ec 'mount -o remount,bind,ro /sys; exec /lib/systemd/systemd-networkd'")
}

func startDHCPServer(a, _ *host, _ string) {
	machine.Install(a, "dnsmasq-base")
	a.background("dnsmasq --no-daemon --port=0 --no-ping --leasefile-ro --interface=ib0 --dhcp-range=" + addressB + "," + addressB)
}

// limitNeighbours sets the size of the table, which all hosts of the guest share.
func (h *host) limitNeighbours(entries int) {
	h.Helper()
	const set = "cd /proc/sys/net/ipv4/neigh/default; echo %d >gc_thresh1; echo %d >gc_thresh2; echo %d >gc_thresh3"
	h.Cleanup(func() { h.run(fmt.Sprintf(set, 128, 512, 1024)) })
	h.run(fmt.Sprintf(set, entries, entries, entries))
}

// commandIn returns the command of a hint that begins with some words.
func commandIn(h *host, said, start string) string {
	h.Helper()
	match := regexp.MustCompile("`(" + start + " [^`]*)`").FindStringSubmatch(said)
	if match == nil {
		h.Fatalf("no hint has the command %s:\n%s", start, said)
	}
	return match[1]
}

func TestHintsForAMissingAddress(t *testing.T) {
	a, b := newPair(t, groupAt10)
	a.awaitPing(addressB)
	b.run(dropAddress)
	a.wantNoPing(addressB)
	b.configure("[[expect]]") // which asks for no address
	says := func(change string, phrases ...string) string {
		t.Helper()
		b.run(change)
		said, _ := b.awaitSavedCheck(phrases[0], 1).load()
		if !containsAll(said, phrases) {
			t.Errorf("want %q in:\n%s", phrases, said)
		}
		return said
	}
	const profile = "/run/systemd/network/10-netplan-ib0.network"
	says("ip address add 169.254.7.7/16 dev ib0; mkdir /run/NetworkManager", "nmcli connection add type infiniband ifname ib0", "no_address")
	says("mkdir -p /run/systemd/network; touch "+profile, profile+" has not given ib0 an address")
	says("ip link set ib0 down; ip link set ib0 name ibp65s0 up", "is for ib0, but here the interface is called ibp65s0")
	says("modprobe bonding max_bonds=0; ip link add bond0 up type bond mode active-backup; ip address add 192.0.2.2/24 dev bond0",
		"the bond is empty. If ibp65s0 belongs in it")

	said := says("ip link delete bond0; rm -r /run/NetworkManager "+profile, "give ibp65s0 an address")
	b.run(strings.Replace(commandIn(b, said, "ip address"), "ADDRESS/PREFIX", addressB+"/24", 1))
	a.awaitPing(addressB)
	b.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

func TestDaemonFollowsAddressesAndCarrier(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })

	// The kernel counts each of these as a loss of carrier.
	for range 3 {
		h.run("ip link set ib0 down; ip link set ib0 up")
		h.awaitCarrier("ib0")
	}
	h.run(dropAddress)
	h.awaitOutput(status, "WARNING", "no_address")
	h.awaitOutput(metrics, `code="no_address"`)
	h.addAddress("ib0", addressA+"/24")
	h.awaitOutput(status, "OK: in 1 of 1 groups")

	mark := h.mark()
	h.flap()
	h.awaitLine(mark, `lasted=.* cause=`)

	// The daemon sees nothing of the next two but the kernel's count.
	h.awaitOutput(status, "OK: in 1 of 1 groups")
	h.run("kill -STOP " + h.agentPID)
	h.flap()
	h.flap()
	mark = h.mark()
	h.run("kill -CONT " + h.agentPID)
	h.awaitLine(mark, `lasted="at most .* times=2`)
	h.awaitCheck("flapping", 1)
	h.awaitOutput(metrics, `code="flapping"`)
	h.stopAgent("TERM")
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

func TestTuningOfMLX5IsNotFlapping(t *testing.T) {
	h := newHost(t, groupAt10)
	h.adapter.Override(mlx5)
	h.awaitCarrier("ib0")
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })

	mark := h.mark()
	h.run("for setting in mtu rings channels; do cat /sys/class/net/ib0/ifindex >/sys/module/simhca/parameters/retune; done; ip link set ib0 mtu 2000")
	h.awaitLine(mark, "had lost carrier")
	h.wantOutput(status, 0, "OK: in 1 of 1 groups")

	for range 3 {
		h.decides("ib0", "link_down", h.pullCable)
		h.await("ib0 to lose carrier", func() bool { return !h.hasCarrier("ib0") })
		if strings.Contains(h.console(), "warning=flapping") {
			break
		}
		h.decides("ib0", "ok", h.replaceCable)
		h.awaitCarrier("ib0")
	}
	h.awaitLine(mark, "warning=flapping")
	if got := strings.Count(h.console(), "reason=link_down"); got < 3 {
		t.Errorf("the link flaps after only %d drops", got)
	}
}

func TestAddressThatMovesIsNotLost(t *testing.T) {
	a, b := newPair(t, groupAt10)
	startAgentOnB(onlyEvents)(a, b)
	for _, move := range []func(){
		func() {
			b.run(dropAddress + "ip link add link ib0 name child up type ipoib")
			b.addAddress("child", addressB+"/24")
		},
		func() {
			b.run("ip address flush dev child; ip link set child down")
			b.addBond(watchesLinks, addressB, "ib0")
		},
	} {
		move()
		a.awaitPing(addressB)
		b.awaitCheck("OK", 0)
	}
}

func TestInterfacesInContainersAreNoNoise(t *testing.T) {
	a, b := newPair(t, groupAt10)
	a.awaitCarrier("ib0")
	a.run(dropAddress)
	// b's ib0 is in another namespace too, but on no adapter of a's.
	a.wantOutput("ipoib-agent check", 1, "no_address")

	t.Cleanup(func() { a.run("ip netns delete pod") })
	a.run(`ip netns add pod; ip link add link ib0 name net1 type ipoib; ip link set net1 netns pod up
		ip -n pod address add 192.0.2.1/24 dev net1`)
	b.awaitPing(fullMTU + addressA)
	a.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
	a.wantSameCheckFromFile(0)

	// The unit's sandbox must not hide the container from the daemon.
	t.Cleanup(func() { a.run("systemctl stop ipoib-agent") })
	a.configure("spread = '0s'")
	a.run("systemctl start ipoib-agent")
	a.awaitOutput(status, "OK: in 1 of 1 groups")

	// With ib0 itself in the container, only a [[group]] says that IPoIB is in use.
	a.run("ip link set ib0 netns pod up")
	b.awaitPing(fullMTU + addressA)
	a.wantOutput("ipoib-agent check", 1, "no_ipoib", "add a [[group]]")
	a.configure("[[group]]\npkey = 0xffff")
	a.wantSameCheckFromFile(0)
}

func TestNeighbourTableThatIsNearlyFull(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	h.limitNeighbours(100)
	add := func(first, last int, state string) {
		h.run(fmt.Sprintf(`address=$(cat /sys/class/net/ib0/address)
			for n in $(seq %d %d); do echo "neighbour add 192.0.2.$n dev ib0 lladdr $address nud %s"; done | ip -batch -`, first, last, state))
	}
	add(10, 150, "permanent") // which takes no room
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")

	add(151, 242, "reachable")
	said := h.wantOutput("ipoib-agent check", 1, "neighbour_table_full", "of its 100 entries in use")
	h.wantSameCheckFromFile(1)
	h.run(commandIn(h, said, "sysctl"))
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}
