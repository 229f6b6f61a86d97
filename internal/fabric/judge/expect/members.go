package expect

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A partitionJudge checks the fabric against one [[partition]] entry of the expect file.
type partitionJudge struct {
	*judge
	*roster
	pkey sa.PKey

	// suspects are the ports that may belong to a host which the [[partition]] names but which was not found for
	// certain. That host is reported as unjudged already, so these ports are not also reported as unexpected
	// members.
	suspects map[*subnet.Port]bool
	// left has the ports that are already reported as not being members of the partition, or as not being full members
	// where even limited membership is not known. Their slot 0 and their joins are not checked.
	left map[*subnet.Port]bool
}

func (j *judge) judgePartition(r *roster) {
	p := &partitionJudge{
		judge:    j,
		roster:   r,
		pkey:     r.PKey,
		suspects: map[*subnet.Port]bool{},
		left:     map[*subnet.Port]bool{},
	}
	// If the snapshot shows no partitions at all, one unjudged entry says so for this partition, and its ports are
	// not checked one by one.
	if !j.model.IsFromSA() || !j.model.Shows(subnet.SomePorts) {
		p.judgeUnseen()
		return
	}
	for doubt := range r.doubts {
		for _, port := range doubt.Ports {
			p.suspects[port] = r.wanted[port] == partitions.NotMember
		}
	}
	for _, port := range j.members(r) {
		if !p.suspects[port] {
			p.judgeMember(port)
		}
	}
	if r.hiddenGUIDs > 0 && j.Only == nil {
		j.unjudged(NotInPartition, p.pkey, j.names.hidden).general = true
	}
	p.judgeStrangers()
	p.judgeSlots()
	p.judgeGroup()
	p.judgeJoins()
}

func (p *partitionJudge) judgeUnseen() {
	code := NotInPartition
	if len(p.Members) == 0 {
		code = UnexpectedMember
	}
	d := p.unjudged(code, p.pkey, p.doubt(subnet.SomeMembers|subnet.AllFullness))
	d.general = p.Only == nil
	for _, port := range p.members(p.roster) {
		p.addHostOf(d, port)
	}
}

// addHostOf adds a port's host to an entry about something that could not be judged. The port itself is listed only if
// it names no host, because such an entry could otherwise list every port of the fabric.
func (j *judge) addHostOf(d *draft, port *subnet.Port) {
	name := j.nameOf(port)
	switch {
	case name == "":
		j.addPort(d, port)
	case j.wants(name):
		d.hosts[name] = false
	}
}

func (p *partitionJudge) doubt(topics subnet.Topic) *Doubt { return p.doubtIn(p.pkey, topics) }

var bothMemberships = &Doubt{
	Reason:  Ambiguous,
	Message: "the file makes a port a full member by its GUID and a limited one by its name, or the reverse",
	Hint:    "name the port only once",
}

func (p *partitionJudge) judgeMember(port *subnet.Port) {
	standing := p.model.Standing(port.GUID, p.pkey)
	wantsFull := p.membership(port) == partitions.Full
	switch {
	case standing.Member == subnet.No:
		p.left[port] = true
		p.addPort(p.difference(NotInPartition, notIn), port)
	case p.ambiguous[port]:
		p.addPort(p.unjudged(NotFull, p.pkey, bothMemberships), port)
	case wantsFull && standing.Full == subnet.No && standing.Member == subnet.Unknown:
		p.left[port] = true
		p.addPort(p.difference(NotFull, notFullIn), port)
	case wantsFull && standing.Full == subnet.No:
		p.addPort(p.difference(NotFull, onlyLimitedIn), port)
	case standing.Member == subnet.Unknown:
		p.addHostOf(p.unjudged(NotInPartition, p.pkey, p.doubt(subnet.AllMembers)), port)
	case wantsFull && standing.Full == subnet.Unknown:
		p.addHostOf(p.unjudged(NotFull, p.pkey, p.doubt(subnet.AllFullness)), port)
	case standing.Full == subnet.Unknown:
		p.addHostOf(p.unjudged(UnexpectedFull, p.pkey, p.doubt(subnet.AllFullness)), port)
	case !wantsFull && standing.Full == subnet.Yes:
		p.addPort(p.difference(UnexpectedFull, fullIn), port)
	}
}

// A predicate is the part of a message that describes a wrong membership, in the singular and in the plural.
type predicate struct{ one, many string }

var (
	notIn         = predicate{"is not in %v", "are not in %v"}
	notFullIn     = predicate{"is not a full member of %v", "are not full members of %v"}
	onlyLimitedIn = predicate{"is only a limited member of %v", "are only limited members of %v"}
	fullIn        = predicate{
		"is a full member of %v, but should be limited",
		"are full members of %v, but should be limited",
	}
	strangerIn = predicate{"is in %v, but should not be", "are in %v, but should not be"}
)

