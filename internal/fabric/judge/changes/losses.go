package changes

import (
	"cmp"
	"slices"
	"time"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// RecentFor is how long a loss or a change is news.
const RecentFor = 24 * time.Hour

const maxLosses = 50_000 // a subnet has fewer LIDs

// A Loss is something that a History saw go, and that has not come back. Its JSON
// is a stored format.
type Loss struct {
	Kind  LossKind  `json:"kind"`
	GUID  string    `json:"guid,omitzero"`
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
	With  string    `json:"with,omitzero"` // the switch that went first, and took the rest along

	// A port has these: its host, unless the name is in doubt, and where it was cabled.
	Host       string `json:"host,omitzero"`
	Switch     string `json:"switch,omitzero"`
	SwitchGUID string `json:"switch_guid,omitzero"`
	SwitchPort int    `json:"switch_port,omitzero"`
	WasJoined  bool   `json:"was_joined,omitzero"` // it was in some group
}

// A LossKind says what was lost.
type LossKind string

// The kinds of Loss.
const (
	LostPort    LossKind = "port"
	LostSwitch  LossKind = "switch"
	LostManager LossKind = "subnet_manager"
	LostGroup   LossKind = "group" // it is gone, or the viewpoint has lost its P_Key; the Name is that P_Key
)

// Recent returns the losses of one kind from the last day. Older ones are no
// longer findings, since they may be meant. They still tell where a host was.
func Recent(losses []Loss, kind LossKind, now time.Time) []Loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l Loss) bool { return l.Kind != kind || now.Sub(l.Since) >= RecentFor })
}

// An Outage is a switch that is gone, with the hosts' ports that are gone with it.
type Outage struct {
	Switch string
	Ports  []Loss
}

// Outages returns one for all the switches that went together in the last day.
func Outages(losses []Loss, now time.Time) (outages []Outage) {
	ports := map[string][]Loss{}
	for _, port := range Recent(losses, LostPort, now) {
		ports[port.With] = append(ports[port.With], port)
	}
	told := map[string]bool{}
	for _, lost := range Recent(losses, LostSwitch, now) {
		if !told[lost.With] {
			told[lost.With], outages = true, append(outages, Outage{lost.Name, ports[lost.With]})
		}
	}
	return outages
}

// losses returns what is gone in the later snapshot.
func (c *comparison) losses() (losses []Loss) {
	for _, d := range c.drafts {
		if d.Kind != SwitchGone && d.Kind != PortGone {
			continue
		}
		for _, end := range d.switches {
			losses = append(losses, Loss{Kind: LostSwitch, GUID: end.NodeGUID.String(), Name: c.label(end), With: d.Switch})
		}
		for _, port := range d.ports {
			losses = append(losses, c.lossOf(port, d.Switch))
		}
	}
	for _, m := range c.before.Managers {
		if c.after.Master() != nil && m.Works() && !c.after.hasWorking(m.GUID) && !c.after.mayHide(m) {
			losses = append(losses, Loss{Kind: LostManager, GUID: m.GUID.String(), Name: c.nodeOf(m)})
		}
	}
	for _, pkey := range c.pkeys {
		if c.groupIsLost(pkey) {
			losses = append(losses, Loss{Kind: LostGroup, Name: pkey.String()})
		}
	}
	for i := range losses {
		losses[i].Since = c.after.Taken
	}
	return losses
}

// groupIsLost passes over a group that ended because its last hosts were powered off.
func (c *comparison) groupIsLost(pkey sa.PKey) bool {
	now, known := c.after.groups[pkey]
	outOfView := c.before.From.IsIn(pkey) && !c.after.From.IsIn(pkey)
	return c.before.groups[pkey] != nil && (known && now == nil || outOfView) &&
		slices.ContainsFunc(c.stayed, func(port *subnet.Port) bool { return c.before.standing(pkey, port.GUID).joined == subnet.Yes })
}

// LostPorts returns the ports that only the earlier of two snapshots has.
func LostPorts(before, after *subnet.Model) (losses []Loss) {
	c := &comparison{before: newSight(before), after: emptySight(after)}
	for _, port := range before.All().Ports {
		if after.Port(port.GUID) == nil {
			losses = append(losses, c.lossOf(port, ""))
		}
	}
	return losses
}

func (c *comparison) lossOf(port *subnet.Port, with string) Loss {
	l := Loss{Kind: LostPort, GUID: port.GUID.String(), Name: c.name(port), With: with, Host: c.before.HostName(port)}
	for pkey := range c.before.standings {
		l.WasJoined = l.WasJoined || c.before.standing(pkey, port.GUID).joined == subnet.Yes
	}
	if peer := port.Peer; peer.NodeGUID != 0 {
		l.Switch, l.SwitchGUID, l.SwitchPort = c.label(peer), peer.NodeGUID.String(), peer.Number
	}
	return l
}

// stillLost drops the repeats, and what a snapshot has. An adapter or a switch that
// was replaced has another GUID, so it is also known by its name.
func stillLost(losses []Loss, now *subnet.Model) []Loss {
	if len(losses) == 0 {
		return nil
	}
	type key struct {
		kind LossKind
		word string
	}
	skip := map[key]bool{}
	for _, port := range now.Ports {
		skip[key{LostPort, port.GUID.String()}], skip[key{LostPort, portName(now.Label(port.Node, port.NodeGUID), port)}] = true, true
	}
	for _, d := range now.Devices {
		skip[key{LostSwitch, d.NodeGUID.String()}], skip[key{LostSwitch, now.Label(d.Node, d.NodeGUID)}] = true, true
	}
	for _, m := range now.Managers {
		skip[key{LostManager, m.GUID.String()}] = m.Works()
	}
	for _, p := range now.Partitions {
		skip[key{LostGroup, p.PKey.String()}] = p.Group != nil
	}
	losses = slices.DeleteFunc(losses, func(l Loss) bool {
		id := key{l.Kind, cmp.Or(l.GUID, l.Name)}
		drop := skip[id] || skip[key{l.Kind, l.Name}]
		skip[id] = true
		return drop
	})
	return losses[max(0, len(losses)-maxLosses):]
}
