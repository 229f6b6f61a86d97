package audit

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

const mostNamed = 6 // of a list in a message

// A Difference is one thing that a subnet manager would change if it started with
// the file. In Report.NotCompared, it is one that it might change unseen.
type Difference struct {
	PKey    string   `json:"pkey,omitzero"` // left out if it concerns the whole file
	Kind    string   `json:"kind"`
	Message string   `json:"message"`
	GUIDs   []string `json:"guids,omitempty"` // the ports concerned
}

func (d Difference) String() string {
	if d.PKey == "" {
		return d.Message
	}
	return d.PKey + ": " + d.Message
}

// A comparison sets the fabric beside a partitions.conf.
type comparison struct {
	*auditor
	master     sa.GUID // what SELF stands for
	found      []Difference
	incomplete bool // a partition of the viewpoint could not be compared
}

func (a *auditor) compareWithFile() {
	c := &comparison{auditor: a, master: a.masterGUID()}
	for _, warning := range a.File.Warnings {
		a.notef("file_warning", finding.OK, "%s", text.Clean(warning.Error()))
	}
	if doubt := a.File.Doubt(); doubt != nil {
		c.addf(0, "file_unreliable", nil, "OpenSM may discard the file, and then runs with no partition but Default: %s", text.Clean(doubt.Error()))
	}
	rules := map[sa.PKey]*partitions.Partition{}
	for _, p := range a.File.Partitions {
		rules[p.PKey] = p
	}
	byKey := a.viewsByKey()
	c.compareOthers(rules, byKey)
	for _, v := range a.views {
		if rules[v.PKey] == nil {
			c.removed(v.PKey)
			continue
		}
		c.compareGroup(v, rules[v.PKey])
		if whole := byKey[v.PKey]; whole != nil {
			v = whole
		}
		c.compareMembers(v, rules[v.PKey])
	}
	c.compareFirstSlots()
	c.skipf(0, "other", "the P_Keys of switches and routers, the groups of mgid= lines, and a group's other values, such as its traffic class")
	a.report.Differences = ifKnown(c.found, !c.incomplete)
}

func (a *auditor) masterGUID() sa.GUID {
	if master := a.Master(); master != nil {
		return master.GUID
	}
	if n := slices.IndexFunc(a.Ports, func(port *subnet.Port) bool { return port.LID == a.From.SMLID }); n >= 0 {
		return a.Ports[n].GUID
	}
	return 0
}

func difference(pkey sa.PKey, kind, message string) Difference {
	if pkey == 0 {
		return Difference{Kind: kind, Message: message}
	}
	return Difference{PKey: pkey.String(), Kind: kind, Message: message}
}

func (c *comparison) addf(pkey sa.PKey, kind string, guids []sa.GUID, format string, args ...any) {
	d := difference(pkey, kind, fmt.Sprintf(format, args...))
	d.GUIDs = guidTexts(guids)
	c.found = append(c.found, d)
}

// addPorts adds a difference, if there are ports. The format takes their number and their hosts.
func (c *comparison) addPorts(pkey sa.PKey, kind string, ports []*subnet.Port, format string) {
	var guids []sa.GUID
	ports = c.shown(ports)
	for _, port := range ports {
		guids = append(guids, port.GUID)
	}
	if guids != nil {
		c.addf(pkey, kind, guids, format, text.Count(len(ports), "port", "ports"), subnet.HostsOf(ports))
	}
}

// skipf names something that could not be compared.
func (c *comparison) skipf(pkey sa.PKey, kind, format string, args ...any) {
	c.report.NotCompared = append(c.report.NotCompared, difference(pkey, kind, fmt.Sprintf(format, args...)))
}

func guidTexts(guids []sa.GUID) (texts []string) {
	for _, guid := range guids {
		texts = append(texts, guid.String())
	}
	return texts
}

func (c *comparison) removed(pkey sa.PKey) {
	c.addf(pkey, "partition_not_in_file", nil, "the file has no rule for this partition, so a subnet manager that reads it removes the partition")
}

