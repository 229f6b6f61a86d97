package guest_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/guest"
	"ipoib-agent/sa"
)

// Here pings judge reach: it must say "reachable" exactly when one of full size works.

// nameAddresses adds to the guest's /etc/hosts until the test ends. It has every name
// and address that a test asks about, so that no name server is asked.
func (h *host) nameAddresses(lines ...string) {
	h.Helper()
	before := h.run("touch /etc/hosts; cat /etc/hosts")
	write := func(content string) { h.run(fmt.Sprintf("echo '%s' >/etc/hosts", content)) }
	h.Cleanup(func() { write(before) })
	write(strings.Join(append(lines, before), "\n"))
}

var routeDevice = regexp.MustCompile(` dev (\S+)`)

// pingsAtFullSize fills the MTU of the interface by which the route leaves.
func (h *host) pingsAtFullSize(address string) bool {
	h.Helper()
	route, _ := h.try("ip route get " + address)
	device, headers := routeDevice.FindStringSubmatch(route), uint64(28)
	if strings.Contains(address, ":") {
		headers = 48
	}
	return device != nil && h.pings(fmt.Sprintf("-M do -s %d %s", h.attribute(device[1], "mtu")-headers, address))
}

const forgetNeighbours = "ip neighbour flush all; ip -all netns exec ip neighbour flush all"

// reach returns a verdict such as "no_reply", or "ok link_degraded" with its findings,
// and all that was said in words.
func (h *host) reach(to string) (verdict, said string) {
	h.Helper()
	out, status := h.try("ipoib-agent reach --json " + to)
	var report struct {
		Reachable             *bool
		Reason, Summary, Hint string
		Findings              []struct{ Code string }
		Notes                 []string
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		h.Fatalf("%v in:\n%s", err, out)
	}
	verdict, exit := report.Reason, 2
	if report.Reachable == nil {
		exit = 3
	} else if *report.Reachable {
		for _, f := range report.Findings {
			verdict += " " + f.Code
		}
		exit = min(len(report.Findings), 1)
	}
	if status != exit {
		h.Errorf("exit status %d with:\n%s", status, out)
	}
	said = strings.Join(append([]string{report.Summary, report.Hint}, report.Notes...), "\n")
	h.Logf("on %s, %s: %s", h.node, verdict, said)
	return verdict, said
}

// wantReach requires that reach says "ok" exactly when a ping of full size works, and
// that it has a verdict: the one given, unless that is empty. Both start with no
// neighbour known. It tries again, since a busy guest may miss a ping.
func (h *host) wantReach(address, want string, phrases ...string) (said string) {
	h.Helper()
	h.await(fmt.Sprintf("reach to agree with a ping, and to say %q with %q", want, phrases), func() bool {
		works := h.pingsAtFullSize(address)
		machine.Run(h, forgetNeighbours)
		var verdict string
		verdict, said = h.reach(address)
		return strings.HasPrefix(verdict, "ok") == works && verdict != "unknown" && verdict == cmp.Or(want, verdict) && containsAll(said, phrases)
	})
	return said
}

// awaitReach is for a verdict that a ping cannot judge. A script runs before each try.
func (h *host) awaitReach(script, to, want string, phrases ...string) (said string) {
	h.Helper()
	h.await(fmt.Sprintf("reach to say %q with %q", want, phrases), func() bool {
		machine.Run(h, script)
		var verdict string
		verdict, said = h.reach(to)
		return verdict == want && containsAll(said, phrases)
	})
	return said
}

// wantNoNeighbour requires that the kernel knows no hardware address for an IP address.
func (h *host) wantNoNeighbour(address string) {
	h.Helper()
	if entry := h.run("ip neighbour show " + address); strings.Contains(entry, "lladdr") {
		h.Errorf("the kernel still has %s", entry)
	}
}

// judgeReach asks from both ends of a fault that has taken hold.
func (f fault) judgeReach(a, b *host, from, to string) {
	names := "b" // and those of its other adapters, which the lab names after their nodes
	for _, adapter := range []struct{ link, node string }{{"ib1", "c"}, {"ib2", "d"}} {
		if _, status := b.try("ip link show " + adapter.link); status == 0 {
			names += " " + adapter.node
		}
	}
	a.nameAddresses(from+" a", to+" "+names)
	a.wantReach(to, f.reach)
	if f.reachBack != "" {
		b.wantReach(from, f.reachBack)
	}
}

func newNamedPair(t *testing.T, partitions string) (a, b *host) {
	a, b = newPair(t, partitions)
	a.nameAddresses(addressA+" a-ib", addressB+" b-ib b-ib.example.org", "2001:db8::2 b-ib6", "203.0.113.2 b", "192.0.2.9 vip")
	a.awaitCarrier("ib0")
	b.awaitCarrier("ib0")
	return a, b
}

