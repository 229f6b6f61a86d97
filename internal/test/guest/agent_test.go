package guest_test

import (
	"strings"
	"testing"

	"ipoib-agent/internal/test/guest"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// With this, only an event can explain a new decision.
const onlyEvents = "interval = '1h'\nspread = '0s'\n"

const withStorage = "\nStorage=0x0001,ipoib : ALL=full;"

func TestAgentGivesCarrierWhereThereWasNoGroup(t *testing.T) {
	h := newHost(t, noGroup)
	h.awaitLine(0, joinFailed)
	h.wantOutput("ip -brief link show ib0 | tr -s ' '; ipoib-agent check", 2, "NO-CARRIER", "Linux cannot create one")

	h.decides("ib0", "ok", func() { h.startAgent("min_group_rate = 20\nspread = '0s'") })
	h.awaitCarrier("ib0")
	h.wantOutput("ip -brief link show ib0 | tr -s ' '; ipoib-agent check", 0, "LOWER_UP", "OK: in 1 of 1 groups")
	if got := h.fabric.GroupRate("b", sa.DefaultPKey); got.Gbps() != 20 {
		t.Errorf("saquery sees a group of %v", got)
	}
}

func TestAgentNeverCostsMembershipOrCarrier(t *testing.T) {
	h := newHost(t, groupAt40)
	h.awaitCarrier("ib0")
	changes := h.attribute("ib0", "carrier_changes")
	for _, signal := range []string{"TERM", "KILL"} {
		h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })
		h.decides("ib0", "group_below_minimum", func() { h.reloadAgent(onlyEvents + "min_group_rate = 100") })
		h.reloadAgent(onlyEvents + "devices = ['none']")
		h.decides("ib0", "ok", func() { h.reloadAgent(onlyEvents) })
		h.stopAgent(signal)
		h.wantMember()
	}
	if h.agentGets() == 0 || h.agentSets() > 0 || h.sent(methodDelete, 0) > 0 || h.attribute("ib0", "carrier_changes") != changes {
		t.Errorf("%d Gets, %d Sets, %d Deletes, and %d changes of carrier",
			h.agentGets(), h.agentSets(), h.sent(methodDelete, 0), h.attribute("ib0", "carrier_changes")-changes)
	}
}

func TestAgentFollowsTheLink(t *testing.T) {
	h := newHost(t, groupAt40)
	h.awaitCarrier("ib0")
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })
	follows := func(event, reason string, change func()) {
		t.Helper()
		mark := h.mark()
		t.Logf("%s came %s after the driver's %q", reason, h.decides("ib0", reason, change)-h.awaitLine(mark, "sim0: "+event), event)
	}
	for _, step := range []struct {
		lanes  int
		reason string
	}{{1, "port_too_slow"}, {4, "ok"}} {
		h.fabric.EnableLanes("a", step.lanes)
		follows("port error", "link_down", h.pullCable)
		follows("port active", step.reason, h.replaceCable)
		if step.lanes == 1 {
			h.wantOutput("ipoib-agent check", 2, "10 Gb/s (1X QDR), below the group's 40 Gb/s", "lost 3 of 4 lanes")
		}
	}
	h.awaitCarrier("ib0")
	h.awaitOutput(metrics, `membership_losses_total{device="sim0",pkey="0xffff",port="1"} 1`)
}

func TestAgentFollowsInterfaces(t *testing.T) {
	h := newHost(t, groupAt10+"\nStorage=0x0001 : ALL=full;")
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })

	h.decides("ib0.8001", "interface_down", func() { h.addChild("8001") })
	h.decides("ib0.8001", "ok", func() { h.run("ip link set ib0.8001 up") })
	h.awaitCarrier("ib0.8001")
	h.decides("ib0.8002", "pkey_missing", func() { h.run("echo 0x8002 >/sys/class/net/ib0/create_child; ip link set ib0.8002 up") })

	h.run("ip link delete ib0.8001; echo 0x8002 >/sys/class/net/ib0/delete_child; ip link set ib0 down; ip link set ib0 name ibp65s0 up")
	h.awaitOutput(status, "OK: in 1 of 1 groups", "ibp65s0 sim0/1 0xffff yes")
	if scrape := h.run(metrics); strings.Contains(scrape, "0x800") {
		t.Errorf("the children's series are left:\n%s", scrape)
	}
}

