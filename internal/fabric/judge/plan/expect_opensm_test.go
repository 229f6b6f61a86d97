package plan

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var seeds = flag.Int("seeds", 2, "how many fabrics get random expect files")

// On each fabric, OpenSM gets one messy partitions.conf after another, and then plan's
// edit for a random expect file. What is right is worked out here, pair by pair, from
// the ports' own tables. Halfway, the standby takes over.
func TestOpenSMGivesWhatTheExpectFileAsksFor(t *testing.T) {
	if testing.Short() {
		t.Skip("each fabric waits for a failover")
	}
	const rounds = 8
	var mutex sync.Mutex
	outcomes := map[string]int{}
	t.Cleanup(func() {
		t.Logf("outcomes: %v", outcomes)
		if outcomes["edited"] == 0 || len(outcomes) == 1 {
			t.Errorf("the seeds should give both edits and refusals")
		}
	})
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			s := startSite(t, rand.New(rand.NewPCG(seed, 29)))
			for round := range rounds {
				if round == rounds/2 {
					s.failOver()
				}
				outcome := s.trial()
				mutex.Lock()
				outcomes[outcome]++
				mutex.Unlock()
			}
		})
	}
}

// A site is a small cluster in which some hosts are not as they should be.
type site struct {
	*testing.T
	random  *rand.Rand
	cluster *lab.Cluster
	fabric  *lab.Fabric
	standby *lab.SM
	master  string

	up    []*lab.Adapter     // the hosts' adapters that have a link
	names map[sa.GUID]string // the node name map
	known map[*lab.Adapter]bool

	conf string       // as OpenSM has it now
	want *expectation // nil unless conf is the result of an edit
}

var (
	gpus       = []string{"gpu001", "gpu002", "gpu003", "gpu004", "gpu005", "gpu006"}
	sharedHost = map[string]bool{"sm": true, "standby": true, "oss01": true}
	devices    = []string{lab.ServiceLeaf, "sharp-0"}
)

const (
	storage = sa.PKey(0x8010)
	acme    = sa.PKey(0x8021)
	beta    = sa.PKey(0x8022)
	private = sa.PKey(0x8030) // no expect file names it
)

func startSite(t *testing.T, random *rand.Rand) *site {
	cluster := lab.Rails{Hosts: len(gpus), Rails: 2, Servers: []string{"oss01", "login1", "rogue", "sharp"}}.Build()
	s := &site{T: t, random: random, cluster: cluster, master: "sm", names: map[sa.GUID]string{}, known: map[*lab.Adapter]bool{}}
	order := random.Perm(len(gpus))
	off, booting, mappedAndBooting, liar := gpus[order[0]], gpus[order[1]], gpus[order[2]], gpus[order[3]]
	for _, a := range cluster.Adapters {
		s.known[a] = true
		s.names[a.NodeGUID] = a.Description
		switch a.Host {
		case off:
			a.Link = ""
		case booting, mappedAndBooting:
			a.Description = "MT4123 ConnectX6 Mellanox Technologies"
		case liar, "rogue":
			a.Description = gpus[order[4]] + " " + a.Name
		}
		if a.Host == off || a.Host == booting || a.Host == "rogue" {
			s.known[a] = false
		}
		if !s.known[a] || a.Host == "login1" || a.Host == "sharp" {
			delete(s.names, a.NodeGUID)
		}
		if a.Link != "" && a.Host != "sharp" {
			s.up = append(s.up, a)
		}
	}
	// ibsim gives a device ID to all nodes that follow it in the file.
	sharp := fmt.Sprint("caguid=", cluster.Adapter("sharp", 0).NodeGUID)
	next := fmt.Sprint("caguid=", cluster.AdaptersOf(gpus...)[slices.IndexFunc(cluster.AdaptersOf(gpus...), isUp)].NodeGUID)
	net := strings.NewReplacer(sharp, "devid=0xcf09\n"+sharp, next, "devid=0x101b\n"+next).Replace(cluster.Net())
	s.fabric = lab.Start(t, lab.Spec{Net: net, Options: lab.QuickFailover})
	return s
}

