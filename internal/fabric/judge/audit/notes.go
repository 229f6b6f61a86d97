package audit

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// notef says what limits the report.
func (a *auditor) notef(code string, severity finding.Severity, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	a.report.Notes, a.report.Caveats = append(a.report.Notes, message), append(a.report.Caveats, Finding{code, severity, message})
}

// noteGaps words the gaps that concern what was asked for.
func (a *auditor) noteGaps() {
	for _, gap := range a.Gaps {
		if a.PKey != 0 && gap.PKey != 0 && gap.PKey != a.PKey {
			continue
		}
		if severity, message := a.explain(gap); message != "" {
			a.notef(string(gap.Kind), severity, "%s", message)
		}
	}
	a.noteSparing()
	a.report.unconfirmed = a.Lacks(subnet.NoSecondLook)
}

// onlyJoined is the code of a note, as the kinds of gap are.
const onlyJoined subnet.GapKind = "only_joined"

// noteSparing says what a watcher has left out, to spare the subnet manager.
func (a *auditor) noteSparing() {
	const mostNamed = 8
	var notAsked, asked []string
	for _, v := range a.views {
		if slices.ContainsFunc(a.Gaps, func(g subnet.Gap) bool { return g.Kind == subnet.JoinsNotAsked && g.PKey == v.PKey }) {
			notAsked = append(notAsked, v.PKey.String())
		} else if v.OnlyJoined && (v.Group != nil || a.PKey != 0 || a.Try != (subnet.Group{})) {
			asked = append(asked, v.PKey.String())
		}
	}
	if notAsked != nil {
		a.notef(string(subnet.JoinsNotAsked), finding.Warning, "to spare the subnet manager, it was not asked who is in the group of %s. "+
			"Give `sa.key_file`, with which that takes one request, or a longer `fabric.interval`", text.List(notAsked, mostNamed))
	}
	if asked != nil {
		a.notef(string(onlyJoined), finding.Warning, "in %s it was asked who has joined, but not who is a member, because OpenSM logs "+
			"a line for each port outside a partition. With `sa.key_file` it logs nothing", text.List(asked, mostNamed))
	}
}

func (a *auditor) explain(gap subnet.Gap) (finding.Severity, string) {
	noList := func(of, effect string) (finding.Severity, string) {
		return finding.Unknown, fmt.Sprintf("the SA gave no list of %s (%s), so %s", of, gap.Cause, effect)
	}
	switch gap.Kind {
	case subnet.NoAnswer:
		return finding.Unknown, fmt.Sprintf("nothing is known, because %s. The subnet manager, at LID %d, may be in a long sweep, "+
			"or may have stopped: try again, and look at it with `sminfo`", gap.Cause, a.From.SMLID)
	case subnet.KeyIgnored:
		return finding.Unknown, fmt.Sprintf("the SA answers, but not with the key in %s, so this was read without it. "+
			"Compare that file with sa_key in the settings of the master subnet manager", gap.Cause)
	case subnet.NoGroupTable:
		return noList("multicast groups", "they are not counted")
	case subnet.NoGroupAnswer:
		return finding.Unknown, fmt.Sprintf("it is not known whether %v has a group: %s", gap.PKey, gap.Cause)
	case subnet.NoNodeTable:
		return noList("nodes", "it is not known who is out. An SA can be set to keep its tables from hosts, as NVIDIA's is with "+
			"enhanced trust. Then give its key in `sa.key_file`, or run `ipoib-agent check` on each host")
	case subnet.NoMemberTable:
		if gap.PKey == 0 {
			return noList("P_Keys", "it is not known who is out")
		}
		return noList("the ports in "+gap.PKey.String(), "it is not known who is out there")
	case subnet.NoPortTable:
		return noList("ports", "their rates and MTUs are not known")
	case subnet.NoLinkTable:
		return noList("links", "they are not checked")
	case subnet.NoSwitchTable:
		return noList("switches", "it is not known how many multicast groups they can hold")
	case subnet.NoManagerTable:
		_, message := noList("subnet managers", "they are not shown")
		return finding.OK, message
	case subnet.NoJoinAnswers:
		return finding.Unknown, about(a.unansweredJoins(gap.PKey), "for %s the SA did not say who has joined: %s. Try again", gap.Cause)
	case subnet.NoFullnessAnswers:
		if a.File == nil && a.Since == nil && len(a.Nodes) == 0 {
			return finding.OK, ""
		}
		return finding.Unknown, "for some ports it is not known whether they are full or limited members: " + gap.Cause
	case subnet.NoSecondLook:
		return finding.Unknown, "it is not known whether hosts or groups came or went during the run: " + gap.Cause
	case subnet.ManagerRestarted:
		return finding.Unknown, "the subnet manager restarted or moved during the run, and every host has to join again. Try again in a minute"
	case subnet.GroupChanged:
		return finding.Unknown, fmt.Sprintf("the group of %v was made, changed or removed during the run. Try again", gap.PKey)
	case subnet.PortsLeft:
		hosts := a.shownHosts(gap.Nodes)
		return finding.Warning, about(len(hosts), "%s left the fabric during the run, so neither in a group nor out: %s. Try again", hostlist.Describe(hosts))
	case subnet.PortsCame:
		hosts := a.shownHosts(gap.Nodes)
		return finding.Warning, about(len(hosts), "%s came up during the run, too late to be counted: %s. Try again", hostlist.Describe(hosts))
	case subnet.HiddenSwitches:
		return finding.OK, "the SA does not show this port the switches, so their names, the links between them and " +
			"their room for multicast groups are left out. To see them, run this on a full member of 0xffff"
	case subnet.HiddenCables:
		if a.Lacks(subnet.PortsCame) { // theirs
			return finding.OK, ""
		}
		return finding.OK, fmt.Sprintf("the SA does not show the cable at %s, so those links are not checked. It hides the cable of a port "+
			"that is a full member of no partition; `ibnetdiscover` shows them all", text.Count(gap.Count, "switch port", "switch ports"))
	case subnet.JoinsNotAsked:
		return finding.OK, "" // noteSparing words them together
	default:
		return finding.Unknown, fmt.Sprintf("a part of the fabric is missing (%s)", gap.Kind)
	}
}

