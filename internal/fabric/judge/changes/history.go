package changes

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
)

// A History remembers the last known value of each fact. A change that a gap hid is
// reported once, when it can be seen again. The zero History is ready.
type History struct {
	Losses []Loss // the oldest first
	known  *sight
}

// Next returns what has changed. After ErrOtherFabric, the series goes on from this snapshot.
func (h *History) Next(now *subnet.Model) ([]Change, error) {
	before, after := h.known, newSight(now)
	h.known = after
	if before == nil {
		h.Losses = stillLost(h.Losses, now)
		return nil, nil
	}
	before.lost = map[string]bool{}
	for _, l := range h.Losses {
		before.lost[l.GUID] = true
	}
	c, err := compare(before, after, Filter{})
	if err != nil {
		h.Losses = nil
		return nil, err
	}
	h.known, h.Losses = c.carry(), stillLost(slices.Concat(h.Losses, c.losses()), now)
	changes := c.changes()
	for i := range changes {
		changes[i].Time = now.Taken
	}
	return changes, nil
}

// carry returns the later sight, completed with what only the earlier one has.
func (c *comparison) carry() *sight {
	before, after := c.before, c.after
	s := emptySight(subnet.NewModel(&subnet.Snapshot{
		From: after.From, Ports: c.carryPorts(), Devices: c.carryDevices(), Cables: c.carryCables(), Managers: c.carryManagers(),
	}))
	s.allPorts, s.allDevices, s.allCables = before.allPorts || after.allPorts, before.allDevices || after.allDevices, before.allCables || after.allCables
	for _, pkey := range c.pkeys {
		for _, source := range []*sight{before, after} {
			if group, known := source.groups[pkey]; known {
				s.groups[pkey] = group
			}
		}
		s.standings[pkey] = make([]standing, len(s.Ports))
		for i, port := range s.Ports {
			was, is := before.standing(pkey, port.GUID), after.standing(pkey, port.GUID)
			s.standings[pkey][i] = carryStanding(was, is)
			s.oldJoins = s.oldJoins || was.joined == subnet.Yes && is.joined == subnet.Unknown && (before.oldJoins || c.ofMaster != nil)
		}
	}
	return s
}

func carryStanding(was, is standing) standing {
	if t := turnOf(was, is); t == added || t == removed {
		return is
	}
	return standing{cmp.Or(is.member, was.member), cmp.Or(is.full, was.full), cmp.Or(is.joined, was.joined)}
}

func (c *comparison) carryPorts() []*subnet.Port {
	ports := slices.Clone(c.after.Ports)
	for i, is := range ports {
		if was := c.before.Port(is.GUID); was != nil && (is.Link == subnet.Link{} || is.MTU == 0 || is.Peer == subnet.End{}) {
			port := *is
			port.Link, port.MTU, port.Peer = cmp.Or(is.Link, was.Link), cmp.Or(is.MTU, was.MTU), cmp.Or(is.Peer, was.Peer)
			ports[i] = &port
		}
	}
	for _, was := range c.before.Ports {
		if !c.after.allPorts && c.after.Port(was.GUID) == nil {
			ports = append(ports, was)
		}
	}
	return ports
}

func (c *comparison) carryDevices() []subnet.Device {
	devices := slices.Clone(c.after.Devices)
	for _, was := range c.before.Devices {
		if !c.after.allDevices && c.after.Device(was.NodeGUID) == nil {
			devices = append(devices, was)
		}
	}
	return devices
}

func (c *comparison) carryCables() (cables []subnet.Cable) {
	was := subnet.WiringOf(c.before.Cables)
	for _, cable := range c.after.Cables {
		if old, found := was.Find(cable); found {
			cable.Link = cmp.Or(cable.Link, old.Link)
		}
		if cable.B.NodeGUID != 0 {
			cables = append(cables, cable)
		}
	}
	is := subnet.WiringOf(cables)
	mayHide := func(e subnet.End) bool {
		_, taken := is[e.Socket()]
		return !c.after.allCables && !taken && (!c.after.allDevices || c.after.Device(e.NodeGUID) != nil)
	}
	for _, old := range c.before.Cables {
		if mayHide(old.A) && mayHide(old.B) {
			cables = append(cables, old)
		}
	}
	return cables
}

func (c *comparison) carryManagers() []subnet.Manager {
	if c.after.Master() == nil {
		return c.before.Managers
	}
	managers := slices.Clone(c.after.Managers)
	for _, was := range c.before.Managers {
		if was.State != subnet.Master && c.after.mayHide(was) && !c.after.hasWorking(was.GUID) {
			managers = append(managers, was)
		}
	}
	return managers
}
