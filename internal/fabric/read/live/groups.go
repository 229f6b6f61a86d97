package live

import (
	"context"
	"encoding/binary"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// readGroups records the broadcast group of each of the asking port's partitions, and counts all multicast groups, from
// the SA's table of groups. If that table cannot be read, it asks for the broadcast groups one by one.
func (r *reader) readGroups(ctx context.Context) {
	groups, err := r.groupTable(ctx)
	if r.got(err, subnet.Gap{Kind: subnet.NoGroupTable}) {
		r.Multicast = count(groups)
		for _, p := range r.Partitions {
			setGroup(p, groups[mcast.BroadcastMGID(p.PKey)])
		}
		return
	}
	for _, p := range r.Partitions {
		group, err := r.sa.Group(ctx, p.PKey)
		if r.got(err, subnet.Gap{Kind: subnet.NoGroupAnswer, PKey: p.PKey}) {
			setGroup(p, group)
		} else if query.Unanswered(err) {
			return
		}
	}
}

func (r *reader) groupTable(ctx context.Context) (map[sa.GID]*sa.Member, error) {
	records, err := query.Read(ctx, r.sa, record.Groups)
	if err != nil {
		return nil, err
	}
	groups := map[sa.GID]*sa.Member{}
	for i, group := range records {
		groups[group.MGID] = &records[i]
		// An SA fills in PortGID only for a request that it trusts. If it does so without the key, it trusts every
		// request, and such an SA reports a made-up MTU for each port.
		if group.PortGID != (sa.GID{}) && !r.sa.NeedsKey {
			r.madeUpMTUs = true
		}
	}
	// If the table was read with the SA's key, it has one record for each member of a group, and so none for a
	// group without members. Such a broadcast group must be asked for by itself.
	for _, p := range r.Partitions {
		mgid := mcast.BroadcastMGID(p.PKey)
		if !r.sa.NeedsKey || groups[mgid] != nil {
			continue
		}
		group, err := r.sa.Group(ctx, p.PKey)
		if err != nil {
			return nil, err
		}
		if group != nil {
			groups[mgid] = group
		}
	}
	return groups, nil
}

func setGroup(p *subnet.Partition, group *sa.Member) {
	p.Group = groupOf(group)
	p.NoGroup = group == nil
}

func groupOf(group *sa.Member) *subnet.Group {
	if group == nil {
		return nil
	}
	return &subnet.Group{Rate: group.Rate, MTU: group.MTU, QKey: group.QKey, SL: group.SL, MLID: group.MLID}
}

func count(groups map[sa.GID]*sa.Member) *subnet.Multicast {
	const firstLID = 0xc000
	m := &subnet.Multicast{Groups: map[subnet.GroupKind]int{}}
	lids, solicited := map[uint16]bool{}, map[uint16]bool{}
	for mgid, group := range groups {
		kind := kindOf(mgid)
		m.Groups[kind]++
		lids[group.MLID] = true
		if kind == subnet.SolicitedNode {
			solicited[group.MLID] = true
		}
		m.HighestLID = max(m.HighestLID, int(group.MLID)-firstLID+1)
	}
	m.LIDs = len(lids)
	m.SolicitedLIDs = len(solicited)
	return m
}

// kindOf tells from a group's MGID what the group is for. RFC 4391, section 4, gives the layout of the MGID.
func kindOf(mgid sa.GID) subnet.GroupKind {
	signature := binary.BigEndian.Uint16(mgid[2:])
	group := mgid.GUID()
	switch {
	case signature == 0x401b && group == 0xffffffff:
		return subnet.Broadcast
	case signature == 0x401b:
		return subnet.IPv4
	case signature == 0x601b && group>>24 == 0x1ff:
		return subnet.SolicitedNode
	case signature == 0x601b:
		return subnet.IPv6
	default:
		return subnet.NotIP
	}
}
