package expect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A census counts the switches of a fabric, and the links between them.
type census struct {
	switches, links int
	trunks          map[sa.GUID]int  // how many links each switch has to other switches
	isLeaf          map[sa.GUID]bool // true for each switch to which a host is cabled
}

func takeCensus(m *subnet.Model) census {
	c := census{switches: m.Count(subnet.Switch), trunks: map[sa.GUID]int{}, isLeaf: map[sa.GUID]bool{}}
	for _, cable := range m.Cables {
		if isTrunk(m, cable) {
			c.links++
			c.trunks[cable.A.NodeGUID]++
			c.trunks[cable.B.NodeGUID]++
		}
	}
	for _, port := range m.Ports {
		c.isLeaf[port.Peer.NodeGUID] = true
	}
	return c
}

func isTrunk(m *subnet.Model, cable subnet.Cable) bool {
	isSwitch := func(end subnet.End) bool {
		device := m.Device(end.NodeGUID)
		return device != nil && device.Kind == subnet.Switch
	}
	return isSwitch(cable.A) && isSwitch(cable.B)
}

// mostTrunks returns the highest number of links to other switches that one leaf (a switch with a host on it) has, and
// the highest number that one switch of any kind has.
func (c census) mostTrunks() (ofLeaf, ofAny int) {
	for guid, count := range c.trunks {
		ofAny = max(ofAny, count)
		if c.isLeaf[guid] {
			ofLeaf = max(ofLeaf, count)
		}
	}
	return ofLeaf, ofAny
}

func countManagers(m *subnet.Model) int {
	count := 0
	for _, manager := range m.Managers {
		if manager.Works() {
			count++
		}
	}
	return count
}

// A shortage says how many of the expected switches and links are certainly missing, and which findings about hosts
// already blame a missing switch. A dead leaf switch takes host ports and links with it, but it should be reported as
// one finding.
type shortage struct {
	have            census
	switches, links int
	leafTrunks      int // the most links to other switches that one leaf has
	// anyTrunks is the most links to other switches that any one switch has, whether it is a leaf or not.
	anyTrunks int

	// deadLeaves maps each switch or rack that a finding blames for missing host ports to the number of missing leaf
	// switches that it accounts for.
	deadLeaves map[string]int
	blamers    []*draft
	// leafOfAbsent is the report entry that lists the absent hosts whose leaf switch may be down. It is used only if a
	// switch is missing that no other entry accounts for.
	leafOfAbsent *draft
}

func (j *judge) countSwitches() shortage {
	s := shortage{deadLeaves: map[string]int{}}
	if j.File.Switches == 0 && j.File.SwitchLinks == 0 {
		return s
	}
	s.have = takeCensus(j.model)
	s.leafTrunks, s.anyTrunks = s.have.mostTrunks()
	if j.model.Shows(subnet.AllSwitches) {
		s.switches = max(j.File.Switches-s.have.switches, 0)
	}
	// A silent port is a switch port that is up, although no node answers behind it. Two such ports may be the ends of
	// one link that the SA does not show. So unless the snapshot shows all cables, links count as missing only if it
	// has silent ports, and lacks more links than pairs of those ports can explain.
	silent := j.model.SilentPorts()
	links := j.File.SwitchLinks - s.have.links
	if j.model.Shows(subnet.AllCables) || silent != nil && links > len(silent)/2 {
		s.links = max(links, 0)
	}
	return s
}

func (s *shortage) blame(name string, leaves int, d *draft) {
	s.deadLeaves[name] = max(s.deadLeaves[name], leaves)
	if !slices.Contains(s.blamers, d) {
		s.blamers = append(s.blamers, d)
	}
}

func (s *shortage) blamed() int {
	count := 0
	for _, leaves := range s.deadLeaves {
		count += leaves
	}
	return count
}

// mayHangOnMissingLeaf reports whether a host may be absent because its leaf switch is down. That requires that the
// host has few enough ports to be cabled to a single leaf, and that a switch is missing which no report entry accounts
// for yet. Some links between switches must be missing too, but no more than the missing switches would have if all of
// them were leaves.
func (j *judge) mayHangOnMissingLeaf(h *host) bool {
	const mostPortsOnOneLeaf = 2
	s := &j.shortage
	return h.entry != nil && h.entry.Ports <= mostPortsOnOneLeaf &&
		s.switches > s.blamed() && s.links > 0 && s.links <= s.switches*s.leafTrunks
}

func (j *judge) judgeCounts() {
	if j.Only != nil {
		return
	}
	s := &j.shortage
	if s.leafOfAbsent != nil && s.switches > s.blamed() {
		s.blame("the leaves of the absent hosts", s.switches-s.blamed(), s.leafOfAbsent)
	}
	leaves := s.blamed()
	others := max(s.switches-leaves, 0)

	// These are the most links that the missing switches can explain: each dead leaf's own links, its links to the
	// other dead switches, and the links of those other switches.
	linksOfDeadSwitches := leaves*(s.leafTrunks+others) + others*s.anyTrunks
	owners := s.blamers
	switch {
	case others > 0:
		d := j.unmet(cause{code: SwitchesMissing}, j.wordSwitches)
		d.general = true
		owners = []*draft{d}
	case s.switches > 0:
		explain(owners, SwitchesMissing)
	case s.have.switches < j.File.Switches:
		j.unjudged(SwitchesMissing, 0, doubtOf(j.model.Doubt(subnet.AllSwitches))).general = true
	}
	switch {
	case s.links > linksOfDeadSwitches:
		j.unmet(cause{code: SwitchLinksMissing}, j.wordLinks).general = true
	case s.links > 0:
		explain(owners, SwitchLinksMissing)
	case s.have.links < j.File.SwitchLinks:
		j.unjudged(SwitchLinksMissing, 0, doubtOf(j.model.Doubt(subnet.AllCables))).general = true
	}
	j.judgeManagers()
}

