package guest_test

import (
	"fmt"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// The tables of 300 hosts need several of the kernel's RMPP windows. The only
// member of the groups is the guest's own IPoIB driver.
func TestFabricThroughTheKernel(t *testing.T) {
	hosts := []lab.Host{{Name: "a", Link: "4xQDR"}, {Name: "slow", Link: "1xQDR"}}
	for i := range 300 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("n", i+1), Link: "4xQDR"})
	}
	h := newBareHost(t, lab.Spec{Hosts: hosts, Partitions: groupAt40 + withStorage})
	h.plug()
	h.awaitCarrier("ib0")
	h.configure("[sa]\ntimeout = '10s'") // the guest is emulated

	h.wantOutput("ipoib-agent fabric", 2, "sim0/1 sees 304 adapter ports and 11 switches",
		"Partition 0xffff: 1 of 304 ports in the group", "slow port 1 1xQDR (10 Gb/s) to leaf0 port 4",
		"Partition 0x8001: 0 of 304 ports in the group")

	const list = "ipoib-agent fabric --pkey 0xffff --node '[as]*' --hostlist; true"
	if got := h.run("set +e; " + list); got != "slow,sm,standby" {
		t.Errorf("with ib0 up, %s are out", got)
	}
	h.run("ip link set ib0 down")
	h.awaitOutput(list, "a,slow,sm,standby")
}

// The watcher shares the port with the host's own groups, inside the unit's sandbox.
func TestWatcherUnderTheUnit(t *testing.T) {
	h := newHost(t, groupAt40)
	t.Cleanup(func() { h.run("systemctl stop ipoib-agent; rm -f /var/lib/ipoib-agent/* /etc/ipoib-agent/sa.key") })
	h.awaitCarrier("ib0")
	h.configure(fmt.Sprintf("spread = '0s'\n[sa]\ntimeout = '10s'\nkey_file = '/etc/ipoib-agent/sa.key'\n[fabric]\nwatchers = [%q]\ninterval = '1s'", h.run("uname -n")))
	h.run("echo 0x1 >/etc/ipoib-agent/sa.key; chmod 600 /etc/ipoib-agent/sa.key; systemctl start ipoib-agent")
	h.awaitOutput(metrics, `fabric_audit{state="complete"} 1`, `fabric_group_members{pkey="0xffff"} 1`, `group_member{device="sim0",pkey="0xffff",port="1"} 1`)

	h.run("systemctl stop ipoib-agent")
	h.fabric.Unplug("b")
	h.fabric.SM.Sweep()
	h.run("systemctl start ipoib-agent")
	h.awaitOutput(journal+" --priority=warning..warning", "fabric: b is gone from leaf0")
}
