package guest_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// The guest has only loopback for these daemons, so they need no authentication.
const slurmConf = `ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
NodeName=a NodeAddr=127.0.0.1
PartitionName=all Nodes=a Default=yes
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
MailProg=/bin/true
StateSaveLocation=/tmp/slurm
SlurmdSpoolDir=/tmp/slurm
HealthCheckProgram=/tmp/slurm/gate
HealthCheckInterval=1
HealthCheckNodeState=ANY,CYCLE
`

// slurmd calls the gate every second. It lets one health check through when the test asks.
const gate = `#!/bin/sh
[ -e /tmp/slurm/asked ] && /bin/rm /tmp/slurm/asked || exit 0
/usr/share/ipoib-agent/slurm/health-check >/tmp/slurm/output 2>&1
echo $? >/tmp/slurm/status
`

const nodeState = "sinfo --noheader --Node --format='%T: %E'"

// A cluster is one node, with Slurm's own daemons and the health check of our package.
type cluster struct{ *host }

func newCluster(h *host) cluster {
	h.Helper()
	h.prepareForDpkg()
	machine.Install(h, "slurmctld", "slurmd", "slurm-client", "coreutils", "sed")
	h.run("dpkg --install /tmp/new.deb; ip link set lo up; mkdir -p /etc/slurm /tmp/slurm")
	pids := h.run(fmt.Sprintf(`cd /tmp/slurm; echo '%s' >/etc/slurm/slurm.conf; echo '%s' >gate; chmod +x gate
		slurmctld-wlm -D >slurmctld.log 2>&1 & echo $!
		slurmd-wlm -D -N a -d /usr/sbin/slurmstepd-wlm >slurmd.log 2>&1 & echo $!`, slurmConf, gate))
	h.Cleanup(func() {
		if h.Failed() {
			h.Log(h.run("tail /tmp/slurm/*.log; ipoib-agent check || true"))
		}
		h.try("kill -KILL " + strings.ReplaceAll(pids, "\n", " ") + "; rm -rf /tmp/slurm /etc/slurm")
	})
	h.awaitOutput(nodeState, "idle")
	return cluster{h}
}

// wantAfterCheck has slurmd run the health check once, and requires the node's state and reason.
func (c cluster) wantAfterCheck(want string) {
	c.Helper()
	c.run("rm -f /tmp/slurm/status; touch /tmp/slurm/asked")
	c.awaitOutput("sleep 0.5; [ -s /tmp/slurm/status ] && echo ended", "ended") // asking faster would starve the guest
	// Slurm puts a star on a node that it has resumed, until slurmd has registered again.
	got := c.awaitResult("cat /tmp/slurm/output /tmp/slurm/status; "+nodeState, "to show a node that responds",
		func(out string, status int) bool { return status == 0 && !strings.Contains(out, "*:") })
	if got != "0\n"+want {
		c.Fatalf("want no output, exit status 0, and the state %q; got:\n%s", want, got)
	}
}

func (c cluster) passAMinute() { c.run("touch -c -d '-1 minute' /run/ipoib-agent/failing") }

func TestSlurmHealthCheck(t *testing.T) {
	const (
		inService = "idle: none"
		ours      = "drained: ipoib-agent: ib0: port_too_slow (10 vs 40 Gb/s), P_Key 0xffff"
		theirs    = "drained: new memory"
	)
	h := newHost(t, groupAt40)
	h.awaitCarrier("ib0")
	c := newCluster(h)

	t.Log("a restart of the SM drains nobody, though check fails until Linux joins again")
	h.fabric.RestartSM()
	h.awaitCheck("CRITICAL", 2)
	c.wantAfterCheck(inService)
	h.run("ls /run/ipoib-agent/failing")

	t.Log("nor does a silent SA, and jobs run meanwhile")
	h.fabric.SM.Signal(syscall.SIGSTOP)
	c.passAMinute()
	c.wantAfterCheck(inService)
	h.wantOutput("cd /tmp/slurm; srun /bin/echo the job ran", 0, "the job ran")
	h.fabric.SM.Signal(syscall.SIGCONT)

	t.Log("a node whose link is too slow is drained by two failures, a minute apart")
	h.retrain(1)
	h.awaitCheck("port_too_slow", 2)
	c.wantAfterCheck(inService)
	c.passAMinute()
	c.wantAfterCheck(ours)

	t.Log("neither a silent SA nor a restart resumes it")
	h.fabric.SM.Signal(syscall.SIGSTOP)
	c.wantAfterCheck(ours)
	h.fabric.SM.Signal(syscall.SIGCONT)
	h.restartSM(groupAt40)
	c.wantAfterCheck(ours)

	t.Log("mended, it comes back")
	h.retrain(4)
	h.awaitCheck("OK", 0)
	c.wantAfterCheck(inService)

	t.Log("the administrator's drain keeps its reason, and is not ended")
	h.run("scontrol update nodename=a state=drain reason='new memory'")
	h.pullCable()
	c.wantAfterCheck(theirs)
	c.passAMinute()
	c.wantAfterCheck(theirs)
	h.wantOutput("cat /run/ipoib-agent/drain-reason", 0, "link_down")
	h.replaceCable()
	h.awaitCheck("OK", 0)
	c.wantAfterCheck(theirs)
}