func explain(drafts []*draft, code string) {
	for _, d := range drafts {
		d.explains(code)
	}
}

func (j *judge) judgeManagers() {
	count := countManagers(j.model)
	if count >= j.File.SubnetManagers {
		return
	}
	if doubt := doubtOf(j.model.Doubt(subnet.Managers | subnet.AllPorts)); doubt != nil {
		j.unjudged(SubnetManagersMissing, 0, doubt).general = true
		return
	}
	j.unmet(cause{code: SubnetManagersMissing}, func(*draft) (string, string) {
		message := fmt.Sprintf("the fabric has %d of its %d subnet managers", count, j.File.SubnetManagers)
		return message + j.wordManagers(), "start the missing one, so that it can take over if the master stops"
	}).general = true
}

func (j *judge) wordManagers() string {
	var names []string
	for _, manager := range j.model.Managers {
		name := manager.GUID.String()
		if port := j.model.Port(manager.GUID); port != nil {
			name = cmp.Or(j.nameOf(port), name)
		} else if device := j.model.Device(manager.GUID); device != nil {
			name = j.model.Label(device.Node, device.NodeGUID)
		}
		if manager.Works() {
			names = append(names, name)
		}
	}
	if names == nil {
		return ""
	}
	return ", on " + and(names)
}

// wordAbsorbed returns a suffix for d's message that says how many switches and links the fabric has. It returns ""
// unless d's fault also explains why switches or links are missing, in which case they are not reported separately.
func (j *judge) wordAbsorbed(d *draft) string {
	var counts []string
	if slices.Contains(d.also, SwitchesMissing) {
		counts = append(counts, j.wordSwitchCount())
	}
	if slices.Contains(d.also, SwitchLinksMissing) {
		counts = append(counts, j.wordLinkCount())
	}
	if counts == nil {
		return ""
	}
	return ": the fabric has " + and(counts)
}

func (j *judge) wordSwitchCount() string {
	return fmt.Sprintf("%s of its %s switches",
		text.Thousands(j.shortage.have.switches), text.Thousands(j.File.Switches))
}

func (j *judge) wordLinkCount() string {
	return fmt.Sprintf("%s of its %s links between switches",
		text.Thousands(j.shortage.have.links), text.Thousands(j.File.SwitchLinks))
}

func (j *judge) wordSwitches(d *draft) (message, hint string) {
	message = "the fabric has " + j.wordSwitchCount()
	if slices.Contains(d.also, SwitchLinksMissing) {
		message += ", and so only " + j.wordLinkCount()
	}
	var gone []string
	if j.Earlier != nil {
		for _, was := range j.Earlier.Devices {
			if was.Kind == subnet.Switch && j.model.Device(was.NodeGUID) == nil {
				gone = append(gone, j.Earlier.Label(was.Node, was.NodeGUID))
			}
		}
	}
	if gone == nil {
		return message, lookAtTheSwitch + ". With an earlier snapshot, --since names it"
	}
	return fmt.Sprintf("%s: %s %s gone", message, and(sortNames(gone)), number(len(gone), "is", "are")), lookAtTheSwitch
}

func (j *judge) wordLinks(*draft) (message, hint string) {
	message = "the fabric has " + j.wordLinkCount()
	if lost := j.lostTrunks(); lost != nil {
		return fmt.Sprintf("%s: %s %s down", message, and(lost), number(len(lost), "is", "are")), finding.Replug
	}
	if poor := j.poorLeaves(); poor != nil {
		message += fmt.Sprintf(", and %s %s fewer than most leaves", and(poor), number(len(poor), "has", "have"))
	}
	return message, "find the link with `iblinkinfo --down`, and " + finding.Replug
}

// lostTrunks describes the links between switches that the earlier snapshot had and that are now gone, although both
// switches are still there.
func (j *judge) lostTrunks() []string {
	if j.Earlier == nil {
		return nil
	}
	wordEnd := func(e subnet.End) string {
		return fmt.Sprintf("%s port %d", j.Earlier.Label(e.Node, e.NodeGUID), e.Number)
	}
	wiring := subnet.WiringOf(j.model.Cables)
	var lost []string
	for _, was := range j.Earlier.Cables {
		if _, found := wiring.Find(was); !found && isTrunk(j.model, was) && j.model.WouldShowCable(was) {
			lost = append(lost, wordEnd(was.A)+" to "+wordEnd(was.B))
		}
	}
	return sortNames(lost)
}

// poorLeaves names the leaf switches that have fewer links to other switches than the commonest number among the
// leaves. It leaves out a leaf that has no such link at all.
func (j *judge) poorLeaves() []string {
	have := j.shortage.have
	leavesWith := map[int]int{}
	for guid, count := range have.trunks {
		if have.isLeaf[guid] {
			leavesWith[count]++
		}
	}
	usual := 0
	for _, count := range slices.Sorted(maps.Keys(leavesWith)) {
		if leavesWith[count] >= leavesWith[usual] {
			usual = count
		}
	}
	var poor []string
	for guid, count := range have.trunks {
		if have.isLeaf[guid] && count < usual {
			poor = append(poor, j.model.Label(j.model.Device(guid).Node, guid))
		}
	}
	return sortNames(poor)
}
