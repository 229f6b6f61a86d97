package changes

import (
	"cmp"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// losses returns a Loss for each switch, port, subnet manager and broadcast group that is gone in the later snapshot.
func (c *comparison) losses() []Loss {
	var losses []Loss
	uplinks := c.uplinksOfGoneSwitches()
	for _, d := range c.drafts {
		if d.Kind != SwitchGone && d.Kind != PortGone {
			continue
		}
		for _, end := range d.switches {
			loss := Loss{Kind: LostSwitch, GUID: end.NodeGUID.String(), Name: c.label(end), With: d.Switch}
			c.notePlace(&loss, uplinks[end.NodeGUID])
			losses = append(losses, loss)
		}
		for _, port := range d.ports {
			loss := c.lossOf(port)
			loss.With = d.Switch
			losses = append(losses, loss)
		}
	}
	for _, m := range managersOnlyIn(c.before, c.after) {
		losses = append(losses, Loss{Kind: LostManager, GUID: m.GUID.String(), Name: c.nodeOf(m)})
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

// uplinksOfGoneSwitches returns, for each switch that is gone, one port of a remaining
// switch to which it was cabled.
func (c *comparison) uplinksOfGoneSwitches() map[sa.GUID]subnet.End {
	uplinks := map[sa.GUID]subnet.End{}
	note := func(near, far subnet.End) {
		if c.ofSwitch[near.NodeGUID] != nil && c.deviceStayed(far) {
			uplinks[near.NodeGUID] = far
		}
	}
	for _, cable := range c.before.Cables {
		note(cable.A, cable.B)
		note(cable.B, cable.A)
	}
	return uplinks
}

// groupIsLost reports whether a partition's broadcast group counts as lost: it was there before, and now it is gone or
// the asking port has left the partition. At least one port that had joined must still be on the fabric, so a group
// that vanished because its last hosts were powered off does not count.
func (c *comparison) groupIsLost(pkey sa.PKey) bool {
	_, hadGroup := c.before.Group(pkey)
	_, hasGroup := c.after.Group(pkey)
	if hadGroup != subnet.Yes || hasGroup != subnet.No && !c.wentOutOfView(pkey) {
		return false
	}
	return slices.ContainsFunc(c.stayedIn(pkey), func(port *subnet.Port) bool {
		return c.before.Standing(port.GUID, pkey).Joined == subnet.Yes
	})
}

// lossOf returns the Loss for a port that is gone, with the name, memberships and cable that it had in the earlier
// snapshot.
func (c *comparison) lossOf(port *subnet.Port) Loss {
	loss := Loss{
		Kind:        LostPort,
		GUID:        port.GUID.String(),
		Name:        c.name(port),
		Host:        c.before.HostName(port),
		Node:        port.Node,
		Memberships: membershipsOf(c.before, port.GUID),
	}
	c.notePlace(&loss, port.Peer)
	return loss
}

func (c *comparison) notePlace(loss *Loss, at subnet.End) {
	if at.NodeGUID != 0 {
		loss.Switch = c.label(at)
		loss.SwitchGUID = at.NodeGUID.String()
		loss.SwitchPort = at.Number
	}
}

// stillLost returns the given losses without duplicates, without those that are 30 days old, and without those whose
// port, switch, subnet manager or group is back or has been replaced. Above maxLosses, it drops the oldest.
func (c *comparison) stillLost(losses []Loss) []Loss {
	if len(losses) == 0 {
		return nil
	}
	type identity struct {
		kind LossKind
		word string
	}
	seen := map[identity]bool{}
	spares := c.findSpares()
	losses = items.Keep(losses, func(l Loss) bool {
		id := identity{l.Kind, cmp.Or(l.GUID, l.Name)}
		if seen[id] || c.after.Taken.Sub(l.Since) >= rememberFor || c.isBack(&l) || spares.replace(&l) {
			return false
		}
		seen[id] = true
		return true
	})
	return losses[max(0, len(losses)-maxLosses):]
}

func (c *comparison) isBack(l *Loss) bool {
	guid := ipoib.GUIDOf(l.GUID)
	switch l.Kind {
	case LostPort:
		return c.after.Port(guid) != nil && c.after.IsSettled(guid)
	case LostSwitch:
		return c.after.Device(guid) != nil
	case LostManager:
		return c.after.HasManager(guid)
	case LostGroup:
		return slices.ContainsFunc(c.after.OwnPKeys(), func(pkey sa.PKey) bool {
			_, hasGroup := c.after.Group(pkey)
			return hasGroup == subnet.Yes && pkey.String() == l.Name
		})
	}
	return false
}

// spares are the ports and switches that may be replacements for lost ones, because they have just been installed or
// have just got their names. A replacement has a new GUID, so it is matched with a loss by where it is cabled or by
// its name.
type spares struct {
	predecessors map[string]bool        // the GUIDs of the old ports that new ports have replaced
	portNames    map[string]bool        // the names of the new ports, in the form of portKey
	switchNames  map[string]bool        // the names of the new switches, unless they are factory descriptions
	uplinks      map[subnet.Socket]bool // the switch ports to which a new switch is cabled
}

func (c *comparison) findSpares() spares {
	s := spares{
		predecessors: map[string]bool{},
		portNames:    map[string]bool{},
		switchNames:  map[string]bool{},
		uplinks:      map[subnet.Socket]bool{},
	}
	for _, old := range c.replaced {
		s.predecessors[old.GUID] = true
	}
	for _, port := range slices.Concat(c.came, c.stayed) {
		// Only a port that gets its first name can be a replacement for a lost port. A port that is merely renamed is
		// not.
		if host := c.after.HostName(port); host != "" && c.formerName(port.GUID) == "" {
			s.portNames[portKey(host, c.name(port))] = true
		}
	}

	isNew := func(e subnet.End) bool {
		return c.after.Device(e.NodeGUID) != nil && c.before.Device(e.NodeGUID) == nil && c.missed.of(e.NodeGUID) == nil
	}
	for _, d := range c.after.Devices {
		// Match a new switch by its name only if an administrator chose that name, which is then one word. A factory
		// description has several words, and is the same for many switches.
		if d.Kind == subnet.Switch && isNew(d.End) && hostlist.IsName(d.Node) {
			s.switchNames[c.after.Label(d.Node, d.NodeGUID)] = true
		}
	}
	for socket, cable := range subnet.WiringOf(c.after.Cables) {
		if isNew(cable.B) {
			s.uplinks[socket] = true
		}
	}
	return s
}

// portKey normalises a port's name, such as "GPU01.example.com mlx5_0", by replacing the host at its start with the
// host's hostlist.Key. Different spellings of one host's name then give the same key.
func portKey(host, name string) string {
	return hostlist.Key(host) + strings.TrimPrefix(name, host)
}

func (s spares) replace(l *Loss) bool {
	switch l.Kind {
	case LostPort:
		return s.predecessors[l.GUID] || l.Host != "" && s.portNames[portKey(l.Host, l.Name)]
	case LostSwitch:
		return s.uplinks[l.socket()] || s.switchNames[l.Name]
	}
	return false
}
