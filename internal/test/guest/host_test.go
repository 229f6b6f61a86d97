package guest_test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/guest"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Values of partitions.conf. Rate code 3 is 10 Gb/s, and 7 is 40 Gb/s.
const (
	noGroup   = "Default=0x7fff : ALL=full;"
	groupAt10 = "Default=0x7fff,ipoib,rate=3 : ALL=full;"
	groupAt40 = "Default=0x7fff,ipoib,rate=7 : ALL=full;"
)

// The port GUIDs of the nodes "a" and "b", which the simulator numbers in order.
const (
	guidA = "0x100005"
	guidB = "0x100007"
)

// The tests take turns on one guest, which the first of them boots.
var (
	machine *guest.Machine
	linux   = guest.Linux61
)

func TestMain(m *testing.M) {
	flag.StringVar((*string)(&linux), "linux", string(linux), "the guest's kernel: 6.1 or 6.12")
	flag.Var(&share, "part", "run only every Nth case, starting at the Kth; write it as `K/N`")
	m.Run()
	shutDown()
}

func shutDown() {
	if machine != nil {
		machine.Close()
		machine = nil
	}
}

// A host is the guest for the length of one test, on a fabric of its own.
type host struct {
	*testing.T
	fabric  *lab.Fabric
	adapter *guest.Adapter
	node    string // the node that the adapter is cabled to
	since   int    // where on the console this test began

	second *host // the same host, by its second adapter, if a test has added one

	agentPID string

	namespace string // a peer's network namespace
	enter     string // the command that enters all of a peer's namespaces
}

// newHost returns a host whose ib0 is up and has an address, on a 40 Gb/s port.
func newHost(t *testing.T, partitions string) *host {
	t.Helper()
	h := newBareHost(t, lab.Spec{Partitions: partitions})
	h.plug()
	return h
}

// newBareHost returns a host whose adapter is cabled to node "a", but has no
// driver yet. Unless spec says otherwise, "a" to "d" have 40 Gb/s ports.
func newBareHost(t *testing.T, spec lab.Spec) *host {
	t.Helper()
	share.skipOthers(t)
	if spec.Hosts == nil {
		spec.Hosts = []lab.Host{{Name: "a", Link: "4xQDR"}, {Name: "b", Link: "4xQDR"}, {Name: "c", Link: "4xQDR"}, {Name: "d", Link: "4xQDR"}}
	}
	spec.Options = "force_link_width 0" // so that a link may retrain lower
	h := &host{T: t, fabric: lab.Start(t, spec), node: "a"}
	if machine == nil {
		machine = guest.Boot(t, linux, map[string]string{
			"/usr/bin/ipoib-agent":                             lab.Binary(t),
			"/lib/systemd/system/ipoib-agent.service":          "../../../deploy/ipoib-agent.service",
			"/lib/systemd/system/ipoib-agent-modprobe.service": "../../../deploy/ipoib-agent-modprobe.service",
		})
	}
	h.since = len(machine.Console())
	t.Cleanup(func() {
		for _, oops := range regexp.MustCompile(`(WARNING: CPU|BUG:).*`).FindAllString(h.console(), -1) {
			if !strings.Contains(oops, "dev_watchdog") { // that is how Linux 6.1 tells of a stuck send queue
				t.Errorf("the kernel said %q", oops)
			}
		}
		if t.Failed() {
			t.Logf("the guest's console:\n%s", h.console())
		}
	})
	h.adapter = machine.Connect(t, h.fabric, h.node)
	h.run("modprobe -a ib_umad ib_ipoib; rm -rf /etc/ipoib-agent /run/ipoib-agent /var/lib/ipoib-agent")
	return h
}

const raiseIB0 = "ip address add " + addressA + "/24 dev ib0; ip link set ib0 up"

func (h *host) plug() {
	h.Helper()
	h.adapter.Plug()
	h.run(raiseIB0)
}

func (h *host) run(script string) string {
	h.Helper()
	return machine.Run(h, h.inside(script))
}

func (h *host) try(script string) (out string, status int) {
	h.Helper()
	return machine.Try(h, h.inside(script))
}

func (h *host) inside(script string) string {
	if h.enter == "" {
		return script
	}
	return h.enter + " /bin/sh -ec '" + strings.ReplaceAll(script, "'", `'\''`) + "'"
}

func (h *host) await(what string, holds func() bool) {
	h.Helper()
	lab.Eventually(h, what, holds)
}

// console returns the kernel's log for this test, and the agent's with it.
func (h *host) console() string { return machine.Console()[h.since:] }

// mark returns the present end of the console, for awaitLine.
func (h *host) mark() int { return len(h.console()) }

// awaitLine waits for a line of the console after a mark, and returns its time
// on the guest's clock.
func (h *host) awaitLine(mark int, pattern string) time.Duration {
	h.Helper()
	line := regexp.MustCompile(`(?m)^\[ *([0-9.]+)\] .*(?:` + pattern + `)`)
	var match []string
	h.await("the console to show "+pattern, func() bool {
		match = line.FindStringSubmatch(h.console()[mark:])
		return match != nil
	})
	at, err := time.ParseDuration(match[1] + "s")
	if err != nil {
		h.Fatal(err)
	}
	return at
}

