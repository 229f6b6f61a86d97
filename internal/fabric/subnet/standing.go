package subnet

import (
	"cmp"
	"maps"
	"slices"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Standing says whether one port is a member of one partition, is a full member, and has joined its broadcast
// group. In the zero Standing, all three are Unknown.
type Standing struct {
	Member Answer // the port is a full or a limited member
	Full   Answer
	Joined Answer // the port has joined the partition's broadcast group
}

// Belongs reports whether the port is known to be a member of the partition. If Member is Unknown, it is true only if
// the port has joined the broadcast group.
func (s Standing) Belongs() bool { return s.Member == Yes || s.Member == Unknown && s.Joined == Yes }

// A partition is all that a Model knows of one P_Key.
type partition struct {
	group    *Group
	hasGroup Answer

	answers map[sa.GUID]Standing // by port GUID, for each port that the SA listed or was asked about
	others  Standing             // for every port that is not in answers
	// spoilt has the topics of this partition whose answers cannot be trusted, because the fabric changed while it
	// was being read.
	spoilt Topic

	members PortSet
	shown   Topic
}

// Standing returns whether a port is a member of a partition, is a full member, and has joined its group. With the
// SA's key, Member and Full are known even for a partition that the asking port is not in. DoubtIn says why an answer
// is Unknown.
func (m *Model) Standing(guid sa.GUID, pkey sa.PKey) Standing {
	return m.standingIn(m.partition(pkey), guid, m.Port(guid), pkey.Full())
}

// standingIn is Standing for a caller that has already looked up the partition and the port. port is nil if the
// snapshot has no port with that GUID.
func (m *Model) standingIn(p *partition, guid sa.GUID, port *Port, pkey sa.PKey) Standing {
	s, answered := p.answers[guid]
	if !answered && port != nil {
		s = p.others
	}
	if table := m.tableOf(guid, port); table != nil {
		s.Member = AnswerOf(table.IsIn(pkey))
		s.Full = AnswerOf(table.IsFull(pkey))
	}
	if p.hasGroup == No {
		s.Joined = No
	}
	// Discard the answers that a change during the read has made unreliable. The asking port's P_Key table came from
	// its own adapter, so for that port only Joined can be affected.
	if guid != m.From.GUID {
		s.forget(p.spoilt | m.spoilt[guid])
	} else {
		s.forget(p.spoilt & AllJoins)
	}
	if s.Full == Yes || s.Member == Unknown && port != nil && pkey == sa.DefaultPKey {
		s.Member = Yes
	}
	if s.Member == No {
		s.Full = No
	}
	return s
}

func (s *Standing) forget(spoilt Topic) {
	if spoilt&AllMembers != 0 {
		s.Member = Unknown
	}
	if spoilt&AllFullness != 0 {
		s.Full = Unknown
	}
	if spoilt&AllJoins != 0 {
		s.Joined = Unknown
	}
}

// Table returns a port's whole P_Key table, or nil if that is not known. Without the SA's key, only the table of the
// asking port is known.
func (m *Model) Table(guid sa.GUID) PKeyTable { return m.tableOf(guid, m.Port(guid)) }

func (m *Model) tableOf(guid sa.GUID, port *Port) PKeyTable {
	if guid == m.From.GUID && len(m.From.PKeys) > 0 {
		return m.From.PKeys
	}
	if port == nil || len(port.PKeys) == 0 || m.spoilt[guid]&AllMembers != 0 {
		return nil
	}
	return port.PKeys
}

// Slot0 returns the P_Key in the first slot of a port's table, with its membership
// bit as it is there, or 0 if that is not known.
func (m *Model) Slot0(guid sa.GUID) sa.PKey {
	if table := m.Table(guid); table != nil {
		return table[0]
	}
	return 0
}

// PKeys returns the P_Keys of the partitions that are known to exist, the default one first. If Shows(AllTables) is
// true, the list is complete: no host is in a partition that it lacks.
func (m *Model) PKeys() []sa.PKey {
	pkeys := slices.Collect(maps.Keys(m.byTable()))
	for _, p := range m.Partitions {
		pkeys = append(pkeys, p.PKey)
	}
	for _, p := range m.Foreign {
		if len(m.Members(p.PKey).Ports) > 0 {
			pkeys = append(pkeys, p.PKey)
		}
	}
	// Adding 1 wraps the default P_Key, 0xffff, around to 0, so the default partition sorts first.
	slices.SortFunc(pkeys, func(a, b sa.PKey) int { return cmp.Compare(a+1, b+1) })
	return slices.Compact(pkeys)
}

// OwnPKeys returns the partitions that the asking port is in, the default one first. The SA shows the multicast
// groups of these partitions only.
func (m *Model) OwnPKeys() []sa.PKey {
	pkeys := make([]sa.PKey, len(m.Partitions))
	for i, p := range m.Partitions {
		pkeys[i] = p.PKey
	}
	return pkeys
}

// Members returns the ports that were found to be members of a partition, or to have joined its broadcast group. The
// set may be incomplete, unless ShowsIn(pkey, AllMembers) is true. For a snapshot from ibnetdiscover, all ports are
// assumed to be in the default partition.
func (m *Model) Members(pkey sa.PKey) PortSet { return m.partition(pkey).members }

// Group returns a partition's broadcast group, and an Answer that says whether the partition has one. If the group
// changed while the fabric was being read, the Answer is Unknown, and the Group is the one that was read first.
func (m *Model) Group(pkey sa.PKey) (*Group, Answer) {
	p := m.partition(pkey)
	return p.group, p.hasGroup
}

// WhyOut returns why a port is not in a partition's broadcast group: NotInPartition, NoGroup, a reason from
// Group.Refuses, or NotJoined. The first two are returned whether or not the port has joined. Apart from those, it
// returns "" if the port has joined, or if it is not known whether it has.
func (m *Model) WhyOut(port *Port, pkey sa.PKey) mcast.Reason {
	standing := m.Standing(port.GUID, pkey)
	group, hasGroup := m.Group(pkey)
	switch {
	case standing.Member == No:
		return NotInPartition
	case hasGroup == No:
		return NoGroup
	case standing.Joined != No:
		return ""
	case group == nil:
		return NotJoined
	}
	return cmp.Or(group.Refuses(port), NotJoined)
}

func (m *Model) indexTables() map[sa.PKey][]*Port {
	members := map[sa.PKey][]*Port{}
	for _, port := range m.all.Ports {
		for _, key := range m.tableOf(port.GUID, port) {
			// An SM may give a port both the full and the limited form of a P_Key. The port must still be listed
			// once.
			list := members[key.Full()]
			if key.Base() != 0 && (len(list) == 0 || list[len(list)-1] != port) {
				members[key.Full()] = append(list, port)
			}
		}
	}
	return members
}