func isUp(a *lab.Adapter) bool { return a.Link != "" }

// load restarts the SM only while it has no standby, which would take over.
func (s *site) load(conf string, restart bool) {
	s.conf = conf
	s.fabric.SetPartitions(conf)
	if restart && s.standby == nil {
		s.fabric.RestartSM()
	} else {
		s.fabric.SM.Sweep()
	}
}

// failOver requires that the last edit holds under another master too.
func (s *site) failOver() {
	s.standby = s.fabric.StartStandby()
	for s.trial(); s.want == nil; {
		s.trial()
	}
	before := s.tables()
	s.fabric.FailOver(s.standby)
	s.fabric.SM = s.standby
	s.master = "standby"
	s.fabric.SM.Sweep()
	after := s.tables()
	for _, a := range s.up {
		for _, entry := range s.want.entries {
			was, is := before[a.Node].in(entry.pkey), after[a.Node].in(entry.pkey)
			comesWithOffice := entry.pkey == sa.DefaultPKey && a.Node == s.master
			if was != is && entry.wants(a) == was && !comesWithOffice {
				s.Errorf("the failover made %s %v in %v:\n%s", a.Node, is, entry.pkey, s.conf)
			}
		}
	}
}

// A table is what a port has: its memberships, and the partition in slot 0.
type table struct {
	Memberships map[sa.PKey]partitions.Membership
	Slot0       sa.PKey
}

func (t table) in(pkey sa.PKey) partitions.Membership { return t.Memberships[pkey] }

// tables reads each table from the port itself.
func (s *site) tables() map[string]table {
	tables := map[string]table{}
	nodes := slices.Clone(devices)
	for _, a := range s.up {
		nodes = append(nodes, a.Node)
	}
	for _, node := range nodes {
		keys := s.fabric.PKeyTable(node)
		t := table{Memberships: map[sa.PKey]partitions.Membership{}, Slot0: keys[0].Full()}
		for _, key := range keys {
			if key.Base() != 0 && key == key.Full() {
				t.Memberships[key] = partitions.Full
			} else if key.Base() != 0 {
				t.Memberships[key.Full()] = partitions.Limited
			}
		}
		tables[node] = t
	}
	return tables
}

// groups returns, by MGID, the groups that any port can see.
func (s *site) groups() map[sa.GID]sa.Member {
	groups := map[sa.GID]sa.Member{}
	for _, a := range s.up {
		client := s.fabric.Dial(a.Node)
		found, err := client.Members(s.Context(), client.Call, sa.Member{}, 0)
		client.Close()
		if err != nil {
			s.Fatal(err)
		}
		for _, group := range found {
			groups[group.MGID] = sa.Member{PKey: group.PKey.Full(), Rate: group.Rate, MTU: group.MTU, QKey: group.QKey, SL: group.SL}
		}
	}
	return groups
}

func (s *site) plan(file *expectfile.File) *Plan {
	snapshot := readFabric(s.T, s.fabric, "sm", true).WithNames(s.names)
	conf, err := partitions.Parse("partitions.conf", strings.NewReader(s.conf))
	if err != nil {
		s.Fatal(err)
	}
	p, err := New(NewTopology(subnet.NewModel(snapshot), nil), conf, Options{Expect: file, MeetExpect: true})
	if err != nil {
		s.Fatalf("%v\n%s", err, s.conf)
	}
	return p
}

