// Package memsa is a fabric in one process: hosts, and an SA that answers their MADs as OpenSM does. It serves the
// demo, and tests that need speed or virtual time. A test sends the same list of requests to this SA and to the
// real OpenSM, to check that they answer alike.
package memsa

import (
	"maps"
	"slices"
	"sync"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const (
	subnetPrefix = 0xfe80 << 48
	firstGUID    = 0x0002c90300000000
	firstMLID    = 0xc000
	mtu2048      = 4
)

// A Fabric is one subnet. It starts without a subnet manager.
type Fabric struct {
	mu        sync.Mutex // guards the fields below, and the state of every Host and Port on the fabric
	smLID     uint16     // 0 while no SM runs
	activity  uint32     // counts the joins since the SM started
	permanent map[sa.PKey]sa.Member
	groups    map[sa.GID]*group
	ports     []*Port
	wire      func(Exchange)
}

type group struct {
	record    sa.Member
	members   map[*Port]bool
	permanent bool // the SM created the group, so it stays when its last member leaves
}

// New returns a fabric with no hosts.
func New() *Fabric {
	return &Fabric{permanent: make(map[sa.PKey]sa.Member), groups: make(map[sa.GID]*group), wire: Exchange.Answer}
}

// Configure acts like a rule of partitions.conf with the ipoib flag and a rate: from its next start, the SM
// creates the partition's group itself. A rate of 0 removes the rule.
func (f *Fabric) Configure(pkey sa.PKey, r rate.Rate) {
	f.ConfigureGroup(pkey, sa.Member{Rate: r, MTU: mtu2048, QKey: 0x0b1b})
}

// ConfigureGroup is Configure, for a rule that also sets the MTU, Q_Key or SL.
func (f *Fabric) ConfigureGroup(pkey sa.PKey, values sa.Member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	values.MGID, values.PKey, values.Scope = mcast.BroadcastMGID(pkey), pkey, 2
	f.permanent[pkey] = values
	if values.Rate == 0 {
		delete(f.permanent, pkey)
	}
}

// StartSM starts or restarts the subnet manager at the given LID. All memberships are lost, and so are the groups that
// hosts created.
func (f *Fabric) StartSM(lid uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.smLID, f.activity = lid, 0
	clear(f.groups)
	for _, pkey := range slices.Sorted(maps.Keys(f.permanent)) {
		f.create(f.permanent[pkey]).permanent = true
	}
	for _, p := range f.ports {
		p.sweep()
	}
}

// StopSM silences the SA. Ports that are Active stay so.
func (f *Fabric) StopSM() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.smLID = 0
}

// Group returns the rate of a partition's broadcast group and how many ports
// are in it. The rate is 0 if there is no group.
func (f *Fabric) Group(pkey sa.PKey) (r rate.Rate, members int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if g := f.groups[mcast.BroadcastMGID(pkey)]; g != nil {
		return g.record.Rate, len(g.members)
	}
	return 0, 0
}

// Record returns the MCMemberRecord of a partition's broadcast group, or the zero Member if there is no such group.
func (f *Fabric) Record(pkey sa.PKey) sa.Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	if g := f.groups[mcast.BroadcastMGID(pkey)]; g != nil {
		return g.record
	}
	return sa.Member{}
}

func (f *Fabric) create(record sa.Member) *group {
	used := make(map[uint16]bool, len(f.groups))
	for _, g := range f.groups {
		used[g.record.MLID] = true
	}
	for record.MLID = firstMLID; used[record.MLID]; {
		record.MLID++
	}
	record.PortGID, record.JoinState = sa.GID{}, 0
	record.RateSelector, record.MTUSelector = sa.Exactly, sa.Exactly
	g := &group{record: record, members: make(map[*Port]bool)}
	f.groups[record.MGID] = g
	return g
}

// expel removes a port from each group for whose P_Key match returns true. A group that a host created is deleted once
// it is empty.
func (f *Fabric) expel(p *Port, match func(sa.PKey) bool) {
	for mgid, g := range f.groups {
		if match(g.record.PKey) {
			delete(g.members, p)
			if len(g.members) == 0 && !g.permanent {
				delete(f.groups, mgid)
			}
		}
	}
}
