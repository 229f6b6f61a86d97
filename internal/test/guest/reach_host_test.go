package guest_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// In these cases the fabric's layers are fine, and reach must not simply blame the peer.

func TestReachInAVRF(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	b.run("modprobe vrf; ip link add rail up type vrf table 9; ip link set ib0 master rail")
	b.awaitCarrier("ib0")
	b.awaitPing("-I rail " + fullMTU + addressA)
	b.awaitOutput("ipoib-agent reach a-ib", "OK: this host can reach", "from within the VRF rail", "a ping of 2044 bytes")

	a.run("ip address flush dev ib0")
	b.wantNoPing("-I rail " + addressA)
	b.awaitReach(forgetNeighbours, addressA, "no_neighbour")
}

// iproute2 refuses an address with a zone.
func TestReachHintsForALinkLocalAddress(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	a.addAddress("ib0", "fe80::1/64 nodad")
	b.addAddress("ib0", "fe80::2/64 nodad")
	a.nameAddresses("fe80::2 c")
	said := a.awaitReach(forgetNeighbours, "fe80::2%ib0", "wrong_neighbour", "is c's address")
	a.run(commandIn(a, said, "ip neighbour"))
	a.wantNoNeighbour("fe80::2")
}

// The subnet manager restarts and gives b another LID, and a's kernel gets no event.
func TestReachNamesAStalePath(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	a.awaitPing(addressB)
	a.wantOutput("ipoib-agent fabric --save /tmp/before.json", 1, "2 of 6 ports in the group")
	t.Cleanup(func() { a.run("rm /tmp/before.json") })

	a.fabric.StopSM()
	cache := filepath.Join(a.fabric.Command("sm", "opensm").Dir, "sm", "guid2lid")
	entry := regexp.MustCompile(`(?m)^(0x0*` + strings.TrimPrefix(guidB, "0x") + `) .*$`)
	lab.WriteFile(t, cache, entry.ReplaceAllString(lab.ReadFile(t, cache), "$1 0x0040 0x0040"))
	a.fabric.StartSM()
	c := a.fabric.Dial("a")
	defer c.Close()
	if _, err := c.Set(t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey), lab.JoinMask); err != nil {
		t.Fatal(err)
	}
	b.await("b to join again", b.isMember)

	a.wantReach(addressB, "no_reply", "stale path")
	said := a.awaitReach(forgetNeighbours, "--since /tmp/before.json "+addressB, "no_reply", "the LID of b has changed", "to 64")
	a.run(commandIn(a, said, "ip link"))
	a.wantReach(addressB, "ok")
}

// Another host's IPv6 addresses have used up the multicast LIDs.
func TestReachSeesThatNoMulticastLIDIsFree(t *testing.T) {
	a, b := newNamedPair(t, groupAt10)
	a.addAddress("ib0", "2001:db8::1/64 nodad")
	b.addAddress("ib0", "2001:db8::3/64 nodad")
	a.awaitPing("2001:db8::3")

	c := a.fabric.Dial("d")
	defer c.Close()
	broadcast, err := c.Get(t.Context(), c.Call, sa.Member{MGID: mcast.BroadcastMGID(sa.DefaultPKey)}, sa.MaskMGID)
	const createMask = lab.JoinMask | sa.MaskQKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel
	for n := 0; err == nil; n++ {
		group := c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey)
		group.MGID = sa.GID{0xff, 0x12, 0x60, 0x1b, 0xff, 0xff, 11: 1, 12: 0xff, 13: 0x77, 14: byte(n >> 8), 15: byte(n)}
		group.QKey = broadcast.QKey
		_, err = c.Set(t.Context(), c.Call, group, createMask)
	}
	if !errors.Is(err, sa.StatusNoResources) {
		t.Fatal(err)
	}

	b.addAddress("ib0", "2001:db8::2/64 nodad")
	said := a.wantReach("2001:db8::2", "no_neighbour", "solicited-node group does not exist", "no multicast LID is free", "consolidate_ipv6_snm_req")
	if strings.Contains(said, "on the peer") {
		t.Errorf("it blames the peer: %s", said)
	}
}

// With the kernel's defaults, both of b's ports answer for both of its addresses.
func TestReachNotesWhatBreaksRDMACM(t *testing.T) {
	const second = "192.0.2.12"
	a := newBareHost(t, lab.Spec{Partitions: groupAt10, Hosts: []lab.Host{
		{Name: "a", Link: "4xQDR"},
		{Name: "b", Link: "4xQDR", Description: "b mlx5_0"},
		{Name: "c", Link: "4xQDR", Description: "b mlx5_1"},
	}})
	a.plug()
	b := a.newPeer("b", "c")
	a.nameAddresses(addressB+" b", second+" b")
	b.addAddress("ib0", addressB+"/24")
	b.addAddress("ib1", second+"/24")
	b.awaitCarrier("ib0")
	b.awaitCarrier("ib1")
	said := a.wantReach(second, "ok", "RDMA CM")

	b.run(commandIn(a, said, "sysctl"))
	b.run(fmt.Sprintf("ip route add 192.0.2.0/24 dev ib1 table 7; ip rule add from %s table 7", second))
	if said := a.wantReach(second, "ok"); strings.Contains(said, "RDMA CM") {
		t.Errorf("the note stays: %s", said)
	}
	a.wantOutput("ipoib-agent reach "+second, 0, second+" is at b mlx5_1")
}
