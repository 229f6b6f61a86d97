package expect

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const (
	storage sa.PKey = 0x8010 // the asker is in it
	job     sa.PKey = 0x8021 // the asker is not

	hostsPerRack = 6
)

// A site is a cluster for OpenSM, with the file that it meets until a fault is planted. Its
// first rack is in the partition job, and its last rack is kept for a dead leaf.
type site struct {
	lab.Rails
	*lab.Cluster
	random *rand.Rand
	file   string

	flags   map[sa.PKey]string // of each rule in partitions.conf
	members map[sa.PKey]map[*lab.Adapter]string
	joins   map[sa.PKey][]*lab.Adapter

	healthy []string // the hosts that can still be given a fault
	// planted has the faults as "code pkey host", and whether only the key shows each.
	planted map[string]bool
}

func newSite(seed uint64) *site {
	random := rand.New(rand.NewPCG(seed, 28))
	shape := lab.Rails{
		Hosts:        hostsPerRack * (3 + random.IntN(2)),
		Rails:        4 << random.IntN(2),
		RailsPerLeaf: 1 + int(seed%2),
		HostsPerRack: hostsPerRack,
		Spines:       2 + random.IntN(2),
		Servers:      []string{"oss1", "oss2", "oss3"},
	}
	s := &site{Rails: shape, Cluster: shape.Build(), random: random, planted: map[string]bool{}}
	s.flags = map[sa.PKey]string{sa.DefaultPKey: ",ipoib,rate=16", storage: ",ipoib,rate=16", job: ",indx0"}
	s.members = map[sa.PKey]map[*lab.Adapter]string{storage: {}, job: {}}
	s.joins = map[sa.PKey][]*lab.Adapter{}
	for _, a := range s.Adapters {
		isGPU := strings.HasPrefix(a.Host, "gpu")
		if isGPU && a.Host <= lab.GPU(hostsPerRack) {
			s.members[job][a] = "full"
		}
		if a.Name != "mlx5_0" {
			continue
		}
		s.joins[sa.DefaultPKey] = append(s.joins[sa.DefaultPKey], a)
		if a.Host != "standby" {
			s.members[storage][a] = map[bool]string{true: "limited", false: "full"}[isGPU]
			s.joins[storage] = append(s.joins[storage], a)
		}
	}
	for n := range s.Hosts - hostsPerRack {
		s.healthy = append(s.healthy, lab.GPU(n+1))
	}
	leaves := 1 + s.Hosts/hostsPerRack*s.Rails.Rails/s.RailsPerLeaf
	s.file = fmt.Sprintf(siteFile, leaves+s.Spines, leaves*s.Spines, s.Hosts, s.Rails.Rails)
	return s
}

const siteFile = `switches = %d
switch_links = %d
subnet_managers = 1

[[hosts]]
names = "gpu[001-%03[3]d]"
ports = %d
min_port_rate = "HDR"
rails = true

[[hosts]]
names = "oss[1-3],sm,standby"

[[partition]]
pkey = 0xffff
full = "*"
ipoib = "hosts"

[[partition]]
pkey = 0x8010
name = "storage"
full = "oss[1-3],sm"
limited = "gpu[001-%03[3]d]:mlx5_0"
ipoib = "ports"
min_group_rate = 100
min_mtu = 2048

[[partition]]
pkey = 0x8021
full = "gpu[001-006]"
ipoib = "none"
slot0 = true
`

// victim returns a host with no fault yet, among the first few.
func (s *site) victim(among int) string {
	candidates := slices.DeleteFunc(slices.Clone(s.healthy), func(host string) bool { return host > lab.GPU(among) })
	host := candidates[s.random.IntN(len(candidates))]
	s.healthy = slices.DeleteFunc(s.healthy, func(other string) bool { return other == host })
	return host
}

func (s *site) anyRail(host string) *lab.Adapter {
	return s.Adapter(host, s.random.IntN(s.Rails.Rails))
}

func (s *site) plant(code string, pkey sa.PKey, hosts ...string) {
	for _, fault := range faultWords(code, pkey.String(), hosts) {
		s.planted[fault] = code == Slot0Differs || code == UnexpectedPartition && pkey == 0x8099
	}
}

func faultWords(code, pkey string, hosts []string) []string {
	prefix := strings.TrimSpace(code + " " + strings.TrimPrefix(pkey, "0x0000"))
	if len(hosts) == 0 {
		return []string{prefix}
	}
	words := make([]string, len(hosts))
	for i, host := range hosts {
		words[i] = prefix + " " + host
	}
	return words
}

