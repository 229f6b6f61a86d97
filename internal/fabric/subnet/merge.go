package subnet

import (
	"cmp"
	"slices"

	"ipoib-agent/sa"
)

// IsSettled reports whether the snapshot's answers about a port can be trusted. They cannot if the port left while the
// snapshot was read, if the SM was still setting the port up, or if another port had the same LID. It is true for a
// GUID that the snapshot does not have.
func (m *Model) IsSettled(guid sa.GUID) bool { return m.spoilt[guid] == 0 }

// Merge returns a model with the last known state of each port, switch and group. It has what the later model shows,
// except for new ports whose data cannot be trusted yet, and takes from the earlier model what the later one was not
// able to show. As a rule, the result shows a Topic if either model does. It mixes data from different times, so never
// save its snapshot.
//
// While a port's description names no host, as during a boot, the port keeps its earlier description. For a port
// that the earlier model lacks, the function recall gives that description, or "".
func Merge(earlier, later *Model, recall func(sa.GUID) string) *Model {
	from := merger{earlier: earlier, later: later, recall: recall}
	ports, odd := from.ports()
	s := &Snapshot{
		Taken:    later.Taken,
		From:     later.From,
		Ports:    ports,
		Devices:  from.devices(),
		Cables:   from.cables(),
		Managers: from.managers(),
	}
	for _, pkey := range PKeysOfEither(earlier, later) {
		if later.stored[pkey] != nil && later.From.IsIn(pkey) {
			s.Partitions = append(s.Partitions, from.partition(pkey, odd))
		} else if from.keepsForeign(pkey) {
			s.Foreign = append(s.Foreign, from.partition(pkey, odd))
		}
	}

	if from.addsNothing(s) {
		return later
	}
	merged := NewModel(s)
	from.setView(merged)
	return merged
}

// PKeysOfEither returns the P_Keys of all partitions that a, b or both know of, each once, in rising order.
func PKeysOfEither(a, b *Model) []sa.PKey {
	pkeys := append(a.PKeys(), b.PKeys()...)
	slices.Sort(pkeys)
	return slices.Compact(pkeys)
}

// A merger combines an earlier and a later model for Merge. Its methods return the ports, devices, cables and other
// parts of the merged snapshot.
type merger struct {
	earlier, later *Model
	recall         func(sa.GUID) string
}

// addsNothing reports whether the earlier model contributes nothing: the merged snapshot s equals the later snapshot,
// and the later model shows all cables and every Topic that the earlier one does, with no port that came, left or is
// unsettled. Merge can then return the later model, and keep the results that it has cached.
func (m merger) addsNothing(s *Snapshot) bool {
	later := m.later
	seesAsMuch := later.hidden&^m.earlier.hidden == 0 && len(later.spoilt) == 0 && len(later.cameLate) == 0
	return seesAsMuch && later.Shows(AllCables) &&
		slices.Equal(s.Ports, later.Ports) &&
		slices.Equal(s.Devices, later.Devices) &&
		slices.Equal(s.Cables, later.Cables) &&
		slices.Equal(s.Managers, later.Managers) &&
		slices.Equal(s.Partitions, later.Partitions) &&
		slices.Equal(s.Foreign, later.Foreign)
}

// setView sets which Topics the merged model has complete information on. As a rule, those are the topics of either
// model. But some answers need two topics from the same snapshot. For example, the cables are known only if one
// snapshot showed both the switches and the links.
func (m merger) setView(merged *Model) {
	merged.hidden = m.earlier.hidden & m.later.hidden
	if !merged.allHaveTables {
		merged.hidden |= AllTables
	}
	if merged.Shows(AllPorts) && !m.earlier.listsAllManagers() && !m.later.listsAllManagers() {
		merged.hidden |= Managers
	}

	seesCables := m.later
	if m.earlier.Shows(AllCables) || !m.later.Shows(AllSwitches|Links) {
		seesCables = m.earlier
	}
	merged.uncabled = seesCables.uncabled
	merged.hidesUnknownCables = seesCables.hidesUnknownCables || !seesCables.Shows(AllSwitches|Links)
}

// ports returns all ports of the merged snapshot. odd has the GUIDs of those among them that only one of the two models
// has, or for which IsSettled is false in either. The caller must work out their partition memberships one by one,
// since a partition's default for the ports that it does not list may be wrong for them.
func (m merger) ports() (all []*Port, odd []sa.GUID) {
	all = make([]*Port, 0, len(m.later.Ports))
	for _, is := range m.later.Ports {
		if m.isArriving(is) {
			continue
		}
		was := m.earlier.Port(is.GUID)
		all = append(all, m.port(was, m.later.withoutDoubts(is)))
		if was == nil || !m.later.IsSettled(is.GUID) || !m.earlier.IsSettled(is.GUID) {
			odd = append(odd, is.GUID)
		}
	}
	for _, was := range m.earlier.Ports {
		if !m.later.WouldShowPort(was) {
			all = append(all, m.earlier.withoutDoubts(was))
			odd = append(odd, was.GUID)
		}
	}
	return all, odd
}

