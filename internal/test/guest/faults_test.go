package guest_test

import (
	"cmp"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/sa"
)

// A fault is something that happens to two hosts that could ping each other.
type fault struct {
	name        string
	partitions  string           // at the start; by default groupAt10 and withStorage
	prepare     func(a, b *host) // what else the healthy hosts have
	cause       func(a, b *host)
	beforeCheck func(b *host)
	from, to    string // the addresses of a and b; by default those of ib0

	works bool   // pings of the full MTU are still answered, both ways
	says  string // what check must then say on b
	exit  int    // and its exit status

	// What reach must then say on a about b, and on b about a if that differs. Left
	// out, it need only agree with a ping.
	reach, reachBack string

	// No single host can know of some faults. Then check is OK on both, until
	// b has these lines under [[expect]].
	expect string
	note   string // what check says on b while it is still OK

	// If it is set, mend is given what check said. Pings and check must then be well again.
	mend func(a, b *host, said string)
}

const (
	storageA = "198.51.100.1"
	storageB = "198.51.100.2"
	secondB  = "192.0.2.3" // of b's ib1, in the subnet of ib0
)

var faults = []fault{
	{
		name:  "no group",
		cause: newRules(noGroup),
		says:  "broadcast group does not exist", exit: 2,
		reach: "no_group",
	},
	{
		name:       "slow port",
		partitions: groupAt40,
		cause:      func(_, b *host) { b.retrain(1) },
		says:       "port_too_slow", exit: 2,
		reach: "port_too_slow",
	},
	{
		name:       "slow port that the SM still has in the group",
		partitions: groupAt40,
		cause:      retrainUnseen,
		says:       "CRITICAL: ib0: port_too_slow", exit: 2,
		reach: "port_too_slow",
	},
	{
		name:  "slow port that the group admits",
		cause: func(_, b *host) { b.retrain(1) },
		works: true, says: "link_degraded", exit: 1,
		reach: "ok link_degraded",
	},
	{
		name:  "group below the host's minimum",
		cause: func(_, b *host) { b.configure("min_group_rate = 40") },
		works: true, says: "group_below_minimum", exit: 1,
		reach: "ok",
	},
	{
		name:  "pulled cable",
		cause: func(_, b *host) { b.pullCable() },
		says:  "link_down", exit: 2,
		reach: "absent",
	},
	{
		name:    "missing P_Key",
		prepare: addStorage, from: storageA, to: storageB,
		cause: newRules(groupAt10 + "\nStorage=0x0001,ipoib : " + guidA + "=full;"),
		says:  "pkey_missing", exit: 2,
		reach: "no_shared_partition",
	},
	{
		name:        "both limited",
		cause:       newRules("Default=0x7fff,ipoib : ALL=limited, SELF=full;"),
		beforeCheck: func(b *host) { b.pings(addressA) }, // only a neighbour that was tried tells anything
		says:        "no neighbour that it has tried answers", exit: 1,
		reach: "no_neighbour",
	},
	{
		name:  "one limited",
		cause: newRules("Default=0x7fff,ipoib : ALL=limited, SELF=full, " + guidA + "=full;"),
		works: true, says: "note ib0: a limited member of 0xffff", exit: 0,
		reach: "ok",
	},
	{
		name:   "two partitions",
		cause:  newRules(groupAt10 + "\nOther=0x0002,ipoib,indx0 : " + guidB + "=full;"),
		expect: "interface = 'ib0'\npkey = 0xffff",
		says:   "have ib0 (0x8002)", exit: 2,
		reach: "not_joined", reachBack: "no_shared_partition",
	},
	{
		name:  "the only interface is down",
		cause: onB("ip link set ib0 down"),
		says:  "CRITICAL: ib0: down_with_address", exit: 2,
		reach: "not_joined", reachBack: "no_route",
	},
	{
		name:    "one of two interfaces is down, with its address",
		prepare: addStorage, from: storageA, to: storageB,
		cause: onB("ip link set ib0.8001 down"),
		says:  "CRITICAL: ib0.8001: down_with_address", exit: 2,
		reach: "not_joined",
		mend:  followHint("ip link"),
	},
	{
		name:  "stuck send queue",
		cause: func(_, b *host) { b.stallSendQueue() },
		says:  "CRITICAL: ib0: send_queue_stuck", exit: 2,
		reachBack: "send_queue_stuck",
		mend: func(a, b *host, said string) {
			followHint("ip link")(a, b, said)
			b.awaitCheck("note ib0: the kernel has counted transmit time-outs", 0)
		},
	},
	{
		name:    "child of mlx5 whose parent is down",
		prepare: func(a, b *host) { b.adapter.Override(mlx5); addStorage(a, b) }, from: storageA, to: storageB,
		cause: onB(dropAddress + "ip link set ib0 down; ip link set ib0.8001 up"),
		says:  "WARNING: ib0.8001: parent_down", exit: 1,
		reachBack: "parent_down",
		mend:      followHint("ip link"),
	},
	{
		name:    "one of two interfaces is down, without an address",
		prepare: addStorage, from: storageA, to: storageB,
		cause:  onB("ip address flush dev ib0.8001; ip link set ib0.8001 down"),
		expect: "pkey = 0x8001",
		says:   "ib0.8001 is administratively down", exit: 2,
		reach: "not_joined", reachBack: "no_route",
	},
	{
		name:    "one of two interfaces is missing",
		prepare: addStorage, from: storageA, to: storageB,
		cause:  onB("ip link delete ib0.8001"),
		expect: "pkey = 0x8001",
		says:   "on P_Key 0x8001 (up, in the group), but found 0", exit: 2,
		reach: "not_joined", reachBack: "no_route",
	},
	{
		name:   "smaller MTU of the interface",
		cause:  onB("ip link set ib0 mtu 1500"),
		expect: "min_mtu = 2044",
		says:   "ib0 has an MTU of 1500", exit: 2,
		reach: "ok peer_mtu_smaller", reachBack: "ok",
	},
	{
		name:   "smaller MTU of the group",
		cause:  newRules("Default=0x7fff,ipoib,mtu=3 : ALL=full;"),
		expect: "min_mtu = 2044",
		says:   "ib0 has an MTU of 1020", exit: 2,
		reach: "ok",
	},
	{
		name:  "smaller MTU of the port",
		cause: newRules("Default=0x7fff,ipoib,mtu=5 : ALL=full;"),
		says:  "mtu_too_small", exit: 2,
		reach: "mtu_too_small",
	},
	{
		name:    "shared subnet where an interface does not answer",
		prepare: addSecondAdapter, to: secondB,
		cause: onB("sysctl -w net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.all.arp_ignore=1"),
		says:  "shared_subnet", exit: 1,
		reach: "no_neighbour", reachBack: "ok",
	},
	{
		name:    "shared subnet where one interface answers for both",
		prepare: addSecondAdapter, to: secondB,
		cause: onB("sysctl -w net.ipv4.conf.all.arp_filter=1"),
		works: true, says: "shared_subnet", exit: 1,
		reach: "ok",
	},
	{
		name:    "limited, where full membership is expected",
		prepare: configureB("ignore_warnings = ['pkey_limited']\n[[expect]]\nmembership = 'full'"),
		cause:   newRules("Default=0x7fff,ipoib : ALL=limited, SELF=full;"),
		says:    "limited member", exit: 2,
		reach: "no_neighbour",
	},

	{
		name:  "no address, until a DHCP server answers",
		cause: startDHCPClient,
		says:  "a DHCP client is waiting on ib0", exit: 1,
		reach: "no_neighbour", reachBack: "no_route",
		mend: startDHCPServer,
	},
	{
		name:    "no address, where one is expected",
		prepare: configureB("[[expect]]\naddress = '192.0.2.0/24'"),
		cause:   onB(dropAddress),
		says:    "ib0 has no IP address", exit: 2,
		reach: "no_neighbour", reachBack: "no_route",
	},
	{
		name:  "address on a bond that Linux has left empty",
		cause: onB(dropAddress + refusingBond + "; ip link set ib0 up"),
		says:  "the bond is empty. Its mode is 802.3ad", exit: 1,
		reach: "no_reply", reachBack: "no_route",
		mend: func(_, b *host, _ string) {
			b.run("ip link delete bond0")
			b.addBond(watchesLinks, addressB, "ib0")
		},
	},
	{
		name:  "address on a bond whose refused member is still down",
		cause: onB(dropAddress + refusingBond),
		says:  "the bond is empty. Its mode is 802.3ad", exit: 1,
		reach: "not_joined", reachBack: "no_route",
	},
	{
		name:    "no address on one of two subnets",
		prepare: addOtherSubnet,
		cause:   onB(dropAddress),
		note:    "note ib0: carrier, but no IP address",
		expect:  "address = '192.0.2.0/24'",
		says:    "ib0 has no IP address", exit: 2,
		reach: "no_neighbour", reachBack: "no_route",
	},
	{
		name:    "address that the daemon saw go",
		prepare: func(a, b *host) { addStorage(a, b); startAgentOnB(onlyEvents)(a, b) },
		cause:   onB(dropAddress),
		says:    "WARNING: ib0: address_lost", exit: 1,
		mend: func(_, b *host, _ string) { b.addAddress("ib0", addressB+"/24") },
	},
	{
		name: "address on one rail of three",
		cause: func(_, b *host) {
			b.addSecond()
			b.addAdapter("d", "ib2")
			b.awaitCarrier("ib1")
			b.awaitCarrier("ib2")
		},
		works: true, says: "OK: in 3 of 3 groups", exit: 0,
		reach: "ok",
	},
	{
		name:  "port that never had a cable",
		cause: func(_, b *host) { b.fabric.Unplug("c"); b.addSecond() },
		works: true, says: "unused_port", exit: 1,
		reach: "ok",
	},
	{
		name:    "pulled cable, whose address a network manager takes away",
		prepare: addOtherSubnet,
		cause:   func(_, b *host) { b.pullCable(); b.run(dropAddress) },
		says:    "CRITICAL: ib0: link_down", exit: 2,
		reach: "no_neighbour", reachBack: "no_route",
	},

	{
		name: "bond that has lost a cable",
		prepare: func(a, b *host) {
			bondPorts(watchesLinks)(a, b)
			startAgentOnB(onlyEvents+"[[expect]]\ninterface = 'bond0'\naddress = '192.0.2.0/24'")(a, b)
		},
		cause: func(_, b *host) { b.pullCable() },
		works: true, says: "bond0 works through ib1, but has lost ib0", exit: 1,
		reach: "ok",
	},
	{
		name:    "bond that has lost both cables",
		prepare: bondPorts(watchesLinks),
		cause:   pullBothCables,
		says:    "bond0 has lost all its members", exit: 2,
		reach: "absent",
	},
	{
		name:    "bond that watches no link, and has lost a cable",
		prepare: bondPorts("miimon 0"),
		cause:   func(_, b *host) { b.pullCable() },
		says:    "has not changed to ib1", exit: 2,
		reach: "no_neighbour", reachBack: "absent",
	},
	{
		name:    "bond that stays with a member that has lost its group",
		prepare: bondPorts(watchesLinks),
		cause:   func(_, b *host) { b.fabric.Leave(b.node, sa.DefaultPKey) },
		says:    "has not changed to ib1", exit: 2,
		reach: "no_neighbour", reachBack: "ok not_joined",
		mend: func(_, b *host, said string) {
			b.run(commandIn(b, said, "ip link"))
			b.awaitPing(addressA)
			b.awaitCheck("bond0 works through ib1", 1)
			machine.Reregister(b)
		},
	},
	{
		name:    "bond of children that has lost a cable",
		prepare: bondChildren, from: storageA, to: storageB,
		cause: func(_, b *host) { b.pullCable() },
		works: true, says: "bond0 works through ib1.8001, but has lost ib0.8001", exit: 1,
		reach: "ok",
	},
	{
		name:    "bond of children that has lost both cables",
		prepare: bondChildren, from: storageA, to: storageB,
		cause: pullBothCables,
		says:  "bond0 has lost all its members", exit: 2,
		reach: "absent",
	},

	{
		name:    "link that drops again and again",
		prepare: startAgentOnB(onlyEvents),
		cause: func(_, b *host) {
			for range 3 {
				b.flap()
			}
		},
		works: true, says: "flapping", exit: 1,
		reach: "ok",
	},
	{
		name:    "neighbour table that overflows",
		prepare: startAgentOnB("interval = '1s'\nspread = '0s'"),
		cause:   func(a, _ *host) { a.limitNeighbours(1) },
		says:    "has overflowed", exit: 1,
		reach: "no_neighbour",
		// Only the first network namespace has these settings.
		mend: func(a, _ *host, said string) { a.run(commandIn(a, said, "sysctl")) },
	},
}