// attribute reads a number from an interface's folder in sysfs.
func (h *host) attribute(link, name string) uint64 {
	h.Helper()
	n, err := strconv.ParseUint(h.run(fmt.Sprintf("cat /sys/class/net/%s/%s", link, name)), 0, 64)
	if err != nil {
		h.Fatal(err)
	}
	return n
}

func (h *host) hasCarrier(link string) bool {
	h.Helper()
	out, _ := h.try("cat /sys/class/net/" + link + "/carrier") // fails while the link is down
	return out == "1"
}

func (h *host) awaitCarrier(link string) {
	h.Helper()
	h.await("carrier on "+link, func() bool { return h.hasCarrier(link) })
}

// upLinks names the IPoIB interfaces that are administratively up.
func (h *host) upLinks() string {
	h.Helper()
	var names []string
	for line := range strings.Lines(h.run("ip -brief link show up type ipoib")) {
		name, _, _ := strings.Cut(strings.Fields(line)[0], "@")
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (h *host) wantUpLinks(want string) {
	h.Helper()
	if got := h.upLinks(); got != want {
		h.Fatalf("the interfaces that are up are %q, want %q", got, want)
	}
}

func (h *host) awaitUpLinks(want string) {
	h.Helper()
	h.await(fmt.Sprintf("exactly %q to be up", want), func() bool { return h.upLinks() == want })
}

// addChild adds the interface of a partition, such as ib0.8001, and leaves it down.
func (h *host) addChild(pkey string) {
	h.Helper()
	h.run(fmt.Sprintf("ip link add link ib0 name ib0.%s type ipoib pkey 0x%[1]s", pkey))
}

// pullCable and replaceCable wait until the guest's driver has told the kernel.
func (h *host) pullCable() {
	h.Helper()
	mark := h.mark()
	h.fabric.Unplug(h.node)
	h.awaitLine(mark, h.adapter.Name+": port error")
}

func (h *host) replaceCable() {
	h.Helper()
	mark := h.mark()
	h.fabric.Replug(h.node)
	h.awaitLine(mark, h.adapter.Name+": port active")
}

// retrain takes the link down and up at another width, for the SM as for the guest.
func (h *host) retrain(lanes int) {
	h.Helper()
	lid := fmt.Sprint(h.fabric.Port(h.node).LID)
	h.fabric.EnableLanes(h.node, lanes)
	h.pullCable()
	h.await("the SM to see the port go", func() bool {
		return !strings.Contains(h.fabric.Run("standby", "saquery", "NR", "-t", "10000", lid), "NodeRecord")
	})
	h.replaceCable()
}

// restartSM brings up a subnet manager that has other partitions and no members.
func (h *host) restartSM(partitions string) {
	h.Helper()
	h.fabric.SetPartitions(partitions)
	h.fabric.RestartSM()
	machine.Reregister(h)
}

// isMember asks saquery about the guest's port in the default partition's group.
func (h *host) isMember() bool {
	h.Helper()
	return h.fabric.IsMember(h.node, sa.DefaultPKey)
}

func (h *host) wantMember() {
	h.Helper()
	if !h.isMember() {
		h.Fatal("saquery does not list the port as a member")
	}
}

// tellSA sends a request that the agent never would, from the host's node. It must succeed.
func (h *host) tellSA(request sa.Message) {
	h.Helper()
	node, err := ibsim.Attach(h.fabric.Socket, h.node)
	if err != nil {
		h.Fatal(err)
	}
	defer node.Close()
	to := h.fabric.Port(h.node).SMLID
	if err := node.Write(&ibsim.Packet{DLID: to, DestQP: sa.DefaultQP, SrcQP: sa.DefaultQP, MAD: request.Encode()}); err != nil {
		h.Fatal(err)
	}
	reply, err := node.Read()
	if err != nil {
		h.Fatal(err)
	}
	if answer, err := sa.Decode(reply.MAD[:]); err != nil || answer.Status != 0 {
		h.Fatalf("the SA refused %+v: %v, %v", request.Attribute, answer.Status, err)
	}
}

const methodDelete sa.Method = 0x15

// sent counts the port's requests about that group that have all of a mask.
func (h *host) sent(method sa.Method, mask sa.Mask) (n int) {
	for _, mad := range h.adapter.Sent() {
		m, err := sa.Decode(mad[:])
		if err == nil && m.Attribute == sa.AttrMember && m.Data.Member().MGID == mcast.BroadcastMGID(sa.DefaultPKey) &&
			m.Method == method && m.Mask&mask == mask {
			n++
		}
	}
	return n
}

// agentGets and agentSets can tell the agent's requests from the kernel's,
// which never reads the group and joins it without naming a rate.
func (h *host) agentGets() int { return h.sent(sa.MethodGet, 0) }
func (h *host) agentSets() int { return h.sent(sa.MethodSet, sa.MaskRate) }
