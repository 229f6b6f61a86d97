package memsa

import (
	"context"
	"io/fs"
	"strconv"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Host is a simulated machine on the fabric. Unlike Linux, it does not join the broadcast groups by itself.
type Host struct {
	fabric *Fabric
	ports  []*Port
	byID   map[mcast.PortID]*Port
	// interfaces has the interface with the kernel index n at position n-1.
	interfaces []host.Interface
	name       string // by default node1, node2 and so on
	changed    func()
	disturb    func(Read) error
}

// AddHost returns a machine with no adapter yet.
func (f *Fabric) AddHost() *Host { return &Host{fabric: f, byID: make(map[mcast.PortID]*Port)} }

// SetName changes the name that the host's adapters give in their descriptions.
func (h *Host) SetName(name string) {
	defer h.lock()()
	h.name = name
}

// AddPort adds an adapter with one port to the host. The port has the width and speed of link, and is a full member of
// the default partition.
func (h *Host) AddPort(link rate.Link) *Port {
	defer h.change()()
	f := h.fabric
	p := &Port{
		host: h, id: mcast.PortID{Device: "mlx5_" + strconv.Itoa(len(h.ports)), Number: 1},
		lid: uint16(firstLID + len(f.ports)), link: link, mtu: mtu2048, pkeys: []sa.PKey{sa.DefaultPKey},
	}
	p.sweep()
	h.ports, f.ports, h.byID[p.id] = append(h.ports, p), append(f.ports, p), p
	return p
}

// AddInterface gives the port an interface that is up, and returns its index.
func (p *Port) AddInterface(name string, pkey sa.PKey) int {
	h := p.host
	defer h.change()()
	h.interfaces = append(h.interfaces, host.Interface{
		Interface: mcast.Interface{Name: name, Up: true, MTU: 2044, Mode: "datagram"},
		Index:     len(h.interfaces) + 1, PKey: pkey, MGID: mcast.BroadcastMGID(pkey), GUID: p.GUID(), Port: p.id,
	})
	return len(h.interfaces)
}

// SetInterface changes an interface's MTU and mode.
func (h *Host) SetInterface(index, mtu int, mode string) {
	defer h.change()()
	h.interfaces[index-1].MTU, h.interfaces[index-1].Mode = mtu, mode
}

// IsUp reports whether an interface is administratively up.
func (h *Host) IsUp(index int, _ sa.GUID) (bool, error) {
	defer h.lock()()
	if index > len(h.interfaces) {
		return false, fs.ErrNotExist
	}
	return h.interfaces[index-1].Up, nil
}

// SetUp sets an interface administratively up or down. As in Linux, the port leaves the interface's broadcast group
// when the interface goes down.
func (h *Host) SetUp(index int, _ sa.GUID, up bool) error {
	defer h.change()()
	if index > len(h.interfaces) {
		return fs.ErrNotExist
	}
	i := &h.interfaces[index-1]
	i.Up = up
	if !up {
		h.fabric.expel(h.byID[i.Port], func(pkey sa.PKey) bool { return pkey == i.PKey })
	}
	return nil
}

// Watch calls changed once at the start, and then whenever a link, an interface or an IP address of the host changes.
// It returns when ctx ends. changed is called with the fabric locked, so it must not block.
func (h *Host) Watch(ctx context.Context, changed func()) error {
	unlock := h.change()
	h.changed = changed
	unlock()
	<-ctx.Done()
	return nil
}

func (h *Host) lock() (unlock func()) {
	h.fabric.mu.Lock()
	return h.fabric.mu.Unlock
}

// change locks the fabric for a change of the host. The function that it returns reports a link event to the callback
// of Watch, and then unlocks the fabric.
func (h *Host) change() (done func()) {
	unlock := h.lock()
	return func() {
		defer unlock()
		if h.changed != nil {
			h.changed()
		}
	}
}
