package record

import (
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Group returns the query for one multicast group. The SA's answer to it is empty if the group does not exist.
func Group(mgid sa.GID) Table[sa.Member] {
	t := Groups
	t.Mask = sa.MaskMGID
	t.Data = (&sa.Member{MGID: mgid}).Encode()
	return t
}

// GroupsOf returns the query for the multicast groups that a port has joined. The SA lists only the groups in the
// partitions of the asking port.
func GroupsOf(port sa.GID) Table[sa.Member] {
	t := Groups
	t.Mask = sa.MaskPortGID
	t.Data = (&sa.Member{PortGID: port}).Encode()
	return t
}

// IsBroadcast reports whether a group is the IPoIB broadcast group of its partition.
func IsBroadcast(group sa.Member) bool { return group.MGID == mcast.BroadcastMGID(group.PKey) }
