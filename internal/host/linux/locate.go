package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"sync"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A locator finds the port of each IPoIB interface in one scan. An interface's name does not tell its port, so the
// locator compares bus devices and GUIDs. The kernel caches each GID table, so reading one costs no call to firmware.
type locator struct {
	host     *Host
	onParent map[string][]device
	watched  map[string]bool
	ports    []mcast.PortID                    // the watched ports
	byGUID   func() map[sa.GUID][]mcast.PortID // the watched ports by their own GUID; read only if needed
	byAlias  func() map[sa.GUID]mcast.PortID   // the watched ports by each GUID in their GID tables; read only if needed
}

func newLocator(h *Host, devices []device) *locator {
	l := &locator{host: h, onParent: make(map[string][]device), watched: make(map[string]bool)}
	// mlx5 shows a multi-plane adapter as two RDMA devices: the ordinary one, and one with a port per plane. Sorting
	// by port count puts the ordinary one first, so it gets the interface even if isPlane cannot read cap_mask.
	byPorts := func(a, b device) int { return len(a.ports) - len(b.ports) }
	for _, d := range slices.SortedStableFunc(slices.Values(devices), byPorts) {
		if d.parent != "" {
			l.onParent[d.parent] = append(l.onParent[d.parent], d)
		}
		if d.watched {
			l.watched[d.name] = true
			l.ports = append(l.ports, d.ports...)
		}
	}
	l.byGUID = sync.OnceValue(l.readGUIDs)
	l.byAlias = sync.OnceValue(l.readAliases)
	return l
}

// locate sets each interface's Port, where that can be found.
func (l *locator) locate(all []*netdev) {
	var wg sync.WaitGroup
	var others []*netdev
	onDevice := make(map[int]*netdev)
	for _, d := range all {
		if l.onParent[d.parent] == nil {
			others = append(others, d)
			continue
		}
		if d.Index != 0 {
			onDevice[d.Index] = d
		}
		wg.Go(func() { l.locateOnDevice(d) })
	}
	wg.Wait()
	for _, d := range others {
		wg.Go(func() { l.locateByGUID(d, onDevice[d.lowerIndex]) })
	}
	wg.Wait()
}

// locateOnDevice sets the Port of an interface to one of the ports on the interface's bus device. If that adapter is
// watched, it prefers the port whose GID table has the interface's GUID, and marks the interface as unreadable if the
// GUID is known to be missing from the table.
func (l *locator) locateOnDevice(d *netdev) {
	devices := l.onParent[d.parent]
	watched := slices.ContainsFunc(devices, func(dev device) bool { return dev.watched })
	var candidates []mcast.PortID
	for _, dev := range devices {
		isPlanes := watched && len(devices) > 1 && len(dev.ports) > 0 && l.host.isPlane(dev.ports[0])
		if !isPlanes {
			candidates = append(candidates, dev.ports...)
		}
	}
	if len(candidates) == 0 {
		return
	}
	likely := candidates[0]
	if n := slices.IndexFunc(candidates, func(id mcast.PortID) bool { return id.Number == d.portNumber }); n >= 0 {
		likely = candidates[n]
	}
	if !slices.Contains(candidates, d.Port) { // the last scan's port, if among them, is a better guess than likely
		d.Port = likely
	}
	if !watched || d.GUID == 0 {
		return
	}
	has, sure := l.hasGUID(likely, d.GUID)
	if has {
		d.Port = likely
	} else if id, found := l.firstWith(candidates, d.GUID); found {
		d.Port = id
	} else if sure {
		d.markForeignGUID()
	}
}

// locateByGUID sets the Port of an interface whose bus device is unknown or has no RDMA device. lower is the
// interface's parent, or nil. In a container, the parent's index belongs to the host's namespace and may match an
// unrelated interface here. So a watched port that has the interface's GUID is preferred, and lower's port is taken
// without that GUID only as a last resort.
func (l *locator) locateByGUID(d, lower *netdev) {
	var sure bool
	if lower != nil {
		has := lower.GUID == d.GUID && lower.Unreadable == "" || d.GUID == 0
		if !has && l.watched[lower.Port.Device] {
			has, sure = l.hasGUID(lower.Port, d.GUID)
		}
		if has {
			d.Port = lower.Port
			return
		}
	}
	if d.GUID == 0 {
		return
	}
	if owners := l.byGUID()[d.GUID]; len(owners) > 0 {
		carriesIP := func(id mcast.PortID) bool { return len(owners) == 1 || !l.host.isPlane(id) }
		if n := slices.IndexFunc(owners, carriesIP); n >= 0 {
			d.Port = owners[n]
		}
	} else if id, found := l.byAlias()[d.GUID]; found {
		d.Port = id
	} else if lower != nil {
		d.Port = lower.Port
		if sure {
			d.markForeignGUID()
		}
	}
}

// markForeignGUID marks an interface that is up as unreadable. It is called if the interface's GUID is not in its
// port's GID table. That GUID may be another host's, so the agent must not join a group with it. The kernel does not
// join with such a GUID either (see ipoib_dev_addr_changed_valid).
func (d *netdev) markForeignGUID() {
	if d.Up && d.Unreadable == "" {
		d.Unreadable = fmt.Sprintf("the address of %s has the GUID %s, which is not in the GID table of its port %s",
			d.Name, d.GUID, d.Port)
		d.UnreadableHint = "correct the hardware address in the interface's network settings, " +
			"or give the port that GUID as an alias"
	}
}

func (l *locator) firstWith(ports []mcast.PortID, guid sa.GUID) (mcast.PortID, bool) {
	for _, id := range ports {
		if has, _ := l.hasGUID(id, guid); has {
			return id, true
		}
	}
	return mcast.PortID{}, false
}

// hasGUID reports whether a GUID is in a port's GID table. If the GUID is not found, sure is true only if the whole
// table could be read and its first entry is not zero.
func (l *locator) hasGUID(id mcast.PortID, guid sa.GUID) (has, sure bool) {
	f := l.host.portFolder(id)
	for slot := 0; ; slot++ {
		entry := value(f, "gids/"+strconv.Itoa(slot), parseGID).GUID()
		switch {
		case f.err != nil:
			return false, slot > 0 && errors.Is(f.err, fs.ErrNotExist)
		case entry == guid:
			return true, true
		case entry == 0 && slot == 0:
			return false, false
		}
	}
}

func (l *locator) readGUIDs() map[sa.GUID][]mcast.PortID {
	guids := make([]sa.GUID, len(l.ports))
	var wg sync.WaitGroup
	for n, id := range l.ports {
		wg.Go(func() { guids[n] = value(l.host.portFolder(id), "gids/0", parseGID).GUID() })
	}
	wg.Wait()
	ports := make(map[sa.GUID][]mcast.PortID)
	for n, id := range l.ports {
		ports[guids[n]] = append(ports[guids[n]], id)
	}
	return ports
}

func (l *locator) readAliases() map[sa.GUID]mcast.PortID {
	ports := make(map[sa.GUID]mcast.PortID)
	for _, id := range slices.Backward(l.ports) { // if two ports have one alias, the first of them wins
		f := l.host.portFolder(id)
		for slot := 0; f.err == nil; slot++ {
			ports[value(f, "gids/"+strconv.Itoa(slot), parseGID).GUID()] = id
		}
	}
	return ports
}