func (s *site) skipJoin(pkey sa.PKey, a *lab.Adapter) {
	s.joins[pkey] = slices.DeleteFunc(s.joins[pkey], func(other *lab.Adapter) bool { return other == a })
}

// hostsIn returns the hosts that have a port on the fabric and in a partition.
func (s *site) hostsIn(pkey sa.PKey) []string {
	var hosts []string
	for a := range s.members[pkey] {
		if a.Link != "" {
			hosts = append(hosts, a.Host)
		}
	}
	return hosts
}

// A fault is one cause. Those of one non-empty family do not go together.
type fault struct {
	name, family string
	plant        func(*site)
}

// faults are planted in this order, since the last ones depend on who is left.
var faults = []fault{
	{"a host is off", "", func(s *site) {
		host := s.victim(s.Hosts)
		for _, a := range s.AdaptersOf(host) {
			a.Link = ""
		}
		s.plant(Absent, 0, host)
	}},
	{"a cable is pulled", "", func(s *site) {
		a := s.anyRail(s.victim(s.Hosts))
		a.Link = ""
		s.plant(PortMissing, 0, a.Host)
	}},
	{"the cable with IPoIB is pulled", "", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		a.Link = ""
		s.plant(PortMissing, 0, a.Host)
	}},
	{"an EDR link", "", func(s *site) {
		a := s.anyRail(s.victim(s.Hosts))
		a.Link = "4xEDR"
		s.plant(PortSlow, 0, a.Host)
	}},
	{"a link that the groups refuse", "", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		a.Link = "1xQDR"
		s.plant(PortSlow, 0, a.Host)
	}},
	{"two rails are crossed", "", func(s *site) {
		host := s.victim(s.Hosts)
		lab.Cross(s.Adapter(host, s.random.IntN(2)), s.Adapter(host, 2+s.random.IntN(2)))
		s.plant(RailsCrossed, 0, host)
	}},
	{"a client has lost its partition", "", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		delete(s.members[storage], a)
		s.plant(NotInPartition, storage, a.Host)
	}},
	{"one rail has lost a foreign partition", "slot", func(s *site) {
		a := s.anyRail(s.victim(hostsPerRack))
		delete(s.members[job], a)
		s.plant(NotInPartition, job, a.Host)
	}},
	{"one rail is limited in a foreign partition", "", func(s *site) {
		a := s.anyRail(s.victim(hostsPerRack))
		s.members[job][a] = "limited"
		s.plant(NotFull, job, a.Host)
	}},
	{"a server is limited", "", func(s *site) {
		s.members[storage][s.Adapter("oss2", 0)] = "limited"
		s.plant(NotFull, storage, "oss2")
	}},
	{"a client is full", "", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		s.members[storage][a] = "full"
		s.plant(UnexpectedFull, storage, a.Host)
	}},
	{"a second rail is in the storage partition", "group", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 1)
		s.members[storage][a] = "limited"
		s.plant(UnexpectedMember, storage, a.Host)
	}},
	{"a stranger in a foreign partition", "slot", func(s *site) {
		s.members[job][s.Adapter("oss1", 0)] = "limited"
		s.plant(UnexpectedMember, job, "oss1")
	}},
	{"a client has not joined", "group", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		s.skipJoin(storage, a)
		s.plant(NotJoined, storage, a.Host)
	}},
	{"a host has no port in the default group", "", func(s *site) {
		a := s.Adapter(s.victim(s.Hosts), 0)
		s.skipJoin(sa.DefaultPKey, a)
		s.plant(NotJoined, sa.DefaultPKey, a.Host)
	}},
	{"a server is too slow for the groups", "group", func(s *site) {
		s.Adapter("oss3", 0).Link = "1xQDR"
		s.plant(PortTooSlow, sa.DefaultPKey, "oss3")
		s.plant(PortTooSlow, storage, "oss3")
	}},
	{"a stray partition of the asker", "", func(s *site) {
		s.members[0x8098] = map[*lab.Adapter]string{s.Adapter("sm", 0): "full"}
		s.plant(UnexpectedPartition, 0x8098, "sm")
	}},
	{"a stray partition elsewhere", "", func(s *site) {
		s.members[0x8099] = map[*lab.Adapter]string{s.Adapter("oss1", 0): "limited"}
		s.plant(UnexpectedPartition, 0x8099, "oss1")
	}},
	{"a leaf is dead", "", func(s *site) {
		s.RemoveSwitch(s.anyRail(lab.GPU(s.Hosts)).Leaf)
		for n := range hostsPerRack {
			s.plant(PortMissing, 0, lab.GPU(s.Hosts-n))
		}
	}},
	{"a spine is dead", "trunks", func(s *site) {
		s.RemoveSwitch("spine2")
		s.plant(SwitchesMissing, 0)
	}},
	{"a link between switches is down", "trunks", func(s *site) {
		s.Trunks[s.random.IntN(2*s.Spines)].Link = ""
		s.plant(SwitchLinksMissing, 0)
	}},
	{"the group is slow", "group", func(s *site) {
		s.flags[storage] = ",ipoib,rate=7"
		s.plant(GroupBelowMinimum, storage)
	}},
	{"the group has a small MTU", "group", func(s *site) {
		s.flags[storage] += ",mtu=3"
		s.plant(GroupMTUTooSmall, storage)
	}},
	{"there is no group", "group", func(s *site) {
		s.flags[storage] = ""
		s.plant(NoGroup, storage, s.hostsIn(storage)...)
	}},
	{"the P_Key is not in slot 0", "slot", func(s *site) {
		s.flags[job] = ""
		s.plant(Slot0Differs, job, s.hostsIn(job)...)
	}},
}