// difference returns the draft entry for the ports whose membership differs from the expect file in one way, which the
// predicate words for the message, as in "is not in %v". In a tenant's partition, every such difference is critical.
func (p *partitionJudge) difference(code string, is predicate) *draft {
	d := p.unmet(cause{code: code, pkey: p.pkey, detail: is.one}, func(d *draft) (string, string) {
		return p.subject(d, fmt.Sprintf(is.one, p.Partition), fmt.Sprintf(is.many, p.Partition)), p.reconcile()
	})
	if p.Tenant != "" {
		d.severity = finding.Critical
	}
	return d
}

func (l *layout) reconcile() string { return finding.Reconcile(l.File.Path) }

// judgeStrangers reports the ports that are members of the partition although its [[partition]] entry in the expect
// file does not allow them to be.
func (p *partitionJudge) judgeStrangers() {
	if p.others != partitions.NotMember {
		return
	}
	isStranger := func(port *subnet.Port) bool { return p.wanted[port] == partitions.NotMember && !p.suspects[port] }
	for _, port := range p.model.Members(p.pkey).Ports {
		if isStranger(port) && p.model.Standing(port.GUID, p.pkey).Member == subnet.Yes {
			p.addPort(p.difference(UnexpectedMember, strangerIn), port)
		}
	}
	if p.model.ShowsIn(p.pkey, subnet.AllMembers) {
		return
	}
	isInDoubt := func(port *subnet.Port) bool {
		isUnknown := p.model.Standing(port.GUID, p.pkey).Member == subnet.Unknown
		return isUnknown && isStranger(port) && p.wants(p.nameOf(port))
	}
	mayHideMembers := p.Only == nil && !p.model.Shows(subnet.AllPorts) && !p.model.From.IsFull(p.pkey)
	if mayHideMembers || slices.ContainsFunc(p.model.Ports, isInDoubt) {
		p.unjudged(UnexpectedMember, p.pkey, p.doubt(subnet.AllMembers)).general = true
	}
}

func (p *partitionJudge) judgeSlots() {
	if !p.Slot0 {
		return
	}
	hidden := cmp.Or(doubtOf(p.model.Doubt(subnet.AllTables)), p.doubt(subnet.AllMembers))
	for _, port := range p.members(p.roster) {
		if p.left[port] || p.suspects[port] || p.Tenant != "" && p.shared[port] {
			continue
		}
		first := p.model.Slot0(port.GUID)
		switch {
		case p.model.Table(port.GUID) == nil:
			p.addHostOf(p.unjudged(Slot0Differs, p.pkey, hidden), port)
		case first.Full() != p.pkey:
			c := cause{code: Slot0Differs, pkey: p.pkey, detail: first.String()}
			d := p.unmet(c, func(d *draft) (string, string) {
				message := fmt.Sprintf("%s %v in slot 0, and not %v", p.subject(d, "has", "have"), first, p.Partition)
				return message, p.reconcile()
			})
			p.addPort(d, port)
		}
	}
}

// judgeOtherPartitions reports the partitions, other than the default one, that exist on the fabric but have no
// [[partition]] entry in the expect file. It reports none if the file has no [[partition]] entry at all.
func (j *judge) judgeOtherPartitions() {
	if len(j.File.Partitions) == 0 {
		return
	}
	named := map[sa.PKey]bool{sa.DefaultPKey: true}
	for _, entry := range j.File.Partitions {
		named[entry.PKey] = true
	}
	for _, pkey := range j.model.PKeys() {
		if named[pkey] || !j.asksAbout(pkey) {
			continue
		}
		d := j.unmet(cause{code: UnexpectedPartition, pkey: pkey}, j.wordOtherPartition)
		for _, port := range j.model.Members(pkey).Ports {
			if j.model.Standing(port.GUID, pkey).Member == subnet.Yes {
				j.addPort(d, port)
			}
		}
	}
	// The snapshot may hide further unexpected partitions. That is reported only as a note, because everything that the
	// expect file demands can still be checked. If it counted as unjudged, the verdict could never be OK without the
	// SA's key.
	if hidden := j.model.Doubt(subnet.AllTables); hidden != nil && j.PKey == 0 && j.model.IsFromSA() {
		const unseen = "a partition that neither the file nor this port has would not be seen: "
		j.note(UnexpectedPartition, unseen+hidden.Message, hidden.Hint)
	}
}

func (j *judge) wordOtherPartition(d *draft) (message, hint string) {
	message = fmt.Sprintf("%s in %v, which the file does not name", j.subject(d, "is", "are"), d.pkey)
	if !j.model.ShowsIn(d.pkey, subnet.AllMembers) {
		message += ", and other ports may be"
	}
	return message, "give the partition an entry in the file. If the entry has no members, " +
		"`ipoib-agent plan --expect` prints the edit that takes the P_Key from every port"
}
