// Package hostset has the facts about a set of hosts that should be able to talk to each other, such as those of one
// job. It groups the hosts that have similar names and adapters, so that a host which differs from its group stands
// out. Package trace reads the facts, and package among judges them.
package hostset

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// Facts is what one local port has learnt from the SA about a set of hosts. It is not changed once it is filled.
type Facts struct {
	Fabric    *subnet.Model
	Witnesses []Witness
	// Failure says why the SA stopped answering the questions about paths.
	Failure error
}

// A Witness is a full member of a partition whose paths were read as a sample for the whole partition. A full member
// should have a path to every member.
type Witness struct {
	Port    sa.GUID
	PKey    sa.PKey
	Reaches map[sa.GUID]bool // the ports to which the SA has a path from Port, in any partition
	Members int              // how many paths from Port are in the partition PKey, which estimates the partition's size
}

// A Set holds the hosts that the user asked about and that were found on the fabric, with their ports.
type Set struct {
	Hosts []*Host
	Kinds []*Kind // the groups of hosts that are built alike, the largest group first
	Ports []*Port // the ports of all hosts, sorted by kind of host, then by rail, then by host
}

// A Host is one host of the set that was found on the fabric, so it has at least one port.
type Host struct {
	Name  string // as the user wrote it
	Ports []*Port
	Kind  *Kind
}

// A Port is an adapter port on the fabric, together with the Host and the Rail to which it belongs.
type Port struct {
	*subnet.Port
	Host *Host
	Rail *Rail

	railName string
}

// A Kind is a group of hosts that are built alike: they have much the same adapters, and usually similar names.
type Kind struct {
	Hosts []*Host
	// Rails has every rail that at least one of the hosts has, in the order of the rails' names.
	Rails []*Rail
}

// A Rail is the matching ports of the hosts of one Kind, such as the mlx5_3 of each. A host may lack its port.
type Rail struct {
	Name  string // such as "mlx5_3"
	Ports []*Port
}

// NewHost returns a Host with the given ports. Its Kind and its ports' Rails are not set until it is passed to New.
func NewHost(name string, ports []*subnet.Port) *Host {
	h := &Host{Name: name}
	for _, port := range ports {
		h.Ports = append(h.Ports, &Port{Port: port, Host: h, railName: port.Rail()})
	}
	return h
}

// On returns the host's port on a rail, or nil.
func (h *Host) On(rail string) *Port {
	for _, port := range h.Ports {
		if port.railName == rail {
			return port
		}
	}
	return nil
}

// New makes a Set, and sorts its hosts into Kinds, which are groups of hosts that are built alike. It compares the
// hosts' names as well as their adapters, because by its adapters alone a client with one port looks like a server that
// has lost one of its two.
func New(hosts []*Host) *Set {
	s := &Set{Hosts: hosts}
	families := map[string][]*Host{}
	for _, h := range hosts {
		family := hostlist.Family(h.Name)
		families[family] = append(families[family], h)
	}
	var loners []*Host
	for _, family := range slices.Sorted(maps.Keys(families)) {
		if members := families[family]; len(members) == 1 {
			loners = append(loners, members...)
		} else {
			s.Kinds = append(s.Kinds, kindsOf(members)...)
		}
	}
	s.adopt(loners)
	slices.SortStableFunc(s.Kinds, func(a, b *Kind) int { return len(b.Hosts) - len(a.Hosts) })
	for _, kind := range s.Kinds {
		kind.findRails()
		for _, rail := range kind.Rails {
			s.Ports = append(s.Ports, rail.Ports...)
		}
	}
	return s
}

// kindsOf splits hosts with similar names (one hostlist.Family) into groups that are built alike. A host with the
// commonest set of rails is the pattern of the first group. A host joins that group if the rails that it shares with
// the pattern are at least half of its own, and at least half of the pattern's. The remaining hosts are split in the
// same way.
func kindsOf(hosts []*Host) []*Kind {
	var kinds []*Kind
	for len(hosts) > 0 {
		pattern := commonestBuild(hosts)
		kind := new(Kind)
		var rest []*Host
		for _, h := range hosts {
			if 2*railsInCommon(h, pattern) >= max(len(h.Ports), len(pattern.Ports)) {
				kind.Hosts = append(kind.Hosts, h)
			} else {
				rest = append(rest, h)
			}
		}
		kinds = append(kinds, kind)
		hosts = rest
	}
	return kinds
}