func newRules(partitions string) func(a, b *host) {
	return func(a, _ *host) { a.restartSM(partitions) }
}

func onB(script string) func(a, b *host) {
	return func(_, b *host) { b.run(script) }
}

// followHint runs the command of a hint that begins with some words.
func followHint(start string) func(a, b *host, said string) {
	return func(_, b *host, said string) { b.run(commandIn(b, said, start)) }
}

func configureB(config string) func(a, b *host) {
	return func(_, b *host) { b.configure(config) }
}

func startAgentOnB(config string) func(a, b *host) {
	return func(_, b *host) {
		b.awaitCarrier("ib0")
		b.decides("ib0", "ok", func() { b.startAgent(config) })
	}
}

// retrainUnseen is a link that is back, with one lane, before the SM has looked.
func retrainUnseen(_, b *host) {
	b.fabric.EnableLanes(b.node, 1)
	b.fabric.SM.Signal(syscall.SIGSTOP)
	b.pullCable()
	b.fabric.Replug(b.node)
	mark := b.mark()
	b.fabric.SM.Signal(syscall.SIGCONT)
	b.awaitLine(mark, joinFailed)
	b.wantMember()
}

func addStorage(a, b *host) {
	for h, address := range map[*host]string{a: storageA, b: storageB} {
		h.addChild("8001")
		h.addAddress("ib0.8001", address+"/24")
		h.run("ip link set ib0.8001 up")
	}
}

