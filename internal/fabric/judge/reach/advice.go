package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// This file writes the hints that suggest a change of partition membership. Two hosts that cannot talk may be kept
// apart on purpose, so no change is suggested that could end a host's isolation.

// holdBack returns the hint that is given when it is not safe to suggest a change of membership. The hint gives the
// objection, which is the reason why it is not safe, and then tells the user to state in the expect file who may talk.
func holdBack(objection string) string { return objection + ". But " + finding.SayWhoMayTalk }

// edit returns a hint that describes a change to the partition, and then says how to make it. That is usually by
// `ipoib-agent plan` with the given flags. But on Omni-Path the hint points to opafm.xml, and if the expect file has
// tenants and this partition, it points to that file.
func (x exam) edit(change, flags string) string {
	if x.OmniPath {
		return change + ". On Omni-Path, that is set in opafm.xml"
	}
	if x.Expect.HasTenants() && x.Expect.Partition(x.pkey) != nil {
		return change + ": " + finding.Reconcile(x.Expect.Path)
	}
	return finding.Edit(change, x.pkey, flags)
}

// addOne returns the hint for a port that is not in the partition. It suggests adding the port as a limited member if
// the pair's other port is known to be a full one and nothing says that this port should be full. Otherwise it suggests
// full membership. It suggests no change if that could end a host's isolation, or if it is unclear which of the host's
// adapters belongs in the partition.
func (x exam) addOne(port *pair.Port) string {
	other := x.ports.Other(port)
	needsFull := x.standing(other).Full != subnet.Yes
	full := needsFull || x.Wanted(port, x.pkey).Full == subnet.Yes
	if objection := x.objection(port, full); objection != "" {
		return holdBack(objection)
	}
	if question := x.whichAdapter(port); question != "" {
		return question
	}
	change := fmt.Sprintf("make %s a full member of %v", x.who(port), x.pkey)
	flags := fmt.Sprint("--add ", port.GUID)
	if !full {
		change = fmt.Sprintf("add %s to %v. A limited member is enough, since %s is a full one",
			x.who(port), x.pkey, x.who(other))
		flags += "=limited"
	}
	return x.precaution(port) + "if they are meant to talk there, " + x.edit(change, flags)
}

func (x exam) addBoth() string {
	from, to := x.ports.From, x.ports.To
	question := fmt.Sprintf("is %v the right P_Key? ", x.pkey)
	if objection := cmp.Or(x.objection(from, true), x.objection(to, true)); objection != "" {
		return question + "If so, " + holdBack(objection)
	}
	if which := cmp.Or(x.whichAdapter(from), x.whichAdapter(to)); which != "" {
		return question + "If so, " + which
	}
	return question + "If so, " + x.edit("make both full members", fmt.Sprintf("--add %v,%v", from.GUID, to.GUID))
}

// makeOneFull returns the hint for two ports that cannot talk because both are limited members: make one of them a full
// member. If a port was or should be a full member, or its host has another port that is one, only such ports are
// considered. If promoting any considered port could end a host's isolation, that port is not suggested. If none is
// left, the hint says why.
func (x exam) makeOneFull() string {
	candidates := slices.DeleteFunc(x.ports.Ports(), func(port *pair.Port) bool {
		return x.Wanted(port, x.pkey).Full != subnet.Yes && !x.hostIsFull(port)
	})
	if len(candidates) == 0 {
		candidates = x.ports.Ports()
	}
	objection := x.objection(candidates[0], true)
	candidates = slices.DeleteFunc(candidates, func(port *pair.Port) bool { return x.objection(port, true) != "" })
	if len(candidates) == 0 {
		return holdBack(objection)
	}

	openings := []string{"Make"}
	if len(candidates) > 1 {
		openings = []string{"Either make", "Or make"}
	}
	sentences := []string{"if they are meant to talk, one must be a full member, and can then talk to all members"}
	for i, port := range candidates {
		change := fmt.Sprintf("%s %s a full member", openings[i], x.who(port))
		sentences = append(sentences, x.edit(change, fmt.Sprint("--add ", port.GUID)))
	}
	return strings.Join(sentences, ". ")
}

// objection returns why it is not safe to suggest that a port become a member of the partition (a full member, if
// full is set). It returns "" if that is safe.
func (x exam) objection(port *pair.Port, full bool) string {
	if x.pkey == sa.DefaultPKey {
		if objection := x.objectionToDefault(port); objection != "" {
			return objection
		}
	}
	grants := func(s subnet.Standing) bool { return s.Full == subnet.Yes || !full && s.Member == subnet.Yes }
	byFile := x.ByFile(port, x.pkey)
	switch {
	case grants(byFile):
		return ""
	case byFile.Member != subnet.Unknown || x.Expect.HasTenants():
		return fmt.Sprintf("the expect file does not give %s that membership of %v", x.who(port), x.pkey)
	case x.isOpen(port), x.pkey == sa.DefaultPKey:
		return ""
	case x.hostIsFull(port), !full && x.hostIsMember(port):
		// Through another port, the host can already talk to the same ports, so the edit ends no isolation.
		return ""
	case grants(x.Formerly(port, x.pkey)) && !x.hasMoved(port):
		return ""
	}
	if own := x.ownPartition(port, x.pkey); own != 0 {
		return fmt.Sprintf("%s has partition %v of its own, and seems to be kept apart from others on purpose",
			x.hostOf(port), own)
	}
	if full || !x.isSurveyed(port) {
		return fmt.Sprintf("%s may be kept apart from others on purpose, and that membership could end its isolation",
			x.who(port))
	}
	return ""
}

