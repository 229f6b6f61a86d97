package plan

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/rate"
)

// caveats returns notes for the report on the assumptions and the missing information that affect the whole plan.
func (p *Plan) caveats() []string {
	if p.fabric == nil {
		return []string{"without --topology, plan cannot know which ports are locked out"}
	}
	var notes []string
	if p.fromTables {
		notes = append(notes, "a snapshot has only the ports that are up. One that is off keeps its memberships, "+
			"so look for such members in the subnet manager's own lists")
	}
	switch {
	case p.fromTables && !p.fabric.Shows(subnet.AllTables):
		notes = append(notes, "the snapshot does not show every port's P_Key table, so this leaves out slot 0 "+
			"and the partitions that it does not show; save one with the SA's key")
	case p.config.Name == "" && !p.fromTables:
		// The assumption matters: if the SM does have a partitions.conf, the rule that plan proposes to add would not
		// change the broadcast group.
		notes = append(notes, "this assumes that the SM has no partitions.conf; if it has one, give it with --partitions")
	}
	doubt := p.fabric.doubtOfPorts()
	switch {
	case !p.fabric.IsFromSA():
		// The topology was read from a file, and the warnings from parsing it already say what it lacks.
	case doubt != nil:
		notes = append(notes, "the snapshot may lack ports that are locked out, because "+doubt.Sentences())
	case p.fabric.hidesSwitchLinks() && !p.opts.concernsMembers():
		notes = append(notes, "the SA did not show every link between switches, so some are not checked")
	}
	var newest rate.Speed
	for _, port := range p.fabric.Ports {
		newest = max(newest, port.Link.Speed)
	}
	if newest >= rate.NDR {
		notes = append(notes, fmt.Sprintf("this assumes an SM that knows %v; one that does not, such as OpenSM 3.3.23, "+
			"takes those ports for QDR at best", newest))
	}
	if slices.ContainsFunc(p.fabric.All().Unrated(), func(port *subnet.Port) bool { return port.Link.IsPlane() }) {
		notes = append(notes, "some ports have several planes, and the topology does not show all four of them, "+
			"so their rate is not known; `ipoib-agent check` on such a host shows it")
	}
	if p.fabric.hasPlanes {
		notes = append(notes, "a 1xXDR link between switches is one plane of a faster link, so those links are not checked")
	}
	return notes
}

// caveats returns notes for the report on the pitfalls of this partition's configuration, such as a setting that OpenSM
// may ignore.
func (part *partition) caveats() []string {
	const newestRateCode = 22
	var notes []string
	if part.Line() == 0 && part.Group == nil {
		notes = append(notes, "with no rule for it, hosts are limited members here, and cannot reach each other")
	}
	if part.Group != nil && part.OnlyLimited() {
		notes = append(notes, "no rule makes a host a full member, so the hosts cannot reach each other here; "+
			"a member is limited unless it has =full, or its rule has defmember=full")
	}
	if part.Generated {
		notes = append(notes, "no rule gives a P_Key, so OpenSM picks one, and may pick another later")
	}
	if part.Group != nil && part.mayLackMTU() {
		notes = append(notes, "the group's MTU is 4096, which also locks out any port with a smaller one; "+
			"plan knows the ports' MTUs only from a snapshot that has them (`ipoib-agent fabric --save`)")
	}
	if part.Group != nil && part.Group.SL != 0 {
		notes = append(notes, fmt.Sprintf("OpenSM uses sl=%d only if QoS is on (`qos TRUE` in opensm.conf); "+
			"otherwise the group gets SL 0", part.Group.SL))
	}
	if code := uint8(max(part.rate, part.highest)); code > newestRateCode {
		notes = append(notes, fmt.Sprintf("rate=%d needs a recent SM: OpenSM 3.3.23 creates no group above rate=%d",
			code, newestRateCode))
	}
	return notes
}
