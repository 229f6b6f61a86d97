package trace

import (
	"cmp"
	"slices"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// askGroup asks the SA whether a partition has a broadcast group, and records the group's rate and MTU. If the asking
// port is not in the partition, nothing is asked, because the SA would always answer that there is no group.
func (r *pairReader) askGroup(pkey sa.PKey) {
	partition := r.draft.Partition(pkey)
	if r.failure != nil || partition == nil {
		return
	}
	group, err := r.sa.Group(r.ctx, pkey)
	if err != nil {
		r.failure = err
		return
	}
	partition.NoGroup = group == nil
	if group != nil {
		partition.Group = &subnet.Group{Rate: group.Rate, MTU: group.MTU}
	}
	// An SA that trusts every request gives a made-up MTU for each port, so those MTUs are dropped. The answer
	// about the group may be the first sign that the SA is of that kind.
	if r.sa.Trusting() {
		for _, port := range r.bothEnds() {
			port.MTU = 0
		}
	}
}

// askJoins asks the SA, for each port of the two hosts, whether the port has joined the broadcast group of each of the
// given partitions, and records the answers.
func (r *pairReader) askJoins(all []*pair.Partition) {
	withGroup := slices.DeleteFunc(slices.Clone(all), func(p *pair.Partition) bool {
		_, hasGroup := r.Fabric.Group(p.PKey)
		return hasGroup != subnet.Yes
	})
	ports := r.bothEnds()
	// If the hosts have many ports, it takes fewer requests to ask for all groups of each port at once than to ask
	// about each port and group.
	byTable := len(ports) > 2 && len(withGroup) > 1
	for _, port := range ports {
		guid := cmp.Or(port.Alias, port.GUID)
		var joined []sa.PKey
		if byTable {
			joined, byTable = r.groupsOf(guid)
		}
		for _, p := range withGroup {
			entry := r.entry(port, p.PKey)
			switch {
			case entry.Member == subnet.No:
				entry.Joined = subnet.No
			case byTable:
				entry.Joined = subnet.AnswerOf(slices.Contains(joined, p.PKey))
			default:
				entry.Joined = r.joined(p.PKey, guid)
			}
			if port.Alias != 0 {
				p.JoinedAs[port.GUID] = port.Alias
			}
		}
	}
	for _, p := range withGroup {
		for _, e := range r.Ends() {
			r.askAliases(p, e)
		}
	}
}

// askAliases asks the SA whether a port of the host has joined the group under an alias GUID, and records the answer.
// It does so only if none of the host's ports has been found in the group so far.
func (r *pairReader) askAliases(p *pair.Partition, e *pair.End) {
	if slices.ContainsFunc(e.Ports, func(port *pair.Port) bool { return r.entry(port, p.PKey).Joined == subnet.Yes }) {
		return
	}
	for _, port := range e.Ports {
		entry := r.entry(port, p.PKey)
		if entry.Member == subnet.No || port.Alias != 0 {
			continue
		}
		for _, alias := range r.aliasesOf(port) {
			if entry.Joined == subnet.No {
				entry.Joined = r.joined(p.PKey, alias)
				p.JoinedAs[port.GUID] = alias
			}
		}
	}
}

// aliasesOf returns the alias GUIDs under which a port may have joined a group. It returns none for a port with many
// aliases, because that is a hypervisor's port, and the aliases belong to its guests.
func (r *pairReader) aliasesOf(port *pair.Port) []sa.GUID {
	const most = 3
	aliases, asked := r.aliases[port]
	if asked || port.LID == 0 || r.failure != nil {
		return aliases
	}
	guids, _ := live.ReadGUIDs(r.ctx, r.sa, port.LID) // the error is ignored, since few SAs except OpenSM know alias GUIDs
	aliases = slices.DeleteFunc(guids, func(guid sa.GUID) bool { return guid == port.GUID })
	if len(aliases) > most {
		aliases = nil
	}
	r.aliases[port] = aliases
	return aliases
}

// otherGroupOf asks the SA whether a port has joined the broadcast group of a partition other than r.PKey. It tries the
// asking port's partitions, and returns the first such P_Key, or 0.
func (r *pairReader) otherGroupOf(port *pair.Port) sa.PKey {
	for _, pkey := range r.Fabric.OwnPKeys() {
		if pkey != r.PKey && r.joined(pkey, port.GUID) == subnet.Yes {
			return pkey
		}
	}
	return 0
}

// hasSolicitedNodeGroup asks the SA whether the next hop's solicited-node multicast group exists, to which IPv6 sends
// its neighbour solicitations. Its MGID is that of the broadcast group with another signature and group ID (RFC 4391,
// section 4).
func (r *pairReader) hasSolicitedNodeGroup() subnet.Answer {
	address := r.IP.NextHop().As16()
	broadcast := r.IP.Sender.MGID
	mgid := sa.GID{
		broadcast[0], broadcast[1], 0x60, 0x1b, broadcast[4], broadcast[5],
		11: 0x01, 12: 0xff, 13: address[13], 14: address[14], 15: address[15],
	}
	groups, err := query.Read(r.ctx, r.sa, record.Group(mgid))
	if err != nil {
		return subnet.Unknown
	}
	return subnet.AnswerOf(len(groups) > 0)
}
