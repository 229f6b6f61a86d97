package guest_test

import "testing"

// The addresses of the two hosts that newPair returns.
const (
	addressA = "192.0.2.1"
	addressB = "192.0.2.2"
)

// fullMTU is a ping that fills a group's 2048 bytes and may not be split. IPoIB
// takes 4 bytes, IP 20 and ICMP 8.
const fullMTU = "-M do -s 2016 "

// newPair returns two hosts whose ib0 are up and in one IP subnet.
func newPair(t *testing.T, partitions string) (a, b *host) {
	t.Helper()
	a = newHost(t, partitions)
	b = a.newPeer("b")
	b.addAddress("ib0", addressB+"/24")
	return a, b
}

func TestPingNeedsTheAgentWhereThereIsNoGroup(t *testing.T) {
	const ping = "ping -c 1 " + fullMTU + addressB
	a, b := newPair(t, noGroup)
	show := func(command string, status int, phrase string) {
		t.Helper()
		t.Logf("\n# %s\n%s", command, a.wantOutput(command, status, phrase))
	}
	a.awaitLine(0, joinFailed)
	show(ping, 1, "0 received")
	show("ipoib-agent check", 2, "Linux cannot create one")

	// One agent is enough: once the group is there, each kernel joins by itself.
	a.startAgent("min_group_rate = 20\nspread = '0s'")
	a.awaitPing(fullMTU + addressB)
	b.awaitPing(fullMTU + addressA)
	t.Log("\n" + a.console())
	show(ping, 0, "2024 bytes from")
	show("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

// IPv6 finds its neighbours through groups of its own, which the kernel creates
// with the broadcast group's values.
func TestPingOverIPv6(t *testing.T) {
	a, b := newPair(t, noGroup)
	a.addAddress("ib0", "2001:db8::1/64 nodad")
	b.addAddress("ib0", "2001:db8::2/64 nodad")
	a.wantNoPing("2001:db8::2")

	b.configure("min_group_rate = 20\nmtu = 2048\nqkey = 0x1234")
	b.wantOutput("ipoib-agent run --once", 0, "create ok")
	a.awaitPing("-M do -s 1996 2001:db8::2") // IPv6's header is 20 bytes longer
	b.awaitPing("-M do -s 1996 2001:db8::1")
}

func TestPingAfterAnSMRestartThatLosesTheGroup(t *testing.T) {
	const ping = "-M do -s 992 " // all of the group's 1024 bytes
	a, b := newPair(t, "Default=0x7fff,ipoib,rate=6,mtu=3,Q_Key=0x1234 : ALL=full;")
	a.awaitPing(ping + addressB)
	a.decides("ib0", "ok", func() { a.startAgent(onlyEvents) })
	a.stopAgent("TERM")

	a.restartSM(noGroup)
	a.awaitNoPing(addressB)

	// The agent's own defaults would be 10 Gb/s, 2048 bytes and Q_Key 0x0b1b.
	a.startAgent("interval = '1s'\nspread = '0s'")
	wantOldGroup := func() {
		t.Helper()
		a.awaitPing(ping + addressB)
		b.awaitPing(ping + addressA)
		b.wantOutput("ipoib-agent check --json", 0, `"group_rate_gbps": 20`, `"group_mtu": 1024`, `"group_qkey": "0x1234"`)
		a.awaitOutput(status, "group_recreated")
	}
	wantOldGroup()

	// And once more, with the daemon running.
	mark := a.mark()
	a.restartSM(noGroup)
	a.awaitLine(mark, "decision=create")
	wantOldGroup()
}