// adopt assigns a Kind to each host whose name resembles that of no other host (see hostlist.Family). Such a host joins
// an existing Kind only if it shares at least three rails with a typical host of that Kind, and those are more than
// half of the rails of each of the two. Otherwise it gets a Kind of its own.
func (s *Set) adopt(loners []*Host) {
	const many = 3
	var patterns []*Host
	for _, kind := range s.Kinds {
		patterns = append(patterns, commonestBuild(kind.Hosts))
	}
	for _, h := range loners {
		like := -1
		if len(h.Ports) >= many {
			like = slices.IndexFunc(patterns, func(pattern *Host) bool {
				common := railsInCommon(h, pattern)
				return common >= many && 2*common > max(len(h.Ports), len(pattern.Ports))
			})
		}
		if like >= 0 {
			s.Kinds[like].Hosts = append(s.Kinds[like].Hosts, h)
			continue
		}
		s.Kinds = append(s.Kinds, &Kind{Hosts: []*Host{h}})
		patterns = append(patterns, h)
	}
}

// commonestBuild returns a host that has the commonest set of rails. If several sets are equally common, it
// returns a host with the most rails.
func commonestBuild(hosts []*Host) *Host {
	builds := make(map[*Host]string, len(hosts))
	counts := map[string]int{}
	for _, h := range hosts {
		var rails []string
		for _, port := range h.Ports {
			rails = append(rails, port.railName)
		}
		builds[h] = strings.Join(rails, ",")
		counts[builds[h]]++
	}
	return slices.MaxFunc(hosts, func(a, b *Host) int {
		return cmp.Or(counts[builds[a]]-counts[builds[b]], len(a.Ports)-len(b.Ports))
	})
}

func railsInCommon(a, b *Host) int {
	common := 0
	for _, port := range a.Ports {
		if b.On(port.railName) != nil {
			common++
		}
	}
	return common
}

func (k *Kind) findRails() {
	byName := map[string]*Rail{}
	for _, h := range k.Hosts {
		h.Kind = k
		for _, port := range h.Ports {
			name := port.railName
			if byName[name] == nil {
				byName[name] = &Rail{Name: name}
				k.Rails = append(k.Rails, byName[name])
			}
			port.Rail = byName[name]
			port.Rail.Ports = append(port.Rail.Ports, port)
		}
	}
	slices.SortFunc(k.Rails, func(a, b *Rail) int { return CompareRails(a.Name, b.Name) })
}

// CompareRails puts mlx5_2 before mlx5_10, and the ports of one adapter together.
func CompareRails(a, b string) int {
	adapterA, _, _ := strings.Cut(a, "/")
	adapterB, _, _ := strings.Cut(b, "/")
	return cmp.Or(len(adapterA)-len(adapterB), strings.Compare(a, b))
}

// Most returns Yes if more than half of the items pass the test, Unknown if exactly half do, and otherwise No.
func Most[T any](things []T, passes func(T) bool) subnet.Answer {
	count := 0
	for _, thing := range things {
		if passes(thing) {
			count++
		}
	}
	return Majority(count, len(things))
}

// Majority says whether a part is more than half of a whole. A tie is Unknown.
func Majority(part, whole int) subnet.Answer {
	if part > 0 && 2*part == whole {
		return subnet.Unknown
	}
	return subnet.AnswerOf(2*part > whole)
}

// RailsOfRelatives looks at the hosts on the whole fabric whose names differ from host only in their numbers, such as
// gpu001 and gpu017. It returns the names of the rails, such as mlx5_3, that more than half of them have. It ignores
// each port for which except returns true, and returns nil if no such host is left.
func RailsOfRelatives(m *subnet.Model, host string, except func(*subnet.Port) bool) []string {
	family := hostlist.Family(host)
	relatives := map[string]bool{}
	owners := map[string]int{}
	for _, port := range m.Ports {
		name, _, _ := strings.Cut(port.Node, " ")
		if hostlist.Family(name) == family && !except(port) {
			relatives[hostlist.Key(name)] = true
			owners[port.Rail()]++
		}
	}
	if len(relatives) == 0 {
		return nil
	}
	usual := []string{}
	for rail, count := range owners {
		if Majority(count, len(relatives)) == subnet.Yes {
			usual = append(usual, rail)
		}
	}
	slices.SortFunc(usual, CompareRails)
	return usual
}
