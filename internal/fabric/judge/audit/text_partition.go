package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// partitions prints a partition in detail if it has a fault, if it is the only one, or if --node, --rate or --mtu was
// given. The other partitions get a line each or, if they are many, are summed up together.
func (t *textWriter) partitions() {
	const mostLines = 4
	var quiet []*Partition
	for _, p := range t.Partitions {
		if len(t.Partitions) > 1 && len(t.options.Nodes) == 0 && !t.options.tries() && p.isQuiet() {
			quiet = append(quiet, p)
		} else {
			t.partition(p)
		}
	}
	if quiet == nil {
		return
	}
	t.Linef("")
	if len(quiet) <= mostLines {
		for _, p := range quiet {
			t.Wrapf("", "Partition %s: %s%s", p.PKey, p.headline(), p.groupInBrief())
		}
		return
	}
	for _, alike := range items.GroupBy(quiet, func(p *Partition) bool { return p.NoGroup }) {
		var pkeys []string
		for _, p := range alike {
			pkeys = append(pkeys, p.PKey)
		}
		state := "with no host out of the group"
		if alike[0].NoGroup {
			state = "with no broadcast group"
		}
		t.Wrapf("", "%s %s: %s", text.Count(len(alike), "partition", "partitions"), state, text.List(pkeys, page.MostRows))
	}
	t.Linef("--pkey shows one of them.")
}

// isQuiet reports whether a partition's state is known and shows no fault or risk, so that the report need not print it
// in detail. A partition that is known to have no broadcast group counts as quiet too.
func (p *Partition) isQuiet() bool {
	isFault := func(port *Port) bool { return port.cause() != spare }
	isKnown := p.NoGroup || p.Group != nil && p.Members != nil
	return isKnown && p.Unknown == nil && p.AtRisk == nil && !slices.ContainsFunc(p.Out, isFault)
}

func (p *Partition) groupInBrief() string {
	if p.Group == nil {
		return ""
	}
	words := fmt.Sprintf(" (%v, MTU %d)", p.Group.rate, p.Group.MTU)
	if len(p.Out) > 0 {
		words += ", and a port of every host"
	}
	return words
}

func (t *textWriter) partition(p *Partition) {
	if len(t.options.Nodes) > 0 && p.AllOut && *p.Members == 0 {
		t.Paragraphf("", "Partition %s: no port that matches is a member", p.PKey)
	} else {
		t.Paragraphf("", "Partition %s: %s", p.PKey, p.headline())
	}
	if g := p.Group; g != nil {
		t.Linef("  group  %v, MTU %d, Q_Key %s, SL %d", g.rate, g.MTU, g.QKey, g.SL)
	}
	var safe []string
	if p.safe.Rate != 0 {
		safe = append(safe, fmt.Sprintf("%v (rate=%d)", p.safe.Rate, uint8(p.safe.Rate)))
	}
	if p.safe.MTU != 0 {
		safe = append(safe, fmt.Sprintf("MTU %d (mtu=%d)", p.SafeMTU, uint8(p.safe.MTU)))
	}
	if safe != nil {
		t.Linef("  safe   %s: the most that every port can join", strings.Join(safe, ", "))
	}
	if p.Group != nil && p.Group.rate.Below(p.safe.Rate) {
		t.Linef("         at that rate, one lost lane can lock a host out")
	}
	t.members(p.Ports)
	for _, ports := range items.GroupBy(p.Out, (*Port).cause) {
		t.outOfGroup(p, ports)
	}
	if len(p.AtRisk) > 0 {
		count := text.Count(len(p.AtRisk), "port is", "ports are")
		t.ports(count+" in the group, but could not join it again after a restart", p.AtRisk)
	}
	if len(p.Unknown) > 0 {
		t.Paragraphf("  ", "Not known for %s: %s", text.Count(len(p.Unknown), "port", "ports"), hostsIn(p.Unknown))
	}
	if p.Members != nil && t.options.tries() {
		t.lockedOut(p)
	}
}

func (t *textWriter) lockedOut(p *Partition) {
	tried := describeTry(t.options.Try)
	if len(p.LockedOut) > 0 {
		count := text.Count(len(p.LockedOut), "port", "ports")
		t.ports(fmt.Sprintf("With %s, %s would be locked out", tried, count), p.LockedOut)
	}
	switch {
	case p.othersLockedOut > 0:
		t.Paragraphf("  ", "With %s, %s not match %v would be locked out.", tried,
			text.Count(p.othersLockedOut, "port that does", "ports that do"), t.options.Nodes)
	case len(p.LockedOut) > 0:
	case p.LockedOut != nil:
		t.Paragraphf("  ", "With %s, no port would be locked out.", tried)
	default:
		t.Paragraphf("  ", "With %s, it is not known whether a port would be locked out: see the notes.", tried)
	}
}

func (p *Partition) headline() string {
	if p.Members == nil {
		switch {
		case p.NoGroup:
			return "no broadcast group, so no IPoIB"
		case p.Group == nil:
			return "not known"
		default:
			return "it is not known who is in the group"
		}
	}
	ports := text.Count(*p.Members, "port", "ports")
	if p.Limited {
		ports = text.Count(*p.Members, "visible port", "visible ports")
	}
	switch {
	case p.NoGroup:
		return ports + "; no broadcast group, so no IPoIB"
	case p.Group == nil:
		return ports + "; the group is not known"
	default:
		return fmt.Sprintf("%s of %s in the group", text.Thousands(*p.In), ports)
	}
}