// trial returns "edited", or the codes of the refusals.
func (s *site) trial() string {
	s.want = nil
	s.load(s.messyFile(), true)
	before, groupsBefore := s.tables(), s.groups()
	want := s.randomExpectation()
	file, err := expectfile.Parse("expect.toml", strings.NewReader(want.toml()))
	if err != nil {
		s.Fatalf("%v\n%s", err, want.toml())
	}
	p := s.plan(file)
	var remarks strings.Builder
	diff, err := p.Diff(&remarks)
	s.Logf("the master is %s:\n%s\n%s\n%s%s", s.master, s.conf, want.toml(), &remarks, diff)
	if err != nil {
		s.Fatal(err)
	}

	if strings.Contains(remarks.String(), "even without this edit") {
		s.Fatal("plan doubts that this is the SM's file")
	}
	wanted := s.wantedTables(want, before)
	if got, reasons := refusalsOf(p), s.reasonsToRefuse(want, before, wanted, p.config); got != reasons {
		s.Fatalf("refused for %q, want %q", got, reasons)
	} else if got != "" {
		return got
	}
	s.load(lab.Patched(s, s.conf, diff), p.edit.Restart)
	after := s.tables()
	for node, t := range wanted {
		if t.in(t.Slot0) == partitions.NotMember { // the port has left that partition
			t.Slot0 = after[node].Slot0
			wanted[node] = t
		}
	}
	if diff := cmp.Diff(wanted, after); diff != "" {
		s.Fatalf("P_Key tables (-want +OpenSM):\n%s", diff)
	}
	s.checkGroups(want, groupsBefore, after)
	s.checkJSON(decode(s, p).Edit, before, after)
	if again, err := s.plan(file).Diff(io.Discard); again != "" || err != nil {
		s.Fatalf("a second plan has more to do: %v\n%s", err, again)
	}
	s.want = want
	return "edited"
}

// wantedTables gives each port that can be identified what the file says, and leaves the others alone.
func (s *site) wantedTables(want *expectation, before map[string]table) map[string]table {
	wanted := map[string]table{}
	for node, t := range before {
		wanted[node] = table{maps.Clone(t.Memberships), t.Slot0}
	}
	for _, entry := range want.entries {
		for _, a := range s.up {
			t := wanted[a.Node]
			membership := entry.wants(a)
			if !s.known[a] && !entry.isEmpty() {
				membership = max(t.in(entry.pkey), entry.others)
			}
			if entry.pkey == sa.DefaultPKey && a.Node == s.master {
				membership = partitions.Full
			}
			t.Memberships[entry.pkey] = membership
			if membership == partitions.NotMember {
				delete(t.Memberships, entry.pkey)
			} else if entry.slot0 && s.known[a] && !sharedHost[a.Host] {
				t.Slot0 = entry.pkey
			}
			wanted[a.Node] = t
		}
		// No rule can give all adapters a P_Key, and leave out an aggregation node.
		if sharp := wanted["sharp-0"]; sharp.in(entry.pkey) == partitions.NotMember && entry.others != partitions.NotMember {
			sharp.Memberships[entry.pkey] = entry.others
		}
	}
	return wanted
}

func canTalkIn(pkey sa.PKey, a, b table) bool {
	return min(a.in(pkey), b.in(pkey)) != partitions.NotMember && max(a.in(pkey), b.in(pkey)) == partitions.Full
}

// newPairs yields the ports that can talk for the first time, in each partition that joins them.
func (s *site) newPairs(before, after map[string]table, yield func(a, b *lab.Adapter, pkey sa.PKey)) {
	for _, a := range s.up {
		for _, b := range s.up {
			couldTalk := func(pkey sa.PKey) bool { return canTalkIn(pkey, before[a.Node], before[b.Node]) }
			if a == b || slices.ContainsFunc(slices.Collect(maps.Keys(before[a.Node].Memberships)), couldTalk) {
				continue
			}
			for pkey := range after[a.Node].Memberships {
				if canTalkIn(pkey, after[a.Node], after[b.Node]) {
					yield(a, b, pkey)
				}
			}
		}
	}
}

