package subnet

import "ipoib-agent/sa"

// partition returns what the model knows of the partition pkey: its group, its members and their standings. The result
// is computed on the first call for each P_Key, and then cached.
func (m *Model) partition(pkey sa.PKey) *partition {
	pkey = pkey.Full()
	if known, found := m.partitions.Load(pkey); found {
		return known.(*partition)
	}
	p := &partition{}
	for _, gap := range m.Gaps {
		if gap.concerns(pkey) && (gap.Kind == ManagerRestarted || gap.Kind == GroupChanged) {
			p.spoilt |= gap.hides()
		}
	}
	stored := m.stored[pkey]
	if stored == nil {
		stored = &Partition{PKey: pkey}
	}
	p.readGroup(stored)
	m.readAnswers(p, stored)
	m.findMembers(p, stored)
	p.shown = m.topicsShown(p, stored)
	m.partitions.Store(pkey, p)
	return p
}

func (p *partition) readGroup(stored *Partition) {
	p.group = stored.Group
	if (stored.Group != nil || stored.NoGroup) && p.spoilt&ItsGroup == 0 {
		p.hasGroup = AnswerOf(stored.Group != nil)
	}
}

func (m *Model) readAnswers(p *partition, stored *Partition) {
	p.answers = make(map[sa.GUID]Standing, len(stored.Members)+len(stored.Spot))
	for _, member := range stored.Members {
		standing := Standing{Member: Yes, Full: member.Full, Joined: member.Joined}
		if stored.OnlyJoined { // having joined does not prove membership: a port stays joined if it loses the P_Key
			standing.Member = member.Member
		}
		p.answers[member.GUID] = standing
	}
	for _, answer := range stored.Spot {
		p.answers[answer.GUID] = Standing{answer.Member, answer.Full, answer.Joined}
	}
	switch {
	case stored.Members == nil:
		p.others = stored.Unlisted
	case stored.OnlyJoined:
		p.others = Standing{Joined: No}
	case m.From.IsIn(stored.PKey) && !m.From.IsFull(stored.PKey):
		p.others = Standing{Full: No} // a limited member sees all full members, so an unlisted port is not one
	default:
		p.others = Standing{Member: No}
	}
}

func (m *Model) findMembers(p *partition, stored *Partition) {
	byTable := m.byTable()[stored.PKey]
	if m.holdsEveryPort(stored.PKey) || len(byTable) == len(m.Ports) {
		p.members = m.all
		return
	}
	if len(p.answers) == 0 {
		p.members = newPortSet(byTable)
		return
	}
	var guids []sa.GUID
	for _, port := range byTable {
		guids = append(guids, port.GUID)
	}
	for _, member := range stored.Members {
		guids = append(guids, member.GUID)
	}
	for _, answer := range stored.Spot {
		if answer.Member == Yes || answer.Full == Yes || answer.Joined == Yes {
			guids = append(guids, answer.GUID)
		}
	}
	p.members, _ = m.Select(guids)
}

// holdsEveryPort reports whether all ports can be assumed to be members of a partition. That is so for the default
// partition in a snapshot from ibnetdiscover, whose output has no P_Keys.
func (m *Model) holdsEveryPort(pkey sa.PKey) bool { return !m.IsFromSA() && pkey == sa.DefaultPKey }

// topicsShown returns the Topics, such as ItsGroup and AllMembers, on which the snapshot has complete information for
// one partition. For AllMembers, AllFullness and AllJoins it checks the answers about each port, so the result is right
// even if no Gap was recorded for a missing answer.
func (m *Model) topicsShown(p *partition, stored *Partition) Topic {
	var shown Topic
	if p.hasGroup != Unknown {
		shown |= ItsGroup
	}
	if !m.Shows(SomePorts) {
		return shown
	}
	if stored.Members != nil || m.holdsEveryPort(stored.PKey) || m.From.Keyed && !m.has(NoMemberTable) {
		shown |= SomeMembers
	}
	// Some members may be hidden, unless the snapshot has all ports or the asking port is a full member. A full member
	// can talk to every other member, so the SA shows it all of them.
	if !m.Shows(AllPorts) && !m.From.IsFull(stored.PKey) {
		return shown
	}
	shown |= standings
	for _, port := range m.portsInDoubt(p) {
		standing := m.standingIn(p, port.GUID, port, stored.PKey)
		if standing.Member == Unknown {
			shown &^= AllMembers
		}
		if standing.Full == Unknown {
			shown &^= AllFullness
		}
		if standing.Joined == Unknown && standing.Member != No {
			shown &^= AllJoins
		}
	}
	return shown
}

// portsInDoubt returns the ports that may have an Unknown field in their Standing in a partition. If every port's
// P_Key table is known, only the members can, which saves a scan of all ports for each of many small partitions.
func (m *Model) portsInDoubt(p *partition) []*Port {
	if m.allHaveTables && p.spoilt == 0 {
		return p.members.Ports
	}
	return m.Ports
}