// compareOthers compares the partitions that the viewpoint is not in. The SA hides
// their groups, and without its key their members too.
func (c *comparison) compareOthers(rules map[sa.PKey]*partitions.Partition, byKey map[sa.PKey]*view) {
	if c.PKey != 0 {
		return
	}
	var unseen []string
	for _, p := range c.File.Partitions {
		if p.PKey == sa.DefaultPKey || c.From.IsIn(p.PKey) {
			continue
		}
		if p.Roster(c.master).Of(c.From.GUID) != partitions.NotMember {
			c.addf(p.PKey, "partition_missing", nil, "the file puts this port in the partition, but the subnet manager has not")
		} else {
			unseen = append(unseen, p.PKey.String()+c.fullMemberOf(p))
		}
		if byKey == nil {
			c.skipf(p.PKey, "partition", "its group and its members, since this port is not in it")
			continue
		}
		c.skipf(p.PKey, "group", "its group, since this port is not in the partition")
		if byKey[p.PKey] == nil {
			byKey[p.PKey] = c.newView(&subnet.Partition{PKey: p.PKey, Members: []subnet.Member{}}, !c.ShowsAllPorts())
		}
		c.compareMembers(byKey[p.PKey], p)
	}
	for _, pkey := range slices.Sorted(maps.Keys(byKey)) {
		if rules[pkey] == nil && !c.From.IsIn(pkey) {
			c.removed(pkey)
		}
	}
	if byKey == nil || !c.ShowsAllPorts() {
		c.skipf(0, "partition", "any partition that neither this port nor the file has")
	}
	if len(unseen) > 0 {
		c.notef("partitions_unseen", finding.Warning, "the file has %s that this port is not in, and so cannot see. Run this on a full member of %s",
			text.Count(len(unseen), "partition", "partitions"), text.List(unseen, mostNamed))
	}
}

// fullMemberOf names a host from which a partition can be seen, if one is known.
func (c *comparison) fullMemberOf(p *partitions.Partition) string {
	roster := p.Roster(0)
	for _, guid := range p.GUIDs() {
		if port := c.Port(guid); port != nil && subnet.HostOf(port.Node) != "" && roster.Of(guid) == partitions.Full {
			return " (such as " + subnet.HostOf(port.Node) + ")"
		}
	}
	return ""
}

func (c *comparison) compareGroup(v *view, rules *partitions.Partition) {
	switch live, file := v.Group, rules.Group; {
	case live == nil && !v.NoGroup:
		c.incomplete = true
		c.skipf(v.PKey, "group", "its group, of which the SA told nothing")
	case live == nil && file == nil:
	case file == nil:
		c.addf(v.PKey, "group_not_in_file", nil, "the file makes no group (it has no ipoib flag), so a host made this one, or another file did. "+
			"After a subnet manager starts with this file, there is a group only if a host makes it again, as ipoib-agent does")
	case live == nil:
		c.addf(v.PKey, "group_missing", nil, "the file makes a group, but there is none. The subnet manager has not read this file, "+
			"or could not make the group: see its log")
	default:
		differs := func(kind, name string, live, file any) {
			if live != file {
				c.addf(v.PKey, kind, nil, "the group's %s is %v, but the file says %v. That takes effect when a subnet manager starts with this file", name, live, file)
			}
		}
		differs("rate", "rate", live.Rate, file.Rate)
		differs("mtu", "MTU", live.MTU, file.MTU)
		differs("qkey", "Q_Key", ipoib.FormatQKey(live.QKey), ipoib.FormatQKey(file.QKey))
		if live.SL == 0 && file.SL != 0 {
			c.skipf(v.PKey, "sl", "the group has SL 0, and the file says %d. OpenSM follows sl= only if it runs with QoS", file.SL)
		} else {
			differs("sl", "SL", live.SL, file.SL)
		}
	}
}
