package guest_test

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

var withAnsible = flag.Bool("ansible", false, "run the Ansible example in the guest, which takes minutes")

const (
	checkout    = "../../.."
	lastRelease = "9ac104f"
	configFile  = "/etc/ipoib-agent/config.toml"
	groupsFile  = "/var/lib/ipoib-agent/groups.json"
)

// dist is the folder of this run's packages and image, once they are built.
var dist string

// makeDist builds this checkout as version 0.4.0.
func makeDist(t *testing.T) string {
	if dist == "" {
		// The folder outlives the test. Each checkout has its own, which each run fills anew.
		dir := filepath.Dir(lab.Binary(t)) + "/dist"
		lab.MakeDist(t, "022", "VERSION=0.4.0", "ARCH=amd64", "DIST="+dir)
		dist = dir
	}
	return dist
}

// lastReleaseDist builds the last release as version 0.3.0, with its own script.
func lastReleaseDist(t *testing.T) string {
	return debian.Cached(t, "dist-"+lastRelease, func(dir string) error {
		const script = `git -C "$1" archive "$2" | tar -xC "$3" && make -C "$3" dist VERSION=0.3.0 ARCH=amd64`
		if out, err := exec.Command("sh", "-c", script, "sh", checkout, lastRelease, dir).CombinedOutput(); err != nil {
			return fmt.Errorf("%w (is this a full clone?)\n%s", err, out)
		}
		return nil
	}) + "/dist"
}

// makeRoom takes away the lab's own copy of the agent until the test ends. Then
// a script removes the package.
func (h *host) makeRoom(remove string) {
	h.Helper()
	h.run(`mkdir -p /var/log /var/cache /tmp/aside
		mv /usr/bin/ipoib-agent /lib/systemd/system/ipoib-agent*.service /tmp/aside
		systemctl daemon-reload`)
	h.Cleanup(func() {
		if h.Failed() {
			h.Log(h.run(journal))
		}
		h.run(remove + `
			mv /tmp/aside/ipoib-agent /usr/bin; mv /tmp/aside/* /lib/systemd/system; systemctl daemon-reload`)
	})
}

// prepareForDpkg gives the guest dpkg and /tmp/new.deb.
func (h *host) prepareForDpkg() {
	h.Helper()
	machine.Install(h, "dpkg", "diffutils", "libc-bin")
	machine.Put(h, "/tmp/new.deb", makeDist(h.T)+"/ipoib-agent_0.4.0-1_amd64.deb")
	h.run("mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates")
	h.makeRoom("dpkg --purge ipoib-agent; rm /tmp/*.deb")
}

func (h *host) mainPID() string {
	return h.run("systemctl show --value --property=MainPID ipoib-agent")
}

func TestDebFromInstallToPurge(t *testing.T) {
	h := newBareHost(t, lab.Spec{Partitions: noGroup})
	h.prepareForDpkg()
	h.plug()

	h.run("rmmod ib_umad; dpkg --install /tmp/new.deb")
	h.wantOutput("systemctl is-active ipoib-agent", 3, "inactive")
	h.wantOutput("systemctl is-enabled ipoib-agent", 1, "disabled")

	h.run("systemctl enable --now ipoib-agent")
	h.awaitCarrier("ib0")
	h.awaitOutput("ls "+groupsFile+" && echo saved", "saved")
	h.wantOutput("tr '\\0' ' ' </proc/"+h.mainPID()+"/environ", 0, "GOMAXPROCS=1 GOGC=50")
	h.wantOutput("ls -R /proc/"+h.mainPID()+"/root/run/systemd | grep -e private -e io.systemd", 1)

	h.run("dpkg --remove ipoib-agent")
	h.wantOutput("pidof ipoib-agent", 1)
	h.wantOutput("find /etc/systemd /usr/lib/systemd /usr/bin | grep ipoib-agent", 1)
	h.run("ls " + configFile + " " + groupsFile)
	h.wantMember()

	h.run("dpkg --purge ipoib-agent")
	h.wantOutput("find /etc /var/lib /run /usr -name 'ipoib-agent*' | grep -v ^/run/systemd", 1)
}

