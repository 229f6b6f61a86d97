// Package subnet holds the model of a fabric that all commands share. A Snapshot is filled from the subnet
// administrator (SA), from the output of ibnetdiscover, or from a file. It holds what was seen, and a Gap for each
// thing that could not be seen. Code that judges the fabric uses a Model of the snapshot, which answers two questions:
// whether a port is a member of a partition (Standing), and whether the snapshot would show something if it were there
// (Shows, ShowsIn and the WouldShow methods).
//
// The JSON field names in this package are written to files, so they must stay compatible.
package subnet

import (
	"slices"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Snapshot is a fabric as one port saw it at one time. It is not changed once filled.
type Snapshot struct {
	Taken time.Time `json:"taken"`
	From  Viewpoint `json:"from"`

	Ports   []*Port  `json:"ports"`   // the ports of the hosts' adapters
	Devices []Device `json:"devices"` // switches, routers and aggregation nodes
	Cables  []Cable  `json:"cables"`  // the cables between Devices; a host's cable is in its Port

	// Partitions has the partitions that the asking port is in, with the default partition first.
	Partitions []*Partition `json:"partitions"`
	Foreign    []*Partition `json:"foreign_partitions,omitempty"` // partitions that the asking port is not in
	Multicast  *Multicast   `json:"multicast,omitempty"`          // nil if not known
	Managers   []Manager    `json:"managers"`                     // the master first; none if not known
	Gaps       []Gap        `json:"gaps"`
}

// A Viewpoint is the asking port: the port from which the snapshot was taken. In a snapshot from ibnetdiscover, at
// most its GUID is known.
type Viewpoint struct {
	Device string    `json:"device"`
	Number int       `json:"port"`
	GUID   sa.GUID   `json:"guid,string"`
	SMLID  uint16    `json:"sm_lid"`
	PKeys  PKeyTable `json:"pkeys"`   // the port's P_Key table, without the empty slots at the end
	UsesIP []sa.PKey `json:"uses_ip"` // the partitions in which the port has an IPoIB interface that is up

	// Elsewhere names the other ports of the asking host that the asking port cannot see. They may be on another
	// subnet.
	Elsewhere []string `json:"elsewhere,omitempty"`

	Keyed    bool `json:"keyed,omitzero"`     // the requests carried the SA's key (SM_Key), and the SA accepted it
	NeedsKey bool `json:"needs_key,omitzero"` // the SA gives no table without its key
	// DefaultKey says that the key which the SA accepted is the well-known default key of subnet managers.
	DefaultKey bool `json:"default_key,omitzero"`
	// Logged estimates how many lines OpenSM logged because of the requests for this snapshot.
	Logged int `json:"logged,omitzero"`
}

// IsFromSA reports whether the snapshot was read from the SA, and not from the output of ibnetdiscover.
func (s *Snapshot) IsFromSA() bool { return s.From.Device != "" }

// PortID returns the device name and the port number that identify the asking port on its host.
func (v *Viewpoint) PortID() mcast.PortID { return mcast.PortID{Device: v.Device, Number: v.Number} }

// IsFull reports whether the port is a full member of a partition.
func (v *Viewpoint) IsFull(pkey sa.PKey) bool { return v.PKeys.IsFull(pkey) }

// IsIn reports whether the asking port is a full or a limited member of the partition pkey.
func (v *Viewpoint) IsIn(pkey sa.PKey) bool { return v.PKeys.IsIn(pkey) }

// A PKeyTable is the P_Keys of one port, in the order of their slots.
type PKeyTable []sa.PKey

// IsFull reports whether the table makes its port a full member of a partition.
func (t PKeyTable) IsFull(pkey sa.PKey) bool { return slices.Contains(t, pkey.Full()) }

// IsIn reports whether the table makes its port a full or limited member of a partition.
func (t PKeyTable) IsIn(pkey sa.PKey) bool { return t.IsFull(pkey) || slices.Contains(t, pkey.Base()) }

// An End is one end of a cable: a numbered port of a node. The zero End stands for an end that the snapshot does not
// show.
type End struct {
	Node     string  `json:"node"` // the node description, safe to print
	NodeGUID sa.GUID `json:"node_guid,string"`
	Number   int     `json:"port"`
}

// A Port is a cabled port of a host's adapter.
type Port struct {
	End
	GUID     sa.GUID `json:"guid,string"` // 0 in the output of the oldest ibnetdiscover
	LID      uint16  `json:"lid,omitzero"`
	Link     Link    `json:"link,omitzero"`          // the width and speed at this end; the SA checks joins against it
	Possible Link    `json:"possible_link,omitzero"` // the best width and speed that both ends of the cable support
	MTU      sa.MTU  `json:"mtu_code,omitzero"`      // 0 if not known
	Peer     End     `json:"peer,omitzero"`

	// PKeys is the port's whole P_Key table. The SA gives it only to a request that carries the SA's key.
	PKeys PKeyTable `json:"pkeys,omitempty"`
	// Guarded says whether the port is protected by an M_Key that it does not reveal when queried. If it is not, root
	// on any host can rewrite the port's P_Key table. This is known only with the SA's key.
	Guarded Answer `json:"guarded,omitzero"`

	// Mapped says that Node, the node description, was replaced by a name from the administrator's node name map, so
	// the host cannot have chosen it.
	Mapped bool `json:"-"`
	// OwnDescription is the node description that the host itself set, if a node name map has replaced it.
	OwnDescription string `json:"-"`
}

// HasFactoryDescription reports whether the port still has a default node description, which names no host, as happens
// while the host boots. A name from a node name map does not change the answer.
func (p *Port) HasFactoryDescription() bool {
	return HostOf(p.Node) == "" || p.Mapped && HostOf(p.OwnDescription) == ""
}

// A DeviceKind says whether a Device is a switch, a router or an aggregation node.
type DeviceKind string

// The kinds of Device. An aggregation node looks like an adapter, but is inside a switch.
const (
	Switch          DeviceKind = "switch"
	Router          DeviceKind = "router"
	AggregationNode DeviceKind = "aggregation_node"
)

// A Device is a switch, or one port of a router or of an aggregation node. Its GUID may appear among the members of a
// partition, but it does not count as a host.
type Device struct {
	End
	Kind          DeviceKind `json:"kind"`
	GUID          sa.GUID    `json:"guid,string"`
	LID           uint16     `json:"lid,omitzero"`
	MulticastLIDs int        `json:"multicast_lids,omitzero"` // how many multicast LIDs the switch can forward
}

// A Cable connects two Devices, or a Device and a node that the snapshot does not show. If the two ends report
// different widths or speeds, Link is the slower of the two.
type Cable struct {
	A        End  `json:"a"`
	B        End  `json:"b,omitzero"`
	Link     Link `json:"link,omitzero"`
	Possible Link `json:"possible_link,omitzero"`
}

// A Partition holds what a snapshot found out about one partition: its broadcast group and its members.
type Partition struct {
	PKey    sa.PKey `json:"pkey"`            // with the full-membership bit set
	Group   *Group  `json:"group,omitempty"` // nil if there is none, or if that is not known
	NoGroup bool    `json:"no_group,omitzero"`

	// Members lists the partition's members that the SA showed, and is nil if they are not known. If the asking port is
	// a limited member, it sees only itself and the full members. In the default partition it also sees each port that
	// it can talk to in some other partition.
	Members []Member `json:"members"`
	// OnlyJoined says that Members lists only the members that have joined the broadcast group.
	OnlyJoined bool `json:"only_joined,omitzero"`
	// Spot has the SA's answers about ports that were asked about one by one, and that are not in Members. Such a
	// port may or may not be a member.
	Spot []Member `json:"spot,omitempty"`
	// Unlisted says, for all ports that are not in Spot, whether they are members, are full members and have joined. It
	// applies only if Members is nil. Only Merge sets it; the readers of a fabric leave it unknown.
	Unlisted Standing `json:"-"`
}

// A Group is an IPoIB broadcast group.
type Group struct {
	Rate rate.Rate `json:"rate_code"`
	MTU  sa.MTU    `json:"mtu_code"`
	QKey uint32    `json:"qkey"`
	SL   uint8     `json:"sl"`
	MLID uint16    `json:"mlid"`
}

// A Member has the SA's answers about one port in a Partition.
type Member struct {
	GUID sa.GUID `json:"guid,string"`
	// Member says whether the port is in the partition. It is left Unknown in Partition.Members, where being listed
	// already means yes, unless Partition.OnlyJoined is set.
	Member Answer `json:"member,omitzero"`
	Full   Answer `json:"full,omitzero"`
	Joined Answer `json:"joined,omitzero"`
}

// Multicast counts the multicast groups in the partitions that the asking port is in.
type Multicast struct {
	Groups        map[GroupKind]int `json:"groups"`
	LIDs          int               `json:"lids"` // the multicast LIDs in use; several groups may share one
	SolicitedLIDs int               `json:"solicited_lids"`
	HighestLID    int               `json:"highest_lid"` // the highest multicast LID in use, as an index: 1 means 0xc000
}

// A GroupKind says what a multicast group is for.
type GroupKind string

// The kinds of multicast group.
const (
	Broadcast     GroupKind = "broadcast"
	IPv4          GroupKind = "ipv4"
	IPv6          GroupKind = "ipv6"
	SolicitedNode GroupKind = "ipv6_solicited_node" // IPv6 makes one such group for each address
	NotIP         GroupKind = "other"
)

// A Manager is a subnet manager (SM).
type Manager struct {
	GUID     sa.GUID      `json:"guid,string"`
	LID      uint16       `json:"lid"`
	State    ManagerState `json:"state"`
	Priority int          `json:"priority"`
	Activity uint32       `json:"activity"` // the SM's activity count, which is reset when the SM restarts
}

// A ManagerState is the state that a subnet manager reports, such as master or standby.
type ManagerState string

// The states of a Manager.
const (
	Master      ManagerState = "master"
	Standby     ManagerState = "standby"
	Discovering ManagerState = "discovering"
	NotActive   ManagerState = "not_active"
)

// Works reports whether the subnet manager is the master or could take over. The state Discovering counts too, because
// the master lists a new standby in that state until its next sweep.
func (m *Manager) Works() bool { return m.State != NotActive }

// Follows reports whether m can be the same subnet manager as earlier, with no restart in between: it has the same port
// GUID, and its activity count has not dropped, except by wrapping around.
func (m *Manager) Follows(earlier *Manager) bool {
	// mostBetweenLooks is the most that the 32-bit activity count is assumed to rise between two snapshots. A drop that
	// a smaller rise can explain is a wraparound of the counter, and not a restart.
	const mostBetweenLooks = 1 << 28
	return m.GUID == earlier.GUID && (m.Activity >= earlier.Activity || m.Activity-earlier.Activity < mostBetweenLooks)
}

// Master returns the subnet manager in charge, or nil if that is not known.
func (s *Snapshot) Master() *Manager {
	if len(s.Managers) == 0 || s.Managers[0].State != Master {
		return nil
	}
	return &s.Managers[0]
}

// MasterGUID returns the port GUID of the master subnet manager, or 0 if that is not known. If the SA lists no master,
// the port is found by the SM LID that the asking port has.
func (s *Snapshot) MasterGUID() sa.GUID {
	if master := s.Master(); master != nil {
		return master.GUID
	}
	for _, port := range s.Ports {
		if port.LID == s.From.SMLID && port.LID != 0 {
			return port.GUID
		}
	}
	return 0
}

// HasStandby reports whether the snapshot lists a subnet manager that could take over from the master: one in the state
// Standby or Discovering.
func (s *Snapshot) HasStandby() bool {
	return slices.ContainsFunc(s.Managers, func(m Manager) bool { return m.State != Master && m.Works() })
}

// Partition returns the entry of s.Partitions for a P_Key, or nil if there is none. It does not search s.Foreign, so it
// finds only partitions that the asking port is in.
func (s *Snapshot) Partition(pkey sa.PKey) *Partition {
	for _, p := range s.Partitions {
		if p.PKey == pkey.Full() {
			return p
		}
	}
	return nil
}

// Count returns how many switches, routers or aggregation nodes the snapshot has, as kind selects. A node with several
// ports counts once.
func (s *Snapshot) Count(kind DeviceKind) int {
	nodes := map[sa.GUID]bool{}
	for _, d := range s.Devices {
		if d.Kind == kind {
			nodes[d.NodeGUID] = true
		}
	}
	return len(nodes)
}