// objectionToDefault returns why it is not safe to suggest making a port a full member of the default partition, or "".
// Such a member can talk to every tenant, so it objects if either of the two hosts is, or may be, in another partition
// too. If the expect file makes the port a full member, only the port's own host is checked.
func (x exam) objectionToDefault(port *pair.Port) string {
	const danger = "a full member of the default partition can talk to every tenant"
	concerned := x.ports.Ports()
	if x.ByFile(port, x.pkey).Full == subnet.Yes {
		concerned = []*pair.Port{port}
	}
	for _, port := range concerned {
		if own := x.ownPartition(port, 0); own != 0 {
			return fmt.Sprintf("%s has partition %v of its own, and %s", x.hostOf(port), own, danger)
		}
		if !x.isSurveyed(port) {
			return fmt.Sprintf("%s may have a partition of its own, and %s", x.hostOf(port), danger)
		}
	}
	return ""
}

// isOpen reports whether a port is a full member of the default partition, and so can already talk to every other
// port.
func (j *judge) isOpen(port *pair.Port) bool {
	return j.Standing(port, sa.DefaultPKey).Full == subnet.Yes
}

// isSurveyed reports whether the partitions of all ports of this port's host are known, either from their P_Key tables
// or from asking the SA for all of their paths.
func (j *judge) isSurveyed(port *pair.Port) bool {
	isUnknown := func(sibling *pair.Port) bool { return !sibling.Surveyed && j.Fabric.Table(sibling.GUID) == nil }
	return j.Fabric.Shows(subnet.AllPorts) && !slices.ContainsFunc(j.EndOf(port).AllPorts(), isUnknown)
}

// ownPartition returns a partition that some port of this port's host is in, or 0 if there is none. It ignores the
// default partition, and the partition given as except.
func (j *judge) ownPartition(port *pair.Port, except sa.PKey) sa.PKey {
	for _, pkey := range j.Fabric.PKeys() {
		isIn := func(sibling *pair.Port) bool { return j.belongs(sibling, pkey) }
		if pkey != sa.DefaultPKey && pkey != except && slices.ContainsFunc(j.EndOf(port).AllPorts(), isIn) {
			return pkey
		}
	}
	return 0
}

// belongs reports whether a port is a member of the partition. If its membership is unknown, having joined the
// partition's broadcast group counts as being a member.
func (j *judge) belongs(port *pair.Port, pkey sa.PKey) bool {
	return j.Standing(port, pkey).Belongs()
}

// hasMoved reports whether a port's host is now in a partition that it was not known to be in when the saved snapshot
// was taken. The host may then have been given to another tenant, and may have lost its old membership on purpose.
func (j *judge) hasMoved(port *pair.Port) bool {
	return slices.ContainsFunc(j.Fabric.PKeys(), func(pkey sa.PKey) bool {
		isNew := func(sibling *pair.Port) bool {
			return j.belongs(sibling, pkey) && j.Formerly(sibling, pkey).Member != subnet.Yes
		}
		return slices.ContainsFunc(j.EndOf(port).AllPorts(), isNew)
	})
}

// isKeptOut reports whether a port is outside a partition, and that seems to be on purpose. The expect file decides if
// it has the partition. Otherwise the port must not be a full member of the default partition, and its host must be in
// some other partition. A port that was a member in the saved snapshot counts only if its host has since entered a new
// partition.
func (j *judge) isKeptOut(port *pair.Port, pkey sa.PKey) bool {
	switch {
	case j.Standing(port, pkey).Member != subnet.No:
		return false
	case j.ByFile(port, pkey).Member != subnet.Unknown:
		return j.ByFile(port, pkey).Member == subnet.No
	case j.Formerly(port, pkey).Member == subnet.Yes && !j.hasMoved(port):
		return false
	}
	return j.Standing(port, sa.DefaultPKey).Full == subnet.No && j.ownPartition(port, pkey) != 0
}

// hostIsFull reports whether any port of this port's end (the source or the target), including the port itself, is a
// full member of the partition.
func (x exam) hostIsFull(port *pair.Port) bool {
	isFull := func(sibling *pair.Port) bool { return x.standing(sibling).Full == subnet.Yes }
	return slices.ContainsFunc(x.EndOf(port).Ports, isFull)
}

func (x exam) hostIsMember(port *pair.Port) bool {
	return slices.ContainsFunc(x.EndOf(port).Ports, func(sibling *pair.Port) bool { return x.belongs(sibling, x.pkey) })
}

// whichAdapter returns a hint that asks the user to name an adapter, if the host has several ports and nothing shows
// which of them belongs in the partition. Otherwise it returns "".
func (x exam) whichAdapter(port *pair.Port) string {
	e := x.EndOf(port)
	if len(e.Ports) == 1 || x.Wanted(port, x.pkey).Member == subnet.Yes {
		return ""
	}
	const nameIt = "name the adapter that belongs in the partition, as HOST:ADAPTER, and reach offers the edit"
	if x.isSettled(e) {
		return nameIt
	}
	return fmt.Sprintf("see that `ibstat` on %s says Active for the port that is meant for %v. "+
		"If it does, its adapter may be new: %s", x.hostOf(port), x.pkey, nameIt)
}

// precaution returns the words that begin a hint if it is not known which ports a host should have. They tell the
// reader to look first for a port that is down, since the SA does not list such a port.
func (x exam) precaution(port *pair.Port) string {
	e := x.EndOf(port)
	if x.isSettled(e) {
		return ""
	}
	return fmt.Sprintf("see first whether %s has another port that is down, or a new adapter. Then, ", x.hostOf(port))
}
