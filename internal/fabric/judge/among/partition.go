package among

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A partition has what is known of the set's hosts and ports in one partition of the fabric.
type partition struct {
	*judge
	pkey sa.PKey

	members int // how many hosts have a port that is a member
	// users is how many hosts have a port that is ready to talk in the partition. For IPoIB, that normally means a
	// member that has joined the broadcast group.
	users   int
	hasFull subnet.Answer // whether any port of the set is a full member

	// isDemanded says that every host must work in this partition. That is so if the user asked for it with --pkey,
	// or if no partition works for most hosts and this one comes closest.
	isDemanded bool
	// hidesJoins says that the SA does not show who has joined the broadcast group. Every member is then assumed to
	// have joined.
	hidesJoins bool
	// needsNoGroup says that the expect file asks for no IPoIB in this partition, so a member need not have joined
	// the broadcast group.
	needsNoGroup bool

	ready   map[*hostset.Port]bool
	readyOn map[*hostset.Rail]int // how many ports of each rail are ready to talk in the partition

	unrouted  map[*hostset.Port]bool
	explained map[*hostset.Host]bool // the hosts whose failure in this partition is already accounted for
	// fullKinds caches, for each group of hosts that are built alike, whether any of their ports is known to be a full
	// member.
	fullKinds map[*hostset.Kind]bool
}

func (j *judge) newPartition(pkey sa.PKey) *partition {
	p := &partition{
		judge:      j,
		pkey:       pkey,
		hasFull:    subnet.No,
		hidesJoins: !j.RDMA && !j.Fabric.From.IsIn(pkey) && pkey != sa.DefaultPKey,
		ready:      map[*hostset.Port]bool{},
		readyOn:    map[*hostset.Rail]int{},
		unrouted:   map[*hostset.Port]bool{},
		explained:  map[*hostset.Host]bool{},
		fullKinds:  map[*hostset.Kind]bool{},
	}
	if entry := j.Expect.Partition(pkey); entry != nil && entry.IPoIB == expectfile.NoIPoIB && !j.RDMA {
		p.needsNoGroup = true
		p.hidesJoins = false
	}
	for _, port := range j.set.Ports {
		if p.hasAllItNeeds(port) {
			p.ready[port] = true
			p.readyOn[port.Rail]++
		}
	}
	for _, h := range j.set.Hosts {
		if slices.ContainsFunc(h.Ports, p.isMember) {
			p.members++
		}
		if slices.ContainsFunc(h.Ports, p.isReady) {
			p.users++
		}
	}
	for _, port := range j.set.Ports {
		full := p.standing(port).Full
		if full == subnet.Yes {
			p.hasFull = subnet.Yes
			break
		}
		if full == subnet.Unknown && (p.isMember(port) || p.members == 0) {
			p.hasFull = subnet.Unknown
		}
	}
	return p
}

func (p *partition) standing(port *hostset.Port) subnet.Standing {
	if p.RDMA {
		return p.Fabric.StandingBySlot0(port.GUID, p.pkey)
	}
	return p.Fabric.Standing(port.GUID, p.pkey)
}

// isMember reports whether a port is a member of the partition. If its membership is not known, a port that has
// joined the group counts as a member.
func (p *partition) isMember(port *hostset.Port) bool {
	return p.standing(port).Belongs()
}

// isReady reports whether a port meets the conditions for talking in this partition. For IPoIB, it must be a member,
// have joined the broadcast group, and meet the group's rate and MTU. Membership is enough if the SA hides who has
// joined, or if the expect file asks for no IPoIB. With --rdma, it must have the P_Key in slot 0. Whether the SA has a
// path to the port is not checked.
func (p *partition) isReady(port *hostset.Port) bool { return p.ready[port] }

func (p *partition) hasAllItNeeds(port *hostset.Port) bool {
	switch {
	case p.RDMA:
		return p.Fabric.Slot0(port.GUID).Full() == p.pkey
	case p.hidesJoins || p.needsNoGroup:
		return p.isMember(port)
	}
	group, _ := p.Fabric.Group(p.pkey)
	// The port must also meet the group's rate and MTU, because the SM may still list a port as joined after its link
	// came back too slow.
	return p.isMember(port) && p.standing(port).Joined == subnet.Yes && group != nil && group.Refuses(port.Port) == ""
}

func (p *partition) works(port *hostset.Port) bool { return p.isReady(port) && !p.unrouted[port] }

func (p *partition) isMost(hosts int) bool {
	return hostset.Majority(hosts, len(p.set.Hosts)) == subnet.Yes
}