func describeTry(g subnet.Group) string {
	var parts []string
	if g.Rate != 0 {
		parts = append(parts, g.Rate.String())
	}
	if g.MTU != 0 {
		parts = append(parts, fmt.Sprint("MTU ", g.MTU.Bytes()))
	}
	return strings.Join(parts, " and ")
}

// outOfGroup lists ports that are out for the same cause.
func (t *textWriter) outOfGroup(p *Partition, ports []*Port) {
	n := len(ports)
	switch ports[0].cause() {
	case tooSlow:
		t.ports(text.Count(n, "port is", "ports are")+" too slow for the group", ports)
		t.Hint("    ", p.slowHint(ports))
	case mtuTooSmall:
		t.ports(text.Count(n, "port has", "ports have")+" too small an MTU for the group", ports)
		t.Hint("    ", p.edit("a link has the smaller MTU of its adapter and its switch. "+
			"A lower MTU for the group applies to the whole partition",
			"--mtu", float64(p.SafeMTU)))
	case notJoined:
		t.ports(text.Count(n, "port has", "ports have")+" not joined", ports)
		t.Hint("    ", finding.CheckThere)
	case refusedSpare:
		t.ports(text.Count(n, "port", "ports")+" cannot join, but another port of the same host is in the group", ports)
	case spare:
		t.Paragraphf("  ", "%s not joined, but another port of the same host has, which is normal: %s",
			text.Count(n, "port has", "ports have"), hostsIn(ports))
	}
}

// slowHint returns the hint for ports that are too slow to join the group. For a degraded link, it advises fixing the
// link. It suggests lowering the group's rate only for links that already run at their full speed, because one bad
// cable is no reason to slow every host.
func (p *Partition) slowHint(ports []*Port) string {
	const (
		asFast = "links are as fast as their two ends allow. "
		lower  = "Lowering the group's rate slows the whole partition's multicast. " +
			"If you do lower it, lower min_group_rate on every host to match"
	)
	var target float64
	if p.repairedRate.Below(p.Group.rate) {
		target = p.repairedRate.Gbps()
	}
	degraded := items.Keep(ports, func(port *Port) bool { return port.degraded })
	switch len(degraded) {
	case len(ports):
		return finding.Replug
	case 0:
		return p.edit("these "+asFast+lower, "--rate", target)
	default:
		return p.edit(fmt.Sprintf("at %s, %s. The other %s", hostsIn(degraded), finding.Replug, asFast+lower),
			"--rate", target)
	}
}

// edit returns a hint: the text in the argument change, followed by the `plan` command that sets the group's rate or
// MTU to value. flag is --rate or --mtu. If value is 0, which means that there is none to suggest, the command is left
// out.
func (p *Partition) edit(change, flag string, value float64) string {
	if value == 0 {
		return change
	}
	return finding.Edit(change, p.pkey, fmt.Sprint(flag, " ", value))
}

// ports prints a list of ports. Each gets a line if they are few, or if --node was given. Otherwise the ports with the
// same link width and speed share one line, which has a list of their hosts.
func (t *textWriter) ports(title string, ports []*Port) {
	table := tabwriter.NewWriter(t.Page, 0, 0, 2, ' ', 0)
	if len(ports) <= page.MostRows || len(t.options.Nodes) > 0 {
		t.Paragraphf("  ", "%s: %s", title, hostsIn(ports))
		for _, port := range ports {
			fmt.Fprintf(table, "    %s\t%s%s\n", port.place(), port.limit(), port.peer("\t"))
		}
	} else {
		t.Paragraphf("  ", "%s (--node or --json lists each):", title)
		for _, alike := range items.GroupBy(ports, (*Port).limit) {
			fmt.Fprintf(table, "    %s\t%s\n", alike[0].limit(), hostsIn(alike))
		}
	}
	_ = table.Flush() // t.Page records a write error, and it is reported at the end
}

// members prints each port with its membership and whether it is in the group. The list includes healthy ports.
func (t *textWriter) members(ports []*Port) {
	for _, port := range ports {
		state := "not known whether it is in the group"
		if port.Reason != "" {
			state = "out: " + string(port.Reason)
		} else if port.In != nil {
			state = "in the group"
		}
		if port.Membership != "" {
			state = port.Membership + " member, " + state
		}
		t.Paragraphf("  ", "%s: %s", port.place(), state)
		t.Linef("    %s  %s%s", port.GUID, port.limit(), port.peer("  "))
	}
}

func (p *Port) peer(gap string) string {
	if p.peerLabel == "" {
		return ""
	}
	return fmt.Sprintf("%sto %s port %d", gap, p.peerLabel, p.PeerPort)
}

func (e *End) place() string { return fmt.Sprintf("%s port %d", e.label, e.Number) }

// limit returns a port's link for printing, and also its MTU if that is what keeps the port out of the group.
func (p *Port) limit() string {
	link := cmp.Or(p.Link, "unknown link")
	if p.Rate != 0 {
		link += fmt.Sprintf(" (%g Gb/s)", p.Rate)
	}
	if p.Reason == mcast.MTUTooSmall {
		link += fmt.Sprint(", MTU ", p.MTU)
	}
	return link
}

func hostsIn(ports []*Port) string {
	names := make([]string, len(ports))
	for i := range ports {
		names[i] = ports[i].Host
	}
	return hostlist.Describe(names)
}
