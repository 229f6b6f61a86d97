package fabric

import (
	"fmt"
	"slices"

	"ipoib-agent/agent"
	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/plan/admission"
	"ipoib-agent/internal/plan/topology"
	"ipoib-agent/internal/text"
	"ipoib-agent/sa"
)

const mostNamed = 6 // of a list in a message

// A Difference is one thing that a subnet manager would change if it started with the file.
type Difference struct {
	PKey    string   `json:"pkey"`
	Kind    string   `json:"kind"`
	Message string   `json:"message"`
	GUIDs   []string `json:"guids,omitempty"` // the ports concerned
}

// A comparison sets one live partition beside its rules.
type comparison struct {
	*survey
	live  *partition
	rules *partitions.Partition
	found []Difference
}

func (c *comparison) addf(kind string, guids []sa.GUID, format string, args ...any) {
	d := Difference{PKey: c.live.pkey.String(), Kind: kind, Message: fmt.Sprintf(format, args...)}
	for _, guid := range guids {
		d.GUIDs = append(d.GUIDs, guid.String())
	}
	c.found = append(c.found, d)
}

func (s *survey) differences() []Difference {
	for _, warning := range s.File.Warnings {
		s.notef(agent.OK, "%s", text.Clean(warning.Error()))
	}
	rules := map[sa.PKey]*partitions.Partition{}
	var unseen []string
	found := []Difference{}
	for _, p := range s.File.Partitions {
		rules[p.PKey] = p
		if s.PKey != 0 || p.PKey == sa.DefaultPKey || s.from.isIn(p.PKey) {
			continue
		}
		if p.Roster(0).Of(s.from.port.GID.GUID()) == partitions.NotMember {
			unseen = append(unseen, p.PKey.String()+s.fullMemberOf(p))
		} else {
			found = append(found, Difference{PKey: p.PKey.String(), Kind: "partition_missing",
				Message: "the file puts this port in the partition, but the subnet manager has not"})
		}
	}
	for _, live := range s.partitions {
		c := &comparison{survey: s, live: live, rules: rules[live.pkey]}
		c.compare()
		found = append(found, c.found...)
	}
	if len(unseen) > 0 {
		s.notef(agent.Warning, "the file has %s that this port is not in, and so cannot see. Run this on a full member of %s",
			text.Count(len(unseen), "partition", "partitions"), text.List(unseen, mostNamed))
	}
	return found
}

// fullMemberOf names a host from which a partition can be seen, if one is known.
func (s *survey) fullMemberOf(p *partitions.Partition) string {
	if s.subnet == nil {
		return ""
	}
	roster := p.Roster(0)
	for _, guid := range p.GUIDs() {
		if port := s.subnet.Port(guid); port != nil && hostOf(port.Node) != "" && roster.Of(guid) == partitions.Full {
			return " (such as " + hostOf(port.Node) + ")"
		}
	}
	return ""
}

func (c *comparison) compare() {
	if c.rules == nil {
		c.addf("partition_not_in_file", nil, "the file has no rule for this partition, so a subnet manager that reads it removes the partition")
		return
	}
	if c.live.knowsGroup {
		c.compareGroup()
	}
	if c.live.knowsMembers {
		c.compareMembers()
	}
}

func (c *comparison) compareGroup() {
	live, file := c.live.group, c.rules.Group
	switch {
	case live == nil && file == nil:
	case file == nil:
		c.addf("group_not_in_file", nil, "the file makes no group (it has no ipoib flag), so a host made this one, or another "+
			"file did. It ends when a subnet manager starts with this file")
	case live == nil:
		c.addf("group_missing", nil, "the file makes a group, but there is none. The subnet manager has not read this file, "+
			"or could not make the group: see its log")
	default:
		differs := func(kind, name string, live, file any) {
			if live != file {
				c.addf(kind, nil, "the group's %s is %v, but the file says %v. That takes effect when a subnet manager starts with this file", name, live, file)
			}
		}
		differs("rate", "rate", live.Rate, file.Rate)
		differs("mtu", "MTU", live.MTU, file.MTU)
		differs("qkey", "Q_Key", qkeyString(live.QKey), qkeyString(file.QKey))
		if live.SL == 0 && file.SL != 0 {
			c.notef(agent.OK, "the group of %v has SL 0, and the file says %d. OpenSM follows sl= only if it runs with QoS", c.live.pkey, file.SL)
		} else {
			differs("sl", "SL", live.SL, file.SL)
		}
	}
}

func (c *comparison) compareMembers() {
	var master sa.GUID
	if node := c.subnet.byLID[c.from.port.SMLID]; node != nil {
		master = node.portGUID
	}
	listed, absent := c.subnet.Resolve(c.rules, master)
	if file := c.rules.Group; file != nil {
		c.compareAdmission(listed, admission.Group{Rate: file.Rate, MTU: file.MTU})
	}
	self := c.from.port.GID.GUID()
	switch membership := c.rules.Roster(master).Of(self); {
	case membership == partitions.Limited && !c.live.limited:
		c.addf("membership", []sa.GUID{self}, "this port is a full member, but the file makes it a limited one. Other ports may change too: the SA does not tell")
	case membership == partitions.Full && c.live.limited:
		c.addf("membership", []sa.GUID{self}, "this port is a limited member, but the file makes it a full one")
	}
	if c.live.limited {
		return // it cannot tell a port that is missing from one that is hidden
	}
	if len(absent) > 0 && c.Nodes == "" {
		var guids []string
		for _, guid := range absent {
			guids = append(guids, guid.String())
		}
		c.addf("guid_absent", absent, "the file lists %s not on the fabric as this port sees it (down, replaced, mistyped, or virtual): %s",
			text.Count(len(absent), "GUID that is", "GUIDs that are"), text.List(guids, mostNamed))
	}
	c.addPorts("member_missing", without(listed.Ports, c.live.members.Ports), "the file puts %s in the partition, but the subnet manager has not: %s")
	c.addPorts("member_not_in_file", without(c.live.members.Ports, listed.Ports), "the file would take %s out of the partition: %s")
}

// compareAdmission finds the ports that the file's group would refuse, and the live one does not.
func (c *comparison) compareAdmission(listed admission.Members, file admission.Group) {
	refused := listed.LockedOut(file)
	if g := c.live.group; g != nil {
		refused = without(refused, listed.LockedOut(admission.Group{Rate: g.Rate, MTU: g.MTU}))
	}
	c.addPorts("locked_out", refused, "the file's rate or MTU would lock out %s: %s")
}

// addPorts adds a difference, if there are ports. The format takes their number and their hosts.
func (c *comparison) addPorts(kind string, ports []*topology.Port, format string) {
	if ports = c.shown(ports); len(ports) == 0 {
		return
	}
	var guids []sa.GUID
	for _, port := range ports {
		guids = append(guids, port.GUID)
	}
	c.addf(kind, guids, format, text.Count(len(ports), "port", "ports"), hostsOf(ports))
}

func without(ports, others []*topology.Port) []*topology.Port {
	drop := make(map[*topology.Port]bool, len(others))
	for _, port := range others {
		drop[port] = true
	}
	return slices.DeleteFunc(slices.Clone(ports), func(port *topology.Port) bool { return drop[port] })
}