func addSecondAdapter(_, b *host) {
	b.addSecond()
	b.addAddress("ib1", secondB+"/24")
	b.awaitCarrier("ib1")
}

// Whenever a ping fails, check on one of the two hosts is not OK, and names the
// cause. Whenever it works, check exits 2 on neither. And each time, a saved
// check gives the same result outside the guest.
func TestOKMeansThatIPWorks(t *testing.T) {
	for _, f := range faults {
		t.Run(f.name, f.test)
	}
}

func (f fault) test(t *testing.T) {
	if f.works && f.exit == 2 || !f.works && f.exit == 0 {
		t.Fatal("this case would allow what the test is there to forbid")
	}
	a, b := newPair(t, cmp.Or(f.partitions, groupAt10+withStorage))
	if f.prepare != nil {
		f.prepare(a, b)
	}
	from, to := cmp.Or(f.from, addressA), cmp.Or(f.to, addressB)
	pings := func() bool {
		return a.pings(fullMTU+"-I "+from+" "+to) && b.pings(fullMTU+"-I "+to+" "+from)
	}
	a.await("the healthy hosts to ping", pings)

	f.cause(a, b)
	if f.works {
		a.await("pings to work", pings)
	} else {
		a.await("pings to fail", func() bool { return !pings() })
	}
	if f.expect != "" {
		a.awaitCheck("OK", 0)
		b.awaitCheck(cmp.Or(f.note, "OK"), 0)
		b.configure("[[expect]]\n" + f.expect)
	}
	if f.beforeCheck != nil {
		f.beforeCheck(b)
	}
	saved := b.awaitSavedCheck(f.says, f.exit)
	said, _ := saved.load()
	t.Log(said)
	if verdict, _ := saved.load("--verdict"); !f.works && strings.HasPrefix(verdict, "works") {
		t.Errorf("pings fail, yet a script is told: %s", verdict)
	}
	if f.works {
		a.await("pings to work still", pings)
		a.awaitCheck("", 0, 1)
	} else if pings() {
		t.Error("pings failed only for a moment")
	}
	f.judgeReach(a, b, from, to)

	if f.mend != nil {
		f.mend(a, b, said)
		a.await("pings to work again", pings)
		b.awaitCheck("OK", 0)
	}
}