func (s *site) reasonsToRefuse(want *expectation, before, after map[string]table, conf *partitions.Config) string {
	var reasons []string
	for _, entry := range want.entries {
		others := conf.Tables(0).Roster(entry.pkey).Of(partitions.AnyOther)
		for _, a := range s.cluster.AdaptersOf(gpus...) {
			if !s.known[a] && entry.others < others && entry.others < entry.wants(a) {
				reasons = append(reasons, codeHostIsOff)
			}
		}
		standby := s.cluster.Adapter("standby", 0)
		if s.standby != nil && entry.pkey == sa.DefaultPKey && entry.wants(standby) != partitions.Full &&
			conf.Tables(0).Roster(entry.pkey).Of(standby.GUID()) == partitions.Full {
			reasons = append(reasons, codeLowersManager)
		}
	}
	tenantOf := func(a *lab.Adapter) string {
		if !s.known[a] {
			return ""
		}
		return want.tenantOf[a.Host]
	}
	untrusted := false
	s.newPairs(before, after, func(a, b *lab.Adapter, pkey sa.PKey) {
		entry := want.entry(pkey)
		mayBeItsOwn := !s.known[b] && entry != nil && entry.tenant != ""
		if tenantOf(a) != "" && tenantOf(b) != tenantOf(a) && !sharedHost[b.Host] && !mayBeItsOwn {
			reasons = append(reasons, codeJoinsTenants)
		}
		if tenantOf(a) != "" && b.Host == "login1" && entry.named[b.Host] > before[b.Node].in(pkey) {
			untrusted = true
		}
	})
	if untrusted {
		reasons = append(reasons, codeUntrustedName)
	}
	order := []string{codeHostIsOff, codeLowersManager, codeJoinsTenants, codeUntrustedName}
	return strings.Join(slices.DeleteFunc(order, func(code string) bool { return !slices.Contains(reasons, code) }), " ")
}

// checkGroups requires the groups of the file, and that every other group is as it was.
func (s *site) checkGroups(want *expectation, before map[sa.GID]sa.Member, tables map[string]table) {
	hasMembers := func(pkey sa.PKey) bool {
		return slices.ContainsFunc(s.up, func(a *lab.Adapter) bool { return tables[a.Node].in(pkey) != partitions.NotMember })
	}
	after := s.groups()
	for _, entry := range want.entries {
		mgid := mcast.BroadcastMGID(entry.pkey)
		if !entry.ipoib || !hasMembers(entry.pkey) {
			continue
		}
		if group, found := after[mgid]; !found || group.Rate.Below(entry.minRate) {
			s.Fatalf("%v has the group %+v, want one of at least %v", entry.pkey, group, entry.minRate)
		}
		if old, found := before[mgid]; found && old.Rate.Below(entry.minRate) {
			old.Rate = entry.minRate
			before[mgid] = old
		}
	}
	for mgid, old := range before {
		if hasMembers(old.PKey) && after[mgid] != old {
			s.Fatalf("the group %v was %+v, and is %+v", mgid, old, after[mgid])
		}
	}
}

