package expect

import (
	"fmt"
	"slices"
	"strconv"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func (l *learner) writePartitions() {
	if !l.model.IsFromSA() {
		l.out.blank()
		l.out.comment("The output of ibnetdiscover shows no partitions. To learn them, run this on the fabric.")
		return
	}
	if doubt := l.model.Doubt(subnet.AllTables); doubt != nil {
		l.out.blank()
		l.out.comment("Any partition that the asking port is not in is missing here: " + doubt.Message + ".")
	}
	for _, pkey := range l.model.PKeys() {
		l.writePartition(pkey)
	}
}

func (l *learner) writePartition(pkey sa.PKey) {
	isMember := func(port *subnet.Port) bool { return l.model.Standing(port.GUID, pkey).Member == subnet.Yes }
	isFull := func(port *subnet.Port) bool { return l.model.Standing(port.GUID, pkey).Full == subnet.Yes }
	members := items.Keep(l.model.Members(pkey).Ports, isMember)
	if pkey == sa.DefaultPKey {
		members = l.model.Ports
	}
	full := items.Keep(members, isFull)
	limited := items.Keep(members, func(port *subnet.Port) bool { return !isFull(port) })

	fullList := l.names.selectors(full, l.names.shortName)
	limitedList := l.names.selectors(limited, l.names.shortName)
	hasAll := len(members) == len(l.model.Ports)
	switch {
	case hasAll && len(full) > len(limited):
		fullList = []string{"*"}
	case hasAll:
		limitedList = []string{"*"}
	}

	l.out.blank()
	l.out.line("[[partition]]")
	l.out.set("pkey", pkey)
	l.out.list("full", fullList)
	l.out.list("limited", limitedList)
	isElsewhere := func(port *subnet.Port) bool { return l.model.Slot0(port.GUID).Full() != pkey }
	elsewhere := items.Keep(members, isElsewhere)
	switch {
	case pkey == sa.DefaultPKey || !l.model.Shows(subnet.AllTables) || 2*len(elsewhere) >= len(members):
	case len(elsewhere) == 0:
		l.out.set("slot0", true)
	default:
		l.out.comment(fmt.Sprintf("All members but %s have this P_Key in slot 0. If that is meant, "+
			"name a `tenant` and add `slot0 = true`.",
			subnet.HostsOf(elsewhere)))
	}
	l.writeGroup(pkey, members)
}

func (l *learner) writeGroup(pkey sa.PKey, members []*subnet.Port) {
	ipoib, why := l.learnIPoIB(pkey, members)
	if why != "" {
		l.out.comment(why)
	}
	l.out.set("ipoib", strconv.Quote(string(ipoib)))
	group, _ := l.model.Group(pkey)
	if ipoib == expectfile.NoIPoIB {
		return
	}
	if group.Rate.Known() {
		l.out.set("min_group_rate", group.Rate.Gbps())
	}
	if group.MTU.Bytes() != 0 {
		l.out.set("min_mtu", group.MTU.Bytes())
	}
}

// learnIPoIB returns the strictest value of the expect file's key ipoib that a partition's members meet now: every port
// has joined the broadcast group, one port of every host has, or no demand. It may also return a comment for the file
// that says why it demands nothing.
func (l *learner) learnIPoIB(pkey sa.PKey, members []*subnet.Port) (ipoib expectfile.IPoIB, why string) {
	switch _, hasGroup := l.model.Group(pkey); hasGroup {
	case subnet.Unknown:
		return expectfile.NoIPoIB, "Only a member can see whether this partition has a broadcast group."
	case subnet.No:
		return expectfile.NoIPoIB, ""
	}
	isOut := func(port *subnet.Port) bool { return joinStateOf(l.model, port, pkey) != joined }
	var out []*subnet.Port // the ports of the hosts that have not joined at all
	for _, ports := range l.names.byMachine(members) {
		if len(items.Keep(ports, isOut)) == len(ports) {
			out = append(out, ports...)
		}
	}
	switch {
	case len(out) == len(members):
		return expectfile.NoIPoIB, "There is a broadcast group, but no host has joined it."
	case out != nil:
		hosts := joinEntries(l.names.selectors(out, l.names.shortName))
		return expectfile.NoIPoIB, `ODD: this would be "hosts", but these have not joined: ` + hosts
	case slices.ContainsFunc(members, isOut):
		return expectfile.EachHost, ""
	}
	return expectfile.EachPort, ""
}
