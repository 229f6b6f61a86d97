package changes

import (
	"fmt"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// A predecessor is the port that was on a switch port before a new port came there.
type predecessor struct {
	Loss
	// port is nil if the old port had left the fabric before the earlier snapshot was taken.
	port *subnet.Port
}

// findPredecessors fills c.replaced. It pairs each new port with the port that was cabled to the same switch port
// before and has left the fabric, if there is one. A port that was lost earlier and has come back replaces none.
func (c *comparison) findPredecessors() {
	c.replaced = map[sa.GUID]*predecessor{}
	vacated := map[subnet.Socket]*subnet.Port{}
	for _, port := range c.left {
		vacated[port.Peer.Socket()] = port
	}
	for _, port := range c.came {
		if port.Peer.NodeGUID == 0 || c.missed.of(port.GUID) != nil {
			continue
		}
		if old := vacated[port.Peer.Socket()]; old != nil {
			c.replaced[port.GUID] = &predecessor{Loss: c.lossOf(old), port: old}
		} else if loss := c.missed.portAt(port.Peer); loss != nil && c.after.Port(ipoib.GUIDOf(loss.GUID)) == nil {
			c.replaced[port.GUID] = &predecessor{Loss: *loss}
		}
	}
}

// addReplacements adds a change for the ports that have replaced others, and says how their memberships differ.
// Partitions list their members by GUID, so a new adapter is in none of the partitions that listed the old
// adapter.
func (c *comparison) addReplacements() {
	successors := items.Keep(c.came, func(port *subnet.Port) bool {
		old := c.replaced[port.GUID]
		return old != nil && (c.wants(port) || old.port != nil && c.wants(old.port))
	})
	turns := map[*subnet.Port][]membershipChange{}
	for _, port := range successors {
		turns[port] = c.changesSince(c.replaced[port.GUID].Memberships, port)
	}
	for _, alike := range items.GroupBy(successors, func(port *subnet.Port) string { return fmt.Sprint(turns[port]) }) {
		for _, batch := range c.batches(alike) {
			d := c.add(PortReplaced, false, batch, "%s", c.wordReplacement(batch))
			for _, port := range batch {
				d.Hosts = append(d.Hosts, c.replaced[port.GUID].Host)
			}
			d.addDifferences(turns[batch[0]])
		}
	}
}

// addDifferences appends to a change's message how the memberships of its new ports differ from those of the ports
// that they replaced.
func (d *draft) addDifferences(all []membershipChange) {
	for _, same := range items.GroupBy(all, func(m membershipChange) turn { return m.turn }) {
		var pkeys []sa.PKey
		for _, m := range same {
			pkeys = append(pkeys, m.pkey)
		}
		pronoun := agree(d.ports, "it", "they")
		d.Message += fmt.Sprintf(", and %s %s %s", pronoun, same[0].words, list(pkeys, sa.PKey.String))
		d.Worse = d.Worse || same[0].worse
		d.pkeys = append(d.pkeys, pkeys...)
	}
}

func (c *comparison) wordReplacement(batch []*subnet.Port) string {
	if len(batch) > 1 {
		return c.subject(batch) + " were replaced" + c.where("at", batch)
	}
	port := batch[0]
	old := c.replaced[port.GUID]
	by := ""
	if subnet.HostOf(port.Node) != "" && c.name(port) != old.Name {
		by = " by " + c.name(port)
	}
	return fmt.Sprintf("%s was replaced%s%s: its GUID was %s and is %v",
		old.Name, by, c.where("at", batch), old.GUID, port.GUID)
}