// checkJSON requires that the lists of GUIDs make the same tables, and that the new paths are the true ones.
func (s *site) checkJSON(edit *jsonEdit, before, after map[string]table) {
	listed := map[string]bool{}
	for _, part := range edit.Partitions {
		for _, m := range slices.Concat(part.Add, part.Remove) {
			listed[fmt.Sprint(part.PKey, m.GUID, m.Membership)] = true
		}
	}
	for _, a := range s.up {
		for _, pkey := range []sa.PKey{sa.DefaultPKey, storage, acme, beta, private} {
			is := after[a.Node].in(pkey)
			key := fmt.Sprint(pkey.String(), a.GUID().String(), strings.TrimPrefix(is.String(), "none"))
			if listed[key] != (is != before[a.Node].in(pkey)) {
				s.Fatalf("%s is now %v in %v, and was %v; in the JSON: %t", a.Node, is, pkey, before[a.Node].in(pkey), listed[key])
			}
		}
	}

	name := func(a *lab.Adapter) string {
		if s.known[a] {
			return a.Host
		}
		return a.GUID().String()
	}
	gains := map[string]bool{}
	s.newPairs(before, after, func(a, b *lab.Adapter, pkey sa.PKey) {
		gains[pkey.String()+name(a)] = true
		says := func(path jsonPath) bool {
			joins := func(a, b string) bool { return slices.Contains(path.Hosts, a) && slices.Contains(path.Peers, b) }
			return path.PKey == pkey.String() && (joins(name(a), name(b)) || joins(name(b), name(a)))
		}
		if name(a) != name(b) && !slices.ContainsFunc(edit.NewPaths, says) {
			s.Fatalf("%s and %s can newly talk in %v, which the JSON does not say", a.Node, b.Node, pkey)
		}
	})
	for _, path := range edit.NewPaths {
		for _, host := range slices.Concat(path.Hosts, path.Peers) {
			isThere := func(a *lab.Adapter) bool { return name(a) == host }
			isAbsent := func(host string) bool {
				return !slices.ContainsFunc(s.up, func(a *lab.Adapter) bool { return name(a) == host })
			}
			if slices.ContainsFunc(s.up, isThere) && !gains[path.PKey+host] &&
				!slices.ContainsFunc(slices.Concat(path.Hosts, path.Peers), isAbsent) {
				s.Fatalf("%s gains no path in %s, but the JSON says so", host, path.PKey)
			}
		}
	}
}

// messyFile leaves both SMs able to reach every port, and the node sm able to see them.
func (s *site) messyFile() string {
	random := s.random
	guid := func() string { return pick(random, s.cluster.Adapters...).GUID().String() }
	var rules []string
	for _, id := range []string{"st=0x10", "acme = 0x8021", "beta=0x22", "private=0x8030"} {
		for n := range random.IntN(3) {
			rule := id + pick(random, "", "", ",indx0", ", defmember=full")
			if n == 0 {
				rule += pick(random, "", ",ipoib", ",ipoib,rate=7,mtu=3")
			}
			rule += pick(random, ":", " :\n\t", " :\n\tmgid=ff12::"+id[len(id)-2:]+",rate=2\n\t")
			for i := range 1 + random.IntN(4) {
				if i > 0 {
					rule += pick(random, ",", ",\n\t", ", # gpu9 mlx5_0\n  ", " # a longer remark\n")
				}
				entry := guid()
				if random.IntN(6) == 0 {
					entry = pick(random, "ALL", "ALL_CAS", "SELF", "SELF", "ALL_SWITCHES", "0xdead")
				}
				rule += entry + pick(random, "", "=full", " = limited")
			}
			rules = append(rules, rule)
		}
	}
	def := "Default=0x7fff" + pick(random, ",ipoib", ",ipoib", "") + " : " +
		pick(random, "ALL=full", "ALL=limited", "ALL=limited, ALL_SWITCHES=full", "ALL=limited,\n\t"+guid()+"=full") +
		fmt.Sprintf(", %v=full, SELF=full", s.cluster.Adapter("sm", 0).GUID())
	rules = slices.Insert(rules, random.IntN(len(rules)+1), def)
	conf := "# The partitions of the site.\n"
	for _, rule := range rules {
		conf += rule + pick(random, ";\n", " ;\n\n", "; # done\n", "; ")
	}
	return conf + "\n"
}

// An expectation is an expect file, as this test understands it.
type expectation struct {
	entries  []*wantedEntry
	tenantOf map[string]string // by host
}

type wantedEntry struct {
	pkey    sa.PKey
	named   map[string]partitions.Membership // by host
	adapter string                           // of the GPU hosts; empty for all
	others  partitions.Membership
	tenant  string
	slot0   bool
	ipoib   bool
	minRate rate.Rate
}