// wantUpgradeKeepsAll starts the last release, which is installed, with an edited
// configuration that holds ib0 down. Then it upgrades and removes the package.
func (h *host) wantUpgradeKeepsAll(upgrade, remove string) {
	h.Helper()
	h.configure(enforcing)
	h.run("systemctl enable --now ipoib-agent")
	h.awaitUpLinks("")
	h.awaitOutput(metrics, `version="0.3.0"`)
	h.awaitOutput("cat "+groupsFile, `"rate": 3`)
	const carrierChanges = "cat /sys/class/net/ib0/carrier_changes"
	before := h.run(carrierChanges)

	h.run(upgrade)
	h.awaitOutput(metrics, `version="0.4.0"`, `interface_held{device="sim0",pkey="0xffff",port="1"} 1`)
	h.wantOutput("ls "+groupsFile+".damaged || cat "+groupsFile, 0, `"rate": 3`)
	h.wantOutput("systemctl is-enabled ipoib-agent", 0)
	if got := h.run("cat " + configFile); got != strings.TrimSpace(enforcing) {
		h.Errorf("the configuration became:\n%s", got)
	}
	h.wantUpLinks("")
	if after := h.run(carrierChanges); after != before {
		h.Errorf("ib0 came up during the upgrade: its carrier changes went from %s to %s", before, after)
	}

	h.wantOutput(remove, 0, "raised ib0")
	h.awaitCarrier("ib0")
}

func TestReleaseDebUpgradeKeepsTheConfigurationAndAHold(t *testing.T) {
	lab.ReleaseOnly(t)
	h := newHost(t, groupAt10)
	h.prepareForDpkg()
	machine.Put(t, "/tmp/old.deb", lastReleaseDist(t)+"/ipoib-agent_0.3.0-1_amd64.deb")
	h.run("dpkg --install /tmp/old.deb")
	h.wantUpgradeKeepsAll("dpkg --force-confold --install /tmp/new.deb", "dpkg --remove ipoib-agent")
}

func TestAnsibleExample(t *testing.T) {
	if !*withAnsible {
		t.Skip("needs -ansible")
	}
	h := newHost(t, noGroup)
	h.prepareForDpkg()
	machine.Install(t, "ansible-core", "python3-apt")
	for _, table := range []string{"/usr/share/dpkg/cputable", "/usr/share/dpkg/tupletable"} { // Install leaves out /usr/share
		machine.Put(t, table, table)
	}
	h.run("mkdir -p /var/lib/apt/lists/partial /var/cache/apt/archives/partial /etc/apt/apt.conf.d; touch /var/lib/dpkg/status")
	machine.Put(t, "/tmp/play.yml", checkout+"/deploy/ansible/ipoib-agent.yml")
	h.run("printf '[infiniband]\\nlocalhost ansible_connection=local\\n' >/tmp/inventory")
	play := func(config string) string {
		h.run(fmt.Sprintf(`export HOME=/tmp LC_ALL=C.UTF-8; cd /tmp; rm -f played
			(ansible-playbook -i inventory play.yml -e ipoib_agent_package=/tmp/new.deb -e '{"ipoib_agent_config": %q}' || true; touch played) >play.log 2>&1 </dev/null &`, config))
		for h.run("for i in $(seq 30); do [ -e /tmp/played ] || sleep 1; done; ls /tmp/played || true") != "/tmp/played" {
			t.Log("Ansible is still running")
		}
		return h.run("cat /tmp/play.log")
	}

	if log := play("min_group_rate = 20"); !strings.Contains(log, "failed=0") {
		t.Fatal(log)
	}
	h.awaitCarrier("ib0")
	h.wantOutput("systemctl is-enabled ipoib-agent", 0)
	h.wantOutput(metrics, 0, `group_rate_bytes_per_second{device="sim0",pkey="0xffff",port="1"} 2.5e+09`)

	if log := play("interval = 30"); !containsAll(log, []string{"failed to validate", "30 has no unit"}) {
		t.Fatal(log)
	}
	h.wantOutput("cat "+configFile, 0, "min_group_rate = 20")
	h.wantOutput(metrics, 0, "config_last_reload_successful 1")
}