// With -v, this prints the manual's example.
func TestReachByNameAndAddress(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	a.wantReach(addressB, "ok")
	t.Log("\n" + a.wantOutput("ipoib-agent reach b-ib", 0, "192.0.2.2 is at b port 1", "a ping of 2044 bytes", "leaf0 in 3 out 4 4xQDR"))
	a.wantOutput("ipoib-agent reach b", 0, "no ping was sent", "b has the address 203.0.113.2")
	a.wantOutput("ipoib-agent reach b-ib "+addressA, 0, "b-ib can reach 192.0.2.1 (a-ib)", "no ping was sent")
	a.wantOutput("ipoib-agent reach "+addressA, 3, "is an address of this host")
	a.wantOutput("ipoib-agent reach --pkey 0x8001 "+addressB, 2, "no_route", "in partition 0xffff, not 0x8001")
	a.wantOutput("su -s /bin/sh nobody -c 'ipoib-agent reach b-ib'", 3, "run as root")

	a.addAddress("ib0", "2001:db8::1/64 nodad")
	b.addAddress("ib0", "2001:db8::2/64 nodad")
	a.wantReach("2001:db8::2", "ok")

	b.addAddress("ib0", "192.0.2.9/24") // no port has its name
	a.awaitReach(forgetNeighbours, "vip", "ok")

	b.addAddress("lo", "203.0.113.2/32")
	a.wantReach("203.0.113.2", "no_route")
	a.run("ip route add 203.0.113.0/24 via " + addressB)
	a.wantReach("203.0.113.2", "ok")

	a.run("ip route flush dev ib0")
	said := a.wantReach(addressB, "no_route", "though ib0 is in that subnet")
	a.run(commandIn(a, said, "ip route"))

	a.run("ip address flush dev ib0")
	a.wantOutput("ipoib-agent reach b-ib", 2, "no_route: this host has no IP address in partition 0xffff")

	a.addAddress("ib0", addressA+"/24")
	a.configure("[sa]\ntimeout = '100ms'")
	a.awaitPing(addressB)
	a.fabric.StopSM()
	a.awaitOutput("ipoib-agent reach "+addressB, "OK: this host can reach", "the SA gave no answer")
}

func TestReachSeesDroppedICMP(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	b.run("sysctl -w net.ipv4.icmp_echo_ignore_all=1")
	if said := a.wantReach(addressB, "no_reply", "firewall"); strings.Contains(said, "only remembers") {
		t.Error("it doubts a neighbour that has just answered")
	}
}

func TestReachSeesAPeerWithASmallerMTU(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	// Linux takes in what is larger than its interface's MTU, and answers in pieces.
	b.run("ip link set ib0 mtu 1500")
	said := a.wantReach(addressB, "ok peer_mtu_smaller", "about 1500, where ib0 has 2044")
	b.run(strings.Replace(commandIn(a, said, "ip link"), "INTERFACE", "ib0", 1))
	a.wantReach(addressB, "ok")

	const mtu1024 sa.MTU = 3
	b.adapter.Override(func(p *guest.Port) { p.MTU = mtu1024 })
	a.wantReach(addressB, "large_packets_lost", "none of 2044 bytes")
}

// A ping cannot tell who has answered, so here reach must know better.
func TestReachSeesADuplicateAddress(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	c := a.newPeer("c")
	c.addAddress("ib0", addressB+"/24")
	c.awaitCarrier("ib0")
	a.awaitReach(forgetNeighbours, addressB, "wrong_neighbour", "both", "b port 1", "c port 1", "answer for 192.0.2.2")

	b.run("ip address flush dev ib0")
	said := a.awaitReach(forgetNeighbours, addressB, "wrong_neighbour", "is b's address, but c port 1 answers for it")
	c.run("ip address flush dev ib0")
	b.addAddress("ib0", addressB+"/24")
	a.run(commandIn(a, said, "ip neighbour"))
	a.wantNoNeighbour(addressB)
	a.wantReach(addressB, "ok")
}

// The kernel's entry for a neighbour outlives both the group and the address.
func TestReachWithAnOldNeighbour(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	a.awaitPing(addressB)
	remember := fmt.Sprintf("ip neighbour replace %s dev ib0 nud ", a.run("ip neighbour show dev ib0 "+addressB+" | cut -d' ' -f1-3"))
	b.fabric.Leave(b.node, sa.DefaultPKey)
	a.awaitReach(remember+"permanent", addressB, "ok not_joined")

	machine.Reregister(t)
	b.await("b to join again", b.isMember)
	b.run("ip address flush dev ib0")
	a.awaitReach(remember+"stale", addressB, "no_neighbour")
	said := a.awaitReach(remember+"reachable", addressB, "no_reply", "only remembers it")
	a.run(commandIn(a, said, "ip neighbour"))
	a.wantNoNeighbour(addressB)
}

func TestReachNamesThePartitionThatThePeerUses(t *testing.T) {
	_, b := newNamedPair(t, groupAt10+"\nOther=0x0002,ipoib,indx0 : "+guidB+"=full;")
	b.wantReach(addressA, "no_shared_partition", "a is not a member of partition 0x8002", "the peer has joined the group of 0xffff")
}

// Two limited members do not see each other. The hint's command must find the cause.
func TestReachSaysWhereToAskInstead(t *testing.T) {
	a, _ := newNamedPair(t, "Default=0x7fff,ipoib : ALL=limited, SELF=full;")
	said := a.wantReach(addressB, "no_neighbour", "hidden or absent", "such as sm")
	command := strings.Fields(commandIn(a, said, "ipoib-agent reach"))
	if out, _ := a.fabric.Agent("sm", command[1:]...).Output(); !strings.Contains(string(out), "both_limited") {
		t.Errorf("on sm, %s says:\n%s", command, out)
	}
}
