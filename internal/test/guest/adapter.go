package guest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// mirrorInterval is how often a port's state is polled from the simulator, which does not announce changes.
const mirrorInterval = 20 * time.Millisecond

const mtu2048 = 4 // the only MTU that the simulator has

var (
	widthCodes = map[int]uint8{1: 1, 4: 2, 8: 4, 12: 8, 2: 16}
	speedCodes = map[rate.Speed]uint16{
		rate.SDR: 1, rate.DDR: 2, rate.QDR: 4, rate.FDR: 16, rate.EDR: 32, rate.HDR: 64,
	}
)

// An Adapter is an InfiniBand device of the guest. Its one port mirrors a node
// of the simulator, as the subnet manager configures it.
type Adapter struct {
	Name string // such as "sim0"

	tb         testing.TB
	machine    *Machine
	slot       uint8
	fabric     *lab.Fabric
	node       *ibsim.Node
	tables     tableSender
	smpReplies chan ibsim.Packet
	ending     atomic.Bool // the test is over, so the guest's SA requests are refused at once

	mu              sync.Mutex
	port            Port // the port's state as it was last sent to the guest
	plugged         bool
	reregistrations uint8
	stalls          uint8
	override        func(*Port)
	lost            func(sa.Message) bool
	rewrite         func(*Header)
	sent            []sa.MAD
}

// Connect attaches a free adapter slot of the guest to the simulator's node with the given name, until the test ends.
// The guest does not see the adapter until Plug is called.
func (m *Machine) Connect(tb testing.TB, fabric *lab.Fabric, name string) *Adapter {
	tb.Helper()
	node, err := ibsim.Attach(fabric.Socket, name)
	must(tb, err)
	a := &Adapter{tb: tb, machine: m, fabric: fabric, node: node, smpReplies: make(chan ibsim.Packet, 1)}
	a.tables.transfers = map[uint64]*transfer{}
	for !m.wire.adapters[a.slot].CompareAndSwap(nil, a) {
		a.slot++
		if a.slot == slots {
			tb.Fatalf("the guest has only %d slots", slots)
		}
	}
	a.Name = fmt.Sprint("sim", a.slot)

	var running sync.WaitGroup
	done := make(chan struct{})
	running.Go(a.receive)
	running.Go(func() { a.mirror(done) })
	tb.Cleanup(func() {
		close(done)
		m.wire.adapters[a.slot].Store(nil)
		node.Close()
		running.Wait()
	})
	tb.Cleanup(func() {
		a.ending.Store(true)
		a.Override(nil)
		a.Unplug()
	})
	return a
}

// Plug adds the device to the guest, as loading its driver would. It waits until the kernel modules that use RDMA
// devices, such as ib_ipoib, have set the device up.
func (a *Adapter) Plug() { a.setPlugged(true, "plugged") }

// Unplug removes the device, and waits until it is gone.
func (a *Adapter) Unplug() { a.setPlugged(false, "unplugged") }

func (a *Adapter) setPlugged(plugged bool, done string) {
	a.tb.Helper()
	seen := len(a.machine.Console())
	changed := false
	must(a.tb, a.update(func() {
		changed = a.plugged != plugged
		a.plugged = plugged
	}))
	lab.Eventually(a.tb, a.Name+" to be "+done, func() bool {
		return !changed || strings.Contains(a.machine.Console()[seen:], a.Name+": "+done)
	})
}

// Override sets a function that edits the port's state each time that it is copied from the simulator to the guest.
// Passing nil removes the function.
func (a *Adapter) Override(change func(*Port)) {
	a.tb.Helper()
	must(a.tb, a.update(func() { a.override = change }))
}

// Lose makes the adapter drop each request to the SA for which match returns true. Passing nil stops the dropping.
func (a *Adapter) Lose(match func(sa.Message) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lost = match
}

// Rewrite sets a function that edits the header of each datagram that the port sends to other hosts. Passing nil
// removes the function.
func (a *Adapter) Rewrite(change func(*Header)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rewrite = change
}

// StallSends makes the adapter withhold the completion of every packet on its existing UD queue pairs, so that IPoIB's
// send queues fill up. MADs still flow. An interface sends again once it has been taken down and up.
func (a *Adapter) StallSends() {
	a.tb.Helper()
	must(a.tb, a.update(func() { a.stalls++ }))
}

// CutTables makes the adapter pass on only the given number of segments of each table from the SA, and drop the
// rest. The number 0 lets whole tables through again.
func (a *Adapter) CutTables(segments uint32) { a.tables.limit.Store(segments) }

// Reregister raises the client-reregister event on every adapter. With that event, a new subnet manager asks hosts to
// join their groups again. OpenSM does ask for it, but the simulator does not pass that on.
func (m *Machine) Reregister(tb testing.TB) {
	tb.Helper()
	for a := range m.wire.connected {
		must(tb, a.update(func() { a.reregistrations++ }))
	}
}

// Sent returns the SA requests that the guest has sent through the port so far, including those of the guest's kernel
// and those that Lose has dropped.
func (a *Adapter) Sent() []sa.MAD {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.sent)
}

func (a *Adapter) currentPort() Port {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.port
}

func (a *Adapter) mirror(done <-chan struct{}) {
	for tick := time.Tick(mirrorInterval); ; {
		select {
		case <-done:
			return
		case <-tick:
			if a.update(func() {}) != nil {
				return // the simulator or the guest is gone, which the test will notice
			}
		}
	}
}

// update calls change with a.mu held. It then reads the port's state from the simulator, and sends it to the guest if
// it has changed.
func (a *Adapter) update(change func()) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	info, err := a.node.PortInfo()
	if err != nil {
		return err
	}
	pkeys, err := a.node.PKeys()
	if err != nil {
		return err
	}
	port := Port{
		GID:             info.GID,
		PKeys:           [32]sa.PKey(pkeys),
		LID:             info.LID,
		SMLID:           info.SMLID,
		State:           info.State,
		PhysState:       info.PhysState,
		Width:           widthCodes[info.Link.Width],
		Speed:           speedCodes[info.Link.Speed],
		MTU:             mtu2048,
		Plugged:         a.plugged,
		Reregistrations: a.reregistrations,
		Stalls:          a.stalls,
	}
	if a.override != nil {
		a.override(&port)
	}
	if port == a.port {
		return nil
	}
	a.port = port
	return a.machine.wire.sendPort(a.slot, &port)
}
