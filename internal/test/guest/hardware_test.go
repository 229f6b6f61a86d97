package guest_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"ipoib-agent/internal/test/guest"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// These tests imitate adapters and drivers, after the source of Linux. The
// kernel above them is real.

// connectX8 has a second device, with one management port for each of its planes.
func connectX8(p *guest.Port) {
	const xdr = 256
	p.PCIDevice, p.Speed, p.Planes = 0x1023, xdr, 4
}

func mlx5(p *guest.Port) { p.MLX5 = true }

// stallSendQueue sends more broadcasts than the adapter's ring takes, and waits for the kernel's watchdog.
func (h *host) stallSendQueue() {
	h.Helper()
	h.adapter.StallSends()
	h.await("the kernel to count a transmit time-out", func() bool {
		h.try("ping -q -n -b -c 200 -l 200 -w 1 192.0.2.255")
		return h.attribute("ib0", "queues/tx-0/tx_timeout") > 0
	})
}

func TestPlanesOfAnAdapterAreNoNoise(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: groupAt40})
	h.adapter.Override(connectX8)
	h.plug()
	h.awaitCarrier("ib0")
	h.wantOutput("cat /sys/class/infiniband/*/ports/*/gids/0 | uniq -c", 0, "5 fe80:")

	// udev may give the device a name that says nothing, and that sorts first.
	for _, name := range []string{"smi0", "ibp3s0"} {
		if name != "smi0" {
			h.run("rdma dev set smi0 name " + name)
		}
		out := h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups", "ib0 sim0/1 0xffff yes", "management_only", name+"/")
		if strings.Contains(out, "ib0 "+name) {
			t.Errorf("ib0 is counted on a plane too:\n%s", out)
		}
	}

	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })
	h.awaitOutput(status, "OK: in 1 of 1 groups")
	if scrape := h.run(metrics); strings.Count(scrape, "\nipoib_agent_group_member{") != 1 || strings.Contains(scrape, "\nipoib_agent_warning{") {
		t.Errorf("want one group and no warning:\n%s", scrape)
	}
}

// Linux 6.1 does not know XDR, and prints 800 Gb/s as 10. The SA knows better.
func TestSpeedThatTheKernelMayNotKnow(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: groupAt40})
	h.adapter.Override(connectX8)
	h.plug()
	h.awaitCarrier("ib0")
	h.wantOutput("cat /sys/class/infiniband/sim0/ports/1/rate", 0,
		map[guest.Linux]string{guest.Linux61: "10 Gb/sec (4X SDR)", guest.Linux612: "800 Gb/sec (4X XDR)"}[linux])
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

func TestInterfaceOnAnAliasGUID(t *testing.T) {
	const alias sa.GUID = 0x0014_0500_0000_00aa
	a, b := newPair(t, noGroup)
	a.registerAlias(alias)
	a.run(`address=$(cut -d: -f1-12 /sys/class/net/ib0/address)
		ip link set ib0 down; ip link set ib0 address $address:00:14:05:00:00:00:00:aa; ip link set ib0 up`)
	a.wantOutput("ipoib-agent check", 2, "ib0 sim0/1 0xffff no")

	a.wantOutput("ipoib-agent run --once", 0, "ib0 sim0/1 0xffff yes create ok")
	gid := sa.NewGID(a.fabric.Port("a").GID.Prefix(), alias)
	if record := a.fabric.Run("a", "saquery", "MCMR", "--mgid", mcast.BroadcastMGID(sa.DefaultPKey).String(), "--gid", gid.String()); record == "" {
		t.Error("saquery does not list the alias as a member")
	}
	if a.isMember() {
		t.Error("the port's first GID has joined, though no interface uses it")
	}
	b.awaitPing(fullMTU + addressA)
	a.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

// registerAlias gives the port a second GUID, at the SM and in the guest.
func (h *host) registerAlias(alias sa.GUID) {
	h.Helper()
	// A GUIDInfoRecord has a LID, a block number, padding, and eight GUIDs.
	const attrGUIDInfo, maskLID, maskBlock, maskSecondGUID = 0x30, 1 << 0, 1 << 1, 1 << 5
	request := sa.Message{Method: sa.MethodSet, Attribute: attrGUIDInfo, Mask: maskLID | maskBlock | maskSecondGUID}
	binary.BigEndian.PutUint16(request.Data[0:], h.fabric.Port(h.node).LID)
	binary.BigEndian.PutUint64(request.Data[16:], uint64(alias))
	h.tellSA(request)

	mark := h.mark()
	h.adapter.Override(func(p *guest.Port) { p.Alias = [8]byte(request.Data[16:]) })
	h.awaitLine(mark, "sim0: GID changed")
}

// The driver of a ConnectX-3 with SR-IOV drops Get of a group, and passes GetTable.
func TestDriverThatDropsGet(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	h.adapter.Lose(func(m sa.Message) bool { return m.Method == sa.MethodGet && m.Attribute == sa.AttrMember })
	h.plug()
	h.configure("[sa]\ntimeout = '500ms'")
	h.wantOutput("ipoib-agent run --once", 0, "yes create ok")
	h.awaitCarrier("ib0")
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups")
}

// Some hints advise reloading the drivers, so the daemon must not pin them.
func TestDriversCanBeReloadedUnderTheDaemon(t *testing.T) {
	h := newHost(t, noGroup)
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })
	h.await("rmmod to succeed", func() bool {
		_, status := h.try("rmmod ib_umad")
		return status == 0
	})

	// The group dies with its only member, so carrier needs the daemon again.
	h.awaitCarrier("ib0")
	h.run("rmmod ib_ipoib")
	h.await("the group to end", func() bool { return h.fabric.GroupRate("b", sa.DefaultPKey) == 0 })
	h.run("modprobe -a ib_umad ib_ipoib; " + raiseIB0)
	h.awaitCarrier("ib0")
	h.awaitOutput(status, "OK: in 1 of 1 groups")
}
