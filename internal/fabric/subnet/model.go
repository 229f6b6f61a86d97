package subnet

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Model answers questions about a Snapshot, such as whether a port is in a partition. The snapshot must not change
// while the model is in use. A Model is safe for concurrent use.
type Model struct {
	*Snapshot
	view

	all         PortSet
	positions   map[sa.GUID]int     // each port's index in all.Ports
	devices     map[sa.GUID]*Device // each device, under both its port GUID and its node GUID
	portsByLink map[rate.Link]int

	stored map[sa.PKey]*Partition

	// The fields below are computed when they are first needed.
	byTable    func() map[sa.PKey][]*Port // for each P_Key, the ports that have it in their P_Key table
	partitions sync.Map                   // caches a *partition for each P_Key
	byHost     func() map[string][]*Port
	byMachine  func() map[Machine][]*Port
	shared     func() map[string]bool
}

// NewModel returns the model of a snapshot.
func NewModel(s *Snapshot) *Model {
	m := &Model{
		Snapshot:    s,
		all:         newPortSet(slices.SortedFunc(slices.Values(s.Ports), slowestFirst)),
		positions:   make(map[sa.GUID]int, len(s.Ports)),
		devices:     make(map[sa.GUID]*Device, len(s.Devices)),
		portsByLink: map[rate.Link]int{},
		stored:      map[sa.PKey]*Partition{},
	}
	m.byHost = sync.OnceValue(m.indexHosts)
	m.byMachine = sync.OnceValue(m.indexMachines)
	m.shared = sync.OnceValue(m.findShared)
	m.byTable = sync.OnceValue(m.indexTables)
	for i, port := range m.all.Ports {
		m.positions[port.GUID] = i
		m.portsByLink[port.Link.Link]++
	}
	for i, d := range s.Devices {
		m.devices[d.NodeGUID] = &s.Devices[i]
		m.devices[d.GUID] = &s.Devices[i]
	}
	for _, p := range slices.Concat(s.Partitions, s.Foreign) {
		m.stored[p.PKey] = p
	}
	m.readGaps()
	return m
}

func slowestFirst(a, b *Port) int {
	if d := a.Link.Rate.Rank() - b.Link.Rate.Rank(); d != 0 {
		return d
	}
	return cmp.Or(strings.Compare(a.Node, b.Node), cmp.Compare(a.NodeGUID, b.NodeGUID), a.Number-b.Number)
}

// All returns every adapter port.
func (m *Model) All() PortSet { return m.all }

// Port returns the adapter port with the given port GUID, or nil if the snapshot has none.
func (m *Model) Port(guid sa.GUID) *Port {
	if i, ok := m.positions[guid]; ok {
		return m.all.Ports[i]
	}
	return nil
}

// Device returns the Device whose port GUID or node GUID is guid, or nil if the snapshot has none.
func (m *Model) Device(guid sa.GUID) *Device { return m.devices[guid] }

// MulticastCapacity returns how many multicast LIDs fit in the smallest multicast forwarding table of any switch, or 0
// if that is not known. Like OpenSM, it ignores a switch whose capacity is 0.
func (m *Model) MulticastCapacity() int {
	if m.has(HiddenSwitches) {
		return 0
	}
	least := 0
	for _, d := range m.Devices {
		if d.MulticastLIDs != 0 && (least == 0 || d.MulticastLIDs < least) {
			least = d.MulticastLIDs
		}
	}
	return least
}

// Select returns the adapter ports that have the given port GUIDs. absent has, sorted, the GUIDs that belong to neither
// an adapter port nor a Device such as a switch. So a Device's GUID is in neither result. A repeated GUID counts once.
func (m *Model) Select(guids []sa.GUID) (found PortSet, absent []sa.GUID) {
	var positions []int
	for _, guid := range guids {
		if i, ok := m.positions[guid]; ok {
			positions = append(positions, i)
		} else if m.devices[guid] == nil {
			absent = append(absent, guid)
		}
	}
	slices.Sort(absent)
	slices.Sort(positions)
	ports := make([]*Port, 0, len(positions))
	for _, i := range slices.Compact(positions) {
		ports = append(ports, m.all.Ports[i])
	}
	return newPortSet(ports), slices.Compact(absent)
}
