package pair

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// Many hosts run IPoIB on only some of their ports, so a port that is not in a broadcast group need not be broken.
// This file looks for evidence of whether a port is meant to be in a partition and in its group.

// Wanted returns whether a port should be a member of a partition, be a full member, and have joined its group. In each
// field of the result, Yes means that the port should, No means that it need not, and Unknown means that there is no
// evidence. The evidence is taken first from the expect file, then from the saved snapshot, and then from the other
// host's port on the same rail.
func (f *Facts) Wanted(port *Port, pkey sa.PKey) subnet.Standing {
	var wanted subnet.Standing
	for _, s := range []subnet.Standing{f.ByFile(port, pkey), f.Formerly(port, pkey), f.byTwin(port, pkey)} {
		wanted.Member = cmp.Or(wanted.Member, s.Member)
		wanted.Full = cmp.Or(wanted.Full, s.Full)
		wanted.Joined = cmp.Or(wanted.Joined, s.Joined)
	}
	return wanted
}

// ByFile returns what the expect file demands of a port in a partition: whether to be a member, to be a full member,
// and to have joined the broadcast group (for RDMA, to have the P_Key in slot 0). All three are Unknown if the file
// does not have the partition.
func (f *Facts) ByFile(port *Port, pkey sa.PKey) subnet.Standing {
	entry := f.Expect.Partition(pkey)
	if entry == nil {
		return subnet.Standing{}
	}
	membership := entry.MembershipOf(port.GUID, subnet.HostOf(port.Node), port.Adapter(), port.Number)
	isMember := membership != partitions.NotMember
	mustUse := entry.IPoIB == expectfile.EachPort
	if f.RDMA {
		mustUse = entry.Slot0
	}
	return subnet.Standing{
		Member: subnet.AnswerOf(isMember),
		Full:   subnet.AnswerOf(membership == partitions.Full),
		Joined: subnet.AnswerOf(isMember && mustUse),
	}
}

// Formerly returns the membership that a port had in a partition in the saved snapshot. For a port that has replaced
// another since then, it returns the membership of the old port.
func (f *Facts) Formerly(port *Port, pkey sa.PKey) subnet.Standing {
	old := f.Predecessor(port)
	if old == nil {
		return subnet.Standing{}
	}
	standing := f.Since.Standing(old.GUID, pkey)
	if f.RDMA {
		standing.Joined = subnet.Unknown
		if first := f.Since.Slot0(old.GUID); first != 0 {
			standing.Joined = subnet.AnswerOf(first.Full() == pkey)
		}
	}
	return standing
}

// Predecessor returns the saved snapshot's record of a port. If the port is not in that snapshot, it returns the port
// that this one has replaced: a port of the same host that is now gone, and that had the same cable, or the same node
// description and port number. It returns nil if there is none.
func (f *Facts) Predecessor(port *Port) *subnet.Port {
	if f.Since == nil {
		return nil
	}
	if old := f.Since.Port(port.GUID); old != nil {
		return old
	}
	for _, old := range f.FormerPorts(f.EndOf(port)) {
		sameCable := old.Peer != subnet.End{} && old.Peer.Socket() == port.Peer.Socket()
		sameName := old.Node == port.Node && old.Number == port.Number
		if f.Fabric.Port(old.GUID) == nil && (sameCable || sameName) {
			return old
		}
	}
	return nil
}

// FormerPorts returns the ports that an end had in the saved snapshot.
func (f *Facts) FormerPorts(e *End) []*subnet.Port {
	if f.Since == nil {
		return nil
	}
	if e.GUID != 0 {
		return slices.DeleteFunc(slices.Clone(f.Since.Ports), func(old *subnet.Port) bool {
			return old.GUID != e.GUID && old.NodeGUID != e.GUID
		})
	}
	return slices.DeleteFunc(PortsNamed(f.Since, e.Hosts), func(old *subnet.Port) bool { return !e.Name.Fits(old) })
}

// byTwin returns what a port should be in a partition, judged by the other host's port with the same adapter name and
// port number. If that port uses the partition, this one should be a member and have joined the group; if not, this one
// need not have joined. All is Unknown unless the two hosts have similar names and the same adapter ports.
func (f *Facts) byTwin(port *Port, pkey sa.PKey) subnet.Standing {
	twin := f.Twin(port)
	switch {
	case twin == nil || !f.areAlike():
		return subnet.Standing{}
	case f.Uses(twin, pkey):
		return subnet.Standing{Member: subnet.Yes, Joined: subnet.Yes}
	}
	return subnet.Standing{Joined: subnet.No}
}

// Twin returns the other host's port that has the same adapter name (such as mlx5_3) and port number as this port, or
// nil.
func (f *Facts) Twin(port *Port) *Port {
	for _, other := range f.Opposite(f.EndOf(port)).Ports {
		if port.Adapter() != "" && other.Rail() == port.Rail() {
			return other
		}
	}
	return nil
}

// areAlike reports whether the two hosts are of the same type: their names are of one hostlist.Family, as gpu01 and
// gpu02 are, and they have the same adapter ports. The ports alone do not tell, since a client and its server often
// have the same two adapters.
func (f *Facts) areAlike() bool {
	from, to := f.Source.Ports, f.Target.Ports
	family := func(port *Port) string { return hostlist.Family(subnet.HostOf(port.Node)) }
	lacksTwin := func(port *Port) bool { return f.Twin(port) == nil }
	return len(from) == len(to) && family(from[0]) == family(to[0]) && !slices.ContainsFunc(from, lacksTwin)
}

// ShouldUse reports whether a port that is a member of a partition should also be in its broadcast group (for RDMA,
// have its P_Key in slot 0). If Wanted does not tell, it should if at least half of its host's member ports do so. In
// the default partition it takes more than half, because every port is a member there, whether it is meant to use it or
// not.
func (f *Facts) ShouldUse(port *Port, pkey sa.PKey) bool {
	if wanted := f.Wanted(port, pkey).Joined; wanted != subnet.Unknown {
		return wanted == subnet.Yes
	}
	members, users := 0, 0
	for _, sibling := range f.EndOf(port).Ports {
		if f.Standing(sibling, pkey).Member != subnet.No {
			members++
		}
		if f.Uses(sibling, pkey) {
			users++
		}
	}
	return 2*users > members || 2*users == members && pkey != sa.DefaultPKey
}