// start runs the site under OpenSM. The SA decides which of the joins succeed.
func (s *site) start(t *testing.T) *lab.Fabric {
	rules := fmt.Sprintf("Default=0x7fff%s : ALL=full;\n", s.flags[sa.DefaultPKey])
	for _, pkey := range slices.Sorted(maps.Keys(s.members)) {
		var members []string
		for a, membership := range s.members[pkey] {
			members = append(members, lab.Members([]*lab.Adapter{a}, membership))
		}
		rules += fmt.Sprintf("p%x=%v%s : %s;\n", uint16(pkey), pkey.Base(), s.flags[pkey], strings.Join(members, ",\n"))
	}
	f := lab.Start(t, lab.Spec{Net: s.Net(), Partitions: rules})
	for pkey, adapters := range s.joins {
		f.Join(pkey, adapters...)
	}
	return f
}

// read asks the SA from a node, with or without its key.
func read(t *testing.T, f *lab.Fabric, node string, keyed bool, needs subnet.Needs) *subnet.Model {
	t.Helper()
	return readWith(t, f, node, keyed, live.Options{Needs: needs})
}

func readWith(t *testing.T, f *lab.Fabric, node string, keyed bool, o live.Options) *subnet.Model {
	t.Helper()
	settings := "[sa]\n"
	if keyed {
		settings = lab.KeyConfig(t, 1)
	}
	cfg, err := config.Parse("config.toml", strings.NewReader(settings+"timeout = '30s'"))
	must(t, err)
	attached, err := ibsim.Attach(f.Socket, node)
	must(t, err)
	defer attached.Close()
	from, err := query.Choose(ibsim.Host{Node: attached}, cfg, mcast.PortID{}, 0)
	must(t, err)
	s, err := live.Read(t.Context(), from, cfg, o)
	must(t, err)
	return subnet.NewModel(s)
}

// look reads no more than a question needs, and judges it.
func look(t *testing.T, f *lab.Fabric, node string, keyed bool, q Question) *Verdict {
	t.Helper()
	return Judge(read(t, f, node, keyed, Needs(q)), q)
}

func parseFile(t *testing.T, content string) *expectfile.File {
	t.Helper()
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	if err != nil {
		t.Fatalf("%v, in\n%s", err, content)
	}
	return file
}

func learn(t *testing.T, m *subnet.Model) string {
	t.Helper()
	var b strings.Builder
	must(t, Learn(&b, m))
	return b.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// outline gives each host of some entries as "code pkey host", in order.
func outline(entries []Entry) []string {
	var words []string
	for _, entry := range entries {
		words = append(words, faultWords(entry.Code, entry.PKey, entry.Hosts)...)
	}
	slices.Sort(words)
	return words
}

func sentences(entries []Entry) string {
	var b strings.Builder
	for _, entry := range entries {
		fmt.Fprintf(&b, "%s: %s\n", entry.Code, entry.Sentences())
	}
	return b.String()
}
