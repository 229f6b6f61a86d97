package changes

import (
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
)

// compareNames finds the ports whose node description now names a different host or adapter. It skips ports that are
// named by a node name map, since such a name does not come from the fabric.
func (c *comparison) compareNames() {
	renamed := items.Keep(slices.Concat(c.stayed, c.came), func(port *subnet.Port) bool {
		was := c.before.Port(port.GUID)
		if port.Mapped || was != nil && (was.Mapped || was.Node == port.Node) {
			return false
		}
		former := c.formerName(port.GUID)
		return former != "" && !nameTheSame(former, port.Node) && c.wants(port)
	})
	for _, batch := range c.batches(renamed) {
		var formerHosts []string
		for _, port := range batch {
			formerHosts = append(formerHosts, subnet.HostOf(c.formerName(port.GUID)))
		}
		was, is := c.formerName(batch[0].GUID), batch[0].Node
		if len(batch) > 1 {
			was, is = hostlist.Describe(formerHosts), subnet.HostsOf(batch)
		}

		var d *draft
		switch {
		case was == is:
			d = c.add(PortRenamed, false, batch, "the adapters of %s have new names, such as %s for %s",
				is, batch[0].Node, c.formerName(batch[0].GUID))
		case c.areOfOneHost(batch):
			d = c.add(PortRenamed, false, batch, "%s is now called %s", was, is)
		default:
			d = c.add(PortRenamed, false, batch, "%s are now called %s", was, is)
		}
		d.Hosts = formerHosts
	}
}

// nameTheSame reports whether two descriptions name one adapter of one host.
func nameTheSame(a, b string) bool {
	sameHost := hostlist.Key(subnet.HostOf(a)) == hostlist.Key(subnet.HostOf(b))
	return sameHost && strings.EqualFold(subnet.AdapterOf(a), subnet.AdapterOf(b))
}

// A retraining describes how the width, speed or MTU of a port's link differs between the two snapshots. worse is true
// if the link's rate or its MTU has fallen. The zero value means that nothing differs.
type retraining struct {
	words string
	worse bool
}

func (c *comparison) retrainingOf(is *subnet.Port) retraining {
	was := c.before.Port(is.GUID)
	diff, worse := compareLinks(was.Link, is.Link)
	if was.MTU != is.MTU && was.MTU != 0 && is.MTU != 0 {
		diff.note("MTU", was.MTU, is.MTU)
		worse = worse || is.MTU.Below(was.MTU)
	}
	return retraining{diff.String(), worse}
}

func compareLinks(was, is subnet.Link) (diff differences, worse bool) {
	if was.Name == "" || is.Name == "" || was.Name == is.Name {
		return nil, false
	}
	diff.note("link", was.Name, is.Name)
	return diff, is.Link.Rate().Below(was.Link.Rate())
}

// comparePortLinks finds the ports that were moved to another switch port, or whose link came up with another width,
// speed or MTU. A port that was moved off a switch that is now gone is reported as a part of that switch's loss, unless
// its width, speed or MTU changed too.
func (c *comparison) comparePortLinks() {
	var rescued, retrained []*subnet.Port
	for _, is := range c.stayed {
		if !c.before.IsSettled(is.GUID) || !c.after.IsSettled(is.GUID) {
			continue
		}
		from, to := c.before.Port(is.GUID).Peer, is.Peer
		moved := from.NodeGUID != 0 && to.NodeGUID != 0 && from.Socket() != to.Socket()
		training := c.retrainingOf(is)
		switch {
		case moved && training.words == "" && c.ofSwitch[from.NodeGUID] != nil:
			c.ofPort[is.GUID] = c.ofSwitch[from.NodeGUID]
			rescued = append(rescued, is)
		case moved:
			c.addMovedPort(is, from, training)
		case training.words != "":
			retrained = append(retrained, is)
		}
	}
	for _, ports := range items.GroupBy(rescued, func(port *subnet.Port) *draft { return c.ofPort[port.GUID] }) {
		c.ofPort[ports[0].GUID].Message += "; " + c.describe(ports) + " moved to another switch"
	}
	for _, alike := range items.GroupBy(retrained, c.retrainingOf) {
		for _, batch := range c.batches(alike) {
			c.addRetrained(batch)
		}
	}
}

func (c *comparison) addMovedPort(port *subnet.Port, from subnet.End, training retraining) {
	d := c.add(PortMoved, training.worse, []*subnet.Port{port}, "%s has moved from %s to %s",
		c.name(port), c.socket(from), c.socket(port.Peer))
	if training.words != "" {
		d.Message += ", and changed its " + training.words
	}
	c.ofPort[port.GUID] = d
}

func (c *comparison) addRetrained(batch []*subnet.Port) {
	subject := c.subject(batch)
	if place := c.where("at", batch); place != "" {
		subject += "," + place + ","
	}
	training := c.retrainingOf(batch[0])
	d := c.add(LinkChanged, training.worse, batch, "%s changed %s %s",
		subject, agree(batch, "its", "their"), training.words)
	for _, port := range batch {
		c.ofPort[port.GUID] = d
	}
}
