package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// mostNamed is the most items of a list that a message names. The rest are only counted.
const mostNamed = 6

// A Difference is one thing on the fabric that a subnet manager would change if it started with the given
// partitions.conf. In Report.NotCompared, a Difference is something that could not be compared, and so might
// change.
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

// A comparison collects the differences between the live fabric and a partitions.conf.
type comparison struct {
	*auditor
	master     sa.GUID // the master SM's port, for which SELF stands in partitions.conf
	found      []Difference
	incomplete bool // the SA left out some of a partition's group or members, so found may lack differences
}

func (a *auditor) compareWithRules() {
	c := &comparison{auditor: a, master: a.MasterGUID()}
	for _, warning := range a.Rules.Warnings {
		a.notef("file_warning", finding.OK, "%s", text.Clean(warning.Error()))
	}
	if doubt := a.Rules.Doubt(); doubt != nil {
		c.addf(0, "file_unreliable", nil,
			"OpenSM may discard the file, and then runs with no partition but Default: %s", text.Clean(doubt.Error()))
	}
	rules := map[sa.PKey]*partitions.Partition{}
	for _, p := range a.Rules.Partitions {
		rules[p.PKey] = p
	}
	if a.PKey == 0 {
		c.compareOthers(rules)
	}
	for _, pkey := range a.OwnPKeys() {
		switch {
		case a.PKey != 0 && a.PKey != pkey:
		case rules[pkey] == nil:
			c.removed(pkey)
		default:
			c.compareGroup(rules[pkey])
			c.compareMembers(rules[pkey])
		}
	}
	if a.PKey != 0 && !slices.Contains(a.OwnPKeys(), a.PKey) {
		c.compareOther(a.PKey, rules[a.PKey])
	}
	c.compareFirstSlots()
	c.skipf(0, "other", "the P_Keys of switches and routers, the groups of mgid= lines, and a group's other values, "+
		"such as its traffic class")
	a.report.Differences = ifKnown(c.found, !c.incomplete)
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

// addPorts adds a difference about those of the ports that --node selects, unless there are none. format has two %s
// verbs: for the number of ports, and for their hosts.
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

// skipf adds to Report.NotCompared a message about something that could not be compared with partitions.conf.
func (c *comparison) skipf(pkey sa.PKey, kind, format string, args ...any) {
	c.report.NotCompared = append(c.report.NotCompared, difference(pkey, kind, fmt.Sprintf(format, args...)))
}

func guidTexts(guids []sa.GUID) []string {
	var texts []string
	for _, guid := range guids {
		texts = append(texts, guid.String())
	}
	return texts
}

func (c *comparison) removed(pkey sa.PKey) {
	c.addf(pkey, "partition_not_in_file", nil,
		"the file has no rule for this partition, so a subnet manager that reads it removes the partition")
}

// compareOthers compares the partitions that the asking port is not in with partitions.conf. The SA hides their
// groups and, without the SA's key, their members too.
func (c *comparison) compareOthers(rules map[sa.PKey]*partitions.Partition) {
	var unseen []string
	for _, p := range c.Rules.Partitions {
		if slices.Contains(c.OwnPKeys(), p.PKey) {
			continue
		}
		if p.Roster(c.master).Of(c.From.GUID) != partitions.NotMember && c.IsFromSA() {
			c.addf(p.PKey, "partition_missing", nil,
				"the file puts this port in the partition, but the subnet manager has not")
		} else {
			unseen = append(unseen, p.PKey.String()+c.fullMemberOf(p))
		}
		c.compareOther(p.PKey, p)
	}
	for _, pkey := range c.PKeys() {
		if rules[pkey] == nil && !slices.Contains(c.OwnPKeys(), pkey) {
			c.removed(pkey)
		}
	}
	if !c.Shows(subnet.AllTables) {
		c.skipf(0, "partition", "any partition that neither this port nor the file has")
	}
	if len(unseen) > 0 {
		c.note(finding.Finding{
			Code:     "partitions_unseen",
			Severity: finding.Warning,
			Message: fmt.Sprintf("the file has %s that this port is not in, and so cannot see",
				text.Count(len(unseen), "partition", "partitions")),
			Hint: "run this on a full member of " + text.List(unseen, mostNamed),
		})
	}
}

// compareOther compares one partition that the asking port is not in. rules is nil if partitions.conf has no rule
// for the partition.
func (c *comparison) compareOther(pkey sa.PKey, rules *partitions.Partition) {
	switch {
	case rules == nil:
		c.removed(pkey)
	case c.ShowsIn(pkey, subnet.SomeMembers):
		c.skipf(pkey, "group", "its group, since this port is not in the partition")
		c.compareMembers(rules)
	default:
		c.skipf(pkey, "partition", "its group and its members, since this port is not in it")
	}
}

// fullMemberOf returns a phrase such as " (such as gpu01)" that names a host which partitions.conf makes a full
// member, and from which the partition can therefore be seen. It returns "" if no such host is known.
func (c *comparison) fullMemberOf(p *partitions.Partition) string {
	roster := p.Roster(0)
	for _, guid := range p.GUIDs() {
		if port := c.Port(guid); port != nil && subnet.HostOf(port.Node) != "" && roster.Of(guid) == partitions.Full {
			return " (such as " + subnet.HostOf(port.Node) + ")"
		}
	}
	return ""
}

func (c *comparison) compareGroup(rules *partitions.Partition) {
	pkey := rules.PKey
	live, hasGroup := c.Group(pkey)
	switch {
	case live == nil && hasGroup == subnet.Unknown:
		c.incomplete = true
		c.skipf(pkey, "group", "its group, of which the SA told nothing")
	case live == nil && rules.Group == nil:
	case rules.Group == nil:
		c.addf(pkey, "group_not_in_file", nil, "the file makes no group (it has no ipoib flag), so a host made this one, "+
			"or another file did. After a subnet manager starts with this file, "+
			"there is a group only if a host makes it again, "+
			"as ipoib-agent does")
	case live == nil:
		c.addf(pkey, "group_missing", nil, "the file makes a group, but there is none. "+
			"The subnet manager has not read this file, or could not make the group: see its log")
	default:
		c.compareValues(pkey, live, rules.Group)
	}
}

// compareValues compares the rate, MTU, Q_Key and SL of a live group with those in partitions.conf. A value that
// the file leaves out is never reported as a difference, because subnet managers differ in their defaults:
// NVIDIA's makes a group of 2.5 Gb/s.
func (c *comparison) compareValues(pkey sa.PKey, live *subnet.Group, file *partitions.Group) {
	compare := func(kind, name string, isWritten bool, live, file any) {
		switch {
		case live == file:
		case isWritten:
			c.addf(pkey, kind, nil, "the group's %s is %v, but the file says %v. "+
				"That takes effect when a subnet manager starts with this file", name, live, file)
		default:
			c.skipf(pkey, kind, "the group's %s is %v, and the file gives none. "+
				"A subnet manager that starts with this file takes its own default, "+
				"which for OpenSM is %v", name, live, file)
		}
	}
	compare("rate", "rate", file.Written.Rate, live.Rate, file.Rate)
	compare("mtu", "MTU", file.Written.MTU, live.MTU, file.MTU)
	compare("qkey", "Q_Key", file.Written.QKey, ipoib.FormatQKey(live.QKey), ipoib.FormatQKey(file.QKey))
	if live.SL == 0 && file.SL != 0 {
		c.skipf(pkey, "sl", "the group has SL 0, and the file says %d. OpenSM follows sl= only if it runs with QoS", file.SL)
	} else {
		compare("sl", "SL", file.Written.SL, live.SL, file.SL)
	}
}