// isArriving reports whether a port is new in the later model, and the answers about it cannot be trusted yet (see
// IsSettled). The merged snapshot leaves such a port out, so that it still counts as new once the answers are
// reliable.
func (m merger) isArriving(port *Port) bool {
	return m.earlier.Port(port.GUID) == nil && m.earlier.WouldShowPort(port) && !m.later.IsSettled(port.GUID)
}

// port combines what the earlier model (was) and the later model (is) know of one port. If the port is new, was is nil.
// If the earlier model adds nothing, it returns the argument "is" itself, and not a copy.
func (m merger) port(was, is *Port) *Port {
	port := *is
	port.PKeys = m.table(is.GUID)
	switch {
	case was == nil && HostOf(is.Node) == "":
		port.Node = cmp.Or(m.recall(is.GUID), is.Node)
	case was != nil && was.Node != is.Node && HostOf(is.Node) == "" && HostOf(was.Node) != "":
		port.Node = was.Node
		port.Mapped = was.Mapped
	}
	if was != nil {
		was = m.earlier.withoutDoubts(was)
		port.Link = cmp.Or(is.Link, was.Link)
		port.MTU = cmp.Or(is.MTU, was.MTU)
		port.Peer = cmp.Or(is.Peer, was.Peer)
	}

	// The asking port's P_Key table is kept in Snapshot.From, so it does not matter whether its Port has a copy.
	sameTable := slices.Equal(port.PKeys, is.PKeys) || is.GUID == m.later.From.GUID
	if sameTable && port.End == is.End && port.Link == is.Link && port.MTU == is.MTU && port.Peer == is.Peer {
		return is
	}
	return new(port)
}

// withoutDoubts returns the port as it is if the answers about it can be trusted (see IsSettled). Otherwise it returns
// a copy with only the port's name, number, GUIDs and LID, because the link, MTU, peer and P_Key table may be out of
// date or belong to another port.
func (m *Model) withoutDoubts(port *Port) *Port {
	if m.IsSettled(port.GUID) {
		return port
	}
	return &Port{End: port.End, GUID: port.GUID, LID: port.LID, Mapped: port.Mapped}
}

// table returns a port's P_Key table for the merged snapshot, or nil if it is not known. If only the earlier model has
// the table, the result is a copy that is updated with what the later model knows of the port's memberships.
func (m merger) table(guid sa.GUID) PKeyTable {
	if table := m.later.Table(guid); table != nil {
		return table
	}
	table := slices.Clone(m.earlier.Table(guid))
	if table == nil {
		return nil
	}
	for _, p := range slices.Concat(m.later.Partitions, m.later.Foreign) {
		standing := m.standing(guid, p.PKey)
		switch {
		case standing.Member == No:
			table = table.replace(p.PKey, 0)
		case standing.Full == Yes:
			table = table.replace(p.PKey, p.PKey.Full())
		case standing.Full == No:
			table = table.replace(p.PKey, p.PKey.Base())
		default:
			return nil // it is not known whether the port is a full or limited member, so its table is unknown too
		}
	}
	return table
}

// replace writes key into each slot that holds a P_Key of the partition pkey, or appends key if there is no such slot.
// A key of 0 empties those slots, and so removes the partition from the table.
func (t PKeyTable) replace(pkey, key sa.PKey) PKeyTable {
	if !t.IsIn(pkey) && key != 0 {
		return append(t, key)
	}
	for slot := range t {
		if t[slot].Base() == pkey.Base() {
			t[slot] = key
		}
	}
	return t
}

func (m merger) standing(guid sa.GUID, pkey sa.PKey) Standing {
	return m.later.Standing(guid, pkey).over(m.earlier.Standing(guid, pkey))
}

// over fills the Unknown fields of a Standing from an earlier Standing of the same port. If the port has entered or
// left the partition in between, the earlier answers are out of date and are not used.
func (s Standing) over(earlier Standing) Standing {
	if s.Member != Unknown && earlier.Member != Unknown && s.Member != earlier.Member {
		return s
	}
	return Standing{
		Member: cmp.Or(s.Member, earlier.Member),
		Full:   cmp.Or(s.Full, earlier.Full),
		Joined: cmp.Or(s.Joined, earlier.Joined),
	}
}

// keepsForeign reports whether the merged snapshot must keep, in Snapshot.Foreign, a partition that the port which
// queried the SA is not in. It must if the later snapshot has a Partition for that P_Key, or if the earlier one has and
// the later one cannot tell for every port whether it is a member.
func (m merger) keepsForeign(pkey sa.PKey) bool {
	if m.later.stored[pkey] != nil {
		return true
	}
	return m.earlier.stored[pkey] != nil && !m.later.ShowsIn(pkey, AllMembers)
}

