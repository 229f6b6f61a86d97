package guest_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// The guest has only loopback for these daemons, so they need no authentication.
const slurmConf = `ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
NodeName=a NodeAddr=127.0.0.1
PartitionName=all Nodes=ALL Default=yes
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
MailProg=/bin/true
StateSaveLocation=/tmp/slurm
SlurmdSpoolDir=/tmp/slurm
`

const withHealthCheck = `Epilog=/tmp/slurm/epilog
HealthCheckProgram=/tmp/slurm/gate
HealthCheckInterval=1
HealthCheckNodeState=ANY,CYCLE
`

// The slurmd of node a also answers for b, c and d.
const withMoreNodes = `NodeName=b,c,d NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 State=IDLE
NodeName=asleep State=CLOUD
PrivateData=cloud
`

// slurmd calls the gate every second. It lets one health check through when the test asks.
const gate = `#!/bin/sh
[ -e /tmp/slurm/asked ] && /bin/rm /tmp/slurm/asked || exit 0
export PATH=/tmp/slurm/bin:/usr/bin:/bin
/usr/share/ipoib-agent/slurm/health-check --quiet --json >/tmp/slurm/output 2>&1
echo $? >/tmp/slurm/status
`

const nodeState = "sinfo --noheader --Node --nodes=a --format='%T: %E'"

const epilog = `#!/bin/sh
[ ! -e /tmp/slurm/epilog-fails ]
`

const (
	scripts   = "/usr/share/ipoib-agent/slurm"
	inService = "idle: none"
)

// A cluster has Slurm's own daemons, and the health check of our package.
type cluster struct{ *host }

func newCluster(h *host, settings string) cluster {
	h.Helper()
	machine.Install(h, "slurmctld", "slurmd", "slurm-client", "coreutils", "sed")
	h.run("ip link set lo up; mkdir -p /etc/slurm /tmp/slurm/bin " + scripts)
	for _, name := range []string{"health-check", "verdict"} {
		machine.Put(h, scripts+"/"+name, checkout+"/deploy/slurm/"+name)
	}
	pids := h.run(fmt.Sprintf(`cd /tmp/slurm; echo '%s' >/etc/slurm/slurm.conf
		echo '%s' >gate; echo '%s' >epilog; chmod +x gate epilog
		slurmctld-wlm -D >slurmctld.log 2>&1 & echo $!
		slurmd-wlm -D -N a -d /usr/sbin/slurmstepd-wlm >slurmd.log 2>&1 & echo $!`, slurmConf+settings, gate, epilog))
	h.Cleanup(func() {
		if h.Failed() {
			h.Log(h.run("tail /tmp/slurm/*.log; ipoib-agent check || true"))
		}
		h.try("kill -KILL " + strings.ReplaceAll(pids, "\n", " ") + "; rm -rf /tmp/slurm /etc/slurm /usr/share/ipoib-agent")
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
		ours   = "drained: ipoib-agent: ib0: port_too_slow (10 vs 40 Gb/s), P_Key 0xffff"
		theirs = "drained: new memory"
	)
	h := newHost(t, groupAt40)
	h.awaitCarrier("ib0")
	c := newCluster(h, withHealthCheck)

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
	h.run("scontrol update nodename=a state=resume")

	c.resumesOnlyWhatIsSafe()
}

// wantAfter is wantAfterCheck with a stand-in for check, which has said a line for a minute.
// It spares the guest a real fault for each case.
func (c cluster) wantAfter(line, want string) {
	c.Helper()
	c.run(fmt.Sprintf(`cd /tmp/slurm/bin; printf '#!/bin/sh\necho %s\n' >ipoib-agent; chmod +x ipoib-agent
		touch -d '-1 minute' /run/ipoib-agent/failing`, line))
	c.wantAfterCheck(want)
}

func (c cluster) resumesOnlyWhatIsSafe() {
	const (
		broken, works = "broken ib0: link_down", "works in 1 of 1 groups"
		fault         = ": ipoib-agent: ib0: link_down"
		worksBut      = ": ipoib-agent: IPoIB works again, but %s; check the node, and resume it"
	)
	c.Log("a node comes back if its job has outlived the fault")
	c.run("cd /tmp/slurm; sbatch --wrap='/bin/sleep 1000'")
	c.awaitOutput(nodeState, "allocated")
	c.wantAfter(broken, "draining"+fault)
	c.wantAfter(works, "allocated: none")

	c.Log("it does not if an epilog may have failed meanwhile")
	c.wantAfter(broken, "draining"+fault)
	c.run("touch /tmp/slurm/epilog-fails; scancel --user=root")
	c.awaitOutput(nodeState, "drained"+fault)
	c.wantAfter(works, "drained"+fmt.Sprintf(worksBut, "a job may have ended badly meanwhile"))

	c.Log("a node that went down for the repair stays down, and the reason says that IPoIB works")
	c.run("scontrol update nodename=a state=resume")
	c.wantAfter(broken, "drained"+fault)
	c.run("scontrol update nodename=a state=down reason='ipoib-agent: ib0: link_down'") // as when it stops responding
	c.wantAfter(works, "drained"+fmt.Sprintf(worksBut, "the node is DOWN"))
	c.wantAfter(broken, "drained"+fault)
	c.wantOutput("scontrol show node a", 0, "State=DOWN+DRAIN")
}

const drainsDMeanwhile = `#!/bin/sh
/usr/bin/ipoib-agent "$@"
scontrol update nodename=d state=drain reason="new disk"
`

// No node but a is in the group. An administrator has drained c before, and drains d while the recipe waits.
func TestSlurmDrainRecipeOfTheManual(t *testing.T) {
	h := newHost(t, groupAt40)
	h.awaitCarrier("ib0")
	newCluster(h, withMoreNodes)

	_, recipe, _ := strings.Cut(lab.ReadFile(t, checkout+"/docs/slurm.md"), "```sh\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	path := t.TempDir() + "/recipe"
	lab.WriteFile(t, path, recipe)
	machine.Put(t, "/tmp/slurm/recipe", path)

	h.run(`cd /tmp/slurm; echo '` + drainsDMeanwhile + `' >bin/ipoib-agent; chmod +x bin/ipoib-agent
		scontrol update nodename=c state=drain reason='new fan'
		(PATH=/tmp/slurm/bin:$PATH sh -x recipe; echo "ended with $?") >recipe.log 2>&1 </dev/null &`)
	h.awaitOutput("sleep 1; cat /tmp/slurm/recipe.log", "ended with")
	h.wantOutput("cat /tmp/slurm/recipe.log", 0, "--nodes=b,d", "ended with 0")

	const want = `a idle: none
asleep idle~: none
b drained: no IPoIB
c drained: new fan
d drained: new disk`
	if got := h.run("sinfo --noheader --Node --format='%N %T: %E'"); got != want {
		t.Errorf("want:\n%s\ngot:\n%s", want, got)
	}
}