func TestAgentFindsTheDefaultPKeyInAnySlot(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: groupAt10 + "\nStorage=0x0001 : ALL=full;"})
	h.adapter.Override(func(p *guest.Port) { p.PKeys = [32]sa.PKey{0: 0x8001, 5: 0x7fff} })
	h.plug()
	h.wantOutput("ipoib-agent run --once", 0, "ib0 sim0/1 0x8001 yes create ok")
	h.awaitCarrier("ib0")
}

func TestAgentAddsAGRHWhereTheAdapterNeedsOne(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	h.adapter.Override(func(p *guest.Port) { p.NeedsGRH = true })
	h.plug()
	h.wantOutput("ipoib-agent run --once", 0, "create ok")
	h.wantMember()
}

func TestAgentGetsARealTimeout(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	h.fabric.StopSM()
	h.decides("ib0", "sa_timeout", func() { h.startAgent(onlyEvents + "[sa]\ntimeout = '300ms'") })
	h.wantOutput("ipoib-agent check", 3, "did not answer")
	h.decides("ib0", "ok", h.fabric.StartSM)
	h.wantMember()
}

func TestAgentOutlivesItsDevice(t *testing.T) {
	h := newHost(t, noGroup)
	h.decides("ib0", "ok", func() { h.startAgent(onlyEvents) })
	mark := h.mark()
	h.adapter.Unplug()
	h.awaitLine(mark, "reason=no_device")

	// Another adapter takes umad0 and ib0 meanwhile.
	machine.Connect(t, h.fabric, "b").Plug()
	h.adapter.Plug()
	h.decides("ib1", "ok", func() { h.run("ip link set ib1 up") })
	h.wantOutput(status, 0, "ib1 sim0/1 0xffff yes")
	h.wantMember()
}

func TestHungFirmwareHidesNoOtherAdapter(t *testing.T) {
	h := newHost(t, groupAt10)
	other := machine.Connect(t, h.fabric, "b")
	other.Plug()
	h.run("ip link set ib1 up")
	h.awaitCarrier("ib0")
	h.awaitCarrier("ib1")
	other.Override(func(p *guest.Port) { p.Hung = true })
	h.wantOutput("ipoib-agent check", 3, "ib0 sim0/1 0xffff yes join ok", "sim1/ports/1/state: the read hangs")
}

func TestMemberWithoutCarrier(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: groupAt10})
	// The kernel's joins are lost, as under a driver that is at fault.
	h.adapter.Lose(func(m sa.Message) bool { return m.Method == sa.MethodSet && m.Mask&sa.MaskRate == 0 })
	h.plug()
	h.wantOutput("ipoib-agent run --once", 0, "yes join ok")
	b := h.newPeer("b")
	b.addAddress("ib0", addressB+"/24")
	b.awaitCarrier("ib0")
	b.wantNoPing(addressA)
	h.wantOutput("ipoib-agent check", 2, "CRITICAL: ib0: no_carrier", "the fault is in the driver")
	h.wantOutput(dropAddress+"ipoib-agent check", 1, "WARNING: ib0: no_carrier")
	h.adapter.Lose(nil)
}

func TestNoUmad(t *testing.T) {
	h := newHost(t, groupAt10)
	h.awaitCarrier("ib0")
	h.wantOutput("su -s /bin/sh nobody -c 'ipoib-agent check'", 3, "no permission to open /dev/infiniband/umad0", "run as root")

	h.run("rmmod ib_umad")
	h.decides("ib0", "no_umad", func() { h.startAgent(onlyEvents) })
	h.wantOutput(status, 0, "`modprobe ib_umad`")
	h.decides("ib0", "ok", func() { h.run("modprobe ib_umad") })
}

func TestBondAndRoCEAreNoNoise(t *testing.T) {
	h := newHost(t, groupAt10)
	t.Cleanup(func() { h.run("ip link delete bond0; rdma link delete rxe0; ip link delete eth0") })
	h.run(`modprobe bonding max_bonds=0; modprobe -a dummy crc32_generic rdma_rxe
		ip link add eth0 up type dummy; rdma link add rxe0 type rxe netdev eth0
		ip link add bond0 type bond mode active-backup
		ip link set ib0 down; ip link set ib0 master bond0; ip link set bond0 up
		ip address flush dev ib0; ip address add 192.0.2.1/24 dev bond0`)
	h.awaitCarrier("ib0")
	h.wantOutput("ipoib-agent check", 0, "OK: in 1 of 1 groups", "ib0 sim0/1", "skip not_infiniband: rxe0/1")
}
