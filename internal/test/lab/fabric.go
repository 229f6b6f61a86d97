package lab

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/debian"
)

// A Spec describes a fabric.
type Spec struct {
	// Hosts are the adapters that are cabled to the switches. Two more, named "sm" and "standby", are always added.
	Hosts []Host
	// PortsPerLeaf is how many hosts' cables go to one leaf switch; by default 32.
	PortsPerLeaf int
	// Net replaces Hosts with a whole ibsim net file, which has a node "sm".
	Net string
	// Partitions is partitions.conf. By default all hosts are full members of
	// the default partition, whose group the SM makes at 10 Gb/s.
	Partitions string
	// Options are lines for opensm.conf.
	Options string
	// NoSM leaves it to the test to call StartSM.
	NoSM bool
}

// A Fabric is a running ibsim simulator. At most ten programs, SMs included, can be attached to it at a time.
type Fabric struct {
	Socket string // the simulator's IBSIM_SOCKNAME
	SM     *SM    // the subnet manager last started on node "sm"

	tb      testing.TB
	tools   debian.Root
	preload string
	dir     string
	sim     *Process
	console io.Writer
}

// Start runs a simulated fabric until the test ends. Unless spec.NoSM is set, it also starts OpenSM and waits until the
// subnet is up.
func Start(tb testing.TB, spec Spec) *Fabric {
	tb.Helper()
	f := &Fabric{
		Socket: fmt.Sprintf("lab%016x", rand.Uint64()),
		tb:     tb,
		tools:  debian.Unpack(tb, "opensm", "ibsim-utils", "libumad2sim0", "infiniband-diags"),
		dir:    tb.TempDir(),
	}
	// Without this library OpenSM would open the machine's real adapters.
	found, _ := filepath.Glob(f.tools.Path("usr/lib/*/umad2sim/libumad2sim.so"))
	if len(found) != 1 {
		tb.Fatalf("want one libumad2sim.so under %s, found %v", f.tools, found)
	}
	f.preload = found[0]

	net := spec.Net
	if net == "" {
		net = netFile(spec.Hosts, cmp.Or(spec.PortsPerLeaf, 32))
	}
	WriteFile(tb, filepath.Join(f.dir, "net"), net)
	WriteFile(tb, filepath.Join(f.dir, "opensm.conf"), spec.Options+"\n")
	f.SetPartitions(cmp.Or(spec.Partitions, "Default=0x7fff,ipoib : ALL=full;"))

	room := strconv.Itoa(2048 + strings.Count(net, "\n"))
	sim := f.tools.Command("ibsim", "-s", "-N", room, "-S", "2048", "-P", room+"0", "net")
	sim.Dir = f.dir
	sim.Env = append(sim.Env, "IBSIM_SOCKNAME="+f.Socket)
	var err error
	f.console, err = sim.StdinPipe()
	must(tb, err)
	f.sim = Spawn(tb, sim)
	Eventually(tb, "ibsim to listen", func() bool {
		if strings.Contains(f.sim.Log(), "ibpanic") {
			tb.Fatal("ibsim refused the net file")
		}
		node, err := ibsim.Attach(f.Socket, "sm")
		return err == nil && node.Close() == nil
	})
	if !spec.NoSM {
		f.StartSM()
	}
	return f
}

// Command prepares to run OpenSM or one of infiniband-diags on a node.
func (f *Fabric) Command(node, program string, args ...string) *exec.Cmd {
	cmd := f.tools.Command(program, args...)
	cmd.Dir = f.dir
	cmd.Env = append(cmd.Env, "LD_PRELOAD="+f.preload, "IBSIM_SOCKNAME="+f.Socket, "SIM_HOST="+node)
	return cmd
}

// Run runs one of infiniband-diags on a node, and returns what it prints.
func (f *Fabric) Run(node, program string, args ...string) string {
	f.tb.Helper()
	return Output(f.tb, f.Command(node, program, args...))
}

// Agent returns a command that runs the built agent with args, attached to the given node of the simulator.
func (f *Fabric) Agent(node string, args ...string) *exec.Cmd {
	f.tb.Helper()
	cmd := exec.Command(Binary(f.tb), append(args, "--ibsim", node)...)
	cmd.Env = append(cmd.Environ(), "IBSIM_SOCKNAME="+f.Socket)
	return cmd
}

// Console gives the simulator a command, such as `Unlink "a"[1]`, and waits
// until it has been carried out.
func (f *Fabric) Console(command string) {
	f.tb.Helper()
	const prompt = "sim> "
	f.AwaitSimulator(prompt)
	before := strings.Count(f.sim.Log(), prompt)
	_, err := fmt.Fprintln(f.console, command)
	must(f.tb, err)
	Eventually(f.tb, command, func() bool { return strings.Count(f.sim.Log(), prompt) > before })
}

// AwaitSimulator waits for the simulator to print some words.
func (f *Fabric) AwaitSimulator(words string) {
	f.tb.Helper()
	Eventually(f.tb, "ibsim to print "+words, func() bool { return strings.Contains(f.sim.Log(), words) })
}

// Unplug pulls a node's cable.
func (f *Fabric) Unplug(node string) { f.Console(fmt.Sprintf("Unlink %q[1]", node)) }

// Replug reconnects the cable of a node's port 1. If an SM noticed that the cable was out, the port is no longer a
// member of any multicast group.
func (f *Fabric) Replug(node string) { f.Console(fmt.Sprintf("ReLink %q[1]", node)) }

// EnableLanes sets the width, 1 or 4, at which a node's link next trains. OpenSM
// undoes that unless it has the option "force_link_width 0".
func (f *Fabric) EnableLanes(node string, lanes int) {
	f.tb.Helper()
	widthCodes := map[int]string{1: "1", 4: "2"}
	f.Run("standby", "ibportstate", "--timeout", "30000", fmt.Sprint(f.Port(node).LID), "1", "width", widthCodes[lanes])
}

// SetPartitions rewrites partitions.conf. A running SM reads it on SIGHUP.
func (f *Fabric) SetPartitions(conf string) {
	f.tb.Helper()
	WriteFile(f.tb, filepath.Join(f.dir, "partitions.conf"), conf+"\n")
}

// Port returns the state of a node's port.
func (f *Fabric) Port(node string) ibsim.PortInfo {
	f.tb.Helper()
	n, err := ibsim.Attach(f.Socket, node)
	must(f.tb, err)
	defer n.Close()
	info, err := n.PortInfo()
	must(f.tb, err)
	return info
}
