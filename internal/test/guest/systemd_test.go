package guest_test

import (
	"regexp"
	"strconv"
	"testing"

	"ipoib-agent/internal/test/lab"
)

const (
	unitStatus = "systemctl show --property=StatusText,NRestarts,ActiveState ipoib-agent"
	journal    = "journalctl --output=cat --unit=ipoib-agent"
)

func TestUnit(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	journal := journal + " --since=@" + h.run("date +%s") // earlier tests have run the unit too
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.run(journal))
		}
		h.run("systemctl stop ipoib-agent")
	})

	// As at boot: neither ib_umad nor the adapter's driver is there yet.
	h.configure("interval = '1s'\nspread = '0s'")
	h.run("rmmod ib_umad; systemctl start ipoib-agent")
	h.awaitOutput(unitStatus, "CRITICAL: no RDMA port")
	h.plug()
	h.awaitCarrier("ib0")
	h.awaitOutput(unitStatus, "StatusText=OK: in 1 of 1 groups")
	h.wantOutput("su -s /bin/sh nobody -c 'ipoib-agent status'", 0, "OK: in 1 of 1 groups")
	h.wantOutput(metrics, 0, `group_member{device="sim0",pkey="0xffff",port="1"} 1`)

	h.configure("interval = 30")
	h.wantOutput("systemctl reload ipoib-agent", 1)
	h.awaitOutput(journal, "config.toml: line 1: interval: 30 has no unit")
	h.wantOutput(unitStatus, 0, "ActiveState=active", "StatusText=OK")

	// Another host keeps the slow group alive once this one has left it.
	lab.Output(t, h.fabric.Agent("b", "run", "--once", "--config", "/dev/null"))
	h.configure(enforcing)
	h.run("systemctl reload ipoib-agent")
	h.awaitUpLinks("")
	h.awaitOutput(journal+" --priority=warning..warning", `"took the interface down`)

	h.run("systemctl kill --signal=KILL ipoib-agent")
	h.awaitOutput(unitStatus, "NRestarts=1", "ActiveState=active", "CRITICAL: ib0: group_below_minimum")
	h.wantOutput("su -s /bin/sh nobody -c 'ipoib-agent check --json'", 3, `"held": true`)
	h.restartSM(groupAt40)
	h.awaitCarrier("ib0")

	if log := h.run(journal); regexp.MustCompile(`time=|level=|cannot`).MatchString(log) {
		t.Errorf("the journal has a second time, a level in words, or a complaint:\n%s", log)
	}
}

func TestUnitIsHardened(t *testing.T) {
	h := newBareHost(t, lab.Spec{NoSM: true})
	h.wantOutput("systemd-analyze verify --man=no ipoib-agent.service 2>&1 | grep ipoib-agent", 1)
	report := h.run("systemd-analyze security ipoib-agent.service")
	match := regexp.MustCompile(`Overall exposure level.*: ([0-9.]+)`).FindStringSubmatch(report)
	if match == nil {
		t.Fatal(report)
	}
	if exposure, _ := strconv.ParseFloat(match[1], 64); exposure > 2 {
		t.Error(report)
	}
	t.Log(match[0])
}
