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

// Options narrow or widen what is judged. Each may be left zero.
type Options struct {
	PKey  sa.PKey            // only this partition
	Nodes Patterns           // only these hosts
	Try   subnet.Group       // a rate or an MTU to try in place of each group's own
	Rules *partitions.Config // a partitions.conf to compare the fabric with

	// Expect says what the fabric should be. In the partitions that it names, it alone decides who must be in the group.
	Expect *expectfile.File
	// ExpectHosts is its short form: hosts that must have IPoIB.
	ExpectHosts []string

	Since *subnet.Model    // to say what has changed
	Watch *changes.History // what a watcher has seen, up to this snapshot
}

func (o Options) expects() bool { return o.Expect != nil || o.ExpectHosts != nil }

// judgesJoins reports whether every member of a listed partition should be in its group.
// An entry of the expect file says itself who should. A watcher lists all partitions unasked,
// so with a file it minds only the ports that cannot join.
func (o Options) judgesJoins(pkey sa.PKey) bool {
	return o.Expect == nil || o.Expect.Partition(pkey) == nil && o.Watch == nil
}

func (o Options) tries() bool { return o.Try != subnet.Group{} }

// listedPKeys returns the partitions whose members the report lists. An expect file
// makes that list needless, unless another option asks for it.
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

// Needs returns the least that must be asked of the SA to judge with these options.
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

// portsOfShownHosts has all ports of each host that is looked at, because one port
// that is in the group excuses the others. It is nil if all hosts are looked at.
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

// shown returns those of some ports that were asked for. It may return the slice that it was given.
func (o Options) shown(ports []*subnet.Port) []*subnet.Port {
	if len(o.Nodes) == 0 {
		return ports
	}
	return items.Keep(ports, o.Nodes.matchPort)
}
