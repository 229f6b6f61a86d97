package audit

import (
	"slices"

	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// Options select which part of the fabric an audit covers, and which extra checks it makes. Every field is optional.
type Options struct {
	PKey  sa.PKey  // limits the audit to this partition
	Nodes Patterns // limits the audit to the hosts that these patterns match
	// Try has the values of --rate and --mtu. The audit reports the ports that could not join a group with them.
	Try   subnet.Group
	Rules *partitions.Config // a partitions.conf to compare the fabric with

	// Expect says what the fabric should be. In the partitions that it names, it alone decides who must be in the group.
	Expect *expectfile.File
	// ExpectHosts is a simple alternative to an expect file: a list of hosts that must have IPoIB.
	ExpectHosts []string

	Since *subnet.Model    // an earlier snapshot, to report what has changed since
	Watch *changes.History // what a watcher has seen, up to this snapshot
}

func (o Options) expects() bool { return o.Expect != nil || o.ExpectHosts != nil }

// judgesJoins reports whether the audit expects all members of a partition to be in its broadcast group. Without an
// expect file, it does. It does not if the expect file has an entry for the partition, since that entry decides who
// must join. For a partition that the expect file leaves out, it is true except in a watcher's audit, which covers all
// partitions without being asked to.
func (o Options) judgesJoins(pkey sa.PKey) bool {
	return o.Expect == nil || o.Expect.Partition(pkey) == nil && o.Watch == nil
}

func (o Options) tries() bool { return o.Try != subnet.Group{} }

// listedPKeys returns the partitions whose members the report lists: the one of --pkey, or else those that the asking
// port is in. With an expect file the report gives only that file's verdict and lists no partition, unless --pkey,
// --node, --rate or --mtu was given or the audit is a watcher's.
func (o Options) listedPKeys(m *subnet.Model) []sa.PKey {
	switch {
	case o.PKey != 0:
		return []sa.PKey{o.PKey}
	case o.Expect != nil && !o.tries() && len(o.Nodes) == 0 && o.Watch == nil:
		return nil
	case !m.IsFromSA():
		return []sa.PKey{sa.DefaultPKey}
	}
	return m.OwnPKeys()
}

// Needs returns the smallest set of SA queries whose answers an audit with these options requires.
func (o Options) Needs(m *subnet.Model) []subnet.Need {
	var needs []subnet.Need
	if o.expects() {
		needs = expect.Needs(o.question(m))(m)
	}
	listed := o.listedPKeys(m)
	only := o.portsOfShownHosts(m)
	for _, pkey := range m.OwnPKeys() {
		if o.PKey != 0 && o.PKey != pkey {
			continue
		}
		need := subnet.Need{
			PKey:   pkey,
			Only:   only,
			Joined: slices.Contains(listed, pkey) || o.Since != nil,
			Full:   o.needsFullness(pkey),
		}
		need.Roster = need.Joined || need.Full
		if need.Roster {
			needs = append(needs, need)
		}
	}
	return needs
}

func (o Options) needsFullness(pkey sa.PKey) bool {
	return len(o.Nodes) > 0 || o.Since != nil || o.Rules != nil && o.Rules.Find(pkey) != nil
}

// portsOfShownHosts returns all ports of each host that --node selects. All are needed, because a port outside the
// group is no fault if another port of its host is in the group. Without --node it returns nil, which means all
// ports.
func (o Options) portsOfShownHosts(m *subnet.Model) map[sa.GUID]bool {
	if len(o.Nodes) == 0 {
		return nil
	}
	machines := map[subnet.Machine]bool{}
	for _, port := range o.shown(m.Ports) {
		machines[m.MachineOf(port)] = true
	}
	guids := map[sa.GUID]bool{}
	for _, port := range m.Ports {
		if machines[m.MachineOf(port)] {
			guids[port.GUID] = true
		}
	}
	return guids
}

// shown returns those of the given ports that --node selects. It may return the slice that it was given.
func (o Options) shown(ports []*subnet.Port) []*subnet.Port {
	if len(o.Nodes) == 0 {
		return ports
	}
	return items.Keep(ports, o.Nodes.matchPort)
}
