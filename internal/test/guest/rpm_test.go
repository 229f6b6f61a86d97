package guest_test

import (
	"testing"

	"ipoib-agent/internal/test/lab"
)

// Debian's rpm knows of no installed package, so it would miss /bin/sh.
const rpm = "rpm --dbpath /tmp/rpmdb --nodeps "

// prepareForRPM gives the guest rpm and /tmp/new.rpm.
func (h *host) prepareForRPM() {
	h.Helper()
	machine.Install(h, "rpm")
	machine.Put(h, "/tmp/new.rpm", makeDist(h.T)+"/ipoib-agent-0.4.0-1.x86_64.rpm")
	h.makeRoom(rpm + "--erase ipoib-agent || true; rm -r /tmp/*.rpm /tmp/rpmdb")
}

// wantErased requires that only the named files are left of the package.
func (h *host) wantErased(left string) {
	h.Helper()
	h.wantOutput("pidof ipoib-agent", 1)
	if got := h.run("echo $(find /etc /usr -path '*ipoib-agent*' | sort)"); got != left {
		h.Errorf("what is left is %q, want %q", got, left)
	}
}

func TestReleaseRPMFromInstallToErase(t *testing.T) {
	lab.ReleaseOnly(t)
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	h.prepareForRPM()
	h.plug()

	h.run("rmmod ib_umad; " + rpm + "--install /tmp/new.rpm")
	h.run(rpm + "--verify ipoib-agent")
	h.wantOutput("systemctl is-active ipoib-agent", 3, "inactive")
	h.wantOutput("systemctl is-enabled ipoib-agent", 1, "disabled")

	h.run("systemctl enable --now ipoib-agent")
	h.awaitCarrier("ib0")
	h.awaitOutput("ls "+groupsFile+" && echo saved", "saved")

	h.run(rpm + "--erase ipoib-agent")
	h.wantErased("")
	h.run("ls " + groupsFile)
	h.wantMember()
}

func TestReleaseRPMUpgradeKeepsTheConfigurationAndAHold(t *testing.T) {
	lab.ReleaseOnly(t)
	h := newHost(t, groupAt10)
	h.prepareForRPM()
	machine.Put(t, "/tmp/old.rpm", lastReleaseDist(t)+"/ipoib-agent-0.3.0-1.x86_64.rpm")
	h.run(rpm + "--install /tmp/old.rpm")
	h.wantUpgradeKeepsAll(rpm+"--upgrade /tmp/new.rpm", rpm+"--erase ipoib-agent")
	h.wantErased("/etc/ipoib-agent " + configFile + ".rpmnew " + configFile + ".rpmsave")
	h.wantOutput("cat "+configFile+".rpmsave", 0, "enforce = true")
}