func (e *wantedEntry) isEmpty() bool { return len(e.named) == 0 && e.others == partitions.NotMember }

func (e *wantedEntry) wants(a *lab.Adapter) partitions.Membership {
	if membership := e.named[a.Host]; membership != partitions.NotMember && (e.adapter == "" || e.adapter == a.Name) {
		return membership
	}
	return e.others
}

func (x *expectation) entry(pkey sa.PKey) *wantedEntry {
	for _, entry := range x.entries {
		if entry.pkey == pkey {
			return entry
		}
	}
	return nil
}

func (s *site) randomExpectation() *expectation {
	const full, limited = partitions.Full, partitions.Limited
	random := s.random
	x := &expectation{tenantOf: map[string]string{}}
	add := func(pkey sa.PKey) *wantedEntry {
		entry := &wantedEntry{pkey: pkey, named: map[string]partitions.Membership{}, ipoib: random.IntN(3) > 0}
		if entry.ipoib && s.standby == nil {
			entry.minRate = pick(random, 0, 0, gbps(25), gbps(100))
		}
		x.entries = append(x.entries, entry)
		return entry
	}
	if random.IntN(4) > 0 {
		def := add(sa.DefaultPKey)
		def.others = limited
		def.named["sm"] = full
		if random.IntN(5) > 0 {
			def.named["standby"] = full
		}
	}
	owners := make([]sa.PKey, len(gpus))
	for i := range owners {
		owners[i] = pick(random, acme, acme, beta, beta, 0)
	}
	for i, tenant := range []string{"acme", "beta"} {
		entry := add(acme + sa.PKey(i))
		entry.tenant = tenant
		if random.IntN(6) == 0 {
			continue // the tenant has left
		}
		entry.slot0 = random.IntN(2) == 0
		entry.adapter = pick(random, "", "", "mlx5_0")
		entry.named[pick(random, "sm", "standby")] = pick(random, full, limited)
		for i, host := range gpus {
			if owners[i] == entry.pkey {
				entry.named[host] = pick(random, full, full, limited)
				x.tenantOf[host] = tenant
			}
		}
	}
	if random.IntN(4) > 0 {
		entry := add(storage)
		entry.named["oss01"] = full
		if random.IntN(6) == 0 {
			entry.named["login1"] = full
		}
		if random.IntN(2) == 0 {
			entry.others = limited
		} else {
			entry.adapter = "mlx5_0"
			entry.named[pick(random, gpus...)] = limited
			entry.named[pick(random, gpus...)] = limited
		}
	}
	return x
}

func (x *expectation) toml() string {
	var b strings.Builder
	b.WriteString(`shared = "sm,standby,oss01"` + "\n")
	for _, entry := range x.entries {
		lists := map[partitions.Membership][]string{}
		for _, host := range slices.Sorted(maps.Keys(entry.named)) {
			name := strings.TrimSuffix(host+":"+entry.adapter, ":")
			lists[entry.named[host]] = append(lists[entry.named[host]], name)
		}
		if entry.others != partitions.NotMember {
			lists[entry.others] = append(lists[entry.others], "*")
		}
		fmt.Fprintf(&b, "[[partition]]\npkey = %v\nslot0 = %t\n", entry.pkey, entry.slot0)
		fmt.Fprintf(&b, "ipoib = %q\n", map[bool]string{true: "hosts", false: "none"}[entry.ipoib])
		for _, membership := range slices.Sorted(maps.Keys(lists)) {
			fmt.Fprintf(&b, "%v = %q\n", membership, strings.Join(lists[membership], ","))
		}
		if entry.tenant != "" {
			fmt.Fprintf(&b, "tenant = %q\n", entry.tenant)
		}
		if entry.minRate != 0 {
			fmt.Fprintf(&b, "min_group_rate = %g\n", entry.minRate.Gbps())
		}
	}
	return b.String()
}