// about words something about some ports, or nothing if there are none.
func about(ports int, format, detail string) string {
	if ports == 0 {
		return ""
	}
	return fmt.Sprintf(format, text.Count(ports, "port", "ports"), detail)
}

func (a *auditor) shownHosts(descriptions []string) (hosts []string) {
	for _, description := range keep(descriptions, a.Nodes.Match) {
		hosts = append(hosts, subnet.HostOf(description))
	}
	return hosts
}

// unansweredJoins counts the ports that lack an answer in one partition or, if pkey is 0, in all.
func (a *auditor) unansweredJoins(pkey sa.PKey) int {
	unanswered := map[*subnet.Port]bool{}
	for _, v := range a.views {
		if v.Group == nil || pkey != 0 && pkey != v.PKey {
			continue
		}
		ports := v.ports.Ports
		if v.Members == nil {
			ports = a.Ports
		}
		for _, port := range a.shown(ports) {
			if v.members[port.GUID].Joined == subnet.Unknown {
				unanswered[port] = true
			}
		}
	}
	return len(unanswered)
}

// notePartialView says that some members are not seen. That is normal, and no finding,
// where there is no group, and neither the partition nor a change was asked about.
func (a *auditor) notePartialView(v *view) {
	if !v.limited || v.OnlyJoined {
		return
	}
	severity := warningIf(v.Group != nil || a.PKey != 0 || a.Try != (subnet.Group{}))
	where := "a full member, such as the subnet manager's host"
	if v.PKey != sa.DefaultPKey { // there, each other port that is seen is a full member
		where = "a full member"
		if n := slices.IndexFunc(v.ports.Ports, func(p *subnet.Port) bool { return subnet.HostOf(p.Node) != "" && p.GUID != a.From.GUID }); n >= 0 {
			where += ", such as " + subnet.HostOf(v.ports.Ports[n].Node)
		}
	}
	a.notef("limited_view", severity, "this port is a limited member of %v, so the SA hides the other limited members. "+
		"To see them all, run this on %s", v.PKey, where)
}

// noteBlindSpots says what the SA's tables, though whole, do not show.
func (a *auditor) noteBlindSpots() {
	ports := a.shown(a.All().Ports)
	lacking := func(fact string, tried bool, lacks func(*subnet.Port) bool) {
		if unknown := keep(ports, lacks); len(unknown) > 0 {
			a.notef("unknown_"+strings.ToLower(fact), warningIf(tried), "the SA does not give the true %s of %s, so a group may refuse them "+
				"though this report does not say so: %s", fact, text.Count(len(unknown), "port", "ports"), subnet.HostsOf(unknown))
		}
	}
	lacking("rate", a.Try.Rate != 0, func(port *subnet.Port) bool { return !port.Link.Rate.Known() })
	lacking("MTU", a.Try.MTU != 0, func(port *subnet.Port) bool { return port.MTU == 0 })
	if a.Watch != nil && !a.From.IsFull(sa.DefaultPKey) {
		a.notef("limited_watcher", finding.Warning, "a port or a switch may go unseen, because the watcher is not a full member of %v. "+
			"Name one that is in `fabric.watchers`, such as the subnet manager's host", sa.DefaultPKey)
	}
	if len(a.From.Elsewhere) > 0 {
		someNotFound := slices.ContainsFunc(a.Expect, func(host string) bool { return a.PortsOf(host) == nil })
		a.notef("other_subnet", warningIf(someNotFound), "this host has ports that are not in this view, perhaps on another subnet: %s. "+
			"To look from one of them, give --device and --port", strings.Join(a.From.Elsewhere, ", "))
	}
}
