package record

import (
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Group asks for one multicast group. The answer is empty if the group does not exist.
func Group(mgid sa.GID) Table[sa.Member] {
	t := Groups
	t.Mask = sa.MaskMGID
	t.Data = (&sa.Member{MGID: mgid}).Encode()
	return t
}

// GroupsOf asks which groups a port has joined, as far as they are in the asker's partitions.
func GroupsOf(port sa.GID) Table[sa.Member] {
	t := Groups
	t.Mask = sa.MaskPortGID
	t.Data = (&sa.Member{PortGID: port}).Encode()
	return t
}

// IsBroadcast reports whether a group is the IPoIB broadcast group of its partition.
func IsBroadcast(group sa.Member) bool { return group.MGID == mcast.BroadcastMGID(group.PKey) }
