package changes

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A draft is a Change whose effects are still being gathered.
type draft struct {
	Change
	ports []*subnet.Port // the ports that the message is about
	// switches has the switch that disappeared or appeared, followed by the switches that did so with it.
	switches     []subnet.End
	pkeys        []sa.PKey
	left, joined effect
}

// An effect is a consequence of a change: some ports have left, or joined, the broadcast groups of some partitions.
type effect struct {
	ports []*subnet.Port
	pkeys []sa.PKey
}

// add records that a port has left or joined the group of a partition. All calls for one partition must come
// before those for the next. A port may be added once for each partition.
func (e *effect) add(pkey sa.PKey, port *subnet.Port) {
	e.ports = append(e.ports, port)
	if len(e.pkeys) == 0 || e.pkeys[len(e.pkeys)-1] != pkey {
		e.pkeys = append(e.pkeys, pkey)
	}
}

func (c *comparison) add(kind Kind, worse bool, ports []*subnet.Port, format string, args ...any) *draft {
	d := &draft{Change: Change{Kind: kind, Worse: worse, Message: fmt.Sprintf(format, args...)}, ports: ports}
	c.drafts = append(c.drafts, d)
	return d
}

func (c *comparison) finish(d *draft) Change {
	change := d.Change
	change.Message += c.wordEffect(d.left, "left") + c.wordEffect(d.joined, "joined")
	change.Worse = d.Worse || len(d.left.ports) > 0
	for _, pkey := range items.Distinct(slices.Concat(d.pkeys, d.left.pkeys, d.joined.pkeys)) {
		change.PKeys = append(change.PKeys, pkey.String())
	}
	change.NeedsKey = d.NeedsKey || c.needsKey(d)

	hosts := append([]string{}, d.Hosts...)
	for _, port := range items.Distinct(slices.Concat(d.ports, d.left.ports, d.joined.ports)) {
		hosts = append(hosts, subnet.HostOf(port.Node))
		change.Ports = append(change.Ports, c.entryOf(port))
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == "" })
	slices.Sort(hosts)
	change.Hosts = slices.Compact(hosts)
	return change
}

// needsKey reports whether a change could be seen only with the SA's key: whether it reveals who is in a partition of
// which the asking port is not a full member.
func (c *comparison) needsKey(d *draft) bool {
	tellsMembers := slices.Contains([]Kind{MembershipChanged, PartitionNew, PartitionGone, PortReplaced}, d.Kind)
	if !c.after.From.Keyed || !tellsMembers {
		return false
	}
	return slices.ContainsFunc(d.pkeys, func(pkey sa.PKey) bool { return !c.after.From.IsFull(pkey) })
}

func (c *comparison) wordEffect(e effect, verb string) string {
	if len(e.ports) == 0 {
		return ""
	}
	return fmt.Sprintf("; %s %s %s", c.describe(items.Distinct(e.ports)), verb, groupsOf(e.pkeys))
}

func (c *comparison) entryOf(port *subnet.Port) Port {
	entry := Port{GUID: port.GUID.String(), Node: port.Node}
	if port.Peer.NodeGUID != 0 {
		entry.Switch = c.label(port.Peer)
		entry.SwitchPort = port.Peer.Number
	}
	if old := c.replaced[port.GUID]; old != nil {
		entry.Replaces = old.GUID
	}
	return entry
}