func (m merger) partition(pkey sa.PKey, odd []sa.GUID) *Partition {
	if stored := m.later.stored[pkey]; stored != nil && len(odd) == 0 && m.laterSuffices(pkey) {
		return stored
	}
	was, is := m.earlier.partition(pkey), m.later.partition(pkey)
	merged := &Partition{PKey: pkey, Unlisted: is.usual().over(was.usual())}
	for _, p := range []*partition{was, is} {
		if p.hasGroup != Unknown {
			merged.Group = p.group
			merged.NoGroup = p.hasGroup == No
		}
	}

	done := make(map[sa.GUID]bool, len(is.answers))
	note := func(guid sa.GUID) {
		if done[guid] {
			return
		}
		done[guid] = true
		if m.lacksPort(guid) {
			return
		}
		if s := m.standing(guid, pkey); s != merged.Unlisted {
			merged.Spot = append(merged.Spot, Member{GUID: guid, Member: s.Member, Full: s.Full, Joined: s.Joined})
		}
	}
	for _, guid := range odd {
		note(guid)
	}
	for _, p := range []*partition{was, is} {
		for guid := range p.answers {
			note(guid)
		}
	}
	return merged
}

// laterSuffices reports whether the later model knows everything about a partition that the earlier model knows. It
// assumes that both models have the same ports, apart from ports that have left the fabric.
func (m merger) laterSuffices(pkey sa.PKey) bool {
	was, is := m.earlier.partition(pkey), m.later.partition(pkey)
	if is.spoilt != 0 || is.hasGroup == Unknown && was.hasGroup != Unknown {
		return false
	}
	if is.shown&standings == standings {
		return true
	}
	if is.usual().over(was.usual()) != is.usual() {
		return false
	}
	for _, p := range []*partition{was, is} {
		for guid := range p.answers {
			if m.later.Port(guid) != nil && m.standing(guid, pkey) != m.later.Standing(guid, pkey) {
				return false
			}
		}
	}
	return true
}

// usual returns the Standing (member, full member, joined) that applies in this partition to each port that the SA
// neither listed nor was asked about.
func (p *partition) usual() Standing {
	s := p.others
	if p.hasGroup == No {
		s.Joined = No
	}
	s.forget(p.spoilt)
	if s.Member == No {
		s.Full = No
	}
	return s
}

// lacksPort reports whether a port is left out of the merged snapshot: because neither model has it, because the later
// model proves that it has gone, or because it is new and its data cannot be trusted yet.
func (m merger) lacksPort(guid sa.GUID) bool {
	if is := m.later.Port(guid); is != nil {
		return m.isArriving(is)
	}
	was := m.earlier.Port(guid)
	return was == nil || m.later.WouldShowPort(was)
}

func (m merger) devices() []Device {
	devices := slices.Clone(m.later.Devices)
	if m.later.Shows(AllSwitches) {
		return devices
	}
	for _, was := range m.earlier.Devices {
		if m.later.Device(was.NodeGUID) == nil {
			devices = append(devices, was)
		}
	}
	return devices
}

func (m merger) cables() []Cable {
	var cables []Cable
	before := WiringOf(m.earlier.Cables)
	for _, cable := range m.later.Cables {
		if was, found := before.Find(cable); found {
			cable.Link = cmp.Or(cable.Link, was.Link)
		}
		if cable.B.NodeGUID != 0 {
			cables = append(cables, cable)
		}
	}

	now := WiringOf(cables)
	mayHoldIt := func(end End) bool {
		_, hasAnotherCable := now[end.Socket()]
		switchIsGone := m.later.Shows(AllSwitches) && m.later.Device(end.NodeGUID) == nil
		return !hasAnotherCable && !switchIsGone
	}
	for _, was := range m.earlier.Cables {
		if !m.later.WouldShowCable(was) && mayHoldIt(was.A) && mayHoldIt(was.B) {
			cables = append(cables, was)
		}
	}
	return cables
}

func (m merger) managers() []Manager {
	if m.later.Master() == nil {
		return m.earlier.Managers
	}
	managers := slices.Clone(m.later.Managers)
	for _, was := range m.earlier.Managers {
		if was.State != Master && !m.later.WouldShowManager(was.GUID) && !m.later.HasManager(was.GUID) {
			managers = append(managers, was)
		}
	}
	return managers
}

func (m *Model) listsAllManagers() bool { return m.Master() != nil && m.Shows(AllPorts|Managers) }

// HasManager reports whether the snapshot lists a subnet manager at the port with this GUID, in any state but
// NotActive.
func (s *Snapshot) HasManager(guid sa.GUID) bool {
	return slices.ContainsFunc(s.Managers, func(m Manager) bool { return m.GUID == guid && m.Works() })
}