// size estimates how many members the partition has on the whole fabric.
func (p *partition) size() int {
	if p.pkey == sa.DefaultPKey {
		return len(p.Fabric.Ports) + len(p.Fabric.Devices)
	}
	size := len(p.Fabric.Members(p.pkey).Ports)
	for _, witness := range p.Witnesses {
		if witness.PKey == p.pkey && !p.Fabric.From.Keyed {
			size = max(size, witness.Members)
		}
	}
	return size
}

// choosePartitions selects the partitions to judge: the one given with --pkey, or else each one in which most hosts of
// the set are ready to talk and at least one is known to be a full member. If there is none and several hosts were
// asked about, it selects the partition that is closest to working, to report what is wrong there.
func (j *judge) choosePartitions() {
	if len(j.set.Hosts) == 0 {
		return
	}
	if j.PKey != 0 {
		j.demand(j.newPartition(j.PKey))
		return
	}
	var others []*partition
	for _, pkey := range j.pkeysOfSet() {
		p := j.newPartition(pkey)
		if p.isMost(p.users) && p.hasFull == subnet.Yes {
			j.judged = append(j.judged, p)
		} else {
			others = append(others, p)
		}
	}
	slices.SortStableFunc(j.judged, func(a, b *partition) int { return a.size() - b.size() })
	slices.SortStableFunc(others, nearestFirst)
	if len(j.judged) == 0 && len(j.asked) > 1 {
		j.demand(others[0])
		others = others[1:]
	}
	j.passedOver = others
	j.notePassedOver()
}

func (j *judge) demand(p *partition) {
	p.isDemanded = true
	j.judged = []*partition{p}
}

// pkeysOfSet returns the partitions that have ports of the set, those with the most ports first. Beyond the first 16,
// it keeps only those with more ports than half the number of hosts: a set may span hundreds of tenants, and a
// partition with few of its ports explains nothing.
func (j *judge) pkeysOfSet() []sa.PKey {
	const enough = 16
	inSet := make(map[*subnet.Port]bool, len(j.set.Ports))
	for _, port := range j.set.Ports {
		inSet[port.Port] = true
	}
	pkeys := j.Fabric.PKeys()
	counts := map[sa.PKey]int{sa.DefaultPKey: len(j.set.Ports)}
	for _, pkey := range pkeys {
		for _, port := range j.Fabric.Members(pkey).Ports {
			if inSet[port] {
				counts[pkey]++
			}
		}
	}
	slices.SortStableFunc(pkeys, func(a, b sa.PKey) int { return counts[b] - counts[a] })
	for i, pkey := range pkeys {
		if counts[pkey] == 0 || i >= enough && 2*counts[pkey] <= len(j.set.Hosts) {
			return pkeys[:i]
		}
	}
	return pkeys
}

// nearestFirst orders the partitions in which most of the set cannot talk, so that the one nearest to working comes
// first. Those in which the set has a full member come first, since limited members alone can never talk. Ties go to
// the partition with more hosts that are ready to talk, then with more hosts that are members, and then to the one that
// is smaller on the whole fabric.
func nearestFirst(a, b *partition) int {
	promise := func(p *partition) []int {
		rank := []int{0, p.users, p.members, -p.size()}
		if p.hasFull == subnet.Yes {
			rank[0] = 1
		}
		return rank
	}
	return cmp.Or(slices.Compare(promise(b), promise(a)), cmp.Compare(a.pkey, b.pkey))
}

// notePassedOver adds notes that explain why a partition was not checked although most hosts of the set are in it. If
// all hosts are built alike and exactly half of them are in such a partition, it records that for a note too.
func (j *judge) notePassedOver() {
	var unsure, rdmaOnly []string
	for _, p := range j.passedOver {
		switch {
		case p.isMost(p.users) && p.hasFull == subnet.Unknown:
			unsure = append(unsure, p.pkey.String())
		case 2*p.members == len(j.set.Hosts) && len(j.set.Kinds) == 1:
			j.addTie("", items.Keep(j.set.Ports, p.isMember), fmt.Sprint("are in ", p.pkey))
		case j.RDMA || !p.isMost(p.members) || p.hasFull != subnet.Yes:
		case p.users > 0:
			j.notef("%v was not judged, since only %s of the %d hosts can use IPoIB there",
				p.pkey, text.Thousands(p.users), len(j.set.Hosts))
		case p.pkey != sa.DefaultPKey:
			rdmaOnly = append(rdmaOnly, p.pkey.String())
		}
	}
	if unsure != nil {
		j.notef("most of the set has also joined %s. That was not judged, since without `sa.key_file` the SM would log "+
			"the question whether they are full members. --pkey asks all the same", text.List(unsure, 4))
	}
	if rdmaOnly != nil {
		j.noteRDMAPath(text.List(rdmaOnly, 4))
	}
}

func (j *judge) noteRDMAPath(partitions string) {
	j.notef("RDMA has a path in %s. %s", partitions, finding.AskWithRDMA)
}
